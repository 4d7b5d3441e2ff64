//! Tests with several crashes at once: which are the same bug, and when each is reproduced.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::identity::tests::report;

fn fake_kernel(crashes: &[(&str, bool)]) -> FakeKernel {
    let fake_crash = |&(frames, is_fixable): &(&str, bool)| FakeCrash {
        report: report(Damage::NullDereference, frames),
        is_fixable,
    };
    FakeKernel {
        cause: 40,
        fix: Some(80),
        tagged: vec![80],
        crashes: crashes.iter().map(fake_crash).collect(),
        ..FakeKernel::default()
    }
}

/// The indexes of the fake crashes, grouped by bug.
fn groups(fake: &FakeKernel, seed: u64) -> Vec<Vec<u64>> {
    let mut simulation = Simulation::default();
    let task = simulation.run(fake, seed, u64::MAX);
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
        let fake = fake_kernel(&[("a_get a_ioctl", true), ("a_set a_ioctl", true), ("a_other a_ioctl", false)]);
        prop_assert_eq!(groups(&fake, seed), [vec![0, 1], vec![2]]);
    }

    #[test]
    fn a_crash_that_survives_its_bugs_fix_is_another_bug(seed: u64) {
        let fake = fake_kernel(&[("a_get a_show", true), ("a_get a_bill", false), ("a_get a_list", true)]);
        prop_assert_eq!(groups(&fake, seed), [vec![0, 2], vec![1]]);
    }
}

#[test]
fn slow_reproduction_waits_for_fuzzing_and_still_gets_its_turn() {
    let crashes = ["a_one", "a_two", "a_three", "a_four", "a_five"].map(|it| (it, false));
    let fake = FakeKernel {
        reproducing_secs: 300,
        fuzzing_secs: Some(3600),
        fix: None,
        tagged: Vec::new(),
        ..fake_kernel(&crashes)
    };
    let mut simulation = Simulation::default();
    let task = simulation.run(&fake, 1, u64::MAX);
    assert!(task.cases.len() == 5 && task.cases.iter().all(|case| case.reproducer.is_some()));
    assert!(!simulation.reproduction_starts.is_empty());
    assert!(
        simulation
            .reproduction_starts
            .iter()
            .all(|(reproducing, fuzzing)| *reproducing <= 60_000 + fuzzing / 2),
        "{:?}",
        simulation.reproduction_starts
    );
}

#[test]
fn a_crash_found_while_testing_a_submitted_bugs_patch_is_filed_and_not_analysed() {
    let crashes = [("a_get a_ioctl", true), ("b_put b_write", false)];
    let task = Simulation::default().run(
        &FakeKernel { is_submitted: true, ..fake_kernel(&crashes) },
        1,
        u64::MAX,
    );
    assert_eq!(task.ending, Some(Ending::Finished));
    let [own, other] = &task.cases[..] else { panic!("{} bugs", task.cases.len()) };
    assert!(own.verified_fix().is_some() && other.reproducer.is_none());
    assert!(
        other.unreproduced.as_ref().unwrap().to_string().contains("while a patch for another bug")
    );
}
