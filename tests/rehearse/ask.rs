//! The `ask` command: a simulated user who keeps a fixed number of tasks open.

use std::collections::BTreeSet;

use abaci_events::{Event, Sealed, Source, Subject, TaskId};
use abaci_log::Log;
use abaci_rules::SharedState;
use abaci_simulator::{origin, request};
use futures::StreamExt;

use crate::Result;

#[derive(clap::Args)]
pub struct Ask {
    /// The simulator's numbers of the commits to test, used in rotation
    #[arg(required = true)]
    tips: Vec<u32>,
    /// How many tasks to start [default: keep starting them until standard input ends]
    #[arg(long)]
    tasks: Option<usize>,
    #[arg(long, default_value_t = 1)]
    at_once: usize,
}

impl Ask {
    pub async fn run(&self, log: Log) -> Result {
        let input = std::thread::spawn(|| std::io::read_to_string(std::io::stdin()));
        let mut tips = self.tips.iter().cycle().take(self.tasks.unwrap_or(usize::MAX));
        let mut entries = log.follow_after(log.end().await?);
        let (mut shared_state, mut open) = (SharedState::default(), BTreeSet::new());
        loop {
            let wants = open.len() < self.at_once && (self.tasks.is_some() || !input.is_finished());
            if let Some(tip) = wants.then(|| tips.next()).flatten() {
                let (task, event) =
                    (TaskId::generate(), Event::TaskRequested { request: request(*tip) });
                let sealed =
                    Sealed::new(origin(Source::Cli, task, None), Subject::task(task), None, &event);
                while log.append(&sealed).await.is_err() {}
                open.insert(task);
            } else if open.is_empty() {
                return Ok(());
            } else if let Some(Ok(entry)) = entries.next().await {
                shared_state.evolve_for_rules(&entry.record()?);
                open.retain(|task| !shared_state.task(*task).is_some_and(|it| it.is_over()));
            }
        }
    }
}
