//! The users, with their tokens and subscriptions, and the invitations and comments of tasks and
//! bugs.

use std::collections::BTreeMap;

use abaci_events::{
    Channel, Digest, Event, EventId, IncomingMessage, Invitee, Receipt, Record, Role, StaffId,
    Subscription, SubscriptionId, TaskOrBug, TokenId, UserId,
};
use abaci_messages::Locale;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Team {
    members: BTreeMap<UserId, Member>,
    tokens: BTreeMap<Digest, IssuedToken>,
    invitations: BTreeMap<TaskOrBug, Vec<Invitation>>,
    comments: BTreeMap<TaskOrBug, Vec<Comment>>,
    subscriptions: BTreeMap<SubscriptionId, Subscription>,
    /// The language that each chat last used.
    locales: BTreeMap<Channel, Locale>,
    unanswered: BTreeMap<String, (EventId, IncomingMessage)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Member {
    pub role: Role,
    /// The user's DingTalk id. It is known once they have written to the bot.
    pub staff: Option<StaffId>,
    /// Whether the user has ever had a token. A user who never had one may be a login on the
    /// server's own host.
    has_had_token: bool,
    /// True from the user's removal until an operator issues a token to them again.
    pub is_removed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    pub id: TokenId,
    pub user: UserId,
    pub issued: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Invitation {
    pub to: TaskOrBug,
    pub invitee: Invitee,
    pub by: UserId,
    pub time: DateTime<Utc>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comment {
    pub id: EventId,
    pub on: TaskOrBug,
    pub author: UserId,
    pub time: DateTime<Utc>,
    pub text: String,
    /// If the comment was written in chat, the event of that chat message.
    pub cause: Option<EventId>,
}

impl Team {
    pub fn member(&self, user: &UserId) -> Option<&Member> {
        self.members.get(user)
    }

    pub fn role(&self, user: &UserId) -> Role {
        self.member(user).map(|member| member.role).unwrap_or_default()
    }

    pub fn is_removed(&self, user: &UserId) -> bool {
        self.member(user).is_some_and(|member| member.is_removed)
    }

    /// Whether the user has lost every way to sign in. Nothing is then sent in their name.
    pub fn is_locked_out(&self, user: &UserId) -> bool {
        self.member(user).is_some_and(|member| {
            let has_token = || self.tokens().any(|token| token.user == *user);
            member.is_removed || member.has_had_token && member.staff.is_none() && !has_token()
        })
    }

    /// How many tasks and bugs this user is invited to.
    pub fn invitations_of(&self, user: &UserId) -> usize {
        let invitee = Invitee::User(user.clone());
        self.invitations.values().flatten().filter(|it| it.invitee == invitee).count()
    }

    /// The token with this text, unless it is revoked.
    pub fn token(&self, text: &str) -> Option<&IssuedToken> {
        self.tokens.get(&Digest::of(text.as_bytes()))
    }

    pub fn tokens(&self) -> impl Iterator<Item = &IssuedToken> {
        self.tokens.values()
    }

    pub fn invitations(&self, to: TaskOrBug) -> &[Invitation] {
        self.invitations.get(&to).map_or(&[], Vec::as_slice)
    }

    pub fn comments(&self, on: TaskOrBug) -> &[Comment] {
        self.comments.get(&on).map_or(&[], Vec::as_slice)
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.values()
    }

    pub fn subscription(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.subscriptions.get(&id)
    }

    pub fn locale(&self, channel: &Channel) -> Option<Locale> {
        self.locales.get(channel).copied()
    }

    /// The oldest message to the bot that has no answer, with the event that holds it.
    pub fn unanswered(&self) -> Option<&(EventId, IncomingMessage)> {
        self.unanswered.values().min_by_key(|it| it.0)
    }

    pub(crate) fn evolve(&mut self, record: &Record) {
        let (envelope, Some(event)) = (&record.envelope, &record.event) else { return };
        let time = envelope.time;
        match event {
            Event::UserEnrolled { user, role } => {
                let member = self.members.entry(user.clone()).or_default();
                (member.role, member.is_removed) = (*role, false);
            }
            Event::UserRemoved { user } => self.remove(user),
            Event::TokenIssued { token, .. } => {
                self.members.entry(token.user.clone()).or_default().has_had_token = true;
                let issued = IssuedToken { id: token.id, user: token.user.clone(), issued: time };
                self.tokens.insert(token.hash.clone(), issued);
            }
            Event::TokenRevoked { token, .. } => self.tokens.retain(|_, it| it.id != *token),
            Event::TaskRequested { request } => {
                let channel = request.options.conversation.as_ref().map(|it| &it.channel);
                if let Some(Channel::Group(group)) = channel {
                    let (to, by) = (TaskOrBug::Task(envelope.task), envelope.owner.clone());
                    self.invite(Invitation {
                        to,
                        invitee: Invitee::Group(group.clone()),
                        by,
                        time,
                    });
                }
            }
            Event::InvitationMade { to, invitee, by } => {
                self.invite(Invitation { to: *to, invitee: invitee.clone(), by: by.clone(), time });
            }
            Event::InvitationWithdrawn { to, invitee } => self.withdraw(*to, invitee),
            Event::CommentAdded { on, author, text, .. } => {
                let (id, cause) = (envelope.id, envelope.cause);
                let (author, text) = (author.clone(), text.clone());
                let comment = Comment { id, on: *on, author, time, text, cause };
                self.comments.entry(*on).or_default().push(comment);
            }
            Event::ChatReceived { message } => {
                if let Some(sender) = &message.sender
                    && !self.is_removed(&sender.user)
                {
                    let member = self.members.entry(sender.user.clone()).or_default();
                    member.staff = Some(sender.staff.clone());
                    let direct = Channel::Direct(sender.staff.clone());
                    self.locales.entry(direct).or_insert(message.locale);
                }
                self.locales.insert(message.channel.clone(), message.locale);
                let subject = envelope.subject.to_string();
                self.unanswered.insert(subject, (envelope.id, message.clone()));
            }
            Event::ChatAnswered { .. } => drop(self.unanswered.remove(envelope.subject.as_str())),
            Event::SubscriptionMade { subscription } => {
                self.subscriptions.insert(subscription.id, subscription.clone());
            }
            Event::SubscriptionEnded { subscription } => {
                self.subscriptions.remove(subscription);
            }
            Event::DeliveryFinished { batch, receipt: Receipt::Gone } => {
                let is_gone =
                    |it: &Subscription| Channel::Target(it.target.clone()) == batch.channel;
                self.subscriptions.retain(|_, it| !is_gone(it));
            }
            _ => {}
        }
    }

    fn remove(&mut self, user: &UserId) {
        self.members.insert(user.clone(), Member { is_removed: true, ..Member::default() });
        self.tokens.retain(|_, it| it.user != *user);
        self.subscriptions.retain(|_, it| it.user != *user);
        let invitee = Invitee::User(user.clone());
        self.invitations.values_mut().for_each(|all| all.retain(|it| it.invitee != invitee));
    }

    fn invite(&mut self, invitation: Invitation) {
        self.withdraw(invitation.to, &invitation.invitee);
        self.invitations.entry(invitation.to).or_default().push(invitation);
    }

    fn withdraw(&mut self, to: TaskOrBug, invitee: &Invitee) {
        if let Some(invitations) = self.invitations.get_mut(&to) {
            invitations.retain(|it| it.invitee != *invitee);
        }
    }
}
