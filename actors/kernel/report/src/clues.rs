//! What a report tells of its defect, beyond the names in its stacks.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Place, Spot, regex};

/// An address below this is a member of a structure at NULL.
const NULL_PAGE: u64 = 4096;
/// An access further than this from an object may as well have started from another.
const NEAR: u32 = 64;
/// Of the locks and functions in a cycle.
pub(crate) const MOST_PARTIES: usize = 16;

/// What went wrong, whichever detector noticed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Damage {
    UseAfterFree,
    BadFree,
    OutOfBounds,
    /// A list, count, lock or timer is found in a state that it cannot have.
    Corruption,
    WildAccess,
    NullDereference,
    StackOverflow,
    Uninitialised,
    Race,
    Arithmetic,
    Leak,
    Locking,
    /// Sleeping, or using RCU or per-CPU data, where that is not allowed.
    WrongContext,
    /// A task sleeps for ever.
    Hang,
    /// A CPU spins for ever.
    Lockup,
    #[default]
    Assertion,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clues {
    pub damage: Damage,
    pub writes: bool,
    /// Whether the kernel is seen to have KASAN.
    pub has_kasan: bool,
    /// The kernel's release and build number.
    pub build: Option<String>,
    /// Of the first frames of the fault.
    pub spots: Vec<Option<Spot>>,
    /// Of the first frame of the free.
    pub free_spot: Option<Spot>,
    /// The check that failed, unless it is a helper's.
    pub site: Option<Place>,
    /// A warning's own words, without their numbers.
    pub message: Option<String>,
    /// The offset from NULL that was accessed.
    pub member: Option<u32>,
    /// Whether the access is far from the heap object that the report describes.
    pub is_stray: bool,
    /// The function whose local variable is concerned.
    pub owner: Option<String>,
    /// The global or local variable that is concerned.
    pub variable: Option<String>,
    /// The classes in a cycle of locks, sorted.
    pub locks: Vec<String>,
    /// The functions that take part in a race or a cycle of locks, sorted.
    pub parties: Vec<String>,
    /// The stack that queued the object's last work or RCU callback.
    pub queued: Vec<String>,
}

macro_rules! captures {
    ($lines:expr, $pattern:literal) => {{
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| regex($pattern));
        let found = $lines.iter().filter_map(|line| PATTERN.captures(line));
        found.filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str()))
    }};
}

impl Clues {
    /// Those that are in the report's prose.
    pub(crate) fn in_lines(mut damage: Damage, lines: &[String]) -> Self {
        let head = &lines[..lines.len().min(16)];
        let address = captures!(
            head,
            r"KASAN: null-ptr-deref in range \[0x([[:xdigit:]]+)|(?:at addr|dereference, address:|dereference at(?: virtual address)?) ([[:xdigit:]]{8,16})"
        );
        let member =
            address.filter_map(|it| u64::from_str_radix(it, 16).ok()).find(|it| *it < NULL_PAGE);
        // With inline checks, KASAN faults on the shadow of NULL before it can report the access.
        if member.is_some() && damage == Damage::WildAccess {
            damage = Damage::NullDereference;
        }
        let distance = captures!(
            lines,
            r"located ([0-9]+) bytes to the |\(([0-9]+)B (?:left|right) of kfence"
        );
        let mut locks: Vec<String> = captures!(lines, r"^-> #[0-9]+ \((.{1,200}?)(?:#[0-9]+)?\)\{")
            .take(MOST_PARTIES)
            .map(Into::into)
            .collect();
        locks.sort();
        locks.dedup();
        let global = lines.iter().position(|line| line.ends_with("belongs to the variable:"));
        let global = global.and_then(|at| {
            lines[at + 1..].iter().find(|it| !it.is_empty())?.split(['+', '.']).next()
        });
        let local = captures!(lines, r"^Local variable (?:description: )?-*([[:word:].]+)").next();
        let build = captures!(lines, r"(?:Not tainted|Tainted: .*?) ([0-9]+\.[0-9]+[!-~]* #[0-9]+)|^([0-9]+\.[0-9]+[!-~]* #[0-9]+) ").next();
        let mut writes = captures!(
            head,
            r"^(Write) of size|^[A-Za-z-]+ (write) at 0x|^#PF: [a-z]+ (write) access|WnR = (1)|^(Corrupted) memory|kernel (write) to|memory (overwrite) attempt|stack is (corrupted)"
        );
        Self {
            damage,
            writes: writes.next().is_some(),
            has_kasan: lines.iter().any(|line| line.contains("KASAN")),
            build: build.map(Into::into),
            member: member.map(|it| it as u32),
            is_stray: distance.take(1).any(|it| it.parse().ok().is_none_or(|it: u32| it > NEAR)),
            variable: global.or(local).map(Into::into),
            locks,
            ..Self::default()
        }
    }
}
