//! The requests that came with an idempotency key, so that a repeat gets the first one's answer.

use std::collections::{BTreeMap, VecDeque};

use abaci_events::{EventId, IdempotencyKey, Record, TaskId};
use serde::{Deserialize, Serialize};

/// A key is forgotten after this long. Time is measured by the log's events.
const REMEMBERED_MS: i64 = 24 * 3_600_000;

/// The event that a request has written.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyedRequest {
    pub key: IdempotencyKey,
    pub event: EventId,
    pub task: TaskId,
}

#[derive(Default, Serialize, Deserialize)]
pub struct KeyedRequests {
    by_name: BTreeMap<String, KeyedRequest>,
    /// The time and the name of each key, oldest first.
    order: VecDeque<(i64, String)>,
}

impl KeyedRequests {
    /// The earlier request with this key, which may have asked for something else.
    pub fn get(&self, key: &IdempotencyKey) -> Option<&KeyedRequest> {
        self.by_name.get(key.name())
    }

    pub(crate) fn evolve(&mut self, record: &Record) {
        let (envelope, now_ms) = (&record.envelope, record.envelope.time.timestamp_millis());
        while let Some((_, name)) = self.order.pop_front_if(|it| it.0 < now_ms - REMEMBERED_MS) {
            self.by_name.remove(&name);
        }
        if let Some(key) = envelope.idempotency_key.as_ref().filter(|it| self.get(it).is_none()) {
            let request =
                KeyedRequest { key: key.clone(), event: envelope.id, task: envelope.task };
            self.by_name.insert(key.name().into(), request);
            self.order.push_back((now_ms, key.name().into()));
        }
    }
}
