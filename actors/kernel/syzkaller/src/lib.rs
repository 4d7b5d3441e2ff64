//! Drives a syzkaller that the user has installed: its descriptions, its manager, its workdir and
//! its programs. Nothing here downloads or builds it.

mod image;
mod installation;
mod manager;
mod options;
pub mod programs;
pub mod workdir;

pub use image::{LOGIN_TOOLS, LoginFiles};
pub use installation::{Installation, Presence, SETUP_GUIDE, description_files};
pub use manager::{Manager, Progress, Setup};
