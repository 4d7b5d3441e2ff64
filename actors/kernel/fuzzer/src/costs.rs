//! The time that each kind of call takes, so that a slow one which finds nothing is made seldom.

use std::time::Duration;

use abaci_syzlang::COMPANION;
use abaci_vm::Trace;
use rustc_hash::FxHashMap;

/// A call is slow if it takes this many times as long as the mean of all, and as the mean of those
/// that reach the target. So a target's only way in is never slow.
const SLOW: u64 = 3;
/// Since it last reached something new, a slow call may take one part in this many of the time.
const SHARE_FOR_A_SLOW_CALL: u32 = 24;
/// One that is not the target's own may take one part in this many, whatever it reaches.
const SHARE_FOR_A_SLOW_COMPANION: u32 = 200;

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

    pub(super) fn has_had_its_share(&self, name: &str) -> bool {
        let usual = self.all.mean_nanoseconds().max(self.reaching.mean_nanoseconds());
        self.named.get(name).is_some_and(|cost| {
            let is_spent = match name.ends_with(COMPANION) {
                true => cost.time * SHARE_FOR_A_SLOW_COMPANION > self.all.time,
                false => cost.fruitless_time * SHARE_FOR_A_SLOW_CALL > self.all.time,
            };
            cost.mean_nanoseconds() > SLOW * usual && is_spent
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
        assert!(costs.has_had_its_share("slow") && !costs.has_had_its_share("quick"));
        costs.note("slow", &trace(50, &[3]), true);
        assert!(!costs.has_had_its_share("slow"));
    }

    #[test]
    fn the_only_call_that_reaches_the_target_is_never_held_back() {
        let mut costs = Costs::default();
        (0..100).for_each(|_| costs.note("elsewhere", &trace(1, &[]), false));
        costs.note("way in", &trace(50, &[1]), false);
        assert!(!costs.has_had_its_share("way in"));
    }
}
