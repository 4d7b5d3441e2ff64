//! All eight rules against a made-up kernel history, with decisions and jobs in a random order.

mod analysis;
mod attribution;
mod repair;
mod triage;

use abaci_events::{job::*, *};
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::*;
pub(crate) use abaci_simulator::*;

#[derive(Default)]
struct Simulation {
    fuzz: fuzz::Fuzz,
    board: Board,
    triage: crate::triage::Triage,
    repair: crate::repair::Repair,
    registry: Registry,
    /// In seconds. Only reproduction takes any.
    clock: i64,
    /// For each reproduction that began while the task fuzzed, the time that each had had by then.
    turns: Vec<(u64, u64)>,
    /// The most batches that one case has had under way at once.
    widest: usize,
}

impl Simulation {
    fn append(&mut self, task: TaskId, subject: Subject, event: &Event) {
        let (source, owner) = (Source::Cli, UserId("user".into()));
        let origin =
            Origin { source, task, owner, cause: None, basis: None, rules_version: RULES_VERSION };
        let sealed = Sealed::new(origin, subject.clone(), self.board.head(&subject), event);
        let mut record = Record::decode(Sequence(self.board.position.0 + 1), &sealed.json).unwrap();
        record.envelope.time =
            (std::time::UNIX_EPOCH + std::time::Duration::from_secs(self.clock as u64)).into();
        if let (Event::JobRequested { work: Work::Reproduce(_), .. }, Some(task)) =
            (event, self.board.task(task))
        {
            self.turns.extend(
                (!task.fuzzing_finished).then_some((task.reproducing_ms, task.stats.elapsed_ms)),
            );
        }
        self.registry.evolve(&record);
        self.board.evolve(&record);
        let cases = self.board.task(task).into_iter().flat_map(|task| &task.cases);
        self.widest = cases.map(|case| case.notebook.pending.len()).fold(self.widest, usize::max);
        self.triage.evolve(&record);
        self.fuzz.evolve(&record);
        self.repair.evolve(&record);
    }

    /// Runs a task until nothing is due, cancelling it once the log has `cancel_at` events.
    fn run(&mut self, world: &World, seed: u64, cancel_at: u64) -> TaskState {
        let (id, mut rng) = (TaskId::derive(&[&seed.to_string()]), StdRng::seed_from_u64(seed));
        let goal = match world.is_submitted {
            true => {
                Goal::Analyse { log: token(0), reproducer: Some(token(0)), language: Language::C }
            }
            false => Goal::Fuzz { sentence: String::new(), duration_secs: None },
        };
        let (repo, revision, upstream, config, options) = Default::default();
        let request = Request { goal, repo, revision, upstream, config, options };
        self.append(id, Subject::task(id), &Event::TaskRequested { request });
        for site in (0..world.sites).map(|it| SiteId::derive(&[&it.to_string()])) {
            self.append(
                id,
                Subject::worker(id, site),
                &Event::WorkerJoined { site, worker: String::new() },
            );
        }
        loop {
            let task = self.board.task(id).unwrap();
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
                (Subject::job(it.work.stage(), id, *job), world.perform(*job, &it.work))
            }));
            if self.board.position.0 >= cancel_at && task.ending.is_none() {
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
                    self.clock += world.reproducing_secs;
                }
                self.append(id, subject.clone(), event);
            }
        }
    }
}
