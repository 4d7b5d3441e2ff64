//! What in the log is worth telling, and how much it matters.

use abaci_events::{
    BugId, Card, CardKind, Event, EventId, Familiarity, Filter, Goal, Invitee, JobId, Message,
    Priority, Record, TaskId, Thing, UserId,
};
use abaci_replay::State;
use serde::{Deserialize, Serialize};

use crate::View;

/// What a subscription to events gets if it names no types.
const USUAL_TYPES: [&str; 4] =
    ["abaci.bug.opened", "abaci.cause.bisected", "abaci.fix.found", "abaci.patch.proposed"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// The event itself, for a program.
    Event,
    Answer(Message),
    /// A card as it was issued, for `--webhook`, with the job that queued it.
    Card(JobId, Card),
    TaskStarted,
    TaskFinished,
    TaskFailed,
    /// A card about a bug, or with `None` one more crash of it.
    Bug(BugId, Option<CardKind>),
    /// A round no longer gets its crash.
    Fixed(BugId),
    /// A job waits for a person, for this reason.
    Parked(String),
    PullRequest(BugId, Result<String, String>),
    Comment(Thing, EventId),
    Invited(Thing, UserId, Invitee),
}

impl News {
    pub(super) fn of(state: &State, record: &Record) -> Option<Self> {
        let task = state.board().task(record.envelope.task)?;
        // A batch of submitted crashes and a request to publish are told by their results alone.
        let is_plain =
            !task.request.options.collects && !matches!(task.request.goal, Goal::Publish { .. });
        let news = match record.event.as_ref()? {
            Event::BugFixed { bug, .. } if record.envelope.basis.is_some() => Self::Fixed(*bug),
            Event::JobParked { failure, .. } => {
                Self::Parked(format!("{failure}; {}", failure.cure))
            }
            Event::TaskFinished {} if task.round().is_some() => return None,
            Event::CardIssued { card } => match card.bug {
                Some(bug) => Self::Bug(bug, Some(card.kind)),
                None => is_plain.then_some(Self::TaskStarted)?,
            },
            // A case's first crash has a card.
            Event::CrashFiled { bug, .. }
                if task.case(*bug).is_some_and(|it| {
                    it.crashes.len() > 1 || it.familiarity != Familiarity::New
                }) =>
            {
                Self::Bug(*bug, None)
            }
            Event::TaskFinished {} if is_plain => Self::TaskFinished,
            Event::TaskFailed { .. } if task.published.is_empty() || is_plain => Self::TaskFailed,
            Event::PullRequestOpened { bug, pull_request } => {
                Self::PullRequest(*bug, Ok(pull_request.url.clone()))
            }
            Event::PullRequestFailed { bug, failure } => {
                Self::PullRequest(*bug, Err(format!("{}; {}", failure.cause, failure.cure)))
            }
            Event::CommentAdded { on, .. } => Self::Comment(*on, record.envelope.id),
            Event::InvitationMade { to, invitee: invitee @ Invitee::User(_), by } => {
                Self::Invited(*to, by.clone(), invitee.clone())
            }
            _ => return None,
        };
        Some(news).filter(|it| !it.is_muted(state))
    }

    fn is_muted(&self, state: &State) -> bool {
        matches!(self, Self::Bug(bug, _) | Self::Fixed(bug) if state.registry().muted(*bug).is_some())
    }

