//! `abaci events`

use abaci_events::{ActorName, Record};
use futures::{StreamExt, TryStreamExt};

use crate::{
    cli::{client::Client, follow, home::Home, remote, request::by_json_name},
    error::Result,
    output,
    service::{EventQuery, Order},
};

#[derive(clap::Args)]
pub struct Events {
    /// Wait for new events until interrupted
    #[arg(long)]
    follow: bool,
    /// Print the newest event first
    #[arg(long, conflicts_with = "follow")]
    newest_first: bool,
    /// Only the events of this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only the events of this bug
    #[arg(long, value_name = "ID")]
    bug: Option<String>,
    /// Only events of this type, such as bug.opened or 'job.*'
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only the events that this actor wrote
    #[arg(long, value_parser = by_json_name::<ActorName>)]
    actor: Option<ActorName>,
    /// Only what this person did
    #[arg(long, value_name = "USER")]
    person: Option<String>,
    /// Print the events that led to this event, the nearest first
    #[arg(long, value_name = "EVENT", conflicts_with_all = ["follow", "newest_first", "task", "bug", "kind", "actor", "person"])]
    causes: Option<String>,
}

impl Events {
    pub async fn run(self, home: &Home) -> Result<()> {
        let Self { task, bug, kind, actor, person, .. } = self;
        let order = self.newest_first.then_some(Order::Newest);
        let filter = EventQuery { task, bug, kind, actor, person, order, ..EventQuery::default() };
        if let Some(event) = &self.causes {
            return remote::causes(&Client::open(home).await?, event).await;
        } else if home.server.is_some() || filter != EventQuery::default() {
            return remote::events(&Client::open(home).await?, filter, self.follow).await;
        }
        if self.follow && !home.has_log() {
            output::note(&format!("Waiting for a log in {}", home.root.display()));
            while !home.has_log() {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
        let connection = home.connect().await?;
        let mut entries = match self.follow {
            true => connection.log.follow().await?.take_until(follow::interruption()).boxed(),
            false => connection.log.read().await?,
        };
        while let Some(entry) = entries.try_next().await? {
            match entry.record().and_then(|_| Record::line(entry.sequence, &entry.json)) {
                Ok(line) => output::event_line(&line)?,
                Err(why) => output::skipped(&entry, &why),
            }
        }
        Ok(())
    }
}
