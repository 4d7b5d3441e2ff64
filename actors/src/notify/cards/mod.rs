//! News as messages for people, in English or Chinese.

pub mod cards;
pub mod words;

use abaci_events::{CardKind, Lane, Message, Thing, say};
use abaci_messages::Locale;
use abaci_replay::State;
use abaci_team::{
    View,
    outbox::{Addressee, Item, News},
};

/// The message for a parcel's items. It tells how things stand now, which may be further than they
/// had got.
pub fn parcel(state: &State, lane: Lane, items: &[(&Item, Addressee)]) -> Option<Message> {
    let (first, Addressee { viewer, locale, .. }) = items.first()?;
    if items.len() == 1 && lane != Lane::Digest {
        return single(&View::new(state, viewer), first, *locale);
    }
    let mut groups: Vec<(Thing, Vec<&(&Item, Addressee)>)> = Vec::new();
    for entry in items {
        let thing = match entry.0.news.about(entry.0.task) {
            Thing::Bug(bug) => Thing::Bug(state.registry().root(bug)),
            Thing::Task(task) => Thing::Task(state.leader(task)),
        };
        match groups.iter_mut().find(|it| it.0 == thing) {
            Some((_, group)) => group.push(entry),
            None => groups.push((thing, vec![entry])),
        }
    }
    let mut message = Message::new(match lane {
        Lane::Digest => locale.pick("Digest", "汇总"),
        _ => locale.pick("Several things need attention", "多项进展需要关注"),
    });
    for (thing, group) in groups {
        let view = View::new(state, &group[0].1.viewer);
        let news = Vec::from_iter(group.iter().map(|it| &it.0.news));
        if let Some(title) = title(&view, thing, *locale) {
            message = message.fact(happenings(&news, *locale), title).to(thing.path());
        }
    }
    Some(message)
}

fn title(view: &View<'_>, thing: Thing, locale: Locale) -> Option<String> {
    Some(match thing {
        Thing::Bug(bug) => view.bug(bug)?.title,
        Thing::Task(task) => words::task_title(&view.task(task)?, locale).into(),
    })
}

fn heading(news: &News, locale: Locale) -> &'static str {
    match news {
        News::Event | News::Answer(_) | News::Card(..) => "",
        News::TaskStarted => words::card(CardKind::TaskStarted, locale),
        News::TaskFinished => locale.pick("Task finished", "任务已完成"),
        News::TaskFailed => locale.pick("Task failed", "任务失败"),
        News::Bug(_, Some(kind)) => words::card(*kind, locale),
        News::Bug(_, None) => locale.pick("Crashed again", "再次崩溃"),
        News::Fixed(_) => locale.pick("Closed: it no longer crashes", "已关闭：不再崩溃"),
        News::Parked(_) => locale.pick("A job waits to be retried", "作业已搁置，等待重试"),
        News::PullRequest(_, Ok(_)) => locale.pick("Pull request opened", "合并请求已提交"),
        News::PullRequest(..) => locale.pick("Pull request failed", "合并请求提交失败"),
        News::Comment(..) => locale.pick("New comment", "新评论"),
        News::Invited(..) => locale.pick("You are invited", "你收到一个邀请"),
    }
}

/// Each kind of news once, with how often it came.
fn happenings(news: &[&News], locale: Locale) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for heading in news.iter().map(|it| heading(it, locale)) {
        match counts.iter_mut().find(|it| it.0 == heading) {
            Some((_, count)) => *count += 1,
            None => counts.push((heading, 1)),
        }
    }
    let counted = |(heading, count): (&str, usize)| match count {
        1 => heading.to_owned(),
        _ => format!("{heading} ×{count}"),
    };
    Vec::from_iter(counts.into_iter().map(counted)).join(locale.pick(", ", "、"))
}

fn single(view: &View<'_>, item: &Item, locale: Locale) -> Option<Message> {
    let (heading, thing) = (heading(&item.news, locale), item.news.about(item.task));
    let linked = || Some(Message::new(heading).text(title(view, thing, locale)?).to(thing.path()));
    Some(match &item.news {
        News::Answer(answer) => answer.clone(),
        News::Bug(bug, _) => {
            cards::bug(view, &view.bug_in(*bug, Some(item.task))?, heading, locale)
        }
        News::PullRequest(_, Ok(text) | Err(text)) | News::Parked(text) => linked()?.text(text),
        News::Invited(_, by, _) => {
            linked()?.text(say!(locale, "{by} has shared it with you", "{by} 邀请你查看并参与讨论"))
        }
        News::Comment(..) | News::Fixed(_) | News::Event => linked()?,
        _ => cards::task(view, &view.task(item.task)?, heading, locale),
    })
}
