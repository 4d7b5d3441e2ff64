//! The queues of one chat or subscriber, and when its next delivery may be sent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use abaci_events::{
    BugId, CardKind, Channel, DeliveryBatch, DeliveryBatchId, Lane, Receipt, Sequence,
    SubscriptionId,
};
use abaci_replay::BugStatus;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Item, News, Reader};

/// An attempt that has not finished after this long is treated as lost.
const LEASE_MS: i64 = 30_000;
/// If more urgent cards than this are waiting, they are sent as one list.
const MAX_SINGLE_CARDS: usize = 5;
/// The most tasks and bugs that one list may have.
const MAX_LISTED: usize = 15;
/// How many past attempts are remembered. No rate limit may count more than this.
const REMEMBERED_ATTEMPTS: usize = 128;

/// The rate limits of a channel.
#[derive(Clone, Copy, Debug)]
pub struct RateLimits {
    /// Each pair allows at most that many attempts in that many milliseconds.
    pub windows: &'static [(usize, i64)],
    /// How long the oldest item of a digest waits.
    pub digest_ms: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ChannelQueue {
    lanes: BTreeMap<Lane, VecDeque<Item>>,
    pub(super) told: BTreeSet<(BugId, CardKind, Option<BugStatus>)>,
    /// The times of the latest attempts.
    attempts: VecDeque<i64>,
    /// The delivery that is being sent or will be tried again. Its content does not change, so its
    /// id stays the same.
    unsettled: Option<DeliveryBatch>,
    quiet_until_ms: i64,
    /// How many attempts in a row have been deferred.
    pub failures: u32,
    pub last: Option<Receipt>,
    /// The result and the time of the last request that was really sent.
    last_sent: Option<(Receipt, i64)>,
}

/// Whether a subscription's deliveries get through.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct DeliveryHealth {
    /// Whether the last request to the target failed.
    pub is_failing: bool,
    /// How many of this subscription's items have not been sent.
    pub waiting: usize,
    /// How many requests in a row have failed and will be tried again.
    pub failures: u32,
    /// The result of the last request to the target, for any of its subscribers.
    pub last: Option<Receipt>,
    pub last_time: Option<DateTime<Utc>>,
}

pub struct DueDelivery<'a> {
    pub batch: DeliveryBatch,
    pub items: Vec<&'a Item>,
}

impl ChannelQueue {
    /// How many items have not been sent.
    pub fn waiting(&self) -> usize {
        self.lanes.values().map(VecDeque::len).sum()
    }

    pub fn health(&self, subscription: SubscriptionId) -> DeliveryHealth {
        let (items, reader) = (self.lanes.values().flatten(), Reader::Subscription(subscription));
        let (last, time_ms) = self.last_sent.clone().unzip();
        DeliveryHealth {
            is_failing: matches!(last, Some(Receipt::Deferred { .. } | Receipt::Refused { .. })),
            waiting: items.filter(|it| it.readers.contains(&reader)).count(),
            failures: self.failures,
            last,
            last_time: time_ms.and_then(DateTime::from_timestamp_millis),
        }
    }

    pub fn due(&self, channel: &Channel, pace: RateLimits, now_ms: i64) -> Option<DueDelivery<'_>> {
        let is_full = |&(most, span): &(usize, i64)| {
            self.attempts.iter().rev().nth(most - 1).is_some_and(|at| now_ms - at < span)
        };
        if now_ms < self.quiet_until_ms || pace.windows.iter().any(is_full) {
            return None;
        }
        let fresh = || {
            self.lanes.iter().find_map(|(lane, items)| {
                let (lane, first) = (*lane, items.front()?.sequence);
                let through = Self::extent(lane, items, now_ms - pace.digest_ms)?;
                let id = DeliveryBatchId::derive(&[
                    &format!("{channel:?}"),
                    &first.0.to_string(),
                    &items[0].time_ms.to_string(),
                ]);
                Some(DeliveryBatch { id, channel: channel.clone(), lane, through })
            })
        };
        let batch = self.unsettled.clone().or_else(fresh)?;
        let items = self.lanes.get(&batch.lane).into_iter().flatten();
        Some(DueDelivery {
            items: items.take_while(|it| it.sequence <= batch.through).collect(),
            batch,
        })
    }

    /// The sequence of the last item that is sent together with the first, or `None` if the lane
    /// must still wait.
    fn extent(lane: Lane, items: &VecDeque<Item>, ripe_ms: i64) -> Option<Sequence> {
        let first = items.front()?;
        if lane == Lane::Digest && first.time_ms > ripe_ms {
            return None;
        } else if matches!(first.news, News::Event | News::ChatAnswer(..) | News::Card(..))
            || lane == Lane::Urgent && items.len() <= MAX_SINGLE_CARDS
        {
            return Some(first.sequence);
        }
        let mut listed = BTreeSet::new();
        let fits = |item: &&Item| {
            listed.insert(item.news.about(item.task));
            listed.len() <= MAX_LISTED && item.news != News::Event
        };
        items.iter().take_while(fits).last().map(|item| item.sequence)
    }

    pub(super) fn clear(&mut self) {
        (self.lanes, self.unsettled, self.quiet_until_ms, self.failures) = Default::default();
    }

    pub(super) fn push(&mut self, lane: Lane, item: Item) {
        self.lanes.entry(lane).or_default().push_back(item);
    }

    pub(super) fn start(&mut self, batch: &DeliveryBatch, time_ms: i64) {
        (self.unsettled, self.quiet_until_ms) = (Some(batch.clone()), time_ms + LEASE_MS);
        // If the attempt never finishes, the receiver may have got it as late as the end of the
        // lease.
        self.attempts.push_back(time_ms + LEASE_MS);
        self.attempts.drain(..self.attempts.len().saturating_sub(REMEMBERED_ATTEMPTS));
    }

    pub(super) fn finish(&mut self, batch: &DeliveryBatch, receipt: &Receipt, time_ms: i64) {
        self.attempts.pop_back();
        if *receipt != Receipt::Withheld {
            self.attempts.push_back(time_ms);
            self.last_sent = Some((receipt.clone(), time_ms));
        }
        self.last = Some(receipt.clone());
        if let Receipt::Deferred { wait_secs, .. } = receipt {
            self.quiet_until_ms = time_ms.saturating_add_unsigned(wait_secs.saturating_mul(1000));
            self.failures += 1;
            return;
        }
        (self.unsettled, self.quiet_until_ms, self.failures) = (None, 0, 0);
        if *receipt == Receipt::Gone {
            self.lanes.clear();
        } else if let Some(items) = self.lanes.get_mut(&batch.lane) {
            items.drain(..items.partition_point(|it| it.sequence <= batch.through));
        }
    }
}
