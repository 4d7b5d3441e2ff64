//! Carries out what a chat message asks for, and builds the reply.

use abaci_actors::{bug_card, bug_status_label, task_card, task_status_label, task_title};
use abaci_events::{
    Channel, EventId, Goal, IncomingMessage, Interface, Invitee, Message, TaskOrBug, UserId,
};
use abaci_messages::{Text, message};
use abaci_team::{Right, Viewer};

use super::{
    MAX_MESSAGE_LEN,
    intent::{self, Intent},
};
use crate::service::{
    Access, ApprovalOptions, Caller, IdKind, NewTask, Refusal, RefusalKind, Result, Service,
};

const MAX_LISTED_TASKS: usize = 4;
const MAX_LISTED_BUGS: usize = 10;

pub async fn answer(service: &Service, id: EventId, incoming: &IncomingMessage) -> Message {
    carry_out(service, id, incoming).await.unwrap_or_else(|Refusal { cause, cure, .. }| {
        Message::new(message!(refusal_heading))
            .fact(message!(refusal_cause_label), cause)
            .fact(message!(refusal_cure_label), cure)
    })
}

fn malformed(cause: Text, cure: Text) -> Refusal {
    Refusal::new(RefusalKind::Malformed, cause, cure)
}

async fn carry_out(service: &Service, id: EventId, incoming: &IncomingMessage) -> Result<Message> {
    let IncomingMessage { channel, sender, locale, text, mentions, .. } = incoming;
    let (locale, group) =
        (*locale, if let Channel::Group(group) = channel { Some(group) } else { None });
    let Some(sender) = sender else {
        let cause = message!(chat_no_user_id);
        return Err(malformed(cause, message!(chat_no_user_id_cure)));
    };
    if service.follower.read().state.team().is_removed(&sender.user) {
        let cause = message!(chat_user_removed);
        return Err(malformed(cause, message!(chat_user_removed_cure)));
    }
    if text.chars().count() > MAX_MESSAGE_LEN {
        let cause = message!(chat_message_too_long, limit = MAX_MESSAGE_LEN);
        return Err(Refusal::new(
            RefusalKind::TooLarge,
            cause,
            message!(chat_message_too_long_cure),
        ));
    }
    let caller = &mut Caller::new(sender.user.clone(), Interface::Chat, locale);
    caller.chat = Some((channel.clone(), id));
    if let Some(group) = group {
        caller.viewer = Viewer::in_group(group.clone(), Some(sender.user.clone()));
    }
    let caller = &*caller;
    let id_or_default_task = |id: Option<String>, must_be_open| {
        id.map_or_else(|| service.with_access(caller, |it| default_task(it, must_be_open)), Ok)
    };
    let done = |heading: Text, item: TaskOrBug| {
        Message::new(heading).text(Text::verbatim(item)).link_to(item.path())
    };
    Ok(match intent::read(text) {
        Intent::Help => help(service, message!(chat_help_heading)),
        Intent::Unclear => help(service, message!(chat_not_understood)),
        Intent::Report => service.with_access(caller, |access| report(access, group.is_some())),
        Intent::Show(id) => service.with_access(caller, |access| show(access, &id))?,
        Intent::Start => {
            let task = service
                .start(caller, NewTask { sentence: text.clone(), ..NewTask::default() })
                .await?;
            done(message!(chat_task_accepted), TaskOrBug::Task(task))
        }
        Intent::Cancel(id) => done(
            message!(chat_task_cancelled),
            TaskOrBug::Task(service.cancel(caller, &id_or_default_task(id, true)?).await?),
        ),
        Intent::Comment { id, text } => {
            let added = service
                .comment(caller, &id_or_default_task(id, false)?, IdKind::Either, &text)
                .await?;
            done(
                if added.revision.is_some() {
                    message!(chat_revision_started)
                } else {
                    message!(chat_comment_added)
                },
                added.on,
            )
        }
        Intent::Approve { id, unverified, another } => {
            let cure = message!(chat_no_bug_named_cure);
            let id = id.ok_or_else(|| malformed(message!(chat_no_bug_named), cure))?;
            let approval = service
                .approve(caller, &id, ApprovalOptions { unverified, another, dry_run: false })
                .await?;
            done(message!(chat_approved), TaskOrBug::Bug(approval.bug))
        }
        Intent::Share { id, is_withdrawn } => {
            let cure = message!(chat_not_a_group_cure);
            let group = group.ok_or_else(|| malformed(message!(chat_not_a_group), cure))?;
            let (id, invitee) = (id_or_default_task(id, false)?, Invitee::Group(group.clone()));
            match is_withdrawn {
                false => done(
                    message!(chat_shared),
                    service.invite(caller, &id, IdKind::Either, invitee).await?,
                ),
                true => done(
                    message!(chat_unshared),
                    service.withdraw(caller, &id, IdKind::Either, invitee).await?,
                ),
            }
        }
        Intent::Invite { id, names, is_withdrawn } => {
            // The text of a mention is a display name, so the ids come from `mentions` instead.
            let users: &[UserId] = if mentions.is_empty() { &names } else { mentions };
            if users.is_empty() || mentions.is_empty() && names.len() > 1 {
                let cure = message!(chat_unclear_user_cure);
                return Err(malformed(message!(chat_unclear_user), cure));
            }
            let (id, mut message) = (id_or_default_task(id, false)?, Message::default());
            for invitee in users.iter().cloned().map(Invitee::User) {
                message = match is_withdrawn {
                    false => done(
                        message!(chat_invited),
                        service.invite(caller, &id, IdKind::Either, invitee).await?,
                    ),
                    true => done(
                        message!(chat_invitation_withdrawn),
                        service.withdraw(caller, &id, IdKind::Either, invitee).await?,
                    ),
                };
            }
            // A mention names a real member, who becomes a user by writing to the bot.
            for user in users.iter().filter(|_| !is_withdrawn && mentions.is_empty()) {
                let warning = service.with_access(caller, |access| access.unknown_invitee(user));
                message = warning.into_iter().fold(message, Message::text);
            }
            message.fact(
                message!(chat_users),
                Text::list(users.iter().map(|it| Text::verbatim(&it.0))),
            )
        }
    })
}

