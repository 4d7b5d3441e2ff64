//! The chat bot. It stores each incoming message in the event log, and then answers the messages
//! that have no answer there. So an acknowledged message is answered even after a restart, and a
//! message that is delivered twice is answered once.

mod intent;
mod replies;

use std::{convert::Infallible, num::NonZeroU32, sync::Arc, time::Duration};

use abaci_actors::EventDraft;
use abaci_clients::{Inbound, Robot};
use abaci_events::{Channel, Event, IncomingMessage, Interface, Person, StaffId, Subject};
use abaci_messages::message;
use governor::{DefaultKeyedRateLimiter, Quota};

use crate::service::{self, MAX_COMMENT_LEN, Refusal, RefusalKind, Service, redacted};

/// The length limit of a message in characters. It fits the longest comment and its command.
const MAX_MESSAGE_LEN: usize = MAX_COMMENT_LEN + 100;
/// The rate limit of one sender. All senders outside the organisation share one limit.
const MAX_MESSAGES_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Chat {
    pub robot: Arc<Robot>,
    service: Arc<Service>,
    rate: DefaultKeyedRateLimiter<Option<StaffId>>,
}

impl Chat {
    pub fn new(robot: Arc<Robot>, service: Arc<Service>) -> Self {
        Self {
            robot,
            service,
            rate: DefaultKeyedRateLimiter::keyed(Quota::per_minute(MAX_MESSAGES_PER_MINUTE)),
        }
    }

    /// Appends a message to the event log, and returns once it is synced to disk.
    pub async fn store(&self, inbound: Inbound) -> service::Result<()> {
        self.append(inbound).await?;
        Ok(self.service.follower.log().sync().await?)
    }

    async fn append(&self, inbound: Inbound) -> service::Result<()> {
        let Inbound { id, channel, sender, text, mentions, .. } = inbound;
        let draft = {
            let (current, subject) = (self.service.follower.read(), Subject::chat(&id));
            if current.state.shared_state().head(&subject).is_some() {
                return Ok(());
            } else if self.rate.check_key(&sender.as_ref().map(|it| it.staff.clone())).is_err() {
                let cause = message!(chat_too_frequent, limit = MAX_MESSAGES_PER_MINUTE.get());
                return Err(Refusal::new(
                    RefusalKind::TooFrequent,
                    cause,
                    message!(chat_too_frequent_cure),
                ));
            }
            let text = String::from_iter(redacted(text.trim()).chars().take(MAX_MESSAGE_LEN + 1));
            let locale = intent::language(&text)
                .or(current.state.team().locale(&channel))
                .unwrap_or_default();
            let person = sender.as_ref().map(|it| Person::new(it.user.clone(), Interface::Chat));
            let message = IncomingMessage { id, channel, sender, locale, text, mentions };
            let draft = EventDraft::new(&current, subject, Event::ChatReceived { message });
            person.into_iter().fold(draft, EventDraft::by_person)
        };
        self.service.follower.write(draft).await?;
        Ok(())
    }

    pub async fn answer_all(&self) -> abaci_log::Result<Infallible> {
        let follower = &self.service.follower;
        loop {
            let waiting = follower.read().state.team().unanswered().cloned();
            let Some((id, message)) = waiting else {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            };
            let (channel, subject): (Channel, _) =
                (message.channel.clone(), Subject::chat(&message.id));
            let answer = Some(replies::answer(&self.service, id, &message).await);
            let draft = {
                let current = follower.read();
                // Another server may have answered meanwhile.
                let is_unanswered = current.state.team().unanswered().is_some_and(|it| it.0 == id);
                is_unanswered.then(|| {
                    EventDraft::new(
                        &current,
                        subject,
                        Event::ChatAnswered { channel, answer, locale: message.locale },
                    )
                    .caused_by(Some(id))
                })
            };
            if let Some(draft) = draft {
                follower.write(draft).await?;
            }
        }
    }
}
