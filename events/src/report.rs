//! What a crash report says, and where in the source it points.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Artifact, Commit, is_default};

/// A parsed crash report. Each stack is a list of function names, innermost first, without the
/// helper functions that only detected the fault.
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
    /// Sleeping, or using RCU or per-CPU data, where that is not allowed.
    WrongContext,
    /// A task sleeps for ever.
    Hang,
    /// A CPU spins for ever.
    Lockup,
    /// A WARN, a BUG or a panic.
    Assertion,
    /// The report was parsed by another release, which recorded no kind that this release knows.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The details of a report, other than its stacks, that distinguish one defect from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Clues {
    pub damage: Damage,
    #[serde(skip_serializing_if = "is_default")]
    pub writes: bool,
    /// Whether the log shows that the kernel has KASAN.
    #[serde(skip_serializing_if = "is_default")]
    pub has_kasan: bool,
    /// The kernel's release and build number.
    #[serde(skip_serializing_if = "is_default")]
    pub build: Option<String>,
    /// The code offsets of the innermost frames of the faulting stack.
    #[serde(rename = "spots", skip_serializing_if = "is_default")]
    pub frame_offsets: Vec<Option<CodeOffset>>,
    /// The code offset of the innermost frame of the stack that freed the object.
    #[serde(rename = "free_spot", skip_serializing_if = "is_default")]
    pub free_offset: Option<CodeOffset>,
    /// The source line of the check that failed, unless that check is in a helper function.
    #[serde(skip_serializing_if = "is_default")]
    pub site: Option<SourceLine>,
    /// The text of a warning, with its numbers removed.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// The offset from NULL that was accessed.
    #[serde(rename = "member", skip_serializing_if = "is_default")]
    pub null_offset: Option<u32>,
    /// Whether the access is far from the heap object that the report describes.
    #[serde(rename = "is_stray", skip_serializing_if = "is_default")]
    pub is_far_from_object: bool,
    /// The function that owns the stack variable involved in the crash.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// The global or stack variable involved in the crash.
    #[serde(skip_serializing_if = "is_default")]
    pub variable: Option<String>,
    /// The lock classes in a lock dependency cycle, sorted.
    #[serde(skip_serializing_if = "is_default")]
    pub locks: Vec<String>,
    /// The functions involved in a data race or a lock dependency cycle, sorted.
    #[serde(rename = "parties", skip_serializing_if = "is_default")]
    pub involved_functions: Vec<String>,
    /// The stack that queued the object's last work or RCU callback.
    #[serde(skip_serializing_if = "is_default")]
    pub queued: Vec<String>,
    /// Whether the stack is the common part of several lockups caused by one program. If so, its
    /// innermost function is the one that loops.
    #[serde(skip_serializing_if = "is_default")]
    pub is_loop: bool,
}

/// The offset of an instruction in its function, as in `func+0x1a/0x90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CodeOffset {
    pub offset: u32,
    /// The size of the function's machine code.
    pub size: u32,
}

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub column: Option<u32>,
}

/// A stack frame, with as much of its source location as is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Whether this function was inlined into the next frame's function.
    pub inlined: bool,
}

/// The source file that is blamed for a crash, and its maintainers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GuiltyFile {
    pub guilty_file: Option<String>,
    pub guilty_line: Option<u32>,
    /// The title of the MAINTAINERS entry that best matches the file.
    pub subsystem: Option<String>,
    pub maintainers: Vec<String>,
    pub lists: Vec<String>,
}

/// A crash mapped to the source code of one tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Location {
    /// The console output that contains the crash.
    pub log: Artifact,
    /// The report without other console output, with file names and line numbers where they are
    /// known.
    pub report: Artifact,
    pub stack: Vec<SourceFrame>,
    pub guilty: GuiltyFile,
    /// `None` if the guilty code comes from upstream, or if no upstream is known.
    pub own: Option<OwnCode>,
}

/// The downstream commit that wrote the guilty code. That commit is not a backport from upstream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum OwnCode {
    /// The commit added the file.
    File { commit: Commit },
    /// The commit wrote the guilty line, or part of the guilty function if no line is known.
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
