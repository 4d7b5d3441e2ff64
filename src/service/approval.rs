//! A task owner's approval of a pull request.

use abaci_events::{
    BugId, Conversation, Goal, Options, Patch, PatchKind, Proposal, Publishing, Request, TaskId,
    TaskOrBug, UserId,
};
use abaci_messages::{Text, message};
use abaci_replay::State;
use abaci_rules::{Case, TaskState, repair::proposal};
use abaci_team::Right;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, IdKind, Refusal, RefusalKind, Result, Service};

#[derive(Clone, Copy, Default, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalOptions {
    /// Open the pull request even if its patch is not verified, such as a revert
    #[arg(long)]
    pub unverified: bool,
    /// Open the pull request even if the bug already has one with another patch
    #[arg(long)]
    pub another: bool,
    /// Print the pull request's title and body, and open nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub bug: BugId,
    pub title: String,
    pub body: Text,
    /// The task that opens the pull request. It is null for a dry run.
    pub task: Option<TaskId>,
}

/// The pull request that a user could approve.
pub struct PendingApproval<'a> {
    state: &'a State,
    task: &'a TaskState,
    patch: &'a Patch,
    pub proposal: Proposal,
}

impl<'a> PendingApproval<'a> {
    pub fn of(state: &'a State, bug: BugId, user: &UserId) -> Result<Self> {
        let no_patch = || {
            Refusal::new(
                RefusalKind::Conflict,
                message!(refusal_no_patch, bug),
                message!(refusal_no_patch_cure),
            )
        };
        let (task, _) = state.furthest(bug, |_, case| case.patch.is_some()).ok_or_else(no_patch)?;
        let is_own = |task: &TaskState, case: &Case| task.owner == *user && case.patch.is_some();
        let (task, case) = state.furthest(bug, is_own).ok_or_else(|| {
            let cause = message!(refusal_patch_of_other_owner, bug, owner = task.owner);
            Refusal::new(RefusalKind::Forbidden, cause, message!(refusal_owner_only_cure))
        })?;
        let (patch, proposal) =
            case.patch.as_ref().zip(proposal(task, case)).ok_or_else(no_patch)?;
        Ok(Self { state, task, patch, proposal })
    }

    pub fn request(&self, options: ApprovalOptions) -> Result<Request> {
        let Self { state, patch, proposal, .. } = self;
        let bug = proposal.bug;
        if !patch.is_verified() && !options.unverified {
            let reason = match patch.kind {
                PatchKind::Revert => message!(refusal_patch_is_revert),
                _ => patch.unproven.clone().unwrap_or_default(),
            };
            return Err(Refusal::new(
                RefusalKind::Conflict,
                message!(refusal_patch_unverified, bug, reason),
                message!(refusal_patch_unverified_cure),
            ));
        }
        let root = |id| state.registry().root(id);
        let published = state.shared_state().tasks().flat_map(|task| &task.published);
        let earlier =
            Vec::from_iter(published.filter(|it| root(*it.0) == root(bug)).flat_map(|it| it.1));
        let is_other = !options.another && earlier.iter().all(|it| it.mail != patch.mail);
        if let Some(url) = earlier.last().filter(|_| is_other).map(|it| &it.url) {
            return Err(Refusal::new(
                RefusalKind::Conflict,
                message!(refusal_other_pull_request, bug, url),
                message!(refusal_other_pull_request_cure),
            ));
        }
        let (goal, repo) =
            (Goal::Publish { proposal: proposal.clone() }, Some(proposal.onto.repo.clone()));
        Ok(Request {
            goal,
            repo,
            revision: None,
            upstream: None,
            config: None,
            options: Options::default(),
        })
    }

    /// Whether the tree had a forge when the patch was made.
    pub fn has_forge(&self) -> bool {
        self.task.plan.as_ref().is_some_and(|it| it.repair.publishing != Publishing::Never)
    }
}

impl super::Access<'_> {
    pub fn pending_approval(&self, typed_id: &str) -> Result<PendingApproval<'_>> {
        match self.find(typed_id, IdKind::Bug, Right::Own)? {
            TaskOrBug::Bug(bug) => {
                PendingApproval::of(&self.current.state, bug, self.caller.user())
            }
            TaskOrBug::Task(_) => Err(Refusal::unknown_id()),
        }
    }
}

impl Service {
    pub async fn approve(
        &self,
        caller: &Caller,
        typed_id: &str,
        options: ApprovalOptions,
    ) -> Result<Approval> {
        self.write(caller, |access| {
            let approval = access.pending_approval(typed_id)?;
            let Proposal { bug, title, body, .. } = approval.proposal.clone();
            if options.dry_run {
                return Ok((None, Approval { bug, title, body, task: None }));
            }
            let mut request = approval.request(options)?;
            // The result is posted to a group only if the group may see the bug.
            let chat = caller.chat.clone().filter(|_| access.view.shows(TaskOrBug::Bug(bug)));
            request.options.conversation =
                chat.map(|(channel, _)| Conversation { channel, locale: caller.locale });
            let (draft, task) = match access
                .view
                .own_tasks()
                .rfind(|it| it.ending.is_none() && it.request.goal == request.goal)
            {
                Some(open) => (None, open.id),
                None => access.open_task(request)?,
            };
            Ok((draft, Approval { bug, title, body, task: Some(task) }))
        })
        .await
    }
}
