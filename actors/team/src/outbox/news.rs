//! Which events people are told about, and which of them a subscription's filter selects.

use abaci_events::{
    BugId, Card, CardKind, Event, EventId, Failure, Filter, Goal, Invitee, JobId, Message,
    PriorStatus, Priority, Record, TaskId, TaskOrBug, UserId,
};
use abaci_messages::Locale;
use abaci_replay::State;
use serde::{Deserialize, Serialize};

use crate::View;

/// What a subscription to events gets if it names no types.
const DEFAULT_TYPES: [&str; 4] =
    ["abaci.bug.opened", "abaci.cause.bisected", "abaci.fix.found", "abaci.patch.proposed"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// The raw event, for a webhook subscriber.
    Event,
    ChatAnswer(Message, Locale),
    /// A card as it was issued, for `--webhook`, with the job that queued it.
    Card(JobId, Card),
    TaskStarted,
    TaskFinished,
    TaskFailed,
    /// A card about a bug. With `None`, the news is only that the bug has crashed again.
    Bug(BugId, Option<CardKind>),
    /// A round has found that the bug no longer crashes.
    Fixed(BugId),
    /// A job was parked because of this failure, and waits for a person.
    Parked(Failure),
    PullRequest(BugId, Result<String, Failure>),
    Comment(TaskOrBug, EventId),
    Invited(TaskOrBug, UserId, Invitee),
}

impl News {
    pub(super) fn of(state: &State, record: &Record) -> Option<Self> {
        let task = state.shared_state().task(record.envelope.task)?;
        // The start and end of a batch of submitted crashes, or of a request to publish, are not
        // news. Only their results are.
        let is_plain = !task.request.options.collects_crashes
            && !matches!(task.request.goal, Goal::Publish { .. });
        let news = match record.event.as_ref()? {
            Event::BugFixed { bug, .. } if record.envelope.basis.is_some() => Self::Fixed(*bug),
            Event::JobParked { failure, .. } => Self::Parked(failure.clone()),
            Event::TaskFinished {} if task.round().is_some() => return None,
            Event::CardIssued { card } => match card.bug {
                Some(bug) => Self::Bug(bug, Some(card.kind)),
                None => is_plain.then_some(Self::TaskStarted)?,
            },
            // The first crash of a new bug has a card of its own, so it is left out here.
            Event::CrashFiled { bug, .. }
                if task.case(*bug).is_some_and(|it| {
                    it.crashes.len() > 1 || it.prior_status != PriorStatus::New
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
                Self::PullRequest(*bug, Err(failure.clone()))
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

    /// The event type that a subscription must name to get this news.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Event | Self::ChatAnswer(..) | Self::Card(..) => "",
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

    /// The task or bug that the reader must be allowed to see. `task` is the task of the event.
    pub fn about(&self, task: TaskId) -> TaskOrBug {
        match self {
            Self::Bug(bug, _) | Self::Fixed(bug) | Self::PullRequest(bug, _) => {
                TaskOrBug::Bug(*bug)
            }
            Self::Comment(thing, _) | Self::Invited(thing, ..) => *thing,
            _ => TaskOrBug::Task(task),
        }
    }

    pub(super) fn is_shown(&self, view: &View<'_>, task: TaskId) -> bool {
        match self {
            Self::ChatAnswer(..) | Self::Card(..) => true,
            _ if self.is_muted(view.state) => false,
            Self::Bug(bug, _) => view.cases(*bug).iter().any(|(own, _)| own.id == task),
            _ => view.shows(self.about(task)),
        }
    }
}

pub(super) fn priority(state: &State, bug: BugId) -> Priority {
    Priority::of(
        abaci_replay::priority_reasons(state, bug, &state.cases(bug))
            .iter()
            .map(|it| it.points)
            .sum(),
    )
}

/// Whether a pattern such as `abaci.bug.opened` or `abaci.bug.*` matches an event type.
pub fn matches_type(pattern: &str, kind: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == kind, |start| kind.starts_with(start))
}

pub(super) fn wants_event(filter: &Filter, kind: &str) -> bool {
    match filter.types.is_empty() {
        true => DEFAULT_TYPES.contains(&kind),
        false => filter.types.iter().any(|pattern| matches_type(pattern, kind)),
    }
}

/// Whether the filter's priority and subsystems match. The priority applies only to events about a
/// bug.
pub(super) fn wants_thing(
    filter: &Filter,
    state: &State,
    about: Option<TaskOrBug>,
    task: TaskId,
) -> bool {
    let bug = match about {
        Some(TaskOrBug::Bug(bug)) => Some(bug),
        _ => None,
    };
    if filter.priority.zip(bug).is_some_and(|(least, bug)| priority(state, bug) < least) {
        return false;
    }
    let cases = bug.filter(|_| !filter.subsystems.is_empty()).map(|bug| state.cases(bug));
    let guilty = cases.iter().flatten().find_map(|(_, case)| Some(&case.location.as_ref()?.guilty));
    let mut names =
        Vec::from_iter(guilty.iter().flat_map(|it| it.subsystem.iter().chain(&it.guilty_file)));
    // The first news of a bug comes before its guilty file is known, so the task's target counts
    // too.
    names.extend(
        state.shared_state().task(task).and_then(|it| it.tree()).iter().flat_map(|it| &it.paths),
    );
    filter.subsystems.is_empty()
        || filter
            .subsystems
            .iter()
            .any(|wanted| names.iter().any(|name| names_subsystem(wanted, name)))
}

/// Whether the words of `wanted` appear in a row in `name`, which is a subsystem's title or a path.
pub fn names_subsystem(wanted: &str, name: &str) -> bool {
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
        assert!(
            names_subsystem("io_uring", "IO_URING")
                && names_subsystem("io_uring", "io_uring/net.c")
        );
        assert!(
            names_subsystem("fs/ext4/", "fs/ext4/inode.c")
                && names_subsystem("misc drivers", "CHAR and MISC DRIVERS")
        );
        assert!(
            !names_subsystem("net", "drivers/ethernet/a.c")
                && !names_subsystem("fs/ext4", "fs/ext2/ext4.c")
        );
    }
}
