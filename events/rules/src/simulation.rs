use abaci_events::CommitId;

pub(crate) fn commit_id(number: u32) -> CommitId {
    format!("{number:040x}").parse().unwrap()
}
