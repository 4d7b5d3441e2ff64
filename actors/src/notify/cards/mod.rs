//! Turns the news in the outbox into chat messages for people.

mod details;
mod labels;

use abaci_events::{CardKind, Lane, Message, TaskOrBug};
use abaci_messages::{Text, message};
use abaci_replay::State;
use abaci_team::{
    View,
    outbox::{Addressee, Item, News},
};

pub use details::{bug_card, bug_conclusion, suggested_fix, task_card};
pub use labels::{bug_status_label, status_label, task_status_label, task_title};

/// The message for the items of one batch. It describes the current state of each task or bug,
/// which may have moved on since the item was queued.
pub(super) fn batch_message(
    state: &State,
    lane: Lane,
    items: &[(&Item, Addressee)],
) -> Option<Message> {
    let (first, Addressee { viewer, .. }) = items.first()?;
    if items.len() == 1 && lane != Lane::Digest {
        return item_message(&View::new(state, viewer), first);
    }
    let mut groups: Vec<(TaskOrBug, Vec<&(&Item, Addressee)>)> = Vec::new();
    for entry in items {
        let about = match entry.0.news.about(entry.0.task) {
            TaskOrBug::Bug(bug) => TaskOrBug::Bug(state.registry().root(bug)),
            TaskOrBug::Task(task) => TaskOrBug::Task(state.parent_or_own_id(task)),
        };
        match groups.iter_mut().find(|it| it.0 == about) {
            Some((_, group)) => group.push(entry),
            None => groups.push((about, vec![entry])),
        }
    }
    let mut message = Message::new(match lane {
        Lane::Digest => message!(notify_digest),
        _ => message!(notify_several_items),
    });
    for (about, group) in groups {
        let view = View::new(state, &group[0].1.viewer);
        if let Some(title) = title(&view, about) {
            let headings = counted_headings(group.iter().map(|it| &it.0.news));
            message = message.fact(headings, title).link_to(about.path());
        }
    }
    Some(message)
}

fn title(view: &View<'_>, about: TaskOrBug) -> Option<Text> {
    Some(match about {
        TaskOrBug::Bug(bug) => Text::verbatim(view.bug(bug)?.title),
        TaskOrBug::Task(task) => task_title(&view.task(task)?),
    })
}

fn heading(news: &News) -> Text {
    match news {
        News::Event | News::ChatAnswer(..) | News::Card(..) => Text::default(),
        News::TaskStarted => CardKind::TaskStarted.heading(),
        News::TaskFinished => message!(notify_task_finished),
        News::TaskFailed => message!(notify_task_failed),
        News::Bug(_, Some(kind)) => kind.heading(),
        News::Bug(_, None) => message!(notify_crashed_again),
        News::Fixed(_) => message!(notify_no_longer_crashes),
        News::Parked(_) => message!(notify_job_parked),
        News::PullRequest(_, Ok(_)) => message!(notify_pull_request_opened),
        News::PullRequest(..) => message!(notify_pull_request_failed),
        News::Comment(..) => message!(notify_new_comment),
        News::Invited(..) => message!(notify_invited),
    }
}

/// Lists each distinct heading once, with a count if it occurs more than once.
fn counted_headings<'a>(news: impl Iterator<Item = &'a News>) -> Text {
    let mut counts: Vec<(Text, usize)> = Vec::new();
    for heading in news.map(heading) {
        match counts.iter_mut().find(|it| it.0 == heading) {
            Some((_, count)) => *count += 1,
            None => counts.push((heading, 1)),
        }
    }
    Text::list(counts.into_iter().map(|(heading, count)| match count {
        1 => heading,
        _ => message!(notify_repeated, heading, count),
    }))
}

fn item_message(view: &View<'_>, item: &Item) -> Option<Message> {
    let (heading, about) = (heading(&item.news), item.news.about(item.task));
    let linked =
        || Some(Message::new(heading.clone()).text(title(view, about)?).link_to(about.path()));
    Some(match &item.news {
        News::ChatAnswer(answer, _) => answer.clone(),
        News::Bug(bug, _) => bug_card(view, &view.bug_in(*bug, Some(item.task))?, heading),
        News::PullRequest(_, Ok(url)) => linked()?.text(Text::verbatim(url)),
        News::PullRequest(_, Err(failure)) => {
            linked()?.text(message!(job_cause_and_cure, cause = failure.cause, cure = failure.cure))
        }
        News::Parked(failure) => {
            linked()?.text(message!(job_cause_and_cure, cause = failure, cure = failure.cure))
        }
        News::Invited(_, user, _) => linked()?.text(message!(notify_shared_by, user)),
        News::Comment(..) | News::Fixed(_) | News::Event => linked()?,
        _ => task_card(view, &view.task(item.task)?, heading),
    })
}
