//! Sends the outbox to chats and webhook subscribers. Channels are independent, so a receiver that
//! is down delays no other. Each attempt and its outcome are recorded as events.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use abaci_clients::{
    DeliveryError, DeliveryResult, IssuedCard, Payload, Robot, Target, TargetSettings,
    chat::dingtalk, delivery, http,
};
use abaci_events::{Channel, DeliveryBatch, Event, EventId, Receipt, Sequence, Stage, Subject};
use abaci_messages::{Locale, message};
use abaci_runtime::ActorContext;
use abaci_team::{
    ServerState, Viewer,
    outbox::{ChannelQueue, DueDelivery, News, RateLimits},
};
use chrono::Utc;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use reqwest::Client;

use crate::{
    log_view::{EventDraft, EventForm, LogFollower},
    notify::cards,
};

const TICK: Duration = Duration::from_millis(100);
/// A batch is given up if it still fails when its first item is this old.
const GIVE_UP_AFTER_DAYS: i64 = 7;
const DAY_MS: i64 = 24 * 3_600_000;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(600);

pub struct OutboxSender {
    follower: LogFollower,
    client: Client,
    targets: BTreeMap<String, Target>,
    robot: Option<Arc<Robot>>,
    /// The server's URL, which links in cards start with.
    base: String,
    digest_ms: i64,
}

/// A batch that is due, with the event that will claim it for this process.
struct PendingDelivery {
    claim: EventDraft,
    batch: DeliveryBatch,
    /// `None` if the batch's readers are no longer allowed to see it.
    content: Option<Content>,
    failures: u32,
    is_stale: bool,
}

enum Content {
    /// An event, which is read from the log, masked for this viewer and rendered in this language.
    Event(Sequence, Viewer, Locale),
    Ready(Payload),
}

impl OutboxSender {
    pub fn new(
        follower: LogFollower,
        targets: &[TargetSettings],
        robot: Option<Arc<Robot>>,
        base: String,
        digest: Duration,
    ) -> abaci_clients::Result<Self> {
        let named = |it: &TargetSettings| Ok((it.name.clone(), Target::new(it.clone())?));
        let targets = targets.iter().map(named).collect::<abaci_clients::Result<_>>()?;
        let (client, digest_ms) =
            (http::client(delivery::REQUEST_TIMEOUT)?, digest.as_millis() as i64);
        Ok(Self { follower, client, targets, robot, base, digest_ms })
    }

