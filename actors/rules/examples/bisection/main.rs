//! Bisects fake histories with the bisect actor's rules, and compares them with `git bisect` and
//! syzbot's voting rule.
//!
//! Usage: bisection [TRIALS [FIRST_SEED]]

mod baselines;
mod fake_history;
mod false_failures;
mod rules;

use fake_history::{FakeHistory, Hints, Scenario};

/// The longest list of suspects that counts as an answer.
const SHORT_LIST: usize = 8;

type Method = fn(&mut FakeHistory) -> Vec<usize>;

#[derive(Debug, Default)]
struct Score {
    /// `right` and `wrong` are shares of the trials. The other trials gave no answer, or a long
    /// list of suspects.
    right: f64,
    wrong: f64,
    mean_builds: f64,
    median_builds: u32,
    mean_runs: f64,
}

fn score(method: Method, scenario: Scenario, seeds: std::ops::Range<u64>) -> Score {
    let (mut score, mut builds, share) =
        (Score::default(), Vec::new(), 1.0 / (seeds.end - seeds.start) as f64);
    for seed in seeds {
        let mut fake = FakeHistory::new(scenario, seed);
        let suspects = method(&mut fake);
        let is_hidden = suspects.len() <= SHORT_LIST && suspects.iter().any(|it| fake.broken[*it]);
        if !suspects.is_empty() && !suspects.contains(&fake.cause) {
            score.wrong += share;
        } else if suspects.len() == 1 || is_hidden {
            score.right += share;
        }
        score.mean_builds += share * f64::from(fake.builds);
        score.mean_runs += share * f64::from(fake.runs);
        builds.push(fake.builds);
    }
    builds.sort();
    Score { median_builds: builds[builds.len() / 2], ..score }
}

fn main() -> Result<(), std::num::ParseIntError> {
    let argument =
        |at, default| std::env::args().nth(at).map_or(Ok(default), |it| it.parse::<u64>());
    let (trials, first) = (argument(1, 1000)?.max(1), argument(2, 0)?);
    false_failures::print_table(first..first + trials);
    println!("\nCells: right, wrong; mean (median) builds; mean runs.\n");
    println!(
        "| History | Crash rate | ABACI | syzbot's rule | `git bisect` |\n|---|---|---|---|---|"
    );
    for (name, hints, is_rough) in [
        ("Plain", Hints::None, false),
        ("Right hints", Hints::Right, false),
        ("Wrong hints", Hints::Wrong, false),
        ("Rough", Hints::None, true),
    ] {
        for rate in [1.0, 0.5, 0.2, 0.1] {
            let cell = |method| {
                let it = score(method, Scenario { rate, hints, is_rough }, first..first + trials);
                let (right, wrong) = (100.0 * it.right, 100.0 * it.wrong);
                format!(
                    "{right:.1}%, {wrong:.1}%; {:.1} ({}); {:.0}",
                    it.mean_builds, it.median_builds, it.mean_runs
                )
            };
            // The baselines take no hints.
            let baseline = |method| if hints == Hints::None { cell(method) } else { String::new() };
            let [syzbot, git] = [baselines::syzbot as Method, baselines::git_bisect].map(baseline);
            println!("| {name} | {rate} | {} | {syzbot} | {git} |", cell(rules::abaci));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_right_at_every_rate_with_few_builds_and_half_of_syzbots_runs() {
        for rate in [1.0, 0.5, 0.2, 0.1] {
            let scenario = Scenario { rate, hints: Hints::None, is_rough: false };
            let [own, syzbot] =
                [rules::abaci as Method, baselines::syzbot].map(|it| score(it, scenario, 0..20));
            assert!(own.right > 0.99 && own.mean_builds <= 16.0, "{rate}: {own:?}");
            assert!(rate < 0.5 || 2.0 * own.mean_runs <= syzbot.mean_runs, "{own:?} {syzbot:?}");
        }
    }

    #[test]
    fn right_hints_save_builds_and_neither_wrong_ones_nor_a_rough_history_mislead() {
        let scored =
            |hints, is_rough| score(rules::abaci, Scenario { rate: 0.5, hints, is_rough }, 0..20);
        assert!(scored(Hints::Right, false).median_builds <= 7);
        for score in [scored(Hints::Wrong, false), scored(Hints::None, true)] {
            assert!(score.right > 0.9 && score.wrong == 0.0, "{score:?}");
        }
    }

    /// With these seeds, a hinted commit's parent has the defect and passes its first runs.
    #[test]
    fn a_hinted_commit_that_no_revert_confirms_is_not_the_answer() {
        let scenario = Scenario { rate: 0.2, hints: Hints::Wrong, is_rough: false };
        for seed in [59, 68, 124, 210, 475] {
            let mut fake = FakeHistory::new(scenario, seed);
            assert_eq!(rules::abaci(&mut fake), [fake.cause], "{seed}");
        }
    }
}
