//! The request and response bodies of `/chat/completions`, limited to what all servers support.

use abaci_messages::{Text, message};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Serialize)]
pub(super) struct Request<'a> {
    pub(super) model: &'a str,
    pub(super) messages: &'a [Message],
    pub(super) max_tokens: u64,
    pub(super) temperature: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) response_format: Option<&'a Format>,
    #[serde(flatten)]
    pub(super) extra: &'a Map<String, Value>,
}

#[derive(Serialize)]
pub(super) struct Message {
    role: &'static str,
    content: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Format {
    JsonSchema { json_schema: NamedSchema },
    JsonObject,
}

#[derive(Serialize)]
pub(super) struct NamedSchema {
    name: String,
    strict: bool,
    schema: Value,
}

#[derive(Deserialize)]
pub(super) struct Reply {
    choices: Vec<Choice>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Choice {
    message: ReplyMessage,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct ReplyMessage {
    content: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    total_tokens: Option<u64>,
}

impl Message {
    pub(super) fn new(role: &'static str, content: String) -> Self {
        Self { role, content }
    }
}

impl Format {
    pub(super) fn of(name: &str, schema: Value) -> Self {
        Self::JsonSchema { json_schema: NamedSchema { name: name.into(), strict: true, schema } }
    }

    pub(super) fn simpler(self) -> Option<Self> {
        matches!(self, Self::JsonSchema { .. }).then_some(Self::JsonObject)
    }
}

impl Reply {
    pub(super) fn tokens(&self) -> Option<u64> {
        self.usage.as_ref()?.total_tokens
    }

    /// Checks `finish_reason`, because a truncated answer has a success status even with a schema.
    pub(super) fn content(&self) -> Result<&str, Text> {
        let choice = self.choices.first().ok_or_else(|| message!(model_empty_response))?;
        match (choice.finish_reason.as_deref(), &choice.message.content) {
            (Some("length"), _) => Err(message!(model_answer_cut_off)),
            (Some("content_filter"), _) => Err(message!(model_answer_filtered)),
            (_, content) => content.as_deref().ok_or_else(|| message!(model_empty_response)),
        }
    }
}

/// The JSON Schema of `T`, without `$ref`, which not every server supports.
pub(super) fn schema<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::default().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Extracts the JSON object, dropping any reasoning before it and any Markdown fence around it.
pub(super) fn json_in(content: &str) -> &str {
    let answer = content.rsplit("</think>").next().unwrap_or_default();
    let object = answer.find('{').zip(answer.rfind('}'));
    object.and_then(|(start, end)| answer.get(start..=end)).unwrap_or(answer)
}
