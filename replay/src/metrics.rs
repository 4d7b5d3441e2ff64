//! Running totals for monitoring. They come from the log, so every server reports the same figures.

use std::collections::BTreeMap;

use abaci_events::{Engine, Event, JobId, Record, Stage};
use abaci_rules::TaskState;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Metrics {
    pub job_times: BTreeMap<Stage, JobTimes>,
    /// Programs run by each engine. Slices that were lost and run again count too, so the total
    /// never falls.
    pub executions: BTreeMap<Engine, u64>,
    pub tokens: u64,
    pub crashes: u64,
    /// For each running slice of fuzzing, the executions that it last reported.
    counted: BTreeMap<JobId, u64>,
}

/// A histogram of how long finished jobs took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobTimes {
    /// The number of jobs in each bucket of `BOUNDS_MS`. The extra last bucket has the longer jobs.
    pub counts: [u64; JobTimes::BOUNDS_MS.len() + 1],
    pub total_ms: u64,
}

impl JobTimes {
    pub const BOUNDS_MS: [u64; 9] =
        [100, 1000, 5000, 15_000, 60_000, 180_000, 600_000, 1_800_000, 7_200_000];
}

impl Metrics {
    /// `task` must already have folded `record`.
    pub(crate) fn evolve(&mut self, task: &TaskState, record: &Record) {
        match &record.event {
            Some(Event::ModelExchanged { exchange, .. }) => {
                self.tokens = self.tokens.saturating_add(exchange.tokens)
            }
            Some(Event::CrashObserved { .. }) => self.crashes += 1,
            Some(Event::FuzzProgressed { stats, engine }) => {
                let Some(job) = record.envelope.subject.as_job() else { return };
                let before = self.counted.insert(job, stats.executions);
                let before = before
                    .or_else(|| Some(task.jobs.get(&job)?.work.so_far()?.executions))
                    .unwrap_or(0);
                *self.executions.entry(*engine).or_default() +=
                    stats.executions.saturating_sub(before);
            }
            Some(Event::JobFinished { job, .. }) => {
                self.counted.remove(job);
                let Some(job) = task.jobs.get(job) else { return };
                let times = self.job_times.entry(job.work.stage()).or_default();
                times.counts
                    [JobTimes::BOUNDS_MS.partition_point(|bound| *bound < job.elapsed_ms)] += 1;
                times.total_ms += job.elapsed_ms;
            }
            Some(
                Event::JobStarted { job, .. }
                | Event::JobFailed { job, .. }
                | Event::JobAbandoned { job },
            ) => drop(self.counted.remove(job)),
            _ => {}
        }
    }
}
