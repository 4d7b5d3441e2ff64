//! How near each commit's changes are to a crash.

use std::collections::{HashMap, HashSet};

use abaci_process::Result;

use crate::{
    Hash, Store,
    paths::{is_under, split},
};

/// Commits are diffed so many at a time, which bounds memory.
const CHUNK: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    /// It changes nothing that the kernel is compiled from.
    Inert,
    None,
    Target,
    File,
    Function,
}

#[derive(Default)]
pub struct Leads<'a> {
    pub functions: &'a [String],
    pub files: &'a [String],
    /// The directories and files of the target.
    pub paths: &'a [String],
    /// A commit, and the files that its kernel was compiled from, one a line.
    pub compiled: Option<(Hash, &'a str)>,
}

impl Store {
    /// Merges and empty commits are left out.
    pub fn hints(&self, commits: &[Hash], leads: &Leads<'_>) -> Result<HashMap<Hash, Hint>> {
        let tree = leads
            .compiled
            .map(|(at, _)| self.read(&["ls-tree", "-r", "--name-only", &at.to_string()]));
        let tree = tree.transpose()?.unwrap_or_default();
        let unused = unused(&tree, leads.compiled.map_or("", |it| it.1));
        let of_path = |path: &str| match path {
            _ if leads.files.iter().any(|file| file == path) => Hint::File,
            _ if unused.contains(path) => Hint::Inert,
            _ if leads.paths.iter().any(|outer| is_under(path, outer)) => Hint::Target,
            _ => Hint::None,
        };
        let mut hints = HashMap::new();
        for chunk in commits.chunks(CHUNK) {
            let changes = self.read_each(&["diff-tree", "--stdin", "-r", "--raw"], chunk)?;
            for (commit, line) in by_commit(&String::from_utf8_lossy(&changes)) {
                let hint = hints.entry(commit).or_insert(Hint::Inert);
                *hint = of_path(line.split_once('\t').map_or("", |it| it.1)).max(*hint);
            }
        }
        let is_near = |commit: &&Hash| hints.get(commit).is_some_and(|hint| *hint >= Hint::Target);
        let near = Vec::from_iter(commits.iter().filter(is_near).copied());
        let mut diff = vec!["--literal-pathspecs", "diff-tree", "--stdin", "-p", "-U0", "--"];
        diff.extend(leads.files.iter().chain(leads.paths).map(String::as_str));
        for chunk in near.chunks(CHUNK / 10).filter(|_| !leads.functions.is_empty()) {
            // A hunk's heading names the function that it is in, and a changed line may call or define one.
            for (commit, line) in
                by_commit(&String::from_utf8_lossy(&self.read_each(&diff, chunk)?))
            {
                if line.starts_with(['@', '+', '-'])
                    && leads.functions.iter().any(|it| calls(line, it))
                {
                    hints.insert(commit, Hint::Function);
                }
            }
        }
        Ok(hints)
    }
}

fn by_commit(output: &str) -> impl Iterator<Item = (Hash, &str)> {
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

/// The files of the tree that take no part in its build. One that the tree lacks may have, earlier.
fn unused<'a>(tree: &'a str, compiled: &str) -> HashSet<&'a str> {
    let compiled: HashSet<&str> = compiled.lines().collect();
    let parents = compiled.iter().flat_map(|it| it.match_indices('/').map(|(at, _)| &it[..at]));
    let directories: HashSet<&str> = parents.chain([""]).collect();
    let is_unused = |path: &&str| {
        let (directory, name) = split(path);
        let is_read_by_others =
            [".c", ".h", ".S", ".rs", ".rst", ".txt", ".yaml"].iter().any(|it| name.ends_with(it));
        // A Kconfig file anywhere may select an option here, and a script may generate code.
        let may_steer = name.starts_with("Kconfig")
            || path.starts_with("scripts/")
            || directories.contains(directory) && !is_read_by_others && name != "MAINTAINERS";
        !compiled.is_empty() && !compiled.contains(path) && !may_steer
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
        let leads = Leads {
            functions: &["dev_get".into()],
            files: &["dev/a.c".into()],
            paths: &["dev".into()],
            compiled,
        };
        assert_eq!(sample.store.hints(&expected.map(|it| it.0), &leads).unwrap(), expected.into());
    }
}
