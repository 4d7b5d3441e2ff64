//! Backports a commit together with the upstream commits that it needs.

use std::{collections::HashMap, sync::LazyLock};

use abaci_process::Result;
use git2::Repository;
use regex::Regex;

use crate::{
    Change, Hash, Refusal, Store, history::hashes, message::stable_prerequisites, patch::Made,
};

/// A fix that needs more than these wants a backport by hand.
const MOST_PREREQUISITES: usize = 8;
const MOST_NAMES: usize = 4;

/// What gcc, clang and the linker say of a name that they do not know.
static UNKNOWN_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let before = "(?:declaration of function|undeclared (?:function|identifier)|member named|unknown type name|\
                  undefined reference to|arguments to function|(?:undefined|incomplete) type)";
    Regex::new(&format!(r"{before} [`'](?:struct )?(\w+)'|'(\w+)' undeclared")).expect("valid")
});

#[derive(Default)]
pub struct Needs<'a> {
    /// These are taken whether or not anything shows that they are needed.
    pub known: &'a [Hash],
    /// The output of a build that failed with only those.
    pub failed_build: Option<&'a str>,
    /// These are never taken.
    pub shunned: &'a [Hash],
}

pub struct Series {
    /// Mails that `git am` takes, the fix's last.
    pub mail: Vec<u8>,
    /// Oldest first.
    pub prerequisites: Vec<Hash>,
}

struct Backport<'a> {
    store: &'a Store,
    repo: Repository,
    fix: Hash,
    onto: Hash,
    shunned: &'a [Hash],
}

/// The commit that does not apply, and how.
type Failure = (Hash, Made);

impl Store {
    /// It takes what the fix's request for a backport names, what brings the names that a build did
    /// not know, and the fewest commits that let them all apply.
    pub fn backport(
        &self,
        fix: Hash,
        onto: Hash,
        needs: &Needs<'_>,
    ) -> Result<std::result::Result<Series, Refusal>> {
        let backport =
            Backport { store: self, repo: self.objects()?, fix, onto, shunned: needs.shunned };
        let mut wanted = needs.known.to_vec();
        for digits in stable_prerequisites(self.message(fix)?.as_bytes()) {
            wanted.extend(self.named(digits)?);
        }
        if let Some(output) = needs.failed_build {
            wanted.extend(backport.bringing_names(output)?);
        }
        let wanted = backport.available(wanted)?;
        let (mut series, mut refusal) = (backport.ordered(wanted.clone())?, None);
        let mut last = loop {
            let (commit, made) = match backport.apply(&series)? {
                Ok(last) => break last,
                Err(failure) => failure,
            };
            let mut others = if let Made::Conflicts(files) = &made {
                backport.touching(commit, files)?
            } else {
                Vec::new()
            };
            refusal = refusal.or(made.commit().err());
            others.retain(|it| !series.contains(it));
            match others.first().filter(|_| series.len() < MOST_PREREQUISITES) {
                Some(other) => series = backport.ordered([&series[..], &[*other]].concat())?,
                None => return Ok(Err(refusal.unwrap_or(Refusal("it does not apply".into())))),
            }
        };
        for spare in series.clone().into_iter().rev().filter(|it| !wanted.contains(it)) {
            let fewer = Vec::from_iter(series.iter().copied().filter(|it| *it != spare));
            if let Ok(made) = backport.apply(&fewer)? {
                (series, last) = (fewer, made);
            }
        }
        Ok(Ok(Series { mail: self.mails(onto, last)?, prerequisites: series }))
    }
}

