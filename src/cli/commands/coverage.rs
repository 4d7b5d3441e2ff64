//! `abaci coverage`

use std::collections::BTreeSet;

use abaci_events::Artifact;
use abaci_fuzzer::{BlockMap, Covered};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    cli::{
        connection::Connection,
        home::{self, Home},
    },
    error::{Error, Result},
};

#[derive(clap::Args)]
pub struct Coverage {
    /// A task, or the start of its id
    task: String,
    /// List each file's functions too
    #[arg(long)]
    functions: bool,
}

/// Coverage, counted in basic blocks.
#[derive(Serialize)]
struct Report {
    covered: u32,
    blocks: u32,
    files: Vec<Covered>,
}

impl Coverage {
    pub async fn run(self, home: &Home) -> Result<()> {
        let connection = home.connect().await?;
        let state = connection.state().await?;
        let id = home::pick_task(&self.task, &state)?;
        let coverage = state.task(id).and_then(|task| task.campaign.coverage);
        let Some(coverage) = coverage.filter(|coverage| !coverage.reached.is_empty()) else {
            let cure = "name a task that has finished a slice of fuzzing";
            return Err(Error::failed(format!("task {id} has no coverage yet"), cure));
        };
        let mut reached = BTreeSet::new();
        for blocks in &coverage.reached {
            reached.extend(read::<Vec<u32>>(&connection, blocks).await?);
        }
        let files = read::<BlockMap>(&connection, &coverage.map).await?.covered(&reached);
        let (covered, blocks) =
            (files.iter().map(|it| it.covered).sum(), files.iter().map(|it| it.blocks).sum());
        let report = Report { covered, blocks, files };
        home.format.print(&report, || report.text(self.functions))
    }
}

async fn read<T: DeserializeOwned>(connection: &Connection, artifact: &Artifact) -> Result<T> {
    serde_json::from_slice(&connection.log.artifacts().get(artifact).await?).map_err(|error| {
        Error::failed(
            format!("the coverage cannot be read: {error}"),
            "use the release of ABACI that ran the task, or a later one",
        )
    })
}

impl Report {
    fn text(&self, with_functions: bool) -> String {
        let row = |covered: u32, blocks: u32, name: &str| {
            format!(
                "{covered:>7} {blocks:>7} {:>4}%  {name}",
                100 * u64::from(covered) / u64::from(blocks.max(1))
            )
        };
        let mut lines = vec![format!("{:>7} {:>7}", "COVERED", "BLOCKS")];
        for file in &self.files {
            lines.push(row(file.covered, file.blocks, &file.name));
            let functions = file.functions.iter().filter(|_| with_functions);
            lines.extend(functions.map(|it| row(it.covered, it.blocks, &format!("  {}", it.name))));
        }
        lines.push(row(self.covered, self.blocks, "in all"));
        lines.join("\n")
    }
}
