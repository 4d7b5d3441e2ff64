//! `abaci repair`

use crate::{errand, error::Result, home::Home, render};

#[derive(clap::Args)]
pub struct Repair {
    /// The bug
    bug: String,
}

impl Repair {
    pub async fn run(self, home: &Home) -> Result<()> {
        let connection = home.connect().await?;
        let request = errand::request(&self.bug, &connection.state().await?)?;
        let (ended, bug) = errand::run(home, &connection, request).await?;
        home.format.print(&bug, || render::summary(&ended.task, std::slice::from_ref(&bug)))
    }
}
