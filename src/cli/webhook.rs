//! Sends a command's cards to `--webhook`. The courier does that, as it does for a server.

use std::time::Duration;

use abaci_actors::{Courier, Mirror};
use abaci_clients::TargetSettings;
use abaci_events::{Channel, Receipt};
use abaci_log::Log;

use crate::{cli::follow, error::Result, output, render};

/// A command that has nothing else to do waits for so many attempts in a row that fail.
const ATTEMPTS: u32 = 3;
/// Nor does it wait longer than this for any one attempt.
const PATIENCE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(20);

pub struct Webhook {
    mirror: Mirror,
    channel: Channel,
}

impl Webhook {
    /// Gives the courier that is to run meanwhile. It also sends what earlier commands have left.
    pub async fn open(log: &Log, target: &TargetSettings) -> Result<(Self, Courier)> {
        let mirror = Mirror::open(log.clone(), Default::default()).await?;
        let targets = std::slice::from_ref(target);
        let courier = Courier::new(mirror.clone(), targets, None, String::new(), Duration::ZERO)?;
        Ok((Self { mirror, channel: Channel::Target(target.name.clone()) }, courier))
    }

    /// How many cards wait, how many attempts have failed in a row, and how the last one ended.
    fn queue(&self) -> (usize, u32, Option<Receipt>) {
        let live = self.mirror.read();
        let post = live.outbox.post(&self.channel);
        post.map_or((0, 0, None), |it| (it.waiting(), it.failures, it.last.clone()))
    }

    /// Waits while the receiver takes cards, and tells the user of those that it has not taken.
    pub async fn finish(&self) -> Result<()> {
        self.mirror.refresh().await?;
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
            if tokio::time::timeout(PATIENCE, changed).await.is_err() {
                return;
            }
            failed = if self.queue().1 > before.1 { self.queue().1 } else { 0 };
        }
    }
}
