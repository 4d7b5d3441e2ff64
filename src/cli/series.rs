//! The flags of `run` that name a patch series, and how the series is read from the user's files.

use std::path::{Path, PathBuf};

use abaci_events::Series;
use abaci_git::{Hash, Store};
use abaci_process::Cancel;
use abaci_rules::intent::sentence::SeriesWords;

use crate::{
    error::{Error, Result},
    input,
    request_checks::MAX_SERIES_BYTES,
};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Testing a patch series")]
pub struct SeriesFlags {
    /// A commit, a range such as origin/main..HEAD, mailboxes, a directory of patches, or - for standard input
    #[arg(long, value_name = "COMMITS|FILE", num_args = 1.., group = "changes")]
    series: Vec<String>,
    /// Test the changes in the checkout that are not committed
    #[arg(long, group = "changes")]
    uncommitted: bool,
    /// Put the verdict on this pull request of the tree's forge
    #[arg(long, value_name = "NUMBER")]
    pub pull_request: Option<u64>,
}

/// A series as the user has named it.
pub enum Given {
    Mailbox(Vec<u8>),
    /// The last `count` commits of `tip`, or else of the revision that the request names.
    Last {
        count: u32,
        tip: Option<String>,
    },
    Range {
        base: String,
        tip: String,
    },
    Uncommitted,
}

impl SeriesFlags {
    pub fn are_given(&self) -> bool {
        !self.series.is_empty() || self.uncommitted
    }

    /// The flags override `said`, which is what the sentence has.
    pub fn given(&self, said: Option<SeriesWords>) -> Result<Option<Given>> {
        let is_file = |it: &String| it == "-" || Path::new(it).exists();
        Ok(match (&self.series[..], said) {
            ([], _) if self.uncommitted => Some(Given::Uncommitted),
            ([], Some(SeriesWords::Uncommitted)) => Some(Given::Uncommitted),
            ([], Some(SeriesWords::LastCommits { count, .. })) => {
                Some(Given::Last { count, tip: None })
            }
            ([], _) => None,
            ([only], _) if !is_file(only) && !is_named_like_mail(Path::new(only)) => {
                Some(commits(only))
            }
            (files, _) => Some(Given::Mailbox(mailbox(files)?)),
        })
    }
}

fn is_named_like_mail(path: &Path) -> bool {
    let endings = ["patch", "diff", "mbx", "mbox", "eml", "gz"];
    path.extension().is_some_and(|it| endings.iter().any(|ending| it == *ending))
}

fn commits(named: &str) -> Given {
    let or_head = |end: &str| if end.is_empty() { "HEAD" } else { end }.to_owned();
    match named.split_once("...").or(named.split_once("..")) {
        Some((base, tip)) => Given::Range { base: or_head(base), tip: or_head(tip) },
        None => Given::Last { count: 1, tip: Some(named.into()) },
    }
}

fn mailbox(named: &[String]) -> Result<Vec<u8>> {
    let mut mailbox = Vec::new();
    for path in named.iter().map(Path::new) {
        let mut files = vec![path.to_owned()];
        if path.is_dir() {
            let entries = path.read_dir().map_err(input::unreadable(path))?.flatten();
            files = entries.map(|it| it.path()).filter(|it| is_named_like_mail(it)).collect();
            files.sort();
        }
        for file in files {
            input::append_mails(&mut mailbox, &input::text(&file, MAX_SERIES_BYTES as u64)?);
            if mailbox.len() > MAX_SERIES_BYTES {
                let cause = format!("the series is larger than {} MB", MAX_SERIES_BYTES >> 20);
                return Err(Error::failed(cause, "check that these are the right files"));
            }
        }
    }
    Ok(mailbox)
}

/// A series in the form that a request takes.
pub enum Prepared {
    Commits { base: String },
    Mailbox(Vec<u8>),
    Uncommitted(Vec<u8>),
}

