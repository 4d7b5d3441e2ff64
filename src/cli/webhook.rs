//! Sends a command's cards to `--webhook`, by the same delivery loop that a server uses.

use std::time::Duration;

use abaci_actors::{LogFollower, OutboxSender};
use abaci_clients::TargetSettings;
use abaci_events::{Channel, Receipt};
use abaci_log::Log;

use crate::{cli::follow, error::Result, output, render};

/// A command that is otherwise done stops waiting after this many attempts in a row have failed.
const ATTEMPTS: u32 = 3;
/// A command also stops waiting if one attempt takes longer than this.
const TIMEOUT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(20);

pub struct Webhook {
    follower: LogFollower,
    channel: Channel,
}

impl Webhook {
    /// Also returns the delivery loop, which the caller must run. That loop sends the cards that
    /// earlier commands left, too.
    pub async fn open(log: &Log, target: &TargetSettings) -> Result<(Self, OutboxSender)> {
        let follower = LogFollower::open(log.clone(), Default::default()).await?;
        let targets = std::slice::from_ref(target);
        let sender =
            OutboxSender::new(follower.clone(), targets, None, String::new(), Duration::ZERO)?;
        Ok((Self { follower, channel: Channel::Target(target.name.clone()) }, sender))
    }

    /// How many cards wait, how many attempts have failed in a row, and how the last one ended.
    fn queue(&self) -> (usize, u32, Option<Receipt>) {
        let live = self.follower.read();
        let post = live.outbox.queue(&self.channel);
        post.map_or((0, 0, None), |it| (it.waiting(), it.failures, it.last.clone()))
    }

    /// Waits while the receiver takes cards, and tells the user of those that it has not taken.
    pub async fn finish(&self) -> Result<()> {
        self.follower.refresh().await?;
        tokio::select! {
            () = self.wait() => {}
            () = follow::interruption() => {}
        }
        if let (waiting @ 1.., _, last) = self.queue() {
            let why = last.map_or(String::new(), |it| format!(" ({})", render::receipt(&it)));
            output::note(&format!(
                "warning: the webhook has not taken {}{why}. The next command or server that runs with \
                 the same --webhook sends them, for up to 7 days.",
                render::count(waiting, "card")
            ));
        }
        Ok(())
    }

    async fn wait(&self) {
        let mut failed = 0;
        while let before @ (1.., ..) = self.queue()
            && failed < ATTEMPTS
        {
            let changed = async {
                while self.queue() == before {
                    tokio::time::sleep(TICK).await;
                }
            };
            if tokio::time::timeout(TIMEOUT, changed).await.is_err() {
                return;
            }
            failed = if self.queue().1 > before.1 { self.queue().1 } else { 0 };
        }
    }
}
