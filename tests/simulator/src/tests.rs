//! Tasks that follow a branch.

use abaci_rules::Ending;

use super::*;

const HOUR: u64 = 3600;

/// Commit 40 brings the defect and 80 mends it.
fn world(tips: &[u32], hours: u64) -> World {
    let (fix, tagged, fuzzing_secs) = (Some(80), vec![80], Some(hours * HOUR));
    World {
        cause: 40,
        fix,
        tagged,
        tips: tips.into(),
        fuzzing_secs,
        engine: Some(EngineChoice::Builtin),
        is_faithful: true,
        ..World::default()
    }
}

/// One round of a minute each hour.
fn hourly(branch: u32) -> Request {
    let mut request = request(branch);
    request.options.following = Some(Following { round_secs: 60, every_secs: Some(HOUR) });
    request
}

fn following(seed: u64) -> (Rehearsal, TaskId) {
    let mut rehearsal = Rehearsal::new(seed);
    let task = rehearsal.ask(hourly(30));
    (rehearsal, task)
}

/// The number of slices behind the corpus that each slice starts from.
fn corpora(rehearsal: &Rehearsal) -> Vec<u64> {
    let corpus = |event: &Event| match event {
        Event::JobRequested { work: Work::FuzzSlice(slice), .. } => {
            Some(slice.corpus.as_ref().map_or(0, |it| it.size))
        }
        _ => None,
    };
    events(rehearsal).filter_map(corpus).collect()
}

fn events(rehearsal: &Rehearsal) -> impl Iterator<Item = &Event> {
    rehearsal.written.iter().filter_map(|(record, _)| record.event.as_ref())
}

fn until(rehearsal: &mut Rehearsal, world: &World, holds: impl Fn(&Event) -> bool) {
    while !events(rehearsal).any(&holds) {
        assert!(rehearsal.step(world));
    }
}

/// The commits on which open bugs were tried, with the crashes on each.
fn checkups(rehearsal: &Rehearsal) -> Vec<(u32, u32)> {
    let checkup = |event: &Event| match event {
        Event::BugRechecked { checkup, .. } => {
            Some((number(&checkup.commit), checkup.tally.crashes))
        }
        _ => None,
    };
    events(rehearsal).filter_map(checkup).collect()
}

fn closings(rehearsal: &Rehearsal) -> Vec<u32> {
    let closing = |event: &Event| {
        if let Event::BugFixed { commit, .. } = event { commit.as_ref().map(number) } else { None }
    };
    events(rehearsal).filter_map(closing).collect()
}

