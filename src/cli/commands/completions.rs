//! `abaci completions`

use clap_complete::Shell;

use crate::{error::Result, output};

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut command: clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "abaci", &mut script);
        output::line(String::from_utf8_lossy(&script).trim_end())
    }
}
