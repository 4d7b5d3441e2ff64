//! Formats a bug's cause and fix, and the bisection experiments behind them.

use abaci_events::{Experiment, Review, Verdict};
use abaci_messages::Text;
use abaci_replay::{Bug, Details};

use super::{Fact, block, bug::fact_lines, count, json_name};

const SUSPECTS_PER_LINE: usize = 8;

/// Formats a probability. It is rounded down and capped at 99.9%, so it never looks certain.
pub fn percent(chance: f64) -> String {
    format!("{:.1}%", (chance * 1000.0).floor().min(999.0) / 10.0)
}

pub(super) fn facts(bug: &Bug) -> Vec<Fact> {
    let details = &bug.details;
    let cause = bug.cause.as_ref().zip(details.cause_subject.as_ref()).zip(bug.confidence);
    let cause = cause.map(|((commit, subject), confidence)| {
        format!("{} (\"{subject}\"), confidence {}", commit.short(), percent(confidence))
    });
    let mut facts = vec![("Cause", cause), ("", details.cause_check.as_ref().map(Text::to_string))];
    let suspects = details
        .suspects
        .chunks(SUSPECTS_PER_LINE)
        .map(|it| Vec::from_iter(it.iter().map(|it| it.short())).join(" "));
    facts.extend(fact_lines("Suspects", suspects));
    facts.push(("Fix", details.advice.as_ref().map(Text::to_string)));
    let masking = |it: &Review| {
        Some(format!("{} is not recommended: {}", it.commit, it.masking.as_ref()?.reason))
    };
    facts.extend(fact_lines("Masking", details.masking.iter().filter_map(masking)));
    facts
}

pub(super) fn candidates(details: &Details) -> impl Iterator<Item = Fact> {
    let tagged = details.tagged_fixes.iter().map(|it| {
        let follows = it
            .follows
            .as_ref()
            .map_or(String::new(), |fix| format!(", which fixes {}", fix.short()));
        format!("{}{follows}: the tree {} it", it.commit, if it.applied { "has" } else { "lacks" })
    });
    let reviews = details.reviews.iter().flat_map(|it| {
        let opinion = it
            .opinion
            .as_ref()
            .map(|it| format!("{} (model): {}", json_name(it.effect), it.reason));
        let masking = it
            .masking
            .as_ref()
            .filter(|_| !details.masking.contains(it))
            .map(|it| it.reason.to_string());
        [opinion, masking]
            .into_iter()
            .flatten()
            .map(|text| format!("{}: {text}", it.commit.commit.short()))
    });
    fact_lines("Tagged", tagged).chain(fact_lines("Review", reviews))
}

pub(super) fn searches(details: &Details) -> Vec<String> {
    let searches = [
        ("Search for the cause", &details.cause_bisection),
        ("Search that ended at a masking commit", &details.masked_bisection),
        ("Search for the fix", &details.fix_bisection),
    ];
    let finished = searches
        .iter()
        .filter_map(|(heading, it)| Some((*heading, it.as_ref()?.experiments.clone())));
    let mut searches = Vec::from_iter(finished);
    let is_new = |new: &&Experiment| {
        !searches
            .iter()
            .flat_map(|it| &it.1)
            .any(|old| (&old.commit, &old.overlay) == (&new.commit, &new.overlay))
    };
    searches
        .push(("Search under way", details.experiments.iter().filter(is_new).cloned().collect()));
    let table = |(heading, experiments): &(&str, Vec<Experiment>)| {
        block(
            (*heading).into(),
            experiments.iter().map(|it| (it.commit.short(), Some(experiment(it)))),
        )
    };
    searches.iter().filter(|it| !it.1.is_empty()).map(table).collect()
}

fn experiment(it: &Experiment) -> String {
    let runs = count(it.tally.runs as usize, "run");
    let runs = match it.verdict {
        Verdict::Crashes => Some(format!("{} of {runs}", it.tally.crashes)),
        _ => (it.tally.runs > 0).then_some(runs),
    };
    let void = (it.void_runs > 0).then(|| format!("{} void", it.void_runs));
    let overlay = it.overlay.as_ref().map(|it| it.to_string());
    let parts =
        [runs, void, overlay].into_iter().flatten().chain(it.notes.iter().map(Text::to_string));
    format!("{:<11}{}", json_name(it.verdict), Vec::from_iter(parts).join("; "))
}
