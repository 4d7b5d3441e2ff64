//! `abaci bugs`

use abaci_replay::Bug;
use serde::Serialize;

use crate::{
    cli::{client::Client, home::Home, remote},
    error::Result,
    render,
};

#[derive(Serialize)]
struct Bugs<'a> {
    bugs: &'a [Bug],
}

pub async fn run(home: &Home) -> Result<()> {
    if home.server.is_some() {
        return remote::list(&Client::open(home).await?, "bugs").await;
    }
    let connection = home.connect().await?;
    let bugs = &connection.state().await?.bugs();
    connection.save(bugs.iter().flat_map(Bug::files)).await?;
    home.format.print(&Bugs { bugs }, || render::bug_list(bugs))
}
