//! `abaci import`

use std::path::PathBuf;

use crate::{
    cli::{
        history::HistorySource,
        home::Home,
        restore::{self, Checked},
    },
    error::Result,
    render::count,
};

#[derive(clap::Args)]
pub struct Import {
    /// The output of `abaci export`; - for standard input
    file: PathBuf,
    /// Where its artifacts are
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
    /// Import it even if it has lost events or artifacts, or fails its audit; the log records that
    #[arg(long)]
    accept_damage: bool,
}

impl Import {
    /// Nothing is written unless the whole file passes its checks. An import that was interrupted
    /// goes on where it stopped.
    pub async fn run(self, home: &Home) -> Result<()> {
        let history =
            HistorySource { file: Some(self.file), artifacts: self.artifacts }.open(home).await?;
        let checked = match self.accept_damage {
            true => Checked::accepting_damage(&history).await?,
            false => Checked::passing_audit(&history)?,
        };
        let connection = home.connect_or_create().await?;
        let restored = restore::restore(history, checked, &connection.log).await?;
        home.format.print(&restored, || {
            format!(
                "The log has the {} of the export, {} of them new, and {} of their {} were given. The digest is {}.",
                count(restored.events as usize, "event"),
                restored.new_events,
                restored.artifacts,
                count(restored.artifacts + restored.missing_artifacts, "artifact"),
                restored.digest
            )
        })
    }
}
