//! Subscribing the operator's targets to what one may see.

use abaci_events::{
    Event, Filter, Priority, Subject, Subscription, SubscriptionId, UserId, event_types, say,
};
use abaci_messages::Locale;
use abaci_team::outbox::covers;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Refusal, RefusalKind, Result, Service, accounts::check_user};

/// Of one user's subscriptions, and of the types or subsystems in one.
const MOST: usize = 50;
const LONGEST_NAME: usize = 200;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubscriptionWanted {
    /// The name of one of the operator's targets.
    pub target: String,
    /// Such as `abaci.bug.opened` or `abaci.fix.*`. With none: crashes, causes and fixes.
    #[serde(default)]
    pub types: Vec<String>,
    /// The lowest that a bug may have.
    pub priority: Option<Priority>,
    #[serde(default)]
    pub subsystems: Vec<String>,
    pub language: Option<Locale>,
    /// Whose it is. Only an operator may name another user.
    pub user: Option<UserId>,
}

fn filter(wanted: &SubscriptionWanted, locale: Locale) -> Result<Filter> {
    let (known, subsystems) = (event_types(), wanted.subsystems.clone());
    let whole =
        |it: &String| if it.starts_with("abaci.") { it.clone() } else { format!("abaci.{it}") };
    let types = Vec::from_iter(wanted.types.iter().map(whole));
    let is_odd = |it: &String| it.len() > LONGEST_NAME || !it.contains(char::is_alphanumeric);
    if types.len().max(subsystems.len()) > MOST || types.iter().chain(&subsystems).any(is_odd) {
        let cure = format!("give at most {MOST} of each, with 1 to {LONGEST_NAME} bytes");
        return Err(Refusal::new(
            RefusalKind::Malformed,
            "the types or subsystems are too many, empty or too long",
            cure,
        ));
    }
    let can_be_sent = |kind: &&String| !kind.starts_with("abaci.delivery.");
    match types
        .iter()
        .find(|pattern| !known.iter().filter(can_be_sent).any(|kind| covers(pattern, kind)))
    {
        None => Ok(Filter { types, priority: wanted.priority, subsystems }),
        Some(kind) => Err(Refusal::new(
            RefusalKind::Malformed,
            say!(
                locale,
                "no event that can be sent has the type {kind}",
                "没有可订阅的 {kind} 类型事件"
            ),
            locale
                .pick("take one from `abaci schema --types`", "请从 `abaci schema --types` 中选择"),
        )),
    }
}

impl Service {
    pub async fn subscribe(
        &self,
        caller: &Caller,
        wanted: SubscriptionWanted,
    ) -> Result<Subscription> {
        let (locale, user) = (caller.locale, wanted.user.as_ref().unwrap_or(caller.user()));
        self.look(caller, |sight| {
            sight.may_write().and(if sight.view.is(user) { Ok(()) } else { sight.may_operate() })
        })?;
        check_user(user, locale)?;
        let open = Vec::from_iter(self.targets.iter().filter(|it| it.lets(user)));
        let target = open.iter().find(|it| it.name == wanted.target).ok_or_else(|| {
            let names = Vec::from_iter(open.iter().map(|it| it.name.as_str())).join(", ");
            Refusal::new(
                RefusalKind::Forbidden,
                say!(
                    locale,
                    "the operator has set no such target for {user}",
                    "管理员没有为 {user} 配置这个推送目标"
                ),
                match names.is_empty() {
                    true => say!(
                        locale,
                        "ask them to add a [[target]] to the settings",
                        "请管理员在设置中添加 [[target]]"
                    ),
                    false => say!(locale, "name one of: {names}", "可用的目标有：{names}"),
                },
            )
        })?;
        let made = Subscription {
            id: SubscriptionId::generate(),
            user: user.clone(),
            target: target.name.clone(),
            form: target.form(),
            locale: wanted.language.unwrap_or(target.language),
            filter: filter(&wanted, locale)?,
        };
        self.act(caller, |sight| {
            let own = Vec::from_iter(
                sight.view.subscriptions().into_iter().filter(|it| it.user == *user),
            );
            if let Some(same) =
                own.iter().find(|it| ***it == Subscription { id: it.id, ..made.clone() })
            {
                return Ok((None, (*same).clone()));
            } else if own.len() >= MOST {
                let cause = format!("{user} has {MOST} subscriptions, which is the most");
                return Err(Refusal::new(RefusalKind::Conflict, cause, "end one"));
            }
            let event = Event::SubscriptionMade { subscription: made.clone() };
            Ok((Some(sight.draft(Subject::user(user), event)), made.clone()))
        })
        .await
    }

    pub async fn unsubscribe(&self, caller: &Caller, typed: &str) -> Result<Subscription> {
        self.act(caller, |sight| {
            let found =
                sight.view.subscriptions().into_iter().find(|it| typed.parse().ok() == Some(it.id));
            let found = found.ok_or_else(|| Refusal::unknown(caller.locale))?;
            sight.may_write()?;
            let event = Event::SubscriptionEnded { subscription: found.id };
            Ok((Some(sight.draft(Subject::user(&found.user), event)), found.clone()))
        })
        .await
    }
}
