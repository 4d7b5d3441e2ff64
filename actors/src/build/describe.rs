//! BuildActor's job of describing a target, from the tree that built it.

use std::fs;

use abaci_describe::NothingToFuzz;
use abaci_events::{
    Dropped, SyzlangFile, Unusable, UnusableStep,
    job::{Describe, Described, TargetFacts},
};
use abaci_fuzzer::BlockMap;
use abaci_kbuild::Slot;
use abaci_process::Arch;
use abaci_rules::notify::abridged;
use abaci_runtime::{Error, Result};
use abaci_syzlang::{Descriptions, Library};

use crate::common::{convert, job::Job};

pub(crate) fn describe(job: &Job, work: &Describe, slot: &Slot<'_>) -> Result<Described> {
    let unusable = |reason| {
        Ok(Described::Unusable(Unusable { step: UnusableStep::Target, reason, log: None }))
    };
    let derive = |paths: &[String]| {
        abaci_describe::describe(&slot.source, &slot.objects, paths, &job.cancel, &|step| {
            tracing::debug!("{step}")
        })
    };
    let mut derived = derive(&work.paths)?;
    // A part of a subsystem is reached through the interfaces of the whole.
    if let (Err(NothingToFuzz::NoInterface(_)), Some(whole)) = (&derived, enclosing(&work.paths)) {
        derived = derive(&[whole.into()])?.or(derived);
    }
    let mut target = TargetFacts::default();
    let syzlang = match (&work.given, &derived) {
        (None, Ok(derived)) => derived.clone(),
        (None, Err(nothing)) => return unusable(nothing.to_string()),
        (Some(given), derived) => {
            let derived = convert::descriptions(derived.as_deref().unwrap_or_default().as_bytes())?;
            let files: Vec<SyzlangFile> = job.read(given, "the given descriptions")?;
            let arch = convert::arch(work.spec.recipe.arch);
            let mut library = chosen(&files, &work.syscalls, &derived, arch)?;
            abaci_describe::complete_constants(
                &mut library,
                &slot.source,
                &slot.objects,
                &work.paths,
                &job.cancel,
            )?;
            let (usable, left_out) = library.load().map_err(mistake)?;
            let left_out: Vec<String> =
                left_out.iter().map(|it| format!("{} ({})", it.call, it.reason)).collect();
            let left_out =
                (!left_out.is_empty()).then(|| format!("left out: {}", abridged(&left_out)));
            if usable.call_count() == 0 {
                let why = left_out.map_or(String::new(), |it| format!("; {it}"));
                return unusable(format!(
                    "the given descriptions have no call for the target{why}"
                ));
            }
            target.notes.extend(left_out);
            library.extract(&usable.call_names().map(str::to_owned).collect::<Vec<_>>()).text()
        }
    };
    let map =
        BlockMap::of(&slot.objects, abaci_describe::c_files(&slot.source, &work.paths).iter());
    target.blocks = Some(job.write(&map)?);
    target.derived = derived.ok().map(|derived| job.put(derived)).transpose()?;
    let dropped = slot.dropped()?.into_iter();
    target.dropped = dropped.map(|it| Dropped { option: it.option, reason: it.reason }).collect();
    target.dropped.truncate(MOST_DROPPED);
    if work.spec.recipe.syzkaller {
        let vmlinux = slot.objects.join("vmlinux");
        target.vmlinux = Some(job.put(fs::read(&vmlinux).map_err(Error::file(&vmlinux))?)?);
    }
    let calls = convert::descriptions(syzlang.as_bytes())?.call_count() as u32;
    Ok(Described::Syzlang { syzlang: job.put(syzlang)?, calls, target: target.into() })
}

/// The directory of some C files, unless that is at the top of the tree or a mere collection.
fn enclosing(paths: &[String]) -> Option<&str> {
    let (directory, _) = paths.first().filter(|path| path.ends_with(".c"))?.rsplit_once('/')?;
    Some(directory).filter(|it| it.matches('/').count() > usize::from(it.starts_with("drivers/")))
}

/// This keeps the event well under NATS's limit.
const MOST_DROPPED: usize = 2000;

fn mistake(error: abaci_syzlang::FileError) -> Error {
    Error::new(error.to_string(), "mend that line of the descriptions")
}

/// Every call of the files that were named, and from the rest those of the target.
fn chosen(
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
        let calls = library.add(&file.name, &file.text, arch).map_err(mistake)?;
        named.extend(calls.into_iter().filter(|_| file.is_named));
    }
    Ok((library, named))
}

/// Finds the mistakes in a user's descriptions that no kernel is needed for.
pub fn check_syzlang(files: &[SyzlangFile]) -> Result<()> {
    let (library, named) = library(files, Arch::default())?;
    let mut library = library.extract(&named);
    library.assume_constants();
    library.load().map(drop).map_err(mistake)
}
