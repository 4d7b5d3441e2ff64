//! `abaci approve`

use abaci_events::{BugId, Goal, PatchKind, Request};
use abaci_rules::{Case, TaskState, repair::proposal};
use serde::Serialize;

use crate::{
    correction,
    error::{Error, Result},
    follow,
    home::{self, Home},
};

#[derive(clap::Args)]
pub struct Approve {
    /// The bug
    bug: String,
    /// Open it even if its patch is not verified, such as a revert
    #[arg(long)]
    unverified: bool,
    /// Open it even if the bug has a request with another patch
    #[arg(long)]
    another: bool,
    /// Print its title and body, and open nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Approved<'a> {
    bug: BugId,
    title: &'a str,
    body: &'a str,
    pull_request: Option<&'a str>,
    was_open: bool,
}

impl Approve {
    pub async fn run(self, home: &Home) -> Result<()> {
        let (host, connection, user) = (home.host()?, home.connect().await?, home::user());
        let state = connection.state().await?;
        let bug = correction::pick(&self.bug, &state)?.id;
        let no_patch = || {
            Error::failed(
                format!("bug {bug} has no patch"),
                "get one with `abaci repair`, or give one to `abaci test-patch`",
            )
        };
        let (task, _) = state.furthest(bug, |_, case| case.patch.is_some()).ok_or_else(no_patch)?;
        let is_own = |task: &TaskState, case: &Case| task.owner == user && case.patch.is_some();
        let (task, case) = state.furthest(bug, is_own).ok_or_else(|| {
            Error::failed(
                format!("the patch for bug {bug} is of a task that {} owns", task.owner.0),
                "ask them to approve it",
            )
        })?;
        let (patch, proposal) =
            case.patch.as_ref().zip(proposal(task, case)).ok_or_else(no_patch)?;
        let (title, body) = (&proposal.title, &proposal.body);
        let mut approved = Approved { bug, title, body, pull_request: None, was_open: false };
        if self.dry_run {
            return home.format.print(&approved, || format!("{title}\n\n{body}"));
        } else if !patch.is_verified() && !self.unverified {
            let why = if patch.kind == PatchKind::Revert {
                "it is a revert"
            } else {
                patch.unproven.as_deref().unwrap_or_default()
            };
            return Err(Error::failed(
                format!("the patch for bug {bug} is not verified: {why}"),
                "read it, and add --unverified",
            ));
        }
        let root = |id| state.registry().root(id);
        let published = state
            .board()
            .tasks()
            .flat_map(|task| &task.published)
            .filter(|it| root(*it.0) == root(bug));
        let earlier = Vec::from_iter(published.flat_map(|it| it.1));
        if let Some(last) = earlier
            .last()
            .filter(|_| !self.another && earlier.iter().all(|it| it.mail != patch.mail))
        {
            return Err(Error::failed(
                format!("bug {bug} has a pull request with another patch: {}", last.url),
                "close that one, and add --another",
            ));
        }
        let goal = Goal::Publish { proposal: proposal.clone() };
        let (repo, options) = (Some(proposal.onto.repo.clone()), Default::default());
        let request = Request { goal, repo, revision: None, upstream: None, config: None, options };
        let task = follow::start(&connection, request).await?;
        follow::follow(home, host, &connection, task).await?.check()?;

        let state = connection.state().await?;
        let opened = state.board().task(task).and_then(|it| it.published.values().flatten().next());
        let opened = opened.ok_or_else(|| {
            Error::failed(format!("task {task} opened nothing"), "run the command again")
        })?;
        (approved.pull_request, approved.was_open) = (Some(opened.url.as_str()), opened.was_open);
        home.format.print(&approved, || {
            format!(
                "{} {}",
                if opened.was_open { "The forge has it already:" } else { "Opened" },
                opened.url
            )
        })
    }
}
