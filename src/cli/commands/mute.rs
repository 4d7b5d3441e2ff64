//! `abaci mute`

use crate::{
    cli::{
        client::{ApiRequest, segment},
        home::Home,
    },
    error::Result,
    service::MuteOptions,
};

#[derive(clap::Args)]
pub struct Mute {
    /// The bug
    bug: String,
    /// The reason, which is recorded in the log
    #[arg(long, value_name = "TEXT", conflicts_with = "undo")]
    reason: Option<String>,
    /// Unmute the bug, so that it is analysed and reported again
    #[arg(long)]
    undo: bool,
}

impl Mute {
    pub async fn run(self, home: &Home) -> Result<()> {
        let path = format!("/bugs/{}/mute", segment(&self.bug)?);
        let ask = if self.undo {
            ApiRequest::delete(path)
        } else {
            ApiRequest::post(path, &MuteOptions { reason: self.reason })
        };
        super::show::after(&ask, self.bug, home).await
    }
}
