//! The store: one bare repository that holds every commit that this worker has fetched. A user's
//! own repository is never modified.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use abaci_messages::{Text, message};
use abaci_process::{Cancel, Error, Output, Result, run};

use tempfile::TempDir;

use crate::{fetch::promisor, snapshot::is_plain_tree};

/// A commit's or tree's full hash.
pub type Hash = git2::Oid;

pub struct Store {
    pub(crate) path: PathBuf,
    pub cancel: Cancel,
    /// The cache directory, which holds data derived from the repository, such as the commit index.
    pub cache: PathBuf,
    /// Whether `path` is a user's own repository, opened in place.
    is_in_place: bool,
    /// For a scratch store, its directory and the repository that it borrows its history from.
    borrowed: Option<(TempDir, PathBuf)>,
}

/// Rejects a repository path or URL that git could mistake for an option, or that holds a secret.
pub fn check_location(repo: &str) -> Result<()> {
    if repo.is_empty() || repo.starts_with('-') || repo.contains(char::is_control) {
        return Err(Error::new(
            message!(git_invalid_location, repo = format!("{repo:?}")),
            message!(git_invalid_location_cure),
        ));
    }
    let Some((scheme, rest)) = repo.split_once("://") else { return Ok(()) };
    let user = rest.split('/').next().and_then(|host| host.rsplit_once('@'));
    let has_secret = |(user, _): (&str, &str)| user.contains(':') || scheme.starts_with("http");
    // A query string in a repository URL is only ever used to pass an access token.
    if user.is_some_and(has_secret)
        || rest.split_once('?').is_some_and(|(_, query)| query.contains('='))
    {
        return Err(Error::new(
            message!(git_url_has_credentials),
            message!(git_url_has_credentials_cure),
        ));
    }
    Ok(())
}

/// Takes an exclusive lock on the file `path`, waiting until any other holder releases it.
pub fn lock(path: &Path, cancel: &Cancel) -> Result<File> {
    let file = File::create(path).map_err(Error::file(path))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(fs::TryLockError::WouldBlock) => cancel.check()?,
            Err(fs::TryLockError::Error(error)) => return Err(Error::file(path)(error)),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Hashes `bytes` to 40 hex digits, for use as a name in the cache.
pub fn digest(bytes: &[u8]) -> String {
    Hash::hash_object(git2::ObjectType::Blob, bytes).map(|it| it.to_string()).unwrap_or_default()
}

/// A git command that keeps the user's configuration, which may be needed to reach their remotes.
pub(crate) fn git_with_user_config() -> Command {
    let mut git = Command::new("git");
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
        git.env_remove(name);
    }
    // Never prompt. git runs outside the terminal's foreground process group, so a prompt would
    // suspend it for ever.
    git.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS_REQUIRE", "force");
    git.env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
    git.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    git.args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300"]);
    git
}

/// A git command in a user's own repository. It does not search parent directories, because a
/// subdirectory of a repository must not be taken for that repository.
pub(crate) fn git_in(repo: &Path) -> Result<Command> {
    let real = fs::canonicalize(repo).map_err(Error::file(repo))?;
    let mut git = git_with_user_config();
    git.arg("-C").arg(&real).env("GIT_CEILING_DIRECTORIES", real.parent().unwrap_or(&real));
    Ok(git)
}

/// The files that are added or modified between two revisions of a user's checkout.
pub fn changed_in(checkout: &Path, old: &str, new: &str, cancel: &Cancel) -> Result<Vec<String>> {
    let mut git = git_in(checkout)?;
    git.args([
        "diff-tree",
        "-r",
        "-z",
        "--name-only",
        "--diff-filter=d",
        "--end-of-options",
        old,
        new,
        "--",
    ]);
    let output = run(&mut git, b"", cancel)?;
    if !output.status.success() {
        let cause =
            message!(git_cannot_compare, old, new, checkout, reason = output.failure_reason());
        return Err(Error::new(cause, message!(git_cannot_compare_cure)));
    }
    Ok(output.text().split_terminator('\0').map(str::to_owned).collect())
}

impl Store {
    pub fn open(cache: &Path, cancel: &Cancel) -> Result<Self> {
        let store = Self {
            path: cache.join("store.git"),
            cancel: cancel.clone(),
            cache: cache.into(),
            is_in_place: false,
            borrowed: None,
        };
        let ready = store.path.join("ready");
        if !ready.exists() {
            fs::create_dir_all(cache).map_err(Error::file(cache))?;
            let _lock = store.lock()?;
            store.read(&["init", "--quiet", "--bare", "--template="])?;
            fs::write(&ready, "").map_err(Error::file(&ready))?;
        }
        Ok(store)
    }

