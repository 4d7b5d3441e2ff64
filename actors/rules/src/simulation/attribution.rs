//! Tests with histories that would mislead a plain `git bisect`.

use super::{analysis::finished_case, *};

fn warning(frames: &[&str]) -> Report {
    let frames = Vec::from_iter(frames.iter().map(|it| it.to_string()));
    Report {
        title: format!("WARNING in {}", frames[0]),
        kind: "WARNING".into(),
        frames,
        ..Report::default()
    }
}

fn fix(case: &Case) -> Option<(u32, Vec<u32>)> {
    let fix = case.fix()?;
    assert!(case.verified_fix().is_some());
    Some((
        number(&fix.commit.commit),
        fix.prerequisites.iter().map(|it| number(&it.commit)).collect(),
    ))
}

#[test]
fn the_answer_is_confirmed_on_the_commit_its_parent_and_a_revert() {
    let cause = finished_case(&FakeKernel { cause: 37, ..FakeKernel::default() }, 1).cause.unwrap();
    let verdict = |number| {
        cause.experiments.iter().find(|it| it.commit == commit_id(number)).map(|it| it.verdict)
    };
    assert_eq!(
        [verdict(37), verdict(36), cause.revert],
        [Verdict::Crashes, Verdict::Clean, Verdict::Clean].map(Some)
    );
}

#[test]
fn an_unrelated_crash_is_no_evidence_and_is_filed_once() {
    let fake = FakeKernel {
        cause: 50,
        other: Some(((20..48).collect(), warning(&["g"]))),
        ..FakeKernel::default()
    };
    let task = Simulation::default().run(&fake, 1, u64::MAX);
    assert_eq!(task.ending, Some(Ending::Finished));
    let [own, other] = &task.cases[..] else { panic!("{:?}", task.cases) };
    assert_eq!(own.cause_commit(), Some(&commit(50)));
    assert_eq!((other.title.as_str(), other.crashes.len()), ("WARNING in g", 1));
}

#[test]
fn another_variant_counts_as_bad_whether_triage_or_only_a_revert_can_see_that() {
    for variant in [warning(&["f"]), warning(&["check", "f"]), warning(&["elsewhere"])] {
        let fake = FakeKernel {
            cause: 35,
            early_variant: Some((50, variant.clone())),
            ..FakeKernel::default()
        };
        let task = Simulation::default().run(&fake, 1, u64::MAX);
        assert_eq!(task.cases[0].cause_commit(), Some(&commit(35)), "{}", variant.title);
    }
}

#[test]
fn a_crash_that_only_resembles_the_bug_is_set_aside_when_the_revert_disagrees() {
    let other = Some(((40..=50).collect(), warning(&["check", "f"])));
    let task = Simulation::default().run(
        &FakeKernel { cause: 48, other, ..FakeKernel::default() },
        1,
        u64::MAX,
    );
    let finding = &task.cases[0].cause.as_ref().unwrap().finding;
    assert!(
        matches!(finding, Finding::Unknown { suspects, .. } if suspects.contains(&commit_id(48))),
        "{finding:?}"
    );
}

#[test]
fn a_kernel_that_lost_its_sanitizer_is_never_clean() {
    let case = finished_case(
        &FakeKernel { cause: 20, without_kasan: (28..=FORK).collect(), ..FakeKernel::default() },
        1,
    );
    assert_eq!(case.cause_commit(), Some(&commit(20)));
    let experiments = case.cause.unwrap().experiments;
    let notes = Vec::from_iter(experiments[0].notes.iter().map(ToString::to_string));
    assert_eq!(experiments[0].verdict, Verdict::Untestable);
    assert_eq!(notes, ["its build lost KASAN"]);
}

#[test]
fn a_defect_behind_kernels_that_do_not_build_is_reported_as_older_than_them() {
    let case = finished_case(
        &FakeKernel { cause: 5, broken: (0..25).collect(), ..FakeKernel::default() },
        1,
    );
    let cause = case.cause.unwrap();
    assert_eq!((cause.commit(), cause.older_than.as_ref()), (None, Some(&commit_id(25))));
}

#[test]
fn a_masking_commit_is_not_recommended_and_the_fix_behind_it_is() {
    for later in [None, Some(90)] {
        let case = finished_case(
            &FakeKernel { cause: 40, mask: Some(70), fix: later, ..FakeKernel::default() },
            1,
        );
        assert_eq!(Vec::from_iter(case.maskings().map(|it| it.commit.clone())), [commit(70)]);
        assert_eq!(fix(&case), later.map(|it| (it, vec![])));
    }
}

#[test]
fn a_defect_that_upstream_never_had_ends_in_the_commit_that_the_tree_lacks() {
    let case = finished_case(&FakeKernel { cause: 210, fix: Some(75), ..FakeKernel::default() }, 1);
    assert_eq!(fix(&case), Some((75, vec![])));
    assert!(case.advice().unwrap().to_string().contains("upstream never had the defect"));
}

#[test]
fn a_fix_comes_with_the_commits_that_it_needs() {
    let fake = FakeKernel { cause: 40, fix: Some(80), ..FakeKernel::default() };
    for fake in [
        FakeKernel { prerequisite: Some(70), ..fake.clone() },
        FakeKernel { tagged: vec![70], follow_ups: vec![80], parts: vec![70], ..fake.clone() },
        FakeKernel { tagged: vec![70, 80], parts: vec![70], ..fake.clone() },
        FakeKernel { tagged: vec![70], parts: vec![70], ..fake },
    ] {
        assert_eq!(fix(&finished_case(&fake, 1)), Some((80, vec![70])), "{fake:?}");
    }
}

#[test]
fn as_many_revisions_are_tested_at_once_as_there_are_hosts_to_build_them() {
    for sites in [1, 3] {
        let mut simulation = Simulation::default();
        let task = simulation.run(
            &FakeKernel { cause: 33, fix: Some(77), sites, ..FakeKernel::default() },
            1,
            u64::MAX,
        );
        assert_eq!(
            (task.cases[0].cause_commit(), fix(&task.cases[0])),
            (Some(&commit(33)), Some((77, vec![])))
        );
        assert_eq!(simulation.max_pending_batches, sites as usize);
    }
}

#[test]
fn a_cause_that_does_not_build_upstream_is_no_proof_that_upstream_lacks_the_defect() {
    let fake = FakeKernel { cause: 0, fix: Some(80), broken: vec![FORK], ..FakeKernel::default() };
    let case = finished_case(&fake, 1);
    assert_eq!((fix(&case), case.fix_bisection.unwrap().overlay), (Some((80, vec![])), None));
}

#[test]
fn a_big_cause_and_a_big_fix_are_narrowed_and_the_patch_is_not_taken_for_the_whole_fix() {
    let repair_tools = FakeRepairTools { are_commits_big: true, ..FakeRepairTools::default() };
    let fake = FakeKernel { cause: 40, fix: Some(80), repair_tools, ..FakeKernel::default() };
    let case = finished_case(&fake, 1);
    let narrowed = case.narrowings.iter().map(|it| (it.kind, number(&it.of.commit), it.builds));
    assert_eq!(
        Vec::from_iter(narrowed),
        [(PatchKind::Revert, 40, 2), (PatchKind::Backport, 80, 2)]
    );
    assert_eq!(fix(&case), Some((80, vec![])));
    assert_ne!(case.verified_fix().unwrap().of, commit(80));
    assert!(case.advice().unwrap().to_string().contains("taking 1 of the 2 hunks"));
    assert!(case.revert_result().unwrap().to_string().starts_with("reverting 1 of the 2 hunks"));
}
