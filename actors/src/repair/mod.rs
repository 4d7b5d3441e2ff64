//! RepairActor's jobs: make or write a patch, verify it, and open a pull request for it.

mod agent;
mod context;
mod context_window;
mod forge;
mod kunit;
mod narrowing;
mod patches;
mod pull_request;
mod regression;
mod review;
mod same_fix;
mod tap;
mod verdict_comment;

use abaci_events::job::{ModelReply, PatchWritten, RepairJob, Verified};
use abaci_messages::message;
use abaci_rules::repair::Repair;

use crate::common::{
    runner::{ActorJobs, Effect, effect},
    trial,
};
pub use context::changed_functions;
pub use context_window::ContextWindow;
pub use pull_request::pull_request_body;
pub use same_fix::{Likeness, compare_with_real_fix};

impl ActorJobs for Repair {
    type Job = RepairJob;

    /// With two slots, one job can run guests while another waits for the model.
    const DEFAULT_SLOTS: usize = 2;

    fn prepare(&self, work: RepairJob) -> Effect {
        match work {
            RepairJob::MakePatch(work) => effect(move |job| patches::pick(job, &work)),
            RepairJob::ChoosePart(work) => effect(move |job| narrowing::choose(job, &work)),
            RepairJob::Gather(work) => effect(move |job| context::gather(job, &work.0)),
            RepairJob::Retrieve(work) => {
                let merged_patches = Vec::from_iter(self.merged_patches().cloned());
                effect(move |job| context::retrieve(job, &work, &merged_patches))
            }
            RepairJob::WritePatch(_) => effect(|_| {
                Ok(PatchWritten {
                    reply: ModelReply::Unanswered { reason: message!(agent_upgraded) },
                    tokens: 0,
                })
            }),
            RepairJob::TakeTurn(work) => effect(move |job| agent::take_turn(job, &work)),
            RepairJob::UseTool(work) => effect(move |job| agent::use_tool(job, &work)),
            RepairJob::Observe(work) => effect(move |job| agent::observe(job, &work.0)),
            RepairJob::ReadPatch(work) => effect(move |job| patches::read(job, &work)),
            RepairJob::ReviewPatch(work) => effect(move |job| review::review(job, &work)),
            RepairJob::Verify(work) => effect(move |job| trial::run(job, &work.0).map(Verified)),
            RepairJob::RecordBaseline(work) => {
                let known = self.baseline(&work).cloned();
                effect(move |job| match known {
                    Some(known) if job.claim_all(&known)? => Ok(known),
                    _ => regression::record(job, &work),
                })
            }
            RepairJob::Regress(work) => effect(move |job| regression::regress(job, &work)),
            RepairJob::FindKunit(work) => effect(move |job| kunit::find(job, &work)),
            RepairJob::RunKunit(work) => effect(move |job| kunit::run(job, &work)),
            RepairJob::PostVerdict(work) => effect(move |job| verdict_comment::post(job, &work)),
            RepairJob::OpenPullRequest(work) => {
                let known = self.branches(&work.0.onto);
                effect(move |job| pull_request::publish(job, &work.0, &known))
            }
        }
    }
}
