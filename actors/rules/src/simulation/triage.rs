//! Several crashes at once: which are one bug, and when each gets its turn to be reproduced.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::identity::tests::report;

fn world(crashes: &[(&str, bool)]) -> World {
    let planted = |&(frames, is_fixable): &(&str, bool)| Planted {
        report: report(Damage::NullDereference, frames),
        is_fixable,
    };
    World {
        cause: 40,
        fix: Some(80),
        tagged: vec![80],
        crashes: crashes.iter().map(planted).collect(),
        ..World::default()
    }
}

/// The positions of the crashes of each bug.
fn groups(world: &World, seed: u64) -> Vec<Vec<u64>> {
    let mut simulation = Simulation::default();
    let task = simulation.run(world, seed, u64::MAX);
    assert_eq!(task.ending, Some(Ending::Finished));
    let mut groups = std::collections::BTreeMap::<_, std::collections::BTreeSet<_>>::new();
    for crash in &task.crashes {
        groups
            .entry(simulation.registry.root(crash.bug.unwrap()))
            .or_default()
            .insert(crash.crash.log.size);
    }
    let mut groups = Vec::from_iter(groups.into_values().map(Vec::from_iter));
    groups.sort();
    groups
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn crashes_that_one_fix_removes_are_one_bug(seed: u64) {
        let world = world(&[("a_get a_ioctl", true), ("a_set a_ioctl", true), ("a_other a_ioctl", false)]);
        prop_assert_eq!(groups(&world, seed), [vec![0, 1], vec![2]]);
    }

    #[test]
    fn a_crash_that_outlasts_its_bugs_fix_is_another_bug(seed: u64) {
        let world = world(&[("a_get a_show", true), ("a_get a_bill", false), ("a_get a_list", true)]);
        prop_assert_eq!(groups(&world, seed), [vec![0, 2], vec![1]]);
    }
}

#[test]
fn slow_reproduction_waits_for_fuzzing_and_still_gets_its_turn() {
    let crashes = ["a_one", "a_two", "a_three", "a_four", "a_five"].map(|it| (it, false));
    let world = World {
        reproducing_secs: 300,
        fuzzing_secs: Some(3600),
        fix: None,
        tagged: Vec::new(),
        ..world(&crashes)
    };
    let mut simulation = Simulation::default();
    let task = simulation.run(&world, 1, u64::MAX);
    assert!(task.cases.len() == 5 && task.cases.iter().all(|case| case.reproducer.is_some()));
    assert!(!simulation.turns.is_empty());
    assert!(
        simulation.turns.iter().all(|(reproducing, fuzzing)| *reproducing <= 60_000 + fuzzing / 2),
        "{:?}",
        simulation.turns
    );
}

#[test]
fn a_crash_that_the_check_of_a_submitted_bugs_patch_meets_is_filed_and_not_analysed() {
    let crashes = [("a_get a_ioctl", true), ("b_put b_write", false)];
    let task =
        Simulation::default().run(&World { is_submitted: true, ..world(&crashes) }, 1, u64::MAX);
    assert_eq!(task.ending, Some(Ending::Finished));
    let [own, other] = &task.cases[..] else { panic!("{} bugs", task.cases.len()) };
    assert!(own.verified_fix().is_some() && other.reproducer.is_none());
    assert!(other.unreproduced.as_ref().unwrap().contains("while a patch for another bug"));
}
