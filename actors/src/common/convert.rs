//! Between the kernel crates' types and those of the log, which do not know each other.

use std::fmt::Display;

use abaci_events::{
    Arch, Clues, Commit, CommitId, Compiler, Damage, Language, Place, Report, Spot, job::Hint,
};
use abaci_git::{Hash, Store};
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
    Error::new("a commit's name is not a SHA-1 hash", "use a repository in git's default format")
}

pub(crate) fn commit(store: &Store, hash: Hash) -> Result<Commit> {
    Ok(Commit { commit: commit_id(hash)?, subject: store.subject(hash)? })
}

pub fn report(report: abaci_report::Report) -> Report {
    let abaci_report::Report { title, kind, frames, allocated, freed, corrupted, clues, .. } =
        report;
    let spot = |it: abaci_report::Spot| Spot { offset: it.offset, size: it.size };
    let clues = Clues {
        is_loop: false,
        damage: damage(clues.damage),
        writes: clues.writes,
        has_kasan: clues.has_kasan,
        build: clues.build,
        spots: clues.spots.into_iter().map(|it| it.map(spot)).collect(),
        free_spot: clues.free_spot.map(spot),
        site: clues.site.map(|it| Place { file: it.file, line: it.line, column: it.column }),
        message: clues.message,
        member: clues.member,
        is_stray: clues.is_stray,
        owner: clues.owner,
        variable: clues.variable,
        locks: clues.locks,
        parties: clues.parties,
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

pub(crate) fn tagged(fix: &abaci_git::Tagged) -> Result<Commit> {
    Ok(Commit { commit: commit_id(fix.commit)?, subject: fix.subject.clone() })
}

pub fn arch(arch: Arch) -> abaci_process::Arch {
    if arch == Arch::Arm64 { abaci_process::Arch::Arm64 } else { abaci_process::Arch::X86_64 }
}

pub fn platform(arch: Arch, compiler: Compiler) -> Platform {
    let is_clang = compiler == Compiler::Clang;
    let compiler =
        if is_clang { abaci_process::Compiler::Clang } else { abaci_process::Compiler::Gcc };
    Platform { arch: self::arch(arch), compiler }
}

pub fn trigger(trigger: workdir::Trigger) -> (Language, Vec<u8>) {
    match trigger {
        workdir::Trigger::C(text) => (Language::C, text),
        workdir::Trigger::Syz(text) => (Language::Syz, text),
        workdir::Trigger::Log(text) => (Language::SyzLog, text),
    }
}

pub(crate) fn library(syzlang: &[u8]) -> Result<Library> {
    Library::parse(&String::from_utf8_lossy(syzlang)).map_err(unreadable("the descriptions"))
}

pub(crate) fn loaded(library: &Library) -> Result<Descriptions> {
    Ok(library.load().map_err(unreadable("the descriptions"))?.0)
}

pub(crate) fn descriptions(syzlang: &[u8]) -> Result<Descriptions> {
    loaded(&library(syzlang)?)
}

/// For `map_err` on reading an artifact that an earlier job wrote.
pub(crate) fn unreadable<E: Display>(what: &str) -> impl FnOnce(E) -> Error {
    move |error| {
        Error::new(
            format!("{what} cannot be read: {error}"),
            "use the release of ABACI that began this task, or a later one",
        )
    }
}
