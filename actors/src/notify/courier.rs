//! NotifyActor's sending to chats and subscribers. Each channel goes at its own pace, so a receiver
//! that is down holds up no other, and each attempt and its outcome are events.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use abaci_clients::{
    IssuedCard, Load, Mishap, Robot, Sent, Target, chat::dingtalk, delivery, http,
};
use abaci_events::{Channel, Event, EventId, Parcel, Receipt, Sequence, Stage, Subject};
use abaci_runtime::ActorContext;
use abaci_team::{
    Live, Viewer,
    outbox::{Due, News, Pace, Post},
};
use chrono::Utc;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use reqwest::Client;

use crate::{
    log_view::mirror::{Draft, Mirror},
    notify::cards,
};
pub use abaci_clients::TargetSettings;

const TICK: Duration = Duration::from_millis(100);
/// A parcel that still fails when its first item is this old is given up.
const PERSISTENCE_MS: i64 = 7 * 24 * 3_600_000;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Courier {
    mirror: Mirror,
    client: Client,
    targets: BTreeMap<String, Target>,
    robot: Option<Arc<Robot>>,
    /// What links start with.
    base: String,
    digest_ms: i64,
}

/// A parcel that is about to be claimed.
struct PendingDelivery {
    claim: Draft,
    parcel: Parcel,
    /// Absent if its readers have lost their right to it.
    content: Option<Content>,
    failures: u32,
    is_stale: bool,
}

enum Content {
    /// It is read from the log, and then masked for this viewer.
    Event(Sequence, Viewer),
    Ready(Load),
}

impl Courier {
    pub fn new(
        mirror: Mirror,
        targets: &[TargetSettings],
        robot: Option<Arc<Robot>>,
        base: String,
        digest: Duration,
    ) -> abaci_clients::Result<Self> {
        let named = |it: &TargetSettings| Ok((it.name.clone(), Target::new(it.clone())?));
        let targets = targets.iter().map(named).collect::<abaci_clients::Result<_>>()?;
        let (client, digest_ms) = (http::client(delivery::PATIENCE)?, digest.as_millis() as i64);
        Ok(Self { mirror, client, targets, robot, base, digest_ms })
    }

    pub async fn run(self, context: ActorContext) {
        let (mut under_way, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
        // What is under way is seen to its end, so that a restart need not send it again.
        while !context.is_draining() || !under_way.is_empty() {
            if !context.is_draining() {
                for pending in self.due_deliveries(&busy) {
                    busy.insert(pending.parcel.channel.clone());
                    let channel = pending.parcel.channel.clone();
                    under_way.push(self.deliver(pending).map(|delivered| (channel, delivered)));
                }
            }
            tokio::select! {
                Some((channel, delivered)) = under_way.next() => {
                    busy.remove(&channel);
                    delivered.unwrap_or_else(|error| context.report(Stage::Notify, error));
                }
                () = tokio::time::sleep(TICK) => {}
            }
        }
    }

    fn due_deliveries(&self, busy: &BTreeSet<Channel>) -> Vec<PendingDelivery> {
        let (live, now_ms) = (self.mirror.read(), Utc::now().timestamp_millis());
        let idle = live.outbox.posts().filter(|(channel, _)| !busy.contains(channel));
        idle.filter_map(|(channel, post)| self.pending(&live, channel, post, now_ms)).collect()
    }

    fn target(&self, channel: &Channel) -> Option<&Target> {
        if let Channel::Target(name) = channel { self.targets.get(name) } else { None }
    }

    /// A channel that this server has no settings for is left to one that has.
    fn pending(
        &self,
        live: &Live,
        channel: &Channel,
        post: &Post,
        now_ms: i64,
    ) -> Option<PendingDelivery> {
        let target = self.target(channel);
        let windows = match channel {
            Channel::Target(_) => target?.windows(),
            _ => self.robot.as_ref().map(|_| dingtalk::WINDOWS)?,
        };
        let Due { parcel, items, .. } =
            post.due(channel, Pace { windows, digest_ms: self.digest_ms }, now_ms)?;
        let is_let = |user: &_| target.is_some_and(|it| it.settings.lets(user));
        let allowed =
            items.iter().filter_map(|it| Some((*it, it.addressee(&live.state, channel, is_let)?)));
        let allowed = Vec::from_iter(allowed);
        let content = match allowed.first() {
            Some((item, to)) if item.news == News::Event => {
                Some(Content::Event(item.sequence, to.viewer.clone()))
            }
            Some((item, _)) if let News::Card(id, card) = &item.news => {
                let card = IssuedCard { id: *id, task: item.task, card: card.clone() };
                Some(Content::Ready(Load::IssuedCard(card)))
            }
            _ => cards::parcel(&live.state, parcel.lane, &allowed)
                .map(Load::Card)
                .map(Content::Ready),
        };
        let claim = draft(live, &parcel, Event::DeliveryStarted { parcel: parcel.clone() });
        let is_stale = items.first().is_some_and(|it| now_ms - it.time_ms > PERSISTENCE_MS);
        Some(PendingDelivery { claim, parcel, content, failures: post.failures, is_stale })
    }

    async fn deliver(&self, pending: PendingDelivery) -> abaci_log::Result<()> {
        let PendingDelivery { claim, parcel, content, failures, is_stale } = pending;
        if self.mirror.write(claim).await?.is_none() {
            return Ok(());
        }
        // Nobody is told of what a power cut could still take back.
        self.mirror.log().sync().await?;
        let load = match content {
            Some(Content::Ready(load)) => Some(load),
            Some(Content::Event(sequence, viewer)) => {
                let shown = self.mirror.event(sequence, &viewer).await?;
                shown.map(|(_, json)| Load::Event(json.to_string()))
            }
            None => None,
        };
        let receipt = match load {
            None => Receipt::Withheld,
            Some(load) => match self.send(&parcel, &load).await {
                Ok(()) => Receipt::Delivered,
                Err(Mishap::Gone) => Receipt::Gone,
                Err(Mishap::Lasting(reason)) => Receipt::Refused { reason },
                Err(Mishap::Passing(reason, _)) if is_stale => {
                    Receipt::Refused { reason: format!("given up after 7 days: {reason}") }
                }
                Err(Mishap::Passing(reason, asked)) => {
                    let usual = http::backoff(FIRST_WAIT, LONGEST_WAIT, failures).as_secs();
                    Receipt::Deferred { reason, wait_secs: asked.unwrap_or(usual) }
                }
            },
        };
        warn(&parcel.channel, &receipt, failures);
        let finished = Event::DeliveryFinished { parcel: parcel.clone(), receipt };
        let finished = draft(&self.mirror.read(), &parcel, finished);
        self.mirror.write(finished).await.map(drop)
    }

    async fn send(&self, parcel: &Parcel, load: &Load) -> Sent {
        match (self.target(&parcel.channel), &self.robot, load) {
            (Some(target), ..) => target.send(&self.client, parcel.id, load, &self.base).await,
            (_, Some(robot), Load::Card(card)) => robot.send(parcel, card, &self.base).await,
            _ => Err(Mishap::Lasting("a chat takes no events".into())),
        }
    }
}

/// Of an outage, only the first failure is told.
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

fn draft(live: &Live, parcel: &Parcel, event: Event) -> Draft {
    let cause: Option<EventId> = live.timeline.at(parcel.through).map(|it| it.id);
    Draft::new(live, Subject::delivery(&parcel.channel), event).because(cause)
}
