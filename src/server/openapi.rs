//! The API's description in OpenAPI 3.1.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    API, api, metrics,
    routes::{Route, Verb},
};
use crate::service::Refusal;

/// The schemas of a stored message. The API's own types never return a message in that form.
const MESSAGE_SCHEMAS: [&str; 3] = ["Text", "CodedMessage", "Argument"];

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let names = route.path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters = Vec::from_iter(names.map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
    ));
    let (input, text) = ((route.input)(generator), json!({"schema": {"type": "string"}}));
    let body = match route.verb {
        Verb::Post(max_bytes) => Some((max_bytes, json!({"application/json": {"schema": input}}))),
        Verb::PostLog(max_bytes) => Some((max_bytes, json!({"text/plain": text}))),
        Verb::Get | Verb::Delete => None,
    };
    let fields = input
        .get("properties")
        .and_then(Value::as_object)
        .filter(|_| !matches!(route.verb, Verb::Post(_)));
    parameters.extend(
        fields
            .into_iter()
            .flatten()
            .map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema})),
    );
    if body.is_some() {
        let description =
            "A request that is repeated with the same key within 24 hours takes effect only once";
        let schema = json!({"type": "string", "minLength": 1, "maxLength": 255});
        parameters.push(json!({"name": "Idempotency-Key", "in": "header", "description": description, "schema": schema}));
    }
    let content = match (route.output)(generator) {
        Some(schema) => json!({"application/json": {"schema": schema}, "text/plain": text}),
        None => json!({"text/plain": text, "application/octet-stream": {}}),
    };
    let refusal = json!({"application/json": {"schema": generator.subschema_for::<Refusal>()}});
    let name = format!("{}{}", route.verb.method(), route.path)
        .to_lowercase()
        .replace(['{', '}'], "")
        .replace(['/', '.'], "_");
    let mut operation = json!({
        "operationId": name,
        "summary": route.summary,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done", "content": content},
            "default": {"description": "Refused, with the cause and the cure", "content": refusal},
        },
    });
    if let Some((max_bytes, content)) = body {
        operation["requestBody"] =
            json!({"description": format!("At most {max_bytes} bytes"), "content": content});
    }
    operation
}

pub fn description() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for route in &api::routes().0 {
        paths[format!("{API}{}", route.path)][route.verb.method().as_str().to_lowercase()] =
            operation(route, &mut generator);
    }
    let responses = json!({"200": {"description": "It can reach its log"}, "503": {"description": "It cannot"}});
    paths["/healthz"]["get"] = json!({"operationId": "get_healthz", "summary": "Whether the server is up", "security": [], "responses": responses});
    let responses = json!({"200": {"description": "It takes jobs; `missing_actors` names those that no live worker runs"}, "503": {"description": "It is starting or draining, or has no log"}});
    paths["/healthz/ready"]["get"] = json!({"operationId": "get_healthz_ready", "summary": "Whether the server is ready", "security": [], "responses": responses});
    let responses =
        json!({"200": {"description": "OpenMetrics text"}, "default": {"description": "Refused"}});
    paths[metrics::PATH]["get"] = json!({"operationId": "get_metrics", "summary": "Metrics of the whole cluster, for operators and auditors", "responses": responses});
    let mut schemas = generator.take_definitions(true);
    schemas.retain(|name, _| !MESSAGE_SCHEMAS.contains(&name.as_str()));
    let mut description = json!({
        "openapi": "3.1.0",
        "info": {"title": "ABACI", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas,
        },
    });
    describe_texts_as_strings(&mut description);
    description
}

/// Replaces each reference to the schema of `Text`, because the API renders a `Text` to a string.
fn describe_texts_as_strings(json: &mut Value) {
    const TEXT: &str = "#/components/schemas/Text";
    match json {
        Value::Array(items) => items.iter_mut().for_each(describe_texts_as_strings),
        Value::Object(schema) => {
            let is_optional_text = |it: &Value| *it == json!([{"$ref": TEXT}, {"type": "null"}]);
            if schema.get("$ref").is_some_and(|it| it == TEXT) {
                schema.remove("$ref");
                schema.insert("type".into(), json!("string"));
            } else if schema.get("anyOf").is_some_and(is_optional_text) {
                schema.remove("anyOf");
                schema.insert("type".into(), json!(["string", "null"]));
            }
            schema.values_mut().for_each(describe_texts_as_strings);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_described_as_strings() {
        let description = description();
        let schemas = &description["components"]["schemas"];
        assert_eq!(schemas["Refusal"]["properties"]["cause"]["type"], "string");
        assert_eq!(schemas["Bug"]["properties"]["advice"]["type"], json!(["string", "null"]));
        let whole = description.to_string();
        for name in MESSAGE_SCHEMAS {
            assert!(!whole.contains(&format!("/{name}\"")), "{name} is still referred to");
        }
    }
}
