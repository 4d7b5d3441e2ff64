//! A task's jobs, and how far each has got.

use abaci_events::{
    Event, EventId, Failure, JobId, Record, Sequence, TaskId,
    job::{HistoryCommit, Outcome, Work},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobState {
    pub work: Work,
    pub progress: Progress,
    pub history: Vec<HistoryCommit>,
    /// The job's latest event.
    pub latest: EventId,
    pub position: Sequence,
    /// From its last start to its latest event, by the clock of the worker that wrote both.
    pub elapsed_ms: u64,
    /// The last that took it.
    pub worker: Option<String>,
    /// When it was requested or last started, in milliseconds since 1970.
    pub started_ms: i64,
    /// The same, as a place in the log.
    pub started: Sequence,
    /// The event that asked for it.
    pub requested: EventId,
    /// Where it was requested or last retried, and how it has fared since.
    pub opened: Sequence,
    /// How many workers took it and never answered, with the one that has it.
    pub silences: u32,
    pub failures: u32,
    /// Why no worker is to take it.
    pub parked: Option<Failure>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    Queued,
    Running,
    Finished(Outcome),
    Failed(Failure),
    Abandoned,
}

impl Progress {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

/// A job's id comes from its content, so actors who want the same thing share one job.
pub(crate) fn id_of(task: TaskId, work: &Work) -> JobId {
    JobId::derive(&[&task.to_string(), &work.canonical()])
}

impl JobState {
    pub(crate) fn requested(record: &Record, work: &Work) -> Self {
        Self {
            work: work.clone(),
            progress: Progress::Queued,
            history: Vec::new(),
            latest: record.envelope.id,
            position: record.sequence,
            elapsed_ms: 0,
            worker: None,
            started_ms: record.envelope.time.timestamp_millis(),
            started: record.sequence,
            requested: record.envelope.id,
            opened: record.sequence,
            silences: 0,
            failures: 0,
            parked: None,
        }
    }

    /// The job that an event moves on, and to where.
    pub(crate) fn step(event: &Event) -> Option<(JobId, Progress)> {
        Some(match event {
            Event::JobStarted { job, .. } | Event::HistoryListed { job, .. } => {
                (*job, Progress::Running)
            }
            Event::JobFinished { job, outcome } => (*job, Progress::Finished(outcome.clone())),
            Event::JobFailed { job, failure } => (*job, Progress::Failed(failure.clone())),
            Event::JobReleased { job, .. }
            | Event::JobParked { job, .. }
            | Event::JobRetried { job } => (*job, Progress::Queued),
            Event::JobAbandoned { job } => (*job, Progress::Abandoned),
            _ => return None,
        })
    }

    pub(crate) fn evolve(&mut self, record: &Record, progress: Progress) {
        let now = record.envelope.time.timestamp_millis();
        match &record.event {
            // A second worker lists the history from its start.
            Some(Event::JobStarted { worker, .. }) => {
                (self.history, self.started_ms, self.started) = (Vec::new(), now, record.sequence);
                (self.worker, self.silences) = (Some(worker.clone()), self.silences + 1);
            }
            Some(Event::JobReleased { failure, .. }) => {
                self.silences = self.silences.saturating_sub(1);
                self.failures += u32::from(failure.is_some());
            }
            Some(Event::JobParked { failure, .. }) => self.parked = Some(failure.clone()),
            Some(Event::JobRetried { .. }) => {
                (self.opened, self.silences, self.failures, self.parked) =
                    (record.sequence, 0, 0, None);
            }
            Some(Event::HistoryListed { commits, .. }) => self.history.extend_from_slice(commits),
            _ => {}
        }
        self.elapsed_ms = now.saturating_sub(self.started_ms).max(0) as u64;
        (self.progress, self.latest, self.position) =
            (progress, record.envelope.id, record.sequence);
    }
}
