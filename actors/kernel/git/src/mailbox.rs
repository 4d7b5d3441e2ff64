//! Creates commits from patch mails or from new file contents, and pushes them to a remote.
//!
//! The same input always gives the same commit hash, so its kernel is built only once.

use std::path::Path;

use abaci_messages::{Text, message};
use abaci_process::{Error, Result, run};
use git2::{FileFavor, MergeOptions, Signature, Time};

use crate::{ChangeError, Hash, Mail, Store, store::git_with_user_config};

const MAX_SERIES_LEN: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    pub name: String,
    pub address: String,
    /// The author date: Unix time, and the time zone's offset in minutes. If it is `None`, the
    /// parent commit's time is used.
    pub(crate) time: Option<(i64, i32)>,
}

impl Default for Author {
    fn default() -> Self {
        Self { name: "ABACI".into(), address: "abaci@localhost".into(), time: None }
    }
}

impl Author {
    /// Parses `Name <address>`.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, address) = text.trim().strip_suffix('>')?.split_once('<')?;
        let is_plain = |it: &&str| {
            !it.is_empty() && !it.contains(|c: char| c.is_control() || "<>".contains(c))
        };
        let [name, address] = [name, address].map(|it| Some(it.trim()).filter(is_plain));
        Some(Self { name: name?.into(), address: address?.into(), time: None })
    }
}

/// The outer error is a fault of the host or the store. The inner one is a problem with the change.
pub(crate) type ChangeResult<T> = Result<std::result::Result<T, ChangeError>>;

impl Store {
    pub(crate) fn check_git2<T>(&self, made: std::result::Result<T, git2::Error>) -> Result<T> {
        made.map_err(|error| self.damaged(error.message()))
    }

    pub fn author(&self, commit: Hash) -> Result<Author> {
        let repo = self.objects()?;
        let author = self.check_git2(repo.find_commit(commit))?.author().to_owned();
        let [name, address] = [author.name_bytes(), author.email_bytes()]
            .map(|it| String::from_utf8_lossy(it).into_owned());
        Ok(Author {
            name,
            address,
            time: Some((author.when().seconds(), author.when().offset_minutes())),
        })
    }

    fn create_commit(
        &self,
        tree: Hash,
        parent: Hash,
        author: &Author,
        message: &str,
    ) -> Result<Hash> {
        let repo = self.objects()?;
        self.check_git2((|| {
            let (parent, ours) = (repo.find_commit(parent)?, Author::default());
            let time =
                author.time.map_or(parent.time(), |(seconds, zone)| Time::new(seconds, zone));
            let committer = Signature::new(&ours.name, &ours.address, &parent.time())?;
            let author =
                Signature::new(&author.name, &author.address, &time).unwrap_or(committer.clone());
            repo.commit(
                None,
                &author,
                &committer,
                &message.replace('\0', ""),
                &repo.find_tree(tree)?,
                &[&parent],
            )
        })())
    }

    /// Applies `text` on top of `onto`, as `git am` does. A plain diff is accepted too, and gets
    /// `name` as its subject. Returns the last commit, and the series as `git format-patch` writes
    /// it.
    pub fn am(&self, text: &[u8], name: &str, onto: Hash) -> ChangeResult<(Hash, Vec<u8>)> {
        let refuse =
            |reason: Text| Ok(Err(ChangeError(message!(git_patch_does_not_apply, reason))));
        let mut mails = match self.read_mails(text, MAX_SERIES_LEN)? {
            Ok(mails) => mails,
            Err(ChangeError(reason)) => return refuse(reason),
        };
        mails.retain(Mail::has_diff);
        let last = match self.apply_mails(&mails, name, onto)? {
            Ok(last) => last,
            Err((_, reason)) => return refuse(reason),
        };
        if self
            .try_run(&["diff-tree", "-r", "--quiet", &onto.to_string(), &last.to_string()])?
            .status
            .success()
        {
            return refuse(if last == onto {
                message!(git_patch_has_no_diff)
            } else {
                message!(git_patch_changes_nothing)
            });
        }
        Ok(Ok((last, self.mails(onto, last)?)))
    }

