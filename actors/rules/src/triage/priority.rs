//! How much a bug matters, and why. It is a function of the log, so each new fact changes it.

use abaci_events::{Damage, OwnCode, Provenance, Report};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{state::case::Case, triage::registry::Entry};
pub use abaci_events::Priority;

/// A bug is new for this long, by the log's own clock, unless a second task meets it.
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
    pub reason: String,
}

/// What is known of a bug and of those that are merged into it.
pub struct Facts<'a> {
    pub family: &'a [&'a Entry],
    pub reports: &'a [&'a Report],
    /// The furthest first.
    pub cases: &'a [&'a Case],
    /// How many tasks have met it.
    pub tasks: usize,
    /// The time of the log's last event.
    pub now_ms: i64,
}

pub fn reasons(facts: &Facts<'_>) -> Vec<Reason> {
    let regression = facts.family.iter().find_map(|entry| entry.regression_of);
    let is_young = facts.family.iter().all(|entry| facts.now_ms - entry.opened_ms < NEW_FOR_MS);
    let is_new = facts.tasks == 1 && is_young && regression.is_none();
    let damage = facts.reports.iter().map(|report| damage(report)).max_by_key(|it| it.0);
    let found = [
        (Rule::FixReady, facts.cases.iter().find_map(|case| fix_ready(case))),
        (Rule::OwnCode, own_code(facts.cases).map(|why| (40, why))),
        (Rule::Regression, regression.map(|old| (40, format!("it had been fixed, as {old}")))),
        (Rule::New, is_new.then(|| (HIGH, "no other task has met it".into()))),
        (Rule::Damage, damage.map(|(points, what)| (points, what.into()))),
    ];
    found
        .into_iter()
        .filter_map(|(rule, found)| found.map(|(points, reason)| Reason { rule, points, reason }))
        .collect()
}

fn fix_ready(case: &Case) -> Option<(u32, String)> {
    match case.patch.as_ref().filter(|patch| patch.is_verified()) {
        Some(patch) if patch.kind != abaci_events::PatchKind::Backport => {
            Some((50, "a verified patch is ready to merge".into()))
        }
        Some(patch) => Some((
            50,
            format!("a verified backport of {} is ready to merge", patch.of.commit.short()),
        )),
        None => case
            .fix()
            .map(|fix| (HIGH, format!("upstream has a fix, {}", fix.commit.commit.short()))),
    }
}

fn own_code(cases: &[&Case]) -> Option<String> {
    let traced = cases.iter().find_map(|case| case.cause_commit().zip(case.provenance));
    if let Some((cause, Provenance::Own)) = traced {
        return Some(format!("its cause, {}, is the tree's own commit", cause.commit.short()));
    }
    let location = cases.iter().find_map(|case| case.location.as_ref())?;
    let file = location.guilty.guilty_file.as_ref()?;
    match location.own.as_ref()? {
        OwnCode::File { commit } => {
            Some(format!("{file} is the tree's own, from {}", commit.commit.short()))
        }
        // Once the cause is known to be upstream's, who last wrote the line no longer matters.
        OwnCode::Lines { commit } if traced.is_none() => Some(format!(
            "the tree's own commit {} wrote the code in {file}",
            commit.commit.short()
        )),
        _ => None,
    }
}

fn damage(report: &Report) -> (u32, &'static str) {
    use Damage::*;
    match report.clues.damage {
        UseAfterFree | OutOfBounds | WildAccess if report.clues.writes => {
            (25, "it writes to memory that is not its own")
        }
        BadFree | Corruption | StackOverflow => (25, "it corrupts the kernel's state"),
        UseAfterFree | OutOfBounds | WildAccess => (20, "it accesses memory that is not its own"),
        Uninitialised => (15, "it uses or discloses uninitialised memory"),
        Hang | Lockup => (10, "it stops a task or a CPU for good"),
        Locking => (10, "it can deadlock"),
        NullDereference => (10, "it stops the kernel"),
        Assertion | Arithmetic if !report.kind.starts_with(['W', 'U']) => {
            (10, "it stops the kernel")
        }
        Unknown => (10, "its damage is not known"),
        Leak => (5, "it leaks"),
        _ => (5, "the kernel warns and goes on"),
    }
}
