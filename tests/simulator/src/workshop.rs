//! The made-up model, judges and forge.

use super::*;

/// Changes that only a model makes. The first ends the crash if it is the world's fix.
pub const RIGHT: u32 = 250;
pub const IDLE: u32 = 251;

/// What the made-up model, judges and forge do.
#[derive(Clone, Debug, Default)]
pub struct Workshop {
    pub policy: RepairPolicy,
    /// The change in each reply. There is no model without any.
    pub replies: Vec<Option<u32>>,
    /// It fails for every patch.
    pub failing: Option<CheckKind>,
    /// What that check says, if not the usual text.
    pub failure: Option<String>,
    pub is_unexercised: bool,
}

impl World {
    pub(crate) fn repair(&self, work: &Work) -> Option<Outcome> {
        let workshop = &self.workshop;
        Some(match work {
            Work::Gather(_) => {
                let functions = vec![FunctionName { name: "f".into(), file: "f.c".into() }];
                Gathered { functions, text: token(0), code: token(0) }.into()
            }
            Work::Retrieve(_) => Retrieved { fixes: Vec::new() }.into(),
            Work::WritePatch(work) => {
                let reply = match workshop.replies.get(work.earlier.len()) {
                    None => Reply::Unanswered { reason: "no model is set".into() },
                    Some(None) => Reply::Unusable { reason: "it is empty".into() },
                    Some(Some(change)) => Reply::Mail { mail: set(vec![*change]) },
                };
                PatchWritten { reply, tokens: 1000 }.into()
            }
            Work::ReadPatch(work) => {
                let (mail, changes) = (work.text.clone(), Changes::default());
                PatchRead::Applies(Reading { commit: commit(RIGHT), mail, masking: None, changes })
                    .into()
            }
            Work::Inspect(_) => Inspected::default().into(),
            Work::ReviewPatch(_) => PatchReviewed::default().into(),
            Work::Regress(_) => {
                let failed = workshop.failing.map(|kind| {
                    let summary = workshop.failure.as_deref().unwrap_or("```no");
                    Check::new(kind, Grade::Failed, summary).logged(Some(token(0)))
                });
                Regressed {
                    checks: Vec::from_iter(failed),
                    is_exercised: !workshop.is_unexercised,
                    doubt: None,
                }
                .into()
            }
            Work::OpenPullRequest(work) => {
                let (url, branch, was_open) = Default::default();
                Published::Opened(PullRequest { url, branch, mail: work.0.mail.clone(), was_open })
                    .into()
            }
            _ => return None,
        })
    }
}
