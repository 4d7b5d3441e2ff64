//! Checks that each person had the right to do what an event says they did, by the roles that the
//! log held at that time.

use std::collections::BTreeSet;

use abaci_events::{Digest, Event, Goal, Interface, Person, Record, Role, Source, TaskId, UserId};
use abaci_messages::{Text, message};

use crate::Team;

#[derive(Default)]
pub(super) struct Authority {
    team: Team,
    /// The mail of each patch that was proposed, with the owner of its task.
    patches: BTreeSet<(UserId, Digest)>,
    /// The author of each comment, with the id of the task that it may start.
    comments: BTreeSet<(UserId, TaskId)>,
}

impl Authority {
    /// `line` is the event's JSON. The error says what is wrong.
    pub(super) fn add(&mut self, record: &Record, event: &Event, line: &str) -> Result<(), Text> {
        let (owner, is_persons) = (&record.envelope.owner, record.envelope.source == Source::Cli);
        let person: Option<Person> = is_persons.then(|| serde_json::from_str(line).ok()).flatten();
        if let Event::TaskRequested { request } = event
            && let Goal::Publish { proposal } = &request.goal
        {
            let approver = person.as_ref().map_or(owner, |it| &it.user);
            let patch = (approver.clone(), proposal.mail.sha256.clone());
            if approver != owner || !self.patches.contains(&patch) {
                return Err(message!(audit_foreign_patch, approver));
            }
        }
        // Anyone who runs a command directly on the log is an operator.
        if let Some(Person { user, .. }) = person.filter(|it| it.interface != Interface::Cli)
            && !self.may(&user, owner, event)
            && !self.is_revision_by(&user, record)
        {
            return Err(message!(audit_no_right, user));
        }
        if let Event::PatchProposed { patch, .. } = event {
            self.patches.insert((owner.clone(), patch.mail.sha256.clone()));
        }
        if let Event::CommentAdded { author, .. } = event {
            self.comments.insert((author.clone(), TaskId::requested_by(record.envelope.id)));
        }
        self.team.evolve(record);
        Ok(())
    }

    /// Whether this is the one task that a comment of `user` may start for the owner of a patch.
    fn is_revision_by(&self, user: &UserId, record: &Record) -> bool {
        let Some(Event::TaskRequested { request }) = &record.event else { return false };
        let revision = request.options.repair_inputs.as_ref().and_then(|it| it.revision.as_ref());
        revision.is_some_and(|it| {
            self.patches.contains(&(record.envelope.owner.clone(), it.mail.sha256.clone()))
        }) && self.comments.contains(&(user.clone(), record.envelope.task))
    }

    fn may(&self, user: &UserId, owner: &UserId, event: &Event) -> bool {
        let role = self.team.role(user);
        let is_operator = role == Role::Operator;
        match event {
            Event::ChatReceived { .. } => true,
            _ if self.team.is_removed(user) => false,
            Event::TokenRevoked { token, .. } => {
                is_operator || self.team.tokens().any(|it| it.id == *token && it.user == *user)
            }
            // An operator who lowers their own role is issued a token in the same step, after the
            // role has changed.
            Event::TokenIssued { token, .. } => is_operator || token.user == *user,
            _ if role == Role::Auditor => false,
            Event::TaskRequested { .. } | Event::CrashObserved { .. } => user == owner,
            Event::CommentAdded { author, .. } => user == author,
            Event::SubscriptionMade { subscription } => is_operator || subscription.user == *user,
            Event::SubscriptionEnded { subscription } => {
                is_operator
                    || self.team.subscription(*subscription).is_none_or(|it| it.user == *user)
            }
            Event::TaskConfirmed {}
            | Event::TaskCancelled {}
            | Event::JobRetried { .. }
            | Event::BugMuted { .. }
            | Event::BugUnmuted { .. }
            | Event::InvitationMade { .. }
            | Event::InvitationWithdrawn { .. } => is_operator || user == owner,
            _ => is_operator,
        }
    }
}
