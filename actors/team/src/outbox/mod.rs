//! What is yet to be sent to each chat and subscriber. It is a fold of the log, so a restart loses
//! nothing, and the pace of sending outlasts one too.

mod news;
mod post;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    CardKind, Channel, Event, Form, Invitee, Lane, Priority, Record, Sequence, SubscriptionId,
    TaskId, Thing, UserId,
    job::{Delivered, Outcome},
};
use abaci_messages::Locale;
use abaci_replay::{Moment, State};
use serde::{Deserialize, Serialize};

use crate::{View, Viewer};
pub use news::{News, covers, is_in};
pub use post::{Due, Pace, Post};

/// In whose right an item is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Reader {
    /// An answer was made for its channel, and `--webhook` is an operator's. Neither needs more right.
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
    /// For an event, how it is indexed.
    moment: Option<Moment>,
    readers: Vec<Reader>,
}

/// Whom an item may still go to.
pub struct Addressee {
    pub viewer: Viewer,
    pub locale: Locale,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outbox {
    posts: BTreeMap<Channel, Post>,
}

impl Outbox {
    pub fn post(&self, channel: &Channel) -> Option<&Post> {
        self.posts.get(channel)
    }

    pub fn posts(&self) -> impl Iterator<Item = (&Channel, &Post)> {
        self.posts.iter()
    }

    /// `state` has folded `record` already.
    pub(crate) fn evolve(&mut self, state: &State, record: &Record, moment: &Moment) {
        let time_ms = record.envelope.time.timestamp_millis();
        let item = |news, moment, readers| {
            let (sequence, task) = (record.sequence, record.envelope.task);
            Item { sequence, time_ms, task, news, moment, readers }
        };
        match &record.event {
            // To tell of a delivery would make another.
            Some(Event::DeliveryStarted { parcel }) => {
                return self.open(&parcel.channel).start(parcel, time_ms);
            }
            Some(Event::DeliveryFinished { parcel, receipt }) => {
                return self.open(&parcel.channel).finish(parcel, receipt, time_ms);
            }
            Some(Event::LogImported { .. }) => {
                return self.posts.values_mut().for_each(Post::clear);
            }
            Some(Event::ChatAnswered { channel, answer: Some(answer) }) => {
                let answer = item(News::Answer(answer.clone()), None, vec![Reader::Asker]);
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
                (Form::Events, _) if news::wants_event(filter, &moment.kind) => {
                    View::new(state, &viewer).shows_event(moment).then_some(&mut events)
                }
                (Form::Cards, Some(news))
                    if filter.types.is_empty() || news::wants_event(filter, news.kind()) =>
                {
                    let is_others = matches!(news, News::Invited(.., it) if *it != Invitee::User(subscription.user.clone()));
                    (!is_others && news.is_shown(&View::new(state, &viewer), moment.task))
                        .then_some(&mut cards)
                }
                _ => None,
            };
            if let Some(readers) = readers
                && news::wants_thing(filter, state, moment.about, moment.task)
                && !state.team().is_locked_out(&subscription.user)
            {
                let channel = Channel::Target(subscription.target.clone());
                readers.entry(channel).or_default().push(Reader::Subscription(subscription.id));
            }
        }
        for (channel, readers) in events {
            self.open(&channel)
                .push(Lane::Urgent, item(News::Event, Some(moment.clone()), readers));
        }
        let Some(news) = news else { return };
        cards.extend(chats(state, record, &news));
        for (channel, readers) in cards {
            let post = self.open(&channel);
            let lane = lane(state, moment.task, &news, &channel, post);
            post.push(lane, item(news.clone(), None, readers));
        }
    }

    fn open(&mut self, channel: &Channel) -> &mut Post {
        self.posts.entry(channel.clone()).or_default()
    }
}

type Readers = BTreeMap<Channel, Vec<Reader>>;

/// The chats that follow a thing: where its task was started or else its owner, and the invited.
fn chats(state: &State, record: &Record, news: &News) -> Readers {
    let (task, mut things) = (record.envelope.task, Vec::new());
    if let Thing::Bug(bug) = news.about(task) {
        things.extend(state.registry().family(bug).iter().map(|entry| Thing::Bug(entry.id)));
        if !matches!(news, News::Bug(..)) {
            things.extend(state.cases(bug).iter().map(|(task, _)| Thing::Task(task.id)));
        }
    }
    things.push(Thing::Task(task));
    for thing in &mut things {
        if let Thing::Task(task) = thing {
            *task = state.leader(*task);
        }
    }
    let invitations = things.iter().flat_map(|thing| state.team().invitations(*thing));
    let mut invitees = BTreeSet::from_iter(invitations.map(|it| it.invitee.clone()));
    // An owner who hears it in the group that they asked in need not hear it twice.
    let started_in = state
        .board()
        .task(state.leader(task))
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

/// Whether news interrupts a channel or waits for its digest.
fn lane(state: &State, task: TaskId, news: &News, channel: &Channel, post: &mut Post) -> Lane {
    let request = state.board().task(state.leader(task)).map(|it| &it.request);
    let conversation = request.and_then(|it| it.options.conversation.as_ref());
    let is_urgent = match news {
        News::TaskStarted | News::TaskFailed => {
            conversation.is_some_and(|it| it.channel == *channel)
        }
        News::PullRequest(..) | News::Invited(..) | News::Parked(_) => true,
        News::Bug(bug, Some(kind)) => {
            let is_first = state.registry().entry(*bug).is_some_and(|it| it.task == task);
            let is_new = is_first && *kind == CardKind::CrashFound;
            let case = state.board().task(task).and_then(|it| it.case(*bug));
            // A verified fix is news even after a stopgap.
            let status = case.filter(|_| *kind == CardKind::FixProposed).map(abaci_replay::status);
            (is_new || news::priority(state, *bug) == Priority::High)
                && post.told.insert((state.registry().root(*bug), *kind, status))
        }
        _ => false,
    };
    if is_urgent { Lane::Urgent } else { Lane::Digest }
}

impl Item {
    /// Rights are checked again as an item leaves, since it may have waited for days. `is_let` says
    /// whether the operator still lets a user use the target.
    pub fn addressee(
        &self,
        state: &State,
        channel: &Channel,
        is_let: impl Fn(&UserId) -> bool,
    ) -> Option<Addressee> {
        let task = state.board().task(state.leader(self.task)).map(|it| &it.request.options);
        let started =
            task.and_then(|it| it.conversation.as_ref()).filter(|it| it.channel == *channel);
        let locale =
            started.map(|it| it.locale).or(state.team().locale(channel)).unwrap_or_default();
        self.readers.iter().find_map(|reader| {
            let (viewer, locale) = match reader {
                Reader::Asker => (Viewer::user(UserId(String::new())), locale),
                Reader::Invitee(Invitee::Group(group)) => {
                    (Viewer::in_group(group.clone(), None), locale)
                }
                Reader::Invitee(Invitee::User(user)) => (Viewer::user(user.clone()), locale),
                Reader::Subscription(id) => {
                    let it = state.team().subscription(*id).filter(|it| is_let(&it.user))?;
                    (Viewer::user(it.user.clone()), it.locale)
                }
            };
            let view = View::new(state, &viewer);
            if view.is_locked_out() {
                return None;
            }
            let is_shown = match &self.moment {
                Some(moment) => view.shows_event(moment),
                None => self.news.is_shown(&view, self.task),
            };
            is_shown.then_some(Addressee { viewer, locale })
        })
    }
}
