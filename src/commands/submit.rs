//! `abaci submit`

use std::path::PathBuf;

use abaci_events::{Goal, Request};

use crate::{
    error::{Error, Result},
    follow,
    home::Home,
    input::{self, LARGEST_LOG, TreeFlags},
    render,
};

#[derive(clap::Args)]
pub struct Submit {
    /// The console output with the crash; - for standard input
    #[arg(long, value_name = "FILE")]
    log: PathBuf,
    /// A C program that causes the crash
    #[arg(long, value_name = "FILE")]
    repro: Option<PathBuf>,
    /// The commit, branch or tag that crashes [default: the repository's HEAD]
    #[arg(long, requires = "repo")]
    commit: Option<String>,
    #[command(flatten)]
    tree: TreeFlags,
}

impl Submit {
    pub async fn run(self, home: &Home) -> Result<()> {
        let log = input::text(&self.log, LARGEST_LOG)?;
        let no_crash = || {
            let cause = format!("{} holds no crash report", self.log.display());
            Error::failed(cause, "give the console output, with the whole of the kernel's report")
        };
        abaci_report::parse(&log).ok_or_else(no_crash)?;
        let reproducer = self.repro.as_deref().map(input::reproducer).transpose()?;
        let (repo, upstream, config) =
            (self.tree.repo()?, self.tree.upstream()?, self.tree.config()?);

        let (host, connection) = (home.host()?, home.connect().await?);
        let (reproducer, config) =
            (connection.put(reproducer).await?, connection.put(config).await?);
        let goal = Goal::Analyse { log: connection.put_one(&log).await?, reproducer };
        let request = Request { goal, repo, revision: self.commit.clone(), upstream, config };
        let task = follow::start(&connection, request).await?;
        let ended = follow::follow(home, host, &connection, task).await?;

        // The count is of all the bug's crashes, so that a second submission shows as a duplicate.
        let Some(mut bug) = ended.bugs.first().cloned() else {
            return ended.check().and(Err(no_crash()));
        };
        if let Some(whole) = connection.state().await?.bugs().into_iter().find(|it| it.id == bug.id)
        {
            (bug.crashes, bug.details.tasks) = (whole.crashes, whole.details.tasks);
        }
        home.format.print(&bug, || render::summary(&ended.task, std::slice::from_ref(&bug)))?;
        ended.check()
    }
}