    pub async fn run(self, context: ActorContext) {
        let (mut in_flight, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
        // Deliveries in progress are finished before shutdown, so that a restart does not repeat
        // them.
        while !context.is_draining() || !in_flight.is_empty() {
            if !context.is_draining() {
                for pending in self.due_deliveries(&busy) {
                    busy.insert(pending.batch.channel.clone());
                    let channel = pending.batch.channel.clone();
                    in_flight.push(self.deliver(pending).map(|delivered| (channel, delivered)));
                }
            }
            tokio::select! {
                Some((channel, delivered)) = in_flight.next() => {
                    busy.remove(&channel);
                    delivered.unwrap_or_else(|error| context.report(Stage::Notify, error));
                }
                () = tokio::time::sleep(TICK) => {}
            }
        }
    }

    fn due_deliveries(&self, busy: &BTreeSet<Channel>) -> Vec<PendingDelivery> {
        let (live, now_ms) = (self.follower.read(), Utc::now().timestamp_millis());
        let idle = live.outbox.queues().filter(|(channel, _)| !busy.contains(channel));
        idle.filter_map(|(channel, queue)| self.pending(&live, channel, queue, now_ms)).collect()
    }

    fn target(&self, channel: &Channel) -> Option<&Target> {
        if let Channel::Target(name) = channel { self.targets.get(name) } else { None }
    }

    /// Returns the channel's next batch, if one is due. A channel that this server has no settings
    /// for is left to another server.
    fn pending(
        &self,
        live: &ServerState,
        channel: &Channel,
        queue: &ChannelQueue,
        now_ms: i64,
    ) -> Option<PendingDelivery> {
        let target = self.target(channel);
        let windows = match channel {
            Channel::Target(_) => target?.rate_limits(),
            _ => self.robot.as_ref().map(|_| dingtalk::RATE_LIMITS)?,
        };
        let DueDelivery { batch, items, .. } =
            queue.due(channel, RateLimits { windows, digest_ms: self.digest_ms }, now_ms)?;
        let may_use_target = |user: &_| target.is_some_and(|it| it.settings.allows(user));
        let allowed = items
            .iter()
            .filter_map(|it| Some((*it, it.addressee(&live.state, channel, may_use_target)?)));
        let allowed = Vec::from_iter(allowed);
        let content = match allowed.first() {
            Some((item, addressee)) if item.news == News::Event => {
                Some(Content::Event(item.sequence, addressee.viewer.clone(), addressee.locale))
            }
            Some((item, _)) if let News::Card(id, card) = &item.news => {
                let card = IssuedCard { id: *id, task: item.task, card: card.clone() };
                Some(Content::Ready(Payload::IssuedCard(card)))
            }
            Some((_, addressee)) => cards::batch_message(&live.state, batch.lane, &allowed)
                .map(|message| Content::Ready(Payload::Card(message, addressee.locale))),
            None => None,
        };
        let claim = draft(live, &batch, Event::DeliveryStarted { batch: batch.clone() });
        let is_stale =
            items.first().is_some_and(|it| now_ms - it.time_ms > GIVE_UP_AFTER_DAYS * DAY_MS);
        Some(PendingDelivery { claim, batch, content, failures: queue.failures, is_stale })
    }

    async fn deliver(&self, pending: PendingDelivery) -> abaci_log::Result<()> {
        let PendingDelivery { claim, batch, content, failures, is_stale } = pending;
        if self.follower.write(claim).await?.is_none() {
            return Ok(());
        }
        // The log is synced first, so that nobody hears of an event that a power cut could still
        // lose.
        self.follower.log().sync().await?;
        let payload = match content {
            Some(Content::Ready(payload)) => Some(payload),
            Some(Content::Event(sequence, viewer, locale)) => {
                let shown =
                    self.follower.event(sequence, &viewer, EventForm::Rendered(locale)).await?;
                shown.map(|(_, json)| Payload::Event(json.to_string()))
            }
            None => None,
        };
        let receipt = match payload {
            None => Receipt::Withheld,
            Some(payload) => match self.send(&batch, &payload).await {
                Ok(()) => Receipt::Delivered,
                Err(DeliveryError::Gone) => Receipt::Gone,
                Err(DeliveryError::Permanent(reason)) => Receipt::Refused { reason },
                Err(DeliveryError::Temporary(reason, _)) if is_stale => Receipt::Refused {
                    reason: message!(notify_given_up, days = GIVE_UP_AFTER_DAYS, reason),
                },
                Err(DeliveryError::Temporary(reason, retry_after)) => {
                    let backoff = http::backoff(FIRST_WAIT, MAX_WAIT, failures).as_secs();
                    Receipt::Deferred { reason, wait_secs: retry_after.unwrap_or(backoff) }
                }
            },
        };
        warn(&batch.channel, &receipt, failures);
        let finished = Event::DeliveryFinished { batch: batch.clone(), receipt };
        let finished = draft(&self.follower.read(), &batch, finished);
        self.follower.write(finished).await.map(drop)
    }

    async fn send(&self, batch: &DeliveryBatch, payload: &Payload) -> DeliveryResult {
        match (self.target(&batch.channel), &self.robot, payload) {
            (Some(target), ..) => target.send(&self.client, batch.id, payload, &self.base).await,
            (_, Some(robot), Payload::Card(card, locale)) => {
                robot.send(batch, card, *locale, &self.base).await
            }
            _ => Err(DeliveryError::Permanent(message!(notify_chat_takes_no_events))),
        }
    }
}

/// Logs a failed delivery. During an outage, only the first failure is logged.
fn warn(channel: &Channel, receipt: &Receipt, failures: u32) {
    let name = if let Channel::Target(name) = channel { name } else { "a chat" };
    match receipt {
        Receipt::Deferred { reason, .. } if failures == 0 => {
            tracing::warn!(
                "{name} did not take a delivery, which waits and is tried again: {reason}"
            )
        }
        Receipt::Refused { reason } => {
            tracing::warn!("{name} refused a delivery for good: {reason}")
        }
        Receipt::Gone => {
            tracing::warn!("{name} says that it is gone, so what waited for it is dropped")
        }
        _ => {}
    }
}

fn draft(live: &ServerState, batch: &DeliveryBatch, event: Event) -> EventDraft {
    let cause: Option<EventId> = live.timeline.at(batch.through).map(|it| it.id);
    EventDraft::new(live, Subject::delivery(&batch.channel), event).caused_by(cause)
}
