//! The upstream commits that a tree's maintainer has decided not to take.

use std::{fs, path::PathBuf};

use abaci_actors::convert::{commit_id, hash};
use abaci_events::CommitId;
use abaci_git::{Hash, Store};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    input,
};

const MAX_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declined {
    pub commit: CommitId,
    pub reason: String,
    /// The name of the tree's branch, without that of any remote. A tag or a hash has none.
    branch: Option<String>,
    /// The tree's first commit. It tells apart two projects whose branches have the same name.
    root: CommitId,
    /// The tree's tip when the commit was declined.
    tip: CommitId,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Contents {
    declined: Vec<Declined>,
}

/// The file of declined commits, as one tree sees it.
pub struct DeclinedFile {
    path: PathBuf,
    /// The tree as the user named it.
    revision: String,
    branch: Option<String>,
    tip: Hash,
    /// The entries that are about this tree.
    pub own: Vec<Declined>,
    others: Vec<Declined>,
}

impl DeclinedFile {
    /// An entry is about the tree if it has the same branch, so that it survives a rebase. If either
    /// has no branch, the tree must descend from the entry's tip.
    pub(super) fn read(path: PathBuf, store: &Store, revision: &str) -> Result<Self> {
        let text = if path.exists() { input::text(&path, MAX_BYTES)? } else { Vec::new() };
        let contents: Contents =
            toml::from_str(&String::from_utf8_lossy(&text)).map_err(|error| {
                Error::failed(
                    format!("{}: {error}", path.display()),
                    "correct the file; docs/backporting.md has its format",
                )
            })?;
        let (tip, branch) = (store.commit(revision)?, store.branch_name(revision)?);
        let mut file = Self {
            path,
            revision: revision.into(),
            branch,
            tip,
            own: Vec::new(),
            others: Vec::new(),
        };
        let mut ancestors = std::collections::BTreeMap::new();
        for entry in contents.declined {
            let ancestor = match (&entry.branch, &file.branch) {
                (Some(theirs), Some(own)) => (theirs == own).then_some(&entry.root),
                _ => Some(&entry.tip),
            };
            if let Some(ancestor) = ancestor.filter(|it| !ancestors.contains_key(*it)) {
                let commit = hash(ancestor)?;
                ancestors.insert(ancestor.clone(), store.merge_base(commit, tip)? == Some(commit));
            }
            let is_own = ancestor.is_some_and(|it| ancestors[it]);
            if is_own { &mut file.own } else { &mut file.others }.push(entry);
        }
        Ok(file)
    }

    pub fn commits(&self) -> Result<Vec<Hash>> {
        self.own.iter().map(|it| Ok(hash(&it.commit)?)).collect()
    }

    pub fn reason_for(&self, commit: Hash) -> Option<&str> {
        let name = commit.to_string();
        self.own.iter().find(|it| it.commit.as_str() == name).map(|it| it.reason.as_str())
    }

    /// Declines `commits`, or takes that back if there is no `reason`. The file is read again under
    /// a lock, so two people can decline at once.
    pub fn update(self, store: &Store, commits: &[CommitId], reason: Option<&str>) -> Result<Self> {
        let unwritable = |error| abaci_process::Error::file(&self.path)(error);
        let path = fs::canonicalize(&self.path).unwrap_or(self.path.clone());
        let _lock = abaci_git::lock(&path.with_added_extension("lock"), &store.cancel)?;
        let mut file = Self::read(path.clone(), store, &self.revision)?;
        file.own.retain(|it| !commits.contains(&it.commit));
        if let Some(reason) = reason {
            let (root, tip) = (commit_id(store.root_of(file.tip)?)?, commit_id(file.tip)?);
            for commit in commits.iter().cloned() {
                let (reason, branch, root, tip) =
                    (reason.into(), file.branch.clone(), root.clone(), tip.clone());
                file.own.push(Declined { commit, reason, branch, root, tip });
            }
        }
        let contents = Contents { declined: [&file.others[..], &file.own].concat() };
        let text =
            toml::to_string(&contents).map_err(|error| unwritable(std::io::Error::other(error)))?;
        let next = path.with_added_extension("new");
        fs::write(&next, text).and_then(|()| fs::rename(&next, &path)).map_err(unwritable)?;
        Ok(file)
    }
}
