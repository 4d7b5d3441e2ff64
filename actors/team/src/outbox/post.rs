//! One channel's queues, and when the next parcel may leave.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use abaci_events::{BugId, CardKind, Channel, Lane, Parcel, ParcelId, Receipt, Sequence};
use abaci_replay::BugStatus;
use serde::{Deserialize, Serialize};

use super::{Item, News};

/// An attempt that has not finished by then is taken for lost.
const LEASE_MS: i64 = 30_000;
/// More urgent cards than this at once go out as one list.
const MOST_CARDS: usize = 5;
/// The tasks and bugs in one list.
const MOST_LISTED: usize = 15;
/// The most attempts that any pace looks back on.
const REMEMBERED: usize = 128;

/// How fast a channel may be sent to.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// At most so many attempts in so many milliseconds.
    pub windows: &'static [(usize, i64)],
    /// How long the oldest item of a digest waits.
    pub digest_ms: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Post {
    lanes: BTreeMap<Lane, VecDeque<Item>>,
    pub(super) told: BTreeSet<(BugId, CardKind, Option<BugStatus>)>,
    /// The times of the latest attempts.
    attempts: VecDeque<i64>,
    /// The parcel that is on its way or is to be tried again. It keeps its content, and so its id.
    unsettled: Option<Parcel>,
    quiet_until_ms: i64,
    /// Since the last attempt that was not deferred.
    pub failures: u32,
    pub last: Option<Receipt>,
}

pub struct Due<'a> {
    pub parcel: Parcel,
    pub items: Vec<&'a Item>,
}

impl Post {
    /// How many items have not been sent.
    pub fn waiting(&self) -> usize {
        self.lanes.values().map(VecDeque::len).sum()
    }

    pub fn due(&self, channel: &Channel, pace: Pace, now_ms: i64) -> Option<Due<'_>> {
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
                let id = ParcelId::derive(&[
                    &format!("{channel:?}"),
                    &first.0.to_string(),
                    &items[0].time_ms.to_string(),
                ]);
                Some(Parcel { id, channel: channel.clone(), lane, through })
            })
        };
        let parcel = self.unsettled.clone().or_else(fresh)?;
        let items = self.lanes.get(&parcel.lane).into_iter().flatten();
        Some(Due { items: items.take_while(|it| it.sequence <= parcel.through).collect(), parcel })
    }

    /// The last item that goes with the first.
    fn extent(lane: Lane, items: &VecDeque<Item>, ripe_ms: i64) -> Option<Sequence> {
        let first = items.front()?;
        if lane == Lane::Digest && first.time_ms > ripe_ms {
            return None;
        } else if matches!(first.news, News::Event | News::Answer(_) | News::Card(..))
            || lane == Lane::Urgent && items.len() <= MOST_CARDS
        {
            return Some(first.sequence);
        }
        let mut listed = BTreeSet::new();
        let fits = |item: &&Item| {
            listed.insert(item.news.about(item.task));
            listed.len() <= MOST_LISTED && item.news != News::Event
        };
        items.iter().take_while(fits).last().map(|item| item.sequence)
    }

    pub(super) fn clear(&mut self) {
        (self.lanes, self.unsettled, self.quiet_until_ms, self.failures) = Default::default();
    }

    pub(super) fn push(&mut self, lane: Lane, item: Item) {
        self.lanes.entry(lane).or_default().push_back(item);
    }

    pub(super) fn start(&mut self, parcel: &Parcel, time_ms: i64) {
        (self.unsettled, self.quiet_until_ms) = (Some(parcel.clone()), time_ms + LEASE_MS);
        // If it never finishes, the receiver may have had it as late as this.
        self.attempts.push_back(time_ms + LEASE_MS);
        self.attempts.drain(..self.attempts.len().saturating_sub(REMEMBERED));
    }

    pub(super) fn finish(&mut self, parcel: &Parcel, receipt: &Receipt, time_ms: i64) {
        self.attempts.pop_back();
        self.attempts.extend((*receipt != Receipt::Withheld).then_some(time_ms));
        self.last = Some(receipt.clone());
        if let Receipt::Deferred { wait_secs, .. } = receipt {
            self.quiet_until_ms = time_ms.saturating_add_unsigned(wait_secs.saturating_mul(1000));
            self.failures += 1;
            return;
        }
        (self.unsettled, self.quiet_until_ms, self.failures) = (None, 0, 0);
        if *receipt == Receipt::Gone {
            self.lanes.clear();
        } else if let Some(items) = self.lanes.get_mut(&parcel.lane) {
            items.drain(..items.partition_point(|it| it.sequence <= parcel.through));
        }
    }
}
