//! One reader of the log for all the actors of a crew, so that an entry is fetched and checked once.

use std::rc::Rc;

use abaci_events::Sequence;
use abaci_log::{Decoded, Log, Result, decoded};
use futures::{SinkExt, StreamExt, channel::mpsc, stream::Stream};

/// How far it reads ahead of the slowest actor.
const LEAD: usize = 256;

/// An error tells of an outage, and entries go on after it.
pub(crate) type News = Rc<Result<Decoded>>;

#[derive(Default)]
pub(crate) struct Feed {
    /// Each with the last sequence that it had when it joined.
    takers: Vec<(Sequence, mpsc::Sender<News>)>,
}

impl Feed {
    pub(crate) fn after(&mut self, at: Sequence) -> impl Stream<Item = News> + use<> {
        let (taker, news) = mpsc::channel(LEAD);
        self.takers.push((at, taker));
        news
    }

    /// Goes on for as long as any of its streams is read.
    pub(crate) async fn run(mut self, log: Log) {
        let Some(first) = self.takers.iter().map(|(at, _)| *at).min() else { return };
        let mut entries = decoded(log.follow_after(first));
        while self.takers.iter().any(|(_, taker)| !taker.is_closed())
            && let Some(entry) = entries.next().await
        {
            if let Ok((entry, Err(why))) = &entry {
                tracing::debug!(sequence = entry.sequence.0, %why, "skipped a message");
            }
            let sequence = entry.as_ref().ok().map(|(entry, _)| entry.sequence);
            let news = Rc::new(entry);
            for (at, taker) in &mut self.takers {
                if sequence.is_none_or(|it| it > *at) {
                    let _ = taker.feed(news.clone()).await;
                }
            }
        }
    }
}
