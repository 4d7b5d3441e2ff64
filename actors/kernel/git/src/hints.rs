//! Rates how closely each commit's changes relate to a crash, to guide a bisection.

use std::collections::{HashMap, HashSet};

use abaci_process::Result;

use crate::{
    Hash, Store,
    paths::{is_under, split},
};

/// How many commits are diffed at a time. This limits memory use.
const BATCH_SIZE: usize = 5000;

/// How closely a commit relates to a crash, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    /// The commit changes no file that the kernel build uses.
    Inert,
    None,
    /// The commit changes the code under test.
    Target,
    /// The commit changes one of the crash's files.
    File,
    /// The commit changes one of the crash's functions, or a call to one.
    Function,
}

#[derive(Default)]
pub struct HintInputs<'a> {
    /// The functions in the crash report.
    pub functions: &'a [String],
    /// The source files in the crash report, or directories that stand for all their files.
    pub files: &'a [String],
    /// The directories and files of the code under test.
    pub paths: &'a [String],
    /// A commit, and the source files that its kernel was compiled from, one per line.
    pub compiled: Option<(Hash, &'a str)>,
}

impl Store {
    /// Rates each of `commits`. A commit with no hint may be left out of the result.
    pub fn hints(&self, commits: &[Hash], inputs: &HintInputs<'_>) -> Result<HashMap<Hash, Hint>> {
        let tree = inputs
            .compiled
            .map(|(at, _)| self.read(&["ls-tree", "-r", "--name-only", &at.to_string()]));
        let tree = tree.transpose()?.unwrap_or_default();
        let unused = unused(&tree, inputs.compiled.map_or("", |it| it.1));
        let of_path = |path: &str| match path {
            _ if inputs.files.iter().any(|file| is_under(path, file)) => Hint::File,
            _ if unused.contains(path) => Hint::Inert,
            _ if inputs.paths.iter().any(|outer| is_under(path, outer)) => Hint::Target,
            _ => Hint::None,
        };
        let named = Vec::from_iter(inputs.files.iter().chain(inputs.paths).map(String::as_str));
        let mut list = vec!["--literal-pathspecs", "diff-tree", "--stdin", "-r", "--raw", "--"];
        // The other files matter only for telling which commits are inert.
        list.extend(named.iter().filter(|_| inputs.compiled.is_none()));
        let mut hints = HashMap::new();
        for chunk in
            commits.chunks(BATCH_SIZE).filter(|_| inputs.compiled.is_some() || !named.is_empty())
        {
            let changes = self.read_with_stdin(&list, chunk)?;
            for (commit, line) in by_commit(&String::from_utf8_lossy(&changes)) {
                let hint = hints.entry(commit).or_insert(Hint::Inert);
                *hint = of_path(line.split_once('\t').map_or("", |it| it.1)).max(*hint);
            }
        }
        let is_near = |commit: &&Hash| hints.get(commit).is_some_and(|hint| *hint >= Hint::Target);
        let near = Vec::from_iter(commits.iter().filter(is_near).copied());
        let mut diff = vec!["--literal-pathspecs", "diff-tree", "--stdin", "-p", "-U0", "--"];
        diff.extend(named);
        for chunk in near.chunks(BATCH_SIZE / 10).filter(|_| !inputs.functions.is_empty()) {
            // A hunk header names the enclosing function, and a changed line may call or define
            // one.
            for (commit, line) in
                by_commit(&String::from_utf8_lossy(&self.read_with_stdin(&diff, chunk)?))
            {
                if line.starts_with(['@', '+', '-'])
                    && inputs.functions.iter().any(|it| calls(line, it))
                {
                    hints.insert(commit, Hint::Function);
                }
            }
        }
        Ok(hints)
    }

