//! RepairActor's jobs: make or write a patch, put it to the test, and publish it.

mod gathering;
mod mails;
mod message;
mod pull_request;
mod regression;
mod writing;

use abaci_events::{
    Check, CheckKind, Effect as Verdict, Grade,
    job::{PatchReviewed, RepairJob, ReviewPatch, Verified},
};
use abaci_rules::repair::Repair;
use abaci_runtime::Result;

use crate::common::{
    job::Job,
    patch_opinion::opinion,
    runner::{ActorJobs, Effect, effect},
    trial,
};
pub use gathering::hints;
pub use writing::Window;

impl ActorJobs for Repair {
    type Job = RepairJob;

    /// So that a model's answer is not waited for with the guests idle.
    const DEFAULT_SLOTS: usize = 2;

    fn prepare(&self, work: RepairJob) -> Effect {
        match work {
            RepairJob::MakePatch(work) => effect(move |job| mails::pick(job, &work)),
            RepairJob::Gather(work) => effect(move |job| gathering::gather(job, &work.0)),
            RepairJob::Retrieve(work) => {
                let lessons = Vec::from_iter(self.lessons().cloned());
                effect(move |job| gathering::retrieve(job, &work, &lessons))
            }
            RepairJob::WritePatch(work) => effect(move |job| writing::write(job, &work)),
            RepairJob::ReadPatch(work) => effect(move |job| mails::read(job, &work)),
            RepairJob::ReviewPatch(work) => effect(move |job| review(job, &work)),
            RepairJob::Verify(work) => effect(move |job| trial::run(job, &work.0).map(Verified)),
            RepairJob::RecordBaseline(work) => {
                let known = self.baseline(&work).cloned();
                effect(move |job| match known {
                    Some(known) if job.claim_all(&known)? => Ok(known),
                    _ => regression::record(job, &work),
                })
            }
            RepairJob::Regress(work) => effect(move |job| regression::regress(job, &work)),
            RepairJob::OpenPullRequest(work) => {
                let known = self.branches(&work.0.onto);
                effect(move |job| pull_request::publish(job, &work.0, &known))
            }
        }
    }
}

fn review(job: &mut Job, work: &ReviewPatch) -> Result<PatchReviewed> {
    let (host, cancel, before) = (job.host.clone(), job.cancel.clone(), job.tokens_used);
    let report = abaci_report::parse(&job.get(&work.log)?).unwrap_or_default();
    let mail = String::from_utf8_lossy(&job.get(&work.mail)?).into_owned();
    let (message, diff) = mail.split_at(mail.find("\ndiff --git ").unwrap_or(0));
    let mut checks = Vec::new();
    for model in &host.reviewers {
        let (grade, reason) = match opinion(model, job, &cancel, &report, [message, diff])? {
            Some(it) if it.effect == Verdict::Fixes => (Grade::Passed, it.reason),
            Some(it) if it.effect == Verdict::Masks => (Grade::Failed, it.reason),
            Some(it) => (Grade::Noted, it.reason),
            None => (Grade::Skipped, "no usable answer".into()),
        };
        checks.push(Check::new(CheckKind::Reviewer, grade, format!("{}: {reason}", model.name())));
    }
    Ok(PatchReviewed { checks, tokens: job.tokens_used - before })
}
