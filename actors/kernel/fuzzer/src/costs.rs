//! Tracks the time that each call takes, so that a slow call which finds nothing is seldom made.

use std::time::Duration;

use abaci_syzlang::COMPANION;
use abaci_vm::Trace;
use rustc_hash::FxHashMap;

/// A call is slow if its mean time is this many times both the mean of all calls and the mean of
/// the calls that reach the target. So the only call that reaches a target is never slow.
const SLOW_FACTOR: u64 = 3;
/// A slow call may use 1/N of the total time without finding new coverage.
const SLOW_CALL_TIME_DIVISOR: u32 = 24;
/// A slow companion call, which is not part of the target, may use 1/N of the total time, whatever
/// it finds.
const SLOW_COMPANION_TIME_DIVISOR: u32 = 200;

#[derive(Default)]
pub(super) struct Costs {
    all: Cost,
    reaching: Cost,
    named: FxHashMap<String, Cost>,
}

#[derive(Default)]
struct Cost {
    runs: u64,
    time: Duration,
    fruitless_time: Duration,
}

impl Cost {
    fn add(&mut self, time: Duration, is_new: bool) {
        self.runs += 1;
        self.time += time;
        self.fruitless_time = if is_new { Duration::ZERO } else { self.fruitless_time + time };
    }

    fn mean_nanoseconds(&self) -> u64 {
        self.time.as_nanos() as u64 / self.runs.max(1)
    }
}

impl Costs {
    pub(super) fn note(&mut self, name: &str, trace: &Trace, is_new: bool) {
        self.all.add(trace.time, is_new);
        if !trace.blocks.is_empty() {
            self.reaching.add(trace.time, is_new);
        }
        self.named.entry(name.into()).or_default().add(trace.time, is_new);
    }

    pub(super) fn is_over_budget(&self, name: &str) -> bool {
        let usual = self.all.mean_nanoseconds().max(self.reaching.mean_nanoseconds());
        self.named.get(name).is_some_and(|cost| {
            let is_spent = match name.ends_with(COMPANION) {
                true => cost.time * SLOW_COMPANION_TIME_DIVISOR > self.all.time,
                false => cost.fruitless_time * SLOW_CALL_TIME_DIVISOR > self.all.time,
            };
            cost.mean_nanoseconds() > SLOW_FACTOR * usual && is_spent
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(milliseconds: u64, blocks: &[u32]) -> Trace {
        Trace {
            time: Duration::from_millis(milliseconds),
            blocks: blocks.into(),
            ..Trace::default()
        }
    }

    #[test]
    fn a_slow_call_is_held_back_until_it_finds_something() {
        let mut costs = Costs::default();
        (0..100).for_each(|_| costs.note("quick", &trace(1, &[1]), false));
        costs.note("slow", &trace(50, &[2]), false);
        assert!(costs.is_over_budget("slow") && !costs.is_over_budget("quick"));
        costs.note("slow", &trace(50, &[3]), true);
        assert!(!costs.is_over_budget("slow"));
    }

    #[test]
    fn the_only_call_that_reaches_the_target_is_never_held_back() {
        let mut costs = Costs::default();
        (0..100).for_each(|_| costs.note("elsewhere", &trace(1, &[]), false));
        costs.note("way in", &trace(50, &[1]), false);
        assert!(!costs.is_over_budget("way in"));
    }
}
