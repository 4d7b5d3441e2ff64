//! What a user sees on standard error while a task runs.

use std::time::{Duration, Instant};

use abaci_events::{
    Event, Record, TargetCoverage, TaskId,
    job::{Described, Fuzzed, Outcome},
};
use abaci_replay::State;
use abaci_rules::{Progress as JobProgress, TaskState};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{output, render};

/// Without a terminal, a line is printed this often, and sooner when the work changes.
const QUIET_PERIOD: Duration = Duration::from_secs(30);
const BUSY_PERIOD: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    started: Instant,
    /// The last line that was printed without a terminal, and when.
    last: Option<(String, Instant)>,
    has_told_reach: bool,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}");
        let bar = ProgressBar::new_spinner()
            .with_style(style.unwrap_or(ProgressStyle::default_spinner()));
        Self { bar, started: Instant::now(), last: None, has_told_reach: false }
    }

    /// Shows an event of the task or of one of its rounds, if people care about it.
    pub fn tell(&mut self, record: &Record, task: TaskId) {
        let is_rounds = record.envelope.task != task;
        let text = match &record.event {
            Some(Event::CardIssued { card }) => render::card(card, output::locale()),
            Some(Event::BugOpened { bug, regression_of: Some(old), .. }) => {
                format!("Bug {bug} is a regression of {old}")
            }
            Some(Event::BugFixed { bug, commit: Some(commit) }) => {
                format!("Bug {bug} is fixed, by {}", commit.short())
            }
            Some(Event::FetchProgressed { percent, attempt, .. }) => {
                render::fetch_progress(*percent, *attempt)
            }
            Some(Event::CommitNarrowed { bug, narrowing }) => format!("Bug {bug}: {narrowing}"),
            Some(Event::JobParked { failure, .. }) => {
                format!("warning: a job is parked, because {failure}")
            }
            Some(Event::TaskFailed { failure }) if is_rounds => {
                format!(
                    "warning: a round failed, and the next will try again: {failure}; {}",
                    failure.cure
                )
            }
            Some(Event::RoundScheduled { number, at }) if *at > record.envelope.time => {
                format!("Round {number} starts at {}", render::time(*at))
            }
            Some(Event::BugMerged { bug, into, judgement }) => {
                format!("Bug {bug} is merged into {into}: {}", judgement.reason)
            }
            Some(Event::BugSplit { bug, split }) => {
                format!("Bug {} is split from {bug}: {}", split.into, split.judgement.reason)
            }
            Some(Event::PatchTried { bug, attempt }) => match attempt.failures().next() {
                Some(check) => format!("Bug {bug}, {}: {check}", attempt.name),
                None => return,
            },
            Some(Event::BugTriedOnBase { bug, on_base }) => {
                format!("Bug {bug}: {}", output::sentence(&on_base.text()))
            }
            Some(Event::BugUnreproduced { bug, reason }) => {
                format!("Bug {bug} has no reproducer: {reason}")
            }
            Some(Event::JobFinished { outcome, .. }) if let Some(reach) = reach(outcome) => {
                if std::mem::replace(&mut self.has_told_reach, true) {
                    return;
                }
                let obstacles =
                    reach.obstacles.iter().map(|it| ("Out of reach", Some(it.to_string())));
                render::block(
                    "After the first slice of fuzzing".into(),
                    render::coverage_facts(reach).into_iter().chain(obstacles),
                )
            }
            Some(Event::JobFinished { outcome, .. }) if !is_rounds => {
                let lines = dropped(outcome).map(|line| format!("Kconfig dropped {line}"));
                let notes = abaci_replay::note(outcome).map(|note| format!("Note: {note}"));
                lines.chain(notes).collect::<Vec<_>>().join("\n")
            }
            _ => return,
        };
        if text.is_empty() {
            return;
        }
        self.bar.suspend(|| output::note(&text));
    }

    pub fn warn(&self, text: &abaci_messages::Text) {
        self.bar.suspend(|| output::note(&format!("warning: {}", output::sentence(text))));
    }

    pub fn show(&mut self, state: &State, task: TaskId) {
        let Some(task) = state.shared_state().task(task).filter(|task| task.ending.is_none())
        else {
            return;
        };
        let parts = [task]
            .into_iter()
            .chain(task.rounds.open.iter().filter_map(|it| state.shared_state().task(*it)));
        let task = parts.clone().last().unwrap_or(task);
        let running = parts
            .flat_map(TaskState::open_jobs)
            .map(|(_, job)| job)
            .filter(|job| matches!(job.progress, JobProgress::Running));
        let mut doing: Vec<String> =
            running.map(|job| output::sentence(&render::activity(&job.work))).collect();
        doing.sort();
        let mut line = if doing.is_empty() { "waiting".into() } else { doing.join(", ") };
        if task.stats.executions > 0 {
            let (runs, blocks, bugs) = (task.stats.executions, task.stats.blocks, task.cases.len());
            line = format!(
                "{runs} executions, {blocks} blocks, {} | {line}",
                render::count(bugs, "bug")
            );
        }
        if let Some(round) = task.round() {
            line = format!("round {}: {line}", round.number);
        }
        let seconds = self.started.elapsed().as_secs();
        let stamped = format!("[{:02}:{:02}] {line}", seconds / 60, seconds % 60);
        let is_due = self.last.as_ref().is_none_or(|(last, when)| {
            when.elapsed() >= if *last == line { QUIET_PERIOD } else { BUSY_PERIOD }
        });
        if !self.bar.is_hidden() {
            self.bar.set_message(stamped);
        } else if is_due && !doing.is_empty() {
            output::note(&stamped);
            self.last = Some((line, Instant::now()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn reach(outcome: &Outcome) -> Option<&TargetCoverage> {
    let (_, fuzzed) = outcome.fuzzed()?;
    if let Fuzzed::Slice { reach, .. } = fuzzed { reach.as_ref() } else { None }
}

fn dropped(outcome: &Outcome) -> impl Iterator<Item = String> {
    let described =
        if let Outcome::Describe(described) = outcome { Some(&**described) } else { None };
    render::dropped_options(match described {
        Some(Described::Syzlang { target, .. }) => &target.dropped,
        _ => &[],
    })
}
