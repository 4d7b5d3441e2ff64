//! Commits that are made of a mail or of new files, and their way to a remote.
//!
//! The same input always gives the same commit, so that its kernel is built once.

use std::{fs, path::Path};

use abaci_process::{Error, Result, run};
use git2::{FileFavor, MergeOptions, Signature, Time};

use crate::{Hash, Refusal, Store, store::users_git};

const MOST_IN_A_SERIES: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    pub name: String,
    pub address: String,
    /// In seconds since 1970, and the zone's minutes. Without one it is that of the parent.
    time: Option<(i64, i32)>,
}

impl Default for Author {
    fn default() -> Self {
        Self { name: "ABACI".into(), address: "abaci@localhost".into(), time: None }
    }
}

impl Author {
    /// From `Name <address>`.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, address) = text.trim().strip_suffix('>')?.split_once('<')?;
        let is_plain = |it: &&str| {
            !it.is_empty() && !it.contains(|c: char| c.is_control() || "<>".contains(c))
        };
        let [name, address] = [name, address].map(|it| Some(it.trim()).filter(is_plain));
        Some(Self { name: name?.into(), address: address?.into(), time: None })
    }
}

type Made<T> = Result<std::result::Result<T, Refusal>>;

impl Store {
    fn of_git2<T>(&self, made: std::result::Result<T, git2::Error>) -> Result<T> {
        made.map_err(|error| self.damaged(error.message()))
    }

    pub fn author(&self, commit: Hash) -> Result<Author> {
        let repo = self.objects()?;
        let author = self.of_git2(repo.find_commit(commit))?.author().to_owned();
        let [name, address] = [author.name_bytes(), author.email_bytes()]
            .map(|it| String::from_utf8_lossy(it).into_owned());
        Ok(Author {
            name,
            address,
            time: Some((author.when().seconds(), author.when().offset_minutes())),
        })
    }

