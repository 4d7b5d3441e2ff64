//! Formats patches and the results of their checks.

use abaci_messages::Text;
use abaci_replay::{Attempt, Bug};

use super::{Fact, block, bug::fact_lines, json_name, path};

pub(super) fn facts(bug: &Bug) -> Vec<Fact> {
    let repair = &bug.details.repair;
    let mut facts =
        vec![("Patch", path(&bug.patch)), ("", repair.patch_summary.as_ref().map(Text::to_string))];
    facts.extend(fact_lines("Recipients", repair.recipients.iter().cloned()));
    facts.push(("Pull request", repair.pull_request.clone()));
    if bug.verified != Some(true) {
        facts.push(("Context", path(&repair.context)));
        let similar = repair.similar_fixes.iter();
        facts.extend(fact_lines(
            "Similar",
            similar.map(|it| format!("{} {}", it.commit.short(), it.subject)),
        ));
    }
    facts
}

pub fn attempt(attempt: &Attempt) -> String {
    let verdict = match &attempt.reason {
        None => "verified".into(),
        Some(_) if !attempt.failed.is_empty() => "rejected".into(),
        Some(reason) => format!("not verified: {reason}"),
    };
    let labels = Vec::from_iter(
        attempt.checks.iter().map(|it| format!("{} {}", it.stage, json_name(it.check))),
    );
    let checks = attempt.checks.iter().zip(&labels).flat_map(|(check, label)| {
        let said = format!("{:<8}{}", json_name(check.grade), check.summary);
        [(label.as_str(), Some(said)), ("", path(&check.log).map(|it| format!("{:<8}{it}", "")))]
    });
    block(
        format!("{}: {verdict}", attempt.name),
        [("Patch", path(&attempt.patch))].into_iter().chain(checks),
    )
}
