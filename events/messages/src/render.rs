//! Turns a [`Text`] into a sentence.

use std::sync::LazyLock;

use fluent_bundle::{FluentArgs, FluentResource, FluentValue, concurrent::FluentBundle};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Argument, Text, text::Message};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Locale {
    Zh,
    #[default]
    #[serde(other)]
    En,
}

type Bundle = FluentBundle<FluentResource>;

static ENGLISH: LazyLock<Bundle> =
    LazyLock::new(|| bundle("en", include_str!(concat!(env!("OUT_DIR"), "/en.ftl"))));
static CHINESE: LazyLock<Bundle> =
    LazyLock::new(|| bundle("zh", include_str!(concat!(env!("OUT_DIR"), "/zh.ftl"))));

fn bundle(language: &str, catalogue: &str) -> Bundle {
    let mut bundle = Bundle::new_concurrent(vec![language.parse().expect("it is a language tag")]);
    // The marks that isolate right-to-left text would end up in commands that people copy.
    bundle.set_use_isolating(false);
    bundle.add_resource_overriding(
        FluentResource::try_new(catalogue.into()).expect("the build has parsed it"),
    );
    bundle
}

impl Locale {
    fn bundle(self) -> &'static Bundle {
        match self {
            Self::En => &ENGLISH,
            Self::Zh => &CHINESE,
        }
    }

    /// Whether the catalogues have a message with this code.
    pub fn has_message(self, code: &str) -> bool {
        self.bundle().has_message(code)
    }
}

impl Text {
    pub fn render(&self, locale: Locale) -> String {
        match self {
            Self::Verbatim(text) => text.clone(),
            Self::Message(message) => message.render(locale),
        }
    }
}

impl Message {
    fn render(&self, locale: Locale) -> String {
        let bundle = locale.bundle();
        let Some(pattern) = bundle.get_message(&self.code).and_then(|message| message.value())
        else {
            // A later release has written this code.
            return format!("{} {}", self.code, serde_json::json!(self.args));
        };
        let value = |argument: &Argument| match argument {
            Argument::Number(number) => FluentValue::from(*number),
            Argument::Text(text) => text.render(locale).into(),
            Argument::List(items) => {
                let items = Vec::from_iter(items.iter().map(|item| item.render(locale)));
                items.join(&separator(bundle, &self.code)).into()
            }
        };
        let args = FluentArgs::from_iter(
            self.args.iter().map(|(name, argument)| (&**name, value(argument))),
        );
        bundle.format_pattern(pattern, Some(&args), &mut Vec::new()).into_owned()
    }
}

fn separator(bundle: &Bundle, code: &str) -> String {
    let of = |code| bundle.get_message(code)?.get_attribute("separator");
    let pattern =
        of(code).or_else(|| of("list")).expect("the message `list` has a separator").value();
    bundle.format_pattern(pattern, None, &mut Vec::new()).into_owned()
}

/// Replaces each message in some JSON by its sentence, and says whether there was any.
pub fn render_json(json: &mut Value, locale: Locale) -> bool {
    let is_message =
        json.as_object().is_some_and(|fields| fields.len() == 2 && fields.contains_key("code"));
    if is_message && let Ok(message) = Message::deserialize(&*json) {
        *json = message.render(locale).into();
        return true;
    }
    let render = |found: bool, inner: &mut Value| render_json(inner, locale) | found;
    match json {
        Value::Array(items) => items.iter_mut().fold(false, render),
        Value::Object(fields) => fields.values_mut().fold(false, render),
        _ => false,
    }
}
