//! Puts the verdict on a series on its pull request. Repeating the job adds no second comment.

use abaci_events::job::{PostVerdict, VerdictPosted};
use abaci_runtime::{Error, Result};

use super::forge;
use crate::common::job::Job;

/// A refusal by the forge is an outcome and not an error, because the verdict still holds.
pub(super) fn post(job: &Job, work: &PostVerdict) -> Result<VerdictPosted> {
    job.sync()?;
    let refused = |Error { cause, cure, .. }| Ok(VerdictPosted::Refused { cause, cure });
    let api = match forge::api(job, &work.repo) {
        Ok(api) => api,
        Err(error) => return refused(error),
    };
    let mark = format!("ABACI task {}", job.task());
    let lines = [work.verdict.text()].into_iter().chain(work.verdict.details());
    let lines = lines.map(|it| it.to_string());
    let tip = work.tip.as_ref().map(|it| format!("the last patch is \"{}\"", it.subject));
    let text = Vec::from_iter(lines.chain(tip)).join("\n");
    let body = format!("{mark} has tested this series.\n\n{}", forge::code_block(&text));
    let mut tries = 0;
    loop {
        tries += 1;
        let Err(problem) = job.wait(api.comment_once(work.pull_request, &mark, &body)) else {
            return Ok(VerdictPosted::Posted);
        };
        if let Some(error) = forge::pause_or_give_up(job, &api, problem, tries)? {
            return refused(error);
        }
    }
}
