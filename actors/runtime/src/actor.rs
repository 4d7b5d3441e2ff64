//! The loop that every actor runs: fold the log, decide, and append what was decided.
//!
//! Starting and recovering are the same thing. An actor folds from its snapshot or from the first
//! event, and decides nothing until it has read all that was there when it started, and all that it
//! has written since.

use std::{collections::BTreeSet, time::Duration};

use abaci_events::{
    Event, Head, JobId, Origin, Record, Sealed, Sequence, Stage, Subject, TaskId, UserId, job::Work,
};
use abaci_log::{Appended, Entry, Snapshot};
use abaci_rules::{Board, Decision, JobState, RULES_VERSION, Rules, TaskState, decide};
use actix::{ActorContext as _, prelude::*};
use tokio::sync::watch;

use crate::{
    Effect, JobRunner,
    context::ActorContext,
    log_feed::{Feed, News},
    open_jobs::Agenda,
};

/// How often it looks at its clock.
const TICK: Duration = Duration::from_millis(250);

pub(crate) struct Runtime<J: JobRunner> {
    context: ActorContext,
    runner: J,
    board: Board,
    rules: J::Rules,
    snapshot: Snapshot,
    last: Option<Entry>,
    /// How far the log has been folded.
    position: watch::Sender<Sequence>,
    /// How far it must be folded before the next decision.
    horizon: Sequence,
    is_appending: bool,
    agenda: watch::Sender<Agenda>,
    /// The tasks for which something may be due.
    stirred: BTreeSet<TaskId>,
}

/// What an actor tells its workers.
#[derive(Clone)]
pub(crate) struct Outlook {
    /// How far it has read.
    pub(crate) position: watch::Receiver<Sequence>,
    pub(crate) agenda: watch::Receiver<Agenda>,
}

/// From one of the actor's own workers, which has been handed a job.
#[derive(Message)]
#[rtype(result = "Option<Standing>")]
pub(crate) struct LookUp(pub(crate) TaskId, pub(crate) JobId);

/// A job that is open, and that its task still wants.
pub(crate) struct Standing {
    pub(crate) job: JobState,
    pub(crate) owner: UserId,
    pub(crate) head: Head,
    pub(crate) is_rounds: bool,
}

/// From one that has taken it.
#[derive(Message)]
#[rtype(result = "Option<Effect>")]
pub(crate) struct Prepare(pub(crate) TaskId, pub(crate) Work);

impl<J: JobRunner> Runtime<J> {
    pub(crate) async fn start(
        context: ActorContext,
        runner: J,
        feed: &mut Feed,
        horizon: Sequence,
    ) -> (Addr<Self>, Outlook) {
        let (snapshot, kept) = context.log.snapshot(J::Rules::ACTOR.name()).await;
        let (board, rules): (Board, J::Rules) = kept.unwrap_or_default();
        let (position, agenda) =
            (watch::Sender::new(snapshot.position()), watch::Sender::default());
        let outlook = Outlook { position: position.subscribe(), agenda: agenda.subscribe() };
        let actor = Self::create(|ctx| {
            ctx.add_stream(feed.after(snapshot.position()));
            ctx.run_interval(TICK, Self::tick);
            let open =
                Vec::from_iter(board.tasks().filter(|task| !task.is_over()).map(|task| task.id));
            let (last, is_appending, stirred) = Default::default();
            let mut actor = Self {
                context,
                runner,
                board,
                rules,
                snapshot,
                last,
                position,
                horizon,
                is_appending,
                agenda,
                stirred,
            };
            open.into_iter().for_each(|task| actor.stir(task));
            actor
        });
        (actor, outlook)
    }

    fn fold(&mut self, record: &Record) {
        self.board.evolve_for_rules(record);
        self.rules.evolve(record);
        if let Some(Event::JobStarted { job, .. }) = record.event {
            self.context.cancels.start(job, record.sequence);
        }
        // Tasks have their bugs in common, and rounds the task that they are of. Nothing else of one can make a decision due for another.
        if record.envelope.subject.as_bug().is_some() {
            self.stirred.extend(&self.agenda.borrow().tasks);
        }
        let Some(task) = self.board.task(record.envelope.task) else { return };
        for task in
            BTreeSet::from_iter([task.id, task.leader()].iter().chain(&task.rounds.open).copied())
        {
            self.stir(task);
        }
    }