    /// Makes a commit of each mail, and returns the last. The inner error has the index of the mail
    /// that does not apply, and the reason. A mail without a subject gets `name`.
    pub fn apply_mails(
        &self,
        mails: &[Mail],
        name: &str,
        onto: Hash,
    ) -> Result<std::result::Result<Hash, (usize, Text)>> {
        let scratch = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let git = |arguments: &[&str], input: &[u8]| {
            let mut git = self.git();
            git.current_dir(&scratch).env("GIT_INDEX_FILE", scratch.path().join("index"));
            run(git.args(arguments), input, &self.cancel)
        };
        git(&["read-tree", &onto.to_string()], b"")?;
        let mut last = onto;
        for (at, Mail { subject, author, body, diff, .. }) in mails.iter().enumerate() {
            let mut applied = git(&["apply", "--cached", "--whitespace=nowarn"], diff)?;
            if !applied.status.success() {
                applied = Some(git(&["apply", "--cached", "-p0"], diff)?)
                    .filter(|it| it.status.success())
                    .unwrap_or(applied);
            }
            if !applied.status.success() {
                let line = applied.error_line().map(|it| it.trim_start_matches("error: "));
                return Ok(Err((
                    at,
                    line.map_or_else(|| applied.failure_reason(), Text::verbatim),
                )));
            }
            let tree = git(&["write-tree"], b"")?;
            let tree =
                tree.text().trim().parse().map_err(|_| self.git_failed(tree.failure_reason()))?;
            let message = format!("{}\n\n{}", subject.as_deref().unwrap_or(name), body.trim());
            last = self.create_commit(tree, last, author, &format!("{}\n", message.trim_end()))?;
        }
        Ok(Ok(last))
    }

    /// Cherry-picks `fix` on top of `onto`, leaving out the hunks that conflict.
    pub fn cherry_pick_partially(&self, fix: Hash, onto: Hash) -> Result<Hash> {
        let repo = self.objects()?;
        let tree = self.check_git2((|| {
            let (fix, onto) = (repo.find_commit(fix)?, repo.find_commit(onto)?);
            let (mainline, mut options) = (u32::from(fix.parent_count() > 1), MergeOptions::new());
            let mut index = repo.cherrypick_commit(
                &fix,
                &onto,
                mainline,
                Some(options.file_favor(FileFavor::Ours)),
            )?;
            // The remaining conflicts are files that one side lacks. Keep them as `onto` has them.
            let conflicts = Vec::from_iter(index.conflicts()?.flatten());
            for sides in conflicts {
                let entry = sides.our.as_ref().or(sides.their.as_ref()).or(sides.ancestor.as_ref());
                let path = entry
                    .map(|it| String::from_utf8_lossy(&it.path).into_owned())
                    .unwrap_or_default();
                index.remove_path(Path::new(&path))?;
                if let Some(mut ours) = sides.our {
                    ours.flags &= !0x3000;
                    index.add(&ours)?;
                }
            }
            index.write_tree_to(&repo)
        })())?;
        self.create_commit(tree, onto, &Author::default(), "The part that applies\n")
    }

    /// Creates a commit on top of `onto` and returns its patch mail. The commit's tree is that of
    /// `base`, with `files` added or replaced.
    pub fn mail_from_files(
        &self,
        files: &[(String, Vec<u8>)],
        [base, onto]: [Hash; 2],
        author: &Author,
        message: &str,
    ) -> ChangeResult<Vec<u8>> {
        let repo = self.objects()?;
        let (tree, unchanged) = self.check_git2((|| {
            let (base, mut update) =
                (repo.find_commit(base)?.tree()?, git2::build::TreeUpdateBuilder::new());
            for (path, bytes) in files {
                let is_executable =
                    base.get_path(Path::new(path)).is_ok_and(|it| it.filemode() & 0o100 != 0);
                let mode = if is_executable {
                    git2::FileMode::BlobExecutable
                } else {
                    git2::FileMode::Blob
                };
                update.upsert(path.as_str(), repo.blob(bytes)?, mode);
            }
            Ok((update.create_updated(&repo, &base)?, repo.find_commit(onto)?.tree_id()))
        })())?;
        if tree == unchanged {
            return Ok(Err(ChangeError(message!(git_patch_changes_nothing))));
        }
        self.mails(onto, self.create_commit(tree, onto, author, message)?).map(Ok)
    }

    /// A digest of the patch ids in `mail`. It does not depend on the line numbers of the hunks.
    pub fn patch_id(&self, mail: &[u8]) -> Result<String> {
        let listed = run(self.git().args(["patch-id", "--stable"]), mail, &self.cancel)?.text();
        let ids = String::from_iter(listed.lines().filter_map(|it| it.split(' ').next()));
        Ok(crate::store::digest(ids.as_bytes()))
    }

