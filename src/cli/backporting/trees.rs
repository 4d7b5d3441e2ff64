//! Opens a maintainer's tree and its upstream.

use std::path::PathBuf;

use abaci_events::RemoteRevision;
use abaci_git::{Comparison, FetchProgress, Fetcher, Hash, Store};
use abaci_process::Cancel;

use super::declined::DeclinedFile;
use crate::{cli::home::Home, error::Result, input, output};

#[derive(clap::Args)]
pub struct TreeFlags {
    /// A repository on this host
    #[arg(long, value_name = "DIR")]
    pub repo: PathBuf,
    /// The tree that is asked about
    #[arg(long, value_name = "REF", default_value = "HEAD")]
    branch: String,
    /// Where declined commits are remembered [default: declined.toml in the home]
    #[arg(long, value_name = "FILE")]
    declined_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Trees {
    #[command(flatten)]
    pub tree: TreeFlags,
    /// Upstream: a branch, tag or commit of the repository, or URL#REF
    #[arg(long, value_name = "REF")]
    upstream: String,
    /// The upstream commit that an imported tree was made from [default: found from the content]
    #[arg(long, value_name = "REF")]
    base: Option<String>,
}

pub struct OpenTrees {
    /// It holds both the tree and upstream.
    pub store: Store,
    pub comparison: Comparison,
    pub declined: DeclinedFile,
    /// If `store` is the cache's and not the user's repository: that repository, and upstream's.
    fetched_from: Option<[String; 2]>,
}

impl TreeFlags {
    /// Opens the repository in place, and returns it with the tree's tip.
    pub fn open(&self, home: &Home) -> Result<(Store, Hash, DeclinedFile)> {
        let store = Store::open_in_place(&self.repo, &home.cache, &Cancel::default())?;
        let tip = store.commit(&self.branch)?;
        let path = self.declined_file.clone().unwrap_or(home.root.join("declined.toml"));
        let declined = DeclinedFile::read(path, &store, &self.branch)?;
        Ok((store, tip, declined))
    }

    /// The repository as the settings name it.
    pub fn location(&self) -> Result<String> {
        input::location(&self.repo.to_string_lossy())
    }
}

impl Trees {
    pub fn open(&self, home: &Home) -> Result<OpenTrees> {
        let (own, tip, declined) = self.tree.open(home)?;
        if own.is_shallow() {
            output::note(
                "warning: the repository is shallow, so fixes of its older commits may be missed; `git fetch --unshallow` fixes that",
            );
        }
        let repo = self.tree.location()?;
        let remote = match own.commit(&self.upstream) {
            Err(error) if !self.upstream.contains(['#', ':']) => return Err(error.into()),
            Err(_) => {
                let upstream = Some(self.upstream.clone());
                input::TreeFlags { repo: Some(repo.clone()), upstream, config: None }.upstream()?
            }
            Ok(_) if own.is_partial()? => {
                Some(RemoteRevision { repo: repo.clone(), revision: Some(self.upstream.clone()) })
            }
            Ok(_) => None,
        };
        home.create()?;
        let comparison = Comparison::of(tip, tip);
        let mut trees = OpenTrees { store: own, comparison, declined, fetched_from: None };
        trees.comparison.upstream = match remote {
            None => trees.store.commit(&self.upstream)?,
            Some(remote) => {
                trees.store = Store::open(&home.cache, &Cancel::default())?;
                fetcher(&trees.store).ensure_history(&repo, tip)?;
                let revision = remote.revision.as_deref().unwrap_or("HEAD");
                let upstream = fetcher(&trees.store).pin(&remote.repo, revision)?;
                trees.fetched_from = Some([repo, remote.repo]);
                upstream
            }
        };
        trees.comparison.base = self.base.as_deref().map(|it| trees.commit(it)).transpose()?;
        Ok(trees)
    }
}

impl OpenTrees {
    /// Resolves a revision of either side.
    pub fn commit(&self, revision: &str) -> Result<Hash> {
        let Some([own, upstream]) = &self.fetched_from else {
            return Ok(self.store.commit(revision)?);
        };
        let is_hash = revision.len() >= 7 && revision.bytes().all(|it| it.is_ascii_hexdigit());
        if is_hash && let Some(commit) = self.store.resolve_prefix(revision.as_bytes())? {
            return Ok(commit);
        }
        let fetcher = fetcher(&self.store);
        Ok(fetcher.pin(own, revision).or_else(|_| fetcher.pin(upstream, revision))?)
    }
}

fn fetcher(store: &Store) -> Fetcher<'_> {
    fn report(FetchProgress { percent, attempt }: FetchProgress) {
        output::note(&crate::render::fetch_progress(percent, attempt));
    }
    Fetcher { store, report: &report }
}
