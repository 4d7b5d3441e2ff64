//! Runs the real actors, event log and job queues with simulated builds and guests. The fault tests
//! and the benchmarks use this program.

mod ask;
mod history;
mod work;

use std::{path::PathBuf, time::Duration};

use abaci_log::{Access, Log, Server};
use abaci_simulator::FakeKernel;
use async_nats::jetstream::consumer::pull::OrderedConfig;
use clap::{Parser, Subcommand};
use futures::StreamExt;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Arguments {
    #[arg(long, env = "ABACI_NATS", default_value = "")]
    nats: String,
    /// The CA certificate that signed the NATS servers' certificates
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
    /// Run as a worker until killed
    Work(work::Work),
    /// Start tasks, and wait for them
    Ask(ask::Ask),
    /// Print an export that has at least this many events
    History { events: u64 },
    /// Read the whole event log without decoding it, as a baseline for benchmarks
    Drain,
}

/// In the simulated kernel, commit 40 introduces a bug and upstream commit 80 fixes it.
fn fake_kernel() -> FakeKernel {
    FakeKernel {
        cause: 40,
        fix: Some(80),
        tagged: vec![80],
        finds_only_real_crashes: true,
        ..FakeKernel::default()
    }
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
