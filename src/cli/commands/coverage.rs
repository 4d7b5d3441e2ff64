//! `abaci coverage`

use crate::{
    cli::{
        client::{ApiRequest, Client, segment},
        home::Home,
    },
    error::Result,
    render,
    service::{CoverageQuery, CoverageReport},
};

#[derive(clap::Args)]
pub struct Coverage {
    /// A task, or the start of its id
    task: String,
    /// List each file's functions too
    #[arg(long)]
    functions: bool,
    #[command(flatten)]
    query: CoverageQuery,
}

impl Coverage {
    pub async fn run(self, home: &Home) -> Result<()> {
        let ask = ApiRequest::get(format!("/tasks/{}/coverage", segment(&self.task)?));
        let report: CoverageReport =
            Client::open(home).await?.json(&ask.query(&self.query)).await?;
        home.format.print(&report, || render::coverage(&report, self.functions))
    }
}
