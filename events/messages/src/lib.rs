//! Everything that ABACI says to people is a [`Text`]: the code of a message, with its arguments.
//!
//! Decisions and job outcomes store that, and it becomes a sentence only when somebody reads it. So a
//! message can be reworded or translated without changing the rules. The sentences are in the Fluent
//! catalogues under `locales/`. A log keeps its codes for ever, so a code that a release has stored is
//! never removed, and never gets a new variable.

mod argument;
mod render;
mod text;

pub use argument::{Argument, ToArgument};
pub use render::{Locale, render_json};
pub use text::Text;

/// Makes a [`Text`] of a message in the catalogues. The compiler checks its code and its variables.
///
/// ```
/// use abaci_messages::{Locale, message};
///
/// let names = ["a.c", "b.c"];
/// let text = message!(and_more, names, count = 3);
/// assert_eq!(text.render(Locale::En), "a.c, b.c and 3 more");
/// ```
#[macro_export]
macro_rules! message {
    ($code:ident $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        $crate::codes::$code { $($name: $crate::message!(@argument $name $($value)?)),* }.into_text()
    };
    (@argument $name:ident) => { $crate::ToArgument::to_argument(&$name) };
    (@argument $name:ident $value:expr) => { $crate::ToArgument::to_argument(&$value) };
}

/// One type for each message, which [`message!`] fills in.
#[doc(hidden)]
#[allow(non_camel_case_types, reason = "a type has the name of its message")]
pub mod codes {
    macro_rules! define_message {
        ($code:ident { $($variable:ident,)* }) => {
            pub struct $code {
                $(pub $variable: crate::Argument,)*
            }

            impl $code {
                #[inline]
                pub fn into_text(self) -> crate::Text {
                    crate::Text::message(stringify!($code), Vec::<(&str, _)>::from([$((stringify!($variable), self.$variable)),*]))
                }
            }
        };
    }

    include!(concat!(env!("OUT_DIR"), "/codes.rs"));
}

#[cfg(test)]
mod tests;
