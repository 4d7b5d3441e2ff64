//! The pages for the event timeline, for one event and its causes, and for workers and queues.

use abaci_events::{Channel, Stage};
use abaci_messages::{Locale, Text, message};
use minijinja::{Value, context};

use super::PageResponse;
use crate::{
    render,
    server::routes::{Call, NoInput},
    service::{EventFormat, EventQuery, Result, VisibleEvent},
};

/// The name of an event type for people. A type from a later release is shown as it is.
fn event_name(event_type: &str) -> Text {
    let name = event_type.trim_start_matches("abaci.");
    let code = format!("page_type_{}", name.replace('.', "_"));
    match Locale::En.has_message(&code) {
        true => Text::message(code, Vec::<(String, _)>::new()),
        false => Text::verbatim(name),
    }
}

fn row(VisibleEvent { record, json, cause }: &VisibleEvent) -> Value {
    let event_type = json["type"].as_str().unwrap_or_default();
    let source = json["source"].as_str().and_then(|it| it.rsplit('/').next());
    let source = source.map(|source| message!(page_event_source, source));
    context! {
        sequence => record.sequence,
        time => record.envelope.time,
        event_type,
        name => event_name(event_type),
        by => json["person"].as_str().map(Text::verbatim).or(source),
        summary => record.event.as_ref().and_then(render::event_summary),
        bug => record.envelope.subject.as_bug(),
        cause,
    }
}

pub async fn list(
    Call { service, caller, mut input, .. }: Call<EventQuery>,
) -> Result<PageResponse> {
    input.brief.get_or_insert(true);
    let page = service.events(&caller, &input).await?;
    let later = |after: String| {
        serde_urlencoded::to_string(EventQuery { after: after.parse().ok(), ..input.clone() }).ok()
    };
    let (events, next) = (Vec::from_iter(page.items.iter().map(row)), page.next.and_then(later));
    Ok(PageResponse::Page("events.html", context! { events, next, query => input }))
}

pub async fn one(Call { service, caller, id, .. }: Call<NoInput>) -> Result<PageResponse> {
    let format = EventFormat::default();
    let event = service.event(&caller, &id, format).await?;
    let causes = Vec::from_iter(service.causes(&caller, &event, format).await?.iter().map(row));
    let task = service.with_access(&caller, |access| {
        access.view.task_state(event.record.envelope.task).map(|it| it.id)
    });
    Ok(PageResponse::Page(
        "event.html",
        context! { event => row(&event), json => format!("{:#}", event.json), causes, task },
    ))
}

pub async fn workers(call: Call<NoInput>) -> Result<PageResponse> {
    let load = call.with_access(|access| access.load());
    let channels = Vec::from_iter(load.channels.iter().map(|it| {
        let (kind, name) = match &it.channel {
            Channel::Group(group) => (message!(page_channel_group), group.0.as_str()),
            Channel::Direct(staff) => (message!(page_channel_direct), staff.0.as_str()),
            Channel::Target(name) => (message!(page_channel_target), name.as_str()),
        };
        context! { kind, name, waiting => it.waiting, failures => it.failures, last => it.last.as_ref().map(render::receipt) }
    }));
    let stages = Value::from_iter(
        Stage::ALL.iter().map(|&it| (it.name(), Value::from_serialize(it.label()))),
    );
    Ok(PageResponse::Page(
        "workers.html",
        context! { queues => load.queues, workers => load.workers, channels, stages },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_type_has_a_name_in_both_languages() {
        for event_type in abaci_events::event_types() {
            let name = event_name(&event_type);
            assert_eq!(format!("abaci.{name}"), event_type);
            assert!(!name.render(Locale::Zh).is_ascii(), "{event_type}");
        }
    }
}
