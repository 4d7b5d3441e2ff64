//! Tasks that only repair a known bug, or test patches for it.

use abaci_events::{Goal, Options, RemoteRevision, RepairInputs, Request};
use abaci_replay::{Bug, State};

use crate::{
    cli::{
        connection::Connection,
        correction,
        follow::{self, Ended},
        home::Home,
    },
    error::{Error, Result},
};

/// The request for such a task. It reuses the kernel, reproducer, corpus and cause of the task that
/// got furthest with the bug.
pub fn request(typed: &str, state: &State) -> Result<Request> {
    let bug = correction::pick(typed, state)?.id;
    let found =
        state.furthest(bug, |task, case| task.tree().is_some() && case.reproducer.is_some());
    let found =
        found.and_then(|(task, case)| Some((task, case, task.tree()?, case.reproducer.as_ref()?)));
    let (task, case, tree, reproducer) = found.ok_or_else(|| {
        Error::failed(
            format!("bug {bug} has no reproducer, so no patch can be verified"),
            "give it one with `abaci submit --repro`, on a revision that builds and crashes",
        )
    })?;
    let (mut repair_inputs, mut options) = (RepairInputs::default(), Options::default());
    (repair_inputs.tree, repair_inputs.programs, repair_inputs.cause) =
        (Some(tree.clone()), task.programs().cloned(), case.cause.clone());
    (options.arch, options.syzlang) =
        (Some(tree.recipe.arch), task.request.options.syzlang.clone());
    options.repair_inputs = Some(repair_inputs.into());
    let (log, source, language) =
        (reproducer.log.clone(), Some(reproducer.source.clone()), reproducer.language);
    Ok(Request {
        goal: Goal::Analyse { log, reproducer: source, language },
        repo: Some(tree.tip.repo.clone()),
        revision: None,
        upstream: tree.upstream.as_ref().map(|it| RemoteRevision {
            repo: it.repo.clone(),
            revision: Some(it.revision.clone()),
        }),
        config: tree.recipe.base.clone(),
        options,
    })
}

/// Runs the task to its end, and also returns the bug with this task's findings.
pub async fn run(home: &Home, connection: &Connection, request: Request) -> Result<(Ended, Bug)> {
    let host = home.host()?;
    let ended = follow::follow(host, connection, follow::start(connection, request).await?).await?;
    ended.check()?;
    let cause = format!("task {} found no crash", ended.task.id);
    let bug = ended
        .bugs
        .first()
        .cloned()
        .ok_or_else(|| Error::failed(cause, "check the log and the reproducer"))?;
    Ok((ended, bug))
}
