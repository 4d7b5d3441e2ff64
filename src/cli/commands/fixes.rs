//! `abaci fixes`

use std::path::PathBuf;

use abaci_actors::convert::commit_id;
use abaci_events::CommitId;
use abaci_git::{Store, UpstreamFix};
use abaci_process::Cancel;
use serde::Serialize;

use crate::{cli::home::Home, error::Result, output};

#[derive(clap::Args)]
pub struct Fixes {
    /// A repository on this host, which is only read
    #[arg(long, value_name = "DIR")]
    repo: PathBuf,
    /// The branch, tag or commit of it that is upstream
    #[arg(long, value_name = "REF")]
    upstream: String,
    /// The tree that is asked about
    #[arg(long, value_name = "REF", default_value = "HEAD")]
    branch: String,
    /// A commit of the tree or of upstream [default: list every fix that the tree is missing]
    commit: Option<String>,
}

#[derive(Serialize)]
struct Listing {
    fixes: Vec<Listed>,
    /// The given commit as upstream knows it.
    origin: Option<CommitId>,
}

#[derive(Serialize)]
struct Listed {
    commit: CommitId,
    subject: String,
    applied: bool,
    fixes: CommitId,
}

impl Fixes {
    pub fn run(self, home: &Home) -> Result<()> {
        let store = Store::open_in_place(&self.repo, &home.cache, &Cancel::default())?;
        let (tip, upstream) = (store.commit(&self.branch)?, store.commit(&self.upstream)?);
        let commit = self.commit.as_deref().map(|it| store.commit(it)).transpose()?;
        home.create()?;
        if store.is_shallow() {
            output::note(
                "warning: the repository is shallow, so fixes of its older commits are missed; `git fetch --unshallow` fixes that",
            );
        }
        let (origin, fixes) = match commit {
            Some(commit) => store.fixes(commit, tip, upstream).map(|it| (it.origin, it.chain))?,
            None => (None, store.missing_fixes(tip, upstream)?),
        };
        let listed = |UpstreamFix { commit, subject, applied, fixes, .. }| {
            Ok(Listed { commit: commit_id(commit)?, subject, applied, fixes: commit_id(fixes)? })
        };
        let fixes = fixes.into_iter().map(listed).collect::<Result<_>>()?;
        let listing = Listing { fixes, origin: origin.map(commit_id).transpose()? };
        home.format.print(&listing, || {
            let row = |it: &Listed| {
                let state = if it.applied { "applied" } else { "missing" };
                format!(
                    "{}  {state}  fixes {}  {}",
                    it.commit.short(),
                    it.fixes.short(),
                    it.subject
                )
            };
            match (&listing.fixes[..], commit) {
                ([], Some(_)) => "No commit of upstream says that it fixes this one.".into(),
                ([], None) => "The tree has every tagged fix of its commits.".into(),
                (fixes, _) => Vec::from_iter(fixes.iter().map(row)).join("\n"),
            }
        })
    }
}
