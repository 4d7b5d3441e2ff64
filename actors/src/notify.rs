//! NotifyActor's job: queue a card for the webhook, which the courier then sends. The terminal shows cards by following the log.

use abaci_events::job::{Delivered, Work};
use abaci_rules::notify::Notify;

use crate::runtime::{Effect, Role, Runtime, effect};

pub(crate) type NotifyActor = Runtime<Notify>;

impl Role for Notify {
    fn prepare(&self, work: Work) -> Option<Effect> {
        let Work::Deliver(work) = work else { return None };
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
