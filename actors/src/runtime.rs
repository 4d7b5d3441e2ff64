//! The loop that every actor runs: fold the log, decide, and append what was decided.
//!
//! Starting and recovering are the same thing. An actor folds from the first event, and decides
//! nothing until it has read all that was there when it started, and all that it has written since.

use abaci_events::{
    Origin, Sealed, Sequence, Stage,
    job::{Outcome, Work},
};
use abaci_log::{Appended, Entry, Log};
use abaci_rules::{Board, RULES_VERSION, Rules, decide};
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
}

/// From one of the actor's own workers, which has taken a job.
#[derive(Message)]
#[rtype(result = "Option<Effect>")]
pub(crate) struct Prepare(pub(crate) Work);

impl<R: Role> Runtime<R> {
    /// Starts the actor. The receiver tells how far it has read.
    pub(crate) async fn start(
        shift: Shift,
        horizon: Sequence,
    ) -> abaci_log::Result<(Addr<Self>, watch::Receiver<Sequence>)> {
        let entries = shift.log.follow().await?;
        let (position, positions) = watch::channel(Sequence(0));
        let actor = Self::create(|context| {
            context.add_stream(entries);
            let (board, rules) = (Board::default(), R::default());
            Self { shift, board, rules, position, horizon, is_appending: false }
        });
        Ok((actor, positions))
    }

    fn react(&mut self, context: &mut Context<Self>) {
        let Some(task) = self.board.task(self.shift.task) else { return };
        if task.ending.is_some() {
            self.shift.cancel.cancel();
        }
        let basis = *self.position.borrow();
        if self.is_appending || basis < self.horizon {
            return;
        }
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
        let events: Vec<Sealed> = decide(&self.rules, task).into_iter().map(seal).collect();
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
            Ok(record) => {
                self.board.evolve(&record);
                self.rules.evolve(&record);
            }
            Err(why) => tracing::debug!(sequence = entry.sequence.0, %why, "skipped a message"),
        }
        self.position.send_replace(entry.sequence);
        self.react(context);
    }
}

impl<R: Role> Handler<Prepare> for Runtime<R> {
    type Result = Option<Effect>;

    fn handle(&mut self, Prepare(work): Prepare, _: &mut Context<Self>) -> Option<Effect> {
        let tokens = self.board.task(self.shift.task).map_or(0, |task| task.tokens);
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
