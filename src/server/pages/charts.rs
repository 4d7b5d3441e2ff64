//! Computes the geometry of a task's plots and of a bug's bisection diagrams.

use abaci_events::{CommitId, Experiment, Overlay, Verdict};
use abaci_messages::Text;
use abaci_replay::{Bug, Sample, SearchedRange};
use abaci_team::View;
use serde::Serialize;

use super::templates::clock_time;

/// The size of a plot's area inside its axes. It must match the SVG in task.html.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 120.0;
/// The space on each side of the commit range in a bisection diagram, in percent of its width.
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
    let (last, max) = (samples.last()?, samples.iter().map(&value).max()?.max(2));
    // The top of the y axis is a round, even number, so that the label at half height is whole.
    let step = (10u64.pow(max.ilog10()) / 5).max(2);
    let (top, end_ms) = (max.next_multiple_of(step), last.elapsed_ms.max(1));
    let point = |it: &Sample| {
        let (x, y) = (it.elapsed_ms as f64 / end_ms as f64, value(it) as f64 / top as f64);
        format!(" L{:.1} {:.1}", x * WIDTH, (1.0 - y) * HEIGHT)
    };
    let line = format!("M0 {HEIGHT}{}", String::from_iter(samples.iter().map(point)));
    Some(Plot {
        line,
        top,
        last: value(last),
        middle: clock_time(end_ms / 2000),
        end: clock_time(end_ms / 1000),
    })
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum SearchKind {
    Cause,
    Masking,
    Fix,
    UnderWay,
}

#[derive(Serialize)]
pub struct Search<'a> {
    kind: SearchKind,
    /// How many commits were in the bisected range.
    commits: usize,
    found: Option<&'a CommitId>,
    found_at: Option<f64>,
    steps: Vec<Step<'a>>,
}

/// One tested kernel. Positions are in percent of the width, with the oldest commit on the left.
#[derive(Serialize)]
struct Step<'a> {
    #[serde(flatten)]
    experiment: &'a Experiment,
    change: Option<Text>,
    at: Option<f64>,
    /// The range that was left when this kernel was tested: it lies between the nearest commits on
    /// either side that had already been tested.
    from: f64,
    width: f64,
}

pub fn searches<'a>(view: &View<'a>, bug: &'a Bug) -> Vec<Search<'a>> {
    let details = &bug.details;
    let ranges = view.searched_ranges(bug.id);
    let ended = [
        (SearchKind::Cause, &details.cause_bisection),
        (SearchKind::Masking, &details.masked_bisection),
        (SearchKind::Fix, &details.fix_bisection),
    ];
    let ended =
        Vec::from_iter(ended.into_iter().filter_map(|(kind, it)| Some((kind, it.as_ref()?))));
    let is_new = |new: &&Experiment| {
        ended
            .iter()
            .flat_map(|it| &it.1.experiments)
            .all(|old| (&old.commit, &old.overlay) != (&new.commit, &new.overlay))
    };
    let mut searches = Vec::from_iter(ended.iter().map(|(kind, it)| {
        search(*kind, it.commit().map(|it| &it.commit), it.experiments.iter().collect(), &ranges)
    }));
    searches.push(search(
        SearchKind::UnderWay,
        None,
        details.experiments.iter().filter(is_new).collect(),
        &ranges,
    ));
    searches.retain(|it| !it.steps.is_empty());
    searches
}

fn search<'a>(
    kind: SearchKind,
    found: Option<&'a CommitId>,
    experiments: Vec<&'a Experiment>,
    ranges: &[SearchedRange],
) -> Search<'a> {
    let rank = |range: &SearchedRange, commit: &CommitId| range.places.get(commit).copied();
    let fit = |range: &&SearchedRange| {
        let tested = experiments.iter().filter(|it| rank(range, &it.commit).is_some()).count();
        (
            found.is_some_and(|it| rank(range, it).is_some()),
            tested,
            std::cmp::Reverse(range.commits),
        )
    };
    let range = &ranges.iter().max_by_key(fit).cloned().unwrap_or_default();
    let place = |commit| {
        rank(range, commit)
            .map(|at| MARGIN + (100.0 - 2.0 * MARGIN) * (at + 1) as f64 / range.commits as f64)
    };
    let older_verdict = if matches!(kind, SearchKind::Fix | SearchKind::Masking) {
        Verdict::Crashes
    } else {
        Verdict::Clean
    };
    let (found_at, mut from, mut to) = (found.and_then(place), MARGIN, 100.0 - MARGIN);
    let step = |experiment: &'a Experiment| {
        // A commit outside the range is drawn at the end of the track that its verdict implies.
        let track_end = if experiment.verdict == older_verdict { MARGIN } else { 100.0 - MARGIN };
        let is_comparable =
            experiment.verdict != Verdict::Untestable && experiment.overlay.is_none();
        let at = place(&experiment.commit)
            .or((is_comparable && kind != SearchKind::UnderWay).then_some(track_end));
        let change = experiment.overlay.as_ref().map(Overlay::text);
        let step = Step { experiment, change, at, from, width: to - from };
        match at.zip(found_at).filter(|_| experiment.verdict != Verdict::Untestable) {
            Some((at, found)) if at < found && experiment.verdict == older_verdict => {
                from = from.max(at)
            }
            Some((at, found)) if at >= found && experiment.verdict != older_verdict => {
                to = to.min(at)
            }
            _ => {}
        }
        step
    };
    Search {
        kind,
        commits: range.commits,
        found,
        found_at,
        steps: experiments.into_iter().map(step).collect(),
    }
}
