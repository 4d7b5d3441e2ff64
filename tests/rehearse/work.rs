//! The `work` command: a worker whose job results come from the simulator.

use std::{path::PathBuf, sync::Arc, time::Duration};

use abaci_actors::Host;
use abaci_events::{Event, Source};
use abaci_log::Log;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Result, fake_kernel};

#[derive(clap::Args)]
pub struct Work {
    #[arg(required = true, value_parser = actor)]
    actors: Vec<Source>,
    /// How long each job takes, in milliseconds
    #[arg(long, default_value_t = 0)]
    job_ms: u64,
    #[arg(long)]
    slots: Option<usize>,
}

fn actor(name: &str) -> serde_json::Result<Source> {
    serde_json::from_value(format!("/abaci/{name}").into())
}

impl Work {
    pub async fn run(&self, log: Log, cache: PathBuf) -> Result {
        let (mut host, fake_kernel, wait) =
            (Host::new(cache), fake_kernel(), Duration::from_millis(self.job_ms));
        host.worker.slots = self.slots;
        host.job_stub = Some(Arc::new(move |job, work| {
            std::thread::sleep(wait);
            let mut events = fake_kernel.perform(job, work);
            let Some(Event::JobFinished { outcome, .. }) = events.pop() else { unreachable!() };
            (events, outcome)
        }));
        let mut interrupt = signal(SignalKind::interrupt())?;
        let supervisor = abaci_actors::start_for_all_tasks(log, host, &self.actors).await?;
        println!("ready");
        interrupt.recv().await;
        supervisor.stop().await;
        Ok(())
    }
}
