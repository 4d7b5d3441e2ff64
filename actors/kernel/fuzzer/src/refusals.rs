//! Tracks the calls that have always failed, each with the attempt that got furthest. The state
//! that such a call sets up is unreachable until one attempt passes every check.

use std::collections::BTreeMap;

use abaci_vm::Trace;
use rand::{Rng, seq::IndexedRandom};

use crate::program::Program;

/// After this many retries with no progress, a call's weight drops to a quarter.
const RETRY_DECAY: f64 = 4.0;
/// This errno usually means that the kernel lacks the feature, whatever the arguments are.
const EOPNOTSUPP: u32 = 95;

/// The weight factor for a call that creates an object. Many other calls fail until it succeeds.
const CREATOR_WEIGHT: f64 = 8.0;

fn creates_object(name: &str) -> bool {
    ["NEW", "$new_", "bind$"].iter().any(|it| name.contains(it))
}

#[derive(Default)]
pub(super) struct Refusals {
    /// Keyed by call name. The value is `None` once the call has succeeded.
    calls: BTreeMap<String, Option<BestAttempt>>,
}

struct BestAttempt {
    /// A program that ends with the failing call.
    program: Program,
    /// How many different edges the call took.
    depth: usize,
    errno: u32,
    tries: u32,
}

impl Refusals {
    /// Records the result of the call at `at`, which took `depth` distinct edges in the target.
    pub(super) fn note(&mut self, program: &Program, traces: &[Trace], at: usize, depth: usize) {
        let (name, errno) = (&program.calls[at].name, traces[at].errno);
        let is_further = match self.calls.get(name) {
            Some(None) => false,
            Some(Some(known)) => errno == 0 || depth > known.depth,
            None => true,
        };
        if !is_further || traces[at].blocks.is_empty() {
            return;
        }
        let furthest = (errno != 0).then(|| {
            let passed =
                program.calls[..at].iter().zip(traces).filter(|(_, trace)| trace.errno == 0);
            let calls = passed.map(|(call, _)| call).chain([&program.calls[at]]).cloned().collect();
            BestAttempt { program: Program { calls }, depth, errno, tries: 0 }
        });
        self.calls.insert(name.clone(), furthest);
    }

    /// Picks a program whose failing last call is worth varying. Returns `None` more often as the
    /// calls are retried without progress.
    pub(super) fn next(&mut self, rng: &mut impl Rng) -> Option<Program> {
        let weight = |it: &BestAttempt| {
            let base = if it.errno == EOPNOTSUPP { 0.2 } else { 1.0 };
            let name = it.program.calls.last().map_or("", |call| &call.name);
            let base = if creates_object(name) { base * CREATOR_WEIGHT } else { base };
            base / (1.0 + f64::from(it.tries) / RETRY_DECAY).powi(2)
        };
        let mut open = Vec::from_iter(self.calls.values_mut().flatten());
        // The index one past the end stands for retrying nothing.
        let places = Vec::from_iter(0..=open.len());
        let at =
            places.choose_weighted(rng, |at| open.get(*at).map_or(1.0, |it| weight(it))).ok()?;
        let chosen = open.get_mut(*at)?;
        chosen.tries += 1;
        Some(chosen.program.clone())
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng};

    use super::*;
    use crate::program::Invocation;

    #[test]
    fn the_deepest_try_is_kept_until_the_call_is_accepted() {
        let (mut refusals, mut rng) = (Refusals::default(), StdRng::seed_from_u64(1));
        let mut after = |names: &[&str], errnos: &[u32], depth| {
            let program =
                Program { calls: names.iter().map(|it| Invocation::new(it, Vec::new())).collect() };
            let traces = Vec::from_iter(errnos.iter().map(|&errno| Trace {
                errno,
                blocks: vec![1],
                ..Trace::default()
            }));
            refusals.note(&program, &traces, names.len() - 1, depth);
            let next = (0..50).find_map(|_| refusals.next(&mut rng));
            next.map(|it| String::from_iter(it.calls.into_iter().map(|call| call.name)))
        };
        assert_eq!(after(&["a", "b", "f"], &[0, 22, 22], 5).unwrap(), "af");
        assert_eq!(after(&["c", "f"], &[0, 22], 4).unwrap(), "af");
        assert_eq!(after(&["d", "f"], &[0, 22], 6).unwrap(), "df");
        assert_eq!(after(&["f"], &[0], 3), None);
        assert_eq!(after(&["f"], &[22], 9), None);
    }
}