/// The task that is meant when a message gives no id: the sender's only open task if
/// `must_be_open`, and otherwise their latest task. In a group, only tasks that the group may see
/// count.
fn default_task(access: &Access<'_>, must_be_open: bool) -> Result<String> {
    let own = access.view.own_tasks().filter(|it| access.view.shows(TaskOrBug::Task(it.id)));
    let own = own.filter(|it| {
        !it.request.options.collects_crashes && !matches!(it.request.goal, Goal::Publish { .. })
    });
    let own = Vec::from_iter(own.filter(|it| !must_be_open || it.ending.is_none()));
    own.last().filter(|_| !must_be_open || own.len() == 1).map(|it| it.id.to_string()).ok_or_else(
        || {
            let cure = message!(chat_unclear_task_cure);
            malformed(message!(chat_unclear_task), cure)
        },
    )
}

fn help(service: &Service, heading: Text) -> Message {
    Message::new(heading)
        .fact(message!(chat_help_test), service.example_sentence())
        .fact(message!(chat_help_results), message!(chat_help_results_example))
        .fact(message!(chat_help_details), message!(chat_help_details_example))
        .fact(message!(chat_help_cancel), message!(chat_help_cancel_example))
        .fact(message!(chat_help_invite), message!(chat_help_invite_example))
        .fact(message!(chat_help_share), message!(chat_help_share_example))
        .fact(message!(chat_help_comment), message!(chat_help_comment_example))
        .fact(message!(chat_help_approve), message!(chat_help_approve_example))
}

fn show(access: &Access<'_>, typed_id: &str) -> Result<Message> {
    let view = &access.view;
    let item = access.find(typed_id, IdKind::Either, Right::Read)?;
    let card = match item {
        TaskOrBug::Task(_) => {
            let task = access.task(typed_id)?;
            task_card(view, &task, message!(chat_task_heading, status = task_status_label(&task)))
        }
        TaskOrBug::Bug(_) => {
            let bug = access.bug(typed_id)?;
            bug_card(view, &bug, message!(chat_bug_heading, status = bug_status_label(&bug)))
        }
    };
    let comments = view.comments(item);
    Ok(comments[comments.len().saturating_sub(3)..]
        .iter()
        .fold(card, |card, it| card.fact(Text::verbatim(&it.author), Text::verbatim(&it.text))))
}

fn report(access: &Access<'_>, is_group: bool) -> Message {
    let view = &access.view;
    let own = view.own_tasks().rev().filter(|it| !matches!(it.request.goal, Goal::Publish { .. }));
    let tasks = Vec::from_iter(own.filter(|it| view.shows(TaskOrBug::Task(it.id))));
    let is_own =
        |bug: &_| view.origin(TaskOrBug::Bug(*bug)).is_some_and(|(owner, _)| view.is(owner));
    let mut bugs = Vec::from_iter(view.bug_ids().filter(is_own).filter_map(|id| view.bug(id)));
    bugs.reverse();
    bugs.sort_by_key(|bug| std::cmp::Reverse(bug.details.priority_score));
    let (task_count, bug_count) = (tasks.len(), bugs.len());
    let mut message = Message::new(message!(chat_report_heading, task_count, bug_count));
    for bug in bugs.iter().take(MAX_LISTED_BUGS) {
        let (status, priority) = (bug_status_label(bug), bug.priority.label());
        let label = message!(chat_report_bug_label, status, priority);
        message = message
            .fact(label, message!(chat_title_with_id, title = bug.title, id = bug.id))
            .link_to(TaskOrBug::Bug(bug.id).path());
    }
    if bug_count > MAX_LISTED_BUGS {
        message = message.text(message!(chat_report_all_bugs)).link_to("/bugs".into());
    }
    for task in tasks.iter().take(MAX_LISTED_TASKS).filter_map(|it| view.task(it.id)) {
        let (status, title) = (task_status_label(&task), task_title(&task));
        message = message
            .fact(
                message!(chat_report_task_label, status),
                message!(chat_title_with_id, title, id = task.id),
            )
            .link_to(TaskOrBug::Task(task.id).path());
    }
    if is_group { message.text(message!(chat_report_group_note)) } else { message }
}
