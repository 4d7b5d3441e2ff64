//! Details that a crash report gives about its bug, apart from the function names in its stacks.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Place, Spot, regex};

/// An access below this address is taken as an access to a struct member through a NULL pointer.
const NULL_PAGE: u64 = 4096;
/// An access more than this many bytes outside a heap object may have started from another object.
const MAX_OBJECT_DISTANCE: u32 = 64;
/// The most lock classes, and the most functions, that are recorded for a lock cycle or a race.
pub(crate) const MAX_PARTIES: usize = 16;

/// The class of a bug, regardless of which detector reported it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Damage {
    UseAfterFree,
    BadFree,
    OutOfBounds,
    /// A list, reference count, lock or timer is in an impossible state.
    Corruption,
    WildAccess,
    NullDereference,
    StackOverflow,
    Uninitialised,
    Race,
    Arithmetic,
    Leak,
    Locking,
    /// Code sleeps, or uses RCU or per-CPU data, in a context where that is not allowed.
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
    /// Whether the report shows that the kernel was built with KASAN.
    pub has_kasan: bool,
    /// The kernel's release and build number.
    pub build: Option<String>,
    /// The code offsets of the first frames of the faulting stack.
    pub spots: Vec<Option<Spot>>,
    /// The code offset of the first frame of the free stack.
    pub free_spot: Option<Spot>,
    /// The source line of the failed WARN, BUG or UBSAN check. A WARN or BUG in a helper has none.
    pub site: Option<Place>,
    /// The message that a WARN printed, with its numbers replaced by `NUM` or `ADDR`.
    pub message: Option<String>,
    /// The offset of the accessed struct member, for a NULL pointer dereference.
    pub member: Option<u32>,
    /// Whether the access is far from the heap object that the report describes.
    pub is_stray: bool,
    /// The function that owns the local variable which the report is about.
    pub owner: Option<String>,
    /// The name of the global or local variable that the report is about.
    pub variable: Option<String>,
    /// The lock classes in a lockdep cycle, sorted.
    pub locks: Vec<String>,
    /// The functions that take part in a data race or a lockdep cycle, sorted.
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
    /// Extracts the clues that are in the report's text lines. The caller adds those from stacks.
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
            .take(MAX_PARTIES)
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
            is_stray: distance
                .take(1)
                .any(|it| it.parse().ok().is_none_or(|it: u32| it > MAX_OBJECT_DISTANCE)),
            variable: global.or(local).map(Into::into),
            locks,
            ..Self::default()
        }
    }
}
