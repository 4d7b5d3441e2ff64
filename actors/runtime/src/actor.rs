//! The loop that every actor runs: apply events to its state, decide, and append the decisions.
//!
//! Starting and recovering work the same way. An actor replays the log from its snapshot or from
//! the first event. It decides nothing until it has read every event that existed when it started,
//! and every event that it has written since.

use std::{collections::BTreeSet, time::Duration};

use abaci_events::{
    Event, Head, JobId, Origin, Record, Sealed, Sequence, Stage, Subject, TaskId, UserId, job::Work,
};
use abaci_log::{Appended, Entry, Snapshot};
use abaci_rules::{Decision, JobState, RULES_VERSION, Rules, SharedState, TaskState, decide};
use actix::{ActorContext as _, prelude::*};
use tokio::sync::watch;

use crate::{
    Effect, JobRunner,
    context::ActorContext,
    log_feed::{Feed, FeedItem},
    open_jobs::OpenJobs,
};

/// How often an actor checks its timers, and whether a snapshot is due.
const TICK: Duration = Duration::from_millis(250);

pub(crate) struct Runtime<J: JobRunner> {
    context: ActorContext,
    runner: J,
    shared_state: SharedState,
    rules: J::Rules,
    snapshot: Snapshot,
    last: Option<Entry>,
    /// The sequence of the last entry that has been applied.
    position: watch::Sender<Sequence>,
    /// The sequence that `position` must reach before the next decision.
    horizon: Sequence,
    is_appending: bool,
    open_jobs: watch::Sender<OpenJobs>,
    /// The tasks that may have a decision due.
    awake: BTreeSet<TaskId>,
}

/// The parts of an actor's state that its workers watch.
#[derive(Clone)]
pub(crate) struct ActorView {
    /// The sequence of the last entry that the actor has applied.
    pub(crate) position: watch::Receiver<Sequence>,
    pub(crate) open_jobs: watch::Receiver<OpenJobs>,
}

/// A worker that has pulled a job asks its actor whether the job is still to be done.
#[derive(Message)]
#[rtype(result = "Option<OpenJob>")]
pub(crate) struct LookUpJob(pub(crate) TaskId, pub(crate) JobId);

/// A job that is open, and that its task still wants.
pub(crate) struct OpenJob {
    pub(crate) job: JobState,
    pub(crate) owner: UserId,
    pub(crate) head: Head,
    /// Whether the job's task is a round of a campaign that follows a branch.
    pub(crate) is_in_round: bool,
}

/// A worker that has started a job asks its actor for the function that does the job.
#[derive(Message)]
#[rtype(result = "Option<Effect>")]
pub(crate) struct Prepare(pub(crate) TaskId, pub(crate) Work);

impl<J: JobRunner> Runtime<J> {
    pub(crate) async fn start(
        context: ActorContext,
        runner: J,
        feed: &mut Feed,
        horizon: Sequence,
    ) -> (Addr<Self>, ActorView) {
        let (snapshot, saved) = context.log.snapshot(J::Rules::ACTOR.name()).await;
        let (shared_state, rules): (SharedState, J::Rules) = saved.unwrap_or_default();
        let (position, open_jobs) =
            (watch::Sender::new(snapshot.position()), watch::Sender::default());
        let view = ActorView { position: position.subscribe(), open_jobs: open_jobs.subscribe() };
        let actor = Self::create(|ctx| {
            ctx.add_stream(feed.after(snapshot.position()));
            ctx.run_interval(TICK, Self::tick);
            let open = Vec::from_iter(
                shared_state.tasks().filter(|task| !task.is_over()).map(|task| task.id),
            );
            let (last, is_appending, awake) = Default::default();
            let mut actor = Self {
                context,
                runner,
                shared_state,
                rules,
                snapshot,
                last,
                position,
                horizon,
                is_appending,
                open_jobs,
                awake,
            };
            open.into_iter().for_each(|task| actor.wake(task));
            actor
        });
        (actor, view)
    }

    fn apply(&mut self, record: &Record) {
        self.shared_state.evolve_for_rules(record);
        self.rules.evolve(record);
        if let Some(Event::JobStarted { job, .. }) = record.event {
            self.context.cancels.note_start(job, record.sequence);
        }
        // Tasks share bugs, so a bug event wakes every open task. Any event wakes its own task,
        // that task's parent if it is a round, and its open rounds. No other task can be affected.
        if record.envelope.subject.as_bug().is_some() {
            self.awake.extend(&self.open_jobs.borrow().tasks);
        }
        let Some(task) = self.shared_state.task(record.envelope.task) else { return };
        for task in BTreeSet::from_iter(
            [task.id, task.parent_or_own_id()].iter().chain(&task.rounds.open).copied(),
        ) {
            self.wake(task);
        }
    }

    fn wake(&mut self, task: TaskId) {
        let Some(task) = self.shared_state.task(task).filter(|it| self.context.serves(it)) else {
            return;
        };
        self.awake.insert(task.id);
        if task.ending.is_some() {
            // A worker may hold a job whose request this actor has not read yet. Such a job is not
            // cancelled unless the task is over, because the worker looks it up before starting it.
            let is_wanted = |id| task.jobs.get(&id).map_or(!task.is_over(), |job| task.wants(job));
            self.context.cancels.end_task(task.id, is_wanted);
        }
        // Only servers leave jobs to a worker with a warm cache. A command has no other workers.
        let has_other_workers = self.context.is_server();
        let cache_marker =
            || self.runner.cache_marker(&self.rules, task).filter(|_| has_other_workers);
        self.open_jobs
            .send_if_modified(|open_jobs| open_jobs.update(task, J::stages(), cache_marker));
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        let open_jobs = self.open_jobs.borrow();
        let is_due = |task: &&TaskId| {
            self.shared_state.task(**task).is_some_and(|it| Self::timer_event(it).is_some())
        };
        self.awake.extend(open_jobs.tasks.iter().filter(is_due));
        drop(open_jobs);
        self.react(ctx);
        let is_due =
            |last: &Entry| last.sequence >= self.horizon && self.snapshot.is_due(last.sequence);
        if let Some(last) = self.last.as_ref().filter(|last| is_due(last)) {
            self.snapshot.save(last, &(&self.shared_state, &self.rules));
        }
    }

