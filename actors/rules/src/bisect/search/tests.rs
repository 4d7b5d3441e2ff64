use std::convert::Infallible;

use abaci_events::job::{Costs, Hint, Revision, SearchEnd, StepChosen};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::simulation::{commit_id, number};

/// A search of commits that are named after their positions.
struct Trial {
    /// The parents of each position. A commit with none forks from [`FORK_POINT`].
    parents: Vec<Vec<Position>>,
    listing: Listing,
    state: SearchState,
    overlaps: Vec<(Position, Overlap)>,
    workers: usize,
    rounds: u32,
}

const FORK_POINT: Position = 1_000_000;

/// Random parents, with side branches that fork anywhere and are merged by the next commit.
fn graph(rng: &mut StdRng, length: usize) -> Vec<Vec<Position>> {
    let (mut all, mut unmerged) = (vec![Vec::new()], None);
    for at in 1..=length {
        let mut parents = vec![at - 1];
        if let Some(main) = unmerged.take() {
            parents.push(main);
        } else if at > 3 && at < length && rng.random_ratio(1, 6) {
            unmerged = parents.pop();
            parents.push(rng.random_range(1..at - 1));
        }
        all.push(parents);
    }
    all
}

fn line(length: usize) -> Vec<Vec<Position>> {
    (0..=length).map(|at| Vec::from_iter(at.checked_sub(1))).collect()
}

impl Trial {
    fn hinted(
        parents: &[Vec<Position>],
        direction: Direction,
        hint: impl Fn(usize) -> Hint,
    ) -> Self {
        let mut listing = Listing::starting_at(commit_id(0));
        for (at, own) in parents.iter().enumerate().skip(1) {
            let fork = own.is_empty().then(|| commit_id(FORK_POINT as u32));
            listing.push(commit_id(at as u32), own.clone(), fork, hint(at));
        }
        let state = SearchState {
            direction,
            measured: Tally { runs: 10, crashes: 10 },
            costs: Costs { build: 20, start: 5 },
            outside_ppm: 100_000,
            expects_revert: true,
            is_command: false,
            tried: Vec::new(),
            pending: Vec::new(),
        };
        Self {
            parents: parents.into(),
            listing,
            state,
            overlaps: Vec::new(),
            workers: 1,
            rounds: 0,
        }
    }

    fn of_kernel(parents: &[Vec<Position>]) -> Self {
        Self::hinted(parents, Direction::Cause, |_| Hint::None)
    }

    /// A search as `abaci bisect` sets it up. The newest commit has failed 3 times in `runs` runs.
    fn of_command(parents: &[Vec<Position>], runs: u32) -> Self {
        let state = SearchState { measured: Tally { runs, crashes: 3 }, ..command::new_search() };
        Self { state, ..Self::of_kernel(parents) }
    }

    /// For each position, whether the revision has that commit.
    fn contents(&self, revision: &Revision) -> Vec<bool> {
        let mut has = vec![false; self.parents.len()];
        let tips = revision.merged_with.iter().chain([&revision.commit]);
        let mut open =
            Vec::from_iter(tips.map(|it| number(it) as usize).filter(|at| *at != FORK_POINT));
        while let Some(at) = open.pop() {
            if !std::mem::replace(&mut has[at], true) {
                open.extend(&self.parents[at]);
            }
        }
        has
    }

    /// Runs the search to its end. `fails` gets a commit and its [`Self::contents`], and returns
    /// `None` if the commit is untestable.
    fn finish(&mut self, mut fails: impl FnMut(Position, &[bool]) -> Option<bool>) -> SearchEnd {
        loop {
            let mut batches = Vec::new();
            while batches.len() < self.workers {
                let overlaps = self.overlaps.iter().map(|(at, it)| (commit_id(*at as u32), *it));
                let Ok(step) = self
                    .listing
                    .step(&self.state, |_| Ok::<_, Infallible>(overlaps.clone().collect()));
                match step {
                    StepChosen::Run { revision, runs, .. } => batches.push((revision, runs)),
                    StepChosen::Wait => break,
                    StepChosen::End { end, .. } => return end,
                }
                self.state.pending = batches.iter().map(|it| it.0.clone()).collect();
            }
            self.state.pending.clear();
            self.rounds += 1;
            for (revision, runs) in batches {
                let (at, has) = (number(&revision.commit) as usize, self.contents(&revision));
                for _ in 0..runs {
                    let result = fails(at, &has);
                    let run = result.map(|failed| Tally { runs: 1, crashes: failed.into() });
                    command::record(&mut self.state, &revision, run);
                    if result != Some(false) {
                        break;
                    }
                }
            }
        }
    }