    fn record(&self, tree: Hash, parent: Hash, author: &Author, message: &str) -> Result<Hash> {
        let repo = self.objects()?;
        self.of_git2((|| {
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

    /// As `git am` would take `text`, or `git apply` if it is a plain diff, whose subject is then
    /// `name`. Gives the last commit and the mails that git writes of them all.
    pub fn am(&self, text: &[u8], name: &str, onto: Hash) -> Made<(Hash, Vec<u8>)> {
        let refuse = |why: String| Ok(Err(Refusal(format!("the patch does not apply: {why}"))));
        let scratch = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let git = |arguments: &[&str], input: &[u8]| {
            let mut git = self.git();
            git.current_dir(&scratch).env("GIT_INDEX_FILE", scratch.path().join("index"));
            run(git.args(arguments), input, &self.cancel)
        };
        let read = |file: &str| fs::read(scratch.path().join(file)).unwrap_or_default();
        let text =
            [text.trim_ascii_start(), if text.ends_with(b"\n") { b"" } else { b"\n" }].concat();
        let mails: usize =
            git(&["mailsplit", "-b", "-o."], &text)?.text().trim().parse().unwrap_or(0);
        if mails > MOST_IN_A_SERIES {
            return refuse(format!("it has {mails} mails, and the limit is {MOST_IN_A_SERIES}"));
        }
        git(&["read-tree", &onto.to_string()], b"")?;
        let mut last = onto;
        for number in 1..=mails {
            let info =
                git(&["mailinfo", "message", "diff"], &read(&format!("{number:04}")))?.text();
            let field = |name: &str| {
                info.lines()
                    .find_map(|it| it.strip_prefix(name))
                    .map(str::trim)
                    .filter(|it| !it.is_empty())
            };
            let diff = read("diff");
            // A cover letter.
            if memchr::memmem::find(&diff, b"\n@@ ").is_none()
                && memchr::memmem::find(&diff, b"diff --git").is_none()
            {
                continue;
            }
            let mut applied = git(&["apply", "--cached", "--whitespace=nowarn"], &diff)?;
            if !applied.status.success() {
                applied = Some(git(&["apply", "--cached", "-p0"], &diff)?)
                    .filter(|it| it.status.success())
                    .unwrap_or(applied);
            }
            if !applied.status.success() {
                return refuse(applied.complaint().trim_start_matches("error: ").into());
            }
            let tree = git(&["write-tree"], b"")?;
            let tree = tree.text().trim().parse().map_err(|_| self.damaged(tree.complaint()))?;
            let named = field("Author:")
                .zip(field("Email:"))
                .and_then(|(name, address)| Author::parse(&format!("{name} <{address}>")));
            let time = field("Date:").and_then(|it| chrono::DateTime::parse_from_rfc2822(it).ok());
            let time = time.map(|it| (it.timestamp(), it.offset().local_minus_utc() / 60));
            let body = String::from_utf8_lossy(&read("message")).into_owned();
            let message = format!("{}\n\n{}", field("Subject:").unwrap_or(name), body.trim());
            last = self.record(
                tree,
                last,
                &Author { time, ..named.unwrap_or_default() },
                &format!("{}\n", message.trim_end()),
            )?;
        }
        if self
            .attempt(&["diff-tree", "-r", "--quiet", &onto.to_string(), &last.to_string()])?
            .status
            .success()
        {
            return refuse(
                if last == onto { "it holds no diff" } else { "it changes nothing" }.into(),
            );
        }
        Ok(Ok((last, self.mails(onto, last)?)))
    }

    /// `onto`, with those changes of `fix` that do not conflict with it.
    pub fn picked_in_part(&self, fix: Hash, onto: Hash) -> Result<Hash> {
        let repo = self.objects()?;
        let tree = self.of_git2((|| {
            let (fix, onto) = (repo.find_commit(fix)?, repo.find_commit(onto)?);
            let (mainline, mut options) = (u32::from(fix.parent_count() > 1), MergeOptions::new());
            let mut index = repo.cherrypick_commit(
                &fix,
                &onto,
                mainline,
                Some(options.file_favor(FileFavor::Ours)),
            )?;
            // What is left is a file that one side lacks.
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
        self.record(tree, onto, &Author::default(), "The part that applies\n")
    }

    /// The mail of a commit on `onto` that has the files of `base`, but for `files`.
    pub fn mail_of(
        &self,
        files: &[(String, Vec<u8>)],
        [base, onto]: [Hash; 2],
        author: &Author,
        message: &str,
    ) -> Made<Vec<u8>> {
        let repo = self.objects()?;
        let (tree, unchanged) = self.of_git2((|| {
            let (base, mut update) =
                (repo.find_commit(base)?.tree()?, git2::build::TreeUpdateBuilder::new());
            for (path, bytes) in files {
                let is_program =
                    base.get_path(Path::new(path)).is_ok_and(|it| it.filemode() & 0o100 != 0);
                let mode =
                    if is_program { git2::FileMode::BlobExecutable } else { git2::FileMode::Blob };
                update.upsert(path.as_str(), repo.blob(bytes)?, mode);
            }
            Ok((update.create_updated(&repo, &base)?, repo.find_commit(onto)?.tree_id()))
        })())?;
        if tree == unchanged {
            return Ok(Err(Refusal("it changes nothing".into())));
        }
        self.mails(onto, self.record(tree, onto, author, message)?).map(Ok)
    }

    /// The same for one change wherever in its files it is made.
    pub fn patch_id(&self, mail: &[u8]) -> Result<String> {
        let listed = run(self.git().args(["patch-id", "--stable"]), mail, &self.cancel)?.text();
        let ids = String::from_iter(listed.lines().filter_map(|it| it.split(' ').next()));
        Ok(crate::store::digest(ids.as_bytes()))
    }

    /// The branch of `repo` that `revision` stands for, if it does for one.
    pub fn branch_of(&self, repo: &str, revision: &str) -> Made<Option<String>> {
        let name = revision.trim_start_matches("refs/heads/");
        let wanted = if name == "HEAD" { name.into() } else { format!("refs/heads/{name}") };
        Ok(self.remotely(&["ls-remote", "--symref", "--", repo, &wanted])?.map(|listed| {
            let target = listed
                .lines()
                .find_map(|it| it.strip_prefix("ref: refs/heads/")?.split('\t').next());
            target.or((name != "HEAD" && !listed.is_empty()).then_some(name)).map(str::to_owned)
        }))
    }

    /// Makes `branch`, unless `repo` has it: then it is an earlier try's, and a person may have added to it.
    pub fn push(&self, commit: Hash, repo: &str, branch: &str) -> Made<()> {
        Ok(match self.branch_of(repo, branch)? {
            Ok(None) => {
                let refspec = format!("{commit}:refs/heads/{branch}");
                let pushed = self.remotely(&[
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

    fn remotely(&self, arguments: &[&str]) -> Made<String> {
        let output =
            run(users_git().arg("--git-dir").arg(&self.path).args(arguments), b"", &self.cancel)?;
        Ok(if output.status.success() {
            Ok(output.text())
        } else {
            Err(Refusal(output.complaint().into()))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Sample;

    #[test]
    fn a_series_a_mail_and_a_plain_diff_are_all_taken_and_keep_their_authors() {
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
            let refusal = sample.store.am(text.as_bytes(), "file", last).unwrap().unwrap_err();
            assert!(refusal.0.contains(why), "{refusal:?}");
        }
    }

    #[test]
    fn what_conflicts_is_left_as_the_tree_has_it() {
        let sample = Sample::new();
        let root = sample.commit("root", &[("a", "1\n2\n3\n4\n5\n6\n"), ("gone", "1\n")]);
        let fix = sample.commit("fix", &[("a", "one\n2\n3\n4\n5\nsix\n"), ("gone", "2\n")]);
        sample.git(&["checkout", "-q", "-b", "down", &root.to_string()]);
        sample.git(&["rm", "gone"]);
        let tip = sample.commit("own", &[("a", "uno\n2\n3\n4\n5\n6\n")]);
        let part = sample.store.picked_in_part(fix, tip).unwrap();
        assert_eq!(sample.store.changed(tip, part).unwrap(), ["a"]);
        assert_eq!(
            sample.store.read(&["show", &format!("{part}:a")]).unwrap(),
            "uno\n2\n3\n4\n5\nsix\n"
        );
    }
}
