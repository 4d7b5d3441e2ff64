//! `abaci retry`

use crate::{
    cli::{client::ApiRequest, home::Home},
    error::Result,
};

#[derive(clap::Args)]
pub struct Retry {
    /// The task
    id: String,
}

impl Retry {
    pub async fn run(self, home: &Home) -> Result<()> {
        let ask = ApiRequest::on_task(&self.id, "retry")?;
        super::show::after(&ask, self.id, home).await
    }
}
