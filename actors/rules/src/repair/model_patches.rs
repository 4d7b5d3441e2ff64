//! Asks the model to write a patch. After each failure it asks again, and shows the model the
//! failed attempts.

use abaci_events::{
    Attempt, Check, CheckKind, Event, Grade, Patch, PatchKind, PinnedRevision, RepairContext,
    job::{Gather, Gathered, ModelReply, RepairTarget, Retrieve, WritePatch},
};
use abaci_messages::{Text, message};

use super::verification::{self, CandidatePatch};
use crate::{Decisions, shared_steps, state::case::Case};

/// If `fix` is given, the model adapts that commit as a backport. The inner error says why no patch
/// passed.
pub(super) fn write(
    out: &mut Decisions<'_>,
    case: &Case,
    fix: Option<PinnedRevision>,
) -> Option<Result<Patch, Text>> {
    let (tree, reproducer) = (out.task.tree()?, case.reproducer.as_ref()?);
    let (policy, of) = (out.task.plan.as_ref()?.repair, fix.as_ref().map(|it| it.commit.clone()));
    let target = RepairTarget {
        onto: tree.tip.clone(),
        arch: tree.recipe.arch,
        report: shared_steps::location(out, case, &reproducer.log)?.report.clone(),
        cause: case.cause_commit().cloned(),
        fix,
    };
    let RepairContext { functions, similar_fixes, code, .. } = gather_context(out, case, &target)?;
    if functions.is_empty() {
        return Some(Err(message!(repair_functions_not_found)));
    }
    let (kind, mut earlier) =
        (if of.is_some() { PatchKind::Backport } else { PatchKind::Written }, Vec::new());
    let mut spent: u64 = case.tried.iter().filter(|it| it.of != of).map(|it| it.tokens).sum();
    let why = loop {
        if earlier.len() >= policy.attempts as usize {
            break None;
        } else if spent >= policy.tokens {
            break Some(message!(repair_tokens_used, tokens = policy.tokens));
        }
        let written = out.ask(WritePatch {
            target: target.clone(),
            code: code.clone(),
            reproducer: reproducer.source.clone(),
            similar_fixes: similar_fixes.clone(),
            earlier: earlier.clone(),
            tokens_left: policy.tokens - spent,
        })?;
        let (number, tokens, of) = (earlier.len() + 1, written.tokens, of.clone());
        let name = match &of {
            Some(fix) => message!(repair_name_backport_attempt, number, commit = fix.short()),
            None => message!(repair_name_attempt, number),
        };
        let attempt = match &written.reply {
            ModelReply::Unanswered { reason } => break Some(reason.clone()),
            ModelReply::Unusable { reason } => {
                let checks = vec![Check::new(CheckKind::Answer, Grade::Failed, reason.clone())];
                let attempt = Attempt {
                    name,
                    kind,
                    of,
                    is_by_model: true,
                    mail: None,
                    checks,
                    unproven: None,
                    tokens,
                };
                verification::record(out, case, attempt, &earlier)?
            }
            ModelReply::Mail { mail } => {
                let candidate =
                    CandidatePatch { of, tokens, ..CandidatePatch::new(kind, name, mail.clone()) };
                let verdict = verification::verify(out, case, candidate, &earlier)?;
                if let Some(patch) = verdict.patch {
                    return Some(Ok(patch));
                }
                verdict.attempt
            }
        };
        spent = spent.saturating_add(attempt.tokens);
        earlier.push(attempt);
    };
    let failed =
        (!earlier.is_empty()).then(|| message!(repair_attempts_failed, count = earlier.len()));
    Some(Err(Text::clauses(failed.into_iter().chain(why))))
}

fn gather_context(
    out: &mut Decisions<'_>,
    case: &Case,
    target: &RepairTarget,
) -> Option<RepairContext> {
    let (report, tip) = (case.reproducer.as_ref()?.report.clone(), target.onto.clone());
    let (gathered, retrieved) =
        (out.ask(Gather(target.clone())), out.ask(Retrieve { report, tip }));
    let Gathered { functions, text, code } = gathered?.clone();
    let context = RepairContext { functions, similar_fixes: retrieved?.fixes.clone(), text, code };
    if case.repair_context.as_ref() != Some(&context) {
        out.on_bug(case.bug, Event::ContextGathered { bug: case.bug, context });
        return None;
    }
    Some(context)
}
