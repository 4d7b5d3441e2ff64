//! NotifyActor's job: queue a card for `--webhook`. [`OutboxSender`] then sends it. The
//! terminal shows cards by following the log.

mod cards;
mod sender;

use abaci_events::job::{Delivered, NotifyJob};
use abaci_rules::notify::Notify;

use crate::common::runner::{ActorJobs, Effect, effect};
pub use cards::{
    bug_card, bug_conclusion, bug_status_label, status_label, suggested_fix, task_card,
    task_status_label, task_title,
};
pub use sender::OutboxSender;

impl ActorJobs for Notify {
    type Job = NotifyJob;

    fn prepare(&self, work: NotifyJob) -> Effect {
        let NotifyJob::Deliver(work) = work;
        effect(move |job| {
            Ok(match &job.host.webhook {
                Some(webhook) => {
                    Delivered::Queued { target: webhook.name.clone(), card: work.card }
                }
                None => Delivered::NoWebhook,
            })
        })
    }
}
