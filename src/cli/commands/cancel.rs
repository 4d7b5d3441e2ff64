//! `abaci cancel`

use abaci_events::Event;
use abaci_replay::TaskStatus;

use crate::{
    cli::{
        client::{ApiRequest, Client},
        follow,
        home::{self, Home},
    },
    error::{Error, Result},
    output, render,
};

#[derive(clap::Args)]
pub struct Cancel {
    /// The task
    id: String,
}

impl Cancel {
    pub async fn run(self, home: &Home) -> Result<()> {
        if home.server.is_some() {
            let ask = ApiRequest::on_task(&self.id, "cancel")?;
            return Client::open(home).await?.print(&ask).await;
        }
        let (host, connection) = (home.host()?, home.connect().await?);
        let task = loop {
            let state = connection.state().await?;
            let task = home::pick_task(&self.id, &state)?;
            let has_ended =
                state.shared_state().task(task).is_some_and(|task| task.ending.is_some());
            if has_ended || connection.append(&state, task, &Event::TaskCancelled {}).await? {
                break task;
            }
        };
        // It may be that no worker is running the task. Its open jobs must still be ended in the
        // log, so the actors run here.
        let ended = follow::follow(host, &connection, task).await?;
        if ended.task.status != TaskStatus::Cancelled {
            let cause = format!("task {task} had already ended");
            return Err(Error::failed(cause, format!("see how with `abaci show {task}`")));
        }
        home.format
            .print(&ended.task, || render::summary(&ended.task, &ended.bugs, output::locale()))
    }
}
