//! Tests the rules of all eight actors against a fake kernel history, with decisions and jobs in a
//! random order.

mod analysis;
mod attribution;
mod repair;
mod triage;

use abaci_events::{job::*, *};
use abaci_messages::{Locale, render_json};
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::*;
pub(crate) use abaci_simulator::*;

#[derive(Default)]
struct Simulation {
    fuzz: fuzz::Fuzz,
    shared_state: SharedState,
    triage: crate::triage::Triage,
    repair: crate::repair::Repair,
    registry: Registry,
    /// The simulated time in seconds. Only reproduction jobs take any time.
    clock: i64,
    /// For each reproduction that started while the task was fuzzing: the milliseconds spent by
    /// then on reproducing and on fuzzing.
    reproduction_starts: Vec<(u64, u64)>,
    /// The largest number of batches that one case has had running at once.
    max_pending_batches: usize,
    /// Until the log has this many events, they are written in format 1, as an earlier release
    /// wrote them.
    upgrade_at: u64,
}

/// The event with English sentences in place of its messages. A requested job gets the id and the
/// subject that follow from those.
fn in_format_1(task: TaskId, subject: &mut Subject, event: &Event) -> Event {
    let mut json = serde_json::json!(event);
    render_json(&mut json, Locale::En);
    let mut event = serde_json::from_value(json).unwrap();
    if let Event::JobRequested { job, work } = &mut event {
        *job = state::jobs::id_of(task, work);
        *subject = Subject::job(work.stage(), task, *job);
    }
    event
}

impl Simulation {
    fn append(&mut self, task: TaskId, mut subject: Subject, event: &Event) {
        let is_old = self.shared_state.position.0 < self.upgrade_at;
        let event = &if is_old { in_format_1(task, &mut subject, event) } else { event.clone() };
        let (source, owner) = (Source::Cli, UserId("user".into()));
        let origin =
            Origin { source, task, owner, cause: None, basis: None, rules_version: RULES_VERSION };
        let sealed = Sealed::new(origin, subject.clone(), self.shared_state.head(&subject), event);
        let mut record =
            Record::decode(Sequence(self.shared_state.position.0 + 1), &sealed.json).unwrap();
        if is_old {
            record.envelope.format_version = 1;
        }
        record.envelope.time =
            (std::time::UNIX_EPOCH + std::time::Duration::from_secs(self.clock as u64)).into();
        if let (Event::JobRequested { work: Work::Reproduce(_), .. }, Some(task)) =
            (event, self.shared_state.task(task))
        {
            self.reproduction_starts.extend(
                (!task.fuzzing_finished).then_some((task.reproducing_ms, task.stats.elapsed_ms)),
            );
        }
        self.registry.evolve(&record);
        self.shared_state.evolve(&record);
        let cases = self.shared_state.task(task).into_iter().flat_map(|task| &task.cases);
        self.max_pending_batches = cases
            .map(|case| case.bisection_runs.pending.len())
            .fold(self.max_pending_batches, usize::max);
        self.triage.evolve(&record);
        self.fuzz.evolve(&record);
        self.repair.evolve(&record);
    }

    /// Runs a task until nothing is due, cancelling it once the log has `cancel_at` events.
    fn run(&mut self, fake: &FakeKernel, seed: u64, cancel_at: u64) -> TaskState {
        let (id, mut rng) = (TaskId::derive(&[&seed.to_string()]), StdRng::seed_from_u64(seed));
        let goal = match fake.is_submitted {
            true => Goal::Analyse {
                log: fake_artifact(0),
                reproducer: Some(fake_artifact(0)),
                language: Language::C,
            },
            false => Goal::Fuzz { sentence: String::new(), duration_secs: None },
        };
        let (repo, revision, upstream, config, options) = Default::default();
        let request = Request { goal, repo, revision, upstream, config, options };
        self.append(id, Subject::task(id), &Event::TaskRequested { request });
        for site in (0..fake.sites).map(|it| SiteId::derive(&[&it.to_string()])) {
            self.append(
                id,
                Subject::worker(id, site),
                &Event::WorkerJoined { site, worker: String::new() },
            );
        }
        loop {
            let task = self.shared_state.task(id).unwrap();
            let decisions = [
                decide(&intent::Intent, task),
                decide(&build::Build::default(), task),
                decide(&self.fuzz, task),
                decide(&self.triage, task),
                decide(&bisect::Bisect, task),
                decide(&fixmatch::FixMatch, task),
                decide(&self.repair, task),
                decide(&notify::Notify, task),
            ];
            let mut due: Vec<_> =
                decisions.concat().into_iter().map(|it| (it.subject, vec![it.event])).collect();
            let open =
                task.jobs.iter().filter(|(_, job)| job.progress.is_open() && task.wants(job));
            due.extend(open.map(|(job, it)| {
                (Subject::job(it.work.stage(), id, *job), fake.perform(*job, &it.work))
            }));
            if self.shared_state.position.0 >= cancel_at && task.ending.is_none() {
                due = vec![(Subject::task(id), vec![Event::TaskCancelled {}])];
            }
            let Some((subject, events)) = due.choose(&mut rng) else { return task.clone() };
            for event in events {
                if let Event::JobFinished { job, outcome: Outcome::Reproduce(_) } = event {
                    self.append(
                        id,
                        subject.clone(),
                        &Event::JobStarted { job: *job, worker: String::new() },
                    );
                    self.clock += fake.reproducing_secs;
                }
                self.append(id, subject.clone(), event);
            }
        }
    }
}
