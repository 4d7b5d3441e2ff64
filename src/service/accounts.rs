//! Users' roles, and their tokens.

use abaci_events::{Digest, Event, Role, Subject, TaskId, Token, TokenId, UserId};
use abaci_messages::message;
use abaci_replay::IssuedToken;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Caller, Refusal, RefusalKind, Result, Service, secrets::TOKEN_PREFIX};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub user: UserId,
    /// If given, this becomes the user's role, which applies to all their tokens.
    pub role: Option<Role>,
}

#[derive(Serialize, JsonSchema)]
pub struct TokenRevoked {
    #[serde(flatten)]
    pub token: IssuedToken,
    /// How many subscriptions are paused because their user can no longer sign in. They resume when
    /// the user gets a new token.
    pub stopped_subscriptions: usize,
}

/// How many tokens, subscriptions and invitations ended when a user was removed.
#[derive(Serialize, JsonSchema)]
pub struct UserRemoved {
    pub user: UserId,
    pub tokens: usize,
    pub subscriptions: usize,
    pub invitations: usize,
    /// The user's open tasks, which keep running until an operator cancels them.
    pub open_tasks: Vec<TaskId>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TokenIssued {
    pub id: TokenId,
    pub user: UserId,
    pub role: Role,
    /// The role that the user had, if this request has changed it.
    pub previous_role: Option<Role>,
    /// How many tokens the user already had. The role applies to those too.
    #[serde(default)]
    pub other_tokens: usize,
    /// The secret token. It is shown only in this response.
    pub token: String,
}

pub(super) fn check_user(user: &UserId) -> Result<()> {
    let limit = UserId::MAX_LEN;
    user.is_valid().then_some(()).ok_or_else(|| {
        Refusal::new(
            RefusalKind::Malformed,
            message!(refusal_bad_user_id),
            message!(refusal_bad_user_id_cure, limit),
        )
    })
}

impl Service {
    /// The user whom a token belongs to, or `None` if the token is unknown or revoked.
    pub fn user_of_token(&self, token: &str) -> Option<UserId> {
        self.follower.read().state.team().token(token).map(|it| it.user.clone())
    }

    pub async fn issue_token(&self, caller: &Caller, input: NewToken) -> Result<TokenIssued> {
        let user = input.user;
        let enrolled = self.write(caller, |access| {
            access.may_operate()?;
            check_user(&user)?;
            access.refuse_second_token()?;
            let member = access.current.state.team().member(&user).filter(|it| !it.is_removed);
            let (held, others) = (member.map(|it| it.role), access.tokens_of(&user));
            let role = input.role.or(held).unwrap_or_default();
            let event = Event::UserEnrolled { user: user.clone(), role };
            let draft = (held != Some(role)).then(|| access.draft(Subject::user(&user), event));
            Ok((draft, (role, held.filter(|it| *it != role), others)))
        });
        let ((role, previous_role, other_tokens), id) = (enrolled.await?, TokenId::generate());
        let text = format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>()));
        let token = Token { id, user: user.clone(), hash: Digest::of(text.as_bytes()) };
        let event = Event::TokenIssued { token, role: Some(role) };
        self.write(caller, |access| {
            access.refuse_second_token()?;
            Ok((
                Some(
                    access.with_idempotency_key(access.draft(Subject::user(&user), event.clone())),
                ),
                (),
            ))
        })
        .await?;
        Ok(TokenIssued { id, user, role, previous_role, other_tokens, token: text })
    }

    /// Revokes a token. Any user, even an auditor, may revoke their own.
    pub async fn revoke_token(&self, caller: &Caller, typed_id: &str) -> Result<TokenRevoked> {
        let revoking = self.write(caller, |access| {
            let token = access.revocable_token(typed_id)?;
            let event = Event::TokenRevoked { token: token.id, user: Some(token.user.clone()) };
            Ok((Some(access.draft(Subject::user(&token.user), event)), token.clone()))
        });
        let token = revoking.await?;
        Ok(self.with_access(caller, |access| {
            let is_locked_out = access.current.state.team().is_locked_out(&token.user);
            let stopped_subscriptions =
                if is_locked_out { access.subscriptions_of(&token.user) } else { 0 };
            TokenRevoked { token, stopped_subscriptions }
        }))
    }

    /// Removes a user. Their tasks, bugs and comments are kept.
    pub async fn remove_user(&self, caller: &Caller, user: UserId) -> Result<UserRemoved> {
        self.write(caller, |access| {
            access.may_operate()?;
            let team = access.current.state.team();
            let own = Vec::from_iter(access.view.task_states().filter(|task| task.owner == user));
            let removed = UserRemoved {
                user: user.clone(),
                tokens: access.tokens_of(&user),
                subscriptions: access.subscriptions_of(&user),
                invitations: team.invitations_of(&user),
                open_tasks: own.iter().filter(|it| it.ending.is_none()).map(|it| it.id).collect(),
            };
            // A mistyped name must not look like a successful removal.
            if team.member(&user).is_none()
                && own.len() + removed.subscriptions + removed.invitations == 0
            {
                return Err(Refusal::new(
                    RefusalKind::Unknown,
                    message!(refusal_unknown_user),
                    message!(refusal_unknown_user_cure),
                ));
            }
            let event = Event::UserRemoved { user: user.clone() };
            Ok((Some(access.draft(Subject::user(&user), event)), removed))
        })
        .await
    }
}

impl Access<'_> {
    pub fn revocable_token(&self, typed_id: &str) -> Result<&IssuedToken> {
        let token = self.view.tokens().into_iter().find(|it| typed_id.parse().ok() == Some(it.id));
        let token = token.ok_or_else(Refusal::unknown_id)?;
        if !self.view.is(&token.user) {
            self.may_operate()?;
        }
        Ok(token)
    }

    fn tokens_of(&self, user: &UserId) -> usize {
        self.view.tokens().iter().filter(|it| it.user == *user).count()
    }

    fn subscriptions_of(&self, user: &UserId) -> usize {
        self.view.subscriptions().iter().filter(|it| it.user == *user).count()
    }

    /// Refuses a repeated request. It cannot get the first response again, because only the token's
    /// hash is stored.
    fn refuse_second_token(&self) -> Result<()> {
        self.earlier_request()?.map_or(Ok(()), |_| {
            Err(Refusal::new(
                RefusalKind::Conflict,
                message!(refusal_token_already_issued),
                message!(refusal_token_already_issued_cure),
            ))
        })
    }
}