    /// The branch of `repo` that `revision` names, or `None` if it is not a branch. `HEAD` names
    /// the default branch.
    pub fn branch_of(&self, repo: &str, revision: &str) -> ChangeResult<Option<String>> {
        let name = revision.trim_start_matches("refs/heads/");
        let wanted = if name == "HEAD" { name.into() } else { format!("refs/heads/{name}") };
        Ok(self.run_remote(&["ls-remote", "--symref", "--", repo, &wanted])?.map(|listed| {
            let target = listed
                .lines()
                .find_map(|it| it.strip_prefix("ref: refs/heads/")?.split('\t').next());
            target.or((name != "HEAD" && !listed.is_empty()).then_some(name)).map(str::to_owned)
        }))
    }

    /// Pushes `commit` to a new `branch` of `repo`. An existing branch is left alone, since an
    /// earlier attempt created it and a person may have added commits to it.
    pub fn push(&self, commit: Hash, repo: &str, branch: &str) -> ChangeResult<()> {
        Ok(match self.branch_of(repo, branch)? {
            Ok(None) => {
                let refspec = format!("{commit}:refs/heads/{branch}");
                let pushed = self.run_remote(&[
                    "push",
                    "--quiet",
                    "--no-verify",
                    "--no-follow-tags",
                    "--",
                    repo,
                    &refspec,
                ])?;
                match pushed {
                    // Another job may have made the branch meanwhile.
                    Err(_) if matches!(self.branch_of(repo, branch)?, Ok(Some(_))) => Ok(()),
                    pushed => pushed.map(drop),
                }
            }
            found => found.map(drop),
        })
    }

    fn run_remote(&self, arguments: &[&str]) -> ChangeResult<String> {
        let output = run(
            git_with_user_config().arg("--git-dir").arg(&self.path).args(arguments),
            b"",
            &self.cancel,
        )?;
        Ok(if output.status.success() {
            Ok(output.text())
        } else {
            Err(ChangeError(output.failure_reason()))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Sample;

    #[test]
    fn series_mails_and_plain_diffs_apply_and_keep_their_authors() {
        let sample = Sample::new();
        let root = sample.commit("root", &[("a", "1\n2\n")]);
        sample.commit(
            "first\n\nWhy.\n\nSigned-off-by: 测试 <test@example.org>",
            &[("a", "one\n2\n")],
        );
        let last = sample.commit("第二", &[("a", "one\ntwo\n")]);
        let range = format!("{root}..{last}");
        let series = sample.git(&["format-patch", "--stdout", "--cover-letter", &range]);
        let (made, mails) = sample.store.am(series.as_bytes(), "file", root).unwrap().unwrap();
        assert_eq!(sample.store.subject(made).unwrap(), "第二");
        assert_eq!(sample.store.author(made).unwrap(), sample.store.author(last).unwrap());
        assert_eq!(String::from_utf8_lossy(&mails).matches("Signed-off-by").count(), 1);
        assert_eq!(sample.store.am(&mails, "", root).unwrap().unwrap(), (made, mails));

        for options in [&["diff"][..], &["diff", "--no-prefix"], &["log", "-p", "--reverse"]] {
            let text = sample.git(&[options, &[&range]].concat());
            let (made, _) = sample.store.am(text.as_bytes(), "file", root).unwrap().unwrap();
            assert!(sample.store.changed(made, last).unwrap().is_empty(), "{options:?}");
        }
        for (text, why) in [("", "no diff"), ("Dear all\n", "no diff"), (&series, "a:1")] {
            let error = sample.store.am(text.as_bytes(), "file", last).unwrap().unwrap_err();
            assert!(error.0.to_string().contains(why), "{error:?}");
        }
    }

    #[test]
    fn a_partial_cherry_pick_leaves_out_conflicts() {
        let sample = Sample::new();
        let root = sample.commit("root", &[("a", "1\n2\n3\n4\n5\n6\n"), ("gone", "1\n")]);
        let fix = sample.commit("fix", &[("a", "one\n2\n3\n4\n5\nsix\n"), ("gone", "2\n")]);
        sample.git(&["checkout", "-q", "-b", "down", &root.to_string()]);
        sample.git(&["rm", "gone"]);
        let tip = sample.commit("own", &[("a", "uno\n2\n3\n4\n5\n6\n")]);
        let part = sample.store.cherry_pick_partially(fix, tip).unwrap();
        assert_eq!(sample.store.changed(tip, part).unwrap(), ["a"]);
        assert_eq!(
            sample.store.read(&["show", &format!("{part}:a")]).unwrap(),
            "uno\n2\n3\n4\n5\nsix\n"
        );
    }
}
