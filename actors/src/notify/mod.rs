//! NotifyActor's job: queue a card for the webhook, which the courier then sends. The terminal shows cards by following the log.

pub mod cards;
pub(crate) mod courier;

use abaci_events::job::{Delivered, NotifyJob};
use abaci_rules::notify::Notify;

use crate::common::runner::{ActorJobs, Effect, effect};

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
