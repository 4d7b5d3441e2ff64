//! What a crash report says, and where in the source it points.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, Commit, is_default};

/// Stacks are function names, innermost first, without the helpers that only noticed the fault.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub title: String,
    pub kind: String,
    pub frames: Vec<String>,
    pub allocated: Vec<String>,
    pub freed: Vec<String>,
    pub corrupted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub clues: Box<Clues>,
}

/// What went wrong, whichever detector noticed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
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
    /// A WARN, a BUG or a panic.
    Assertion,
    /// The report was read by another release.
    #[default]
    #[serde(other)]
    Unknown,
}

/// What tells one defect from another, beyond the names in the stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Clues {
    pub damage: Damage,
    #[serde(skip_serializing_if = "is_default")]
    pub writes: bool,
    /// Whether the kernel is seen to have KASAN.
    #[serde(skip_serializing_if = "is_default")]
    pub has_kasan: bool,
    /// The kernel's release and build number.
    #[serde(skip_serializing_if = "is_default")]
    pub build: Option<String>,
    /// Of the first frames of the fault.
    #[serde(skip_serializing_if = "is_default")]
    pub spots: Vec<Option<Spot>>,
    /// Of the first frame of the free.
    #[serde(skip_serializing_if = "is_default")]
    pub free_spot: Option<Spot>,
    /// The check that failed, unless it is a helper's.
    #[serde(skip_serializing_if = "is_default")]
    pub site: Option<Place>,
    /// A warning's own words, without their numbers.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// The offset from NULL that was accessed.
    #[serde(skip_serializing_if = "is_default")]
    pub member: Option<u32>,
    /// Whether the access is far from the heap object that the report describes.
    #[serde(skip_serializing_if = "is_default")]
    pub is_stray: bool,
    /// The function whose local variable is concerned.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// The global or local variable that is concerned.
    #[serde(skip_serializing_if = "is_default")]
    pub variable: Option<String>,
    /// The classes in a cycle of locks, sorted.
    #[serde(skip_serializing_if = "is_default")]
    pub locks: Vec<String>,
    /// The functions that take part in a race or a cycle of locks, sorted.
    #[serde(skip_serializing_if = "is_default")]
    pub parties: Vec<String>,
    /// The stack that queued the object's last work or RCU callback.
    #[serde(skip_serializing_if = "is_default")]
    pub queued: Vec<String>,
    /// Whether the stack is what several lock-ups from one program have in common, so that its
    /// first function is the one that loops.
    #[serde(skip_serializing_if = "is_default")]
    pub is_loop: bool,
}

/// Where an instruction is in the machine code of its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spot {
    pub offset: u32,
    /// Of the function.
    pub size: u32,
}

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub file: String,
    pub line: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub column: Option<u32>,
}

/// A function in a stack, with as much of its place as is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Whether it was inlined into the next.
    pub inlined: bool,
}

/// The file at fault, and who answers for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Guilty {
    pub guilty_file: Option<String>,
    pub guilty_line: Option<u32>,
    /// The title of its closest entry in MAINTAINERS.
    pub subsystem: Option<String>,
    pub maintainers: Vec<String>,
    pub lists: Vec<String>,
}

/// A crash in terms of one tree's source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Location {
    /// The console output that it is of.
    pub log: Artifact,
    /// The report alone, with files and lines where they are known.
    pub report: Artifact,
    pub stack: Vec<SourceFrame>,
    pub guilty: Guilty,
    /// Absent if the code is upstream's, or no upstream is known.
    pub own: Option<OwnCode>,
}

/// How the guilty code is a downstream tree's own. Its commit is not a backport.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum OwnCode {
    /// The commit added the file.
    File { commit: Commit },
    /// It wrote the guilty line, or part of the function if no line is known.
    Lines { commit: Commit },
}

/// Where a commit of the tree under test comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    Upstream,
    Backport,
    Own,
}
