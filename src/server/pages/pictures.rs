//! The geometry of the plots and of a bisection's picture.

use abaci_events::{CommitId, Experiment, Verdict};
use abaci_replay::{Bug, Listing, Sample};
use abaci_team::View;
use serde::Serialize;

use super::templates::span;

/// Of the area inside the axes, as the template has it.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 120.0;
/// In percent of a track, each side of the listed commits.
const MARGIN: f64 = 4.0;

#[derive(Serialize)]
pub struct Plot {
    /// An SVG path.
    line: String,
    top: u64,
    last: u64,
    middle: String,
    end: String,
}

pub fn plot(samples: &[Sample], value: impl Fn(&Sample) -> u64) -> Option<Plot> {
    let (last, most) = (samples.last()?, samples.iter().map(&value).max()?.max(2));
    // A round number with a whole half.
    let step = (10u64.pow(most.ilog10()) / 5).max(2);
    let (top, end_ms) = (most.next_multiple_of(step), last.elapsed_ms.max(1));
    let point = |it: &Sample| {
        let (x, y) = (it.elapsed_ms as f64 / end_ms as f64, value(it) as f64 / top as f64);
        format!(" L{:.1} {:.1}", x * WIDTH, (1.0 - y) * HEIGHT)
    };
    let line = format!("M0 {HEIGHT}{}", String::from_iter(samples.iter().map(point)));
    Some(Plot {
        line,
        top,
        last: value(last),
        middle: span(end_ms / 2000),
        end: span(end_ms / 1000),
    })
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Quest {
    Cause,
    Masking,
    Fix,
    UnderWay,
}

#[derive(Serialize)]
pub struct Search<'a> {
    quest: Quest,
    /// How many it chose among.
    commits: usize,
    found: Option<&'a CommitId>,
    found_at: Option<f64>,
    steps: Vec<Step<'a>>,
}

/// Places are in percent of the track, with the oldest commit on the left.
#[derive(Serialize)]
struct Step<'a> {
    #[serde(flatten)]
    experiment: &'a Experiment,
    change: Option<String>,
    at: Option<f64>,
    /// The stretch between the nearest commits on either side that had been tested before.
    from: f64,
    width: f64,
}

pub fn searches<'a>(view: &View<'a>, bug: &'a Bug) -> Vec<Search<'a>> {
    let details = &bug.details;
    let listings = view.listings(bug.id);
    let ended = [
        (Quest::Cause, &details.cause_bisection),
        (Quest::Masking, &details.masked_bisection),
        (Quest::Fix, &details.fix_bisection),
    ];
    let ended =
        Vec::from_iter(ended.into_iter().filter_map(|(quest, it)| Some((quest, it.as_ref()?))));
    let is_new = |new: &&Experiment| {
        ended
            .iter()
            .flat_map(|it| &it.1.experiments)
            .all(|old| (&old.commit, &old.overlay) != (&new.commit, &new.overlay))
    };
    let mut searches = Vec::from_iter(ended.iter().map(|(quest, it)| {
        search(*quest, it.commit().map(|it| &it.commit), it.experiments.iter().collect(), &listings)
    }));
    searches.push(search(
        Quest::UnderWay,
        None,
        details.experiments.iter().filter(is_new).collect(),
        &listings,
    ));
    searches.retain(|it| !it.steps.is_empty());
    searches
}

fn search<'a>(
    quest: Quest,
    found: Option<&'a CommitId>,
    experiments: Vec<&'a Experiment>,
    listings: &[Listing],
) -> Search<'a> {
    let rank = |listing: &Listing, commit: &CommitId| listing.places.get(commit).copied();
    let fit = |listing: &&Listing| {
        let tested = experiments.iter().filter(|it| rank(listing, &it.commit).is_some()).count();
        (
            found.is_some_and(|it| rank(listing, it).is_some()),
            tested,
            std::cmp::Reverse(listing.commits),
        )
    };
    let listing = &listings.iter().max_by_key(fit).cloned().unwrap_or_default();
    let place = |commit| {
        rank(listing, commit)
            .map(|at| MARGIN + (100.0 - 2.0 * MARGIN) * (at + 1) as f64 / listing.commits as f64)
    };
    let older = if matches!(quest, Quest::Fix | Quest::Masking) {
        Verdict::Crashes
    } else {
        Verdict::Clean
    };
    let (found_at, mut from, mut to) = (found.and_then(place), MARGIN, 100.0 - MARGIN);
    let step = |experiment: &'a Experiment| {
        // One that is not listed lies before or after all that are.
        let beyond = if experiment.verdict == older { MARGIN } else { 100.0 - MARGIN };
        let is_plain = experiment.verdict != Verdict::Untestable && experiment.overlay.is_none();
        let at =
            place(&experiment.commit).or((is_plain && quest != Quest::UnderWay).then_some(beyond));
        let change = experiment.overlay.as_ref().map(ToString::to_string);
        let step = Step { experiment, change, at, from, width: to - from };
        match at.zip(found_at).filter(|_| experiment.verdict != Verdict::Untestable) {
            Some((at, found)) if at < found && experiment.verdict == older => from = from.max(at),
            Some((at, found)) if at >= found && experiment.verdict != older => to = to.min(at),
            _ => {}
        }
        step
    };
    Search {
        quest,
        commits: listing.commits,
        found,
        found_at,
        steps: experiments.into_iter().map(step).collect(),
    }
}
