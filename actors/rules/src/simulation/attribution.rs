//! Histories that mislead a plain bisection.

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
    let cause = finished_case(&World { cause: 37, ..World::default() }, 1).cause.unwrap();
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
    let world =
        World { cause: 50, other: Some(((20..48).collect(), warning(&["g"]))), ..World::default() };
    let task = Simulation::default().run(&world, 1, u64::MAX);
    assert_eq!(task.ending, Some(Ending::Finished));
    let [own, other] = &task.cases[..] else { panic!("{:?}", task.cases) };
    assert_eq!(own.cause_commit(), Some(&commit(50)));
    assert_eq!((other.title.as_str(), other.crashes.len()), ("WARNING in g", 1));
}

#[test]
fn another_guise_counts_as_bad_whether_triage_or_only_a_revert_can_see_that() {
    for guise in [warning(&["f"]), warning(&["check", "f"]), warning(&["elsewhere"])] {
        let world = World { cause: 35, early_guise: Some((50, guise.clone())), ..World::default() };
        let task = Simulation::default().run(&world, 1, u64::MAX);
        assert_eq!(task.cases[0].cause_commit(), Some(&commit(35)), "{}", guise.title);
    }
}

#[test]
fn a_crash_that_only_resembles_the_bug_is_set_aside_when_the_revert_disagrees() {
    let other = Some(((40..=50).collect(), warning(&["check", "f"])));
    let task =
        Simulation::default().run(&World { cause: 48, other, ..World::default() }, 1, u64::MAX);
    let finding = &task.cases[0].cause.as_ref().unwrap().finding;
    assert!(
        matches!(finding, Finding::Unknown { suspects, .. } if suspects.contains(&commit_id(48))),
        "{finding:?}"
    );
}

#[test]
fn a_kernel_that_lost_its_sanitizer_is_never_clean() {
    let case =
        finished_case(&World { cause: 20, blind: (28..=FORK).collect(), ..World::default() }, 1);
    assert_eq!(case.cause_commit(), Some(&commit(20)));
    let experiments = case.cause.unwrap().experiments;
    assert_eq!(
        (experiments[0].verdict, &experiments[0].notes[..]),
        (Verdict::Untestable, &["its build lost KASAN".to_owned()][..])
    );
}

#[test]
fn a_defect_behind_kernels_that_do_not_build_is_reported_as_older_than_them() {
    let case = finished_case(&World { cause: 5, broken: (0..25).collect(), ..World::default() }, 1);
    let cause = case.cause.unwrap();
    assert_eq!((cause.commit(), cause.older_than.as_ref()), (None, Some(&commit_id(25))));
}

#[test]
fn a_masking_commit_is_not_recommended_and_the_fix_behind_it_is() {
    for later in [None, Some(90)] {
        let case =
            finished_case(&World { cause: 40, mask: Some(70), fix: later, ..World::default() }, 1);
        assert_eq!(Vec::from_iter(case.maskings().map(|it| it.commit.clone())), [commit(70)]);
        assert_eq!(fix(&case), later.map(|it| (it, vec![])));
    }
}

#[test]
fn a_defect_that_upstream_never_had_ends_in_the_commit_that_the_tree_lacks() {
    let case = finished_case(&World { cause: 210, fix: Some(75), ..World::default() }, 1);
    assert_eq!(fix(&case), Some((75, vec![])));
    assert!(case.advice().unwrap().contains("upstream never had the defect"));
}

#[test]
fn a_fix_comes_with_the_commits_that_it_needs() {
    let world = World { cause: 40, fix: Some(80), ..World::default() };
    for world in [
        World { prerequisite: Some(70), ..world.clone() },
        World { tagged: vec![70], follow_ups: vec![80], parts: vec![70], ..world.clone() },
        World { tagged: vec![70, 80], parts: vec![70], ..world.clone() },
        World { tagged: vec![70], parts: vec![70], ..world },
    ] {
        assert_eq!(fix(&finished_case(&world, 1)), Some((80, vec![70])), "{world:?}");
    }
}

#[test]
fn as_many_revisions_are_tested_at_once_as_there_are_hosts_to_build_them() {
    for sites in [1, 3] {
        let mut simulation = Simulation::default();
        let task = simulation.run(
            &World { cause: 33, fix: Some(77), sites, ..World::default() },
            1,
            u64::MAX,
        );
        assert_eq!(
            (task.cases[0].cause_commit(), fix(&task.cases[0])),
            (Some(&commit(33)), Some((77, vec![])))
        );
        assert_eq!(simulation.widest, sites as usize);
    }
}

#[test]
fn a_cause_that_does_not_build_upstream_is_no_proof_that_upstream_lacks_the_defect() {
    let world = World { cause: 0, fix: Some(80), broken: vec![FORK], ..World::default() };
    let case = finished_case(&world, 1);
    assert_eq!((fix(&case), case.fix_bisection.unwrap().overlay), (Some((80, vec![])), None));
}
