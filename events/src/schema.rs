//! The JSON Schema of the log, generated from the types that are written to it.

use schemars::{JsonSchema, Schema};

use crate::{Digest, Envelope, Event, Person, Sequence};

/// An event of ABACI's log, as a CloudEvent 1.0. Later releases add types and fields.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is wanted")]
pub struct CloudEvent {
    #[schemars(extend("const" = "1.0"))]
    specversion: String,
    datacontenttype: String,
    /// SHA-256 of the compact JSON with sorted keys, without `digest` and `sequence`.
    digest: Digest,
    /// The event's position in the log. A NATS consumer finds it in the message's metadata instead.
    sequence: Option<Sequence>,
    #[serde(flatten)]
    envelope: Envelope,
    #[serde(flatten)]
    person: Option<Person>,
    #[serde(flatten)]
    event: Event,
}

pub fn schema() -> Schema {
    schemars::schema_for!(CloudEvent)
}

/// The `type` of every event.
pub fn event_types() -> Vec<String> {
    let schema = schemars::schema_for!(Event);
    let variants = schema.get("oneOf").and_then(|it| it.as_array()).into_iter().flatten();
    variants.filter_map(|it| Some(it["properties"]["type"]["const"].as_str()?.into())).collect()
}
