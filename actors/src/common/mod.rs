//! Code that the jobs of several actors share. Nothing here imports an actor.

pub mod convert;
pub(crate) mod guests;
pub(crate) mod job;
pub(crate) mod model_text;
pub(crate) mod patch_opinion;
pub(crate) mod runner;
mod side_crashes;
pub(crate) mod trial;