    fn has_tried(&self, at: Position) -> bool {
        self.state.tried.iter().any(|it| number(&it.revision.commit) as usize == at)
    }
}

#[track_caller]
fn found(end: SearchEnd) -> Position {
    if let SearchEnd::Found { confidence_ppm, .. } = end {
        assert!(f64::from(confidence_ppm + 1) / 1e6 >= CONFIDENCE, "{end:?}");
    }
    found_after_checks(end)
}

/// The chance of an unseen earlier failure lowers the confidence of a search that checks for one.
#[track_caller]
fn found_after_checks(end: SearchEnd) -> Position {
    match end {
        SearchEnd::Outside => 0,
        SearchEnd::Found { commit, confidence_ppm: 990_000.., .. } => number(&commit) as usize,
        end => panic!("{end:?}"),
    }
}

#[test]
fn it_finds_any_commit_of_any_graph_in_either_direction_whatever_the_hints() {
    let mut rng = StdRng::seed_from_u64(1);
    for direction in [Direction::Cause, Direction::Fix].repeat(30) {
        let (length, period) = (rng.random_range(1..400), rng.random_range(1..40));
        let hint = |at| if at % period == 0 { Hint::Function } else { Hint::Inert };
        let (parents, answer) = (graph(&mut rng, length), rng.random_range(0..=length));
        let mut trial = Trial::hinted(&parents, direction, hint);
        let fails =
            |_, has: &[bool]| Some(answer == 0 || has[answer] == (direction == Direction::Cause));
        assert_eq!(found(trial.finish(fails)), answer);
        let builds = trial.state.tried.len();
        assert!(builds <= 24, "{builds} builds for {length} commits");
        let is_known =
            |at: &Position| trial.has_tried(*at) || *at == 0 && direction == Direction::Fix;
        assert!(parents[answer].iter().all(is_known));
    }
}

#[test]
fn a_wrong_first_result_of_either_kind_is_corrected_by_later_runs() {
    let parents = graph(&mut StdRng::seed_from_u64(2), 300);
    for answer in (5..300).step_by(20) {
        let (mut first, mut lies) = (None, 0);
        let fails = |at, has: &[bool]| {
            let may_lie = *first.get_or_insert(at) == at && lies < if has[answer] { 3 } else { 1 };
            lies += u32::from(may_lie);
            Some(has[answer] != may_lie)
        };
        assert_eq!(found(Trial::of_kernel(&parents).finish(fails)), answer);
    }
}

#[test]
fn an_untestable_stretch_is_stepped_around_or_gives_a_list_that_holds_the_answer() {
    let (parents, broken) = (graph(&mut StdRng::seed_from_u64(3), 200), 80..120);
    for answer in (60..140).step_by(3) {
        let mut trial = Trial::of_kernel(&parents);
        match trial.finish(|at, has| (!broken.contains(&at)).then_some(has[answer])) {
            SearchEnd::Remaining { suspects, obstacle, .. } => {
                let is_listed = suspects.contains(&commit_id(answer as u32));
                assert!(is_listed && suspects.len() <= 45, "{answer}: {suspects:?}");
                let all_tried = suspects.iter().all(|it| trial.has_tried(number(it) as usize));
                assert_eq!(obstacle == Obstacle::Untestable, all_tried);
            }
            end => assert_eq!(found(end), answer),
        }
        assert!(trial.state.tried.len() <= 28, "{answer}: {} builds", trial.state.tried.len());
    }
}

