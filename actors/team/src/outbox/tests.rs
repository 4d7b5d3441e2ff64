use abaci_events::{BugId, CardKind, Channel, Lane, Receipt, Sequence, TaskId};

use super::{Item, News, Pace, Post};

const PACE: Pace = Pace { windows: &[(18, 60_000)], digest_ms: 900_000 };

fn channel() -> Channel {
    Channel::Target("team".into())
}

fn push(post: &mut Post, lane: Lane, time_ms: i64, bug: usize) {
    let news = News::Bug(BugId::derive(&[&bug.to_string()]), Some(CardKind::CrashFound));
    let sequence = Sequence(time_ms as u64);
    let (task, moment, readers) = (TaskId::NONE, None, Vec::new());
    post.push(lane, Item { sequence, time_ms, task, news, moment, readers });
}

/// How many items went, if any were due.
fn send(post: &mut Post, now_ms: i64, receipt: &Receipt) -> Option<usize> {
    let due = post.due(&channel(), PACE, now_ms)?;
    let (count, parcel) = (due.items.len(), due.parcel);
    post.start(&parcel, now_ms);
    post.finish(&parcel, receipt, now_ms);
    Some(count)
}

#[test]
fn a_flood_of_new_bugs_keeps_to_the_pace_and_loses_none() {
    let (mut post, mut sent) = (Post::default(), Vec::new());
    for now in (1..400_000).step_by(100) {
        if now < 100_000 {
            push(&mut post, Lane::Urgent, now, now as usize);
        }
        sent.extend(send(&mut post, now, &Receipt::Delivered).map(|count| (now, count)));
    }
    assert_eq!(sent.iter().map(|it| it.1).sum::<usize>(), 1000);
    assert!(sent.windows(19).all(|it| it[18].0 - it[0].0 >= 60_000));
}

#[test]
fn a_digest_waits_for_its_time_and_takes_every_repeat() {
    let mut post = Post::default();
    (1..=1000).for_each(|at| push(&mut post, Lane::Digest, at, at as usize % 5));
    assert_eq!(send(&mut post, 900_000, &Receipt::Delivered), None);
    assert_eq!(send(&mut post, 900_001, &Receipt::Delivered), Some(1000));
    assert_eq!(post.waiting(), 0);
}

#[test]
fn a_parcel_that_was_deferred_or_lost_goes_again_as_it_was() {
    let mut post = Post::default();
    push(&mut post, Lane::Digest, 1, 1);
    let parcel = post.due(&channel(), PACE, 1_000_000).unwrap().parcel;
    send(&mut post, 1_000_000, &Receipt::Deferred { reason: String::new(), wait_secs: 600 });
    push(&mut post, Lane::Digest, 2, 2);
    assert!(post.due(&channel(), PACE, 1_599_999).is_none());
    assert_eq!(post.due(&channel(), PACE, 1_600_000).unwrap().parcel, parcel);
    post.start(&parcel, 1_600_000);
    assert!(post.due(&channel(), PACE, 1_629_999).is_none());
    assert_eq!(post.due(&channel(), PACE, 1_630_000).unwrap().parcel, parcel);
}
