//! Makes a request take effect once even if it is sent twice, as by a double click or a retry.

use abaci_actors::EventDraft;
use abaci_events::Person;
use abaci_messages::message;
use abaci_team::KeyedRequest;

use super::{Access, Refusal, RefusalKind, Result};

impl Access<'_> {
    /// The record of an earlier request with the same idempotency key, if there was one.
    pub(super) fn earlier_request(&self) -> Result<Option<&KeyedRequest>> {
        let Some(key) = &self.caller.idempotency_key else {
            return Ok(None);
        };
        match self.current.keyed_requests.get(key) {
            Some(first) if first.key != *key => Err(Refusal::new(
                RefusalKind::Conflict,
                message!(refusal_key_reused),
                message!(refusal_key_reused_cure),
            )),
            first => Ok(first),
        }
    }

    /// Stores the request's idempotency key with the event, so that [`Self::earlier_request`] finds
    /// it.
    pub(super) fn with_idempotency_key(&self, draft: EventDraft) -> EventDraft {
        let idempotency_key = self.caller.idempotency_key.clone();
        draft.by_person(Person { idempotency_key, ..self.caller.person.clone() })
    }
}
