//! Checks that each person had the right to do what an event says they did, by the roles that the
//! log held at that time.

use std::collections::BTreeSet;

use abaci_events::{Digest, Event, Goal, Interface, Person, Record, Role, Source, UserId};

use crate::Team;

#[derive(Default)]
pub(super) struct Authority {
    team: Team,
    /// The mail of each patch that was proposed, with the owner of its task.
    patches: BTreeSet<(UserId, Digest)>,
}

impl Authority {
    /// `line` is the event's JSON. The error says what is wrong.
    pub(super) fn add(&mut self, record: &Record, event: &Event, line: &str) -> Result<(), String> {
        let (owner, is_persons) = (&record.envelope.owner, record.envelope.source == Source::Cli);
        let person: Option<Person> = is_persons.then(|| serde_json::from_str(line).ok()).flatten();
        if let Event::TaskRequested { request } = event
            && let Goal::Publish { proposal } = &request.goal
        {
            let approver = person.as_ref().map_or(owner, |it| &it.user);
            let patch = (approver.clone(), proposal.mail.sha256.clone());
            if approver != owner || !self.patches.contains(&patch) {
                return Err(format!(
                    "{approver} may not approve this patch: no task of theirs has proposed it"
                ));
            }
        }
        // Anyone who runs a command directly on the log is an operator.
        if let Some(Person { user, .. }) = person.filter(|it| it.interface != Interface::Cli)
            && !self.may(&user, owner, event)
        {
            return Err(format!("{user} had no right to do that"));
        }
        if let Event::PatchProposed { patch, .. } = event {
            self.patches.insert((owner.clone(), patch.mail.sha256.clone()));
        }
        self.team.evolve(record);
        Ok(())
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
