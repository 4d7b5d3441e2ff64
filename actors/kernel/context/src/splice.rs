//! Splices rewritten pieces back into their files, leaving every other byte unchanged.
//!
//! The rewritten text is untrusted, and a compiler on the host will read it. So it may replace only
//! pieces that were shown to its author, and may not add anything that makes the compiler read
//! another file.

use abaci_messages::{Text, message};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use abaci_csource::{Kind, Source, outline, source_name, words};

use crate::{Context, Piece, files::Files};

const MAX_EDIT_LEN: usize = 256 << 10;
/// Keywords and directives that can make the compiler or assembler read another file.
const FILE_READING_WORDS: [&str; 10] = [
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
    /// The piece's new text. New helper functions may come before the piece itself.
    pub source: String,
}

/// An `#include` to add.
#[derive(Clone, Debug)]
pub struct Header {
    pub file: String,
    pub header: String,
}

/// Applies the edits, and returns the path and new content of each changed file. The error tells
/// the author of the edits why they were rejected.
pub fn splice(
    source: &Source<'_>,
    context: &Context,
    edits: &[Edit],
    headers: &[Header],
) -> Result<Vec<(String, Vec<u8>)>, Text> {
    let mut changes: BTreeMap<&str, Vec<(Range<usize>, String)>> = BTreeMap::new();
    for edit in edits {
        let piece = shown_piece(context, edit)?;
        let earlier = changes.entry(&piece.file).or_default();
        if earlier
            .iter()
            .any(|(span, _)| span.start < piece.bytes.end && piece.bytes.start < span.end)
        {
            return Err(message!(context_edits_overlap, name = edit.name));
        }
        earlier.push((piece.bytes.clone(), validate_edit(piece, &edit.source)?));
    }
    let files = Files::new(source);
    for Header { file, header } in headers {
        let own = changes.get_mut(file.as_str()).zip(files.get(file));
        let (changes, text) =
            own.ok_or_else(|| message!(context_header_without_edit, file, header))?;
        let name =
            header.trim().trim_start_matches("#include").trim().trim_matches(['<', '>', '"']);
        let is_plain = name.ends_with(".h")
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
        let forms = [format!("<{name}>"), format!("\"{name}\"")];
        let is_relative = !name.starts_with('/') && !name.contains("..");
        let form =
            forms.iter().find(|it| is_plain && is_relative && files.header(file, it).is_some());
        let form = form.ok_or_else(|| message!(context_header_not_found, header))?;
        let first =
            text.items_of(Kind::Function).next().map_or(usize::MAX, |it| it.item().span.start);
        let includes =
            Vec::from_iter(text.items_of(Kind::Include).filter(|it| it.item().span.start < first));
        if includes.iter().all(|it| it.item().name != *form) {
            // Insert after the first `#include`, which is the least likely to be under an `#ifdef`.
            changes.push(match includes.first().map(|it| it.item().span.end) {
                Some(end) => (end..end, format!("\n#include {form}")),
                None => {
                    return Err(message!(context_no_place_for_header, file, header));
                }
            });
        }
    }
    let spliced = |(file, mut changes): (&str, Vec<(Range<usize>, String)>)| {
        let mut bytes = source.bytes(file).ok_or_else(|| message!(context_file_not_found, file))?;
        changes.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
        for (span, text) in changes {
            let old =
                bytes.get(span.clone()).ok_or_else(|| message!(context_file_changed, file))?;
            let new = encode_like(old, &text);
            bytes.splice(span, new);
        }
        Ok((file.to_owned(), bytes))
    };
    changes.into_iter().map(spliced).collect()
}

fn shown_piece<'c>(context: &'c Context, edit: &Edit) -> Result<&'c Piece, Text> {
    let name = edit.name.trim().trim_end_matches("()").rsplit(' ').next().unwrap_or_default();
    let pieces = context.functions.iter().chain(&context.definitions);
    let named = Vec::from_iter(pieces.filter(|it| source_name(&it.name) == source_name(name)));
    // If `#ifdef` variants share the name, choose the one that differs from the edit in the fewest
    // lines.
    let lines = |text: &'_ str| BTreeSet::from_iter(text.lines().map(|it| it.trim().to_owned()));
    let distance =
        |piece: &Piece| lines(&piece.source).symmetric_difference(&lines(&edit.source)).count();
    let own = named.iter().filter(|it| it.file == edit.file.trim()).min_by_key(|it| distance(it));
    own.copied().ok_or_else(|| match named.first() {
        Some(piece) => {
            message!(context_shown_in_other_file, name, shown = piece.file, given = edit.file)
        }
        None => message!(context_not_shown, name),
    })
}

fn validate_edit(piece: &Piece, text: &str) -> Result<String, Text> {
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
    let forbidden_count = |text: &str| {
        let joined = text.replace("\\\r\n", "").replace("\\\n", "");
        let words = words(joined.as_bytes())
            .into_iter()
            .filter(|it| FILE_READING_WORDS.contains(it))
            .count();
        words
            + ["incbin", ".include", "##", "%:", "??"]
                .iter()
                .map(|it| joined.to_lowercase().matches(it).count())
                .sum::<usize>()
    };
    if text.len() > MAX_EDIT_LEN {
        Err(message!(context_edit_too_large, name, kilobytes = MAX_EDIT_LEN >> 10))
    } else if !new.is_complete && old.is_complete {
        Err(message!(context_edit_incomplete, name))
    } else if !old.items.last().is_some_and(is_there) {
        Err(message!(context_edit_lacks_definition, name))
    } else if forbidden_count(text) > forbidden_count(&piece.source) {
        Err(message!(context_edit_adds_forbidden_construct, name))
    } else {
        Ok(text.into())
    }
}

/// Encodes `text` with the same line ends as `old`. An unchanged line that is not valid UTF-8 keeps
/// its original bytes.
fn encode_like(old: &[u8], text: &str) -> Vec<u8> {
    if String::from_utf8_lossy(old) == text {
        return old.into();
    }
    let end: &[u8] = if old.windows(2).any(|it| it == b"\r\n") { b"\r\n" } else { b"\n" };
    let old_lines =
        Vec::from_iter(old.split(|it| *it == b'\n').map(|it| it.strip_suffix(b"\r").unwrap_or(it)));
    let line = |line: &'_ str| {
        let same = old_lines
            .iter()
            .find(|it| line.contains('\u{fffd}') && String::from_utf8_lossy(it) == line);
        same.map_or(line.as_bytes().to_vec(), |it| it.to_vec())
    };
    Vec::from_iter(text.lines().map(line)).join(end)
}
