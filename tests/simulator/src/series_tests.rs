//! Tests of the verdict on a patch series.

use abaci_rules::Ending;

use super::*;

const SEEDS: u64 = 6;

fn with_cause(cause: u32) -> FakeKernel {
    FakeKernel { cause, finds_only_real_crashes: true, ..FakeKernel::default() }
}

/// Runs a series to its end. Whatever happens, it has one verdict, which is posted once.
fn judge(simulator: &mut Simulator, fake: &FakeKernel) -> SeriesVerdict {
    simulator.written.clear();
    let task = simulator.ask(series_request());
    simulator.finish(fake);
    let count = |holds: fn(&Event) -> bool| {
        simulator.written.iter().filter_map(|it| it.0.event.as_ref()).filter(|it| holds(it)).count()
    };
    assert_eq!(count(|it| matches!(it, Event::SeriesJudged { .. })), 1);
    assert_eq!(count(|it| matches!(it, Event::JobRequested { work: Work::PostVerdict(_), .. })), 1);
    assert_eq!(count(|it| matches!(it, Event::PatchProposed { .. })), 0);
    let task = simulator.all_rules.shared_state().task(task).unwrap();
    let verdict = task.verdict.clone().unwrap();
    assert_eq!(task.ending == Some(Ending::Finished), verdict.failure.is_none());
    verdict
}

fn verdicts(fake: FakeKernel) -> impl Iterator<Item = SeriesVerdict> {
    (0..SEEDS).map(move |seed| judge(&mut Simulator::new(seed), &fake))
}

#[test]
fn a_new_defect_is_bisected_to_its_patch_wherever_that_is() {
    for number in 1..=5 {
        for verdict in verdicts(with_cause(SERIES_BASE + number)) {
            assert_eq!(verdict.result, SeriesResult::NewDefects);
            let patches =
                verdict.defects.iter().map(|it| it.patch.as_ref().map(|it| (it.number, it.of)));
            assert_eq!(Vec::from_iter(patches), [Some((number, 5))]);
        }
    }
}

#[test]
fn a_defect_of_the_base_does_not_count() {
    for verdict in [40, SERIES_BASE].map(with_cause).into_iter().flat_map(verdicts) {
        assert_eq!((verdict.result, verdict.old_bugs.len()), (SeriesResult::Clean, 1));
        assert_eq!(verdict.coverage.unwrap().ran, 8);
    }
}

#[test]
fn a_series_that_is_sent_again_is_rejected_again() {
    let (mut simulator, fake) = (Simulator::new(1), with_cause(SERIES_BASE + 2));
    let first = judge(&mut simulator, &fake);
    assert_eq!((first.defects.len(), judge(&mut simulator, &fake).defects), (1, first.defects));
}

#[test]
fn a_log_that_was_submitted_for_the_base_does_not_excuse_the_series() {
    let (mut simulator, fake) = (Simulator::new(1), with_cause(SERIES_BASE + 2));
    let goal = Goal::Analyse { log: fake_artifact(0), reproducer: None, language: Language::C };
    simulator.ask(Request { goal, ..request(SERIES_BASE) });
    simulator.finish(&FakeKernel { is_submitted: true, ..fake.clone() });
    assert_eq!(judge(&mut simulator, &fake).result, SeriesResult::NewDefects);
}

#[test]
fn a_series_is_never_clean_for_lack_of_evidence() {
    let no_defect = with_cause(UPSTREAM);
    let unrepeatable = FakeKernel { finds_only_real_crashes: false, ..no_defect.clone() };
    for (fake, reason) in [
        (FakeKernel { broken: vec![TIP], ..no_defect.clone() }, "broken"),
        (FakeKernel { changes_no_statement: true, ..no_defect.clone() }, "no statement"),
        (FakeKernel { misses_changes: true, ..no_defect }, "no changed line"),
        (FakeKernel { broken: vec![SERIES_BASE], ..with_cause(TIP) }, "neither to be new"),
        (FakeKernel { without_kasan: vec![SERIES_BASE], ..with_cause(40) }, "neither to be new"),
        (unrepeatable, "neither to be new"),
    ] {
        for verdict in verdicts(fake) {
            assert_eq!(verdict.result, SeriesResult::NotTestable, "{reason}");
            assert!(verdict.to_string().contains(reason), "{verdict}");
        }
    }
}

#[test]
fn a_new_defect_among_patches_that_do_not_build_is_still_a_new_defect() {
    let broken = vec![SERIES_BASE + 2, SERIES_BASE + 3];
    for verdict in verdicts(FakeKernel { broken, ..with_cause(SERIES_BASE + 3) }) {
        assert_eq!((verdict.result, &verdict.defects[0].patch), (SeriesResult::NewDefects, &None));
    }
}
