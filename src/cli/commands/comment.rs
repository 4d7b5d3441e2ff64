//! `abaci comment`

use crate::{
    cli::{
        client::{ApiRequest, Client},
        home::Home,
    },
    error::Result,
    server::NewComment,
};

#[derive(clap::Args)]
pub struct Comment {
    /// A task or a bug
    id: String,
    /// [default: print the discussion]
    text: Vec<String>,
}

impl Comment {
    pub async fn run(self, home: &Home) -> Result<()> {
        let client = Client::open(home).await?;
        let path = format!("{}/comments", client.locate(&self.id).await?);
        let ask = if self.text.is_empty() {
            ApiRequest::get(path)
        } else {
            ApiRequest::post(path, &NewComment { text: self.text.join(" ") })
        };
        client.print(&ask).await
    }
}
