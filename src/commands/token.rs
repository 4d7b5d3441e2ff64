//! `abaci token`

use abaci_events::{Role, UserId};
use clap::{ArgGroup, ValueEnum};

use crate::{
    client::{Ask, Client, segment},
    desk::TokenWanted,
    error::Result,
    home::Home,
};

#[derive(Clone, Copy, ValueEnum)]
enum RoleName {
    User,
    Auditor,
    Operator,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what").args(["user", "list", "revoke"]).required(true)))]
pub struct Token {
    /// Whose new token to print
    user: Option<String>,
    /// Also give the user this role [default: the one they have, or user]
    #[arg(long, conflicts_with_all = ["list", "revoke"])]
    role: Option<RoleName>,
    /// List the tokens' ids
    #[arg(long)]
    list: bool,
    /// Revoke the token with this id
    #[arg(long, value_name = "ID")]
    revoke: Option<String>,
}

impl Token {
    pub async fn run(self, home: &Home) -> Result<()> {
        let role = self.role.map(|role| match role {
            RoleName::User => Role::User,
            RoleName::Auditor => Role::Auditor,
            RoleName::Operator => Role::Operator,
        });
        let ask = match (self.user, self.revoke) {
            (Some(user), _) => Ask::post("/tokens", &TokenWanted { user: UserId(user), role }),
            (_, Some(id)) => Ask::delete(format!("/tokens/{}", segment(&id)?)),
            _ => Ask::get("/tokens"),
        };
        Client::open(home).await?.print(&ask).await
    }
}
