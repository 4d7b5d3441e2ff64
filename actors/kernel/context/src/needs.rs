//! What a function cannot be understood without: its types and macros, callers and neighbours.

use std::{collections::BTreeSet, rc::Rc};

use abaci_csource::Kind;

use crate::files::{File, Files, Found, directory};

const MOST_HEADERS: usize = 80;
/// A larger type from a header that all the kernel shares is known to any reader.
const LARGEST_COMMON_TYPE: usize = 2500;
const MOST_FILES_BESIDE: usize = 60;

fn stem(path: &str) -> &str {
    path.rsplit('/').next().and_then(|it| it.split('.').next()).unwrap_or_default()
}

/// Whether a header is of the file's own subsystem.
fn is_own(header: &str, file: &str) -> bool {
    let names = [stem(file), stem(directory(file))];
    !header.starts_with("include/") && !header.starts_with("arch/")
        || names.iter().any(|it| {
            it.len() > 2
                && (stem(header).contains(it)
                    || it.starts_with(stem(header)) && stem(header).len() > 3)
        })
}

/// The file itself, its subsystem's headers however deep, and last the others that these name.
fn visible(files: &Files<'_>, file: &Rc<File>) -> Vec<(Rc<File>, bool)> {
    let (mut seen, mut at) = (vec![(file.clone(), true)], 0);
    while let Some((from, is_followed)) = seen.get(at).cloned() {
        for include in from.each(Kind::Include).filter(|_| is_followed) {
            let header = files.header(&from.path, &include.item().name);
            if let Some(header) = header.filter(|new| {
                seen.len() < MOST_HEADERS && seen.iter().all(|it| it.0.path != new.path)
            }) {
                let is_own = is_own(&header.path, &file.path);
                seen.push((header, is_own));
            }
        }
        at += 1;
    }
    seen.sort_by_key(|it| !it.1);
    seen
}

/// The types, macros and variables that `user` names, each with whether it is the subsystem's own.
/// `from` is the file that is being compiled.
pub(crate) fn definitions(files: &Files<'_>, from: &Rc<File>, user: &Found) -> Vec<(Found, bool)> {
    let all = user.words();
    let tagged =
        all.windows(2).filter(|it| matches!(it[0], "struct" | "union" | "enum")).map(|it| it[1]);
    let (tags, words) = (BTreeSet::from_iter(tagged), BTreeSet::from_iter(all.iter().copied()));
    let mut found: Vec<(Found, bool)> = Vec::new();
    for (file, is_own) in visible(files, from) {
        for other in file.all().filter(|it| it != user) {
            let (item, text) = (other.item(), other.text());
            let is_named = words.contains(&*item.name);
            let is_needed = match item.kind {
                Kind::Type if is_own && text.starts_with(b"enum") => {
                    is_named
                        || other
                            .words()
                            .iter()
                            .any(|it| it.starts_with(char::is_uppercase) && words.contains(it))
                }
                Kind::Type if is_own && text.starts_with(b"typedef") => is_named,
                Kind::Type => {
                    tags.contains(&*item.name) && (is_own || text.len() <= LARGEST_COMMON_TYPE)
                }
                Kind::Macro | Kind::Variable => is_own && is_named,
                Kind::Function => is_own && is_named && file.path.ends_with(".h"),
                _ => false,
            };
            found.extend(is_needed.then(|| (other.clone(), is_own)));
        }
    }
    found
}

/// The functions of its file that it calls.
pub(crate) fn callees(function: &Found) -> Vec<Found> {
    let words = BTreeSet::from_iter(function.words());
    function
        .file
        .each(Kind::Function)
        .filter(|it| it.item().name != function.item().name && words.contains(&*it.item().name))
        .collect()
}

/// In its file, and unless it is static in the files beside it.
pub(crate) fn callers(files: &Files<'_>, function: &Found) -> Vec<Found> {
    let (name, own) = (&function.item().name, &function.file);
    let mut all = vec![own.clone()];
    if function.words().first() != Some(&"static") {
        let paths = files.source.c_files_beside(&own.path).into_iter().take(MOST_FILES_BESIDE);
        all.extend(paths.filter(|it| *it != own.path).filter_map(|it| files.get(&it)));
    }
    all.iter().flat_map(|file| file.each(Kind::Function)).filter(|it| it.mentions(name)).collect()
}

/// The members that some code names.
fn members(code: &Found) -> BTreeSet<&[u8]> {
    let text = code.text();
    let starts = text.windows(2).enumerate().filter(|it| it.1 == b"->").map(|it| &text[it.0 + 2..]);
    starts
        .filter_map(|rest| rest.split(|it| !it.is_ascii_alphanumeric() && *it != b'_').next())
        .collect()
}

/// The functions of its file that use the members that it does, those with the rarest in common first.
pub(crate) fn neighbours(function: &Found) -> Vec<Found> {
    let others = Vec::from_iter(function.file.each(Kind::Function).filter(|it| it != function));
    let (own, theirs) = (members(function), Vec::from_iter(others.iter().map(members)));
    let rarity = |member: &&[u8]| 1000 / theirs.iter().filter(|it| it.contains(member)).count();
    let shared = theirs.iter().map(|it| it.intersection(&own).map(rarity).sum::<usize>());
    let mut ranked = Vec::from_iter(shared.zip(&others).filter(|it| it.0 > 0));
    ranked.sort_by_key(|it| std::cmp::Reverse(it.0));
    ranked.into_iter().map(|it| it.1.clone()).collect()
}
