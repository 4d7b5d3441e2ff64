//! What the jobs of more than one actor use. Nothing here imports an actor.

pub mod convert;
pub(crate) mod guests;
pub(crate) mod job;
pub(crate) mod model_text;
pub(crate) mod patch_opinion;
pub(crate) mod runner;
pub(crate) mod side_crashes;
pub(crate) mod trial;
