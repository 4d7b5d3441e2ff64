//! RepairActor's jobs: make or write a patch, put it to the test, and publish it.

mod gathering;
mod mails;
mod message;
mod regression;
mod settings;
mod writing;

use abaci_events::{
    Check, CheckKind, Effect as Verdict, Grade, Stage,
    job::{PatchReviewed, ReviewPatch, Verified, Work},
};
use abaci_rules::repair::Repair;
use abaci_tree::Result;

use crate::{
    forge,
    job::Job,
    review::opinion,
    runtime::{Effect, Role, Runtime, effect},
    trial,
};
pub use gathering::hints;
pub use settings::{GuestTest, RepairSettings, TreeSettings};
pub use writing::Window;

pub(crate) type RepairActor = Runtime<Repair>;

impl Role for Repair {
    fn prepare(&self, work: Work) -> Option<Effect> {
        match work {
            Work::MakePatch(work) => effect(move |job| mails::pick(job, &work)),
            Work::Gather(work) => effect(move |job| gathering::gather(job, &work.0)),
            Work::Retrieve(work) => {
                let lessons = Vec::from_iter(self.lessons().cloned());
                effect(move |job| gathering::retrieve(job, &work, &lessons))
            }
            Work::WritePatch(work) => effect(move |job| writing::write(job, &work)),
            Work::ReadPatch(work) => effect(move |job| mails::read(job, &work)),
            Work::ReviewPatch(work) => effect(move |job| review(job, &work)),
            Work::Verify(work) => effect(move |job| trial::run(job, &work.0).map(Verified)),
            Work::RecordBaseline(work) => {
                let known = self.baseline(&work).cloned();
                effect(move |job| match known {
                    Some(known) if job.claim_all(&known)? => Ok(known),
                    _ => regression::record(job, &work),
                })
            }
            Work::Regress(work) => effect(move |job| regression::regress(job, &work)),
            Work::OpenPullRequest(work) => {
                let known = self.branches(&work.0.onto);
                effect(move |job| forge::publish(job, &work.0, &known))
            }
            _ => None,
        }
    }

    /// So that a model's answer is not waited for with the guests idle.
    fn slots(_: Stage) -> usize {
        2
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
