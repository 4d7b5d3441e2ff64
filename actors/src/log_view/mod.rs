//! The tasks and bugs in the log, and the workers that serve them. A command reads them once, and a
//! server keeps following them.

mod follower;
mod state;
mod workers;

pub use follower::{EventDraft, EventForm, LogFollower};
pub use state::read_state;
pub use workers::WorkerWatch;
