//! `abaci retry`

use crate::{
    cli::{
        client::{ApiRequest, segment},
        home::Home,
    },
    error::Result,
};

#[derive(clap::Args)]
pub struct Retry {
    /// The task
    id: String,
}

impl Retry {
    pub async fn run(self, home: &Home) -> Result<()> {
        let ask = ApiRequest::post(
            format!("/tasks/{}/retry", segment(&self.id)?),
            &serde_json::json!({}),
        );
        super::show::after(&ask, self.id, home).await
    }
}
