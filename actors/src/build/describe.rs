//! BuildActor's job of deriving syzlang descriptions for a target from its built tree.

use std::{collections::BTreeMap, fs};

use abaci_csource::MovedLines;
use abaci_describe::NothingToFuzz;
use abaci_events::{
    DroppedOption, SyzlangFile, Unusable, UnusableStep,
    job::{Describe, Described, TargetFacts},
};
use abaci_fuzzer::{BlockMap, SourceLines};
use abaci_kbuild::BuildSlot;
use abaci_messages::{Text, message};
use abaci_process::Arch;
use abaci_rules::abridged;
use abaci_runtime::{Error, Result};
use abaci_syzlang::{Descriptions, Library};

use crate::common::{convert, job::Job};

pub(super) fn describe(job: &Job, work: &Describe, slot: &BuildSlot<'_>) -> Result<Described> {
    let unusable = |reason| {
        Ok(Described::Unusable(Unusable { step: UnusableStep::Target, reason, log: None }))
    };
    let derive = |paths: &[String]| {
        abaci_describe::describe(&slot.source, &slot.objects, paths, &job.cancel, &|step| {
            tracing::debug!("{step}")
        })
    };
    let mut derived = derive(&work.paths)?;
    // If the target files have no interface of their own, they are reached through those of their
    // directory.
    if let (Err(NothingToFuzz::NoInterface(_)), Some(whole)) =
        (&derived, enclosing_directory(&work.paths))
    {
        derived = derive(&[whole.into()])?.or(derived);
    }
    let mut target = TargetFacts::default();
    let syzlang = match (&work.given, &derived) {
        (None, Ok(derived)) => match with_syzkaller_calls(job, work, derived)? {
            Some((both, note)) => {
                target.notes.push(note);
                both
            }
            None => derived.clone(),
        },
        (None, Err(nothing)) => return unusable(nothing.text()),
        (Some(given), derived) => {
            let derived = convert::descriptions(derived.as_deref().unwrap_or_default().as_bytes())?;
            let files: Vec<SyzlangFile> =
                job.read(given, message!(job_artifact_given_descriptions))?;
            let arch = convert::arch(work.spec.recipe.arch);
            let mut library = select_calls(&files, &work.syscalls, &derived, arch)?;
            abaci_describe::complete_constants(
                &mut library,
                &slot.source,
                &slot.objects,
                &work.paths,
                &job.cancel,
            )?;
            let (usable, left_out) = library.load().map_err(syntax_error)?;
            let left_out =
                Vec::from_iter(left_out.iter().map(|it| {
                    message!(build_call_with_reason, call = it.call, reason = it.reason)
                }));
            let left_out = (!left_out.is_empty())
                .then(|| message!(build_calls_left_out, calls = abridged(&left_out)));
            if usable.call_count() == 0 {
                let no_call = message!(build_no_call_for_target);
                return unusable(Text::clauses([no_call].into_iter().chain(left_out)));
            }
            target.notes.extend(left_out);
            library.extract(&usable.call_names().map(str::to_owned).collect::<Vec<_>>()).text()
        }
    };
    let (files, mut changed) =
        (abaci_describe::c_files(&slot.source, &work.paths), BTreeMap::new());
    if let Some(base) = &work.base {
        let (store, tip) = job.fetch(&work.spec.repo, &work.spec.commit)?;
        changed = MovedLines::between(&store, convert::hash(base)?, tip)?.changed_lines();
    }
    let lines = SourceLines::read([&slot.source, &slot.objects], &files, &changed);
    let mut map = BlockMap::of(&slot.objects, files.iter());
    map.mark_changed(&lines.changed_symbols());
    (target.blocks, target.lines) = (Some(job.write(&map)?), Some(job.write(&lines)?));
    target.derived = derived.ok().map(|derived| job.put(derived)).transpose()?;
    let dropped = slot.dropped()?.into_iter();
    target.dropped =
        dropped.map(|it| DroppedOption { option: it.option, reason: it.reason }).collect();
    target.dropped.truncate(MAX_DROPPED_OPTIONS);
    if work.spec.recipe.syzkaller {
        let vmlinux = slot.objects.join("vmlinux");
        target.vmlinux = Some(job.put(fs::read(&vmlinux).map_err(Error::file(&vmlinux))?)?);
    }
    let calls = convert::descriptions(syzlang.as_bytes())?.call_count() as u32;
    Ok(Described::Syzlang { syzlang: job.put(syzlang)?, calls, target: target.into() })
}

