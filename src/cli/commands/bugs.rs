//! `abaci bugs`

use abaci_events::Priority;
use abaci_replay::{Bug, BugStatus};
use serde::Serialize;

use crate::{
    cli::{client::Client, home::Home, remote, request::by_json_name},
    error::Result,
    render,
    service::BugQuery,
};

#[derive(clap::Args)]
pub struct Bugs {
    /// Words of a title, a function, a file, or the hash of a cause or a fix
    words: Vec<String>,
    /// Only bugs with this status, such as reproduced or fix_verified
    #[arg(long, value_parser = by_json_name::<BugStatus>)]
    status: Option<BugStatus>,
    /// Only bugs with this priority: low, normal or high
    #[arg(long, value_parser = by_json_name::<Priority>)]
    priority: Option<Priority>,
    /// Words of a title in MAINTAINERS, or a path
    #[arg(long, value_name = "NAME")]
    subsystem: Option<String>,
}

#[derive(Serialize)]
struct Listed<'a> {
    bugs: &'a [Bug],
}

impl Bugs {
    pub async fn run(self, home: &Home) -> Result<()> {
        let Self { words, status, priority, subsystem } = self;
        let q = Some(words.join(" ")).filter(|it| !it.is_empty());
        let query = BugQuery { q, status, priority, subsystem, ..BugQuery::default() };
        if home.server.is_some() {
            return remote::list(&Client::open(home).await?, "bugs", &query).await;
        }
        let connection = home.connect().await?;
        let mut bugs = connection.state().await?.bugs();
        bugs.retain(|bug| query.matches(bug));
        connection.save(bugs.iter().flat_map(Bug::files)).await?;
        home.format.print(&Listed { bugs: &bugs }, || render::bug_list(&bugs))
    }
}
