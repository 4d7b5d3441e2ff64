//! Does what a message asks, and words the answer.

use abaci_actors::notify::cards::{cards, words};
use abaci_events::{Channel, Door, EventId, Goal, Invitee, Message, Thing, UserId, Utterance, say};
use abaci_messages::Locale;
use abaci_team::{Right, Viewer};

use super::{
    LONGEST_MESSAGE,
    intent::{self, Intent},
};
use crate::service::{
    ApprovalWanted, Caller, Kind, Refusal, RefusalKind, Result, Service, Sight, TaskWanted,
};

const MOST_TASKS: usize = 4;
const MOST_BUGS: usize = 10;

pub async fn answer(service: &Service, id: EventId, utterance: &Utterance) -> Message {
    let locale = utterance.locale;
    act(service, id, utterance).await.unwrap_or_else(|Refusal { cause, cure, .. }| {
        Message::new(locale.pick("That cannot be done", "无法完成"))
            .fact(locale.pick("Why", "原因"), cause)
            .fact(locale.pick("What to do", "建议"), cure)
    })
}

fn unclear(locale: Locale, cause: [&str; 2], cure: [&str; 2]) -> Refusal {
    Refusal::new(
        RefusalKind::Malformed,
        locale.pick(cause[0], cause[1]),
        locale.pick(cure[0], cure[1]),
    )
}