impl Backport<'_> {
    /// Those that the tree lacks and that may be taken, in their order.
    fn available(&self, mut commits: Vec<Hash>) -> Result<Vec<Hash>> {
        commits.retain(|it| *it != self.fix && !self.shunned.contains(it));
        if commits.is_empty() {
            Ok(commits)
        } else {
            self.store.lacking(&commits, self.onto, self.fix)
        }
    }

    fn ordered(&self, mut commits: Vec<Hash>) -> Result<Vec<Hash>> {
        if commits.len() > 1 {
            let all = self.store.read(&[
                "rev-list",
                "--topo-order",
                "--reverse",
                &format!("{}..{}", self.onto, self.fix),
            ])?;
            let order: HashMap<Hash, usize> = hashes(&all).zip(0..).collect();
            commits.sort_by_key(|commit| (order.get(commit).copied(), *commit));
            commits.dedup();
        }
        Ok(commits)
    }

    fn apply(&self, series: &[Hash]) -> Result<std::result::Result<Hash, Failure>> {
        let mut last = self.onto;
        for &commit in series.iter().chain([&self.fix]) {
            self.store.cancel.check()?;
            match self.store.make(&self.repo, Change::Backport(commit), last)? {
                Made::Commit(made) => last = made,
                Made::Nothing if commit != self.fix => {}
                made => return Ok(Err((commit, made))),
            }
        }
        Ok(Ok(last))
    }

    /// The commits that last changed the lines which `commit` changes in `files`, newest first.
    fn touching(&self, commit: Hash, files: &[String]) -> Result<Vec<Hash>> {
        let (mut found, span) = (Vec::new(), format!("{}..{commit}^", self.onto));
        for file in files {
            let diff =
                ["--literal-pathspecs", "diff-tree", "-p", "-U1", &commit.to_string(), "--", file];
            let diff = self.store.read(&diff)?;
            let lines = diff.lines().filter_map(|line| {
                let old = line.strip_prefix("@@ -")?.split(' ').next()?;
                let (start, count) = old.split_once(',').unwrap_or((old, "1"));
                (count != "0").then(|| format!("-L{start},+{count}:{file}"))
            });
            let lines = Vec::from_iter(lines);
            let mut log = vec!["log", "--no-patch", "--no-merges", "--format=%H", &span];
            log.extend(lines.iter().map(String::as_str));
            // It fails if the parent has the file under another name.
            let output =
                if lines.is_empty() { String::new() } else { self.store.attempt(&log)?.text() };
            found.extend(hashes(&output).take(4 * MOST_PREREQUISITES));
        }
        self.available(found)
    }

    /// For each unknown name, the first commit that has it in the files where the fix's tree does.
    fn bringing_names(&self, output: &str) -> Result<Vec<Hash>> {
        let names = UNKNOWN_NAME
            .captures_iter(output)
            .filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str()));
        let mut names = Vec::from_iter(names);
        names.dedup();
        let (mut found, parent) = (Vec::new(), format!("{}^", self.fix));
        let changed = self.store.changed_files(self.fix)?;
        let mut places = Vec::from_iter(
            changed.lines().map(|file| crate::paths::split(file).0).filter(|it| !it.is_empty()),
        );
        places.extend(changed.lines().chain(["include"]));
        for name in names.into_iter().take(MOST_NAMES) {
            let having = self
                .store
                .attempt(
                    &[
                        &["--literal-pathspecs", "grep", "-l", "-w", "-F", name, &parent, "--"],
                        &places[..],
                    ]
                    .concat(),
                )?
                .text();
            let files = Vec::from_iter(
                having.lines().filter_map(|line| Some(line.split_once(':')?.1)).take(16),
            );
            let (pattern, span) = (format!("-G\\b{name}\\b"), format!("{}..{parent}", self.onto));
            let log = [
                "--literal-pathspecs",
                "log",
                "--reverse",
                "--topo-order",
                "--no-merges",
                "--format=%H",
                &pattern,
                &span,
                "--",
            ];
            if !files.is_empty() {
                let bringing = hashes(&self.store.read(&[&log, &files[..]].concat())?)
                    .take(4 * MOST_PREREQUISITES)
                    .collect();
                found.extend(self.available(bringing)?.first());
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    #[test]
    fn a_fix_brings_what_it_conflicts_with_what_it_calls_and_what_it_asks_for() {
        let sample = Sample::new();
        let file = |top: &str, bottom: &str| format!("{top}\n2\n3\n4\n5\n6\n{bottom}\n");
        let root = sample.commit("root", &[("d/a.c", &file("one", "7"))]);
        let first = sample.commit("first", &[("d/a.c", &file("two", "7"))]);
        sample.commit("elsewhere", &[("d/a.c", &file("two", "seven"))]);
        let helper = sample.commit("helper", &[("include/h.h", "int helper(void);\n")]);
        let second = sample.commit("second", &[("d/a.c", &file("three", "seven"))]);
        let asked = sample.commit("asked", &[("b", "1")]);
        let message =
            format!("fix\n\nCc: stable@vger.kernel.org # 6.1.x: {:.7}: asked", asked.to_string());
        let fix = sample.commit(&message, &[("d/a.c", &file("helper()", "seven"))]);

        let backport = |needs| sample.store.backport(fix, root, &needs).unwrap();
        assert_eq!(backport(Needs::default()).unwrap().prerequisites, [first, second, asked]);
        let shunned = [second];
        assert_eq!(
            backport(Needs { shunned: &shunned, ..Needs::default() }).err().unwrap().0,
            "it conflicts in d/a.c"
        );
        let failed_build =
            Some("d/a.c:1:1: error: implicit declaration of function 'helper' [-Werror]");
        let series = backport(Needs { failed_build, ..Needs::default() }).unwrap();
        assert_eq!(series.prerequisites, [first, helper, second, asked]);

        let mail = sample.directory.path().join("mail");
        std::fs::write(&mail, series.mail).unwrap();
        sample.git(&["checkout", "-q", "--detach", &root.to_string()]);
        sample.git(&["am", mail.to_str().unwrap()]);
        assert_eq!(sample.git(&["show", "HEAD:d/a.c"]), file("helper()", "7").trim());
    }
}
