//! How many clean runs it takes to believe that a defect is absent. Probabilities are in
//! millionths.

use abaci_events::{BugId, Kernel, Reproducer, Tally, job::Trial};

pub(crate) const CERTAIN: u64 = 1_000_000;
/// The accepted chance that a kernel with the defect passes all its runs: one in a thousand.
const ACCEPTED_MISS: u64 = CERTAIN / 1000;
const MAX_RUNS: u32 = 100;
/// This limit is enough for the least reliable reproducer that is accepted, with one crash in 60
/// runs.
const MAX_RUNS_TO_VERIFY: u32 = 2000;

/// Whether to run a reproducer once more to measure its crash rate. `others` is how many runs in
/// `tally` failed in some other way.
///
/// Measuring stops at the tenth crash or the thirtieth run. A reproducer that somebody has seen to
/// work (`is_given`) gets 60 runs for its first crash, which misses a rate of 0.1 once in 500.
pub fn needs_another_run(tally: Tally, others: u32, is_given: bool) -> bool {
    let most = match tally.crashes {
        _ if others == tally.runs => 10,
        0 if is_given => 60,
        _ => 30,
    };
    tally.runs < most && tally.crashes < 10
}

/// The chance that a reproducer with this record misses a defect in all of `runs` runs. Its crash
/// rate is taken as (crashes + 1) / (runs + 2), so that a short perfect record is not certainty.
pub(crate) fn miss(measured: Tally, runs: u32) -> u64 {
    let misses = u64::from(measured.runs.saturating_sub(measured.crashes)) + 1;
    let out_of = u64::from(measured.runs) + 2;
    (0..runs).fold(CERTAIN, |chance, _| (chance * misses).div_ceil(out_of))
}

/// How many clean runs verify a patch. A patch that fixes nothing passes that many less than once
/// in a thousand.
///
/// Each possible crash rate is weighted by its likelihood for `measured`. A short record cannot
/// rule out low rates, and those are what lets a defect pass. So this needs more runs than the mean
/// rate would suggest.
pub(crate) fn runs_to_verify(measured: Tally) -> u32 {
    let (misses, out_of) = (measured.runs.saturating_sub(measured.crashes) + 1, measured.runs + 2);
    let (mut chance, mut runs) = (CERTAIN * CERTAIN, 0);
    while chance >= ACCEPTED_MISS * CERTAIN && runs < MAX_RUNS_TO_VERIFY {
        chance = (chance * u64::from(misses + runs)).div_ceil(u64::from(out_of + runs));
        runs += 1;
    }
    runs
}

/// The trial that tells whether `kernel` has the reproducer's defect.
pub(crate) fn trial(bug: BugId, kernel: &Kernel, reproducer: &Reproducer) -> Trial {
    let enough = |runs: &u32| miss(reproducer.tally, *runs) < ACCEPTED_MISS;
    Trial {
        bug,
        kernel: kernel.clone(),
        source: reproducer.source.clone(),
        runs: (1..MAX_RUNS).find(enough).unwrap_or(MAX_RUNS),
        slowest_ms: reproducer.slowest_ms,
        language: reproducer.language,
        batch: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_of_a_miss_falls_with_runs_and_rounds_up() {
        let half = Tally { runs: 10, crashes: 5 };
        assert_eq!(miss(half, 0), CERTAIN);
        assert_eq!(miss(half, 3), CERTAIN / 8);
        assert_eq!(miss(Tally { runs: 5, crashes: 5 }, 4), 417);
        assert_eq!(miss(half, 100), 1);
    }

    /// Checks the closed form in `runs_to_verify` by integrating numerically over all crash rates.
    #[test]
    fn an_unfixed_defect_passes_verification_less_than_once_in_a_thousand() {
        for (crashes, runs) in [(10, 10), (10, 14), (10, 30), (3, 30), (1, 30), (1, 60)] {
            let weight = |clean: u32| -> f64 {
                let rates = (0..20_000).map(|at| (f64::from(at) + 0.5) / 20_000.0);
                let misses = (runs - crashes + clean) as i32;
                rates.map(|rate| rate.powi(crashes as i32) * (1.0 - rate).powi(misses)).sum()
            };
            let enough = runs_to_verify(Tally { runs, crashes });
            let passes = [enough, enough - 1].map(|clean| weight(clean) / weight(0));
            assert!(passes[0] < 0.001 && passes[1] > 0.000_999, "{crashes}/{runs}: {passes:?}");
        }
    }
}
