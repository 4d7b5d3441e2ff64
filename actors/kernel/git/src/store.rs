//! One bare repository that holds every commit this worker has fetched. A user's own repository is
//! only ever read.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use abaci_process::{Cancel, Error, Output, Result, run};

use crate::snapshot::is_plain_tree;

/// A commit's or tree's full hash.
pub type Hash = git2::Oid;

pub struct Store {
    pub(crate) path: PathBuf,
    pub cancel: Cancel,
    /// Where what is derived from it is kept.
    pub cache: PathBuf,
    /// Whether it is a user's own repository, opened in place.
    is_users: bool,
}

/// Refuses a repository's location if git could take it for an option, or if it holds a secret.
pub fn check_location(repo: &str) -> Result<()> {
    if repo.is_empty() || repo.starts_with('-') || repo.contains(char::is_control) {
        return Err(Error::new(format!("{repo:?} is not a repository"), "give a path or a URL"));
    }
    let Some((scheme, rest)) = repo.split_once("://") else { return Ok(()) };
    let user = rest.split('/').next().and_then(|host| host.rsplit_once('@'));
    let has_secret = |(user, _): (&str, &str)| user.contains(':') || scheme.starts_with("http");
    // A query in a repository's URL is only ever a token.
    if user.is_some_and(has_secret)
        || rest.split_once('?').is_some_and(|(_, query)| query.contains('='))
    {
        return Err(Error::new(
            "the repository's URL holds credentials, which would stay in the log for good",
            "leave them out, and use a git credential helper or an SSH key",
        ));
    }
    Ok(())
}

/// Takes the lock on `path`, waiting for whoever has it.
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

/// Forty hex digits that name something in the cache.
pub fn digest(bytes: &[u8]) -> String {
    Hash::hash_object(git2::ObjectType::Blob, bytes).map(|it| it.to_string()).unwrap_or_default()
}

/// Git with the user's configuration, which reaching their repositories may need.
pub(crate) fn users_git() -> Command {
    let mut git = Command::new("git");
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
        git.env_remove(name);
    }
    // There is no terminal to ask on: a prompt from outside its foreground group would stop for ever.
    git.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS_REQUIRE", "force");
    git.env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
    git.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    git.args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300"]);
    git
}

/// The files that differ between two revisions of a user's checkout, and that the second has.
pub fn changed_in(checkout: &Path, old: &str, new: &str, cancel: &Cancel) -> Result<Vec<String>> {
    let real = fs::canonicalize(checkout).map_err(Error::file(checkout))?;
    let mut git = users_git();
    git.current_dir(&real).env("GIT_CEILING_DIRECTORIES", real.parent().unwrap_or(&real));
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
        let cause = format!(
            "cannot compare {old} with {new} in {}: {}",
            checkout.display(),
            output.complaint()
        );
        return Err(Error::new(cause, "give a git checkout that has both revisions"));
    }
    Ok(output.text().split_terminator('\0').map(str::to_owned).collect())
}

