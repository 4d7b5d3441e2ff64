use abaci_events::{BugId, CardKind, Channel, Lane, Receipt, Sequence, TaskId};

use super::{ChannelQueue, Item, News, RateLimits};

const PACE: RateLimits = RateLimits { windows: &[(18, 60_000)], digest_ms: 900_000 };

fn channel() -> Channel {
    Channel::Target("team".into())
}

fn push(queue: &mut ChannelQueue, lane: Lane, time_ms: i64, bug: usize) {
    let news = News::Bug(BugId::derive(&[&bug.to_string()]), Some(CardKind::CrashFound));
    let sequence = Sequence(time_ms as u64);
    let (task, indexed, readers) = (TaskId::NONE, None, Vec::new());
    queue.push(lane, Item { sequence, time_ms, task, news, indexed, readers });
}

/// How many items went, if any were due.
fn send(queue: &mut ChannelQueue, now_ms: i64, receipt: &Receipt) -> Option<usize> {
    let due = queue.due(&channel(), PACE, now_ms)?;
    let (count, batch) = (due.items.len(), due.batch);
    queue.start(&batch, now_ms);
    queue.finish(&batch, receipt, now_ms);
    Some(count)
}

#[test]
fn a_flood_of_new_bugs_keeps_to_the_pace_and_loses_none() {
    let (mut queue, mut sent) = (ChannelQueue::default(), Vec::new());
    for now in (1..400_000).step_by(100) {
        if now < 100_000 {
            push(&mut queue, Lane::Urgent, now, now as usize);
        }
        sent.extend(send(&mut queue, now, &Receipt::Delivered).map(|count| (now, count)));
    }
    assert_eq!(sent.iter().map(|it| it.1).sum::<usize>(), 1000);
    assert!(sent.windows(19).all(|it| it[18].0 - it[0].0 >= 60_000));
}

#[test]
fn a_digest_waits_for_its_time_and_takes_every_repeat() {
    let mut queue = ChannelQueue::default();
    (1..=1000).for_each(|at| push(&mut queue, Lane::Digest, at, at as usize % 5));
    assert_eq!(send(&mut queue, 900_000, &Receipt::Delivered), None);
    assert_eq!(send(&mut queue, 900_001, &Receipt::Delivered), Some(1000));
    assert_eq!(queue.waiting(), 0);
}

#[test]
fn a_parcel_that_was_deferred_or_lost_goes_again_as_it_was() {
    let mut queue = ChannelQueue::default();
    push(&mut queue, Lane::Digest, 1, 1);
    let batch = queue.due(&channel(), PACE, 1_000_000).unwrap().batch;
    send(&mut queue, 1_000_000, &Receipt::Deferred { reason: Default::default(), wait_secs: 600 });
    push(&mut queue, Lane::Digest, 2, 2);
    assert!(queue.due(&channel(), PACE, 1_599_999).is_none());
    assert_eq!(queue.due(&channel(), PACE, 1_600_000).unwrap().batch, batch);
    queue.start(&batch, 1_600_000);
    assert!(queue.due(&channel(), PACE, 1_629_999).is_none());
    assert_eq!(queue.due(&channel(), PACE, 1_630_000).unwrap().batch, batch);
}
