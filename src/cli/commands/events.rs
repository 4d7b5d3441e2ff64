//! `abaci events`

use abaci_events::Record;
use futures::{StreamExt, TryStreamExt};

use crate::{
    cli::{client::Client, follow, home::Home, remote},
    error::Result,
    output,
};

#[derive(clap::Args)]
pub struct Events {
    /// Wait for new events until interrupted
    #[arg(long)]
    follow: bool,
}

impl Events {
    pub async fn run(self, home: &Home) -> Result<()> {
        if home.server.is_some() {
            return remote::events(&Client::open(home).await?, self.follow).await;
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
