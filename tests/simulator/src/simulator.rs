//! Runs the rules of all eight actors against the fake kernel in one loop, with a simulated clock.
//! It writes the events that a cluster would write, in a random order that a seed determines.

use std::collections::BTreeSet;

use abaci_events::ACTORS;
use abaci_rules::{AllRules, RULES_VERSION, TaskState};
use chrono::DateTime;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

/// The simulated clock starts on 2026-01-01.
const START_MS: i64 = 1_767_225_600_000;
const STEP_MS: i64 = 10;

pub struct Simulator {
    pub all_rules: AllRules,
    /// The events written so far. A caller may drain them.
    pub written: Vec<(Record, Sealed)>,
    open: BTreeSet<TaskId>,
    now_ms: i64,
    rng: StdRng,
}

/// A request to fuzz the commit that has this number.
pub fn request(tip: u32) -> Request {
    let goal = Goal::Fuzz { sentence: "test the made-up driver".into(), duration_secs: None };
    let (repo, upstream, config, options) = Default::default();
    Request { goal, repo, revision: Some(tip.to_string()), upstream, config, options }
}

/// A request for a verdict on the commits after [`SERIES_BASE`].
pub fn series_request() -> Request {
    let (mut request, source) =
        (request(TIP), SeriesSource::Commits { base: SERIES_BASE.to_string() });
    request.options.series = Some(SeriesRequest { source, pull_request: Some(1) });
    request
}

/// The origin of an event that no rule has decided.
pub fn origin(source: Source, task: TaskId, cause: Option<EventId>) -> Origin {
    let owner = UserId("user".into());
    Origin { source, task, owner, cause, basis: None, rules_version: RULES_VERSION }
}

impl Simulator {
    pub fn new(seed: u64) -> Self {
        let (all_rules, written, open) = Default::default();
        Self { all_rules, written, open, now_ms: START_MS, rng: StdRng::seed_from_u64(seed) }
    }

    fn ulid(&mut self) -> [u8; 16] {
        ((self.now_ms as u128) << 80 | self.rng.random::<u128>() >> 48).to_be_bytes()
    }

    pub fn ask(&mut self, request: Request) -> TaskId {
        let task = TaskId::from_bytes(self.ulid());
        self.act(task, Subject::task(task), &Event::TaskRequested { request });
        task
    }

    /// Appends an event as if a person had written it.
    pub fn act(&mut self, task: TaskId, subject: Subject, event: &Event) {
        self.append(origin(Source::Cli, task, None), subject, event);
    }

    fn append(&mut self, origin: Origin, subject: Subject, event: &Event) {
        self.now_ms += STEP_MS;
        let time = DateTime::from_timestamp_millis(self.now_ms).unwrap();
        let (stamp, shared_state) =
            ((EventId::from_bytes(self.ulid()), time), self.all_rules.shared_state());
        let sealed = Sealed::with_id_and_time(
            stamp,
            None,
            origin,
            subject.clone(),
            shared_state.head(&subject),
            event,
        );
        let record = Record::decode(Sequence(shared_state.position.0 + 1), &sealed.json).unwrap();
        self.open.insert(sealed.task);
        self.all_rules.evolve(&record);
        self.written.push((record, sealed));
    }

    /// Takes steps until nothing is due.
    pub fn finish(&mut self, fake: &FakeKernel) {
        while self.step(fake) {}
    }

    /// Makes one decision or runs one job. If there is neither, it waits for the next round.
    /// Returns false if nothing is left to do.
    pub fn step(&mut self, fake: &FakeKernel) -> bool {
        let shared_state = self.all_rules.shared_state();
        self.open.retain(|task| shared_state.task(*task).is_some_and(|it| !it.is_over()));
        let open = Vec::from_iter(self.open.iter().filter_map(|task| shared_state.task(*task)));
        // Each task has one slot per actor, and one more for its jobs. The first slot with work,
        // from a random start, is taken.
        let (row, places) = (ACTORS.len() + 1, open.len() * (ACTORS.len() + 1));
        let (first, choice) =
            (self.rng.random_range(0..places.max(1)), self.rng.random::<u16>().into());
        let due = (first..first + places).map(|at| at % places).find_map(|at| {
            match ACTORS.get(at % row) {
                Some(actor) => self.decision(open[at / row], *actor, choice),
                None => job(open[at / row], fake, choice),
            }
        });
        let Some(due) = due.or_else(|| {
            open.iter().filter_map(|task| round(task, self.now_ms)).min_by_key(|it| it.events[0].1)
        }) else {
            return false;
        };
        for (event, wait_ms) in due.events {
            self.now_ms += wait_ms;
            self.append(due.origin.clone(), due.subject.clone(), &event);
        }
        true
    }

    fn decision(&self, task: &TaskState, actor: Source, choice: usize) -> Option<Due> {
        let mut all = self.all_rules.decide(actor, task.id);
        let decision = all.swap_remove(choice.checked_rem(all.len())?);
        let origin = origin(actor, decision.task(task.id), Some(decision.cause));
        let origin = Origin { basis: Some(self.all_rules.shared_state().position), ..origin };
        Some(Due { origin, subject: decision.subject, events: vec![(decision.event, 0)] })
    }
}

struct Due {
    origin: Origin,
    subject: Subject,
    /// The events, each with the milliseconds that pass before it.
    events: Vec<(Event, i64)>,
}

fn job(task: &TaskState, fake: &FakeKernel, choice: usize) -> Option<Due> {
    let open = Vec::from_iter(task.open_jobs().filter(|(_, job)| task.wants(job)));
    let (job, state) = open[choice.checked_rem(open.len())?];
    let stage = state.work.stage();
    let mut events = vec![(Event::JobStarted { job, worker: "worker".into() }, 0)];
    events.extend(fake.perform(job, &state.work).into_iter().map(|event| (event, 0)));
    if let (Work::FuzzSlice(slice), Some(last)) = (&state.work, events.last_mut()) {
        last.1 = slice.duration_ms as i64;
    }
    let origin = origin(stage.actor(), task.id, Some(state.requested));
    Some(Due { origin, subject: Subject::job(stage, task.id, job), events })
}

fn round(task: &TaskState, now_ms: i64) -> Option<Due> {
    let (at_ms, number, cause) = task.next_round_timer()?;
    let events = vec![(Event::RoundDue { number }, (at_ms - now_ms).max(0))];
    Some(Due {
        origin: origin(Source::Intent, task.id, Some(cause)),
        subject: Subject::task(task.id),
        events,
    })
}
