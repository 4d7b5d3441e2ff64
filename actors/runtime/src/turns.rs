//! Which task's queue a free slot tries next.
//!
//! Users take turns, and then each user's tasks, so that nobody's work waits behind more than one
//! job of each other user.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use abaci_events::{Sequence, TaskId, UserId};

use crate::open_jobs::Backlog;

/// A worker without the objects leaves a job for this long to one that has them.
const DEFERENCE: Duration = Duration::from_secs(15);
/// If none has then come for it, there may be none, and the worker does not wait again for this long.
const SELF_RELIANCE: Duration = Duration::from_secs(600);
/// Between looks at a queue whose jobs other workers have, in case one of those has died.
const WATCH: Duration = Duration::from_secs(1);
/// Between looks at a queue that is to have a job and has given none. It doubles up to `WATCH`.
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// It is shared by the slots that one process has for one stage.
#[derive(Default)]
pub(crate) struct Turns {
    count: u64,
    users: BTreeMap<UserId, u64>,
    tasks: BTreeMap<TaskId, Line>,
    self_reliant: BTreeMap<PathBuf, Instant>,
}

struct Line {
    turn: u64,
    waiting: Option<Sequence>,
    /// Since when its queue has been as it is, and has given nothing.
    since: Instant,
    next_look: Instant,
    pause: Duration,
    /// The objects that this worker lacks for it.
    lacks: Option<PathBuf>,
}

impl Turns {
    /// The task whose queue is to be tried now, or else when to ask again.
    pub(crate) fn next<'a>(
        &mut self,
        queues: impl Iterator<Item = (TaskId, &'a Backlog)>,
        now: Instant,
    ) -> Result<TaskId, Instant> {
        let (mut best, mut wake) = (None, now + WATCH);
        for (task, backlog) in queues {
            let new = Line {
                turn: 0,
                waiting: None,
                since: now,
                next_look: now + WATCH,
                pause: WATCH,
                lacks: None,
            };
            let line = self.tasks.entry(task).or_insert(new);
            if line.waiting != backlog.waiting {
                line.lacks = backlog.objects.clone().filter(|it| !it.exists());
                let defers = line
                    .lacks
                    .as_ref()
                    .is_some_and(|it| self.self_reliant.get(it).is_none_or(|until| *until < now));
                let (wait, pause) = match backlog.waiting {
                    None => (WATCH, WATCH),
                    Some(_) => (if defers { DEFERENCE } else { Duration::ZERO }, FIRST_PAUSE),
                };
                (line.waiting, line.since, line.next_look, line.pause) =
                    (backlog.waiting, now + wait, now + wait, pause);
            }
            wake = wake.min(line.next_look);
            // A queue with no job that waits has its turn too, since one of its workers may have died.
            let rank =
                (self.users.get(&backlog.owner).copied(), line.lacks.is_some(), line.turn, task);
            if line.next_look <= now && best.as_ref().is_none_or(|best| rank < *best) {
                best = Some(rank);
            }
        }
        let task = best.ok_or(wake)?.3;
        self.tasks.entry(task).and_modify(|line| {
            (line.next_look, line.pause) = (now + line.pause, WATCH.min(line.pause * 2))
        });
        Ok(task)
    }

    /// The task's queue has given a job.
    pub(crate) fn served(&mut self, task: TaskId, owner: &UserId, now: Instant) {
        self.count += 1;
        self.users.insert(owner.clone(), self.count);
        if let Some(line) = self.tasks.get_mut(&task) {
            (line.turn, line.since) = (self.count, now);
            self.self_reliant.extend(line.lacks.take().map(|it| (it, now + SELF_RELIANCE)));
        }
    }

    /// If the task's queue has given nothing for so long, whether a job waits. The time then starts again.
    pub(crate) fn is_stuck(&mut self, task: TaskId, span: Duration, now: Instant) -> Option<bool> {
        let line = self.tasks.get_mut(&task).filter(|line| now > line.since + span)?;
        line.since = now;
        Some(line.waiting.is_some())
    }

    pub(crate) fn forget(&mut self, is_over: impl Fn(&TaskId) -> bool) {
        self.tasks.retain(|task, _| !is_over(task));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backlog(owner: &str, waiting: u64, objects: Option<&str>) -> Backlog {
        Backlog {
            owner: UserId(owner.into()),
            arch: None,
            waiting: Some(Sequence(waiting)),
            objects: objects.map(PathBuf::from),
        }
    }

    #[test]
    fn a_user_with_one_task_gets_as_many_turns_as_one_with_ten() {
        let (mut turns, now, mut served) = (Turns::default(), Instant::now(), Vec::new());
        for job in 0..20 {
            let queue = |at: u32| {
                (
                    TaskId::derive(&[&at.to_string()]),
                    backlog(if at == 0 { "one" } else { "ten" }, job, None),
                )
            };
            let queues = BTreeMap::from_iter((0..=10).map(queue));
            let task = turns.next(queues.iter().map(|(task, it)| (*task, it)), now).unwrap();
            turns.served(task, &queues[&task].owner, now);
            served.push((queues[&task].owner.0.clone(), task));
        }
        assert!(served.windows(2).all(|it| it[0].0 != it[1].0));
        assert_eq!(std::collections::BTreeSet::from_iter(served).len(), 11);
    }

    #[test]
    fn a_dead_workers_job_is_looked_for_though_other_jobs_always_wait() {
        let (mut turns, start) = (Turns::default(), Instant::now());
        let (busy, orphaned) = (TaskId::NONE, TaskId::derive(&["orphaned"]));
        let running = Backlog { waiting: None, ..backlog("user", 0, None) };
        let tried = (0..3).map(|job| {
            let (waiting, now) = (backlog("user", job.into(), None), start + WATCH * job);
            let task =
                turns.next([(busy, &waiting), (orphaned, &running)].into_iter(), now).unwrap();
            turns.served(task, &waiting.owner, now);
            task
        });
        assert_eq!(Vec::from_iter(tried), [busy, orphaned, busy]);
    }

    #[test]
    fn a_worker_without_the_objects_waits_for_one_with_them_but_not_twice_in_vain() {
        let (mut turns, now, task) = (Turns::default(), Instant::now(), TaskId::NONE);
        let next = |turns: &mut Turns, backlog: Backlog, now| {
            turns.next([(task, &backlog)].into_iter(), now).is_ok()
        };
        assert!(next(&mut turns, backlog("user", 1, Some("/")), now));
        assert!(!next(&mut turns, backlog("user", 2, Some("/absent")), now));
        assert!(next(&mut turns, backlog("user", 2, Some("/absent")), now + DEFERENCE));
        turns.served(task, &UserId("user".into()), now + DEFERENCE);
        assert!(next(&mut turns, backlog("user", 3, Some("/absent")), now + DEFERENCE));
    }
}
