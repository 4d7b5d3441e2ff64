//! Has the model write a patch, and write it again with each failure before it.

use abaci_events::{
    Attempt, Check, CheckKind, Dossier, Event, Grade, Patch, PatchKind, Pinned,
    job::{Assignment, Gather, Gathered, Reply, Retrieve, WritePatch},
};

use super::stages::{self, Draft};
use crate::{Decisions, shared_steps, state::case::Case};

/// With `fix`, the patch is a backport of that commit. The inner error says why there is none.
pub(super) fn write(
    out: &mut Decisions<'_>,
    case: &Case,
    fix: Option<Pinned>,
) -> Option<Result<Patch, String>> {
    let (tree, reproducer) = (out.task.tree()?, case.reproducer.as_ref()?);
    let (policy, of) = (out.task.plan.as_ref()?.repair, fix.as_ref().map(|it| it.commit.clone()));
    let assignment = Assignment {
        onto: tree.tip.clone(),
        arch: tree.recipe.arch,
        report: shared_steps::location(out, case, &reproducer.log)?.report.clone(),
        cause: case.cause_commit().cloned(),
        fix,
    };
    let Dossier { functions, similar_fixes, code, .. } = dossier(out, case, &assignment)?;
    if functions.is_empty() {
        return Some(Err("the tree defines none of the report's functions".into()));
    }
    let (kind, mut earlier) =
        (if of.is_some() { PatchKind::Backport } else { PatchKind::Written }, Vec::new());
    let mut spent: u64 = case.tried.iter().filter(|it| it.of != of).map(|it| it.tokens).sum();
    let why = loop {
        if earlier.len() >= policy.attempts as usize {
            break None;
        } else if spent >= policy.tokens {
            break Some(format!("the bug's {} tokens are used", policy.tokens));
        }
        let written = out.ask(WritePatch {
            assignment: assignment.clone(),
            code: code.clone(),
            reproducer: reproducer.source.clone(),
            similar_fixes: similar_fixes.clone(),
            earlier: earlier.clone(),
            tokens_left: policy.tokens - spent,
        })?;
        let (number, tokens, of) = (earlier.len() + 1, written.tokens, of.clone());
        let name = match &of {
            Some(fix) => format!("attempt {number} at {}", fix.short()),
            None => format!("attempt {number}"),
        };
        let attempt = match &written.reply {
            Reply::Unanswered { reason } => break Some(reason.clone()),
            Reply::Unusable { reason } => {
                let checks = vec![Check::new(CheckKind::Answer, Grade::Failed, reason)];
                let attempt = Attempt {
                    name,
                    kind,
                    of,
                    is_models: true,
                    mail: None,
                    checks,
                    unproven: None,
                    tokens,
                };
                stages::record(out, case, attempt)?
            }
            Reply::Mail { mail } => {
                let draft = Draft { of, tokens, ..Draft::new(kind, name, mail.clone()) };
                let verdict = stages::verify(out, case, draft)?;
                if let Some(patch) = verdict.patch {
                    return Some(Ok(patch));
                }
                verdict.attempt
            }
        };
        spent = spent.saturating_add(attempt.tokens);
        earlier.push(attempt);
    };
    let failed = match earlier.len() {
        0 => None,
        1 => Some("the model's one attempt failed".into()),
        count => Some(format!("the model's {count} attempts failed")),
    };
    Some(Err(Vec::from_iter(failed.into_iter().chain(why)).join("; ")))
}

fn dossier(out: &mut Decisions<'_>, case: &Case, assignment: &Assignment) -> Option<Dossier> {
    let (report, tip) = (case.reproducer.as_ref()?.report.clone(), assignment.onto.clone());
    let (gathered, retrieved) =
        (out.ask(Gather(assignment.clone())), out.ask(Retrieve { report, tip }));
    let Gathered { functions, text, code } = gathered?.clone();
    let dossier = Dossier { functions, similar_fixes: retrieved?.fixes.clone(), text, code };
    if case.dossier.as_ref() != Some(&dossier) {
        out.on_bug(case.bug, Event::ContextGathered { bug: case.bug, dossier });
        return None;
    }
    Some(dossier)
}