    /// The event of the task's timer, if it is due. Rules cannot know the time, so this event is
    /// recorded as a fact and not as a decision.
    fn timer_event(task: &TaskState) -> Option<Decision> {
        let (at_ms, event) = J::Rules::timer(task)?;
        (at_ms <= chrono::Utc::now().timestamp_millis()).then_some(event)
    }

    fn due(&self, task: &TaskState, basis: Sequence) -> Vec<Sealed> {
        let seal = |decision: Decision, basis| {
            let origin = Origin {
                source: J::Rules::ACTOR,
                task: decision.task(task.id),
                owner: task.owner.clone(),
                cause: Some(decision.cause),
                basis,
                rules_version: RULES_VERSION,
            };
            let head = self.shared_state.head(&decision.subject);
            Sealed::new(origin, decision.subject, head, &decision.event)
        };
        let decided = decide(&self.rules, task).into_iter().map(|it| seal(it, Some(basis)));
        decided.chain(Self::timer_event(task).map(|it| seal(it, None))).collect()
    }

    fn react(&mut self, ctx: &mut Context<Self>) {
        let basis = *self.position.borrow();
        if self.is_appending || basis < self.horizon {
            return;
        }
        let (mut events, mut awake) = (Vec::new(), std::mem::take(&mut self.awake));
        // A task with decisions stays awake, so that it decides again if its write loses a race.
        awake.retain(|task| {
            let due =
                self.shared_state.task(*task).map(|it| self.due(it, basis)).unwrap_or_default();
            let is_due = !due.is_empty();
            events.extend(due);
            is_due
        });
        self.awake = awake;
        if events.is_empty() {
            return;
        }
        self.is_appending = true;
        let appending = append_all(self.context.clone(), events, Self::stage()).into_actor(self);
        ctx.spawn(appending.map(|horizon, actor, ctx| match horizon {
            Some(horizon) => {
                (actor.horizon, actor.is_appending) = (horizon, false);
                actor.react(ctx);
            }
            None => ctx.stop(),
        }));
    }

    fn stage() -> Stage {
        J::stages().next().unwrap_or(Stage::ALL[0])
    }
}

/// Appends the events, and returns the highest sequence written by this actor or by a writer that
/// won the race for a subject. Returns `None` if the actor must stop.
async fn append_all(context: ActorContext, events: Vec<Sealed>, stage: Stage) -> Option<Sequence> {
    let append = async |event: &Sealed| match context.append(event).await? {
        Appended::At(head) => Ok(head.sequence),
        Appended::Conflict => context
            .log
            .last(&event.subject)
            .await
            .map(|it| it.map(|it| it.sequence).unwrap_or_default()),
    };
    let mut horizon = Sequence(0);
    for event in events {
        let span = tracing::error_span!("decision", task = %event.task, event = %event.id, subject = %event.subject);
        match tracing::Instrument::instrument(append(&event), span.clone()).await {
            Ok(sequence) => horizon = horizon.max(sequence),
            Err(error) => context.report_and_pause(stage, error).await.then_some(())?,
        }
        span.in_scope(|| tracing::debug!(kind = Record::kind(&event.json), "decided"));
    }
    Some(horizon)
}

impl<J: JobRunner> Actor for Runtime<J> {
    type Context = Context<Self>;
}

impl<J: JobRunner> StreamHandler<FeedItem> for Runtime<J> {
    fn handle(&mut self, item: FeedItem, ctx: &mut Context<Self>) {
        match &*item {
            Ok((entry, record)) => {
                record.iter().for_each(|record| self.apply(record));
                self.position.send_replace(entry.sequence);
                self.last = Some(entry.clone());
                self.react(ctx);
            }
            Err(error) => {
                self.context.report(Self::stage(), error.clone());
                if !self.context.is_server() {
                    ctx.stop();
                }
            }
        }
    }
}

impl<J: JobRunner> Handler<LookUpJob> for Runtime<J> {
    type Result = Option<OpenJob>;

    fn handle(&mut self, LookUpJob(task, id): LookUpJob, _: &mut Context<Self>) -> Option<OpenJob> {
        let task = self.shared_state.task(task)?;
        let is_due =
            |job: &&JobState| job.progress.is_open() && job.parked.is_none() && task.wants(job);
        let job = task.jobs.get(&id).filter(is_due)?;
        let head = self.shared_state.head(&Subject::job(job.work.stage(), task.id, id))?.clone();
        Some(OpenJob {
            job: job.clone(),
            owner: task.owner.clone(),
            head,
            is_in_round: task.round().is_some(),
        })
    }
}

impl<J: JobRunner> Handler<Prepare> for Runtime<J> {
    type Result = Option<Effect>;

    fn handle(&mut self, Prepare(task, work): Prepare, _: &mut Context<Self>) -> Option<Effect> {
        self.runner.prepare(&self.rules, self.shared_state.task(task)?, work)
    }
}

/// Ends the actor, so that it decides nothing more.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Stop;

impl<J: JobRunner> Handler<Stop> for Runtime<J> {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}
