//! An owner's consent to a pull request.

use abaci_events::{
    BugId, Conversation, Goal, Options, Patch, PatchKind, Proposal, Publishing, Request, TaskId,
    Thing, UserId, say,
};
use abaci_messages::Locale;
use abaci_replay::State;
use abaci_rules::{Case, TaskState, repair::proposal};
use abaci_team::Right;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Kind, Refusal, RefusalKind, Result, Service};

#[derive(Clone, Copy, Default, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalWanted {
    /// Open it even if its patch is not verified, such as a revert
    #[arg(long)]
    pub unverified: bool,
    /// Open it even if the bug has a request with another patch
    #[arg(long)]
    pub another: bool,
    /// Print its title and body, and open nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub bug: BugId,
    pub title: String,
    pub body: String,
    /// The task that opens it.
    pub task: Option<TaskId>,
}

/// The pull request that a user could approve.
pub struct Approving<'a> {
    state: &'a State,
    task: &'a TaskState,
    patch: &'a Patch,
    pub proposal: Proposal,
    locale: Locale,
}

impl<'a> Approving<'a> {
    pub fn of(state: &'a State, bug: BugId, user: &UserId, locale: Locale) -> Result<Self> {
        let no_patch = || {
            Refusal::new(
                RefusalKind::Conflict,
                say!(locale, "bug {bug} has no patch", "缺陷 {bug} 还没有补丁"),
                locale.pick(
                    "get one with `abaci repair`, or give one to `abaci test-patch`",
                    "请等待分析完成，或用 `abaci test-patch` 提交补丁",
                ),
            )
        };
        let (task, _) = state.furthest(bug, |_, case| case.patch.is_some()).ok_or_else(no_patch)?;
        let is_own = |task: &TaskState, case: &Case| task.owner == *user && case.patch.is_some();
        let (task, case) = state.furthest(bug, is_own).ok_or_else(|| {
            let cause = format!("the patch for bug {bug} is of a task that {} owns", task.owner);
            Refusal::new(RefusalKind::Forbidden, cause, "ask them to approve it")
        })?;
        let (patch, proposal) =
            case.patch.as_ref().zip(proposal(task, case)).ok_or_else(no_patch)?;
        Ok(Self { state, task, patch, proposal, locale })
    }

    pub fn request(&self, wanted: ApprovalWanted) -> Result<Request> {
        let Self { state, patch, proposal, locale, .. } = self;
        let (bug, locale) = (proposal.bug, *locale);
        if !patch.is_verified() && !wanted.unverified {
            let why = match patch.kind {
                PatchKind::Revert => locale.pick("it is a revert", "它是回退补丁"),
                _ => patch.unproven.as_deref().unwrap_or_default(),
            };
            return Err(Refusal::new(
                RefusalKind::Conflict,
                say!(
                    locale,
                    "the patch for bug {bug} is not verified: {why}",
                    "缺陷 {bug} 的补丁未通过验证：{why}"
                ),
                locale.pick("read it, and add --unverified", "请先审阅补丁，再加上 --unverified"),
            ));
        }
        let root = |id| state.registry().root(id);
        let published = state.board().tasks().flat_map(|task| &task.published);
        let earlier =
            Vec::from_iter(published.filter(|it| root(*it.0) == root(bug)).flat_map(|it| it.1));
        let is_other = !wanted.another && earlier.iter().all(|it| it.mail != patch.mail);
        if let Some(url) = earlier.last().filter(|_| is_other).map(|it| &it.url) {
            return Err(Refusal::new(
                RefusalKind::Conflict,
                say!(
                    locale,
                    "bug {bug} has a pull request with another patch: {url}",
                    "缺陷 {bug} 已有另一个补丁的合并请求：{url}"
                ),
                locale.pick("close that one, and add --another", "请先关闭它，再加上 --another"),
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

impl super::Sight<'_> {
    pub fn approving(&self, typed: &str) -> Result<Approving<'_>> {
        match self.find(typed, Kind::Bug, Right::Own)? {
            Thing::Bug(bug) => {
                Approving::of(&self.live.state, bug, self.caller.user(), self.caller.locale)
            }
            Thing::Task(_) => Err(Refusal::unknown(self.caller.locale)),
        }
    }
}

impl Service {
    pub async fn approve(
        &self,
        caller: &Caller,
        typed: &str,
        wanted: ApprovalWanted,
    ) -> Result<Approval> {
        self.act(caller, |sight| {
            let approving = sight.approving(typed)?;
            let Proposal { bug, title, body, .. } = approving.proposal.clone();
            if wanted.dry_run {
                return Ok((None, Approval { bug, title, body, task: None }));
            }
            let mut request = approving.request(wanted)?;
            // A group hears how it ends only if it is shown the bug.
            let chat = caller.chat.clone().filter(|_| sight.view.shows(Thing::Bug(bug)));
            request.options.conversation =
                chat.map(|(channel, _)| Conversation { channel, locale: caller.locale });
            let (draft, task) = match sight
                .view
                .own_tasks()
                .rfind(|it| it.ending.is_none() && it.request.goal == request.goal)
            {
                Some(open) => (None, open.id),
                None => sight.open_task(request)?,
            };
            Ok((draft, Approval { bug, title, body, task: Some(task) }))
        })
        .await
    }
}
