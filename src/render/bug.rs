//! Formats a bug and its evidence.

use abaci_events::{GuiltyFile, Judgement, SourceFrame};
use abaci_replay::{Bug, Grouping};

use super::{Fact, attribution, block, count, json_name, path, repair};

const MAX_FRAMES: usize = 12;

pub fn judgement(judgement: &Judgement) -> String {
    format!(
        "{} ({}): {}",
        json_name(judgement.verdict),
        json_name(judgement.decided_by),
        judgement.reason
    )
}

pub fn guilty_facts(guilty: &GuiltyFile) -> Vec<Fact> {
    let line = guilty.guilty_line.map_or(String::new(), |line| format!(":{line}"));
    let list = |names: &[String]| Some(names.join(", ")).filter(|it| !it.is_empty());
    vec![
        ("Guilty", guilty.guilty_file.as_ref().map(|file| format!("{file}{line}"))),
        ("Subsystem", guilty.subsystem.clone()),
        ("Maintainers", list(&guilty.maintainers)),
        ("Lists", list(&guilty.lists)),
    ]
}

/// Makes one fact of each line. Only the first gets the label, and the rest are aligned under it.
pub fn fact_lines(
    label: &'static str,
    lines: impl Iterator<Item = String>,
) -> impl Iterator<Item = Fact> {
    lines.enumerate().map(move |(at, line)| (if at == 0 { label } else { "" }, Some(line)))
}

fn frame(frame: &SourceFrame) -> String {
    let place = frame.file.as_ref().zip(frame.line).map(|(file, line)| format!("{file}:{line}"));
    let parts = [frame.function.clone(), place, frame.inlined.then(|| "[inline]".into())];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

fn relations(grouping: &Grouping) -> Vec<Fact> {
    let related = |it: &abaci_replay::Related| format!("{}, {}", it.bug, judgement(&it.judgement));
    let mut facts = vec![
        ("Split from", grouping.split_from.map(|it| it.to_string())),
        ("Apart", grouping.apart.as_ref().map(judgement)),
    ];
    facts.extend(fact_lines("Merged", grouping.merged.iter().map(related)));
    facts.extend(fact_lines("Compared", grouping.compared.iter().map(related)));
    facts
}

fn variants(grouping: &Grouping) -> String {
    let lines = grouping.variants.iter().map(|variant| {
        let why = variant
            .judgement
            .as_ref()
            .map_or(String::new(), |it| format!("\n    {}", judgement(it).replace('\n', " ")));
        format!(
            "\n  {}  {}, {}\n    {}{why}",
            variant.crash,
            variant.title,
            count(variant.crashes, "crash"),
            variant.log.path.display()
        )
    });
    format!("Crash variants, by their first crash{}", String::from_iter(lines))
}

pub(super) fn facts(bug: &Bug) -> Vec<Fact> {
    let details = &bug.details;
    let (status, priority, crashes) =
        (json_name(bug.status), json_name(bug.priority), count(bug.crashes, "crash"));
    let runs =
        details.reproducer_runs.map(|it| format!("crashed in {} of {} runs", it.crashes, it.runs));
    let mut facts =
        vec![("Bug", Some(format!("{}: {status}, {priority} priority, {crashes}", bug.id)))];
    let reasons = details.priority_reasons.iter();
    facts.extend(fact_lines(
        "Priority",
        reasons.map(|it| format!("+{:<3}{}", it.points, it.reason)),
    ));
    facts.extend(guilty_facts(&details.guilty).into_iter().take(2));
    facts.extend([
        ("Muted", details.muted.as_ref().map(ToString::to_string)),
        ("Fixed by", details.fixed_by.as_ref().map(ToString::to_string)),
        ("Rechecked", details.checkup.as_ref().map(|it| super::event::recheck(it).to_string())),
        ("Returned as", details.grouping.returned_as.map(|it| it.to_string())),
        ("Report", path(&details.report)),
        ("Console", path(&details.log)),
        ("Reproducer", path(&bug.reproducer)),
        ("", path(&details.syz_reproducer)),
        ("", runs),
        ("", details.needs_corrupted_image.then(|| "needs a corrupted file system image".into())),
    ]);
    facts.extend(attribution::facts(bug));
    facts.extend(repair::facts(bug));
    facts.extend(details.notes.iter().map(|note| ("Note", Some(note.to_string()))));
    facts
}

/// Formats a bug with all its evidence.
pub fn bug(bug: &Bug) -> String {
    let (details, mut facts) = (&bug.details, facts(bug));
    facts.extend(guilty_facts(&details.guilty).into_iter().skip(2));
    if let Some(tree) = &details.tree {
        facts.push(("Tree", Some(tree.text().to_string())));
        facts.push(("Upstream", tree.upstream.as_ref().map(|it| it.text().to_string())));
    }
    let names = |stack: &[String]| Some(stack.join(" < ")).filter(|stack| !stack.is_empty());
    match details.stack.iter().any(|frame| frame.line.is_some()) {
        true => facts.extend(fact_lines("Stack", details.stack.iter().take(MAX_FRAMES).map(frame))),
        false => facts.push(("Stack", names(&details.frames))),
    }
    facts.extend([("Allocated", names(&details.allocated)), ("Freed", names(&details.freed))]);
    facts.extend(relations(&details.grouping));
    facts.extend(details.tasks.iter().map(|task| ("Task", Some(task.to_string()))));
    let rejected = details.rejected_patches.iter();
    facts.extend(rejected.map(|it| {
        ("Rejected", Some(format!("{} of {}: {}", json_name(it.kind), it.of, it.reason)))
    }));
    facts.extend(attribution::candidates(details));
    let blocks = [block(bug.title.clone(), facts), variants(&details.grouping)];
    let blocks = blocks.into_iter().chain(attribution::searches(details));
    Vec::from_iter(blocks.chain(details.repair.attempts.iter().map(repair::attempt))).join("\n\n")
}
