//! Puts rewritten pieces back where they came from. No other byte of a file changes.
//!
//! The text may be anybody's, and a compiler on the host will read it. So it may replace only what
//! was shown, and may gain nothing that makes a compiler read another file.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use abaci_csource::{Kind, Source, outline, source_name, words};

use crate::{Context, Piece, files::Files};

const LARGEST_EDIT: usize = 256 << 10;
const REACHING_OUT: [&str; 10] = [
    "include",
    "include_next",
    "embed",
    "import",
    "pragma",
    "_Pragma",
    "asm",
    "__asm",
    "__asm__",
    "asm_inline",
];

#[derive(Clone, Debug)]
pub struct Edit {
    pub name: String,
    pub file: String,
    /// It may have new helpers before the piece itself.
    pub source: String,
}

/// An `#include` to add.
#[derive(Clone, Debug)]
pub struct Header {
    pub file: String,
    pub header: String,
}

/// Each changed file's path and content. The error is for whoever wrote the edits.
pub fn splice(
    source: &Source<'_>,
    context: &Context,
    edits: &[Edit],
    headers: &[Header],
) -> Result<Vec<(String, Vec<u8>)>, String> {
    let mut changes: BTreeMap<&str, Vec<(Range<usize>, String)>> = BTreeMap::new();
    for edit in edits {
        let piece = shown(context, edit)?;
        let earlier = changes.entry(&piece.file).or_default();
        if earlier
            .iter()
            .any(|(span, _)| span.start < piece.bytes.end && piece.bytes.start < span.end)
        {
            return Err(format!(
                "{} is given twice, or lies within another piece that is given",
                edit.name
            ));
        }
        earlier.push((piece.bytes.clone(), checked(piece, &edit.source)?));
    }
    let files = Files::new(source);
    for Header { file, header } in headers {
        let own = changes.get_mut(file.as_str()).zip(files.get(file));
        let (changes, text) = own
            .ok_or_else(|| format!("{file} is to include {header}, and has no rewritten piece"))?;
        let name =
            header.trim().trim_start_matches("#include").trim().trim_matches(['<', '>', '"']);
        let is_plain = name.ends_with(".h")
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
        let forms = [format!("<{name}>"), format!("\"{name}\"")];
        let is_relative = !name.starts_with('/') && !name.contains("..");
        let form =
            forms.iter().find(|it| is_plain && is_relative && files.header(file, it).is_some());
        let form = form.ok_or_else(|| format!("the tree has no header {header}"))?;
        let first = text.each(Kind::Function).next().map_or(usize::MAX, |it| it.item().span.start);
        let includes =
            Vec::from_iter(text.each(Kind::Include).filter(|it| it.item().span.start < first));
        if includes.iter().all(|it| it.item().name != *form) {
            // The first is the one least likely to be under an `#ifdef`.
            changes.push(match includes.first().map(|it| it.item().span.end) {
                Some(end) => (end..end, format!("\n#include {form}")),
                None => {
                    return Err(format!("{file} includes nothing, so {header} has no place in it"));
                }
            });
        }
    }
    let spliced = |(file, mut changes): (&str, Vec<(Range<usize>, String)>)| {
        let mut bytes = source.bytes(file).ok_or_else(|| format!("the tree has no {file}"))?;
        changes.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
        for (span, text) in changes {
            let old = bytes.get(span.clone()).ok_or_else(|| format!("{file} has changed"))?;
            let new = in_kind(old, &text);
            bytes.splice(span, new);
        }
        Ok((file.to_owned(), bytes))
    };
    changes.into_iter().map(spliced).collect()
}

fn shown<'c>(context: &'c Context, edit: &Edit) -> Result<&'c Piece, String> {
    let name = edit.name.trim().trim_end_matches("()").rsplit(' ').next().unwrap_or_default();
    let pieces = context.functions.iter().chain(&context.definitions);
    let named = Vec::from_iter(pieces.filter(|it| source_name(&it.name) == source_name(name)));
    // Of `#ifdef` twins it is the one with the fewest other lines.
    let lines = |text: &'_ str| BTreeSet::from_iter(text.lines().map(|it| it.trim().to_owned()));
    let distance =
        |piece: &Piece| lines(&piece.source).symmetric_difference(&lines(&edit.source)).count();
    let own = named.iter().filter(|it| it.file == edit.file.trim()).min_by_key(|it| distance(it));
    own.copied().ok_or_else(|| match named.first() {
        Some(piece) => format!("{name} was shown in {}, and not in {}", piece.file, edit.file),
        None => format!("{name} was not shown; a new function goes in the source of the one that calls it, before it"),
    })
}

fn checked(piece: &Piece, text: &str) -> Result<String, String> {
    let (name, mut text) = (&piece.name, text.trim());
    if text == piece.source {
        return Ok(text.into());
    } else if let Some((_, inner)) =
        text.strip_prefix("```").and_then(|it| it.strip_suffix("```")?.split_once('\n'))
    {
        text = inner.trim();
    }
    let (old, new) = (outline(piece.source.as_bytes()), outline(text.as_bytes()));
    let is_there = |old: &abaci_csource::Item| {
        new.items.iter().any(|it| (it.kind, &it.name) == (old.kind, &old.name))
    };
    let reach = |text: &str| {
        let joined = text.replace("\\\r\n", "").replace("\\\n", "");
        let words =
            words(joined.as_bytes()).into_iter().filter(|it| REACHING_OUT.contains(it)).count();
        words
            + ["incbin", ".include", "##", "%:", "??"]
                .iter()
                .map(|it| joined.to_lowercase().matches(it).count())
                .sum::<usize>()
    };
    if text.len() > LARGEST_EDIT {
        Err(format!("the source of {name} is larger than {} KB", LARGEST_EDIT >> 10))
    } else if !new.is_whole && old.is_whole {
        Err(format!("the source of {name} is cut off, or is not C: its brackets do not close"))
    } else if !old.items.last().is_some_and(is_there) {
        Err(format!("the source given for {name} does not define it"))
    } else if reach(text) > reach(&piece.source) {
        Err(format!(
            "the source of {name} gains an #include, a pragma, token pasting or assembly, which is not allowed"
        ))
    } else {
        Ok(text.into())
    }
}

/// `text` with the line ends of `old`, and with its very bytes in the lines that are not UTF-8.
fn in_kind(old: &[u8], text: &str) -> Vec<u8> {
    if String::from_utf8_lossy(old) == text {
        return old.into();
    }
    let end: &[u8] = if old.windows(2).any(|it| it == b"\r\n") { b"\r\n" } else { b"\n" };
    let olds =
        Vec::from_iter(old.split(|it| *it == b'\n').map(|it| it.strip_suffix(b"\r").unwrap_or(it)));
    let line = |line: &'_ str| {
        let same =
            olds.iter().find(|it| line.contains('\u{fffd}') && String::from_utf8_lossy(it) == line);
        same.map_or(line.as_bytes().to_vec(), |it| it.to_vec())
    };
    Vec::from_iter(text.lines().map(line)).join(end)
}
