//! Invitations and comments.

use abaci_events::{Event, EventId, Invitee, Subject, Thing, say};
use abaci_team::Right;

use super::{Caller, Kind, Refusal, RefusalKind, Result, Service, accounts::check_user, redacted};

/// In characters.
pub const LONGEST_COMMENT: usize = 4000;
/// For one task or bug.
const MOST_INVITED: usize = 200;
const MOST_COMMENTS: usize = 2000;

impl Service {
    /// The invitee need not be known yet, so this tells nobody who is.
    pub async fn invite(
        &self,
        caller: &Caller,
        typed: &str,
        kind: Kind,
        invitee: Invitee,
    ) -> Result<Thing> {
        let locale = caller.locale;
        self.act(caller, |sight| {
            let to = sight.find(typed, kind, Right::Control)?;
            if let Invitee::User(user) = &invitee {
                check_user(user, locale)?;
            }
            let invited = sight.view.invitations(to);
            if invited.iter().any(|it| it.invitee == invitee) {
                return Ok((None, to));
            } else if invited.len() >= MOST_INVITED {
                return Err(Refusal::new(
                    RefusalKind::Conflict,
                    say!(
                        locale,
                        "{MOST_INVITED} are invited, which is the most",
                        "已邀请 {MOST_INVITED} 人，达到上限"
                    ),
                    locale.pick("withdraw an invitation", "请先撤销一个邀请"),
                ));
            }
            let event =
                Event::InvitationMade { to, invitee: invitee.clone(), by: caller.user().clone() };
            Ok((sight.draft_on(to, Subject::discussion(to), event), to))
        })
        .await
    }

    pub async fn withdraw(
        &self,
        caller: &Caller,
        typed: &str,
        kind: Kind,
        invitee: Invitee,
    ) -> Result<Thing> {
        let (locale, mut withdrawn) = (caller.locale, None);
        // Each of the bugs that are merged into one may have had the invitation.
        loop {
            let written = self.write(caller, |sight| {
                let thing = sight.find(typed, kind, Right::Control)?;
                let made =
                    sight.view.invitations(thing).into_iter().find(|it| it.invitee == invitee);
                let draft = made.and_then(|it| {
                    let event = Event::InvitationWithdrawn { to: it.to, invitee: invitee.clone() };
                    sight.draft_on(it.to, Subject::discussion(it.to), event)
                });
                Ok((draft, thing))
            });
            let (Some(_), thing) = written.await? else { break };
            withdrawn = Some(thing);
        }
        withdrawn.ok_or_else(|| {
            Refusal::new(
                RefusalKind::Conflict,
                locale.pick("there is no such invitation to it", "没有这样的邀请"),
                locale.pick(
                    "check the name; if they see a bug through its task, withdraw it from the task",
                    "请核对名字；如果对方是通过任务看到缺陷的，请从任务上撤销",
                ),
            )
        })
    }

    /// Gives the comment's id, unless this very chat message had made it already.
    pub async fn comment(
        &self,
        caller: &Caller,
        typed: &str,
        kind: Kind,
        text: &str,
    ) -> Result<(Option<EventId>, Thing)> {
        let (locale, text) = (caller.locale, redacted(text.trim()).replace("\r\n", "\n"));
        self.mirror.log().check_room_for_work(0)?;
        let written = self.write(caller, |sight| {
            let on = sight.find(typed, kind, Right::Discuss)?;
            if let Some(first) = sight.repeated()? {
                return Ok((None, (Some(first.event), on)));
            }
            let (length, comments) = (text.chars().count(), sight.view.comments(on));
            if !(1..=LONGEST_COMMENT).contains(&length) {
                return Err(Refusal::new(
                    if length == 0 { RefusalKind::Malformed } else { RefusalKind::TooLarge },
                    say!(locale, "the comment has {length} characters", "评论有 {length} 个字符"),
                    say!(
                        locale,
                        "write from 1 to {LONGEST_COMMENT}",
                        "评论应为 1 到 {LONGEST_COMMENT} 个字符"
                    ),
                ));
            } else if comments.iter().any(|it| it.cause.is_some() && it.cause == caller.cause()) {
                return Ok((None, (None, on)));
            } else if comments.len() >= MOST_COMMENTS {
                return Err(Refusal::new(
                    RefusalKind::Conflict,
                    say!(
                        locale,
                        "it has {MOST_COMMENTS} comments, which is the most",
                        "已有 {MOST_COMMENTS} 条评论，达到上限"
                    ),
                    locale.pick("go on elsewhere", "请换个地方继续讨论"),
                ));
            }
            let (author, channel) = (caller.user().clone(), caller.chat.clone().map(|it| it.0));
            let event = Event::CommentAdded { on, author, text: text.clone(), channel };
            let draft = sight.draft_on(on, Subject::discussion(on), event);
            Ok((draft.map(|it| sight.keyed(it)), (None, on)))
        });
        let (new, (earlier, on)) = written.await?;
        Ok((new.or(earlier), on))
    }
}
