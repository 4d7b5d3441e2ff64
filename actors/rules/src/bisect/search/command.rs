//! The state of a search that tests with a user's command, as `abaci bisect` does.

use abaci_events::{
    Tally,
    job::{Costs, Direction, Revision, SearchState, Tried},
};

/// The search assumes that the first run of a revision needs a build, and that later runs do not.
const COSTS: Costs = Costs { build: 100, start: 1 };
/// The prior probability that the command also fails at the revision that the user calls good, in
/// parts per million.
const GOOD_END_FAILS: u32 = 20_000;
/// Doubling a tally adds at most this many runs.
const MAX_DOUBLING: u32 = 64;
/// To measure the failure rate, the bad revision is first run until it has failed this many times.
pub const FIRST_FAILURES: u32 = 6;

pub fn new_search() -> SearchState {
    SearchState {
        direction: Direction::Cause,
        measured: Tally::default(),
        costs: COSTS,
        outside_ppm: GOOD_END_FAILS,
        expects_revert: false,
        is_command: true,
        tried: Vec::new(),
        pending: Vec::new(),
    }
}

/// The number of runs and the number of failures, of which either ends a batch that the search has
/// chosen.
///
/// Going back to a revision makes most commands compile again. So a batch on a revision that has
/// failed before doubles that revision's tally, which keeps such returns few.
pub fn batch_limit(search: &SearchState, revision: &Revision, runs: u32) -> Tally {
    let earlier = search.tried.iter().find(|it| it.revision == *revision).and_then(|it| it.tally);
    match earlier.filter(|it| it.crashes > 0) {
        Some(it) => Tally { runs: runs.max(it.runs.min(MAX_DOUBLING)), crashes: it.crashes },
        None => Tally { runs, crashes: 1 },
    }
}

/// Adds a batch of runs, which is `None` if the revision was skipped. Returns the revision's total.
pub fn record(
    search: &mut SearchState,
    revision: &Revision,
    batch: Option<Tally>,
) -> Option<Tally> {
    let all = &mut search.tried;
    let tried = match all.iter().position(|it| it.revision == *revision) {
        Some(at) => &mut all[at],
        None => all.push_mut(Tried { revision: revision.clone(), tally: Some(Tally::default()) }),
    };
    tried.tally = tried.tally.zip(batch).map(|(earlier, batch)| earlier + batch);
    tried.tally
}
