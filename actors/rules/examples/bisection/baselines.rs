//! The baselines: `git bisect` with one run per step, and with syzbot's voting rule.

use crate::fake_history::{COMMITS, FakeHistory, Run};

/// Returns the first bad commit, or all candidates if skipped commits hide it.
pub fn git_bisect(fake: &mut FakeHistory) -> Vec<usize> {
    halve(fake, |fake, commit| Some(fake.run(commit, None) != Run::Passed))
}

/// syzbot's rule: 20 runs on the first commit, then 10 per step, or 20 once a bad commit has
/// crashed in fewer than half of its runs. A commit is good with no crash, bad with at least 2 of
/// 10 or 3 of 20, and otherwise skipped. Any crash counts. Returns an empty list if the first
/// commit is not bad.
pub fn syzbot(fake: &mut FakeHistory) -> Vec<usize> {
    let mut is_flaky = false;
    let mut vote = |fake: &mut FakeHistory, commit| {
        let (runs, least) = if is_flaky || commit == COMMITS { (20, 3) } else { (10, 2) };
        let crashes = (0..runs).filter(|_| fake.run(commit, None) != Run::Passed).count();
        is_flaky |= crashes >= least && 2 * crashes < runs;
        (crashes == 0 || crashes >= least).then_some(crashes > 0)
    };
    if vote(fake, COMMITS) == Some(true) { halve(fake, vote) } else { Vec::new() }
}

fn halve(
    fake: &mut FakeHistory,
    mut is_bad: impl FnMut(&mut FakeHistory, usize) -> Option<bool>,
) -> Vec<usize> {
    let (mut suspects, mut skipped) = (Vec::from_iter(1..=COMMITS), Vec::new());
    loop {
        // A sample stands in for git's exact count of each commit's ancestors.
        let open = Vec::from_iter(
            suspects[..suspects.len() - 1].iter().copied().filter(|it| !skipped.contains(it)),
        );
        let middle = open
            .get(open.len() / 2)
            .into_iter()
            .chain(open.iter().step_by(open.len().div_ceil(63).max(1)));
        let sample = Vec::from_iter(middle.copied().take(64));
        let mut reach = vec![0u64; COMMITS + 1];
        sample.iter().enumerate().for_each(|(bit, at)| reach[*at] |= 1 << bit);
        for &at in suspects.iter().rev() {
            fake.parents[at].iter().for_each(|parent| reach[*parent] |= reach[at]);
        }
        let is_behind = |bit: usize, at: &usize| reach[*at] >> bit & 1 == 1;
        let imbalance = |bit: &usize| {
            (2 * suspects.iter().filter(|at| is_behind(*bit, at)).count()).abs_diff(suspects.len())
        };
        let Some(bit) = (0..sample.len()).min_by_key(imbalance) else { return suspects };
        match fake.build(sample[bit], false).then(|| is_bad(fake, sample[bit])).flatten() {
            Some(is_bad) => suspects.retain(|at| is_behind(bit, at) == is_bad),
            None => skipped.push(sample[bit]),
        }
    }
}
