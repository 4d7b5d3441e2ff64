//! `abaci confirm`

use crate::{
    cli::{client::ApiRequest, home::Home},
    error::Result,
};

#[derive(clap::Args)]
pub struct Confirm {
    /// The task
    id: String,
}

impl Confirm {
    pub async fn run(self, home: &Home) -> Result<()> {
        super::show::after(&ApiRequest::on_task(&self.id, "confirm")?, self.id, home).await
    }
}
