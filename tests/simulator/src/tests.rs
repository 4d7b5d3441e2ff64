//! Tests of tasks that follow a branch.

use abaci_messages::Text;
use abaci_rules::Ending;

use super::*;

const HOUR: u64 = 3600;

/// A fake kernel in which commit 40 introduces the defect and commit 80 fixes it.
fn fake_kernel(tips: &[u32], hours: u64) -> FakeKernel {
    let (fix, tagged, fuzzing_secs) = (Some(80), vec![80], Some(hours * HOUR));
    FakeKernel {
        cause: 40,
        fix,
        tagged,
        tips: tips.into(),
        fuzzing_secs,
        engine: Some(EngineChoice::Builtin),
        finds_only_real_crashes: true,
        ..FakeKernel::default()
    }
}

/// A request for one round of one minute every hour.
fn hourly(branch: u32) -> Request {
    let mut request = request(branch);
    request.options.following = Some(RoundSchedule { round_secs: 60, every_secs: Some(HOUR) });
    request
}

fn following(seed: u64) -> (Simulator, TaskId) {
    let mut simulator = Simulator::new(seed);
    let task = simulator.ask(hourly(30));
    (simulator, task)
}

/// For each slice, how many earlier slices contributed to the corpus that it starts from.
fn corpora(simulator: &Simulator) -> Vec<u64> {
    let corpus = |event: &Event| match event {
        Event::JobRequested { work: Work::FuzzSlice(slice), .. } => {
            Some(slice.corpus.as_ref().map_or(0, |it| it.size))
        }
        _ => None,
    };
    events(simulator).filter_map(corpus).collect()
}

fn events(simulator: &Simulator) -> impl Iterator<Item = &Event> {
    simulator.written.iter().filter_map(|(record, _)| record.event.as_ref())
}

fn until(simulator: &mut Simulator, fake: &FakeKernel, holds: impl Fn(&Event) -> bool) {
    while !events(simulator).any(&holds) {
        assert!(simulator.step(fake));
    }
}

/// The commits on which open bugs were rechecked, with the number of crashes on each.
fn rechecks(simulator: &Simulator) -> Vec<(u32, u32)> {
    let result = |event: &Event| match event {
        Event::BugRechecked { result, .. } => Some((number(&result.commit), result.tally.crashes)),
        _ => None,
    };
    events(simulator).filter_map(result).collect()
}

fn closings(simulator: &Simulator) -> Vec<u32> {
    let closing = |event: &Event| {
        if let Event::BugFixed { commit, .. } = event { commit.as_ref().map(number) } else { None }
    };
    events(simulator).filter_map(closing).collect()
}

