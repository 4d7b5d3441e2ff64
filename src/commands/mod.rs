//! One file for each command.

pub mod bugs;
pub mod cancel;
pub mod demo;
pub mod doctor;
pub mod events;
pub mod replay;
pub mod resume;
pub mod run;
pub mod show;
pub mod submit;
pub mod tasks;
pub mod triage;
