//! Adds the calls and types of a syzlang text that is the same for every file system.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{regex, source::UnitId, types::Writer};

static CALL: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)^(\w+)\$(\w+)(\(.*)\n"));
/// The flags of `open` differ between architectures, so the compiler gives their values.
static OPEN_FLAG: LazyLock<Regex> = LazyLock::new(|| regex(r"\bO_[A-Z]+(?:\|O_[A-Z]+)*\b"));

/// Adds `text` to the descriptions, without the calls that the architecture lacks.
pub(super) fn describe(text: &str, unit: UnitId, writer: &mut Writer<'_>) {
    let text = OPEN_FLAG.replace_all(text, |flag: &Captures<'_>| {
        writer.constant(unit, &flag[0]).unwrap_or("0".into())
    });
    // The text's first line is a comment, which serves as its unique name.
    writer.declare(text.lines().next().unwrap_or_default(), &CALL.replace_all(&text, ""));
    for (_, [call, variant, rest]) in CALL.captures_iter(&text).map(|it| it.extract()) {
        match call.starts_with("syz_") {
            true => writer.pseudo_call(call, variant, rest.into()),
            false => writer.call(call, variant, rest.into()),
        }
    }
}
