//! `git bisect`, with one run a step and with syzbot's vote.

use crate::world::{COMMITS, Run, World};

/// The first bad commit, or those that skipped commits leave. Empty if it gives up.
pub fn git_bisect(world: &mut World) -> Vec<usize> {
    halve(world, |world, commit| Some(world.run(commit, None) != Run::Passed))
}

/// 20 runs on the first commit, then 10 a step, or 20 once a bad step has crashed in under half.
/// Good is no crash, bad is at least 2 of 10 or 3 of 20, and the rest is skipped. Any crash counts.
pub fn syzbot(world: &mut World) -> Vec<usize> {
    let mut is_flaky = false;
    let mut vote = |world: &mut World, commit| {
        let (runs, least) = if is_flaky || commit == COMMITS { (20, 3) } else { (10, 2) };
        let crashes = (0..runs).filter(|_| world.run(commit, None) != Run::Passed).count();
        is_flaky |= crashes >= least && 2 * crashes < runs;
        (crashes == 0 || crashes >= least).then_some(crashes > 0)
    };
    if vote(world, COMMITS) == Some(true) { halve(world, vote) } else { Vec::new() }
}

fn halve(
    world: &mut World,
    mut is_bad: impl FnMut(&mut World, usize) -> Option<bool>,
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
            world.parents[at].iter().for_each(|parent| reach[*parent] |= reach[at]);
        }
        let is_behind = |bit: usize, at: &usize| reach[*at] >> bit & 1 == 1;
        let imbalance = |bit: &usize| {
            (2 * suspects.iter().filter(|at| is_behind(*bit, at)).count()).abs_diff(suspects.len())
        };
        let Some(bit) = (0..sample.len()).min_by_key(imbalance) else { return suspects };
        match world.build(sample[bit], false).then(|| is_bad(world, sample[bit])).flatten() {
            Some(is_bad) => suspects.retain(|at| is_behind(bit, at) == is_bad),
            None => skipped.push(sample[bit]),
        }
    }
}
