//! `abaci repair`

use crate::{
    cli::{home::Home, repair_task},
    error::Result,
    output, render,
};

#[derive(clap::Args)]
pub struct Repair {
    /// The bug
    bug: String,
}

impl Repair {
    pub async fn run(self, home: &Home) -> Result<()> {
        let connection = home.connect().await?;
        let request = repair_task::request(&self.bug, &connection.state().await?)?;
        let (ended, bug) = repair_task::run(home, &connection, request).await?;
        home.format.print(&bug, || {
            render::summary(&ended.task, std::slice::from_ref(&bug), output::locale())
        })
    }
}
