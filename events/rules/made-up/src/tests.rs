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
fn following(seed: u64) -> (Rehearsal, TaskId) {
    let (mut rehearsal, mut request) = (Rehearsal::new(seed), request(30));
    request.options.following = Some(Following { round_secs: 60, every_secs: Some(HOUR) });
    let task = rehearsal.ask(request);
    (rehearsal, task)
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
        let task = rehearsal.panel.board().task(task).unwrap();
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
        let corpora = events(&rehearsal).filter_map(|event| match event {
            Event::JobRequested { work: Work::FuzzSlice(slice), .. } => {
                Some(slice.corpus.as_ref().map_or(0, |it| it.size))
            }
            _ => None,
        });
        assert!(corpora.is_sorted_by(|earlier, later| earlier < later));
    }
}

#[test]
fn a_commit_that_does_not_build_or_cannot_see_the_crash_closes_nothing() {
    let (mut rehearsal, task) = following(1);
    rehearsal.finish(&World { broken: vec![50], blind: vec![55], ..world(&[45, 50, 55, 58], 4) });
    assert_eq!((checkups(&rehearsal), closings(&rehearsal)), (vec![(55, 0), (58, 1)], vec![]));
    assert_eq!(rehearsal.panel.board().task(task).unwrap().ending, Some(Ending::Finished));
}

#[test]
fn a_campaign_that_never_got_to_fuzz_fails() {
    let (mut rehearsal, task) = following(1);
    rehearsal.finish(&World { broken: vec![45], ..world(&[45], 2) });
    assert!(matches!(rehearsal.panel.board().task(task).unwrap().ending, Some(Ending::Failed(_))));
}

#[test]
fn cancelling_a_task_ends_its_round() {
    let ((mut rehearsal, task), world) = (following(1), world(&[45], 4));
    until(&mut rehearsal, &world, |event| matches!(event, Event::BugReproduced { .. }));
    rehearsal.act(task, Subject::task(task), &Event::TaskCancelled {});
    rehearsal.finish(&world);
    let endings = rehearsal.panel.board().tasks().map(|task| (task.is_over(), task.ending.clone()));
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
