//! Requests that are sent twice, as by a double click or a retry, and that must be done once.

use abaci_actors::Draft;
use abaci_events::Person;
use abaci_team::KeyedRequest;

use super::{Refusal, RefusalKind, Result, Sight};

impl Sight<'_> {
    /// What this very request has written before, if it has an idempotency key.
    pub(super) fn repeated(&self) -> Result<Option<&KeyedRequest>> {
        let (Some(key), locale) = (&self.caller.idempotency_key, self.caller.locale) else {
            return Ok(None);
        };
        match self.live.keyed_requests.get(key) {
            Some(first) if first.key != *key => Err(Refusal::new(
                RefusalKind::Conflict,
                locale.pick(
                    "you have used this Idempotency-Key for another request",
                    "这个 Idempotency-Key 已用于另一个请求",
                ),
                locale.pick("give each new request a key of its own", "请为每个新请求使用新的键"),
            )),
            first => Ok(first),
        }
    }

    /// Marks the event as the one that the request is for, which [`Self::repeated`] then finds.
    pub(super) fn keyed(&self, draft: Draft) -> Draft {
        let idempotency_key = self.caller.idempotency_key.clone();
        draft.by(Person { idempotency_key, ..self.caller.person.clone() })
    }
}