#[test]
fn a_defect_that_is_pushed_is_analysed_once_and_closed_by_its_fix() {
    for seed in 0..4 {
        let (mut rehearsal, task) = following(seed);
        rehearsal.finish(&world(&[30, 45, 45, 50, 85, 90], 6));
        let task = rehearsal.all_rules.board().task(task).unwrap();
        assert_eq!((&task.ending, task.rounds.all.len()), (&Some(Ending::Finished), 6));
        assert_eq!(
            events(&rehearsal).filter(|it| matches!(it, Event::BugReproduced { .. })).count(),
            1
        );
        assert_eq!(
            (checkups(&rehearsal), closings(&rehearsal)),
            (vec![(50, 1), (85, 0)], vec![80])
        );

        let causes = events(&rehearsal).filter_map(|event| match event {
            Event::CauseBisected { bisection, .. } => Some(number(&bisection.commit()?.commit)),
            _ => None,
        });
        assert_eq!(Vec::from_iter(causes), [40]);
        assert_eq!(corpora(&rehearsal), [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn a_commit_that_does_not_build_or_cannot_see_the_crash_closes_nothing() {
    let (mut rehearsal, task) = following(1);
    rehearsal.finish(&World { broken: vec![50], blind: vec![55], ..world(&[45, 50, 55, 58], 4) });
    assert_eq!((checkups(&rehearsal), closings(&rehearsal)), (vec![(55, 0), (58, 1)], vec![]));
    assert_eq!(rehearsal.all_rules.board().task(task).unwrap().ending, Some(Ending::Finished));
}

#[test]
fn a_campaign_that_never_got_to_fuzz_fails() {
    let (mut rehearsal, task) = following(1);
    rehearsal.finish(&World { broken: vec![45], ..world(&[45], 2) });
    assert!(matches!(
        rehearsal.all_rules.board().task(task).unwrap().ending,
        Some(Ending::Failed(_))
    ));
}

#[test]
fn cancelling_a_task_ends_its_round() {
    let ((mut rehearsal, task), world) = (following(1), world(&[45], 4));
    until(&mut rehearsal, &world, |event| matches!(event, Event::BugReproduced { .. }));
    rehearsal.act(task, Subject::task(task), &Event::TaskCancelled {});
    rehearsal.finish(&world);
    let endings =
        rehearsal.all_rules.board().tasks().map(|task| (task.is_over(), task.ending.clone()));
    assert_eq!(Vec::from_iter(endings), vec![(true, Some(Ending::Cancelled)); 2]);
}

#[test]
fn a_muted_bug_is_counted_and_neither_analysed_nor_told_of() {
    let (mut rehearsal, world) = (Rehearsal::new(1), World { fuzzing_secs: None, ..world(&[], 0) });
    let first = rehearsal.ask(request(45));
    rehearsal.finish(&world);
    let bug = events(&rehearsal)
        .find_map(|it| if let Event::CrashFiled { bug, .. } = it { Some(*bug) } else { None })
        .unwrap();
    let mut after = |act: Event| {
        rehearsal.act(first, Subject::bug(bug), &act);
        rehearsal.written.clear();
        rehearsal.ask(request(50));
        rehearsal.finish(&world);
        let has = |holds: fn(&Event) -> bool| events(&rehearsal).any(holds);
        [
            has(|it| matches!(it, Event::CrashFiled { .. })),
            has(|it| matches!(it, Event::BugReproduced { .. })),
            has(|it| matches!(it, Event::CardIssued { card, .. } if card.bug.is_some())),
        ]
    };
    assert_eq!(after(Event::BugMuted { bug, reason: "known".into() }), [true, false, false]);
    assert_eq!(after(Event::BugUnmuted { bug }), [true; 3]);
}

#[test]
fn a_bug_that_is_muted_during_its_analysis_gets_no_more_cards() {
    let (mut rehearsal, world) = (Rehearsal::new(1), World { fuzzing_secs: None, ..world(&[], 0) });
    let task = rehearsal.ask(request(45));
    until(&mut rehearsal, &world, |event| matches!(event, Event::BugReproduced { .. }));
    let bug = rehearsal.all_rules.board().task(task).unwrap().cases[0].bug;
    rehearsal.written.clear();
    rehearsal.act(task, Subject::bug(bug), &Event::BugMuted { bug, reason: String::new() });
    rehearsal.finish(&world);
    assert!(!events(&rehearsal).any(|it| matches!(it, Event::CardIssued { .. })));
    assert_eq!(rehearsal.all_rules.board().task(task).unwrap().ending, Some(Ending::Finished));
}

#[test]
fn a_reproducer_that_has_gone_stale_or_cannot_be_run_closes_nothing_and_stops_no_round() {
    for seed in 0..4 {
        let (mut rehearsal, _) = following(seed);
        rehearsal.finish(&World {
            deaf: vec![50],
            unrunnable: vec![55],
            ..world(&[45, 50, 55, 58], 4)
        });
        assert_eq!(
            (checkups(&rehearsal), closings(&rehearsal)),
            (vec![(50, 0), (55, 0), (58, 1)], vec![])
        );
        assert!(rehearsal.all_rules.board().tasks().all(|it| it.ending == Some(Ending::Finished)));
    }
}

#[test]
fn a_bug_stays_open_while_another_followed_branch_has_it() {
    let ((mut rehearsal, _), world) = (following(1), world(&[45, 85, 85, 90], 4));
    let other = rehearsal.ask(hourly(50));
    until(&mut rehearsal, &world, |event| matches!(event, Event::BugRechecked { .. }));
    assert_eq!((checkups(&rehearsal), closings(&rehearsal)), (vec![(85, 0)], vec![]));
    rehearsal.act(other, Subject::task(other), &Event::TaskCancelled {});
    rehearsal.finish(&world);
    assert_eq!(closings(&rehearsal), [80]);
}

#[test]
fn a_crash_that_returns_after_a_rebase_is_a_regression() {
    let (mut rehearsal, _) = following(1);
    rehearsal.finish(&world(&[45, 85, 210], 3));
    let opened = events(&rehearsal).filter_map(|event| match event {
        Event::BugOpened { regression_of, .. } => Some(regression_of.is_some()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(opened), [false, true]);
}

#[test]
fn fresh_rounds_keep_a_corpus_of_their_own_and_ask_the_model_once() {
    let ((mut rehearsal, _), world) = (following(1), World { refines: true, ..world(&[30], 2) });
    rehearsal.finish(&world);
    let mut fresh = hourly(30);
    fresh.options.fresh = true;
    for request in [fresh, hourly(30)] {
        rehearsal.ask(request);
        rehearsal.finish(&world);
    }
    assert_eq!(corpora(&rehearsal), [0, 1, 0, 1, 2, 3]);
    let asked = events(&rehearsal)
        .filter(|it| matches!(it, Event::JobRequested { work: Work::Refine(_), .. }));
    assert_eq!(asked.count(), 3);
}
