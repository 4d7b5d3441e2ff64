//! A message with its arguments, as it is stored.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};

use crate::{Argument, Locale, message};

/// Something that is said to a person.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Text {
    /// It reads the same in every language: a name, the output of the kernel or a tool, or the words of
    /// a person or a model. Events of format 1 hold all their sentences in this form.
    Verbatim(String),
    /// A message of the catalogues.
    Message(Arc<Message>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CodedMessage")]
pub struct Message {
    pub(crate) code: Cow<'static, str>,
    pub(crate) args: BTreeMap<Cow<'static, str>, Argument>,
}

/// It is always a map. A snapshot would write a struct as an array, which reads back as a list.
impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("code", &self.code)?;
        map.serialize_entry("args", &self.args)?;
        map.end()
    }
}

impl Text {
    /// Never give it a sentence of ABACI's own, since that would not be translated.
    pub fn verbatim(text: impl fmt::Display) -> Self {
        Self::Verbatim(text.to_string())
    }

    /// For a code that is known only when the program runs, as in a template. Otherwise use [`message!`].
    pub fn message(
        code: impl Into<Cow<'static, str>>,
        args: Vec<(impl Into<Cow<'static, str>>, Argument)>,
    ) -> Self {
        let args = args.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self::Message(Arc::new(Message { code: code.into(), args }))
    }

    /// The items with commas between them.
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        message!(list, items = Vec::from_iter(items))
    }

    /// The clauses with semicolons between them. A single clause stays as it is.
    pub fn clauses(clauses: impl IntoIterator<Item = Self>) -> Self {
        match <[Self; 1]>::try_from(Vec::from_iter(clauses)) {
            Ok([only]) => only,
            Err(items) => message!(clauses, items),
        }
    }

    /// Rewrites every verbatim part, at any depth, for example to shorten it or to remove a secret.
    pub fn map_verbatim(&self, change: &impl Fn(&str) -> String) -> Self {
        let map = |argument: &Argument| match argument {
            Argument::Number(number) => Argument::Number(*number),
            Argument::Text(text) => Argument::Text(text.map_verbatim(change)),
            Argument::List(items) => {
                Argument::List(items.iter().map(|item| item.map_verbatim(change)).collect())
            }
        };
        match self {
            Self::Verbatim(text) => Self::Verbatim(change(text)),
            Self::Message(message) => {
                let args = message.args.iter().map(|(name, value)| (name.clone(), map(value)));
                Self::message(message.code.clone(), args.collect())
            }
        }
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::Verbatim(String::new())
    }
}

/// In English, as logs and models read it.
impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.render(Locale::En))
    }
}
