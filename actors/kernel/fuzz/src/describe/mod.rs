//! Derives syzlang from a built tree. Source says which interfaces exist and what their fields are
//! for; the compiler, run as kbuild ran it, gives every constant and layout.

mod compiler;
mod dwarf;
mod files;
mod ioctl;
mod source;
mod syscalls;
mod types;
mod usage;
mod write;

use std::{
    fs,
    path::{Path, PathBuf},
};

use abaci_tree::{Result, process::Cancel};

use compiler::Compiler;
use source::{Source, Unit};
use types::Writer;

/// An answer may raise a question: a command has a type, whose fields have constants.
const ROUNDS_OF_QUESTIONS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum NothingToFuzz {
    #[error("nothing in {0} is compiled with this configuration")]
    NotCompiled(String),
    #[error("{0} has no file or system call that a program could use")]
    NoInterface(String),
    #[error("the compiler could not be asked about {0}: {1}")]
    Refused(String, String),
}

/// Describes the C under `paths`, which are relative to `source` and were built into `objects`.
pub fn describe(
    source: &Path,
    objects: &Path,
    paths: &[String],
    cancel: &Cancel,
) -> Result<std::result::Result<String, NothingToFuzz>> {
    let (mut units, mut compiler) = (Vec::new(), Compiler::new(objects, cancel));
    for file in paths.iter().flat_map(|path| c_files(source, path.into())) {
        cancel.check()?;
        if let Ok(text) = fs::read(source.join(&file))
            && compiler.add_unit(source, &file)
        {
            units.push(Unit::parse(&String::from_utf8_lossy(&text), units.len()));
        }
    }
    if units.is_empty() {
        return Ok(Err(NothingToFuzz::NotCompiled(paths.join(", "))));
    }
    let source = Source::new(units);
    for _ in 0..ROUNDS_OF_QUESTIONS {
        derive(&source, &mut compiler);
        compiler.answer()?;
    }
    Ok(derive(&source, &mut compiler).ok_or_else(|| match compiler.refusal {
        Some(why) => NothingToFuzz::Refused(paths.join(", "), why),
        None => NothingToFuzz::NoInterface(paths.join(", ")),
    }))
}

/// Leaves out whatever the compiler has not yet answered, and notes the question.
fn derive(source: &Source, compiler: &mut Compiler) -> Option<String> {
    let mut writer = Writer::new(source, compiler);
    let files = files::find(source, writer.compiler);
    for file in &files {
        file.describe(&mut writer);
        write::describe(file, &mut writer);
    }
    ioctl::describe(&files, &mut writer);
    syscalls::describe(&files, &mut writer);
    if writer.has_calls() {
        syscalls::describe_pause(&mut writer);
    }
    writer.finish()
}

fn c_files(source: &Path, path: PathBuf) -> Vec<PathBuf> {
    let is_directory = source.join(&path).symlink_metadata().is_ok_and(|it| it.is_dir());
    if !is_directory {
        return Vec::from_iter(Some(path).filter(|it| it.extension() == Some("c".as_ref())));
    }
    let entries = fs::read_dir(source.join(&path)).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
    names.sort();
    names.into_iter().flat_map(|name| c_files(source, path.join(name))).collect()
}

fn regex(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("the patterns in this module are valid")
}

#[cfg(test)]
mod tests;
