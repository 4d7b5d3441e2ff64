//! Subscriptions, which send what a user may see to a target that the operator has configured.

use abaci_events::{
    Channel, Event, Filter, Priority, Subject, Subscription, SubscriptionId, UserId, event_types,
};
use abaci_messages::{Locale, message};
use abaci_team::outbox::{DeliveryHealth, matches_type};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Caller, Refusal, RefusalKind, Result, Service, accounts::check_user};

/// How many subscriptions one user may have.
const MAX_SUBSCRIPTIONS: usize = 50;
/// How many event types, and how many subsystems, one subscription may list.
const MAX_FILTER_ITEMS: usize = 50;
const MAX_NAME_LEN: usize = 200;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSubscription {
    /// The name of one of the operator's targets.
    pub target: String,
    /// Event types or patterns, such as `abaci.bug.opened` or `abaci.fix.*`. If there are none,
    /// crashes, causes and fixes are sent.
    #[serde(default)]
    pub types: Vec<String>,
    /// Send only bugs of at least this priority.
    pub priority: Option<Priority>,
    #[serde(default)]
    pub subsystems: Vec<String>,
    pub language: Option<Locale>,
    /// The owner of the subscription. Only an operator may name another user.
    pub user: Option<UserId>,
}

#[derive(Serialize, JsonSchema)]
pub struct SubscriptionStatus {
    #[serde(flatten)]
    pub subscription: Subscription,
    pub delivery: DeliveryHealth,
}

impl Access<'_> {
    pub fn subscriptions(&self) -> Vec<SubscriptionStatus> {
        self.view.subscriptions().into_iter().map(|it| self.status_of(it.clone())).collect()
    }

    pub fn status_of(&self, subscription: Subscription) -> SubscriptionStatus {
        let queue = self.current.outbox.queue(&Channel::Target(subscription.target.clone()));
        let delivery = queue.map(|it| it.health(subscription.id)).unwrap_or_default();
        SubscriptionStatus { subscription, delivery }
    }
}

fn filter(input: &NewSubscription) -> Result<Filter> {
    let (known, subsystems) = (event_types(), input.subsystems.clone());
    let with_prefix =
        |it: &String| if it.starts_with("abaci.") { it.clone() } else { format!("abaci.{it}") };
    let types = Vec::from_iter(input.types.iter().map(with_prefix));
    let is_invalid = |it: &String| it.len() > MAX_NAME_LEN || !it.contains(char::is_alphanumeric);
    if types.len().max(subsystems.len()) > MAX_FILTER_ITEMS
        || types.iter().chain(&subsystems).any(is_invalid)
    {
        let cure =
            message!(refusal_bad_filter_cure, limit = MAX_FILTER_ITEMS, max_len = MAX_NAME_LEN);
        return Err(Refusal::new(RefusalKind::Malformed, message!(refusal_bad_filter), cure));
    }
    let can_be_sent = |kind: &&String| !kind.starts_with("abaci.delivery.");
    match types
        .iter()
        .find(|pattern| !known.iter().filter(can_be_sent).any(|kind| matches_type(pattern, kind)))
    {
        None => Ok(Filter { types, priority: input.priority, subsystems }),
        Some(kind) => Err(Refusal::new(
            RefusalKind::Malformed,
            message!(refusal_unknown_event_type, kind),
            message!(refusal_unknown_event_type_cure),
        )),
    }
}

impl Service {
    pub async fn subscribe(&self, caller: &Caller, input: NewSubscription) -> Result<Subscription> {
        let user = input.user.as_ref().unwrap_or(caller.user());
        self.with_access(caller, |access| {
            access.may_write().and(if access.view.is(user) { Ok(()) } else { access.may_operate() })
        })?;
        check_user(user)?;
        let allowed = Vec::from_iter(self.targets.iter().filter(|it| it.allows(user)));
        let target = allowed.iter().find(|it| it.name == input.target).ok_or_else(|| {
            let names = Vec::from_iter(allowed.iter().map(|it| it.name.as_str()));
            Refusal::new(
                RefusalKind::Forbidden,
                message!(refusal_unknown_target, user),
                match names.is_empty() {
                    true => message!(refusal_no_targets_cure),
                    false => message!(refusal_unknown_target_cure, names),
                },
            )
        })?;
        let subscription = Subscription {
            id: SubscriptionId::generate(),
            user: user.clone(),
            target: target.name.clone(),
            form: target.format(),
            locale: input.language.unwrap_or(target.language),
            filter: filter(&input)?,
        };
        self.write(caller, |access| {
            let own = Vec::from_iter(
                access.view.subscriptions().into_iter().filter(|it| it.user == *user),
            );
            if let Some(same) =
                own.iter().find(|it| ***it == Subscription { id: it.id, ..subscription.clone() })
            {
                return Ok((None, (*same).clone()));
            } else if own.len() >= MAX_SUBSCRIPTIONS {
                let cause =
                    message!(refusal_too_many_subscriptions, user, limit = MAX_SUBSCRIPTIONS);
                return Err(Refusal::new(
                    RefusalKind::Conflict,
                    cause,
                    message!(refusal_too_many_subscriptions_cure),
                ));
            }
            let event = Event::SubscriptionMade { subscription: subscription.clone() };
            Ok((Some(access.draft(Subject::user(user), event)), subscription.clone()))
        })
        .await
    }

    pub async fn unsubscribe(&self, caller: &Caller, typed_id: &str) -> Result<Subscription> {
        self.write(caller, |access| {
            let found = access
                .view
                .subscriptions()
                .into_iter()
                .find(|it| typed_id.parse().ok() == Some(it.id));
            let found = found.ok_or_else(Refusal::unknown_id)?;
            access.may_write()?;
            let event = Event::SubscriptionEnded { subscription: found.id };
            Ok((Some(access.draft(Subject::user(&found.user), event)), found.clone()))
        })
        .await
    }
}
