//! The timeline, one event with its causes, and workers and queues.

use abaci_actors::notify::cards::words;
use abaci_events::{Channel, Stage};
use minijinja::{Value, context};

use super::Shown;
use crate::{
    render,
    server::routes::{Call, Nothing},
    service::{EventQuery, Happening, Result},
};

fn row(Happening { record, json, cause }: &Happening) -> Value {
    context! {
        sequence => record.sequence,
        time => record.envelope.time,
        kind => json["type"].as_str().map(|it| it.trim_start_matches("abaci.")),
        by => json["person"].as_str().or(json["source"].as_str().and_then(|it| it.rsplit('/').next())),
        gist => record.event.as_ref().and_then(render::gist),
        bug => record.envelope.subject.as_bug(),
        cause,
    }
}

pub async fn list(Call { service, caller, mut input, .. }: Call<EventQuery>) -> Result<Shown> {
    input.brief.get_or_insert(true);
    let page = service.events(&caller, &input).await?;
    let later = |after: String| {
        serde_urlencoded::to_string(EventQuery { after: after.parse().ok(), ..input.clone() }).ok()
    };
    let (events, next) = (Vec::from_iter(page.items.iter().map(row)), page.next.and_then(later));
    Ok(Shown::Page("events.html", context! { events, next, query => input }))
}

pub async fn one(Call { service, caller, id, .. }: Call<Nothing>) -> Result<Shown> {
    let event = service.event(&caller, &id).await?;
    let causes = Vec::from_iter(service.causes(&caller, &event).await?.iter().map(row));
    let task = service
        .look(&caller, |sight| sight.view.task_state(event.record.envelope.task).map(|it| it.id));
    Ok(Shown::Page(
        "event.html",
        context! { event => row(&event), json => format!("{:#}", event.json), causes, task },
    ))
}

pub async fn workers(call: Call<Nothing>) -> Result<Shown> {
    let (load, locale) = (call.look(|sight| sight.load()), call.caller.locale);
    let channels = Vec::from_iter(load.channels.iter().map(|it| {
        let (kind, name) = match &it.channel {
            Channel::Group(group) => (locale.pick("group", "群聊"), group.0.as_str()),
            Channel::Direct(staff) => (locale.pick("direct", "私聊"), staff.0.as_str()),
            Channel::Target(name) => (locale.pick("target", "推送目标"), name.as_str()),
        };
        context! { kind, name, waiting => it.waiting, failures => it.failures, last => it.last.as_ref().map(render::receipt) }
    }));
    let stages =
        Value::from_iter(Stage::ALL.iter().map(|&it| (it.name(), words::stage(it, locale))));
    Ok(Shown::Page(
        "workers.html",
        context! { queues => load.queues, workers => load.workers, channels, stages },
    ))
}