impl Store {
    pub fn open(cache: &Path, cancel: &Cancel) -> Result<Self> {
        let store = Self {
            path: cache.join("store.git"),
            cancel: cancel.clone(),
            cache: cache.into(),
            is_users: false,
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

    /// Opens a user's repository in place, which saves copying its history. It is for the methods
    /// that only read: [`Self::commit`], [`Self::list`], [`Self::fixes`] and their like.
    pub fn reading(repo: &Path, cache: &Path, cancel: &Cancel) -> Result<Self> {
        let real = fs::canonicalize(repo).map_err(Error::file(repo))?;
        let mut git = users_git();
        git.arg("-C").arg(&real).env("GIT_CEILING_DIRECTORIES", real.parent().unwrap_or(&real));
        let found = run(git.args(["rev-parse", "--absolute-git-dir"]), b"", cancel)?;
        if !found.status.success() {
            let cause =
                format!("cannot read the repository {}: {}", repo.display(), found.complaint());
            return Err(Error::new(
                cause,
                "give the top directory of a git repository on this host",
            ));
        }
        let path = found.text().trim_end_matches('\n').into();
        Ok(Self { path, cancel: cancel.clone(), cache: cache.into(), is_users: true })
    }

    /// The commit that a revision of a repository that was opened in place names.
    pub fn commit(&self, revision: &str) -> Result<Hash> {
        let found = if revision.starts_with(['-', '^']) {
            None
        } else {
            self.resolve(self.git(), revision)?
        };
        found.ok_or_else(|| self.unknown_revision(&self.path.to_string_lossy(), revision))
    }

    /// Whether its history is cut off.
    pub fn is_shallow(&self) -> bool {
        self.common().join("shallow").exists()
    }

    /// The directory with its objects, which its linked work trees share.
    pub(crate) fn common(&self) -> PathBuf {
        let common = fs::read_to_string(self.path.join("commondir")).unwrap_or_default();
        fs::canonicalize(self.path.join(common.trim())).unwrap_or(self.path.clone())
    }

    /// Fetches a branch, tag or commit of `repo`, and says which commit it is.
    pub fn pin(&self, repo: &str, revision: &str) -> Result<Hash> {
        check_location(repo)?;
        if revision.is_empty() || revision.starts_with(['-', '+']) || revision.contains([':', '*'])
        {
            return Err(self.unknown_revision(repo, revision));
        }
        if is_plain_tree(repo) {
            return self.snapshot(repo, revision);
        }
        if Path::new(repo).is_dir() {
            let mut git = users_git();
            git.arg("-C").arg(repo);
            // A directory inside some repository is not that repository.
            let real = fs::canonicalize(repo).map_err(Error::file(Path::new(repo)))?;
            git.env("GIT_CEILING_DIRECTORIES", real.parent().unwrap_or(&real));
            let commit = self.resolve(git, revision)?;
            let commit = commit.ok_or_else(|| self.unknown_revision(repo, revision))?;
            self.ensure(repo, commit)?;
            return Ok(commit);
        }
        let _lock = self.lock()?;
        let is_hash = revision.len() >= 7 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
        let fetched = self.fetch(repo, &format!("+{revision}:refs/fetched/last"))?;
        let commit = if fetched.status.success() {
            self.resolve(self.git(), "refs/fetched/last")?
        } else if is_hash && self.fetch(repo, "+refs/heads/*:refs/searched/*")?.status.success() {
            self.resolve(self.git(), revision)?
        } else {
            None
        };
        let commit = commit.ok_or_else(|| self.unknown_revision(repo, revision))?;
        self.read(&["update-ref", &format!("refs/pins/{commit}"), &commit.to_string()])?;
        Ok(commit)
    }

    /// What `HEAD~3` or the like means, if `tip` is the head.
    pub fn behind(&self, tip: Hash, revision: &str) -> Result<Option<Hash>> {
        let Some(steps) = revision.strip_prefix("HEAD") else { return Ok(None) };
        self.resolve(self.git(), &format!("{tip}{steps}"))
    }

    /// Fetches `commit` from `repo` unless the store has it and all that is behind it.
    pub fn ensure(&self, repo: &str, commit: Hash) -> Result<()> {
        check_location(repo)?;
        // A fetch that was killed may leave a commit without its history, but leaves no ref to it.
        let name = commit.to_string();
        let unreachable = self.attempt(&["rev-list", "-1", &name, "--not", "--all"])?;
        if unreachable.status.success() && unreachable.stdout.is_empty() {
            return Ok(());
        }
        if is_plain_tree(repo) && self.snapshot(repo, "HEAD")? == commit {
            return Ok(());
        }
        let _lock = self.lock()?;
        let fetched = self.fetch(repo, &format!("+{commit}:refs/pins/{commit}"))?;
        if fetched.status.success() {
            return Ok(());
        }
        Err(Error::new(
            format!("cannot fetch {commit} from {repo}: {}", fetched.complaint()),
            "check that the repository can be reached from this host and still has the commit",
        ))
    }

    fn fetch(&self, repo: &str, refspec: &str) -> Result<Output> {
        self.sweep();
        let mut git = users_git();
        git.arg("--git-dir").arg(&self.path);
        git.args(["fetch", "--quiet", "--no-tags", "--update-shallow"]);
        git.args(refspec.contains('*').then_some("--prune"));
        run(git.args(["--no-recurse-submodules", "--", repo, refspec]), b"", &self.cancel)
    }

    /// Removes what a killed fetch left. The caller has the lock, so none is running.
    fn sweep(&self) {
        for directory in ["", "refs/pins", "refs/fetched", "objects/pack"] {
            for file in fs::read_dir(self.path.join(directory)).into_iter().flatten().flatten() {
                let name = file.file_name().to_string_lossy().into_owned();
                if name.ends_with(".lock") || name.starts_with("tmp_") {
                    let _ = fs::remove_file(file.path());
                }
            }
        }
    }

    fn resolve(&self, mut git: Command, revision: &str) -> Result<Option<Hash>> {
        git.args(["rev-parse", "--quiet", "--verify", &format!("{revision}^{{commit}}")]);
        Ok(run(&mut git, b"", &self.cancel)?.text().trim().parse().ok())
    }

    /// The name and commit of each of `repo`'s `--heads` or `--tags`.
    pub(crate) fn refs_of(&self, repo: &str, kind: &str) -> Result<Vec<(String, Hash)>> {
        if is_plain_tree(repo) {
            return Ok(Vec::new());
        }
        let listed = run(users_git().args(["ls-remote", kind, "--", repo]), b"", &self.cancel)?;
        if !listed.status.success() {
            return Err(Error::new(
                format!("cannot read the repository {repo}: {}", listed.complaint()),
                "check the path or URL, and that `git ls-remote` reaches it without a prompt",
            ));
        }
        let entry = |line: &str| {
            let (hash, name) = line.split_once('\t')?;
            Some((name.splitn(3, '/').nth(2)?.to_owned(), hash.parse().ok()?))
        };
        Ok(listed.text().lines().filter_map(entry).collect())
    }

    fn unknown_revision(&self, repo: &str, revision: &str) -> Error {
        let branches = match self.refs_of(repo, "--heads") {
            Ok(branches) => branches,
            Err(error) => return error,
        };
        let names: Vec<&str> = branches.iter().take(12).map(|(name, _)| name.as_str()).collect();
        let more = if branches.len() > names.len() { " and more" } else { "" };
        let cure = match names.is_empty() {
            true => "name a repository that has commits".to_owned(),
            false => format!("name one that exists; its branches are {}{more}", names.join(", ")),
        };
        Error::new(format!("{repo} has no branch, tag or commit {revision:?}"), cure)
    }

    pub(crate) fn lock(&self) -> Result<File> {
        lock(&self.path.with_extension("lock"), &self.cancel)
    }

    /// Git on the store, deaf to any configuration that would change its output.
    pub fn git(&self) -> Command {
        let mut git = users_git();
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        git.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_FLUSH", "0");
        git.arg("--git-dir").arg(&self.path).args(["-c", "core.quotePath=false"]);
        git
    }

    pub fn attempt(&self, arguments: &[&str]) -> Result<Output> {
        run(self.git().args(arguments), b"", &self.cancel)
    }

    pub fn read(&self, arguments: &[&str]) -> Result<String> {
        Ok(self.require(self.git().args(arguments))?.text())
    }

    pub fn require(&self, git: &mut Command) -> Result<Output> {
        let output = run(git, b"", &self.cancel)?;
        if output.status.success() { Ok(output) } else { Err(self.damaged(output.complaint())) }
    }

    pub fn objects(&self) -> Result<git2::Repository> {
        // A user's repository may have extensions that libgit2 refuses, and that its objects do not need.
        let objects_alone = || {
            let objects = git2::Odb::new()?;
            objects.add_disk_alternate(&self.common().join("objects").to_string_lossy())?;
            git2::Repository::from_odb(objects)
        };
        let opened =
            if self.is_users { objects_alone() } else { git2::Repository::open_bare(&self.path) };
        opened.map_err(|error| self.damaged(error.message()))
    }

    /// As [`Self::read`], with `commits` on standard input.
    pub(crate) fn read_each(&self, arguments: &[&str], commits: &[Hash]) -> Result<Vec<u8>> {
        let input = String::from_iter(commits.iter().map(|commit| format!("{commit}\n")));
        let output = run(self.git().args(arguments), input.as_bytes(), &self.cancel)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.damaged(output.complaint()))
        }
    }

