//! Users' roles, and their tokens.

use abaci_events::{Digest, Event, Role, Subject, TaskId, Token, TokenId, UserId, say};
use abaci_messages::Locale;
use abaci_replay::IssuedToken;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Refusal, RefusalKind, Result, Service, Sight, secrets::TOKEN_PREFIX};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenWanted {
    pub user: UserId,
    /// It becomes the role of the user, and so of each of their tokens.
    pub role: Option<Role>,
}

#[derive(Serialize, JsonSchema)]
pub struct Revoked {
    #[serde(flatten)]
    pub token: IssuedToken,
    /// If its user has no other way to sign in, their subscriptions get nothing until they have one.
    pub stopped_subscriptions: usize,
}

/// How many of each thing were ended.
#[derive(Serialize, JsonSchema)]
pub struct Removed {
    pub user: UserId,
    pub tokens: usize,
    pub subscriptions: usize,
    pub invitations: usize,
    /// These go on until an operator cancels them.
    pub open_tasks: Vec<TaskId>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Issued {
    pub id: TokenId,
    pub user: UserId,
    pub role: Role,
    /// The role that the user had, if this request has changed it.
    pub previous_role: Option<Role>,
    /// How many tokens the user had already. The role holds for those too.
    #[serde(default)]
    pub other_tokens: usize,
    /// This is the only time that it is shown.
    pub token: String,
}

pub(super) fn check_user(user: &UserId, locale: Locale) -> Result<()> {
    let most = UserId::LONGEST;
    user.is_valid().then_some(()).ok_or_else(|| {
        Refusal::new(
            RefusalKind::Malformed,
            locale.pick("that is not a user id", "这不是有效的用户 ID"),
            say!(
                locale,
                "give up to {most} letters, digits and the signs . _ - @",
                "用户 ID 最多 {most} 个字符，只能包含文字、数字和 . _ - @"
            ),
        )
    })
}

impl Service {
    /// Whose token this is, unless it is revoked.
    pub fn bearer(&self, token: &str) -> Option<UserId> {
        self.mirror.read().state.team().token(token).map(|it| it.user.clone())
    }

    pub async fn issue_token(&self, caller: &Caller, wanted: TokenWanted) -> Result<Issued> {
        let (user, locale) = (wanted.user, caller.locale);
        let enrolled = self.act(caller, |sight| {
            sight.may_operate()?;
            check_user(&user, locale)?;
            sight.refuse_second_token()?;
            let member = sight.live.state.team().member(&user).filter(|it| !it.is_removed);
            let (held, others) = (member.map(|it| it.role), sight.tokens_of(&user));
            let role = wanted.role.or(held).unwrap_or_default();
            let event = Event::UserEnrolled { user: user.clone(), role };
            let draft = (held != Some(role)).then(|| sight.draft(Subject::user(&user), event));
            Ok((draft, (role, held.filter(|it| *it != role), others)))
        });
        let ((role, previous_role, other_tokens), id) = (enrolled.await?, TokenId::generate());
        let text = format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>()));
        let token = Token { id, user: user.clone(), hash: Digest::of(text.as_bytes()) };
        let event = Event::TokenIssued { token, role: Some(role) };
        self.act(caller, |sight| {
            sight.refuse_second_token()?;
            Ok((Some(sight.keyed(sight.draft(Subject::user(&user), event.clone()))), ()))
        })
        .await?;
        Ok(Issued { id, user, role, previous_role, other_tokens, token: text })
    }

    /// Anybody may revoke their own, an auditor too.
    pub async fn revoke_token(&self, caller: &Caller, typed: &str) -> Result<Revoked> {
        let revoking = self.act(caller, |sight| {
            let token =
                sight.view.tokens().into_iter().find(|it| typed.parse().ok() == Some(it.id));
            let token = token.ok_or_else(|| Refusal::unknown(caller.locale))?;
            if !sight.view.is(&token.user) {
                sight.may_operate()?;
            }
            let event = Event::TokenRevoked { token: token.id, user: Some(token.user.clone()) };
            Ok((Some(sight.draft(Subject::user(&token.user), event)), token.clone()))
        });
        let token = revoking.await?;
        Ok(self.look(caller, |sight| {
            let is_locked_out = sight.live.state.team().is_locked_out(&token.user);
            let stopped_subscriptions =
                if is_locked_out { sight.subscriptions_of(&token.user) } else { 0 };
            Revoked { token, stopped_subscriptions }
        }))
    }

    /// Their tasks, bugs and comments stay.
    pub async fn remove_user(&self, caller: &Caller, user: UserId) -> Result<Removed> {
        let locale = caller.locale;
        self.act(caller, |sight| {
            sight.may_operate()?;
            let team = sight.live.state.team();
            let own = Vec::from_iter(sight.view.task_states().filter(|task| task.owner == user));
            let removed = Removed {
                user: user.clone(),
                tokens: sight.tokens_of(&user),
                subscriptions: sight.subscriptions_of(&user),
                invitations: team.invitations_of(&user),
                open_tasks: own.iter().filter(|it| it.ending.is_none()).map(|it| it.id).collect(),
            };
            // A slip in the name must not look like a removal.
            if team.member(&user).is_none()
                && own.len() + removed.subscriptions + removed.invitations == 0
            {
                return Err(Refusal::new(
                    RefusalKind::Unknown,
                    locale.pick("no user of that name is known", "没有这个用户"),
                    locale.pick(
                        "check the name with `abaci token --list`",
                        "请用 `abaci token --list` 核对名字",
                    ),
                ));
            }
            let event = Event::UserRemoved { user: user.clone() };
            Ok((Some(sight.draft(Subject::user(&user), event)), removed))
        })
        .await
    }
}

impl Sight<'_> {
    fn tokens_of(&self, user: &UserId) -> usize {
        self.view.tokens().iter().filter(|it| it.user == *user).count()
    }

    fn subscriptions_of(&self, user: &UserId) -> usize {
        self.view.subscriptions().iter().filter(|it| it.user == *user).count()
    }

    /// A repeat cannot get the first answer, because the token's text is not kept.
    fn refuse_second_token(&self) -> Result<()> {
        let locale = self.caller.locale;
        self.repeated()?.map_or(Ok(()), |_| {
            Err(Refusal::new(
                RefusalKind::Conflict,
                locale.pick("this request has issued a token already", "这个请求已经签发过令牌"),
                locale.pick(
                    "if you did not get it, revoke it, and ask again with a new key",
                    "如果没有收到，请吊销它，再用新的键重新请求",
                ),
            ))
        })
    }
}
