//! Opens a pull request. Repeating the job never opens a second one.
//!
//! The branch name is derived from the patch id and the base branch. So each try finds the pull
//! request of any earlier try, even one made for another user's bug.

use std::collections::BTreeSet;

use abaci_clients::NewPullRequest;
use abaci_events::{Digest, Proposal, PullRequest, job::Published};
use abaci_git::ChangeError;
use abaci_messages::{Text, message};
use abaci_runtime::{Error, Result};

use super::forge;
use crate::common::job::Job;

/// The description of a pull request, in Markdown. It is always in English.
pub fn pull_request_body(proposal: &Proposal) -> String {
    let evidence = match &proposal.body {
        // Earlier releases stored the whole description, and not only the evidence.
        Text::Verbatim(complete) => return complete.clone(),
        evidence => evidence.to_string(),
    };
    format!(
        "ABACI tested this patch. It has added no sign-off: that is for the person who reviews \
         it.\n\n{}",
        forge::code_block(&evidence)
    )
}

/// A refusal by the forge or the git remote is an outcome and not an error, because the patch is
/// still valid. `known` holds the branches of the pull requests that the log has for this revision.
pub(super) fn publish(
    job: &Job,
    proposal: &Proposal,
    known: &BTreeSet<String>,
) -> Result<Published> {
    // The log is synced first, so that a power cut cannot leave a pull request whose approval is
    // lost.
    job.sync()?;
    Ok(match open(job, proposal, known)? {
        Ok(pull_request) => Published::Opened(pull_request),
        Err(Error { cause, cure, .. }) => {
            Published::Refused { cause, cure: message!(pull_request_approve_again, cure) }
        }
    })
}

fn open(job: &Job, proposal: &Proposal, known: &BTreeSet<String>) -> Result<Result<PullRequest>> {
    let Proposal { onto, mail, title, .. } = proposal;
    let refuse = |cause: Text, cure: Text| Ok(Err(Error::new(cause, cure)));
    let api = match forge::api(job, &onto.repo) {
        Ok(api) => api,
        Err(error) => return Ok(Err(error)),
    };
    let ((store, tip), text) = (job.fetch_pinned(onto)?, job.get(mail)?);
    let base = match api.forge.base.clone() {
        None => store.branch_of(&onto.repo, &onto.revision)?.ok().flatten(),
        given => given,
    };
    let Some(base) = base else {
        return refuse(
            message!(pull_request_not_a_branch, revision = onto.revision, repo = onto.repo),
            message!(pull_request_not_a_branch_cure),
        );
    };
    let change = format!("-{:.12}", store.patch_id(&text)?);
    let named = || format!("abaci/{:.8}{change}", Digest::of(base.as_bytes()));
    let branch = known.iter().find(|it| it.ends_with(&change)).cloned().unwrap_or_else(named);
    let body = pull_request_body(proposal);
    let request = NewPullRequest { branch: &branch, base: &base, title, body: &body };
    let opened = |url, was_open| {
        Ok(Ok(PullRequest { url, branch: branch.clone(), mail: mail.clone(), was_open }))
    };

    let (mut is_pushed, mut tries) = (false, 0);
    loop {
        tries += 1;
        let problem = match job.wait(api.find(&request)) {
            Ok(Some(url)) => return opened(url, true),
            Ok(None) => {
                if !std::mem::replace(&mut is_pushed, true) {
                    let remote = api.forge.push.as_ref().unwrap_or(&onto.repo);
                    let pushed = store
                        .am(&text, title, tip)?
                        .map(|(commit, _)| store.push(commit, remote, &branch));
                    if let Err(ChangeError(why)) =
                        pushed.unwrap_or_else(|refusal| Ok(Err(refusal)))?
                    {
                        return refuse(
                            message!(pull_request_cannot_push, remote, reason = why),
                            message!(pull_request_cannot_push_cure),
                        );
                    }
                }
                match job.wait(api.create(&request)) {
                    Ok(url) => return opened(url, false),
                    Err(problem) => problem,
                }
            }
            Err(problem) => problem,
        };
        if let Some(error) = forge::pause_or_give_up(job, &api, problem, tries)? {
            return Ok(Err(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn body_of(body: Text) -> String {
        let proposal = json!({
            "bug": "0".repeat(26),
            "onto": {"repo": "linux", "revision": "main", "commit": "a".repeat(40)},
            "mail": {"sha256": "b".repeat(64), "size": 1},
            "title": "net: fix it",
            "body": body,
        });
        pull_request_body(&serde_json::from_value(proposal).unwrap())
    }

    #[test]
    fn the_evidence_cannot_close_its_code_block() {
        let body = body_of(Text::list([Text::verbatim("Crash: ``` @all")]));
        assert!(body.starts_with("ABACI tested this patch."), "{body}");
        assert!(body.ends_with("it.\n\n````text\nCrash: ``` @all\n````\n"), "{body}");
    }

    #[test]
    fn a_description_stored_by_an_earlier_release_is_used_as_it_is() {
        assert_eq!(body_of(Text::verbatim("The whole description.")), "The whole description.");
    }
}
