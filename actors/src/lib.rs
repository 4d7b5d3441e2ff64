//! The jobs of the eight actors, one folder for each. Their decisions are in `abaci-rules`, in
//! folders of the same names.
//!
//! No actor imports another. Everything that passes between them is in the log. The folders
//! `common`, `host`, `log_view` and `storage` are shared, and import no actor.

mod bisect;
mod build;
mod common;
mod fixmatch;
mod fuzz;
mod host;
mod intent;
mod log_view;
mod notify;
mod repair;
mod start;
mod storage;
mod triage;

pub use bisect::{list_range, overlaps};
pub use build::check_syzlang;
pub use common::convert;
pub use host::{Host, RepairSettings, StorageSettings, TreeSettings};
pub use intent::{ModelFallback, ResolvedTarget, resolve_series_target, resolve_target};
pub use log_view::{EventDraft, EventForm, LogFollower, WorkerWatch, read_state};
pub use notify::{
    OutboxSender, bug_card, bug_conclusion, bug_status_label, status_label, suggested_fix,
    task_card, task_status_label, task_title,
};
pub use repair::{
    ContextWindow, Likeness, changed_functions, compare_with_real_fix, pull_request_body,
};
pub use start::{start_for_all_tasks, start_for_task};
pub use storage::{Collected, collect_artifacts, collect_cache};
pub use triage::{UndecidedPair, locate};
