//! Subscriptions, and each attempt to send something to a channel.

use abaci_messages::Locale;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Channel, ParcelId, Sequence, SubscriptionId, UserId};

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
    /// Damage alone stays below this, and each other rule reaches it.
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
    /// It gets only what this user may see.
    pub user: UserId,
    pub target: String,
    pub form: Form,
    pub locale: Locale,
    #[serde(flatten)]
    pub filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Events,
    Cards,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Filter {
    /// Such as `abaci.bug.opened` or `abaci.fix.*`. With none, crashes, causes and fixes are sent.
    pub types: Vec<String>,
    /// The lowest that a bug may have.
    pub priority: Option<Priority>,
    /// Words of a title in MAINTAINERS, or paths. With none, any will do.
    pub subsystems: Vec<String>,
}

/// A channel's queues, in the order in which they are served.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    Answer,
    Urgent,
    Digest,
}

/// What goes in one request: all that waits in a lane, up to an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Parcel {
    /// The same in each attempt.
    pub id: ParcelId,
    pub channel: Channel,
    pub lane: Lane,
    pub through: Sequence,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Receipt {
    Delivered,
    /// It is tried again, and the channel gets nothing for `wait_secs`.
    Deferred {
        reason: String,
        wait_secs: u64,
    },
    /// It is not tried again.
    Refused {
        reason: String,
    },
    /// Nothing was sent, since the reader may no longer see it or has unsubscribed.
    Withheld,
    /// The target wants no more, which ends its subscriptions.
    Gone,
}
