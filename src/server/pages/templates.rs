//! The templates, with the style and the script that each page carries in itself.

use std::sync::LazyLock;

use abaci_events::Digest;
use abaci_messages::Locale;
use axum::{
    http::{HeaderValue, Method, StatusCode, request::Parts},
    response::{Html, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use minijinja::{Environment, State, UndefinedBehavior, Value, context};

use crate::server::{gate::Pass, reading};

const STYLE: &str = include_str!("assets/style.css");
const SCRIPT: &str = include_str!("assets/live.js");

macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("assets/", $name)))),*] };
}

/// Their names end in `.html`, which has every value escaped.
static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    let all = templates![
        "base.html",
        "parts.html",
        "sign_in.html",
        "refusal.html",
        "tasks.html",
        "task.html",
        "bugs.html",
        "bug.html",
        "events.html",
        "event.html",
        "workers.html"
    ];
    for (name, source) in all {
        environment.add_template(name, source).expect("the templates are valid");
    }
    environment.add_global("style", Value::from_safe_string(STYLE.into()));
    environment.add_global("script", Value::from_safe_string(SCRIPT.into()));
    environment.add_function("t", |state: &State, english: Value, chinese: Value| {
        if state.lookup("language").is_some_and(|it| it.as_str() == Some("zh")) {
            chinese
        } else {
            english
        }
    });
    environment.add_filter("grouped", grouped);
    environment.add_filter("span", span);
    environment
});

fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Seconds as a clock shows them.
pub fn span(seconds: u64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

/// Lets a page use its own style and script, and nothing else.
pub fn policy() -> HeaderValue {
    static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
        let hash = |text: &str| {
            BASE64_STANDARD
                .encode(hex::decode(Digest::of(text.as_bytes()).as_str()).unwrap_or_default())
        };
        let policy = format!(
            "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; \
             img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
            hash(STYLE),
            hash(SCRIPT)
        );
        policy.parse().expect("base64 may stand in a header")
    });
    POLICY.clone()
}

/// The address to come back to.
pub fn here(parts: &Parts) -> &str {
    parts.uri.path_and_query().filter(|_| parts.method == Method::GET).map_or("/", |it| it.as_str())
}

pub fn render(parts: &Parts, name: &str, filling: Value) -> Response {
    let pass = parts.extensions.get::<Pass>();
    // A page that refreshes itself sends its key along, so that its forms do not change.
    let idempotency_key = match reading::text(parts, reading::IDEMPOTENCY_KEY) {
        "" => hex::encode(rand::random::<[u8; 16]>()),
        own => own.into(),
    };
    let filling = context! {
        idempotency_key,
        language => if reading::locale(parts) == Locale::Zh { "zh" } else { "en" },
        user => pass.map(|it| it.caller.user()),
        form_key => pass.and_then(|it| it.form_key.as_ref()),
        here => here(parts),
        ..filling
    };
    match TEMPLATES.get_template(name).and_then(|it| it.render(filling)) {
        Ok(html) => Html(html).into_response(),
        Err(error) => {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("this is a fault in ABACI: {error}"))
                .into_response()
        }
    }
}
