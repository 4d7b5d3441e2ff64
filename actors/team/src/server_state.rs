//! Everything that a server folds from the log. All parts are always at the same sequence.

use abaci_events::{Event, FuzzStats, Record};
use abaci_replay::{Sample, State, Timeline};
use serde::{Deserialize, Serialize};

use crate::{KeyedRequests, outbox::Outbox};

#[derive(Default, Serialize, Deserialize)]
pub struct ServerState {
    pub state: State,
    pub timeline: Timeline,
    pub outbox: Outbox,
    pub keyed_requests: KeyedRequests,
}

impl ServerState {
    /// `json` is the event as it is stored.
    pub fn evolve(&mut self, record: &Record, json: &[u8]) {
        self.state.evolve(record);
        self.keyed_requests.evolve(record);
        self.outbox.evolve(&self.state, record, &self.timeline.add(record, json));
        let task = self.state.shared_state().task(record.envelope.task);
        let Some(task) = task.filter(|_| {
            matches!(record.event, Some(Event::FuzzProgressed { .. } | Event::FuzzFinished { .. }))
        }) else {
            return;
        };
        let FuzzStats { elapsed_ms, edges, crashes, .. } = task.stats;
        self.timeline.sample(
            task.parent_or_own_id(),
            task.id,
            Sample { elapsed_ms, edges, crashes },
        );
    }
}
