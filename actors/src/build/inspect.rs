//! BuildActor's job of asking the static judges about a patch.

use abaci_events::{BuildSpec, Check, CheckKind, Grade, job::Inspected};
use abaci_kbuild::{Inspection, Judge, Opinion};
use abaci_runtime::Result;

use crate::{build::with_slot, common::job::Job};

pub(crate) fn inspect(job: &Job, spec: &BuildSpec) -> Result<Inspected> {
    let inspection = with_slot(job, spec, |slot, commit, patch| {
        let (store, patch) = (job.store()?, patch.unwrap_or_default());
        let files = store
            .am(patch, "", commit)?
            .map_or(Ok(Vec::new()), |(made, _)| store.changed(commit, made))?;
        // Another worker may have built the kernel.
        if !slot.objects.join("vmlinux").exists() {
            let _ = slot.build(commit, Some(patch))?;
        }
        Ok(Ok(slot.inspect(commit, patch, &files)?))
    })?;
    let Ok(Inspection { opinions, recipients, .. }) = inspection else {
        return Ok(Inspected::default());
    };
    let checks = opinions.into_iter().map(|(judge, opinion)| check(job, judge, opinion));
    Ok(Inspected { checks: checks.collect::<Result<_>>()?, recipients })
}

fn check(job: &Job, judge: Judge, opinion: Opinion) -> Result<Check> {
    let kind = match judge {
        Judge::Sparse => CheckKind::Sparse,
        Judge::Coccinelle => CheckKind::Coccinelle,
        Judge::Checkpatch => CheckKind::Checkpatch,
        _ => CheckKind::Warnings,
    };
    let (grade, lines) = match opinion {
        Opinion::Withheld(why) => return Ok(Check::new(kind, Grade::Skipped, why)),
        Opinion::Given { findings, minor } if findings.is_empty() => (Grade::Noted, minor),
        Opinion::Given { findings, minor } => (Grade::Failed, [findings, minor].concat()),
    };
    let Some(first) = lines.first() else {
        return Ok(Check::new(kind, Grade::Passed, "it adds no finding"));
    };
    let more =
        if lines.len() > 1 { format!(" (and {} more)", lines.len() - 1) } else { String::new() };
    Ok(Check::new(kind, grade, format!("{first}{more}")).logged(job.put(lines.join("\n") + "\n")?))
}
