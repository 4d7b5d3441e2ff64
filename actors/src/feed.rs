//! One reader of the log for all the actors of a crew, so that an entry is fetched and checked once.

use std::rc::Rc;

use abaci_events::{Record, Sequence};
use abaci_log::{Entry, Error, Log};
use futures::{SinkExt, StreamExt, channel::mpsc, stream::Stream};

/// How far it reads ahead of the slowest actor.
const LEAD: usize = 256;

pub(crate) enum News {
    /// With its record, unless it is no event.
    Entry(Entry, Option<Box<Record>>),
    /// Entries go on after it.
    Outage(Error),
}

#[derive(Default)]
pub(crate) struct Feed {
    /// Each with the last sequence that it had when it joined.
    takers: Vec<(Sequence, mpsc::Sender<Rc<News>>)>,
}

impl Feed {
    pub(crate) fn after(&mut self, at: Sequence) -> impl Stream<Item = Rc<News>> + use<> {
        let (taker, news) = mpsc::channel(LEAD);
        self.takers.push((at, taker));
        news
    }

    /// Goes on for as long as any of its streams is read.
    pub(crate) async fn run(mut self, log: Log) {
        let Some(first) = self.takers.iter().map(|(at, _)| *at).min() else { return };
        let mut entries = log.follow_after(first);
        while self.takers.iter().any(|(_, taker)| !taker.is_closed())
            && let Some(entry) = entries.next().await
        {
            let sequence = entry.as_ref().ok().map(|it| it.sequence);
            let news = Rc::new(entry.map_or_else(News::Outage, decode));
            for (at, taker) in &mut self.takers {
                if sequence.is_none_or(|it| it > *at) {
                    let _ = taker.feed(news.clone()).await;
                }
            }
        }
    }
}

fn decode(entry: Entry) -> News {
    let skip = |why: &_| tracing::debug!(sequence = entry.sequence.0, %why, "skipped a message");
    let record = entry.record().inspect_err(skip).ok();
    News::Entry(entry, record.map(Box::new))
}
