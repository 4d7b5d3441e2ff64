//! Adds the calls and types of a syzlang text that is written out, and not derived from the source.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{regex, source::UnitId, types::Writer};

static CALL: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)^(\w+)\$(\w+)(\(.*)\n"));
/// The constants whose values the compiler gives. The flags of `open` differ between architectures,
/// and each release adds BPF and io_uring constants. One that the kernel lacks becomes zero.
static CONSTANT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\b(?:O_[A-Z]+(?:\|O_[A-Z]+)*|(?:BPF|IORING)_\w+)\b"));

/// Adds `text` to the descriptions, without the calls that the architecture lacks.
pub(super) fn describe(text: &str, unit: UnitId, writer: &mut Writer<'_>) {
    let text = CONSTANT.replace_all(text, |name: &Captures<'_>| {
        writer.constant(unit, &name[0]).unwrap_or("0".into())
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
