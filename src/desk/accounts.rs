//! Users' roles, and their tokens.

use abaci_events::{Digest, Event, Locale, Role, Subject, Token, TokenId, UserId, say};
use abaci_replay::IssuedToken;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Desk, Ground, Refusal, Result, secrets::TOKEN_PREFIX};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenWanted {
    pub user: UserId,
    /// It becomes the role of the user, and so of each of their tokens.
    pub role: Option<Role>,
}

#[derive(Serialize, JsonSchema)]
pub struct Issued {
    pub id: TokenId,
    pub user: UserId,
    pub role: Role,
    /// This is the only time that it is shown.
    pub token: String,
}

pub(super) fn check_user(user: &UserId, locale: Locale) -> Result<()> {
    let most = UserId::LONGEST;
    user.is_valid().then_some(()).ok_or_else(|| {
        Refusal::new(
            Ground::Malformed,
            locale.pick("that is not a user id", "这不是有效的用户 ID"),
            say!(
                locale,
                "give up to {most} letters, digits and the signs . _ - @",
                "用户 ID 最多 {most} 个字符，只能包含文字、数字和 . _ - @"
            ),
        )
    })
}

impl Desk {
    /// Whose token this is, unless it is revoked.
    pub fn bearer(&self, token: &str) -> Option<UserId> {
        self.mirror.read().state.team().token(token).map(|it| it.user.clone())
    }

    pub async fn issue_token(&self, caller: &Caller, wanted: TokenWanted) -> Result<Issued> {
        let user = wanted.user;
        let role = self.act(caller, |sight| {
            sight.may_operate()?;
            check_user(&user, caller.locale)?;
            let held = sight.live.state.team().member(&user).map(|member| member.role);
            let role = wanted.role.or(held).unwrap_or_default();
            let event = Event::UserEnrolled { user: user.clone(), role };
            Ok(((held != Some(role)).then(|| sight.draft(Subject::user(&user), event)), role))
        });
        let (role, id) = (role.await?, TokenId::generate());
        let text = format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>()));
        let token = Token { id, user: user.clone(), hash: Digest::of(text.as_bytes()) };
        let event = Event::TokenIssued { token };
        self.act(caller, |sight| Ok((Some(sight.draft(Subject::user(&user), event.clone())), ())))
            .await?;
        Ok(Issued { id, user, role, token: text })
    }

    /// Anybody may revoke their own, an auditor too.
    pub async fn revoke_token(&self, caller: &Caller, typed: &str) -> Result<IssuedToken> {
        self.act(caller, |sight| {
            let token =
                sight.view.tokens().into_iter().find(|it| typed.parse().ok() == Some(it.id));
            let token = token.ok_or_else(|| Refusal::unknown(caller.locale))?;
            if !sight.view.is(&token.user) {
                sight.may_operate()?;
            }
            let event = Event::TokenRevoked { token: token.id };
            Ok((Some(sight.draft(Subject::user(&token.user), event)), token.clone()))
        })
        .await
    }
}
