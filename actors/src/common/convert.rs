//! Converts between the kernel crates' types and the event types. Neither side depends on the
//! other.

use std::fmt::Display;

use abaci_events::{
    Arch, Clues, CodeOffset, Commit, CommitId, Compiler, Damage, Detector, Language, Report,
    SourceLine, job::Hint,
};
use abaci_git::{Hash, Store};
use abaci_kbuild::Sanitizer;
use abaci_messages::{Text, message};
use abaci_process::Platform;
use abaci_runtime::{Error, Result};
use abaci_syzkaller::workdir;
use abaci_syzlang::{Descriptions, Library};

pub fn hash(commit: &CommitId) -> Result<Hash> {
    commit.as_str().parse().map_err(|_| not_sha1())
}

pub fn commit_id(hash: Hash) -> Result<CommitId> {
    hash.to_string().try_into().map_err(|_| not_sha1())
}

fn not_sha1() -> Error {
    Error::new(message!(job_commit_not_sha1), message!(job_commit_not_sha1_cure))
}

pub(crate) fn commit(store: &Store, hash: Hash) -> Result<Commit> {
    Ok(Commit { commit: commit_id(hash)?, subject: store.subject(hash)? })
}

pub fn report(report: abaci_report::Report) -> Report {
    let abaci_report::Report { title, kind, frames, allocated, freed, corrupted, clues, .. } =
        report;
    let spot = |it: abaci_report::Spot| CodeOffset { offset: it.offset, size: it.size };
    let clues = Clues {
        is_loop: false,
        damage: damage(clues.damage),
        writes: clues.writes,
        has_kasan: clues.has_kasan,
        build: clues.build,
        frame_offsets: clues.spots.into_iter().map(|it| it.map(spot)).collect(),
        free_offset: clues.free_spot.map(spot),
        site: clues.site.map(|it| SourceLine { file: it.file, line: it.line, column: it.column }),
        message: clues.message,
        null_offset: clues.member,
        is_far_from_object: clues.is_stray,
        owner: clues.owner,
        variable: clues.variable,
        locks: clues.locks,
        involved_functions: clues.parties,
        queued: clues.queued,
    };
    Report { title, kind, frames, allocated, freed, corrupted, clues: clues.into() }
}

macro_rules! damages {
    ($($name:ident)*) => {
        pub fn damage(damage: abaci_report::Damage) -> Damage {
            match damage { $(abaci_report::Damage::$name => Damage::$name,)* }
        }

        pub(crate) fn known_damage(damage: Damage) -> Option<abaci_report::Damage> {
            match damage { $(Damage::$name => Some(abaci_report::Damage::$name),)* _ => None }
        }
    };
}
damages!(UseAfterFree BadFree OutOfBounds Corruption WildAccess NullDereference StackOverflow
    Uninitialised Race Arithmetic Leak Locking WrongContext Hang Lockup Assertion);

pub(crate) fn hint(hint: abaci_git::Hint) -> Hint {
    match hint {
        abaci_git::Hint::Inert => Hint::Inert,
        abaci_git::Hint::None => Hint::None,
        abaci_git::Hint::Target => Hint::Target,
        abaci_git::Hint::File => Hint::File,
        abaci_git::Hint::Function => Hint::Function,
    }
}

pub(crate) fn fix_commit(fix: &abaci_git::UpstreamFix) -> Result<Commit> {
    Ok(Commit { commit: commit_id(fix.commit)?, subject: fix.subject.clone() })
}

pub fn arch(arch: Arch) -> abaci_process::Arch {
    match arch {
        Arch::X86_64 => abaci_process::Arch::X86_64,
        Arch::Arm64 => abaci_process::Arch::Arm64,
    }
}

pub fn platform(arch: Arch, compiler: Compiler) -> Platform {
    let compiler = match compiler {
        Compiler::Gcc => abaci_process::Compiler::Gcc,
        Compiler::Clang => abaci_process::Compiler::Clang,
    };
    Platform { arch: self::arch(arch), compiler }
}

pub fn sanitizer(detector: Detector) -> Sanitizer {
    match detector {
        Detector::Kasan | Detector::Kmemleak => Sanitizer::Kasan,
        Detector::Kcsan => Sanitizer::Kcsan,
        Detector::Kmsan => Sanitizer::Kmsan,
    }
}

pub fn trigger(trigger: workdir::Trigger) -> (Language, Vec<u8>) {
    match trigger {
        workdir::Trigger::C(text) => (Language::C, text),
        workdir::Trigger::Syz(text) => (Language::Syz, text),
        workdir::Trigger::Log(text) => (Language::SyzLog, text),
    }
}

pub(crate) fn library(syzlang: &[u8]) -> Result<Library> {
    Library::parse(&String::from_utf8_lossy(syzlang))
        .map_err(unreadable(message!(job_artifact_descriptions)))
}

pub(crate) fn loaded(library: &Library) -> Result<Descriptions> {
    Ok(library.load().map_err(unreadable(message!(job_artifact_descriptions)))?.0)
}

pub(crate) fn descriptions(syzlang: &[u8]) -> Result<Descriptions> {
    loaded(&library(syzlang)?)
}

/// Makes the error for an artifact that an earlier job wrote and that cannot be parsed. Pass the
/// result to `map_err`.
pub(crate) fn unreadable<E: Display>(what: Text) -> impl FnOnce(E) -> Error {
    move |error| {
        Error::new(
            message!(job_unreadable, what, error = error.to_string()),
            message!(job_unreadable_cure),
        )
    }
}
