//! `abaci remove-user`

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    cli::{
        client::{ApiRequest, Client},
        home::Home,
    },
    error::Result,
};

#[derive(clap::Args)]
pub struct RemoveUser {
    /// Whose tokens, chat, subscriptions and invitations to end
    user: String,
}

impl RemoveUser {
    pub async fn run(self, home: &Home) -> Result<()> {
        let user = utf8_percent_encode(self.user.trim(), NON_ALPHANUMERIC);
        Client::open(home).await?.print(&ApiRequest::delete(format!("/users/{user}"))).await
    }
}