#[test]
fn a_defect_that_is_pushed_is_analysed_once_and_closed_by_its_fix() {
    for seed in 0..4 {
        let (mut simulator, task) = following(seed);
        simulator.finish(&fake_kernel(&[30, 45, 45, 50, 85, 90], 6));
        let task = simulator.all_rules.shared_state().task(task).unwrap();
        assert_eq!((&task.ending, task.rounds.all.len()), (&Some(Ending::Finished), 6));
        assert_eq!(
            events(&simulator).filter(|it| matches!(it, Event::BugReproduced { .. })).count(),
            1
        );
        assert_eq!(
            (rechecks(&simulator), closings(&simulator)),
            (vec![(50, 1), (85, 0)], vec![80])
        );

        let causes = events(&simulator).filter_map(|event| match event {
            Event::CauseBisected { bisection, .. } => Some(number(&bisection.commit()?.commit)),
            _ => None,
        });
        assert_eq!(Vec::from_iter(causes), [40]);
        assert_eq!(corpora(&simulator), [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn a_commit_that_does_not_build_or_cannot_see_the_crash_closes_nothing() {
    let (mut simulator, task) = following(1);
    simulator.finish(&FakeKernel {
        broken: vec![50],
        without_kasan: vec![55],
        ..fake_kernel(&[45, 50, 55, 58], 4)
    });
    assert_eq!((rechecks(&simulator), closings(&simulator)), (vec![(55, 0), (58, 1)], vec![]));
    assert_eq!(
        simulator.all_rules.shared_state().task(task).unwrap().ending,
        Some(Ending::Finished)
    );
}

#[test]
fn a_campaign_that_never_got_to_fuzz_fails() {
    let (mut simulator, task) = following(1);
    simulator.finish(&FakeKernel { broken: vec![45], ..fake_kernel(&[45], 2) });
    assert!(matches!(
        simulator.all_rules.shared_state().task(task).unwrap().ending,
        Some(Ending::Failed(_))
    ));
}

#[test]
fn cancelling_a_task_ends_its_round() {
    let ((mut simulator, task), fake) = (following(1), fake_kernel(&[45], 4));
    until(&mut simulator, &fake, |event| matches!(event, Event::BugReproduced { .. }));
    simulator.act(task, Subject::task(task), &Event::TaskCancelled {});
    simulator.finish(&fake);
    let endings = simulator
        .all_rules
        .shared_state()
        .tasks()
        .map(|task| (task.is_over(), task.ending.clone()));
    assert_eq!(Vec::from_iter(endings), vec![(true, Some(Ending::Cancelled)); 2]);
}

#[test]
fn a_muted_bug_is_counted_and_neither_analysed_nor_announced() {
    let (mut simulator, fake) =
        (Simulator::new(1), FakeKernel { fuzzing_secs: None, ..fake_kernel(&[], 0) });
    let first = simulator.ask(request(45));
    simulator.finish(&fake);
    let bug = events(&simulator)
        .find_map(|it| if let Event::CrashFiled { bug, .. } = it { Some(*bug) } else { None })
        .unwrap();
    let mut after = |act: Event| {
        simulator.act(first, Subject::bug(bug), &act);
        simulator.written.clear();
        simulator.ask(request(50));
        simulator.finish(&fake);
        let has = |holds: fn(&Event) -> bool| events(&simulator).any(holds);
        [
            has(|it| matches!(it, Event::CrashFiled { .. })),
            has(|it| matches!(it, Event::BugReproduced { .. })),
            has(|it| matches!(it, Event::CardIssued { card, .. } if card.bug.is_some())),
        ]
    };
    let reason = Text::verbatim("known");
    assert_eq!(after(Event::BugMuted { bug, reason }), [true, false, false]);
    assert_eq!(after(Event::BugUnmuted { bug }), [true; 3]);
}

#[test]
fn a_bug_that_is_muted_during_its_analysis_gets_no_more_cards() {
    let (mut simulator, fake) =
        (Simulator::new(1), FakeKernel { fuzzing_secs: None, ..fake_kernel(&[], 0) });
    let task = simulator.ask(request(45));
    until(&mut simulator, &fake, |event| matches!(event, Event::BugReproduced { .. }));
    let bug = simulator.all_rules.shared_state().task(task).unwrap().cases[0].bug;
    simulator.written.clear();
    simulator.act(task, Subject::bug(bug), &Event::BugMuted { bug, reason: Text::default() });
    simulator.finish(&fake);
    assert!(!events(&simulator).any(|it| matches!(it, Event::CardIssued { .. })));
    assert_eq!(
        simulator.all_rules.shared_state().task(task).unwrap().ending,
        Some(Ending::Finished)
    );
}

#[test]
fn a_reproducer_that_has_gone_stale_or_cannot_be_run_closes_nothing_and_stops_no_round() {
    for seed in 0..4 {
        let (mut simulator, _) = following(seed);
        simulator.finish(&FakeKernel {
            unreproducible: vec![50],
            unrunnable: vec![55],
            ..fake_kernel(&[45, 50, 55, 58], 4)
        });
        assert_eq!(
            (rechecks(&simulator), closings(&simulator)),
            (vec![(50, 0), (55, 0), (58, 1)], vec![])
        );
        assert!(
            simulator
                .all_rules
                .shared_state()
                .tasks()
                .all(|it| it.ending == Some(Ending::Finished))
        );
    }
}

#[test]
fn a_bug_stays_open_while_another_followed_branch_has_it() {
    let ((mut simulator, _), fake) = (following(1), fake_kernel(&[45, 85, 85, 90], 4));
    let other = simulator.ask(hourly(50));
    until(&mut simulator, &fake, |event| matches!(event, Event::BugRechecked { .. }));
    assert_eq!((rechecks(&simulator), closings(&simulator)), (vec![(85, 0)], vec![]));
    simulator.act(other, Subject::task(other), &Event::TaskCancelled {});
    simulator.finish(&fake);
    assert_eq!(closings(&simulator), [80]);
}

#[test]
fn a_crash_that_returns_after_a_rebase_is_a_regression() {
    let (mut simulator, _) = following(1);
    simulator.finish(&fake_kernel(&[45, 85, 210], 3));
    let opened = events(&simulator).filter_map(|event| match event {
        Event::BugOpened { regression_of, .. } => Some(regression_of.is_some()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(opened), [false, true]);
}

#[test]
fn fresh_rounds_keep_a_corpus_of_their_own_and_ask_the_model_once() {
    let ((mut simulator, _), fake) =
        (following(1), FakeKernel { refines: true, ..fake_kernel(&[30], 2) });
    simulator.finish(&fake);
    let mut fresh = hourly(30);
    fresh.options.fresh = true;
    for request in [fresh, hourly(30)] {
        simulator.ask(request);
        simulator.finish(&fake);
    }
    assert_eq!(corpora(&simulator), [0, 1, 0, 1, 2, 3]);
    let asked = events(&simulator)
        .filter(|it| matches!(it, Event::JobRequested { work: Work::Refine(_), .. }));
    assert_eq!(asked.count(), 3);
}