impl Given {
    /// Also returns the revision to test or to patch, if that is not `revision`. Names in a checkout
    /// become hashes, so that an interrupted task is not resumed for a branch that has moved.
    pub fn prepare(
        self,
        checkout: Option<&Checkout>,
        revision: Option<&str>,
        is_for_server: bool,
    ) -> Result<(Prepared, Option<String>)> {
        let [base, tip] = match (self, checkout) {
            (Self::Mailbox(mails), _) => return Ok((Prepared::Mailbox(mails), None)),
            (Self::Uncommitted, checkout) => {
                let (head, diff) = checkout.ok_or_else(no_checkout)?.uncommitted()?;
                return Ok((Prepared::Uncommitted(diff), Some(head.to_string())));
            }
            (_, None) if is_for_server => return Err(no_checkout()),
            (Self::Last { count, tip }, None) => {
                return Ok((Prepared::Commits { base: format!("HEAD~{count}") }, tip));
            }
            (Self::Range { base, tip }, None) => {
                return Ok((Prepared::Commits { base }, Some(tip)));
            }
            (Self::Last { count, tip }, Some(checkout)) => {
                let tip = tip.as_deref().or(revision).unwrap_or("HEAD");
                checkout.range(&format!("{tip}~{count}"), tip)?
            }
            (Self::Range { base, tip }, Some(checkout)) => checkout.range(&base, &tip)?,
        };
        Ok(match checkout.filter(|_| is_for_server) {
            Some(it) => (Prepared::Mailbox(it.mails([base, tip])?), Some(base.to_string())),
            None => (Prepared::Commits { base: base.to_string() }, Some(tip.to_string())),
        })
    }
}

/// A user's own git checkout, which is only read.
pub struct Checkout {
    pub path: PathBuf,
    store: Store,
}

impl Checkout {
    /// The checkout at `repo`, if that is a git repository on this host.
    pub fn at(repo: &Path, cache: &Path) -> Option<Self> {
        let store = Store::open_in_place(repo, cache, &Cancel::default()).ok()?;
        Some(Self { path: repo.into(), store })
    }

    /// The checkout that the current directory is in.
    pub fn current(cache: &Path) -> Result<Option<Self>> {
        Ok(abaci_git::current_checkout(&Cancel::default())?.and_then(|it| Self::at(&it, cache)))
    }

    /// The commit where `tip` leaves the history of `base`, and `tip` itself.
    fn range(&self, base: &str, tip: &str) -> Result<[Hash; 2]> {
        let (tip, other) = (self.store.commit(tip)?, self.store.commit(base)?);
        Ok([self.store.commits_since(other, tip, Series::MAX_PATCHES)?.0, tip])
    }

    /// The commits of a range as mails, for a server that cannot read this checkout.
    fn mails(&self, [base, tip]: [Hash; 2]) -> Result<Vec<u8>> {
        if !self.store.read(&["rev-list", "--merges", &format!("{base}..{tip}")])?.is_empty() {
            let cause = "the range has a merge, which cannot be sent to a server as a patch";
            return Err(Error::failed(cause, "rebase the series, or test it without --server"));
        }
        // The checkout's own settings could change how git writes mails.
        Ok(self.store.scratch()?.mails(base, tip)?)
    }

    /// The commit that is checked out, and the changes to it.
    fn uncommitted(&self) -> Result<(Hash, Vec<u8>)> {
        let (head, diff) =
            (self.store.commit("HEAD")?, self.store.uncommitted_changes(&self.path)?);
        let (cause, cure) = match diff.len() {
            0 => ("has no uncommitted changes".into(), "name a commit or a range with --series"),
            size if size > MAX_SERIES_BYTES => (
                format!("has more than {} MB of uncommitted changes", MAX_SERIES_BYTES >> 20),
                "commit the changes, and name the commit with --series",
            ),
            _ => return Ok((head, diff)),
        };
        Err(Error::failed(format!("{} {cause}", self.path.display()), cure))
    }
}

fn no_checkout() -> Error {
    let cure =
        "run the command in the checkout that has them; without --server, --repo may name it";
    Error::usage("these changes must be read from a git checkout", cure)
}
