//! Runs the search of `abaci bisect` with a command that also fails without the defect, and checks
//! that the stated confidence holds.

use std::convert::Infallible;

use abaci_events::{Tally, job::*};
use abaci_rules::bisect::search::{Listing, command};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::rules::{id, number};

const COMMITS: usize = 64;
/// The rate of false failures, whether they start only at a random commit before the cause, and the
/// failure rate with the defect.
const COMMANDS: [(f64, bool, f64); 6] = [
    (0.0, false, 1.0),
    (0.0, false, 0.3),
    (0.02, false, 0.4),
    (0.1, false, 0.46),
    (0.2, false, 1.0),
    (0.2, true, 1.0),
];

/// Returns the end of the search, and what it tested.
fn search(mut fails: impl FnMut(usize) -> bool) -> (SearchEnd, Vec<Tried>) {
    let mut listing = Listing::starting_at(id(0));
    (1..=COMMITS).for_each(|at| listing.push(id(at), [at - 1], None, Hint::None));
    let mut batch = |at, limit: Tally| {
        let mut tally = Tally::default();
        while tally.runs < limit.runs && tally.crashes < limit.crashes {
            tally = tally + Tally { runs: 1, crashes: fails(at).into() };
        }
        Some(tally)
    };
    let (mut state, bad) =
        (command::new_search(), Revision { commit: id(COMMITS), merged_with: None });
    command::record(
        &mut state,
        &bad,
        batch(COMMITS, Tally { runs: 100, crashes: command::FIRST_FAILURES }),
    );
    loop {
        let Ok(step) = listing.step(&state, |_| Ok::<_, Infallible>(Vec::new()));
        let StepChosen::Run { revision, runs, .. } = step else {
            let StepChosen::End { end, .. } = step else { unreachable!("nothing is pending") };
            return (end, state.tried);
        };
        let limit = command::batch_limit(&state, &revision, runs);
        command::record(&mut state, &revision, batch(number(&revision.commit), limit));
    }
}

pub fn print_table(seeds: std::ops::Range<u64>) {
    println!("| False failures | With the defect | Right | Wrong | No answer | Mean runs |");
    println!("|---|---|---|---|---|---|");
    for (noise, starts_late, rate) in COMMANDS {
        let (mut counts, mut all_runs) = ([0; 3], 0);
        for seed in seeds.clone() {
            let mut rng = StdRng::seed_from_u64(seed);
            let cause = rng.random_range(1..=COMMITS);
            let since = if starts_late { rng.random_range(0..cause) } else { 0 };
            let chance = |at| if at >= cause { rate } else { noise * f64::from(at >= since) };
            let (end, tried) = search(|at| rng.random_bool(chance(at)));
            all_runs +=
                tried.iter().flat_map(|it| it.tally).map(|it| u64::from(it.runs)).sum::<u64>();
            counts[match end {
                SearchEnd::Found { commit, .. } => usize::from(commit != id(cause)),
                _ => 2,
            }] += 1;
        }
        let ([right, wrong, none], runs) = (counts, all_runs / (seeds.end - seeds.start));
        let late = if starts_late { ", from some commit on" } else { "" };
        println!("| {noise}{late} | {rate} | {right} | {wrong} | {none} | {runs} |");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flaky_command_whose_first_runs_all_fail_is_not_taken_for_a_reliable_one() {
        for seed in 0..15 {
            let (mut rng, mut runs) = (StdRng::seed_from_u64(seed), 0);
            let cause = rng.random_range(1..=COMMITS);
            let (end, _) = search(|at| {
                runs += 1;
                at >= cause && (runs <= command::FIRST_FAILURES || rng.random_bool(0.3))
            });
            assert!(
                matches!(end, SearchEnd::Found { commit, .. } if commit == id(cause)),
                "{seed}"
            );
        }
    }

    #[test]
    fn the_bad_revision_is_not_run_again_once_the_command_has_skipped_it() {
        let mut listing = Listing::starting_at(id(0));
        (1..=COMMITS).for_each(|at| listing.push(id(at), [at - 1], None, Hint::None));
        let (mut state, revision) =
            (command::new_search(), |at| Revision { commit: id(at), merged_with: None });
        command::record(&mut state, &revision(COMMITS), None);
        command::record(&mut state, &revision(30), Some(Tally { runs: 4, crashes: 1 }));
        let Ok(step) = listing.step(&state, |_| Ok::<_, Infallible>(Vec::new()));
        assert!(matches!(step, StepChosen::Run { revision, .. } if revision.commit != id(COMMITS)));
    }

    #[test]
    fn a_flaky_command_is_settled_without_building_one_commit_after_another() {
        for (noise, rate) in [(0.0, 0.3), (0.1, 0.46)] {
            for seed in 0..15 {
                let mut rng = StdRng::seed_from_u64(seed);
                let cause = rng.random_range(1..=COMMITS);
                let (end, tried) =
                    search(|at| rng.random_bool(if at >= cause { rate } else { noise }));
                assert!(matches!(end, SearchEnd::Found { commit, .. } if commit == id(cause)));
                assert!(tried.len() <= 20, "{noise} {seed}: {}", tried.len());
            }
        }
    }
}