    fn stir(&mut self, task: TaskId) {
        let Some(task) = self.board.task(task).filter(|it| self.context.serves(it)) else { return };
        self.stirred.insert(task.id);
        if task.ending.is_some() {
            // A worker may hold a job whose request this actor has not read yet. It looks that up first.
            let is_wanted = |id| task.jobs.get(&id).map_or(!task.is_over(), |job| task.wants(job));
            self.context.cancels.end(task.id, is_wanted);
        }
        // A command has nobody to leave its task's jobs to.
        let has_rivals = self.context.is_lasting();
        let objects = || self.runner.cache_marker(&self.rules, task).filter(|_| has_rivals);
        self.agenda.send_if_modified(|agenda| agenda.update(task, J::stages(), objects));
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        let agenda = self.agenda.borrow();
        let is_due = |task: &&TaskId| {
            self.board.task(**task).is_some_and(|it| Self::timer_event(it).is_some())
        };
        self.stirred.extend(agenda.tasks.iter().filter(is_due));
        drop(agenda);
        self.react(ctx);
        let is_due =
            |last: &Entry| last.sequence >= self.horizon && self.snapshot.is_due(last.sequence);
        if let Some(last) = self.last.as_ref().filter(|last| is_due(last)) {
            self.snapshot.keep(last, &(&self.board, &self.rules));
        }
    }

    /// The time is a fact that no rule can know, so this event is not a decision.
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
            let head = self.board.head(&decision.subject);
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
        let (mut events, mut stirred) = (Vec::new(), std::mem::take(&mut self.stirred));
        // A task whose write loses to another's decides again.
        stirred.retain(|task| {
            let due = self.board.task(*task).map(|it| self.due(it, basis)).unwrap_or_default();
            let is_due = !due.is_empty();
            events.extend(due);
            is_due
        });
        self.stirred = stirred;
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

/// Gives the last sequence that was written, by us or by whoever got to a subject before us, unless
/// the actor cannot go on.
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
            Err(error) => context.outlast(stage, error).await.then_some(())?,
        }
        span.in_scope(|| tracing::debug!(kind = Record::kind(&event.json), "decided"));
    }
    Some(horizon)
}

impl<J: JobRunner> Actor for Runtime<J> {
    type Context = Context<Self>;
}

impl<J: JobRunner> StreamHandler<News> for Runtime<J> {
    fn handle(&mut self, news: News, ctx: &mut Context<Self>) {
        match &*news {
            Ok((entry, record)) => {
                record.iter().for_each(|record| self.fold(record));
                self.position.send_replace(entry.sequence);
                self.last = Some(entry.clone());
                self.react(ctx);
            }
            Err(error) => {
                self.context.report(Self::stage(), error.clone());
                if !self.context.is_lasting() {
                    ctx.stop();
                }
            }
        }
    }
}

impl<J: JobRunner> Handler<LookUp> for Runtime<J> {
    type Result = Option<Standing>;

    fn handle(&mut self, LookUp(task, id): LookUp, _: &mut Context<Self>) -> Option<Standing> {
        let task = self.board.task(task)?;
        let is_due =
            |job: &&JobState| job.progress.is_open() && job.parked.is_none() && task.wants(job);
        let job = task.jobs.get(&id).filter(is_due)?;
        let head = self.board.head(&Subject::job(job.work.stage(), task.id, id))?.clone();
        Some(Standing {
            job: job.clone(),
            owner: task.owner.clone(),
            head,
            is_rounds: task.round().is_some(),
        })
    }
}

impl<J: JobRunner> Handler<Prepare> for Runtime<J> {
    type Result = Option<Effect>;

    fn handle(&mut self, Prepare(task, work): Prepare, _: &mut Context<Self>) -> Option<Effect> {
        self.runner.prepare(&self.rules, self.board.task(task)?, work)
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
