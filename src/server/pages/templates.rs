//! Renders the templates. The style sheet and the script are inlined in each page.

use std::sync::LazyLock;

use abaci_events::{CheckKind, Digest, Grade, Role, Verdict};
use abaci_messages::{Argument, Locale, Text, message};
use axum::{
    http::{HeaderValue, Method, StatusCode, request::Parts},
    response::{Html, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use minijinja::{
    Environment, Error, State, UndefinedBehavior, Value, context,
    value::{Kwargs, ValueKind},
};
use serde::de::DeserializeOwned;

use crate::server::{auth::Authenticated, extract, localized};

const STYLE: &str = include_str!("assets/style.css");
const SCRIPT: &str = include_str!("assets/live.js");

macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const SOURCES: [(&str, &str); 19] = templates![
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
    "workers.html",
    "submit.html",
    "coverage.html",
    "confirm.html",
    "account.html",
    "token.html",
    "audit.html",
    "why.html",
    "series.html"
];

/// Template names end in `.html`, which makes MiniJinja escape every value.
static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    for (name, source) in SOURCES {
        environment.add_template(name, source).expect("the templates are valid");
    }
    environment.add_global("style", Value::from_safe_string(STYLE.into()));
    environment.add_global("script", Value::from_safe_string(SCRIPT.into()));
    environment.add_function("t", translate);
    environment.add_filter("check_name", label_filter(CheckKind::label));
    environment.add_filter("grade_name", label_filter(Grade::label));
    environment.add_filter("verdict_name", label_filter(Verdict::label));
    environment.add_filter("role_name", label_filter(Role::label));
    environment.add_filter("grouped", grouped);
    environment.add_filter("clock_time", clock_time);
    environment
});

fn page_locale(state: &State) -> Locale {
    let is_chinese = state.lookup("locale").is_some_and(|it| it.as_str() == Some("zh"));
    if is_chinese { Locale::Zh } else { Locale::En }
}

/// Implements `t('code', name=value)`. The result is a plain string, so the template escapes it.
fn translate(state: &State, code: String, values: Kwargs) -> Result<String, Error> {
    let mut arguments = Vec::new();
    for name in values.args() {
        let value: Value = values.get(name)?;
        let argument = match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                Argument::List(value.try_iter()?.map(Text::verbatim).collect())
            }
            _ => Argument::Text(Text::verbatim(value)),
        };
        arguments.push((name.to_owned(), argument));
    }
    Ok(Text::message(code, arguments).render(page_locale(state)))
}

/// Makes a filter that turns the JSON name of an enum's variant into its label for people.
fn label_filter<T: DeserializeOwned>(label: fn(T) -> Text) -> impl Fn(&State, String) -> String {
    move |state, name| {
        let variant = serde_json::from_value(name.as_str().into());
        variant.map_or(name, |it| label(it).render(page_locale(state)))
    }
}

/// Writes a number with commas between its thousands.
fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Formats seconds as `m:ss` or `h:mm:ss`.
pub fn clock_time(seconds: u64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

/// The Content-Security-Policy. It allows only the inlined style sheet and script.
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

/// The path to return to after signing in or changing the language.
pub fn return_path(parts: &Parts) -> &str {
    parts.uri.path_and_query().filter(|_| parts.method == Method::GET).map_or("/", |it| it.as_str())
}

pub fn render(parts: &Parts, name: &str, values: Value) -> Response {
    let (auth, locale) = (parts.extensions.get::<Authenticated>(), extract::locale(parts));
    // A page that refreshes itself sends its current idempotency key, so that its forms stay the
    // same.
    let idempotency_key = match extract::header_text(parts, extract::IDEMPOTENCY_KEY) {
        "" => hex::encode(rand::random::<[u8; 16]>()),
        own => own.into(),
    };
    let values = context! {
        idempotency_key,
        locale,
        user => auth.map(|it| it.caller.user()),
        form_key => auth.and_then(|it| it.form_key.as_ref()),
        may_audit => auth.is_some_and(|it| it.may_audit),
        here => return_path(parts),
        ..values
    };
    match TEMPLATES.get_template(name).and_then(|it| it.render(localized(&values, locale))) {
        Ok(html) => Html(html).into_response(),
        Err(error) => {
            let fault = message!(page_render_failed, error = error.to_string());
            (StatusCode::INTERNAL_SERVER_ERROR, fault.render(locale)).into_response()
        }
    }
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn every_code_in_a_template_is_in_the_catalogues_and_gets_its_arguments() {
        let call = Regex::new(r"\bt\((?:'(\w+)'(?:, (\w+)=)?)?").unwrap();
        for (template, source) in SOURCES {
            for found in call.captures_iter(source) {
                let code = found.get(1).expect("a code is a string literal").as_str();
                assert!(Locale::En.has_message(code), "{template} uses {code}");
                // Fluent shows a variable that has no value as `{$name}`.
                let bare = Text::message(code.to_owned(), Vec::<(String, _)>::new()).to_string();
                let first_argument = found.get(2).map(|it| format!("{{${}}}", it.as_str()));
                match first_argument {
                    Some(variable) => assert!(bare.contains(&variable), "{template}: {bare}"),
                    None => assert!(!bare.contains("{$"), "{template}: {bare}"),
                }
            }
        }
    }

    #[test]
    fn messages_are_translated_and_escaped() {
        let source = "{{ t('page_trees', names=names) }} {{ 'passed'|grade_name }} {{ note }}";
        let note = message!(page_trees, names = ["<i>"]);
        let values =
            localized(&context! { locale => "zh", names => ["<a>", "b"], note }, Locale::Zh);
        assert_eq!(
            TEMPLATES.render_named_str("test.html", source, values).unwrap(),
            "可用的代码树：&lt;a&gt;、b 通过 可用的代码树：&lt;i&gt;"
        );
    }
}