async fn act(service: &Service, id: EventId, utterance: &Utterance) -> Result<Message> {
    let Utterance { channel, sender, locale, text, mentions, .. } = utterance;
    let (locale, group) =
        (*locale, if let Channel::Group(group) = channel { Some(group) } else { None });
    let Some(sender) = sender else {
        let cause = ["DingTalk gives no user id for you", "钉钉没有提供你的用户 ID"];
        return Err(unclear(
            locale,
            cause,
            [
                "the bot must be published, and you in its organisation",
                "机器人需要已发布，且你属于它所在的组织",
            ],
        ));
    };
    if service.mirror.read().state.team().is_removed(&sender.user) {
        let cause = ["an operator has removed you", "管理员已移除你的账号"];
        return Err(unclear(
            locale,
            cause,
            ["ask an operator for a new token", "请联系管理员重新签发令牌"],
        ));
    }
    if text.chars().count() > LONGEST_MESSAGE {
        let cause = say!(
            locale,
            "the message has more than {LONGEST_MESSAGE} characters",
            "消息超过 {LONGEST_MESSAGE} 个字符"
        );
        return Err(Refusal::new(
            RefusalKind::TooLarge,
            cause,
            locale.pick("shorten it", "请缩短后重发"),
        ));
    }
    let caller = &mut Caller::new(sender.user.clone(), Door::Chat, locale);
    caller.chat = Some((channel.clone(), id));
    if let Some(group) = group {
        caller.viewer = Viewer::in_group(group.clone(), Some(sender.user.clone()));
    }
    let caller = &*caller;
    let meant = |id: Option<String>, is_open| {
        id.map_or_else(|| service.look(caller, |it| only_task(it, is_open)), Ok)
    };
    let done = |heading: [&str; 2], thing: Thing| {
        Message::new(locale.pick(heading[0], heading[1])).text(thing.to_string()).to(thing.path())
    };
    Ok(match intent::read(text) {
        Intent::Help => help(locale.pick("What I can do", "我能做什么"), locale),
        Intent::Unclear => {
            help(locale.pick("I am not sure what you mean", "我不确定你的意思"), locale)
        }
        Intent::Report => service.look(caller, |sight| report(sight, group.is_some())),
        Intent::Show(id) => service.look(caller, |sight| show(sight, &id))?,
        Intent::Start => {
            let task = service
                .start(caller, TaskWanted { sentence: text.clone(), ..TaskWanted::default() })
                .await?;
            done(["Task accepted; its plan follows", "任务已受理，计划随后发出"], Thing::Task(task))
        }
        Intent::Cancel(id) => done(
            ["Task cancelled", "任务已取消"],
            Thing::Task(service.cancel(caller, &meant(id, true)?).await?),
        ),
        Intent::Comment { id, text } => done(
            ["Comment added", "评论已添加"],
            service.comment(caller, &meant(id, false)?, Kind::Either, &text).await?.1,
        ),
        Intent::Approve { id, unverified, another } => {
            let cure = ["give the bug's id: approve ID", "请给出缺陷编号：批准 编号"];
            let id =
                id.ok_or_else(|| unclear(locale, ["no bug is named", "没有指明缺陷"], cure))?;
            let approval = service
                .approve(caller, &id, ApprovalWanted { unverified, another, dry_run: false })
                .await?;
            done(
                ["Approved; the pull request is being opened", "已批准，正在提交合并请求"],
                Thing::Bug(approval.bug),
            )
        }
        Intent::Share { id, is_withdrawn } => {
            let cure = [
                "say it in the group, or invite a colleague by name",
                "请在群里发送，或改为邀请同事",
            ];
            let group =
                group.ok_or_else(|| unclear(locale, ["this is no group", "这里不是群聊"], cure))?;
            let (id, invitee) = (meant(id, false)?, Invitee::Group(group.clone()));
            match is_withdrawn {
                false => done(
                    ["Shared with this group", "已共享到本群"],
                    service.invite(caller, &id, Kind::Either, invitee).await?,
                ),
                true => done(
                    ["No longer shared with this group", "已取消在本群的共享"],
                    service.withdraw(caller, &id, Kind::Either, invitee).await?,
                ),
            }
        }
        Intent::Invite { id, names, is_withdrawn } => {
            // A mention's text is a display name, and no id.
            let users: &[UserId] = if mentions.is_empty() { &names } else { mentions };
            if users.is_empty() || mentions.is_empty() && names.len() > 1 {
                let cure = [
                    "mention them, or give one user id: invite USER to ID",
                    "请 @ 对方，或给出一个用户 ID：邀请 用户 查看 编号",
                ];
                return Err(unclear(
                    locale,
                    ["it is not clear who is meant", "不清楚指的是谁"],
                    cure,
                ));
            }
            let (id, mut message) = (meant(id, false)?, Message::default());
            for invitee in users.iter().cloned().map(Invitee::User) {
                message = match is_withdrawn {
                    false => done(
                        ["Invited", "已邀请"],
                        service.invite(caller, &id, Kind::Either, invitee).await?,
                    ),
                    true => done(
                        ["Invitation withdrawn", "已撤销邀请"],
                        service.withdraw(caller, &id, Kind::Either, invitee).await?,
                    ),
                };
            }
            message.fact(
                locale.pick("Users", "用户"),
                Vec::from_iter(users.iter().map(|it| it.0.as_str())).join(", "),
            )
        }
    })
}

/// The speaker's one open task, or for what does not need an open one, their latest. In a group only
/// those that it is shown count.
fn only_task(sight: &Sight<'_>, must_be_open: bool) -> Result<String> {
    let own = sight.view.own_tasks().filter(|it| sight.view.shows(Thing::Task(it.id)));
    let own = own.filter(|it| {
        !it.request.options.collects && !matches!(it.request.goal, Goal::Publish { .. })
    });
    let own = Vec::from_iter(own.filter(|it| !must_be_open || it.ending.is_none()));
    own.last().filter(|_| !must_be_open || own.len() == 1).map(|it| it.id.to_string()).ok_or_else(
        || {
            let cure = [
                "give its id; ask for \"my tasks\" to see them",
                "请给出编号；发送“我的任务”可以查看",
            ];
            unclear(
                sight.caller.locale,
                ["it is not clear which task you mean", "不清楚你指的是哪个任务"],
                cure,
            )
        },
    )
}

