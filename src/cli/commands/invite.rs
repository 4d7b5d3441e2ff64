//! `abaci invite`

use abaci_events::UserId;

use crate::{
    cli::{
        client::{Ask, Client},
        home::Home,
    },
    error::Result,
    server::Invited,
};

#[derive(clap::Args)]
pub struct Invite {
    /// A task or a bug
    id: String,
    /// Who may read and discuss it [default: list who may]
    user: Option<String>,
    /// Take the invitation back
    #[arg(long, requires = "user")]
    withdraw: bool,
}

impl Invite {
    pub async fn run(self, home: &Home) -> Result<()> {
        let client = Client::open(home).await?;
        let path = format!("{}/invitations", client.locate(&self.id).await?);
        let ask = match self.user.map(|user| Invited { user: UserId(user) }) {
            None => Ask::get(path),
            Some(invited) if self.withdraw => Ask::delete(path).query(invited),
            Some(invited) => Ask::post(path, &invited),
        };
        client.print(&ask).await
    }
}
