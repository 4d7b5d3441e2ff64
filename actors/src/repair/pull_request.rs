//! Opens a pull request, once however often it is asked to.
//!
//! The branch is named after the change and the branch to merge into. So every try finds what an
//! earlier one made, also if that was for another user's bug.

use std::{collections::BTreeSet, time::Duration};

use abaci_clients::{Api, PATIENCE, Wanted, http};
use abaci_events::{Digest, Proposal, PullRequest, job::Published};
use abaci_git::Refusal;
use abaci_runtime::{Error, Result};
use secrecy::SecretString;

use crate::common::job::Job;

const FIRST_PAUSE: Duration = Duration::from_millis(500);

const TOKEN_VARIABLE: &str = "ABACI_FORGE_TOKEN";

const AGAIN: &str = "then run `abaci approve` for the bug";

/// What the forge or the remote refuses is an outcome, since the patch is as good as it was.
/// `known` are the branches of the pull requests that the log has for this revision.
pub(crate) fn publish(
    job: &Job,
    proposal: &Proposal,
    known: &BTreeSet<String>,
) -> Result<Published> {
    // A power cut must not leave a pull request that the log has no approval for.
    job.sync()?;
    Ok(match open(job, proposal, known)? {
        Ok(pull_request) => Published::Opened(pull_request),
        Err(Error { cause, cure, .. }) => {
            Published::Refused { cause, cure: format!("{cure}; {AGAIN}") }
        }
    })
}

fn open(job: &Job, proposal: &Proposal, known: &BTreeSet<String>) -> Result<Result<PullRequest>> {
    let (Proposal { onto, mail, title, body, .. }, refuse) =
        (proposal, |cause: String, cure: &str| Ok(Err(Error::new(cause, cure))));
    let Some(forge) = job.host.repair.tree(&onto.repo).and_then(|tree| tree.forge.as_ref()) else {
        return refuse(
            format!("no forge is set for {}", onto.repo),
            "give its [[repair.tree]] a forge in the settings",
        );
    };
    let variable = forge.token_variable.as_deref().unwrap_or(TOKEN_VARIABLE);
    let Some(token) =
        std::env::var(variable).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
    else {
        return refuse(
            format!("{variable} is not set"),
            "set it to a token that may open pull requests",
        );
    };
    let ((store, tip), text) = (job.fetch_pinned(onto)?, job.get(mail)?);
    let base = match forge.base.clone() {
        None => store.branch_of(&onto.repo, &onto.revision)?.ok().flatten(),
        given => given,
    };
    let Some(base) = base else {
        return refuse(
            format!("{} is no branch of {}", onto.revision, onto.repo),
            "name the branch to merge into as the forge's base",
        );
    };
    let change = format!("-{:.12}", store.patch_id(&text)?);
    let named = || format!("abaci/{:.8}{change}", Digest::of(base.as_bytes()));
    let branch = known.iter().find(|it| it.ends_with(&change)).cloned().unwrap_or_else(named);
    let client = http::client(PATIENCE).map_err(|error| Error::new(error.cause, error.cure))?;
    let api = Api { forge, client, token: SecretString::from(token) };
    let wanted = Wanted { branch: &branch, base: &base, title, body };
    let opened = |url, was_open| {
        Ok(Ok(PullRequest { url, branch: branch.clone(), mail: mail.clone(), was_open }))
    };

    let (mut is_pushed, mut tries) = (false, 0);
    loop {
        tries += 1;
        let problem = match job.wait(api.find(&wanted)) {
            Ok(Some(url)) => return opened(url, true),
            Ok(None) => {
                if !std::mem::replace(&mut is_pushed, true) {
                    let remote = forge.push.as_ref().unwrap_or(&onto.repo);
                    let pushed = store
                        .am(&text, title, tip)?
                        .map(|(commit, _)| store.push(commit, remote, &branch));
                    if let Err(Refusal(why)) = pushed.unwrap_or_else(|refusal| Ok(Err(refusal)))? {
                        return refuse(
                            format!("cannot push to {remote}: {why}"),
                            "let this user's git push there with no prompt",
                        );
                    }
                }
                match job.wait(api.create(&wanted)) {
                    Ok(url) => return opened(url, false),
                    Err(problem) => problem,
                }
            }
            Err(problem) => problem,
        };
        if tries >= problem.tries {
            return refuse(
                problem.cause,
                &format!("check the forge's settings, and the token in {variable}"),
            );
        }
        job.cancel.check()?;
        std::thread::sleep(
            problem.pause.unwrap_or(http::backoff(FIRST_PAUSE, PATIENCE, tries - 1)).min(PATIENCE),
        );
    }
}
