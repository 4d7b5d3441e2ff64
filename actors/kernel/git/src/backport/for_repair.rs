//! Backports the fix of one bug, with the commits that it needs to apply and to compile.

use std::sync::LazyLock;

use abaci_messages::message;
use abaci_process::Result;
use regex::Regex;

use super::{Applies, MessageTemplate, Picker, picker::MAX_PREREQUISITES};
use crate::{ChangeError, Comparison, Hash, Store, fixes::Matcher, history::hashes};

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
    pub template: MessageTemplate,
}

pub struct Series {
    /// The patch mails for `git am`. The fix comes last.
    pub mail: Vec<u8>,
    /// The commits that come before the fix, oldest first.
    pub prerequisites: Vec<Hash>,
}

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
        let mut wanted = [options.known, &self.stable_prerequisites(fix)?].concat();
        let mut matcher = Matcher::open(self, Comparison::of(onto, fix), &wanted)?;
        let mut picker = Picker::new(&mut matcher, options.excluded);
        for mentioning in
            self.adding_identifiers(options.failed_build.unwrap_or_default(), fix, onto)?
        {
            for commit in mentioning {
                if picker.is_available(commit)? {
                    wanted.push(commit);
                    break;
                }
            }
        }
        let prerequisites = match picker.pick(fix, &wanted)? {
            Applies::Cleanly => Vec::new(),
            Applies::After(prerequisites) => prerequisites,
            Applies::Already => return Ok(Err(ChangeError(message!(git_change_is_empty)))),
            Applies::Conflicts(mut files) => {
                files.truncate(5);
                return Ok(Err(ChangeError(message!(git_change_conflicts, files))));
            }
        };
        let last = picker.commit(&options.template, None)?;
        Ok(Ok(Series { mail: self.mails(onto, last)?, prerequisites }))
    }

    /// For each undefined identifier in the build's `output`, lists the commits that mention it,
    /// oldest first. Only the files that contain the identifier in the fix's parent are searched.
    fn adding_identifiers(&self, output: &str, fix: Hash, onto: Hash) -> Result<Vec<Vec<Hash>>> {
        let names = UNDEFINED_IDENTIFIER
            .captures_iter(output)
            .filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str()));
        let mut names = Vec::from_iter(names);
        names.dedup();
        let (mut found, parent) = (Vec::new(), format!("{}^", fix));
        let changed = self.changed_files(fix)?;
        let mut places = Vec::from_iter(
            changed.lines().map(|file| crate::paths::split(file).0).filter(|it| !it.is_empty()),
        );
        places.extend(changed.lines().chain(["include"]));
        for name in names.into_iter().take(MAX_IDENTIFIERS) {
            let matches = self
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
            let (pattern, span) = (format!("-G\\b{name}\\b"), format!("{}..{parent}", onto));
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
                let adding = hashes(&self.read(&[&log, &files[..]].concat())?)
                    .take(4 * MAX_PREREQUISITES)
                    .collect();
                found.push(adding);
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
