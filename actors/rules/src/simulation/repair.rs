//! Writing, judging and publishing patches.

use super::{analysis::finished_case, *};

fn unfixed(workshop: Workshop) -> World {
    World { cause: OWN + 5, fix: Some(RIGHT), workshop, ..World::default() }
}

fn replying(replies: &[Option<u32>]) -> Workshop {
    Workshop { replies: replies.into(), ..Workshop::default() }
}

fn failures(case: &Case) -> Vec<Option<CheckKind>> {
    case.tried.iter().map(|it| it.failures().next().map(|check| check.kind)).collect()
}

fn outcome(case: &Case) -> Option<(PatchKind, bool)> {
    case.patch.as_ref().map(|patch| (patch.kind, patch.is_verified()))
}

#[test]
fn the_model_tries_again_until_a_patch_passes() {
    for seed in 0..4 {
        let case = finished_case(&unfixed(replying(&[None, Some(IDLE), Some(RIGHT)])), seed);
        assert_eq!(failures(&case), [Some(CheckKind::Answer), Some(CheckKind::Reproducer), None]);
        assert_eq!(outcome(&case), Some((PatchKind::Written, true)));
    }
}

#[test]
fn the_limits_of_attempts_and_tokens_end_in_a_stopgap() {
    let (mut few_attempts, mut few_tokens) = (replying(&[Some(IDLE); 9]), replying(&[None; 9]));
    (few_attempts.policy.attempts, few_tokens.policy.tokens) = (3, 1500);
    for (workshop, why) in [
        (few_attempts, "the model's 3 attempts failed"),
        (few_tokens, "the model's 2 attempts failed; the bug's 1500 tokens are used"),
        (replying(&[]), "no model is set"),
    ] {
        let case = finished_case(&unfixed(workshop), 1);
        assert_eq!((case.unwritten.as_deref(), case.dossier.is_some()), (Some(why), true));
        assert_eq!(outcome(&case), Some((PatchKind::Revert, false)));
    }
}

#[test]
fn a_written_patch_that_nothing_else_has_run_is_not_verified() {
    let workshop = Workshop { is_unexercised: true, ..replying(&[Some(RIGHT)]) };
    assert_eq!(outcome(&finished_case(&unfixed(workshop), 1)), Some((PatchKind::Written, false)));
}

#[test]
fn a_change_of_results_puts_a_backport_in_doubt_and_a_new_crash_rejects_it() {
    let case = |failing| {
        let workshop = Workshop { failing: Some(failing), ..Workshop::default() };
        finished_case(&World { cause: 40, fix: Some(80), workshop, ..World::default() }, 1)
    };
    assert_eq!(outcome(&case(CheckKind::Results)), Some((PatchKind::Backport, false)));
    assert_eq!(outcome(&case(CheckKind::Checkpatch)), Some((PatchKind::Backport, true)));
    assert_eq!(outcome(&case(CheckKind::Fuzzing)), None);
}

#[test]
fn the_model_adapts_a_backport_that_conflicts() {
    let (workshop, conflicting) = (replying(&[Some(IDLE), Some(80)]), vec![80]);
    let world = World { cause: 40, fix: Some(80), conflicting, workshop, ..World::default() };
    let case = finished_case(&world, 1);
    assert_eq!(case.patch_summary().unwrap(), "a backport that the model adapted, verified");
    assert_eq!(case.patch.unwrap().of, commit(80));
}

#[test]
fn a_pull_request_opens_by_itself_only_for_a_verified_patch_and_only_once() {
    let opened = |publishing, failing| {
        let mut workshop = Workshop { failing, ..Workshop::default() };
        workshop.policy.publishing = publishing;
        let world = World { cause: 40, fix: Some(80), workshop, ..World::default() };
        let mut simulation = Simulation::default();
        [1, 2].map(|seed| {
            let task = simulation.run(&world, seed, u64::MAX);
            assert_eq!(task.ending, Some(Ending::Finished));
            task.jobs.values().filter(|it| matches!(it.work, Work::OpenPullRequest(_))).count()
        })
    };
    assert_eq!(opened(Publishing::Automatic, None), [1, 0]);
    assert_eq!(opened(Publishing::Automatic, Some(CheckKind::Leaks)), [0, 0]);
    assert_eq!(opened(Publishing::OnApproval, None), [0, 0]);
}

#[test]
fn nothing_in_the_evidence_can_leave_its_code_block() {
    let workshop = Workshop { failing: Some(CheckKind::Leaks), ..Workshop::default() };
    let world = World { cause: 40, fix: Some(80), workshop, ..World::default() };
    let task = Simulation::default().run(&world, 1, u64::MAX);
    let body = crate::repair::proposal(&task, &task.cases[0]).unwrap().body;
    assert!(body.contains("````text\n") && body.ends_with("leaks noted: ```no\n````\n"), "{body}");
}

#[test]
fn a_verified_patch_is_a_lesson_once_its_bug_is_fixed() {
    let mut simulation = Simulation::default();
    let task = simulation.run(&unfixed(replying(&[Some(RIGHT)])), 1, u64::MAX);
    let bug = task.cases[0].bug;
    assert_eq!(simulation.repair.lessons().count(), 0);
    simulation.append(task.id, Subject::bug(bug), &Event::BugFixed { bug, commit: None });
    let learnt = Vec::from_iter(simulation.repair.lessons().map(|it| &it.report.title));
    assert_eq!(learnt, [&task.cases[0].title]);
}
