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
