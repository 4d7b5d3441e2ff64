//! One file for each command.

pub mod bisect;
pub mod bugs;
pub mod cancel;
pub mod coverage;
pub mod demo;
pub mod describe;
pub mod doctor;
pub mod events;
pub mod fixed;
pub mod fixes;
pub mod merge;
pub mod plan;
pub mod replay;
pub mod resume;
pub mod run;
pub mod same;
pub mod show;
pub mod split;
pub mod submit;
pub mod tasks;
pub mod triage;
