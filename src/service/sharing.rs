//! Invitations and comments.

use abaci_events::{Event, EventId, Invitee, Subject, TaskId, TaskOrBug, UserId};
use abaci_messages::{Text, message};
use abaci_replay::Invitation;
use abaci_team::Right;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Access, Caller, IdKind, Refusal, RefusalKind, Result, Service, accounts::check_user, redacted,
};

/// The length limit of a comment, in characters.
pub const MAX_COMMENT_LEN: usize = 4000;
/// How many invitations and comments one task or bug may have.
const MAX_INVITATIONS: usize = 200;
const MAX_COMMENTS: usize = 2000;

pub struct Commented {
    pub id: EventId,
    pub on: TaskOrBug,
    /// The task that writes a new version of the bug's patch.
    pub revision: Option<TaskId>,
}

#[derive(Serialize, JsonSchema)]
pub struct ShownInvitation {
    #[serde(flatten)]
    pub invitation: Invitation,
    /// Why the invitation shares nothing yet, if that is so.
    pub warning: Option<Text>,
}

impl Access<'_> {
    pub fn invitations(&self, to: TaskOrBug) -> Vec<ShownInvitation> {
        let shown = |it: &Invitation| ShownInvitation {
            invitation: it.clone(),
            warning: match &it.invitee {
                Invitee::User(user) => self.unknown_invitee(user),
                Invitee::Group(_) => None,
            },
        };
        self.view.invitations(to).into_iter().map(shown).collect()
    }

    pub fn unknown_invitee(&self, user: &UserId) -> Option<Text> {
        (!self.view.is_known(user)).then(|| message!(show_unknown_invitee, user))
    }
}

impl Service {
    /// Invites a user or a group. A user may be invited before they get their first token.
    pub async fn invite(
        &self,
        caller: &Caller,
        typed_id: &str,
        kind: IdKind,
        invitee: Invitee,
    ) -> Result<TaskOrBug> {
        self.write(caller, |access| {
            let to = access.find(typed_id, kind, Right::Control)?;
            if let Invitee::User(user) = &invitee {
                check_user(user)?;
            }
            let invited = access.view.invitations(to);
            if invited.iter().any(|it| it.invitee == invitee) {
                return Ok((None, to));
            } else if invited.len() >= MAX_INVITATIONS {
                return Err(Refusal::new(
                    RefusalKind::Conflict,
                    message!(refusal_too_many_invitations, limit = MAX_INVITATIONS),
                    message!(refusal_too_many_invitations_cure),
                ));
            }
            let event =
                Event::InvitationMade { to, invitee: invitee.clone(), by: caller.user().clone() };
            Ok((access.draft_on(to, Subject::discussion(to), event), to))
        })
        .await
    }

    pub async fn withdraw(
        &self,
        caller: &Caller,
        typed_id: &str,
        kind: IdKind,
        invitee: Invitee,
    ) -> Result<TaskOrBug> {
        let mut withdrawn = None;
        // A merged bug may have the same invitation on each of its parts, so all are withdrawn.
        loop {
            let written = self.write_with_id(caller, |access| {
                let item = access.find(typed_id, kind, Right::Control)?;
                let made =
                    access.view.invitations(item).into_iter().find(|it| it.invitee == invitee);
                let draft = made.and_then(|it| {
                    let event = Event::InvitationWithdrawn { to: it.to, invitee: invitee.clone() };
                    access.draft_on(it.to, Subject::discussion(it.to), event)
                });
                Ok((draft, item))
            });
            let (Some(_), item) = written.await? else { break };
            withdrawn = Some(item);
        }
        withdrawn.ok_or_else(|| {
            Refusal::new(
                RefusalKind::Conflict,
                message!(refusal_no_such_invitation),
                message!(refusal_no_such_invitation_cure),
            )
        })
    }

    /// Adds a comment. One on a bug whose patch a model wrote also starts a new version of it.
    pub async fn comment(
        &self,
        caller: &Caller,
        typed_id: &str,
        kind: IdKind,
        text: &str,
    ) -> Result<Commented> {
        let text = redacted(text.trim()).replace("\r\n", "\n");
        self.follower.log().check_room_for_work(0)?;
        let written = self.write_with_id(caller, |access| {
            let on = access.find(typed_id, kind, Right::Discuss)?;
            if let Some(first) = access.earlier_request()? {
                return Ok((None, (Some(first.event), on)));
            }
            let (length, comments) = (text.chars().count(), access.view.comments(on));
            if !(1..=MAX_COMMENT_LEN).contains(&length) {
                return Err(Refusal::new(
                    if length == 0 { RefusalKind::Malformed } else { RefusalKind::TooLarge },
                    message!(refusal_comment_length, length),
                    message!(refusal_comment_length_cure, limit = MAX_COMMENT_LEN),
                ));
            } else if let Some(same) =
                comments.iter().find(|it| it.cause.is_some() && it.cause == caller.cause())
            {
                return Ok((None, (Some(same.id), on)));
            } else if comments.len() >= MAX_COMMENTS {
                return Err(Refusal::new(
                    RefusalKind::Conflict,
                    message!(refusal_too_many_comments, limit = MAX_COMMENTS),
                    message!(refusal_too_many_comments_cure),
                ));
            }
            let (author, channel) = (caller.user().clone(), caller.chat.clone().map(|it| it.0));
            let event = Event::CommentAdded { on, author, text: text.clone(), channel };
            let draft = access.draft_on(on, Subject::discussion(on), event);
            Ok((draft.map(|it| access.with_idempotency_key(it)), (None, on)))
        });
        let (new, (earlier, on)) = written.await?;
        let id = new.or(earlier).ok_or_else(Refusal::unknown_id)?;
        let revision = match on {
            TaskOrBug::Bug(bug) => self.revise(caller, bug, id).await?,
            TaskOrBug::Task(_) => None,
        };
        Ok(Commented { id, on, revision })
    }
}
