//! Generates a Linux repository with a history and planted defects, from a kernel tarball and a
//! scenario. The rest of ABACI never sees the scenario. It gets only the repository and the request
//! sentence.

mod history;
mod import;
mod scenario;
pub mod suite;
mod template;

pub use import::{Generated, generate};
pub use scenario::{Defect, Scenario};

/// Where Debian's linux-source-6.1 puts its tarball.
pub const DEBIAN_TARBALL: &str = "/usr/src/linux-source-6.1.tar.xz";

/// The scenario of `abaci demo`.
pub fn pigeonhole() -> abaci_process::Result<Scenario> {
    let driver = include_str!("../pigeonhole/pigeonhole.c");
    let header = include_str!("../pigeonhole/pigeonhole.h");
    Scenario::parse(
        include_str!("../pigeonhole/scenario.toml"),
        &[
            ("drivers/misc/pigeonhole/pigeonhole.c", driver),
            ("include/uapi/linux/pigeonhole.h", header),
        ],
    )
}
