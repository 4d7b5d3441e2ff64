//! What is still to be sent to each chat and subscriber. It is folded from the log, so a restart
//! loses no message and resets no rate limit.

mod channel_queue;
mod news;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    CardKind, Channel, Event, Invitee, Lane, Priority, Record, Sequence, SubscriptionFormat,
    SubscriptionId, TaskId, TaskOrBug, UserId,
    job::{Delivered, Outcome},
};
use abaci_messages::Locale;
use abaci_replay::{IndexedEvent, State};
use serde::{Deserialize, Serialize};

use crate::{View, Viewer};
pub use channel_queue::{ChannelQueue, DeliveryHealth, DueDelivery, RateLimits};
pub use news::{News, matches_type, names_subsystem};

/// Whose permission an item is sent under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Reader {
    /// The item is the bot's answer in this chat, or a card for an operator's `--webhook`. Neither
    /// needs a further check.
    Asker,
    Invitee(Invitee),
    Subscription(SubscriptionId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub sequence: Sequence,
    pub time_ms: i64,
    pub task: TaskId,
    pub news: News,
    /// If the item is an event, its entry in the index.
    indexed: Option<IndexedEvent>,
    readers: Vec<Reader>,
}

/// A reader who is still allowed to get an item, and their language.
pub struct Addressee {
    pub viewer: Viewer,
    pub locale: Locale,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outbox {
    queues: BTreeMap<Channel, ChannelQueue>,
}

impl Outbox {
    pub fn queue(&self, channel: &Channel) -> Option<&ChannelQueue> {
        self.queues.get(channel)
    }

    pub fn queues(&self) -> impl Iterator<Item = (&Channel, &ChannelQueue)> {
        self.queues.iter()
    }

    /// `state` must already have folded `record`.
    pub(crate) fn evolve(&mut self, state: &State, record: &Record, indexed: &IndexedEvent) {
        let time_ms = record.envelope.time.timestamp_millis();
        let item = |news, indexed, readers| {
            let (sequence, task) = (record.sequence, record.envelope.task);
            Item { sequence, time_ms, task, news, indexed, readers }
        };
        match &record.event {
            // Delivery events are never sent to subscribers, since each would cause another
            // delivery.
            Some(Event::DeliveryStarted { batch }) => {
                return self.open(&batch.channel).start(batch, time_ms);
            }
            Some(Event::DeliveryFinished { batch, receipt }) => {
                return self.open(&batch.channel).finish(batch, receipt, time_ms);
            }
            Some(Event::LogImported { .. }) => {
                return self.queues.values_mut().for_each(ChannelQueue::clear);
            }
            Some(Event::ChatAnswered { channel, answer: Some(answer), locale }) => {
                let answer =
                    item(News::ChatAnswer(answer.clone(), *locale), None, vec![Reader::Asker]);
                self.open(channel).push(Lane::Answer, answer);
            }
            Some(Event::JobFinished { job, outcome: Outcome::Deliver(delivered) }) => {
                if let Delivered::Queued { target, card } = &**delivered {
                    let card = item(News::Card(*job, card.clone()), None, vec![Reader::Asker]);
                    self.open(&Channel::Target(target.clone())).push(Lane::Urgent, card);
                }
            }
            _ => {}
        }
        let news = News::of(state, record);
        let (mut events, mut cards) = <(Readers, Readers)>::default();
        for subscription in state.team().subscriptions() {
            let (filter, viewer) = (&subscription.filter, Viewer::user(subscription.user.clone()));
            let readers = match (subscription.form, &news) {
                (SubscriptionFormat::Events, _) if news::wants_event(filter, &indexed.kind) => {
                    View::new(state, &viewer).shows_event(indexed).then_some(&mut events)
                }
                (SubscriptionFormat::Cards, Some(news))
                    if filter.types.is_empty() || news::wants_event(filter, news.kind()) =>
                {
                    let is_others = matches!(news, News::Invited(.., it) if *it != Invitee::User(subscription.user.clone()));
                    (!is_others && news.is_shown(&View::new(state, &viewer), indexed.task))
                        .then_some(&mut cards)
                }
                _ => None,
            };
            if let Some(readers) = readers
                && news::wants_thing(filter, state, indexed.about, indexed.task)
                && !state.team().is_locked_out(&subscription.user)
            {
                let channel = Channel::Target(subscription.target.clone());
                readers.entry(channel).or_default().push(Reader::Subscription(subscription.id));
            }
        }
        for (channel, readers) in events {
            self.open(&channel)
                .push(Lane::Urgent, item(News::Event, Some(indexed.clone()), readers));
        }
        let Some(news) = news else { return };
        cards.extend(chats(state, record, &news));
        for (channel, readers) in cards {
            let queue = self.open(&channel);
            let lane = lane(state, indexed.task, &news, &channel, queue);
            queue.push(lane, item(news.clone(), None, readers));
        }
    }

