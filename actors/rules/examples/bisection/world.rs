//! A made-up history with one flaky defect, which counts what is spent on it.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};

pub const COMMITS: usize = 4096;
const HINTED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hints {
    None,
    /// They mark `HINTED` commits, with the cause among them or not.
    Right,
    Wrong,
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub rate: f64,
    pub hints: Hints,
    /// Merges, 10% of the commits broken, and an unrelated crash in 5% of the runs.
    pub is_rough: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Run {
    Passed,
    Crashed,
    Unrelated,
}

/// Commit 0 is good and the last is bad.
pub struct World {
    pub parents: Vec<Vec<usize>>,
    pub cause: usize,
    pub hinted: BTreeSet<usize>,
    pub broken: Vec<bool>,
    defective: Vec<bool>,
    setting: Setting,
    rng: StdRng,
    pub builds: u32,
    pub runs: u32,
}

impl World {
    pub fn new(setting: Setting, seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let parents = graph(&mut rng, setting.is_rough);
        let cause = rng.random_range(1..=COMMITS);
        let mut hinted = BTreeSet::from_iter((setting.hints == Hints::Right).then_some(cause));
        while setting.hints != Hints::None && hinted.len() < HINTED {
            hinted.extend(Some(rng.random_range(1..=COMMITS)).filter(|it| *it != cause));
        }
        let is_broken = |at| setting.is_rough && rng.random_bool(0.1) && at != 0 && at != COMMITS;
        let broken = (0..=COMMITS).map(is_broken).collect();
        let mut defective = Vec::new();
        for (at, parents) in parents.iter().enumerate() {
            defective.push(at == cause || parents.iter().any(|parent| defective[*parent]));
        }
        Self { parents, cause, hinted, broken, defective, setting, rng, builds: 0, runs: 0 }
    }

    /// Whether it builds. The kernel that crashed is there before any bisection, and costs nothing.
    pub fn build(&mut self, commit: usize, is_patched: bool) -> bool {
        self.builds += u32::from(commit != COMMITS || is_patched);
        !self.broken[commit]
    }

    pub fn run(&mut self, commit: usize, reverted: Option<usize>) -> Run {
        self.runs += 1;
        if self.setting.is_rough && self.rng.random_bool(0.05) {
            return Run::Unrelated;
        }
        let is_defective = self.defective[commit] && reverted != Some(self.cause);
        if is_defective && self.rng.random_bool(self.setting.rate) {
            Run::Crashed
        } else {
            Run::Passed
        }
    }
}

/// A line, or a trunk that merges branches of up to 40 commits, each from one of its last 30.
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