    /// Opens a user's repository in place, which avoids copying its history. Call only read-only
    /// methods on the result, such as [`Self::commit`], [`Self::list`] and [`Self::fixes`].
    pub fn open_in_place(repo: &Path, cache: &Path, cancel: &Cancel) -> Result<Self> {
        let found = run(git_in(repo)?.args(["rev-parse", "--absolute-git-dir"]), b"", cancel)?;
        if !found.status.success() {
            let cause = message!(git_cannot_read_repository, repo, reason = found.failure_reason());
            return Err(Error::new(cause, message!(git_give_top_directory)));
        }
        let path = found.text().trim_end_matches('\n').into();
        Ok(Self {
            path,
            cancel: cancel.clone(),
            cache: cache.into(),
            is_in_place: true,
            borrowed: None,
        })
    }

    /// A temporary store with the same history and tags. New objects go there, so that a repository
    /// that was opened in place is not modified.
    pub fn scratch(&self) -> Result<Self> {
        let directory = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let (path, own) = (directory.path().to_owned(), self.common_dir());
        let (cancel, cache, borrowed) =
            (self.cancel.clone(), self.cache.clone(), Some((directory, own.clone())));
        let store = Self { path, cancel, cache, is_in_place: false, borrowed };
        store.read(&["init", "--quiet", "--bare", "--template="])?;
        let tags =
            self.read(&["for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"])?;
        let shallow = fs::read(own.join("shallow")).ok().map(|it| ("shallow", it));
        let objects = own.join("objects").into_os_string().into_encoded_bytes();
        for (name, bytes) in [("objects/info/alternates", objects), ("packed-refs", tags.into())]
            .into_iter()
            .chain(shallow)
        {
            fs::write(store.path.join(name), bytes).map_err(Error::file(&store.path))?;
        }
        Ok(store)
    }

    /// Whether the repository is a partial clone, which lacks some of its files.
    pub fn is_partial(&self) -> Result<bool> {
        Ok(promisor(&self.path, &self.cancel)?.is_some())
    }

    /// The repository whose history this store has.
    pub(crate) fn history_dir(&self) -> PathBuf {
        self.borrowed.as_ref().map_or_else(|| self.common_dir(), |it| it.1.clone())
    }

    /// Resolves a revision to a commit, in a repository that was opened in place.
    pub fn commit(&self, revision: &str) -> Result<Hash> {
        let found = if revision.starts_with(['-', '^']) {
            None
        } else {
            self.resolve(self.git(), revision)?
        };
        found.ok_or_else(|| self.unknown_revision(&self.path.to_string_lossy(), revision))
    }

    /// Whether the repository is a shallow clone.
    pub fn is_shallow(&self) -> bool {
        self.common_dir().join("shallow").exists()
    }

    /// git's common directory, which holds the objects and is shared by linked work trees.
    pub(crate) fn common_dir(&self) -> PathBuf {
        let common_dir = fs::read_to_string(self.path.join("commondir")).unwrap_or_default();
        fs::canonicalize(self.path.join(common_dir.trim())).unwrap_or(self.path.clone())
    }

    /// Resolves a revision such as `HEAD~3`, with `tip` as `HEAD`. Returns `None` if the revision
    /// does not start with `HEAD`, or names no commit.
    pub fn resolve_relative(&self, tip: Hash, revision: &str) -> Result<Option<Hash>> {
        let Some(steps) = revision.strip_prefix("HEAD") else { return Ok(None) };
        self.resolve(self.git(), &format!("{tip}{steps}"))
    }

    pub(crate) fn resolve(&self, mut git: Command, revision: &str) -> Result<Option<Hash>> {
        git.args(["rev-parse", "--quiet", "--verify", &format!("{revision}^{{commit}}")]);
        Ok(run(&mut git, b"", &self.cancel)?.text().trim().parse().ok())
    }

    /// Lists the name and hash of each ref of `repo`. `kind` is `--heads` or `--tags`.
    pub(crate) fn refs_of(&self, repo: &str, kind: &str) -> Result<Vec<(String, Hash)>> {
        if is_plain_tree(repo) {
            return Ok(Vec::new());
        }
        let listed =
            run(git_with_user_config().args(["ls-remote", kind, "--", repo]), b"", &self.cancel)?;
        if !listed.status.success() {
            return Err(Error::new(
                message!(git_cannot_read_repository, repo, reason = listed.failure_reason()),
                message!(git_check_remote),
            ));
        }
        let entry = |line: &str| {
            let (hash, name) = line.split_once('\t')?;
            Some((name.splitn(3, '/').nth(2)?.to_owned(), hash.parse().ok()?))
        };
        Ok(listed.text().lines().filter_map(entry).collect())
    }

