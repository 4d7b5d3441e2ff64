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
    /// The commits that the job listed. Only logs of rules before version 8 have any.
    pub history: Vec<HistoryCommit>,
    /// The job's latest event.
    pub latest: EventId,
    pub position: Sequence,
    /// The time from the job's last start to its latest event, by the clock of the worker that
    /// wrote both.
    pub elapsed_ms: u64,
    /// The last worker that took the job.
    pub worker: Option<String>,
    /// When the job was requested or last started, in milliseconds since 1970.
    pub started_ms: i64,
    /// The sequence number at which the job was requested or last started.
    pub started: Sequence,
    /// The event that requested the job.
    pub requested: EventId,
    /// The sequence number at which the job was requested or last retried. The two counts below
    /// start from there.
    pub opened: Sequence,
    /// How many workers took the job and never reported back, including the worker that has it now.
    pub unanswered_starts: u32,
    pub failures: u32,
    /// The failure for which the job is parked. No worker takes a parked job.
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

/// A job's id is derived from its content, so actors that want the same work share one job.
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
            unanswered_starts: 0,
            failures: 0,
            parked: None,
        }
    }

    /// The job that an event is about, and the job's progress after that event.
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
            // A new worker lists the commits again from the start, so drop any partial history.
            Some(Event::JobStarted { worker, .. }) => {
                (self.history, self.started_ms, self.started) = (Vec::new(), now, record.sequence);
                (self.worker, self.unanswered_starts) =
                    (Some(worker.clone()), self.unanswered_starts + 1);
            }
            Some(Event::JobReleased { failure, .. }) => {
                self.unanswered_starts = self.unanswered_starts.saturating_sub(1);
                self.failures += u32::from(failure.is_some());
            }
            Some(Event::JobParked { failure, .. }) => self.parked = Some(failure.clone()),
            Some(Event::JobRetried { .. }) => {
                (self.opened, self.unanswered_starts, self.failures, self.parked) =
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
