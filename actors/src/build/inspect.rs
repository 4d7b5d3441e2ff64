//! BuildActor's job of running the static checkers on a patch.

use abaci_events::{BuildSpec, Check, CheckKind, Grade, job::Inspected};
use abaci_kbuild::{CheckerResult, StaticCheckReport, StaticChecker};
use abaci_messages::{Text, message};
use abaci_runtime::Result;

use crate::{build::with_slot, common::job::Job};

pub(super) fn inspect(job: &Job, spec: &BuildSpec) -> Result<Inspected> {
    let inspection = with_slot(job, spec, |slot, commit, patch| {
        let (store, patch) = (job.store()?, patch.unwrap_or_default());
        let files = store
            .am(patch, "", commit)?
            .map_or(Ok(Vec::new()), |(made, _)| store.changed(commit, made))?;
        // If another worker built the patched kernel, this host has to build it too.
        if !slot.objects.join("vmlinux").exists() {
            let _ = slot.build(commit, Some(patch))?;
        }
        Ok(Ok(slot.run_static_checks(commit, patch, &files)?))
    })?;
    let Ok(StaticCheckReport { results, recipients, .. }) = inspection else {
        return Ok(Inspected::default());
    };
    let checks = results.into_iter().map(|(checker, result)| check(job, checker, result));
    Ok(Inspected { checks: checks.collect::<Result<_>>()?, recipients })
}

fn check(job: &Job, checker: StaticChecker, result: CheckerResult) -> Result<Check> {
    let kind = match checker {
        StaticChecker::Sparse => CheckKind::Sparse,
        StaticChecker::Coccinelle => CheckKind::Coccinelle,
        StaticChecker::Checkpatch => CheckKind::Checkpatch,
        _ => CheckKind::Warnings,
    };
    let (grade, lines) = match result {
        CheckerResult::Skipped(why) => return Ok(Check::new(kind, Grade::Skipped, why)),
        CheckerResult::Ran { findings, minor } if findings.is_empty() => (Grade::Noted, minor),
        CheckerResult::Ran { findings, minor } => (Grade::Failed, [findings, minor].concat()),
    };
    let Some(first) = lines.first() else {
        return Ok(Check::new(kind, Grade::Passed, message!(check_no_new_finding)));
    };
    let summary = match lines.len() - 1 {
        0 => Text::verbatim(first),
        more => message!(check_findings, first, more),
    };
    Ok(Check::new(kind, grade, summary).with_log(job.put(lines.join("\n") + "\n")?))
}
