//! Standard output, which has a command's answer, and standard error, which has all else.

use std::io::{self, Write};

use abaci_events::Unreadable;
use abaci_log::Entry;
use serde::Serialize;

use crate::error::{Error, Result};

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
                line(&serde_json::to_string(json).map_err(|error| unwritable(error.into()))?)
            }
        }
    }
}

pub fn line(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(unwritable)
}

pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

pub fn skipped(entry: &Entry, why: &Unreadable) {
    warn_of_unreadable(entry, "was skipped", why);
}

pub fn kept_as_it_is(entry: &Entry, why: &Unreadable) {
    warn_of_unreadable(entry, "is kept as bytes", why);
}

/// A loss that a person has accepted gets no warning. The audit lists it.
fn warn_of_unreadable(entry: &Entry, what_happens: &str, why: &Unreadable) {
    if !entry.marks_a_loss() {
        note(&format!("warning: message {} of the log {what_happens}: {why}", entry.sequence.0));
    }
}

pub fn unwritable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Error::OutputClosed,
        _ => Error::failed(
            format!("cannot write the output: {error}"),
            "send it somewhere with room",
        ),
    }
}

/// Titles and subjects come from logs and commits, and must not steer a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
