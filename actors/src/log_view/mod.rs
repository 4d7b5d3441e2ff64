//! The tasks and bugs in the log. A command reads them once, and a server keeps following them.

mod follower;
mod state;

pub use follower::{EventDraft, EventForm, LogFollower};
pub use state::read_state;
