//! Starts or resumes a task, runs the actors on it, and follows it to its end.

use abaci_messages::message;
use std::{pin::pin, time::Duration};

use abaci_actors::Host;
use abaci_events::{Event, Request, SeriesVerdict, TargetCoverage, TaskId};
use abaci_replay::{Bug, State, Task, TaskStatus};
use abaci_rules::TaskState;
use abaci_runtime::Supervisor;
use futures::TryStreamExt;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cli::{
        connection::Connection,
        home::{self, Home},
        progress::Progress,
        webhook::Webhook,
    },
    error::{Error, Result},
    output, render,
};

const QUIET_TICKS: u32 = 10;
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// How a task ended. The files that it names have been written.
pub struct Ended {
    pub task: Task,
    pub bugs: Vec<Bug>,
}

/// Starts a task. If an open task has the very same request, that one is resumed instead.
pub async fn start(connection: &Connection, request: Request) -> Result<TaskId> {
    let (state, user) = (connection.state().await?, home::user());
    let is_same =
        |it: &&TaskState| it.ending.is_none() && it.owner == user && it.request == request;
    if let Some(TaskState { id, .. }) = state.shared_state().tasks().rfind(is_same) {
        output::note(&format!(
            "Resuming task {id}. To start afresh, run `abaci cancel {id}` first."
        ));
        return Ok(*id);
    }
    connection.log.check_room_for_work(0)?;
    let task = TaskId::generate();
    let appended = connection.append(&state, task, &Event::TaskRequested { request }).await;
    appended.map_err(|error| error.in_stage("start-up"))?;
    Ok(task)
}

#[derive(PartialEq)]
pub enum StopSignal {
    /// The user pressed Ctrl-C.
    Interrupt,
    /// The system sent a signal to shut down.
    Terminate,
}

pub async fn next_signal() -> StopSignal {
    match [SignalKind::interrupt(), SignalKind::terminate()].map(signal) {
        [Ok(mut interrupt), Ok(mut terminate)] => tokio::select! {
            _ = interrupt.recv() => StopSignal::Interrupt,
            _ = terminate.recv() => StopSignal::Terminate,
        },
        _ => std::future::pending().await,
    }
}

pub async fn interruption() {
    next_signal().await;
}

/// Fails if the task cannot go on because all its open jobs are parked.
pub fn check_parked(task: Option<&TaskState>) -> Result<()> {
    let stuck = task.filter(|it| it.is_parked());
    let Some((task, (_, failure))) = stuck.and_then(|task| Some((task.id, task.parked().next()?)))
    else {
        return Ok(());
    };
    Err(Error::failed(
        format!("a job is parked, because {failure}"),
        format!("{}; then run `abaci retry {task}`", failure.cure),
    ))
}

pub async fn stop(supervisor: Supervisor) {
    tokio::select! {
        () = supervisor.stop() => {}
        // A second Ctrl-C exits at once, since a job may be waiting for a server that has gone.
        // Child processes end with this one.
        () = interruption() => std::process::exit(1),
        () = tokio::time::sleep(STOP_TIMEOUT) => {
            output::note("warning: the log does not answer, so the jobs that were running were not returned to their queues");
            std::process::exit(1)
        }
    }
}

pub async fn follow(host: Host, connection: &Connection, task: TaskId) -> Result<Ended> {
    connection.directories.create()?;
    let (mut state, target) = (connection.state().await?, host.webhook.clone());
    let mut supervisor = abaci_actors::start_for_task(connection.log.clone(), host, task).await?;
    let watched = async {
        let Some(target) = target else {
            return watch(connection, &mut supervisor, &mut state, task).await;
        };
        let (webhook, sender) = Webhook::open(&connection.log, &target).await?;
        supervisor.spawn(sender.run(supervisor.context().clone()));
        watch(connection, &mut supervisor, &mut state, task).await?;
        webhook.finish().await
    };
    let watched = watched.await;
    stop(supervisor).await;
    watched?;
    connection.log.sync().await?;
    connection.log.close_queues(task).await;

    let lost = || Error::failed(format!("task {task} is not in the log"), "run the command again");
    let ended = Ended { task: state.task(task).ok_or_else(lost)?, bugs: state.bugs_of(task) };
    connection.save(ended.task.files().chain(ended.bugs.iter().flat_map(Bug::files))).await?;
    Ok(ended)
}

async fn watch(
    connection: &Connection,
    supervisor: &mut Supervisor,
    state: &mut State,
    task: TaskId,
) -> Result<()> {
    let mut entries = connection.log.follow_after(state.position());
    let (mut progress, mut interruption) = (Progress::new(), pin!(interruption()));
    let (mut ticks, mut quiet) = (tokio::time::interval(Duration::from_millis(200)), 0);
    let resume =
        format!("run the same command again, or `abaci resume {task}`, to go on from there");
    while !state.shared_state().task(task).is_some_and(TaskState::is_over) {
        tokio::select! {
            entry = entries.try_next() => {
                let Some(entry) = entry? else { return Err(Error::failed("the log was closed", resume)) };
                let Ok(record) = entry.record() else { continue };
                state.evolve(&record);
                quiet = 0;
                if [record.envelope.task, state.parent_or_own_id(record.envelope.task)].contains(&task) {
                    progress.tell(&record, task);
                }
            }
            _ = ticks.tick() => {
                // A tick with no new event gives every actor time to decide what follows from the
                // last one.
                quiet += 1;
                check_parked(state.shared_state().task(task).filter(|_| quiet > QUIET_TICKS))?;
                progress.show(state, task);
            }
            error = connection.log.damaged() => return Err(error.into()),
            failure = supervisor.fault() => {
                return Err(Error::failed(failure.text(), message!(cli_task_can_be_resumed, cure = failure.cure)));
            }
            () = &mut interruption => {
                return Err(Error::failed(format!("task {task} was interrupted"), resume));
            }
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct Summary<'a> {
    task: TaskId,
    repo: &'a Option<String>,
    status: TaskStatus,
    bugs: &'a [Bug],
    reach: &'a Option<TargetCoverage>,
    verdict: &'a Option<SeriesVerdict>,
}

impl Ended {
    pub fn print(&self, home: &Home) -> Result<()> {
        let Self { task, bugs } = self;
        let summary = Summary {
            task: task.id,
            repo: &task.repo,
            status: task.status,
            bugs,
            reach: &task.campaign.reach,
            verdict: &task.verdict,
        };
        home.format.print(&summary, || render::summary(task, bugs, output::locale()))?;
        self.check()
    }

    /// Fails unless the task finished.
    pub fn check(&self) -> Result<()> {
        match (&self.task.failure, &self.task.failure_log) {
            (Some(failure), Some(log)) => Err(Error::failed(
                failure.text(),
                message!(cli_full_output_in, cure = failure.cure, path = log.path),
            )),
            (Some(failure), None) => Err(failure.into()),
            _ if self.task.status == TaskStatus::Cancelled => Err(Error::failed(
                format!("task {} was cancelled", self.task.id),
                "run the command again for a new task, which reuses the kernels that were built",
            )),
            _ => Ok(()),
        }
    }
}