    pub(crate) fn damaged(&self, complaint: &str) -> Error {
        Error::of_host(complaint).unwrap_or_else(|| {
            let cure = match self.is_users {
                true => format!("check {} with `git fsck`", self.path.display()),
                false => {
                    format!("delete {}, which is only a cache, and run again", self.path.display())
                }
            };
            Error::new(format!("git failed: {complaint}"), cure)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    #[test]
    fn revisions_are_pinned_from_paths_and_urls() {
        let sample = Sample::new();
        let first = sample.commit("first", &[("a", "1")]);
        sample.git(&["tag", "-a", "-m", "one", "v1"]);
        let second = sample.commit("second", &[("a", "2")]);
        for repo in [sample.repo(), format!("file://{}", sample.repo())] {
            let pin = |revision: &str| sample.store.pin(&repo, revision).unwrap();
            assert_eq!([pin("v1"), pin("main"), pin("HEAD")], [first, second, second]);
            assert_eq!(pin(&first.to_string()[..12]), first);
        }
    }

    #[test]
    fn a_wrong_name_is_answered_with_the_right_ones() {
        let sample = Sample::new();
        sample.commit("first", &[("dir/a", "1")]);
        for revision in ["mian", "--upload-pack=x", "main:refs/x"] {
            let error = sample.store.pin(&sample.repo(), revision).unwrap_err();
            assert!(error.cure.ends_with("its branches are main"), "{}", error.cure);
        }
        let error = sample.store.pin(&format!("{}/dir", sample.repo()), "main").unwrap_err();
        assert!(error.cause.starts_with("cannot read the repository"), "{error}");
    }

    #[test]
    fn locations_with_secrets_or_options_are_refused() {
        for bad in [
            "https://u:pw@example.org/k",
            "https://token@example.org/k",
            "https://example.org/k?token=pw",
            "--x",
            "",
        ] {
            assert!(!check_location(bad).unwrap_err().cause.contains("pw"));
        }
        for good in ["ssh://git@example.org/k", "git@example.org:k", "https://example.org/a@b"] {
            assert!(check_location(good).is_ok());
        }
    }
}
