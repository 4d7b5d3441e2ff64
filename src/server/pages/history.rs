//! The pages for the event timeline, and for one event and its causes.

use abaci_events::{ActorName, Artifact, Record, Sequence, event_types};
use abaci_messages::{Text, message};
use minijinja::{Value, context};

use super::PageResponse;
use crate::{
    render,
    server::routes::{Call, NoInput},
    service::{EventFormat, EventQuery, Order, Result, VisibleEvent, event_name},
};

/// The artifacts in an event's data, each with the name of the field that holds it.
fn artifacts(name: &str, json: &serde_json::Value) -> Vec<(String, Artifact)> {
    match json {
        serde_json::Value::Object(fields) if !fields.contains_key("sha256") => {
            fields.iter().flat_map(|(name, it)| artifacts(name, it)).collect()
        }
        serde_json::Value::Array(items) => {
            items.iter().flat_map(|it| artifacts(name, it)).collect()
        }
        _ => Artifact::all_in(json).into_iter().map(|it| (name.into(), it)).collect(),
    }
}

/// `with_files` says whether the reader may download all the event's artifacts.
pub fn row(
    record: &Record,
    json: &serde_json::Value,
    cause: Option<Sequence>,
    with_files: bool,
) -> Value {
    let (event_type, envelope) = (json["type"].as_str().unwrap_or_default(), &record.envelope);
    let by = match record.person(json.to_string().as_bytes()) {
        Some(person) => Text::verbatim(person),
        None if envelope.owner.0.is_empty() => Text::verbatim(envelope.source.name()),
        None => {
            message!(page_actor_for_owner, actor = envelope.source.name(), owner = envelope.owner)
        }
    };
    let (mut files, mut seen) = (artifacts("", &json["data"]), std::collections::BTreeSet::new());
    files.retain(|(_, it)| with_files && seen.insert(it.clone()));
    context! {
        sequence => record.sequence,
        time => envelope.time,
        name => event_name(event_type),
        summary => render::event_summary(record),
        bug => envelope.subject.as_bug(),
        event_type, by, files, cause,
    }
}

fn rows<I>(call: &Call<I>, events: &[VisibleEvent]) -> Vec<Value> {
    call.with_access(|access| {
        let shown = |VisibleEvent { record, json, cause }: &VisibleEvent| {
            row(record, json, *cause, access.view.sees_all_of(&record.envelope.owner))
        };
        events.iter().map(shown).collect()
    })
}

pub async fn list(call: Call<EventQuery>) -> Result<PageResponse> {
    let given = &call.input;
    // Whoever asks for a type, an actor or a person wants those events, even if they are routine.
    let is_narrowed = given.kind.is_some() || given.actor.is_some() || given.person.is_some();
    let (brief, order) = (given.brief.or(Some(!is_narrowed)), given.order.or(Some(Order::Newest)));
    let page =
        call.service.events(&call.caller, &EventQuery { brief, order, ..given.clone() }).await?;
    let link = |after: Option<String>| {
        let after = after.and_then(|it| it.parse().ok());
        serde_urlencoded::to_string(EventQuery { after, ..given.clone() }).ok()
    };
    let values = context! {
        events => rows(&call, &page.items),
        next => page.next.and_then(|it| link(Some(it))),
        first => given.after.and_then(|_| link(None)),
        types => Vec::from_iter(event_types().iter().map(|it| event_name(it))),
        actors => ActorName::ALL,
        query => given,
    };
    Ok(PageResponse::Page("events.html", values))
}

pub async fn one(call: Call<NoInput>) -> Result<PageResponse> {
    let (Call { service, caller, id, .. }, format) = (&call, EventFormat::default());
    let event = service.event(caller, id, format).await?;
    let causes = service.causes(caller, &event, format).await?;
    let task = call.with_access(|access| access.view.task(event.record.envelope.task));
    let values = context! {
        json => format!("{:#}", event.json),
        event => rows(&call, &[event]).pop(),
        causes => rows(&call, &causes.items),
        cut_at => causes.next,
        task => task.map(|it| context! { id => it.id, owner => it.owner, title => abaci_actors::task_title(&it) }),
    };
    Ok(PageResponse::Page("event.html", values))
}