fn help(heading: &str, locale: Locale) -> Message {
    let lines = [
        (
            ("Test", "测试"),
            ("test io_uring on linux-next for 1h", "测试 linux-next 的 io_uring，一小时"),
        ),
        (
            ("Results", "结果"),
            ("what have my tasks found?", "帮我看一下我的测试任务报告了哪些问题"),
        ),
        (("Details", "详情"), ("show ID", "查看 编号")),
        (("Cancel", "取消"), ("cancel ID", "取消 编号")),
        (
            ("Colleagues", "同事"),
            (
                "invite USER to ID; uninvite USER from ID",
                "邀请 用户 查看 编号；撤销对 用户 的邀请 编号",
            ),
        ),
        (("This group", "本群"), ("share ID; unshare ID", "共享 编号；取消共享 编号")),
        (("Discuss", "讨论"), ("comment ID: your text", "评论 编号：内容")),
        (("Pull request", "合并请求"), ("approve ID", "批准 编号")),
    ];
    lines.into_iter().fold(Message::new(heading), |message, (label, text)| {
        message.fact(locale.pick(label.0, label.1), locale.pick(text.0, text.1))
    })
}

fn show(sight: &Sight<'_>, typed: &str) -> Result<Message> {
    let (view, locale) = (&sight.view, sight.caller.locale);
    let thing = sight.find(typed, Kind::Either, Right::Read)?;
    let mut card = match thing {
        Thing::Task(_) => {
            let task = sight.task(typed)?;
            cards::task(view, &task, words::task_status(&task, locale), locale)
        }
        Thing::Bug(_) => {
            let bug = sight.bug(typed)?;
            cards::bug(view, &bug, words::bug_status(bug.status, locale), locale)
        }
    };
    card.heading = format!(
        "{}{}",
        if matches!(thing, Thing::Bug(_)) {
            locale.pick("Bug: ", "缺陷：")
        } else {
            locale.pick("Task: ", "任务：")
        },
        card.heading
    );
    let comments = view.comments(thing);
    Ok(comments[comments.len().saturating_sub(3)..]
        .iter()
        .fold(card, |card, it| card.fact(&it.author.0, &it.text)))
}

fn report(sight: &Sight<'_>, is_group: bool) -> Message {
    let (view, locale) = (&sight.view, sight.caller.locale);
    let own = view.own_tasks().rev().filter(|it| !matches!(it.request.goal, Goal::Publish { .. }));
    let tasks = Vec::from_iter(own.filter(|it| view.shows(Thing::Task(it.id))));
    let is_own = |bug: &_| view.origin(Thing::Bug(*bug)).is_some_and(|(owner, _)| view.is(owner));
    let mut bugs = Vec::from_iter(view.bug_ids().filter(is_own).filter_map(|id| view.bug(id)));
    bugs.reverse();
    bugs.sort_by_key(|bug| std::cmp::Reverse(bug.details.priority_score));
    let (task_count, bug_count) = (tasks.len(), bugs.len());
    let mut message = Message::new(say!(
        locale,
        "Your tasks: {task_count}; their bugs: {bug_count}",
        "你的 {task_count} 个任务报告了 {bug_count} 个问题"
    ));
    for bug in bugs.iter().take(MOST_BUGS) {
        let (status, priority) =
            (words::bug_status(bug.status, locale), words::priority(bug.priority, locale));
        let label = say!(locale, "{status}, {priority} priority", "{status}，优先级{priority}");
        message = message
            .fact(label, format!("{} ({})", bug.title, bug.id))
            .to(Thing::Bug(bug.id).path());
    }
    if bug_count > MOST_BUGS {
        message = message.text(locale.pick("All bugs", "全部缺陷")).to("/bugs".into());
    }
    for task in tasks.iter().take(MOST_TASKS).filter_map(|it| view.task(it.id)) {
        let (status, title) = (words::task_status(&task, locale), words::task_title(&task, locale));
        message = message
            .fact(say!(locale, "Task, {status}", "任务{status}"), format!("{title} ({})", task.id))
            .to(Thing::Task(task.id).path());
    }
    let aside = locale.pick(
        "A group is told only of what was started in it or shared with it. Ask me directly for the rest.",
        "群里只显示在本群发起或共享到本群的内容，其余请私聊我查询。",
    );
    is_group.then_some(aside).into_iter().fold(message, Message::text)
}
