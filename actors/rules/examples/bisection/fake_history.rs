//! A fake history with one flaky defect. It counts the builds and runs that a bisection uses.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};

pub const COMMITS: usize = 4096;
const HINTED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hints {
    None,
    /// `HINTED` commits have a hint, and the cause is one of them.
    Right,
    /// `HINTED` commits have a hint, and the cause is not one of them.
    Wrong,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub rate: f64,
    pub hints: Hints,
    /// Whether the history has merges, 10% broken commits, and an unrelated crash in 5% of the
    /// runs.
    pub is_rough: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    Passed,
    Crashed,
    Unrelated,
}

/// Commit 0 is good and the last is bad.
pub struct FakeHistory {
    pub parents: Vec<Vec<usize>>,
    pub cause: usize,
    pub hinted: BTreeSet<usize>,
    pub broken: Vec<bool>,
    defective: Vec<bool>,
    scenario: Scenario,
    rng: StdRng,
    pub builds: u32,
    pub runs: u32,
}

impl FakeHistory {
    pub fn new(scenario: Scenario, seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let parents = graph(&mut rng, scenario.is_rough);
        let cause = rng.random_range(1..=COMMITS);
        let mut hinted = BTreeSet::from_iter((scenario.hints == Hints::Right).then_some(cause));
        while scenario.hints != Hints::None && hinted.len() < HINTED {
            hinted.extend(Some(rng.random_range(1..=COMMITS)).filter(|it| *it != cause));
        }
        let is_broken = |at| scenario.is_rough && rng.random_bool(0.1) && at != 0 && at != COMMITS;
        let broken = (0..=COMMITS).map(is_broken).collect();
        let mut defective = Vec::new();
        for (at, parents) in parents.iter().enumerate() {
            defective.push(at == cause || parents.iter().any(|parent| defective[*parent]));
        }
        Self { parents, cause, hinted, broken, defective, scenario, rng, builds: 0, runs: 0 }
    }

    /// Returns whether the commit builds. The unpatched last commit is not counted, since it was
    /// built before the bisection.
    pub fn build(&mut self, commit: usize, is_patched: bool) -> bool {
        self.builds += u32::from(commit != COMMITS || is_patched);
        !self.broken[commit]
    }

    pub fn run(&mut self, commit: usize, reverted: Option<usize>) -> Run {
        self.runs += 1;
        if self.scenario.is_rough && self.rng.random_bool(0.05) {
            return Run::Unrelated;
        }
        let is_defective = self.defective[commit] && reverted != Some(self.cause);
        if is_defective && self.rng.random_bool(self.scenario.rate) {
            Run::Crashed
        } else {
            Run::Passed
        }
    }
}

/// The parents of each commit. The history is linear, or it is a trunk that merges branches of up
/// to 40 commits. Each branch forks from one of the trunk's last 30 commits.
fn graph(rng: &mut StdRng, has_merges: bool) -> Vec<Vec<usize>> {
    let (mut parents, mut trunk) = (vec![Vec::new()], vec![0]);
    while parents.len() <= COMMITS {
        let mut own = vec![trunk[trunk.len() - 1]];
        let length = rng.random_range(1..=40).min(COMMITS - parents.len());
        if has_merges && length > 0 && rng.random_bool(0.5) {
            let mut side = trunk[trunk.len() - 1 - rng.random_range(0..trunk.len().min(30))];
            for _ in 0..length {
                parents.push(vec![side]);
                side = parents.len() - 1;
            }
            own.push(side);
        }
        trunk.push(parents.len());
        parents.push(own);
    }
    parents
}
