//! Tests of the path from one crash to its cause and its fix, and of the choice of fuzzing engines.

use abaci_messages::Text;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

pub(super) fn finished_case(fake: &FakeKernel, seed: u64) -> Case {
    let mut task = Simulation::default().run(fake, seed, u64::MAX);
    assert_eq!((task.ending, task.cases.len(), task.crashes.len()), (Some(Ending::Finished), 1, 2));
    task.cases.remove(0)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_upstream_defect_ends_in_its_fix(cause in 1..=FORK, fix in FORK + 1..=UPSTREAM, is_tagged: bool, seed: u64) {
        let tagged = Vec::from_iter(is_tagged.then_some(fix));
        let case = finished_case(&FakeKernel { cause, fix: Some(fix), tagged, ..FakeKernel::default() }, seed);
        let via = if is_tagged { FixVia::FixesTag } else { FixVia::Bisect };
        prop_assert_eq!(case.cause_commit(), Some(&commit(cause)));
        prop_assert_eq!(case.fix(), Some(Fix { commit: commit(fix), via, prerequisites: Vec::new() }));
        prop_assert_eq!(case.fix_bisection.is_none(), is_tagged);
        prop_assert_eq!(case.patch.map(|it| it.kind), Some(PatchKind::Backport));
    }

    #[test]
    fn a_defect_with_no_fix_ends_in_a_revert(cause in prop_oneof![1..=FORK, OWN..=TIP], seed: u64) {
        let case = finished_case(&FakeKernel { cause, ..FakeKernel::default() }, seed);
        prop_assert_eq!(case.fix(), None);
        prop_assert_eq!(case.patch.map(|it| (it.kind, it.of)), Some((PatchKind::Revert, commit(cause))));
    }

    #[test]
    fn every_job_of_a_cancelled_task_ends_and_every_crash_is_filed(cancel_at in 1..60u64, seed: u64) {
        let task = Simulation::default().run(&FakeKernel { cause: 20, ..FakeKernel::default() }, seed, cancel_at);
        prop_assert!(task.is_over() && task.crashes.iter().all(|crash| crash.bug.is_some()));
        prop_assert_eq!(task.ending, Some(Ending::Cancelled));
        prop_assert!(task.jobs.values().all(|job| !job.progress.is_open()));
    }
}

#[test]
fn a_tagged_commit_that_does_not_fix_the_crash_is_followed_by_bisection() {
    let case = finished_case(
        &FakeKernel { cause: 40, fix: Some(80), tagged: vec![70], ..FakeKernel::default() },
        1,
    );
    assert!(case.rejection(PatchKind::Backport, &commit_id(70)).is_some_and(|it| it.still_crashes));
    assert_eq!(
        case.fix(),
        Some(Fix { commit: commit(80), via: FixVia::Bisect, prerequisites: Vec::new() })
    );
}

#[test]
fn commits_that_do_not_build_are_never_taken_for_clean() {
    let fake_kernel = |broken| FakeKernel { cause: 40, broken, ..FakeKernel::default() };
    assert_eq!(
        finished_case(&fake_kernel(vec![30, 35, 42, 45]), 1).cause_commit(),
        Some(&commit(40))
    );
    let finding = finished_case(&fake_kernel(vec![39]), 1).cause.unwrap().finding;
    let Finding::Unknown { suspects, .. } = finding else { panic!("{finding:?}") };
    assert_eq!(suspects, [40, 39].map(commit_id));
}

#[test]
fn a_defect_older_than_the_history_has_no_cause_but_still_its_fix() {
    let case = finished_case(&FakeKernel { cause: 0, fix: Some(80), ..FakeKernel::default() }, 1);
    assert_eq!((case.cause_commit(), case.fix().map(|it| it.commit)), (None, Some(commit(80))));
}

#[test]
fn a_tagged_commit_that_conflicts_is_the_fix_unless_upstream_still_crashes() {
    let fake_kernel = |fix| FakeKernel {
        cause: 40,
        fix,
        tagged: vec![70],
        conflicting: vec![70],
        ..FakeKernel::default()
    };
    assert_eq!(
        finished_case(&fake_kernel(Some(70)), 1).fix().map(|it| it.commit),
        Some(commit(70))
    );
    assert_eq!(finished_case(&fake_kernel(None), 1).fix(), None);
}

#[test]
fn a_landmark_that_was_stepped_over_serves_when_the_older_ones_do_not_build() {
    let fake = FakeKernel { cause: 40, broken: (0..20).collect(), ..FakeKernel::default() };
    assert_eq!(finished_case(&fake, 1).cause_commit(), Some(&commit(40)));
}

#[test]
fn both_engines_fuzz_side_by_side_and_each_leaves_its_corpus_to_the_next_task() {
    let fake = FakeKernel { cause: 40, engine: Some(EngineChoice::Both), ..FakeKernel::default() };
    let mut simulation = Simulation::default();
    let totals = [1, 2].map(|seed| {
        let task = simulation.run(&fake, seed, u64::MAX);
        assert_eq!(task.ending, Some(Ending::Finished));
        (task.stats.elapsed_ms, task.stats.executions, task.stats.corpus)
    });
    assert_eq!(totals, [(90_000, 3, 3), (90_000, 3, 6)]);
}

#[test]
fn syzkaller_runs_by_default_only_in_long_runs_or_where_the_built_in_engine_cannot() {
    use {Engine::*, fuzz::engines};
    let auto = |is_described, wants_both| {
        engines(EngineChoice::Auto, &readiness(3, is_described), wants_both).unwrap()
    };
    assert_eq!(auto(true, false), [(Builtin, 3)]);
    assert_eq!(auto(true, true), [(Builtin, 1), (Syzkaller, 2)]);
    assert_eq!(auto(false, true), [(Builtin, 3)]);
    assert!(engines(EngineChoice::Syzkaller, &readiness(1, false), false).is_err());
    let unreached = Readiness { unreached: Some(Text::default()), ..readiness(2, true) };
    assert_eq!(engines(EngineChoice::Auto, &unreached, false).unwrap(), [(Syzkaller, 2)]);
}

#[test]
fn a_failed_syzkaller_fails_the_task_only_if_it_was_asked_for() {
    let run = |engine| {
        let fake = FakeKernel {
            cause: 40,
            engine: Some(engine),
            syzkaller_fails: true,
            fuzzing_secs: Some(3600),
            ..FakeKernel::default()
        };
        let task = Simulation::default().run(&fake, 1, u64::MAX);
        (task.ending == Some(Ending::Finished), task.stats.elapsed_ms)
    };
    assert_eq!(
        [EngineChoice::Auto, EngineChoice::Syzkaller].map(run),
        [(true, 3_600_000), (false, 0)]
    );
}
