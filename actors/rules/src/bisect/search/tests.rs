use abaci_events::job::Hint;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::simulation::commit_id;

/// A random history with side branches that fork anywhere and are merged by the next commit.
fn history(rng: &mut StdRng, length: u32, hint: impl Fn(u32) -> Hint) -> Vec<HistoryCommit> {
    let (mut history, mut unmerged) = (Vec::new(), None);
    for at in 0..length {
        let mut parents: Vec<u32> = at.checked_sub(1).into_iter().collect();
        if let Some(main) = unmerged.take() {
            parents.push(main);
        } else if at > 2 && at + 1 < length && rng.random_ratio(1, 6) {
            unmerged = parents.pop();
            parents.push(rng.random_range(0..at - 1));
        }
        history.push(HistoryCommit {
            commit: commit_id(at),
            parents,
            touches: false,
            hint: hint(at),
            forks_from: None,
        });
    }
    history
}

fn search(history: &[HistoryCommit], direction: Direction) -> Search<'_> {
    let (measured, costs) = (Tally { runs: 10, crashes: 10 }, Costs { build: 20, start: 5 });
    let (tried, pending) = Default::default();
    Search { history, direction, measured, tried, pending, costs, outside: 0.1, trusts_hints: true }
}

/// Runs the search to its end with this many workers, and counts the rounds. `fails` is told
/// whether the commit has the defect, and returns `None` if the commit is untestable.
fn finish(
    search: &mut Search<'_>,
    answer: Position,
    workers: usize,
    mut fails: impl FnMut(Position, bool) -> Option<bool>,
) -> (Step, u32) {
    let graph = Graph::of(search.history, search.direction);
    for rounds in 0.. {
        let mut batches = Vec::new();
        while batches.len() < workers {
            match search.step() {
                Step::Run { at, runs } => batches.push((at, runs)),
                Step::Wait => break,
                end => return (end, rounds),
            }
            search.pending = batches.iter().map(|it| it.0).collect();
        }
        search.pending.clear();
        for (at, runs) in batches {
            let is_defective = graph.defective(&[at])[answer] == 1;
            for _ in 0..runs {
                let result = fails(at, is_defective);
                let tried = search.tried.entry(at).or_insert(TestResult::Ran(Tally::default()));
                *tried = match (*tried, result) {
                    (TestResult::Ran(tally), Some(failed)) => {
                        TestResult::Ran(tally + Tally { runs: 1, crashes: failed.into() })
                    }
                    _ => TestResult::Untestable,
                };
                if result != Some(false) {
                    break;
                }
            }
        }
    }
    unreachable!()
}

#[track_caller]
fn found(step: Step) -> Position {
    let Step::Found { at, confidence } = step else { panic!("{step:?}") };
    assert!(confidence >= CONFIDENCE - 1e-9, "{confidence}");
    at
}

#[test]
fn it_finds_any_commit_of_any_graph_in_either_direction_whatever_the_hints() {
    let mut rng = StdRng::seed_from_u64(1);
    for direction in [Direction::Cause, Direction::Fix].repeat(30) {
        let (length, period) = (rng.random_range(1..400), rng.random_range(1..40));
        let hint = |at| if at % period == 0 { Hint::Function } else { Hint::Inert };
        let history = history(&mut rng, length, hint);
        let (mut search, answer) =
            (search(&history, direction), rng.random_range(0..=history.len()));
        assert_eq!(found(finish(&mut search, answer, 1, |_, it| Some(it)).0), answer);
        assert!(search.tried.len() <= 24, "{} builds for {length} commits", search.tried.len());
        let graph = Graph::of(&history, direction);
        assert!(graph.parents(answer).all(|parent| !search.is_new(parent)));
    }
}

#[test]
fn a_wrong_first_result_of_either_kind_is_corrected_by_later_runs() {
    let mut rng = StdRng::seed_from_u64(2);
    let history = history(&mut rng, 300, |_| Hint::None);
    for answer in (5..300).step_by(20) {
        let (mut first, mut lies) = (None, 0);
        let fails = |at, is_defective: bool| {
            let may_lie = *first.get_or_insert(at) == at && lies < if is_defective { 3 } else { 1 };
            lies += u32::from(may_lie);
            Some(is_defective != may_lie)
        };
        assert_eq!(
            found(finish(&mut search(&history, Direction::Cause), answer, 1, fails).0),
            answer
        );
    }
}

#[test]
fn an_untestable_stretch_is_stepped_around_or_gives_a_list_that_holds_the_answer() {
    let mut rng = StdRng::seed_from_u64(3);
    let (history, broken) = (history(&mut rng, 200, |_| Hint::None), 80..120);
    for answer in (60..140).step_by(3) {
        let mut search = search(&history, Direction::Cause);
        match finish(&mut search, answer, 1, |at, it| (!broken.contains(&at)).then_some(it)).0 {
            Step::Hidden(suspects) => {
                assert!(
                    suspects.contains(&answer) && suspects.len() <= 45,
                    "{answer}: {suspects:?}"
                )
            }
            step => assert_eq!(found(step), answer),
        }
        assert!(search.tried.len() <= 28, "{answer}: {} builds", search.tried.len());
    }
}

#[test]
fn three_workers_need_little_more_than_half_the_rounds() {
    let mut rng = StdRng::seed_from_u64(4);
    let history = history(&mut rng, 1000, |_| Hint::None);
    let [alone, together] = [1, 3].map(|workers| {
        let rounds = (7..1000).step_by(110).map(|answer| {
            let mut search = search(&history, Direction::Cause);
            let (step, rounds) = finish(&mut search, answer, workers, |_, it| Some(it));
            assert_eq!(found(step), answer);
            rounds
        });
        rounds.sum::<u32>()
    });
    assert!(3 * together <= 2 * alone, "{together} rounds against {alone}");
}

#[test]
fn a_test_that_fails_at_random_gets_no_commit() {
    let mut rng = StdRng::seed_from_u64(5);
    let history = history(&mut rng, 200, |_| Hint::None);
    for _ in 0..10 {
        let mut search = search(&history, Direction::Cause);
        search.measured = Tally { runs: 10, crashes: 3 };
        let (step, _) = finish(&mut search, 0, 1, |_, _| Some(rng.random_bool(0.3)));
        assert!(!matches!(step, Step::Found { at: 1.., .. }), "{step:?}");
    }
}