    /// `files`, together with the names that they had earlier in `without..newest`.
    pub fn with_earlier_names(
        &self,
        files: &[String],
        without: Hash,
        newest: Hash,
    ) -> Result<Vec<String>> {
        let (mut names, span) = (files.to_vec(), format!("{without}..{newest}"));
        let kind =
            |at: Hash, file| Ok(self.try_run(&["cat-file", "-t", &format!("{at}:{file}")])?.text());
        for file in files {
            let [before, now]: [Result<String>; 2] = [without, newest].map(|at| kind(at, file));
            if before?.is_empty() && now?.trim() == "blob" {
                let log = [
                    "--literal-pathspecs",
                    "log",
                    "--follow",
                    "--name-only",
                    "--format=",
                    &span,
                    "--",
                    file,
                ];
                names.extend(self.read(&log)?.lines().map(str::to_owned));
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }
}

/// Pairs each line of `git diff-tree --stdin` output with the commit that it belongs to.
pub(crate) fn by_commit(output: &str) -> impl Iterator<Item = (Hash, &str)> {
    let mut commit = None;
    output.lines().filter_map(move |line| {
        match Some(line).filter(|it| it.len() == 40).and_then(|it| it.parse().ok()) {
            Some(next) => commit.replace(next).and(None),
            None => Some((commit?, line)),
        }
    })
}

fn calls(line: &str, function: &str) -> bool {
    line.match_indices(function).any(|(at, _)| {
        line[at + function.len()..].starts_with('(')
            && !line[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_')
    })
}

/// The files in `tree` that the build does not use. A file that is absent from `tree` is never
/// included, since an older commit may have compiled it.
pub(crate) fn unused<'a>(tree: &'a str, compiled: &str) -> HashSet<&'a str> {
    let compiled: HashSet<&str> = compiled.lines().collect();
    let parents = compiled.iter().flat_map(|it| it.match_indices('/').map(|(at, _)| &it[..at]));
    let directories: HashSet<&str> = parents.chain([""]).collect();
    let is_unused = |path: &&str| {
        let (directory, name) = split(path);
        let is_source_or_document =
            [".c", ".h", ".S", ".rs", ".rst", ".txt", ".yaml"].iter().any(|it| name.ends_with(it));
        // Any Kconfig file may select an option that affects the build, and a script may generate
        // code.
        let may_affect_build = name.starts_with("Kconfig")
            || path.starts_with("scripts/")
            || directories.contains(directory) && !is_source_or_document && name != "MAINTAINERS";
        !compiled.is_empty() && !compiled.contains(path) && !may_affect_build
    };
    tree.lines().filter(is_unused).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    #[test]
    fn commits_are_ranked_from_the_faulting_function_to_what_is_never_compiled() {
        let sample = Sample::new();
        let code = |get, other| {
            format!(
                "int dev_get(void)\n{{\n\treturn {get};\n}}\n\nint my_dev_get(void)\n{{\n\treturn {other};\n}}\n"
            )
        };
        sample.commit("root", &[("dev/a.c", &code(0, 0)), ("mm/old.c", "")]);
        let change = |path, text: &str| sample.commit("change", &[(path, text)]);
        let expected = [
            (change("dev/a.c", &code(1, 0)), Hint::Function),
            (change("dev/a.c", &code(1, 1)), Hint::File),
            (change("dev/b.c", "1"), Hint::Target),
            (change("mm/slab.c", "1"), Hint::None),
            (change("mm/Makefile", "1"), Hint::None),
            (change("mm/old.c", "1"), Hint::None),
            (change("dev/off.c", "1"), Hint::Inert),
            (change("sound/Makefile", "1"), Hint::Inert),
        ];
        sample.git(&["rm", "mm/old.c"]);
        let compiled = Some((sample.commit("remove", &[]), "dev/a.c\ndev/b.c\nmm/slab.c"));
        let inputs = HintInputs {
            functions: &["dev_get".into()],
            files: &["dev/a.c".into()],
            paths: &["dev".into()],
            compiled,
        };
        assert_eq!(sample.store.hints(&expected.map(|it| it.0), &inputs).unwrap(), expected.into());
    }
}
