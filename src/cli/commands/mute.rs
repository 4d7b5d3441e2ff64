//! `abaci mute`

use crate::{
    cli::{
        client::{Ask, segment},
        home::Home,
    },
    error::Result,
    service::MuteWanted,
};

#[derive(clap::Args)]
pub struct Mute {
    /// The bug
    bug: String,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", conflicts_with = "undo")]
    reason: Option<String>,
    /// Analyse it and tell of it again
    #[arg(long)]
    undo: bool,
}

impl Mute {
    pub async fn run(self, home: &Home) -> Result<()> {
        let path = format!("/bugs/{}/mute", segment(&self.bug)?);
        let ask = if self.undo {
            Ask::delete(path)
        } else {
            Ask::post(path, &MuteWanted { reason: self.reason })
        };
        super::show::after(&ask, self.bug, home).await
    }
}
