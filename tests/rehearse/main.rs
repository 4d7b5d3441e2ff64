//! Runs the real actors, log and queues with made-up builds and guests, for fault tests and benchmarks.

mod asking;
mod history;
mod working;

use std::{path::PathBuf, time::Duration};

use abaci_log::{Access, Log, Server};
use abaci_simulator::World;
use async_nats::jetstream::consumer::pull::OrderedConfig;
use clap::{Parser, Subcommand};
use futures::StreamExt;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Arguments {
    #[arg(long, env = "ABACI_NATS", default_value = "")]
    nats: String,
    /// What signed the servers' certificates
    #[arg(long)]
    ca: Option<PathBuf>,
    #[arg(long, env = "ABACI_HOME", default_value = ".")]
    home: PathBuf,
    #[arg(long, default_value_t = 15)]
    lease_secs: u64,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Be a worker until killed
    Work(working::Work),
    /// Start tasks, and wait for them
    Ask(asking::Ask),
    /// Print an export of at least so many events
    History { events: u64 },
    /// Read the log, and decode nothing
    Drain,
}

/// Commit 40 brings a defect, and upstream's 80 mends it.
fn world() -> World {
    World { cause: 40, fix: Some(80), tagged: vec![80], is_faithful: true, ..World::default() }
}

impl Arguments {
    async fn log(&self) -> Result<Log> {
        let mut access = Access::default();
        access.ca.clone_from(&self.ca);
        let log =
            Log::open(&Server::at(&self.nats)?.with_access(access), self.home.join("artifacts"))
                .await?;
        Ok(log
            .with_lease(Duration::from_secs(self.lease_secs))
            .with_snapshots(self.home.join("snapshots")))
    }

    async fn drain(&self) -> Result {
        let stream = async_nats::jetstream::new(async_nats::connect(&self.nats).await?)
            .get_stream("ABACI")
            .await?;
        let consumer = stream.create_consumer(OrderedConfig::default()).await?;
        consumer.messages().await?.take(stream.cached_info().state.messages as usize).count().await;
        Ok(())
    }
}

#[actix::main]
async fn main() -> Result {
    let (arguments, filter) =
        (Arguments::parse(), tracing_subscriber::EnvFilter::from_env("ABACI_LOG"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    match &arguments.command {
        Command::Work(work) => work.run(arguments.log().await?, arguments.home.clone()).await,
        Command::Ask(ask) => ask.run(arguments.log().await?).await,
        Command::History { events } => history::print(*events),
        Command::Drain => arguments.drain().await,
    }
}
