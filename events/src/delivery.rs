//! Subscriptions, and each attempt to send something to a channel.

use abaci_messages::{Locale, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Channel, DeliveryBatchId, Sequence, SubscriptionId, UserId};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    Low,
    Normal,
    High,
}

impl Priority {
    /// The score at which a bug has high priority. The kind of damage alone never scores this much,
    /// and any one of the other scoring rules does.
    pub const HIGH_POINTS: u32 = 30;

    pub fn of(points: u32) -> Self {
        match points {
            Self::HIGH_POINTS.. => Self::High,
            10.. => Self::Normal,
            _ => Self::Low,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Subscription {
    pub id: SubscriptionId,
    /// The subscription delivers only what this user is allowed to see.
    pub user: UserId,
    pub target: String,
    pub form: SubscriptionFormat,
    pub locale: Locale,
    #[serde(flatten)]
    pub filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SubscriptionFormat {
    Events,
    Cards,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Filter {
    /// The event types to send, such as `abaci.bug.opened` or `abaci.fix.*`. If empty, crashes,
    /// causes and fixes are sent.
    pub types: Vec<String>,
    /// The lowest priority of the bugs to send.
    pub priority: Option<Priority>,
    /// The subsystems to send, as paths or as words of a MAINTAINERS title. If empty, all match.
    pub subsystems: Vec<String>,
}

/// The queues of a channel, in the order in which they are served.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    Answer,
    Urgent,
    Digest,
}

/// The content of one outgoing request: everything that waits in one lane of a channel, up to and
/// including the event at `through`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryBatch {
    /// The id stays the same when the delivery is retried.
    pub id: DeliveryBatchId,
    pub channel: Channel,
    pub lane: Lane,
    pub through: Sequence,
}

/// The result of one attempt to send a [`DeliveryBatch`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Receipt {
    Delivered,
    /// The batch will be retried. Nothing is sent to the channel for `wait_secs`.
    Deferred {
        reason: Text,
        wait_secs: u64,
    },
    /// The batch will not be retried.
    Refused {
        reason: Text,
    },
    /// Nothing was sent, because the recipient has lost access to the content or has unsubscribed.
    Withheld,
    /// The target asked for no more deliveries, which ends its subscriptions.
    Gone,
}
