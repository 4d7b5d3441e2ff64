//! Standard output, which has a command's answer, and standard error, which has all else.

use serde_json::Value;
use std::{
    io::{self, Write},
    process::ExitCode,
    sync::OnceLock,
};

use abaci_events::Unreadable;
use abaci_log::Entry;
use abaci_messages::{Locale, Text, message, render_json};
use serde::Serialize;

use crate::error::{Error, Result};

/// The language that `--language` has chosen for this process.
static LOCALE: OnceLock<Locale> = OnceLock::new();

pub fn set_locale(locale: Locale) {
    LOCALE.get_or_init(|| locale);
}

/// The language that the user has chosen, if they have.
pub fn chosen_locale() -> Option<Locale> {
    LOCALE.get().copied()
}

pub fn locale() -> Locale {
    chosen_locale().unwrap_or_default()
}

/// A message in the user's language.
pub fn sentence(text: &Text) -> String {
    text.render(locale())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints an answer in the form that was asked for.
    pub fn print(self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self {
            Self::Text => line(&harmless(&text())),
            Self::Json => {
                let mut json =
                    serde_json::to_value(json).map_err(|error| unwritable(error.into()))?;
                render_json(&mut json, locale());
                line(&json.to_string())
            }
        }
    }
}

pub fn line(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(unwritable)
}

/// Prints an event as it is stored. If the user has chosen a language, its messages become sentences.
pub fn event_line(stored: &str) -> Result<()> {
    let Some(locale) = chosen_locale() else { return line(stored) };
    let mut event: Value =
        serde_json::from_str(stored).map_err(|error| unwritable(error.into()))?;
    if render_json(&mut event, locale) {
        event["rendered"] = true.into();
    }
    line(&event.to_string())
}

pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// Prints why the command failed, and returns its exit code.
pub fn failure(error: &Error) -> ExitCode {
    let (code, cause, cure) = match error {
        Error::Failed { cause, cure } => (1, cause, cure),
        Error::Usage { cause, cure } => (2, cause, cure),
        Error::Verdict(code) => return ExitCode::from(*code),
        Error::OutputClosed => return ExitCode::SUCCESS,
    };
    let [error_label, cause, cure_label, cure] =
        [&message!(cli_error), cause, &message!(cli_cure), cure].map(sentence);
    note(&format!("{error_label} {cause}\n{cure_label} {cure}"));
    ExitCode::from(code)
}

pub fn skipped(entry: &Entry, why: &Unreadable) {
    warn_of_unreadable(entry, "was skipped", why);
}

pub fn kept_as_it_is(entry: &Entry, why: &Unreadable) {
    warn_of_unreadable(entry, "is kept as bytes", why);
}

/// A loss that a person has accepted gets no warning. The audit lists it.
fn warn_of_unreadable(entry: &Entry, what_happens: &str, why: &Unreadable) {
    if !entry.is_loss_marker() {
        note(&format!("warning: message {} of the log {what_happens}: {why}", entry.sequence.0));
    }
}

pub fn unwritable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Error::OutputClosed,
        _ => Error::failed(
            format!("cannot write the output: {error}"),
            "write it to a disk that has free space",
        ),
    }
}

/// Removes control characters. Titles and subjects come from logs and commits, and must not control
/// a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
