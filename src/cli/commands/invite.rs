//! `abaci invite`

use abaci_events::UserId;

use crate::{
    cli::{
        client::{ApiRequest, Client},
        home::Home,
    },
    error::Result,
    server::NewInvitation,
};

#[derive(clap::Args)]
pub struct Invite {
    /// A task or a bug
    id: String,
    /// Who may read and discuss it [default: list who may]
    user: Option<String>,
    /// Withdraw the invitation
    #[arg(long, requires = "user")]
    withdraw: bool,
}

impl Invite {
    pub async fn run(self, home: &Home) -> Result<()> {
        let client = Client::open(home).await?;
        let path = format!("{}/invitations", client.locate(&self.id).await?);
        let ask = match self.user.map(|user| NewInvitation { user: UserId(user) }) {
            None => ApiRequest::get(path),
            Some(invited) if self.withdraw => ApiRequest::delete(path).query(invited),
            Some(invited) => ApiRequest::post(path, &invited),
        };
        client.print(&ask).await
    }
}