#[test]
fn scattered_untestable_commits_do_not_end_the_search() {
    for seed in 0..40 {
        let mut rng = StdRng::seed_from_u64(seed);
        let is_broken =
            Vec::from_iter((0..=120).map(|at| rng.random_bool(0.7) && ![0, 71, 72].contains(&at)));
        let end =
            Trial::of_command(&line(120), 3).finish(|at, has| (!is_broken[at]).then_some(has[72]));
        assert_eq!(found_after_checks(end), 72, "{seed}");
    }
}

#[test]
fn three_workers_need_little_more_than_half_the_rounds() {
    let parents = graph(&mut StdRng::seed_from_u64(4), 1000);
    let [alone, together] = [1, 3].map(|workers| {
        let rounds = (7..1000).step_by(110).map(|answer| {
            let mut trial = Trial { workers, ..Trial::of_kernel(&parents) };
            assert_eq!(found(trial.finish(|_, has| Some(has[answer]))), answer);
            trial.rounds
        });
        rounds.sum::<u32>()
    });
    assert!(3 * together <= 2 * alone, "{together} rounds against {alone}");
}

#[test]
fn a_test_that_fails_at_random_gets_no_commit() {
    let mut rng = StdRng::seed_from_u64(5);
    let parents = graph(&mut rng, 200);
    for _ in 0..10 {
        let mut trial = Trial::of_kernel(&parents);
        trial.state.measured = Tally { runs: 10, crashes: 3 };
        let end = trial.finish(|_, _| Some(rng.random_bool(0.3)));
        assert!(!matches!(end, SearchEnd::Found { .. }), "{end:?}");
    }
}

/// Commits 1 to 8 are the trunk, 9 to 48 are the side branch, and 49 merges it.
#[test]
fn a_branch_that_forked_during_an_older_failure_hides_no_cause() {
    let mut parents = line(60);
    (parents[9], parents[49]) = (vec![], vec![8, 48]);
    for answer in [3, 9, 10, 30, 48, 49, 55] {
        for mut trial in [Trial::of_kernel(&parents), Trial::of_command(&parents, 3)] {
            assert_eq!(
                found_after_checks(trial.finish(|_, has| Some(has[answer] || !has[0]))),
                answer
            );
        }
    }
}

#[test]
fn a_failure_that_came_and_went_is_not_the_answer() {
    let fails = |[first, fix, cause]: [Position; 3]| {
        move |_, has: &[bool]| Some(has[first] && !has[fix] || has[cause])
    };
    for commits in [[11, 37, 58], [5, 20, 40], [2, 45, 62], [20, 35, 50]] {
        assert_eq!(
            found_after_checks(Trial::of_command(&line(64), 3).finish(fails(commits))),
            commits[2]
        );
    }
    // Only the overlap of the diffs points to so short a gap.
    for trial in [Trial::of_kernel(&line(900)), Trial::of_command(&line(900), 3)] {
        let mut trial = Trial { overlaps: vec![(700, Overlap::Undoes)], ..trial };
        assert_eq!(found_after_checks(trial.finish(fails([100, 700, 702]))), 702);
    }
}

#[test]
fn false_failures_do_not_blame_an_innocent_commit() {
    // The first commit with false failures, their rate, and the rate from the cause on.
    for (since, noise, rate) in [(0, 0.1, 0.46), (0, 0.02, 0.41), (0, 0.2, 1.0), (16, 0.2, 1.0)] {
        for seed in 0..15 {
            let mut rng = StdRng::seed_from_u64(seed);
            let end = Trial::of_command(&line(63), (3.0 / rate) as u32).finish(|at, has| {
                Some(rng.random_bool(if has[41] {
                    rate
                } else if at >= since {
                    noise
                } else {
                    0.0
                }))
            });
            assert_eq!(found_after_checks(end), 41, "{noise} from {since}, seed {seed}");
        }
    }
}
