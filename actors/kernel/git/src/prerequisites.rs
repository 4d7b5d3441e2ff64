//! Backports a commit together with the upstream commits that it needs.

use std::{collections::HashMap, sync::LazyLock};

use abaci_messages::message;
use abaci_process::Result;
use git2::Repository;
use regex::Regex;

use crate::{
    Change, ChangeError, Hash, Store, history::hashes, message::stable_prerequisites,
    patch::ChangeOutcome,
};

/// A fix that needs more prerequisites than this should be backported by hand.
const MAX_PREREQUISITES: usize = 8;
/// The maximum number of undefined identifiers to look up from one failed build.
const MAX_IDENTIFIERS: usize = 4;

/// Matches the errors of gcc, clang and the linker about an undefined identifier.
static UNDEFINED_IDENTIFIER: LazyLock<Regex> = LazyLock::new(|| {
    let before = "(?:declaration of function|undeclared (?:function|identifier)|member named|unknown type name|\
                  undefined reference to|arguments to function|(?:undefined|incomplete) type)";
    Regex::new(&format!(r"{before} [`'](?:struct )?(\w+)'|'(\w+)' undeclared")).expect("valid")
});

#[derive(Default)]
pub struct BackportOptions<'a> {
    /// Prerequisites to include, even if nothing shows that they are needed.
    pub known: &'a [Hash],
    /// The output of a build that failed with only the `known` prerequisites.
    pub failed_build: Option<&'a str>,
    /// Commits that must never be used as prerequisites.
    pub excluded: &'a [Hash],
}

pub struct Series {
    /// The patch mails for `git am`. The fix comes last.
    pub mail: Vec<u8>,
    /// The commits that come before the fix, oldest first.
    pub prerequisites: Vec<Hash>,
}

struct Backport<'a> {
    store: &'a Store,
    repo: Repository,
    fix: Hash,
    onto: Hash,
    excluded: &'a [Hash],
}

/// The commit that failed to apply, and the result of trying.
type Failure = (Hash, ChangeOutcome);

impl Store {
    /// Backports `fix` with its prerequisites. These are the commits in the fix's `Cc: stable`
    /// lines, the commits that add the identifiers which a failed build lacked, and the fewest
    /// further commits that let the series apply.
    pub fn backport(
        &self,
        fix: Hash,
        onto: Hash,
        options: &BackportOptions<'_>,
    ) -> Result<std::result::Result<Series, ChangeError>> {
        let backport =
            Backport { store: self, repo: self.objects()?, fix, onto, excluded: options.excluded };
        let mut wanted = options.known.to_vec();
        for digits in stable_prerequisites(self.message(fix)?.as_bytes()) {
            wanted.extend(self.resolve_prefix(digits)?);
        }
        if let Some(output) = options.failed_build {
            wanted.extend(backport.adding_identifiers(output)?);
        }
        let wanted = backport.available(wanted)?;
        let (mut series, mut first_error) = (backport.ordered(wanted.clone())?, None);
        let mut last = loop {
            let (commit, made) = match backport.apply(&series)? {
                Ok(last) => break last,
                Err(failure) => failure,
            };
            let mut others = if let ChangeOutcome::Conflicts(files) = &made {
                backport.touching(commit, files)?
            } else {
                Vec::new()
            };
            first_error = first_error.or(made.commit().err());
            others.retain(|it| !series.contains(it));
            match others.first().filter(|_| series.len() < MAX_PREREQUISITES) {
                Some(other) => series = backport.ordered([&series[..], &[*other]].concat())?,
                None => {
                    return Ok(Err(first_error
                        .unwrap_or_else(|| ChangeError(message!(git_change_does_not_apply)))));
                }
            }
        };
        for optional in series.clone().into_iter().rev().filter(|it| !wanted.contains(it)) {
            let fewer = Vec::from_iter(series.iter().copied().filter(|it| *it != optional));
            if let Ok(made) = backport.apply(&fewer)? {
                (series, last) = (fewer, made);
            }
        }
        Ok(Ok(Series { mail: self.mails(onto, last)?, prerequisites: series }))
    }
}

impl Backport<'_> {
    /// Filters `commits` to those that the tree lacks and that are not excluded, keeping their
    /// order.
    fn available(&self, mut commits: Vec<Hash>) -> Result<Vec<Hash>> {
        commits.retain(|it| *it != self.fix && !self.excluded.contains(it));
        if commits.is_empty() {
            Ok(commits)
        } else {
            self.store.missing_from_tree(&commits, self.onto, self.fix)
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
            match self.store.apply_change(&self.repo, Change::Backport(commit), last)? {
                ChangeOutcome::Commit(made) => last = made,
                ChangeOutcome::Empty if commit != self.fix => {}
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
            // `git log -L` fails if the parent has the file under another name. That is not an
            // error.
            let output =
                if lines.is_empty() { String::new() } else { self.store.try_run(&log)?.text() };
            found.extend(hashes(&output).take(4 * MAX_PREREQUISITES));
        }
        self.available(found)
    }

    /// For each undefined identifier in the build's `output`, finds the oldest missing commit that
    /// mentions it. Only the files that contain the identifier in the fix's parent are searched.
    fn adding_identifiers(&self, output: &str) -> Result<Vec<Hash>> {
        let names = UNDEFINED_IDENTIFIER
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
        for name in names.into_iter().take(MAX_IDENTIFIERS) {
            let matches = self
                .store
                .try_run(
                    &[
                        &["--literal-pathspecs", "grep", "-l", "-w", "-F", name, &parent, "--"],
                        &places[..],
                    ]
                    .concat(),
                )?
                .text();
            let files = Vec::from_iter(
                matches.lines().filter_map(|line| Some(line.split_once(':')?.1)).take(16),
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
                let adding = hashes(&self.store.read(&[&log, &files[..]].concat())?)
                    .take(4 * MAX_PREREQUISITES)
                    .collect();
                found.extend(self.available(adding)?.first());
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
    fn prerequisites_come_from_conflicts_build_errors_and_cc_stable_lines() {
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

        let backport = |options| sample.store.backport(fix, root, &options).unwrap();
        assert_eq!(
            backport(BackportOptions::default()).unwrap().prerequisites,
            [first, second, asked]
        );
        let excluded = [second];
        assert_eq!(
            backport(BackportOptions { excluded: &excluded, ..BackportOptions::default() })
                .err()
                .unwrap()
                .0
                .to_string(),
            "it conflicts in d/a.c"
        );
        let failed_build =
            Some("d/a.c:1:1: error: implicit declaration of function 'helper' [-Werror]");
        let series =
            backport(BackportOptions { failed_build, ..BackportOptions::default() }).unwrap();
        assert_eq!(series.prerequisites, [first, helper, second, asked]);

        let mail = sample.directory.path().join("mail");
        std::fs::write(&mail, series.mail).unwrap();
        sample.git(&["checkout", "-q", "--detach", &root.to_string()]);
        sample.git(&["am", mail.to_str().unwrap()]);
        assert_eq!(sample.git(&["show", "HEAD:d/a.c"]), file("helper()", "7").trim());
    }
}
