//! The bot: stores each message, and then answers those that the log has no answer to. So a message
//! that was acknowledged is answered even after a restart, and one that comes twice is answered once.

mod answers;
mod intent;

use std::{convert::Infallible, num::NonZeroU32, sync::Arc, time::Duration};

use abaci_actors::Draft;
use abaci_clients::{Inbound, Robot};
use abaci_events::{Channel, Door, Event, Person, StaffId, Subject, Utterance};
use governor::{DefaultKeyedRateLimiter, Quota};

use crate::service::{self, LONGEST_COMMENT, Refusal, RefusalKind, Service, redacted};

/// In characters: a comment, and the words before it.
const LONGEST_MESSAGE: usize = LONGEST_COMMENT + 100;
/// From one sender. All outsiders count as one.
const MESSAGES_A_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();
const TICK: Duration = Duration::from_millis(50);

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
            rate: DefaultKeyedRateLimiter::keyed(Quota::per_minute(MESSAGES_A_MINUTE)),
        }
    }

    /// The message is in the log, and on the disk, when this returns.
    pub async fn store(&self, inbound: Inbound) -> service::Result<()> {
        self.append(inbound).await?;
        Ok(self.service.mirror.log().sync().await?)
    }

    async fn append(&self, inbound: Inbound) -> service::Result<()> {
        let Inbound { id, channel, sender, text, mentions, .. } = inbound;
        let draft = {
            let (live, subject) = (self.service.mirror.read(), Subject::chat(&id));
            if live.state.board().head(&subject).is_some() {
                return Ok(());
            } else if self.rate.check_key(&sender.as_ref().map(|it| it.staff.clone())).is_err() {
                let cause = format!("the sender has passed {MESSAGES_A_MINUTE} messages a minute");
                return Err(Refusal::new(RefusalKind::TooFrequent, cause, "send it again later"));
            }
            let text = String::from_iter(redacted(text.trim()).chars().take(LONGEST_MESSAGE + 1));
            let locale =
                intent::language(&text).or(live.state.team().locale(&channel)).unwrap_or_default();
            let person = sender.as_ref().map(|it| Person::new(it.user.clone(), Door::Chat));
            let utterance = Utterance { id, channel, sender, locale, text, mentions };
            let draft = Draft::new(&live, subject, Event::ChatReceived { utterance });
            person.into_iter().fold(draft, Draft::by)
        };
        self.service.mirror.write(draft).await?;
        Ok(())
    }

    pub async fn answer_all(&self) -> abaci_log::Result<Infallible> {
        let mirror = &self.service.mirror;
        loop {
            let waiting = mirror.read().state.team().unanswered().cloned();
            let Some((id, utterance)) = waiting else {
                tokio::time::sleep(TICK).await;
                continue;
            };
            let (channel, subject): (Channel, _) =
                (utterance.channel.clone(), Subject::chat(&utterance.id));
            let answer = Some(answers::answer(&self.service, id, &utterance).await);
            let draft = {
                let live = mirror.read();
                // Another server may have answered meanwhile.
                let waits = live.state.team().unanswered().is_some_and(|it| it.0 == id);
                waits.then(|| {
                    Draft::new(&live, subject, Event::ChatAnswered { channel, answer })
                        .because(Some(id))
                })
            };
            if let Some(draft) = draft {
                mirror.write(draft).await?;
            }
        }
    }
}
