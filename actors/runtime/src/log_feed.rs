//! One reader of the log for all actors of a process, so that each entry is fetched and checked
//! once.

use std::rc::Rc;

use abaci_events::Sequence;
use abaci_log::{Decoded, Log, Result, decoded};
use futures::{SinkExt, StreamExt, channel::mpsc, stream::Stream};

/// How many entries the feed may read ahead of the slowest actor.
const READ_AHEAD: usize = 256;

/// A decoded entry, or an error from the log. Entries continue after an outage.
pub(crate) type FeedItem = Rc<Result<Decoded>>;

#[derive(Default)]
pub(crate) struct Feed {
    /// The actors' channels, each with the last sequence that the actor had read when it
    /// subscribed.
    subscribers: Vec<(Sequence, mpsc::Sender<FeedItem>)>,
}

impl Feed {
    pub(crate) fn after(&mut self, at: Sequence) -> impl Stream<Item = FeedItem> + use<> {
        let (subscriber, item) = mpsc::channel(READ_AHEAD);
        self.subscribers.push((at, subscriber));
        item
    }

    /// Feeds the log to the subscribers, until all of them have gone.
    pub(crate) async fn run(mut self, log: Log) {
        let Some(first) = self.subscribers.iter().map(|(at, _)| *at).min() else { return };
        let mut entries = decoded(log.follow_after(first));
        while self.subscribers.iter().any(|(_, subscriber)| !subscriber.is_closed())
            && let Some(entry) = entries.next().await
        {
            if let Ok((entry, Err(why))) = &entry {
                tracing::debug!(sequence = entry.sequence.0, %why, "skipped a message");
            }
            let sequence = entry.as_ref().ok().map(|(entry, _)| entry.sequence);
            let item = Rc::new(entry);
            for (at, subscriber) in &mut self.subscribers {
                if sequence.is_none_or(|it| it > *at) {
                    let _ = subscriber.feed(item.clone()).await;
                }
            }
        }
    }
}
