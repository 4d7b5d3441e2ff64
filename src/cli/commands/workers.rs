//! `abaci workers`

use crate::{
    cli::{
        client::{ApiRequest, Client},
        home::Home,
    },
    error::Result,
};

pub async fn run(home: &Home) -> Result<()> {
    Client::open(home).await?.print(&ApiRequest::get("/workers")).await
}
