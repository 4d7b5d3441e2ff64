//! Starts the actors on this host.

use std::sync::Arc;

use abaci_events::{ACTORS, Source, TaskId, with_actors};
use abaci_log::{Log, Result};
use abaci_runtime::{Supervisor, WorkerIdentity};

use crate::{common::runner::Runner, host::Host, storage};

/// Runs all actors on `task`, continuing from its state in the log. Several processes may do this
/// for the same task at once.
pub async fn start_for_task(log: Log, host: Host, task: TaskId) -> Result<Supervisor> {
    start(log, host, ACTORS, Some(task)).await
}

/// Runs the given actors on every open task and every future task.
pub async fn start_for_all_tasks(
    log: Log,
    mut host: Host,
    actors: &[Source],
) -> Result<Supervisor> {
    host.guests_run_elsewhere =
        !actors.contains(&Source::Fuzz) || !host.worker.architectures.is_empty();
    start(log, host, actors, None).await
}

async fn start(
    log: Log,
    host: Host,
    actors: &[Source],
    only: Option<TaskId>,
) -> Result<Supervisor> {
    let identity = WorkerIdentity {
        name: host.name.clone(),
        site: host.site(),
        settings: host.worker.clone(),
    };
    let (mut supervisor, host) = (Supervisor::new(log, identity, only).await?, Arc::new(host));
    macro_rules! add_each {
        ($($actor:ident in $folder:ident as $source:literal serves $($stage:ident $name:literal),+;)*) => {
            $(if actors.contains(&Source::$actor) {
                supervisor.add(Runner::<abaci_rules::$folder::$actor>::on(&host)).await?;
            })*
        };
    }
    with_actors!(add_each);
    supervisor.begin();
    actix::spawn(storage::run(
        supervisor.context().clone(),
        host,
        actors.contains(&Source::Intent),
    ));
    Ok(supervisor)
}
