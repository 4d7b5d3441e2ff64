//! The loop that every actor runs: fold the log, decide, and append what was decided.
//!
//! Starting and recovering are the same thing. An actor folds from the first event, and decides
//! nothing until it has read all that was there when it started, and all that it has written since.

use std::collections::BTreeSet;

use abaci_events::{
    Origin, Record, Sealed, Sequence, Stage, TaskId,
    job::{Outcome, Work},
};
use abaci_log::{Appended, Entry, Log};
use abaci_rules::{Board, RULES_VERSION, Rules, TaskState, decide};
use actix::prelude::*;
use tokio::sync::watch;

use crate::{crew::Shift, job::Job};

/// A job's work, which blocks and so runs on a thread of its own.
pub(crate) type Effect = Box<dyn FnOnce(&mut Job) -> abaci_tree::Result<Outcome> + Send>;

/// An actor's rules, with the effects behind the jobs that it serves.
pub(crate) trait Role: Rules + Unpin + 'static {
    /// How to do `work`, or `None` if it is not this actor's.
    fn prepare(&self, work: Work) -> Option<Effect>;

    /// How many of a stage's jobs it does at once.
    fn slots(_: Stage) -> usize {
        1
    }

    fn stages() -> impl Iterator<Item = Stage> {
        Stage::ALL.into_iter().filter(|stage| stage.actor() == Self::ACTOR)
    }
}

pub(crate) fn effect<O: Into<Outcome>>(
    work: impl FnOnce(&mut Job) -> abaci_tree::Result<O> + Send + 'static,
) -> Option<Effect> {
    Some(Box::new(|job| work(job).map(Into::into)))
}

pub(crate) struct Runtime<R> {
    shift: Shift,
    board: Board,
    rules: R,
    /// How far the log has been folded.
    position: watch::Sender<Sequence>,
    /// How far it must be folded before the next decision.
    horizon: Sequence,
    is_appending: bool,
    agenda: watch::Sender<Agenda>,
    /// The tasks for which something may be due.
    stirred: BTreeSet<TaskId>,
}

/// What an actor's workers have to look at.
#[derive(Default)]
pub(crate) struct Agenda {
    /// The crew's tasks that are not over.
    pub(crate) tasks: BTreeSet<TaskId>,
    /// Their queues that have an open job.
    pub(crate) queues: BTreeSet<(Stage, TaskId)>,
}

/// What an actor tells its workers.
#[derive(Clone)]
pub(crate) struct Outlook {
    /// How far it has read.
    pub(crate) position: watch::Receiver<Sequence>,
    pub(crate) agenda: watch::Receiver<Agenda>,
}

/// From one of the actor's own workers, which has taken a job.
#[derive(Message)]
#[rtype(result = "Option<Effect>")]
pub(crate) struct Prepare(pub(crate) TaskId, pub(crate) Work);

impl<R: Role> Runtime<R> {
    pub(crate) async fn start(
        shift: Shift,
        horizon: Sequence,
    ) -> abaci_log::Result<(Addr<Self>, Outlook)> {
        let entries = shift.log.follow().await?;
        let (position, agenda) = <(watch::Sender<_>, watch::Sender<_>)>::default();
        let outlook = Outlook { position: position.subscribe(), agenda: agenda.subscribe() };
        let actor = Self::create(|context| {
            context.add_stream(entries);
            let (board, rules, stirred) = Default::default();
            Self { shift, board, rules, position, horizon, is_appending: false, agenda, stirred }
        });
        Ok((actor, outlook))
    }

    fn fold(&mut self, record: &Record) {
        self.board.evolve(record);
        self.rules.evolve(record);
        // Tasks have their bugs in common, and nothing else that can make a decision due.
        if record.envelope.subject.as_bug().is_some() {
            self.stirred.extend(&self.agenda.borrow().tasks);
        }
        let task = self.board.task(record.envelope.task).filter(|it| self.shift.serves(it.id));
        let Some(task) = task else { return };
        self.stirred.insert(task.id);
        if task.ending.is_some() {
            self.shift.cancels.end(task.id);
        }
        self.agenda.send_if_modified(|agenda| {
            let mut is_changed = keep(&mut agenda.tasks, task.id, !task.is_over());
            for stage in R::stages() {
                let is_due = task.ending.is_none()
                    && task.open_jobs().any(|(_, job)| job.work.stage() == stage);
                is_changed |= keep(&mut agenda.queues, (stage, task.id), is_due);
            }
            is_changed
        });
    }

    fn due(&self, task: &TaskState, basis: Sequence) -> Vec<Sealed> {
        let seal = |decision: abaci_rules::Decision| {
            let origin = Origin {
                source: R::ACTOR,
                task: task.id,
                owner: task.owner.clone(),
                cause: Some(decision.cause),
                basis: Some(basis),
                rules_version: RULES_VERSION,
            };
            let head = self.board.head(&decision.subject);
            Sealed::new(origin, decision.subject, head, &decision.event)
        };
        decide(&self.rules, task).into_iter().map(seal).collect()
    }

    fn react(&mut self, context: &mut Context<Self>) {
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
        let appending = append_all(self.shift.log.clone(), events).into_actor(self);
        context.spawn(appending.map(|appended, actor, context| match appended {
            Ok(horizon) => {
                (actor.horizon, actor.is_appending) = (horizon, false);
                actor.react(context);
            }
            Err(error) => actor.give_up(error, context),
        }));
    }

    fn give_up(&self, error: abaci_log::Error, context: &mut Context<Self>) {
        self.shift.report(R::stages().next().unwrap_or(Stage::Plan), error);
        context.stop();
    }
}

/// Puts `item` in the set or takes it out, and says whether that changed the set.
fn keep<T: Ord>(set: &mut BTreeSet<T>, item: T, belongs: bool) -> bool {
    if belongs { set.insert(item) } else { set.remove(&item) }
}

/// Gives the last sequence that was written, by us or by whoever got to a subject before us.
async fn append_all(log: Log, events: Vec<Sealed>) -> abaci_log::Result<Sequence> {
    let mut horizon = Sequence(0);
    for event in events {
        horizon = horizon.max(match log.append(&event).await? {
            Appended::At(head) => head.sequence,
            Appended::Conflict => log.last(&event.subject).await?.map_or(horizon, |it| it.sequence),
        });
    }
    Ok(horizon)
}

impl<R: Role> Actor for Runtime<R> {
    type Context = Context<Self>;
}

impl<R: Role> StreamHandler<abaci_log::Result<Entry>> for Runtime<R> {
    fn handle(&mut self, entry: abaci_log::Result<Entry>, context: &mut Context<Self>) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => return self.give_up(error, context),
        };
        match entry.record() {
            Ok(record) => self.fold(&record),
            Err(why) => tracing::debug!(sequence = entry.sequence.0, %why, "skipped a message"),
        }
        self.position.send_replace(entry.sequence);
        self.react(context);
    }
}

impl<R: Role> Handler<Prepare> for Runtime<R> {
    type Result = Option<Effect>;

    fn handle(&mut self, Prepare(task, work): Prepare, _: &mut Context<Self>) -> Option<Effect> {
        let tokens = self.board.task(task).map_or(0, |task| task.tokens);
        let effect = self.rules.prepare(work)?;
        Some(Box::new(move |job| {
            job.tokens_used = tokens;
            effect(job)
        }))
    }
}

/// Ends the actor, so that it decides nothing more.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Stop;

impl<R: Role> Handler<Stop> for Runtime<R> {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        context.stop();
    }
}
