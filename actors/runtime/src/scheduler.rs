//! Chooses which task's queue a free worker polls next.
//!
//! Users take turns, and so do the tasks of each user. So nobody's work waits behind more than one
//! job of each other user.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use abaci_events::{Sequence, TaskId, UserId};

use crate::open_jobs::Backlog;

/// A worker with a cold cache leaves a job for this long to a worker with a warm cache.
const WARM_CACHE_WAIT: Duration = Duration::from_secs(15);
/// If no worker with a warm cache took the job, there may be none. The worker then does not wait
/// for that cache again for this long.
const NO_WAIT_PERIOD: Duration = Duration::from_secs(600);
/// How often to poll a queue whose jobs are all running elsewhere, in case one of those workers has
/// died.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The first pause between polls of a queue that should have a job but gave none. It doubles up to
/// `POLL_INTERVAL`.
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// The scheduling state, which all workers of one stage in a process share.
#[derive(Default)]
pub(crate) struct Scheduler {
    count: u64,
    users: BTreeMap<UserId, u64>,
    tasks: BTreeMap<TaskId, QueueState>,
    no_wait_until: BTreeMap<PathBuf, Instant>,
}

struct QueueState {
    turn: u64,
    waiting: Option<Sequence>,
    /// Since when the queue has been unchanged and has given no job.
    since: Instant,
    next_poll: Instant,
    pause: Duration,
    /// The task's cache marker, if this worker does not have that file.
    missing_cache: Option<PathBuf>,
}

impl Scheduler {
    /// Returns the task whose queue to poll now, or else the time at which to ask again.
    pub(crate) fn next<'a>(
        &mut self,
        queues: impl Iterator<Item = (TaskId, &'a Backlog)>,
        now: Instant,
    ) -> Result<TaskId, Instant> {
        let (mut best, mut wake) = (None, now + POLL_INTERVAL);
        for (task, backlog) in queues {
            let new = QueueState {
                turn: 0,
                waiting: None,
                since: now,
                next_poll: now + POLL_INTERVAL,
                pause: POLL_INTERVAL,
                missing_cache: None,
            };
            let queue_state = self.tasks.entry(task).or_insert(new);
            if queue_state.waiting != backlog.waiting {
                queue_state.missing_cache = backlog.cache_marker.clone().filter(|it| !it.exists());
                let defers = queue_state
                    .missing_cache
                    .as_ref()
                    .is_some_and(|it| self.no_wait_until.get(it).is_none_or(|until| *until < now));
                let (wait, pause) = match backlog.waiting {
                    None => (POLL_INTERVAL, POLL_INTERVAL),
                    Some(_) => (if defers { WARM_CACHE_WAIT } else { Duration::ZERO }, FIRST_PAUSE),
                };
                (
                    queue_state.waiting,
                    queue_state.since,
                    queue_state.next_poll,
                    queue_state.pause,
                ) = (backlog.waiting, now + wait, now + wait, pause);
            }
            wake = wake.min(queue_state.next_poll);
            // A queue with no waiting job also gets a turn, because one of its workers may have
            // died.
            let rank = (
                self.users.get(&backlog.owner).copied(),
                queue_state.missing_cache.is_some(),
                queue_state.turn,
                task,
            );
            if queue_state.next_poll <= now && best.as_ref().is_none_or(|best| rank < *best) {
                best = Some(rank);
            }
        }
        let task = best.ok_or(wake)?.3;
        self.tasks.entry(task).and_modify(|queue_state| {
            (queue_state.next_poll, queue_state.pause) =
                (now + queue_state.pause, POLL_INTERVAL.min(queue_state.pause * 2))
        });
        Ok(task)
    }

    /// Records that the task's queue has given a job.
    pub(crate) fn served(&mut self, task: TaskId, owner: &UserId, now: Instant) {
        self.count += 1;
        self.users.insert(owner.clone(), self.count);
        if let Some(queue_state) = self.tasks.get_mut(&task) {
            (queue_state.turn, queue_state.since) = (self.count, now);
            self.no_wait_until
                .extend(queue_state.missing_cache.take().map(|it| (it, now + NO_WAIT_PERIOD)));
        }
    }

    /// Returns `Some` if the task's queue has given no job for `span`, and restarts that timer. The
    /// value says whether a job is waiting.
    pub(crate) fn is_stuck(&mut self, task: TaskId, span: Duration, now: Instant) -> Option<bool> {
        let queue_state =
            self.tasks.get_mut(&task).filter(|queue_state| now > queue_state.since + span)?;
        queue_state.since = now;
        Some(queue_state.waiting.is_some())
    }

    pub(crate) fn forget(&mut self, is_over: impl Fn(&TaskId) -> bool) {
        self.tasks.retain(|task, _| !is_over(task));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backlog(owner: &str, waiting: u64, cache_marker: Option<&str>) -> Backlog {
        Backlog {
            owner: UserId(owner.into()),
            arch: None,
            waiting: Some(Sequence(waiting)),
            cache_marker: cache_marker.map(PathBuf::from),
        }
    }

    #[test]
    fn a_user_with_one_task_gets_as_many_turns_as_one_with_ten() {
        let (mut scheduler, now, mut served) = (Scheduler::default(), Instant::now(), Vec::new());
        for job in 0..20 {
            let queue = |at: u32| {
                (
                    TaskId::derive(&[&at.to_string()]),
                    backlog(if at == 0 { "one" } else { "ten" }, job, None),
                )
            };
            let queues = BTreeMap::from_iter((0..=10).map(queue));
            let task = scheduler.next(queues.iter().map(|(task, it)| (*task, it)), now).unwrap();
            scheduler.served(task, &queues[&task].owner, now);
            served.push((queues[&task].owner.0.clone(), task));
        }
        assert!(served.windows(2).all(|it| it[0].0 != it[1].0));
        assert_eq!(std::collections::BTreeSet::from_iter(served).len(), 11);
    }

    #[test]
    fn a_dead_workers_queue_is_polled_even_if_other_jobs_are_always_waiting() {
        let (mut scheduler, start) = (Scheduler::default(), Instant::now());
        let (busy, orphaned) = (TaskId::NONE, TaskId::derive(&["orphaned"]));
        let running = Backlog { waiting: None, ..backlog("user", 0, None) };
        let tried = (0..3).map(|job| {
            let (waiting, now) = (backlog("user", job.into(), None), start + POLL_INTERVAL * job);
            let task =
                scheduler.next([(busy, &waiting), (orphaned, &running)].into_iter(), now).unwrap();
            scheduler.served(task, &waiting.owner, now);
            task
        });
        assert_eq!(Vec::from_iter(tried), [busy, orphaned, busy]);
    }

    #[test]
    fn a_worker_with_a_cold_cache_waits_only_once_for_one_with_a_warm_cache() {
        let (mut scheduler, now, task) = (Scheduler::default(), Instant::now(), TaskId::NONE);
        let next = |scheduler: &mut Scheduler, backlog: Backlog, now| {
            scheduler.next([(task, &backlog)].into_iter(), now).is_ok()
        };
        assert!(next(&mut scheduler, backlog("user", 1, Some("/")), now));
        assert!(!next(&mut scheduler, backlog("user", 2, Some("/absent")), now));
        assert!(next(&mut scheduler, backlog("user", 2, Some("/absent")), now + WARM_CACHE_WAIT));
        scheduler.served(task, &UserId("user".into()), now + WARM_CACHE_WAIT);
        assert!(next(&mut scheduler, backlog("user", 3, Some("/absent")), now + WARM_CACHE_WAIT));
    }
}
