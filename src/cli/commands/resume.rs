//! `abaci resume`

use crate::{
    cli::{
        follow,
        home::{self, Home},
    },
    error::{Error, Result},
};

#[derive(clap::Args)]
pub struct Resume {
    /// The task [default: your newest open one]
    id: Option<String>,
}

impl Resume {
    pub async fn run(self, home: &Home) -> Result<()> {
        let (host, connection) = (home.host()?, home.connect().await?);
        let (state, user) = (connection.state().await?, home::user());
        let task = match &self.id {
            Some(id) => home::pick_task(id, &state)?,
            None => {
                let open = state.shared_state().tasks().rfind(|it| {
                    it.ending.is_none()
                        && it.owner == user
                        && !it.collects_crashes
                        && it.round().is_none()
                        && it.proposed_plan().is_none()
                });
                let none = || Error::failed("you have no open task", "start one with `abaci run`");
                open.ok_or_else(none)?.id
            }
        };
        follow::follow(host, &connection, task).await?.print(home)
    }
}