/// Adds an installed syzkaller's calls for the target to the derived descriptions. Returns the
/// descriptions, and a note on how many of those calls the built-in engine can make.
fn with_syzkaller_calls(
    job: &Job,
    work: &Describe,
    derived: &str,
) -> Result<Option<(String, Text)>> {
    let Ok(installation) = job.host.syzkaller() else { return Ok(None) };
    let theirs = installation.library(convert::arch(work.spec.recipe.arch))?;
    let ours = convert::library(derived.as_bytes())?;
    let loaded = convert::loaded(&ours)?;
    let described = theirs.select(&work.syscalls, &loaded, |name, _| !name.contains("$abaci_"));
    if described.is_empty() {
        return Ok(None);
    }
    let theirs = theirs.extract(&described);
    let usable = theirs.load().map(|(it, _)| Vec::from_iter(it.call_names().map(str::to_owned)));
    let both = ours.beside(&theirs.extract(&usable.unwrap_or_default())).text();
    Ok(Some(match convert::descriptions(both.as_bytes()) {
        Ok(all) => {
            let count = all.call_count().saturating_sub(loaded.call_count());
            (both, message!(build_syzkaller_calls_added, count, total = described.len()))
        }
        Err(error) => {
            (derived.into(), message!(build_syzkaller_calls_unusable, reason = error.cause))
        }
    }))
}

/// If the first path is a C file, returns its directory. Top-level directories and those directly
/// under `drivers/` are too broad, and give `None`.
fn enclosing_directory(paths: &[String]) -> Option<&str> {
    let (directory, _) = paths.first().filter(|path| path.ends_with(".c"))?.rsplit_once('/')?;
    Some(directory).filter(|it| it.matches('/').count() > usize::from(it.starts_with("drivers/")))
}

/// This limit keeps the event well under NATS's size limit.
const MAX_DROPPED_OPTIONS: usize = 2000;

fn syntax_error(error: abaci_syzlang::FileError) -> Error {
    Error::new(Text::verbatim(error), message!(build_syzlang_error_cure))
}

/// Selects every call of the files that the user named one by one. If those have no calls, it
/// selects the calls that belong to the target.
fn select_calls(
    files: &[SyzlangFile],
    syscalls: &[String],
    derived: &Descriptions,
    arch: Arch,
) -> Result<Library> {
    let (library, named) = library(files, arch)?;
    let calls = if named.is_empty() {
        library.select(syscalls, derived, |_, is_ours| is_ours)
    } else {
        named
    };
    Ok(library.extract(&calls))
}

fn library(files: &[SyzlangFile], arch: Arch) -> Result<(Library, Vec<String>)> {
    let (mut library, mut named) = (Library::default(), Vec::new());
    for file in files {
        let calls = library.add(&file.name, &file.text, arch).map_err(syntax_error)?;
        named.extend(calls.into_iter().filter(|_| file.is_named));
    }
    Ok((library, named))
}

/// Checks a user's descriptions for the errors that can be found without a kernel.
pub fn check_syzlang(files: &[SyzlangFile]) -> Result<()> {
    let (library, named) = library(files, Arch::default())?;
    let mut library = library.extract(&named);
    library.assume_constants();
    library.load().map(drop).map_err(syntax_error)
}
