//! The values that a message's variables can have.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Argument {
    /// A message may choose its singular or plural form by it.
    Number(i64),
    /// Its items are joined by the message's `separator` attribute, or else by commas.
    List(Vec<Text>),
    Text(Text),
}

pub trait ToArgument {
    fn to_argument(&self) -> Argument;
}

impl<T: ToArgument + ?Sized> ToArgument for &T {
    fn to_argument(&self) -> Argument {
        T::to_argument(self)
    }
}

impl ToArgument for Text {
    fn to_argument(&self) -> Argument {
        Argument::Text(self.clone())
    }
}

impl<T: ToArgument> ToArgument for [T] {
    fn to_argument(&self) -> Argument {
        let as_text = |item: &T| match item.to_argument() {
            Argument::Number(number) => Text::verbatim(number),
            Argument::List(items) => Text::list(items),
            Argument::Text(text) => text,
        };
        Argument::List(self.iter().map(as_text).collect())
    }
}

impl<T: ToArgument> ToArgument for Vec<T> {
    fn to_argument(&self) -> Argument {
        self.as_slice().to_argument()
    }
}

impl<T: ToArgument, const N: usize> ToArgument for [T; N] {
    fn to_argument(&self) -> Argument {
        self.as_slice().to_argument()
    }
}

impl ToArgument for Path {
    fn to_argument(&self) -> Argument {
        Argument::Text(Text::verbatim(self.display()))
    }
}

impl ToArgument for PathBuf {
    fn to_argument(&self) -> Argument {
        self.as_path().to_argument()
    }
}

/// Lets values of these types be arguments. They are shown as their `Display` writes them, in every language.
#[macro_export]
macro_rules! verbatim_arguments {
    ($($type:ty),* $(,)?) => {$(
        impl $crate::ToArgument for $type {
            fn to_argument(&self) -> $crate::Argument {
                $crate::Argument::Text($crate::Text::verbatim(self))
            }
        }
    )*};
}

verbatim_arguments!(str, String, Cow<'_, str>, char, bool, std::io::Error, serde_json::Error);

macro_rules! number_arguments {
    ($($type:ty),*) => {$(
        impl ToArgument for $type {
            fn to_argument(&self) -> Argument {
                // Fluent holds numbers as floats, which would round a large one.
                match i32::try_from(*self).ok() {
                    Some(small) => Argument::Number(small.into()),
                    None => Argument::Text(Text::verbatim(self)),
                }
            }
        }
    )*};
}

number_arguments!(u32, u64, usize, i64);

macro_rules! small_number_arguments {
    ($($type:ty),*) => {$(
        impl ToArgument for $type {
            fn to_argument(&self) -> Argument {
                Argument::Number((*self).into())
            }
        }
    )*};
}

small_number_arguments!(u8, u16, i32);
