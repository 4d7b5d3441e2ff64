//! Asks the compiler, sparse, Coccinelle and checkpatch what a patch adds to their findings.
//!
//! A file is judged with the patch first, and without it only if that gave a finding. The scripts
//! that are run are those of the tree without the patch.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use abaci_git::{Hash, split, walk};
use abaci_process::{
    Error, Output, Result, run,
    tools::{self, Tool},
};
use regex::Regex;

use crate::{Slot, compiled, make::Stop};

/// The C files that are judged for one patch, and for its headers.
const MOST_FILES: usize = 24;
const MOST_USERS_OF_HEADERS: usize = 4;
/// Of `W=1`, those that point at a slip in a patch.
const WARNINGS: &str = "-Wunused-but-set-variable -Wmissing-prototypes -Wempty-body";
/// The semantic patches that look for defects. The other directories hold matters of style.
const SEMANTIC_PATCHES: [&str; 5] = ["free", "iterators", "locks", "null", "tests"];
/// These need the history, or are about the trailers, which the tree's settings choose.
const UNCHECKED: &str = "UNKNOWN_COMMIT_ID,BAD_FIXES_TAG,GIT_COMMIT_ID,FILE_PATH_CHANGES,BAD_SIGN_OFF,FROM_SIGN_OFF_MISMATCH";

