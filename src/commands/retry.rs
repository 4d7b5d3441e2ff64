//! `abaci retry`

use crate::{
    client::{Ask, segment},
    error::Result,
    home::Home,
};

#[derive(clap::Args)]
pub struct Retry {
    /// The task
    id: String,
}

impl Retry {
    pub async fn run(self, home: &Home) -> Result<()> {
        let ask = Ask::post(format!("/tasks/{}/retry", segment(&self.id)?), &serde_json::json!({}));
        super::show::after(&ask, self.id, home).await
    }
}
