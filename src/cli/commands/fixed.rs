//! `abaci fixed`

use abaci_events::{CommitId, Event};
use abaci_git::Store;
use abaci_process::Cancel;
use abaci_rules::Entry;

use crate::{
    cli::{
        correction::{self, Change},
        home::Home,
    },
    error::{Error, Result},
};

#[derive(clap::Args)]
pub struct Fixed {
    /// The bug
    bug: String,
    /// The fix in the bug's repository; a crash in a tree without it is then no regression
    #[arg(long, value_name = "REVISION")]
    commit: Option<String>,
}

impl Fixed {
    pub async fn run(self, home: &Home) -> Result<()> {
        correction::change(home, |state| {
            let entry = correction::pick(&self.bug, state)?;
            let commit =
                self.commit.as_deref().map(|revision| pin(home, entry, revision)).transpose()?;
            let bug = state.registry().root(entry.id);
            Ok(Change { event: Some((bug, Event::BugFixed { bug, commit })), shown: bug })
        })
        .await
    }
}

fn pin(home: &Home, entry: &Entry, revision: &str) -> Result<CommitId> {
    let no_repo =
        || Error::failed(format!("bug {} came with no repository", entry.id), "leave out --commit");
    let repo = entry.scope.1.as_ref().ok_or_else(no_repo)?;
    let hash = Store::open(&home.cache, &Cancel::default())?.pin(repo, revision)?;
    Ok(abaci_actors::convert::commit_id(hash)?)
}
