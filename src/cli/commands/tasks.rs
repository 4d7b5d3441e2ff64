//! `abaci tasks`

use abaci_replay::Task;
use serde::Serialize;

use crate::{
    cli::{client::Client, home::Home, remote},
    error::Result,
    render,
};

#[derive(Serialize)]
struct Tasks<'a> {
    tasks: &'a [Task],
}

pub async fn run(home: &Home) -> Result<()> {
    if home.server.is_some() {
        return remote::list(&Client::open(home).await?, "tasks", &()).await;
    }
    let connection = home.connect().await?;
    let tasks = &connection.state().await?.tasks();
    connection.save(tasks.iter().flat_map(Task::files)).await?;
    home.format.print(&Tasks { tasks }, || render::task_list(tasks))
}
