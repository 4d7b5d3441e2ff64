//! Describes writes to a file: either a struct, or lines made of the words that the handler parses.

use std::{collections::BTreeSet, sync::LazyLock};

use abaci_syzlang::{identifier, string_literal};
use regex::Regex;

use super::{
    dwarf::CType,
    files::File,
    ioctl::copied_type,
    regex,
    source::Scoped,
    types::{BYTES, Shape, Writer},
};

static COMPARES: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(?:strn?(?:case)?cmp|memcmp|sysfs_streq|str_has_prefix|strstarts|strn?str)$")
});
static BARE_WORD: LazyLock<Regex> = LazyLock::new(|| regex(r#"^"[[:word:]-]+[ =:]?"$"#));
static CONVERSION: LazyLock<Regex> = LazyLock::new(|| regex(r"%\*?\d*[lhz]*([a-zA-Z]|\[[^\]]*\])"));

const SEARCH_DEPTH: usize = 3;
const MAX_WORD_LEN: usize = 48;

pub(super) fn describe(file: &File<'_>, writer: &mut Writer<'_>) {
    if !file.writes {
        return;
    }
    let code = file.on_write.map_or(Vec::new(), |it| writer.source.reach(it.whole(), SEARCH_DEPTH));
    let mut contents = vec![("bytes".to_owned(), BYTES.to_owned())];
    match copied_type(&code, writer).filter(|ty| matches!(**ty, CType::Record(_))) {
        Some(ty) => {
            let head = writer.convert(&ty, &file.name);
            let parts = [("head".into(), head.clone()), ("payload".into(), BYTES.into())];
            let message = writer.record(&format!("{}_message", file.name), Shape::Struct, &parts);
            contents.extend([("struct".into(), head), ("message".into(), message)]);
        }
        None => contents.extend(lines(&file.name, &code, writer)),
    }
    let fd = file.resource(writer);
    // The handler's last parameter is the file position. Add `pwrite64` and `pread64` only if the
    // handler uses it.
    let position = file.on_write.and_then(|handler| Some((handler, handler.parameters.last()?)));
    if position
        .is_some_and(|(handler, it)| it.ty == "loff_t" && handler.code.names.contains(&it.name))
    {
        let rest = |way| format!("(fd {fd}, data buffer[{way}], size len[data], offset intptr)");
        writer.call("pwrite64", &file.name, rest("in"));
        writer.call("pread64", &file.name, rest("out"));
    }
    for (variant, content) in contents {
        let rest = format!("(fd {fd}, data ptr[in, {content}], size bytesize[data])");
        writer.call("write", &format!("{}_{variant}", file.name), rest);
    }
}

/// Returns the words that `code` compares its input with, and the `sscanf` formats that it uses.
fn vocabulary(code: &[Scoped<'_>], writer: &mut Writer<'_>) -> [BTreeSet<String>; 2] {
    let (mut words, mut formats) = (BTreeSet::new(), BTreeSet::new());
    for (scope, code) in code {
        let mut text = |expression: &String| {
            let is_constant = expression.starts_with(|c: char| c == '"' || c.is_ascii_uppercase());
            is_constant.then(|| writer.compiler.text(scope.unit, expression)).flatten()
        };
        // Code with no calls is a table of commands or options, so take all its strings. In a
        // function, take only single words: they go to a helper or a local table, while log
        // messages have spaces.
        let strings =
            code.strings.iter().filter(|it| code.calls.is_empty() || BARE_WORD.is_match(it));
        words.extend(strings.filter_map(&mut text));
        for call in &code.calls {
            if COMPARES.is_match(&call.callee) {
                words.extend(call.arguments.iter().take(2).filter_map(&mut text));
            } else if call.callee == "sscanf" {
                formats.extend(call.arguments.get(1).and_then(&mut text));
            }
        }
    }
    formats.extend(words.extract_if(.., |word| CONVERSION.is_match(word)));
    words.retain(|word| (1..=MAX_WORD_LEN).contains(&word.trim().len()));
    [words, formats]
}

/// Returns a variant name and a syzlang type for each kind of line that the handler may parse.
fn lines(file: &str, code: &[Scoped<'_>], writer: &mut Writer<'_>) -> Vec<(String, String)> {
    let [words, formats] = vocabulary(code, writer);
    let exactly = |text: &str| format!("stringnoz[{}]", string_literal(text));
    let named = |types: Vec<String>| -> Vec<(String, String)> {
        types.into_iter().enumerate().map(|(at, ty)| (format!("part{at}"), ty)).collect()
    };
    let mut values = vec!["fmt[dec, int64]".to_owned(), "stringnoz".into()];
    if !words.is_empty() {
        let words: Vec<String> = words.iter().map(|word| string_literal(word)).collect();
        values.push(format!("stringnoz[{}]", writer.set(&format!("{file}_words"), &words)));
    }
    let name =
        writer.record(&format!("{file}_name"), Shape::Union(None), &named(values[1..].into()));
    let value = writer.record(&format!("{file}_value"), Shape::Union(None), &named(values));
    let separators =
        writer.set("separators", &[" ", " ", " ", " ", "=", ",", ":"].map(string_literal));
    let more = named(vec![format!("stringnoz[{separators}]"), value.clone()]);
    let more =
        format!("array[{}, 0:3]", writer.record(&format!("{file}_more"), Shape::Struct, &more));
    let end = format!("stringnoz[{}]", writer.set("line_ends", &["\n", ""].map(string_literal)));

    let mut lines = vec![("line".to_owned(), vec![value.clone(), more.clone()])];
    for word in &words {
        let is_open = word.ends_with([' ', '=', ':']);
        let parts = [Some(exactly(word)), is_open.then(|| value.clone()), Some(more.clone())];
        lines.push((identifier(word), parts.into_iter().flatten().collect()));
    }
    for format in &formats {
        let mut parts = Vec::new();
        let mut conversions = CONVERSION.captures_iter(format);
        for text in CONVERSION.split(format) {
            parts.extend((!text.is_empty()).then(|| exactly(text)));
            parts.extend(conversions.next().and_then(|found| match &found[1] {
                "n" => None,
                "d" | "u" | "i" | "o" => Some("fmt[dec, int64]".into()),
                "x" | "X" => Some("fmt[hex, int64]".into()),
                _ => Some(name.clone()),
            }));
        }
        // A format that starts with a conversion may parse the text after a command word.
        let follows = words.iter().filter(|_| format.trim_start().starts_with('%'));
        for word in follows {
            let head = exactly(&if word.ends_with([' ', '=', ':']) {
                word.clone()
            } else {
                format!("{word} ")
            });
            lines.push((identifier(&format!("{word} {format}")), [&[head], &parts[..]].concat()));
        }
        lines.push((identifier(format), parts));
    }
    let line = |(variant, mut parts): (String, Vec<String>)| {
        parts.push(end.clone());
        let ty = writer.record(&format!("{file}_{variant}_text"), Shape::Struct, &named(parts));
        (variant, ty)
    };
    lines.into_iter().map(line).collect()
}
