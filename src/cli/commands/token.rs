//! `abaci token`

use abaci_events::{Role, UserId};
use clap::{ArgGroup, ValueEnum};

use crate::{
    cli::{
        client::{ApiRequest, Client, segment},
        home::Home,
    },
    error::Result,
    output, render,
    service::{NewToken, TokenIssued},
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
    /// Also give the user this role, for all their tokens and in chat [default: the one they have, or user]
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
            (Some(user), _) => return issue(home, NewToken { user: UserId(user), role }).await,
            (_, Some(id)) => ApiRequest::delete(format!("/tokens/{}", segment(&id)?)),
            _ => ApiRequest::get("/tokens"),
        };
        Client::open(home).await?.print(&ask).await
    }
}

async fn issue(home: &Home, wanted: NewToken) -> Result<()> {
    let client = Client::open_or_create(home).await?;
    let issued: TokenIssued = client.json(&ApiRequest::post("/tokens", &wanted)).await?;
    if let Some(previous) = issued.previous_role {
        output::note(&format!(
            "The role of {} has changed from {} to {}. That also holds in chat, and for the {} that they had.",
            issued.user,
            render::json_name(previous),
            render::json_name(issued.role),
            render::count(issued.other_tokens, "token")
        ));
    }
    home.format.print(&issued, || issued.token.clone())
}