static FINDING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\S+\.[ch]:\d+:[\d-]+:? (note:)?").expect("valid"));
static HUNK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^@@ -(\S+) \+(\S+) @@").expect("valid"));
static POSITION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r":\d+(:[\d-]+)?|lines? \d+( and \d+)?").expect("valid"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judge {
    Compiler,
    Sparse,
    Coccinelle,
    Checkpatch,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Opinion {
    /// A line for each finding that the patch adds. `minor` ones are matters of taste.
    Given { findings: Vec<String>, minor: Vec<String> },
    /// Why it could not judge.
    Withheld(String),
}

#[derive(Debug)]
pub struct Inspection {
    pub opinions: Vec<(Judge, Opinion)>,
    pub recipients: Vec<String>,
}

/// How the compiler is run on one file, without what names its input and output.
struct Compilation {
    file: String,
    compiler: String,
    flags: String,
}

/// Those of `after` that `before` lacks, wherever in their files they are.
fn added(mut after: Vec<String>, before: &[String]) -> Vec<String> {
    let key = |line: &str| POSITION.replace_all(line, "").into_owned();
    for old in before {
        if let Some(at) = after.iter().position(|it| key(it) == key(old)) {
            after.remove(at);
        }
    }
    after
}

fn findings(output: &Output, root: &Path) -> Vec<String> {
    let text = (output.text() + &output.stderr)
        .replace(&format!("{}/", root.display()), "")
        .replace("../source/", "");
    let is_finding = |line: &&str| FINDING.captures(line).is_some_and(|it| it.get(1).is_none());
    text.lines().filter(is_finding).map(str::to_owned).collect()
}

/// The diff of a mail, the other way round.
fn reversed(mail: &str) -> String {
    let line = |line: &str| match line.split_at_checked(1) {
        _ if ["+++ ", "--- "].iter().any(|it| line.starts_with(it)) || line == "-- " => {
            format!("{line}\n")
        }
        Some(("+", rest)) => format!("-{rest}\n"),
        Some(("-", rest)) => format!("+{rest}\n"),
        _ => format!("{}\n", HUNK.replace(line, "@@ -$2 +$1 @@")),
    };
    mail.lines().skip_while(|it| !it.starts_with("diff --git ")).map(line).collect()
}

fn absent(tool: Tool) -> Option<Opinion> {
    tool.locate().err().map(|error| Opinion::Withheld(format!("{}; {}", error.cause, error.cure)))
}

impl Slot<'_> {
    /// `files` are those that `patch` changes. It is known to apply and to compile.
    pub fn inspect(&self, commit: Hash, patch: &[u8], files: &[String]) -> Result<Inspection> {
        let compilations = match self.set_up(commit, Some(patch)) {
            Ok(_) => self.compilations(files)?,
            Err(Stop::Broken(_)) => Vec::new(),
            Err(Stop::Error(error)) => return Err(error),
        };
        let copies = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let code = files.iter().filter(|it| it.ends_with(".c") || it.ends_with(".h"));
        let code =
            Vec::from_iter(code.filter(|it| self.source.join(it).is_file()).take(MOST_FILES));
        for file in &code {
            let copy = copies.path().join(file);
            fs::create_dir_all(copy.with_file_name(""))
                .and_then(|()| fs::copy(self.source.join(file), &copy))
                .map_err(Error::file(&copy))?;
        }
        let withheld = |judge| match judge {
            _ if compilations.is_empty() => {
                Some(Opinion::Withheld("it changes no C that this kernel is built from".into()))
            }
            Judge::Sparse => absent(tools::SPARSE),
            _ => None,
        };
        let mut after = Vec::new();
        for judge in [Judge::Compiler, Judge::Sparse] {
            after.push((
                judge,
                withheld(judge)
                    .map_or_else(|| self.compile(judge, &compilations).map(Ok), |it| Ok(Err(it)))?,
            ));
        }
        self.unpatch()?;
        let mut opinions = Vec::new();
        for (judge, after) in after {
            let opinion = match after {
                Ok(after) => given(after, || self.compile(judge, &compilations))?,
                Err(withheld) => withheld,
            };
            opinions.push((judge, opinion));
        }
        opinions.push((Judge::Coccinelle, self.coccinelle(copies.path(), &code)?));
        opinions.push((Judge::Checkpatch, self.checkpatch(patch)?));
        Ok(Inspection { opinions, recipients: self.recipients(patch)? })
    }

    /// The changed C files that this kernel has, and some of the target's that use a changed header.
    fn compilations(&self, files: &[String]) -> Result<Vec<Compilation>> {
        let is_built = |file: &&String| {
            file.ends_with(".c")
                && self.source.join(file).is_file()
                && self.objects.join(file).with_extension("o").exists()
        };
        let mut wanted =
            BTreeSet::from_iter(files.iter().filter(is_built).take(MOST_FILES).cloned());
        wanted.extend(self.users(files).take(MOST_USERS_OF_HEADERS));
        let made = |file: &String| format!("{}i", file.trim_end_matches('c'));
        if !wanted.is_empty() {
            run(
                self.kbuild().command().arg("--keep-going").args(wanted.iter().map(made)),
                b"",
                &self.store.cancel,
            )?;
        }
        let compilation = |file: String| {
            let made = made(&file);
            let (directory, name) = split(&made);
            let saved = self.objects.join(directory).join(format!(".{name}.cmd"));
            let text = fs::read_to_string(&saved);
            // Or else the headers that they name would count among the kernel's sources.
            let _ = (fs::remove_file(saved), fs::remove_file(self.objects.join(&made)));
            let line = text
                .ok()?
                .lines()
                .next()?
                .split_once(" := ")?
                .1
                .replace("$(pound)", "#")
                .replace("$$", "$");
            let (compiler, flags) = line.rsplit_once(" -o ")?.0.split_once(" -E ")?;
            let flags =
                Vec::from_iter(flags.split(' ').filter(|it| !it.starts_with("-Wp,-M"))).join(" ");
            Some(Compilation { file, compiler: compiler.into(), flags })
        };
        Ok(wanted.into_iter().filter_map(compilation).collect())
    }

    fn users(&self, files: &[String]) -> impl Iterator<Item = String> {
        let headers = Vec::from_iter(files.iter().filter(|it| it.ends_with(".h")));
        let (source, mut users) = (self.source.to_string_lossy(), BTreeSet::new());
        for path in self.wanted.coverage.iter().filter(|_| !headers.is_empty()) {
            let directory = if path.ends_with(".c") { split(path).0 } else { path };
            for text in compiled::commands(&self.objects.join(directory))
                .iter()
                .filter_map(|it| fs::read_to_string(it).ok())
            {
                let named = Vec::from_iter(
                    text.split_ascii_whitespace().filter_map(|it| compiled::in_tree(it, &source)),
                );
                let own =
                    named.iter().find(|it| it.ends_with(".c") && abaci_git::is_under(it, path));
                users.extend(own.filter(|_| headers.iter().any(|it| named.contains(it))).cloned());
            }
        }
        users.into_iter()
    }

    fn compile(&self, judge: Judge, compilations: &[Compilation]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for Compilation { file, compiler, flags } in compilations {
            let arch = self.wanted.platform.arch.directory();
            let line = match judge {
                Judge::Sparse => format!(
                    "sparse -D__linux__ -Dlinux -D__STDC__ -Dunix -D__unix__ -Wbitwise -Wno-return-void \
                     -Wno-unknown-attribute --arch={arch} -m64 -mlittle-endian -fmax-warnings=9999 -fmax-errors=9999 {flags} \"$0\""
                ),
                _ => format!("{compiler} {flags} {WARNINGS} -g0 -S -o /dev/null \"$0\""),
            };
            let mut shell = Command::new("nice");
            shell.current_dir(&self.objects).env_clear().env("PATH", self.wanted.adaptation.path());
            shell.args(["sh", "-c", &line]).arg(self.source.join(file));
            found.extend(findings(&run(&mut shell, b"", &self.store.cancel)?, &self.source));
        }
        Ok(found)
    }

    fn coccinelle(&self, patched: &Path, files: &[&String]) -> Result<Opinion> {
        let mut scripts: Vec<PathBuf> = Vec::new();
        for directory in SEMANTIC_PATCHES {
            walk(&self.source.join("scripts/coccinelle").join(directory), |entry| {
                scripts.push(entry.path())
            });
        }
        scripts
            .retain(|it| fs::read_to_string(it).is_ok_and(|text| text.contains("virtual report")));
        scripts.sort();
        if let Some(withheld) = absent(tools::SPATCH) {
            return Ok(withheld);
        } else if scripts.is_empty() || files.is_empty() {
            return Ok(Opinion::Withheld(
                "the tree has no semantic patches, or the patch changes no C".into(),
            ));
        }
        let (mut findings, mut complaints) = (Vec::new(), Vec::new());
        for script in &scripts {
            let mut ask = |root: &Path| {
                let mut spatch = Command::new("nice");
                spatch.current_dir(root).args([
                    "spatch",
                    "-D",
                    "report",
                    "--very-quiet",
                    "--no-show-diff",
                    "--no-includes",
                ]);
                spatch.args(["--include-headers", "--timeout", "120", "--cocci-file"]).arg(script);
                spatch.args(files.iter().map(|it| root.join(it)).filter(|it| it.exists()));
                let output = run(&mut spatch, b"", &self.store.cancel)?;
                complaints
                    .extend((!output.status.success()).then(|| output.complaint().to_owned()));
                Ok::<_, Error>(self::findings(&output, root))
            };
            let after = ask(patched)?;
            let before = if after.is_empty() { Vec::new() } else { ask(&self.source)? };
            findings.extend(added(after, &before));
        }
        Ok(
            match complaints
                .first()
                .filter(|_| findings.is_empty() && 2 * complaints.len() > scripts.len())
            {
                Some(why) => Opinion::Withheld(format!("spatch fails: {why}")),
                None => Opinion::Given { findings, minor: Vec::new() },
            },
        )
    }

    /// It is absent if the tree lacks the script, or the host lacks perl.
    fn script(&self, name: &str, arguments: &[&str], input: &[u8]) -> Result<Option<Output>> {
        let script = format!("scripts/{name}");
        if tools::PERL.locate().is_err() || !self.source.join(&script).exists() {
            return Ok(None);
        }
        let mut perl = Command::new(tools::PERL.name);
        // The user's own `.checkpatch.conf` and repositories are not the tree's.
        perl.current_dir(&self.source).env("HOME", &self.source).env("GIT_DIR", "/dev/null");
        run(perl.arg(script).args(arguments), input, &self.store.cancel).map(Some)
    }

    fn checkpatch(&self, patch: &[u8]) -> Result<Opinion> {
        let (text, mut findings, mut minor) =
            (String::from_utf8_lossy(patch), Vec::new(), Vec::new());
        let start = format!("From {} ", "0".repeat(40));
        let options = [
            "--no-signoff",
            "--no-summary",
            "--terse",
            "--showfile",
            "--color=never",
            "--ignore",
            UNCHECKED,
            "-",
        ];
        for mail in text.split(&start).filter(|it| !it.is_empty()) {
            let Some(output) =
                self.script("checkpatch.pl", &options, format!("{start}{mail}").as_bytes())?
            else {
                return Ok(absent(tools::PERL)
                    .unwrap_or(Opinion::Withheld("the tree has no checkpatch.pl".into())));
            };
            let lines = |output: Output| {
                Vec::from_iter(
                    output.text().lines().map(|it| it.trim_start_matches([':', ' ']).to_owned()),
                )
            };
            let (after, mut before) = (lines(output), None);
            if !after.is_empty() {
                before =
                    self.script("checkpatch.pl", &options, reversed(mail).as_bytes())?.map(lines);
            }
            for line in added(after, &before.unwrap_or_default()) {
                findings.extend(line.contains("ERROR:").then(|| line.clone()));
                minor.extend(line.contains("WARNING:").then_some(line));
            }
        }
        Ok(Opinion::Given { findings, minor })
    }

    fn recipients(&self, patch: &[u8]) -> Result<Vec<String>> {
        let options = ["--nogit", "--nogit-fallback", "--norolestats"];
        let listed = self
            .script("get_maintainer.pl", &options, patch)?
            .map(|it| it.text())
            .unwrap_or_default();
        Ok(listed.lines().filter(|it| it.contains('@')).take(100).map(str::to_owned).collect())
    }
}

fn given(after: Vec<String>, before: impl FnOnce() -> Result<Vec<String>>) -> Result<Opinion> {
    let before = if after.is_empty() { Vec::new() } else { before()? };
    Ok(Opinion::Given { findings: added(after, &before), minor: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reversed_diff_adds_the_old_lines() {
        let head = "diff --git a/a b/a\n--- a/a\n+++ b/a\n";
        let mail = format!("Subject: a\n\n- why\n---\n{head}@@ -1 +1,2 @@ f\n-a\n+b\n+c\n");
        assert_eq!(reversed(&mail), format!("{head}@@ -1,2 +1 @@ f\n+a\n-b\n-c\n"));
    }

    #[test]
    fn a_finding_that_has_only_moved_is_not_new_and_a_second_of_its_kind_is() {
        let lines = |lines: &[&str]| Vec::from_iter(lines.iter().map(|it| it.to_string()));
        let before =
            lines(&["a.c:3:1: warning: unused 'x'", "a.c:9:2-5: preceding lock on line 7"]);
        let after = [
            "a.c:12:2-5: preceding lock on line 10",
            "a.c:5:1: warning: unused 'x'",
            "a.c:8:1: warning: unused 'x'",
        ];
        assert_eq!(added(lines(&after), &before), [after[2]]);
    }
}
