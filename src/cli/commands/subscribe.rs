//! `abaci subscribe`

use abaci_events::{Priority, UserId};
use clap::{ArgGroup, ValueEnum};

use crate::{
    cli::{
        client::{ApiRequest, Client, segment},
        home::Home,
    },
    error::Result,
    output,
    service::NewSubscription,
};

#[derive(Clone, Copy, ValueEnum)]
enum PriorityName {
    Low,
    Normal,
    High,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what").args(["target", "list", "end"]).required(true)))]
#[command(group(ArgGroup::new("how").args(["types", "priority", "subsystems", "user"]).multiple(true).conflicts_with_all(["list", "end"])))]
pub struct Subscribe {
    /// One of the targets in the operator's settings
    target: Option<String>,
    /// A type of event, such as bug.opened or 'fix.*'; may be repeated [default: crashes, causes and fixes]
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Send only bugs of at least this priority
    #[arg(long)]
    priority: Option<PriorityName>,
    /// Words of a title in MAINTAINERS, or a path; may be repeated
    #[arg(long = "subsystem", value_name = "NAME")]
    subsystems: Vec<String>,
    /// Send what this user may see; for operators [default: you]
    #[arg(long)]
    user: Option<String>,
    /// List the subscriptions
    #[arg(long)]
    list: bool,
    /// End the subscription with this id
    #[arg(long, value_name = "ID")]
    end: Option<String>,
}

impl Subscribe {
    pub async fn run(self, home: &Home) -> Result<()> {
        let Self { types, subsystems, .. } = self;
        let priority = self.priority.map(|it| match it {
            PriorityName::Low => Priority::Low,
            PriorityName::Normal => Priority::Normal,
            PriorityName::High => Priority::High,
        });
        let language = output::chosen_locale();
        let client = match self.target {
            Some(_) => Client::open_or_create(home).await?,
            None => Client::open(home).await?,
        };
        let ask = match (self.target, self.end) {
            (Some(target), _) => {
                let user = self.user.map(UserId);
                ApiRequest::post(
                    "/subscriptions",
                    &NewSubscription { target, types, priority, subsystems, language, user },
                )
            }
            (_, Some(id)) => ApiRequest::delete(format!("/subscriptions/{}", segment(&id)?)),
            _ => ApiRequest::get("/subscriptions"),
        };
        client.print(&ask).await
    }
}
