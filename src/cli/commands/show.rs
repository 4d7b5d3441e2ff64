//! `abaci show`

use abaci_actors::WorkerWatch;
use abaci_events::TaskOrBug;
use abaci_replay::Bug;

use crate::{
    cli::{
        client::{ApiRequest, Client},
        home::{self, Home},
    },
    error::{Error, Result},
    output, render,
};

#[derive(clap::Args)]
pub struct Show {
    /// A task or a bug, or the start of its id
    id: String,
}

impl Show {
    pub async fn run(self, home: &Home) -> Result<()> {
        if home.server.is_some() {
            let client = Client::open(home).await?;
            return client.print(&ApiRequest::get(client.locate(&self.id).await?)).await;
        }
        let connection = home.connect().await?;
        let state = connection.state().await?;
        let tasks = state
            .shared_state()
            .tasks()
            .map(|task| (task.id.to_string(), TaskOrBug::Task(task.id)));
        let bugs =
            state.registry().entries().map(|bug| (bug.id.to_string(), TaskOrBug::Bug(bug.id)));
        match home::pick(&self.id, "task or bug", tasks.chain(bugs))? {
            TaskOrBug::Task(id) => {
                let lost = || {
                    Error::failed(format!("task {id} is not in the log"), "run the command again")
                };
                let mut task = state.task(id).ok_or_else(lost)?;
                if let Some(open) = state.shared_state().task(id).filter(|it| it.ending.is_none()) {
                    let workers = WorkerWatch::start(connection.log.clone());
                    workers.settled().await;
                    task.missing_actors = workers.roster().missing_actors(&state, open);
                }
                let task = &task;
                let bugs = state.bugs_of(task.id);
                connection.save(task.files().chain(bugs.iter().flat_map(Bug::files))).await?;
                home.format.print(task, || render::summary(task, &bugs, output::locale()))
            }
            TaskOrBug::Bug(id) => {
                let cause = format!("no crash has been filed under bug {id} yet");
                let bug = &state
                    .bug(id)
                    .ok_or_else(|| Error::failed(cause, "go on with its task: `abaci resume`"))?;
                connection.save(bug.files()).await?;
                home.format.print(bug, || render::bug(bug))
            }
        }
    }
}

/// Changes a task or a bug through the API, and then shows it. Files are shown as local paths, or
/// as URLs with `--server`.
pub(super) async fn after(ask: &ApiRequest, id: String, home: &Home) -> Result<()> {
    let client = Client::open(home).await?;
    if home.server.is_some() {
        return client.print(ask).await;
    }
    client.send(ask, home.format).await?;
    Show { id }.run(home).await
}