    fn open(&mut self, channel: &Channel) -> &mut ChannelQueue {
        self.queues.entry(channel.clone()).or_default()
    }
}

type Readers = BTreeMap<Channel, Vec<Reader>>;

/// The chats that get this news: those of the invitees, and that of the owner.
fn chats(state: &State, record: &Record, news: &News) -> Readers {
    let (task, mut things) = (record.envelope.task, Vec::new());
    if let TaskOrBug::Bug(bug) = news.about(task) {
        things.extend(state.registry().family(bug).iter().map(|entry| TaskOrBug::Bug(entry.id)));
        if !matches!(news, News::Bug(..)) {
            things.extend(state.cases(bug).iter().map(|(task, _)| TaskOrBug::Task(task.id)));
        }
    }
    things.push(TaskOrBug::Task(task));
    for thing in &mut things {
        if let TaskOrBug::Task(task) = thing {
            *task = state.parent_or_own_id(*task);
        }
    }
    let invitations = things.iter().flat_map(|thing| state.team().invitations(*thing));
    let mut invitees = BTreeSet::from_iter(invitations.map(|it| it.invitee.clone()));
    // If the owner started the task in a group that gets the news, they do not get it directly too.
    let started_in = state
        .shared_state()
        .task(state.parent_or_own_id(task))
        .and_then(|it| it.request.options.conversation.as_ref());
    if !matches!(started_in.map(|it| &it.channel), Some(Channel::Group(group)) if invitees.contains(&Invitee::Group(group.clone())))
    {
        invitees.insert(Invitee::User(record.envelope.owner.clone()));
    }
    let mut source = None;
    match &record.event {
        Some(Event::InvitationMade { invitee, .. }) => invitees = [invitee.clone()].into(),
        Some(Event::CommentAdded { author, channel, .. }) => {
            invitees.remove(&Invitee::User(author.clone()));
            source = channel.as_ref();
        }
        _ => {}
    }
    let channel = |invitee: &Invitee| match invitee {
        Invitee::Group(group) => Some(Channel::Group(group.clone())),
        Invitee::User(user) => state.team().member(user)?.staff.clone().map(Channel::Direct),
    };
    let addressed =
        invitees.into_iter().filter_map(|it| Some((channel(&it)?, vec![Reader::Invitee(it)])));
    addressed.filter(|(channel, _)| Some(channel) != source).collect()
}

/// Decides whether news is sent at once or waits for the channel's next digest.
fn lane(
    state: &State,
    task: TaskId,
    news: &News,
    channel: &Channel,
    queue: &mut ChannelQueue,
) -> Lane {
    let request = state.shared_state().task(state.parent_or_own_id(task)).map(|it| &it.request);
    let conversation = request.and_then(|it| it.options.conversation.as_ref());
    let is_urgent = match news {
        News::TaskStarted | News::TaskFailed => {
            conversation.is_some_and(|it| it.channel == *channel)
        }
        News::PullRequest(..) | News::Invited(..) | News::Parked(_) => true,
        News::Bug(bug, Some(kind)) => {
            let is_first = state.registry().entry(*bug).is_some_and(|it| it.task == task);
            let is_new = is_first && *kind == CardKind::CrashFound;
            let case = state.shared_state().task(task).and_then(|it| it.case(*bug));
            // A verified fix is news even after a stopgap.
            let status =
                case.filter(|_| *kind == CardKind::FixProposed).map(abaci_replay::case_status);
            (is_new || news::priority(state, *bug) == Priority::High)
                && queue.told.insert((state.registry().root(*bug), *kind, status))
        }
        _ => false,
    };
    if is_urgent { Lane::Urgent } else { Lane::Digest }
}

impl Item {
    /// Checks permissions again just before an item is sent, since it may have waited for days.
    /// `may_use_target` says whether the operator still lets a user use the target.
    pub fn addressee(
        &self,
        state: &State,
        channel: &Channel,
        may_use_target: impl Fn(&UserId) -> bool,
    ) -> Option<Addressee> {
        let task = state
            .shared_state()
            .task(state.parent_or_own_id(self.task))
            .map(|it| &it.request.options);
        let started =
            task.and_then(|it| it.conversation.as_ref()).filter(|it| it.channel == *channel);
        let locale = match self.news {
            News::ChatAnswer(_, locale) => locale,
            _ => started.map(|it| it.locale).or(state.team().locale(channel)).unwrap_or_default(),
        };
        self.readers.iter().find_map(|reader| {
            let (viewer, locale) = match reader {
                Reader::Asker => (Viewer::user(UserId(String::new())), locale),
                Reader::Invitee(Invitee::Group(group)) => {
                    (Viewer::in_group(group.clone(), None), locale)
                }
                Reader::Invitee(Invitee::User(user)) => (Viewer::user(user.clone()), locale),
                Reader::Subscription(id) => {
                    let it =
                        state.team().subscription(*id).filter(|it| may_use_target(&it.user))?;
                    (Viewer::user(it.user.clone()), it.locale)
                }
            };
            let view = View::new(state, &viewer);
            if view.is_locked_out() {
                return None;
            }
            let is_shown = match &self.indexed {
                Some(indexed) => view.shows_event(indexed),
                None => self.news.is_shown(&view, self.task),
            };
            is_shown.then_some(Addressee { viewer, locale })
        })
    }
}
