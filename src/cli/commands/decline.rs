//! `abaci decline`

use abaci_actors::convert::commit_id;
use abaci_events::CommitId;
use abaci_git::Store;
use serde::Serialize;

use crate::{
    cli::{
        backporting::{Declined, TreeFlags},
        home::Home,
    },
    error::{Error, Result},
    render,
};

#[derive(clap::Args)]
pub struct Decline {
    #[command(flatten)]
    tree: TreeFlags,
    /// Why the tree does not take them
    #[arg(long, value_name = "TEXT", required_unless_present = "undo")]
    why: Option<String>,
    /// List the commits again
    #[arg(long, conflicts_with = "why")]
    undo: bool,
    /// Upstream's commits
    #[arg(required = true, value_name = "COMMIT")]
    commits: Vec<String>,
}

#[derive(Serialize)]
struct Decisions<'a> {
    /// Every commit that is now declined for the tree.
    declined: &'a [Declined],
}

impl Decline {
    pub fn run(self, home: &Home) -> Result<()> {
        let (store, _, file) = self.tree.open(home)?;
        home.create()?;
        // The commits of an upstream that was given as a URL are only in the cache.
        let cached = Store::open(&home.cache, &store.cancel)?;
        let resolve = |revision: &String| {
            let commit = store
                .commit(revision)
                .or_else(|error| cached.commit(revision).map_err(|_| error))?;
            if self.undo && file.reason_for(commit).is_none() {
                let cause = format!("{revision} is not declined for this tree");
                return Err(Error::failed(
                    cause,
                    "check --branch; `abaci fixes --declined` lists what is",
                ));
            }
            Ok(commit_id(commit)?)
        };
        let commits: Vec<CommitId> = self.commits.iter().map(resolve).collect::<Result<_>>()?;
        let file = file.update(&store, &commits, self.why.as_deref())?;
        home.format.print(&Decisions { declined: &file.own }, || {
            format!("The tree now has {}.", render::count(file.own.len(), "declined commit"))
        })
    }
}
