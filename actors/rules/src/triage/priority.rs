//! Computes a bug's priority and the reasons for it. The priority is derived from the log, so new
//! events can change it.

use abaci_events::{Damage, OwnCode, Provenance, Report};
use abaci_messages::{Text, message};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{state::case::Case, triage::registry::Entry};
pub use abaci_events::Priority;

/// A bug counts as new for this long, by the times in the log.
const NEW_FOR_MS: i64 = 7 * 24 * 3_600_000;
const HIGH: u32 = Priority::HIGH_POINTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    FixReady,
    OwnCode,
    Regression,
    New,
    Damage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Reason {
    pub rule: Rule,
    pub points: u32,
    pub reason: Text,
}

/// What is known about a bug and the bugs that are merged into it.
pub struct Facts<'a> {
    pub family: &'a [&'a Entry],
    pub reports: &'a [&'a Report],
    /// The bug's cases, the most advanced first.
    pub cases: &'a [&'a Case],
    /// The time of the log's last event.
    pub now_ms: i64,
}

pub fn reasons(facts: &Facts<'_>) -> Vec<Reason> {
    let regression = facts.family.iter().find_map(|entry| entry.regression_of);
    let is_young = facts.family.iter().all(|entry| facts.now_ms - entry.opened_ms < NEW_FOR_MS);
    // Only root can mount a disk, so maintainers weigh a crash lower if it needs a corrupted one.
    let is_minor = needs_corrupted_image(facts.cases);
    let is_new = is_young && regression.is_none() && !is_minor;
    let damage = facts.reports.iter().map(|report| damage(report)).max_by_key(|it| it.0);
    let damage = damage.map(|(points, damage)| match is_minor {
        true => (points / 2, message!(priority_with_corrupted_image, damage)),
        false => (points, damage),
    });
    let found = [
        (Rule::FixReady, facts.cases.iter().find_map(|case| fix_ready(case))),
        (Rule::OwnCode, own_code(facts.cases).map(|why| (40, why))),
        (Rule::Regression, regression.map(|old| (40, message!(priority_regression, bug = old)))),
        (Rule::New, is_new.then(|| (HIGH, message!(priority_new)))),
        (Rule::Damage, damage),
    ];
    found
        .into_iter()
        .filter_map(|(rule, found)| found.map(|(points, reason)| Reason { rule, points, reason }))
        .collect()
}

/// Whether a bug has reproducers, and each of them corrupts a file system's image.
fn needs_corrupted_image(cases: &[&Case]) -> bool {
    let mut reproducers = cases.iter().filter_map(|case| case.reproducer.as_ref()).peekable();
    reproducers.peek().is_some() && reproducers.all(|it| it.corrupts_image)
}

fn fix_ready(case: &Case) -> Option<(u32, Text)> {
    match case.patch.as_ref().filter(|patch| patch.is_verified()) {
        Some(patch) if patch.kind != abaci_events::PatchKind::Backport => {
            Some((50, message!(priority_patch_ready)))
        }
        Some(patch) => {
            Some((50, message!(priority_backport_ready, commit = patch.of.commit.short())))
        }
        None => case
            .fix()
            .map(|fix| (HIGH, message!(priority_upstream_fix, commit = fix.commit.commit.short()))),
    }
}

fn own_code(cases: &[&Case]) -> Option<Text> {
    let traced = cases.iter().find_map(|case| case.cause_commit().zip(case.provenance));
    if let Some((cause, Provenance::Own)) = traced {
        return Some(message!(priority_own_cause, commit = cause.commit.short()));
    }
    let location = cases.iter().find_map(|case| case.location.as_ref())?;
    let file = location.guilty.guilty_file.as_ref()?;
    match location.own.as_ref()? {
        OwnCode::File { commit } => {
            Some(message!(priority_own_file, file, commit = commit.commit.short()))
        }
        // Once the cause is known to be upstream's, who last wrote the line no longer matters.
        OwnCode::Lines { commit } if traced.is_none() => {
            Some(message!(priority_own_lines, file, commit = commit.commit.short()))
        }
        _ => None,
    }
}

fn damage(report: &Report) -> (u32, Text) {
    use Damage::*;
    match report.clues.damage {
        UseAfterFree | OutOfBounds | WildAccess if report.clues.writes => {
            (25, message!(priority_bad_write))
        }
        BadFree | Corruption | StackOverflow => (25, message!(priority_corruption)),
        UseAfterFree | OutOfBounds | WildAccess => (20, message!(priority_bad_access)),
        Uninitialised => (15, message!(priority_uninitialised)),
        Hang | Lockup => (10, message!(priority_hang)),
        Locking => (10, message!(priority_deadlock)),
        NullDereference => (10, message!(priority_stops_kernel)),
        Assertion | Arithmetic if !report.kind.starts_with(['W', 'U']) => {
            (10, message!(priority_stops_kernel))
        }
        Unknown => (10, message!(priority_unknown_damage)),
        Leak => (5, message!(priority_leak)),
        _ => (5, message!(priority_warning)),
    }
}

#[cfg(test)]
mod tests {
    use abaci_events::{Artifact, BugId, Digest, EventId, Reproducer};

    use super::*;

    #[test]
    fn a_bug_weighs_less_only_while_all_its_reproducers_corrupt_an_image() {
        let mut report = Report::default();
        report.clues.damage = Damage::BadFree;
        let (file, id) = (Artifact { sha256: Digest::of(b""), size: 0 }, "0".repeat(26));
        let case = |corrupts_image: &Option<bool>| {
            let (bug, event) = (id.parse::<BugId>().unwrap(), id.parse::<EventId>().unwrap());
            let reproducer = corrupts_image.map(|corrupts_image| Reproducer {
                source: file.clone(),
                tally: Default::default(),
                slowest_ms: 0,
                report: report.clone(),
                log: file.clone(),
                language: Default::default(),
                syz: None,
                corrupts_image,
            });
            let mut case = Case::new(bug, String::new(), event);
            case.reproducer = reproducer;
            case
        };
        let points = |reproducers: &[Option<bool>]| {
            let cases = Vec::from_iter(reproducers.iter().map(case));
            let cases = &Vec::from_iter(&cases);
            let facts = Facts { family: &[], reports: &[&report], cases, now_ms: 0 };
            reasons(&facts).iter().map(|it| it.points).sum::<u32>()
        };
        assert_eq!(points(&[Some(true), None]), 12);
        assert_eq!([points(&[None]), points(&[Some(true), Some(false)])], [55, 55]);
    }
}