    /// The type of event by which a subscriber asks for it.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Event | Self::Answer(_) | Self::Card(..) => "",
            Self::TaskStarted => "abaci.task.planned",
            Self::TaskFinished => "abaci.task.finished",
            Self::TaskFailed => "abaci.task.failed",
            Self::Bug(_, None) => "abaci.crash.filed",
            Self::Bug(_, Some(CardKind::CauseLocated)) => "abaci.cause.bisected",
            Self::Bug(_, Some(CardKind::FixProposed)) => "abaci.patch.proposed",
            Self::Bug(..) => "abaci.bug.opened",
            Self::Fixed(_) => "abaci.bug.fixed",
            Self::Parked(_) => "abaci.job.parked",
            Self::PullRequest(_, Ok(_)) => "abaci.pull_request.opened",
            Self::PullRequest(..) => "abaci.pull_request.failed",
            Self::Comment(..) => "abaci.comment.added",
            Self::Invited(..) => "abaci.invitation.made",
        }
    }

    /// What the reader must be allowed to see. `task` is that of its event.
    pub fn about(&self, task: TaskId) -> Thing {
        match self {
            Self::Bug(bug, _) | Self::Fixed(bug) | Self::PullRequest(bug, _) => Thing::Bug(*bug),
            Self::Comment(thing, _) | Self::Invited(thing, ..) => *thing,
            _ => Thing::Task(task),
        }
    }

    pub(super) fn is_shown(&self, view: &View<'_>, task: TaskId) -> bool {
        match self {
            Self::Answer(_) | Self::Card(..) => true,
            _ if self.is_muted(view.state) => false,
            Self::Bug(bug, _) => view.cases(*bug).iter().any(|(own, _)| own.id == task),
            _ => view.shows(self.about(task)),
        }
    }
}

pub(super) fn priority(state: &State, bug: BugId) -> Priority {
    Priority::of(
        abaci_replay::reasons(state, bug, &state.cases(bug)).iter().map(|it| it.points).sum(),
    )
}

/// Whether a pattern such as `abaci.bug.opened` or `abaci.bug.*` takes in a type.
pub fn covers(pattern: &str, kind: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == kind, |start| kind.starts_with(start))
}

pub(super) fn wants_event(filter: &Filter, kind: &str) -> bool {
    match filter.types.is_empty() {
        true => USUAL_TYPES.contains(&kind),
        false => filter.types.iter().any(|pattern| covers(pattern, kind)),
    }
}

/// Whether the priority and the subsystem are as wanted. A priority says nothing of what is no bug.
pub(super) fn wants_thing(
    filter: &Filter,
    state: &State,
    about: Option<Thing>,
    task: TaskId,
) -> bool {
    let bug = match about {
        Some(Thing::Bug(bug)) => Some(bug),
        _ => None,
    };
    if filter.priority.zip(bug).is_some_and(|(least, bug)| priority(state, bug) < least) {
        return false;
    }
    let cases = bug.filter(|_| !filter.subsystems.is_empty()).map(|bug| state.cases(bug));
    let guilty = cases.iter().flatten().find_map(|(_, case)| Some(&case.location.as_ref()?.guilty));
    let mut names =
        Vec::from_iter(guilty.iter().flat_map(|it| it.subsystem.iter().chain(&it.guilty_file)));
    // The first news of a bug comes before it is found in the source.
    names.extend(state.board().task(task).and_then(|it| it.tree()).iter().flat_map(|it| &it.paths));
    filter.subsystems.is_empty()
        || filter.subsystems.iter().any(|wanted| names.iter().any(|name| is_in(wanted, name)))
}

/// Whether the words of `wanted` stand together in a title or a path.
pub fn is_in(wanted: &str, name: &str) -> bool {
    let spaced = |text: &str| {
        let words =
            text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty());
        format!(" {} ", Vec::from_iter(words).join(" ").to_lowercase())
    };
    spaced(name).contains(&spaced(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subsystem_is_named_by_whole_words_of_a_title_or_a_path() {
        assert!(is_in("io_uring", "IO_URING") && is_in("io_uring", "io_uring/net.c"));
        assert!(
            is_in("fs/ext4/", "fs/ext4/inode.c") && is_in("misc drivers", "CHAR and MISC DRIVERS")
        );
        assert!(!is_in("net", "drivers/ethernet/a.c") && !is_in("fs/ext4", "fs/ext2/ext4.c"));
    }
}