    pub(crate) fn unknown_revision(&self, repo: &str, revision: &str) -> Error {
        let branches = match self.refs_of(repo, "--heads") {
            Ok(branches) => branches,
            Err(error) => return error,
        };
        let names: Vec<&str> = branches.iter().take(12).map(|(name, _)| name.as_str()).collect();
        let cure = if names.is_empty() {
            message!(git_name_repository_with_commits)
        } else if branches.len() > names.len() {
            message!(git_name_existing_branch_and_more, branches = names)
        } else {
            message!(git_name_existing_branch, branches = names)
        };
        Error::new(message!(git_unknown_revision, repo, revision = format!("{revision:?}")), cure)
    }

    pub(crate) fn lock(&self) -> Result<File> {
        lock(&self.path.with_extension("lock"), &self.cancel)
    }

    /// A git command on the store. It ignores user and system configuration, which could change its
    /// output.
    pub fn git(&self) -> Command {
        let mut git = git_with_user_config();
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        git.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_FLUSH", "0");
        git.arg("--git-dir").arg(&self.path).args(["-c", "core.quotePath=false"]);
        git
    }

    /// Runs git on the store. A non-zero exit status is not an error.
    pub fn try_run(&self, arguments: &[&str]) -> Result<Output> {
        run(self.git().args(arguments), b"", &self.cancel)
    }

    /// Runs git on the store and returns its standard output. A non-zero exit status is an error.
    pub fn read(&self, arguments: &[&str]) -> Result<String> {
        Ok(self.run_checked(self.git().args(arguments))?.text())
    }

    /// Runs a git command. A non-zero exit status is an error.
    pub fn run_checked(&self, git: &mut Command) -> Result<Output> {
        let output = run(git, b"", &self.cancel)?;
        if output.status.success() {
            Ok(output)
        } else {
            Err(self.git_failed(output.failure_reason()))
        }
    }

    /// Opens the repository with libgit2.
    pub fn objects(&self) -> Result<git2::Repository> {
        // git does not hash an object again each time that it reads it, and that would double the cost.
        git2::opts::strict_hash_verification(false);
        // A user's repository may use extensions that libgit2 rejects. Reading objects does not
        // need them, so open only the object database.
        let objects_alone = || {
            let objects = git2::Odb::new()?;
            objects.add_disk_alternate(&self.common_dir().join("objects").to_string_lossy())?;
            git2::Repository::from_odb(objects)
        };
        let opened = if self.is_in_place {
            objects_alone()
        } else {
            git2::Repository::open_bare(&self.path)
        };
        opened.map_err(|error| self.damaged(error.message()))
    }

    /// Like [`Self::read`], but passes `commits` on standard input and returns bytes.
    pub(crate) fn read_with_stdin(&self, arguments: &[&str], commits: &[Hash]) -> Result<Vec<u8>> {
        let input = String::from_iter(commits.iter().map(|commit| format!("{commit}\n")));
        let output = run(self.git().args(arguments), input.as_bytes(), &self.cancel)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.git_failed(output.failure_reason()))
        }
    }

    /// The error for a git operation that should not fail. `reason` is what git or libgit2 said.
    pub(crate) fn damaged(&self, reason: &str) -> Error {
        Error::from_tool_output(reason).unwrap_or_else(|| self.git_failed(Text::verbatim(reason)))
    }

    pub(crate) fn git_failed(&self, reason: Text) -> Error {
        let cure = match self.is_in_place {
            true => message!(git_run_fsck, path = self.path),
            false => message!(git_delete_store, path = self.path),
        };
        Error::new(message!(git_failed, reason), cure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locations_with_secrets_or_options_are_refused() {
        for bad in [
            "https://u:pw@example.org/k",
            "https://token@example.org/k",
            "https://example.org/k?token=pw",
            "--x",
            "",
        ] {
            assert!(!check_location(bad).unwrap_err().cause.to_string().contains("pw"));
        }
        for good in ["ssh://git@example.org/k", "git@example.org:k", "https://example.org/a@b"] {
            assert!(check_location(good).is_ok());
        }
    }
}
