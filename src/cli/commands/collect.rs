//! `abaci collect`

use abaci_actors::{Collected, collect_artifacts, collect_cache};
use serde::Serialize;

use crate::{cli::home::Home, error::Result, render};

#[derive(clap::Args)]
pub struct Collect {
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Both {
    cache: Collected,
    artifacts: Collected,
}

impl Collect {
    pub async fn run(self, home: &Home) -> Result<()> {
        let (quotas, connection) = (home.settings()?.storage, home.connect().await?);
        let both = Both {
            cache: collect_cache(&home.cache, quotas.cache_mb, self.dry_run),
            artifacts: collect_artifacts(&connection.log, quotas, self.dry_run).await?,
        };
        let line = |it: &Collected| {
            let [before, quota, freed] = [it.before, it.quota, it.freed].map(|it| it >> 20);
            let rest = if it.is_over_quota() { "; the rest is needed" } else { "" };
            Some(format!(
                "{before} MB of {quota}; {freed} MB freed in {}{rest}",
                render::count(it.removed, "item")
            ))
        };
        let heading = if self.dry_run { "Would collect" } else { "Collected" };
        home.format.print(&both, || {
            render::block(
                heading.into(),
                [("Cache", line(&both.cache)), ("Artifacts", line(&both.artifacts))],
            )
        })
    }
}
