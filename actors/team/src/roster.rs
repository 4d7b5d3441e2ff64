//! The workers that are alive, from their heartbeats, and the actors that a task waits for in vain.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use abaci_events::{ActorName, Heartbeat, WorkerSignal};
use abaci_replay::State;
use abaci_rules::{TaskState, waits_for};
use chrono::{DateTime, Utc};

#[derive(Clone, Default)]
pub struct Roster {
    workers: BTreeMap<String, LiveWorker>,
    /// When the present run of signals began, and when its last one came.
    hearing: Option<(Instant, Instant)>,
    /// Whether the first roll call is over.
    is_settled: bool,
}

#[derive(Clone)]
pub(crate) struct LiveWorker {
    pub(crate) heartbeat: Heartbeat,
    pub(crate) heard: DateTime<Utc>,
    at: Instant,
}

impl Roster {
    /// How long the workers have to answer a roll call.
    pub const ANSWER_TIME: Duration = Duration::from_secs(1);

    pub fn hear(&mut self, signal: WorkerSignal) {
        let now = Instant::now();
        if self.hearing.is_some_and(|(_, last)| now - last > Heartbeat::MAX_SILENCE) {
            (self.hearing, self.is_settled) = (None, false);
        }
        self.hearing.get_or_insert((now, now)).1 = now;
        self.workers.retain(|_, it| it.at.elapsed() < Heartbeat::MAX_SILENCE);
        match signal {
            WorkerSignal::RollCall => {}
            WorkerSignal::Stopped { worker } => drop(self.workers.remove(&worker)),
            WorkerSignal::Alive(heartbeat) => {
                let name = heartbeat.worker.clone();
                self.workers.insert(name, LiveWorker { heartbeat, heard: Utc::now(), at: now });
            }
        }
    }

    /// Notes that the workers have had [`Self::ANSWER_TIME`] to answer a roll call.
    pub fn settle(&mut self) {
        self.is_settled = true;
    }

    /// The live workers, or `None` if that is not known. A process hears its own signals too, so if
    /// it hears none, it is the one that is cut off.
    pub(crate) fn live(&self) -> Option<impl Iterator<Item = &LiveWorker> + Clone> {
        let (first, last) = self.hearing?;
        let has_heard_all = self.is_settled || last - first > Heartbeat::PERIOD;
        let live = self.workers.values().filter(|it| it.at.elapsed() < Heartbeat::MAX_SILENCE);
        (has_heard_all && last.elapsed() < Heartbeat::MAX_SILENCE).then_some(live)
    }

    /// How many live workers run the actor for every task.
    pub(crate) fn servers_of(&self, actor: ActorName) -> Option<usize> {
        let servers = self.live()?.map(|it| &it.heartbeat).filter(|it| it.only.is_none());
        Some(servers.filter(|it| it.actors.contains(&actor)).count())
    }

    /// The actors that a new task would find no worker for.
    pub fn absent_actors(&self) -> Option<Vec<ActorName>> {
        let all = ActorName::ALL.iter().copied();
        self.live().map(|_| all.filter(|it| self.servers_of(*it) == Some(0)).collect())
    }

    /// The actors that the task or one of its rounds waits for, and that no live worker runs for it.
    pub fn missing_actors(&self, state: &State, task: &TaskState) -> Option<Vec<ActorName>> {
        let live = self.live()?;
        let is_missing = |actor: &ActorName| {
            state.with_rounds(task).filter(|part| !part.is_over()).any(|part| {
                !live.clone().any(|it| serves(&it.heartbeat, *actor, part))
                    && waits_for(part, actor.source())
            })
        };
        Some(ActorName::ALL.iter().copied().filter(is_missing).collect())
    }
}

fn serves(worker: &Heartbeat, actor: ActorName, task: &TaskState) -> bool {
    let mut stages = task.open_jobs().map(|(_, job)| job.work.stage());
    let needs_kernel = stages.any(|it| it.actor() == actor.source() && it.needs_kernel());
    let arch = task.tree().map(|it| it.recipe.arch).filter(|_| needs_kernel);
    worker.actors.contains(&actor)
        && worker.only.is_none_or(|it| it == task.parent_or_own_id())
        && (worker.architectures.is_empty()
            || arch.is_none_or(|it| worker.architectures.contains(&it)))
}
