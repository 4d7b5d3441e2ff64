//! Derives syzlang from a built tree. Source says which interfaces exist and what their fields are
//! for; the compiler, run as kbuild ran it, gives every constant and layout.

mod companions;
mod compiler;
mod dwarf;
mod ethtool;
mod files;
mod flow;
mod headers;
mod ioctl;
mod memory;
mod mounts;
mod netlink;
mod network;
mod parameters;
mod part;
mod rings;
mod sockets;
mod source;
mod syscalls;
mod traffic;
mod types;
mod usage;
mod usual;
mod write;

use std::{
    fs,
    path::{Path, PathBuf},
};

use abaci_process::{Cancel, Result};
use abaci_syzlang::Library;
use compiler::Compiler;
use memory::Memory;
use part::Part;
use rayon::prelude::*;
use types::Written;

const MOST_UNITS_ASKED: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum NothingToFuzz {
    #[error("nothing in {0} is compiled with this configuration")]
    NotCompiled(String),
    #[error("{0} has no file, socket or system call that a program could use")]
    NoInterface(String),
    #[error("the compiler could not be asked about {0}: {1}")]
    Refused(String, String),
}

/// Describes the C under `paths`, which are relative to `source` and were built into `objects`.
/// `tell` is given a line whenever the work has gone a step further.
pub fn describe(
    source: &Path,
    objects: &Path,
    paths: &[String],
    cancel: &Cancel,
    tell: &(dyn Fn(&str) + Sync),
) -> Result<std::result::Result<String, NothingToFuzz>> {
    let parts = Part::all(source, objects, paths, cancel);
    if parts.is_empty() {
        return Ok(Err(NothingToFuzz::NotCompiled(paths.join(", "))));
    }
    let memory = Memory::of(objects, parts.iter().map(|part| &part.compiler));
    if let Some(text) = memory.recall() {
        return Ok(Ok(text));
    }
    let studied = parts.into_par_iter().map(|part| part.study(source, cancel, tell));
    let (mut studied, mut written) = (studied.collect::<Result<Vec<_>>>()?, Written::default());
    studied.iter_mut().for_each(|(part, code)| part.derive(code, &mut written));
    let mut compilers = studied.iter().map(|(part, _)| &part.compiler);
    let Some(text) = written.text() else {
        return Ok(Err(match compilers.find_map(|it| it.refusal.clone()) {
            Some(why) => NothingToFuzz::Refused(paths.join(", "), why),
            None => NothingToFuzz::NoInterface(paths.join(", ")),
        }));
    };
    let text = pruned(&text).unwrap_or(text);
    memory.keep(&text, compilers.flat_map(|it| &it.inputs).collect());
    Ok(Ok(text))
}

/// Without the calls on files that nothing opens, and without what no call uses.
fn pruned(text: &str) -> Option<String> {
    Some(Library::parse(text).ok()?.narrowed(&Default::default()).text())
}

/// Asks the compiler for the constants that a user's descriptions name and give no value, as they
/// are at the end of each of the target's files.
pub fn complete_constants(
    library: &mut Library,
    source: &Path,
    objects: &Path,
    paths: &[String],
    cancel: &Cancel,
) -> Result<()> {
    let (mut unknown, headers) = library.unknown_constants();
    let is_plain =
        |it: &&String| it.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    let include = |it| format!("#if __has_include(<{it}>)\n#include <{it}>\n#endif\n");
    let defines = unknown.iter().filter(|(name, value)| name != value);
    let defines: String = defines
        .map(|(name, it)| format!("#ifndef {name}\n#define {name} ({it})\n#endif\n"))
        .collect();
    let headers: String = headers.iter().filter(is_plain).map(include).collect();
    let files = c_files(source, paths);
    // Headers that were never meant to meet may clash, and then the target's own must do.
    for preamble in [headers + &defines, defines] {
        let mut compiler = Compiler::new(objects, cancel);
        compiler.preamble = preamble;
        let units = files.iter().filter(|file| compiler.add_unit(source, file.as_ref())).count();
        for unit in 0..units.min(MOST_UNITS_ASKED) {
            unknown.keys().for_each(|name| _ = compiler.number(unit, name));
            compiler.answer()?;
            unknown.retain(|name, _| {
                compiler.number(unit, name).map(|it| library.define(name.clone(), it)).is_none()
            });
        }
    }
    Ok(())
}

/// The text of the function called `name` in one C file.
pub fn function_source<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let head = regex(&format!(r"(?m)^(?:\w[^;=\n]*[ *(])?{}\b[^;{{]*^\{{", regex::escape(name)));
    let rest = &text[head.find(text)?.start()..];
    Some(&rest[..rest.find("\n}")? + 2])
}

/// The C files that are, or are below, `paths`, from the top of the tree.
pub fn c_files(source: &Path, paths: &[String]) -> Vec<String> {
    let files = paths.iter().flat_map(|path| c_files_under(source, path.into()));
    files.map(|file| file.to_string_lossy().into_owned()).collect()
}

fn c_files_under(source: &Path, path: PathBuf) -> Vec<PathBuf> {
    // A directory at the top may be a link to the user's own.
    let is_link = source.join(&path).is_symlink() && path.components().count() > 1;
    let is_directory = source.join(&path).is_dir() && !is_link;
    if !is_directory {
        return Vec::from_iter(Some(path).filter(|it| it.extension() == Some("c".as_ref())));
    }
    let entries = fs::read_dir(source.join(&path)).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
    names.sort();
    names.into_iter().flat_map(|name| c_files_under(source, path.join(name))).collect()
}

fn regex(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("the patterns in this module are valid")
}

#[cfg(test)]
mod tests;
