//! A fake kernel history that answers every job at once ([`FakeKernel`]), and a loop that runs all
//! actors' rules against it ([`Simulator`]).
//!
//! The fake kernel keeps no state, so workers in any number of processes give the same answers.

mod fake_kernel;
mod fake_repair_tools;
#[cfg(test)]
mod series_tests;
mod simulator;
#[cfg(test)]
mod tests;

use abaci_events::{job::*, *};
pub use fake_kernel::*;
pub use fake_repair_tools::*;
pub use simulator::*;

/// Upstream has commits 0 to `UPSTREAM`. The downstream tree forks at `FORK`, and numbers its own
/// commits from `OWN` to `TIP`.
pub const FORK: u32 = 60;
pub const UPSTREAM: u32 = 99;
pub const OWN: u32 = 200;
pub const TIP: u32 = 220;
pub const OTHER_LOG: u32 = 1000;
pub const EARLY_LOG: u32 = 1001;

pub fn commit_id(number: u32) -> CommitId {
    format!("{number:040x}").parse().unwrap()
}

pub fn number(commit: &CommitId) -> u32 {
    u32::from_str_radix(commit.as_str(), 16).unwrap()
}

pub fn commit(number: u32) -> Commit {
    Commit { commit: commit_id(number), subject: format!("change {number}") }
}

/// The ancestors of `tip`, oldest first, ending with `tip` itself.
pub fn history(tip: u32) -> Vec<u32> {
    if tip < OWN { (0..=tip).collect() } else { (0..=FORK).chain(OWN..=tip).collect() }
}

/// An artifact that encodes a number in its size.
pub fn fake_artifact(number: u32) -> Artifact {
    Artifact { size: number.into(), ..Artifact::of(b"") }
}

/// An artifact that encodes the set of commits in a kernel or a patch mail. Its digest has one bit
/// per commit.
pub fn commit_set(commits: Vec<u32>) -> Artifact {
    let digit = |at: u32| {
        format!(
            "{:x}",
            (0..4u32)
                .filter(|bit| commits.contains(&(4 * at + bit)))
                .map(|bit| 1 << bit)
                .sum::<u8>()
        )
    };
    Artifact { sha256: String::from_iter((0..64).map(digit)).parse().unwrap(), size: 1 }
}

fn members(commit_set: &Artifact) -> Vec<u32> {
    let digits =
        Vec::from_iter(commit_set.sha256.as_str().chars().filter_map(|it| it.to_digit(16)));
    (0..256).filter(|commit| digits[*commit as usize / 4] >> (commit % 4) & 1 == 1).collect()
}
