//! Finds a function's definition in a tree without compiling, by relying on the kernel's coding
//! style.

use std::ops::RangeInclusive;

use abaci_process::Result;
use regex::Regex;

use crate::{Kind, Source, outline, source_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub file: String,
    /// Line numbers start at 1.
    pub lines: RangeInclusive<u32>,
    pub text: String,
}

/// A regular expression for the start of the function's definition, in a syntax that both `git
/// grep` and the `regex` crate accept. Returns `None` if `name` is not a C identifier.
fn definition_start(name: &str) -> Option<String> {
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let (own, macros) = (source_name(name), r"(BPF_CALL_\d|DEFINE_IDTENTRY\w*)\(");
    is_name.then(|| match own.trim_start_matches("compat_").strip_prefix("sys_") {
        Some(call) => format!(r"(COMPAT_)?SYSCALL_DEFINE\d\({call}[,)]|{name}\("),
        None => format!(r"{own} ?\(|{macros}{own}[,)]"),
    })
}

fn definition_pattern(openings: &str) -> String {
    format!(r"^(\w[^;=]*[ *])?({openings})([^;]*|.*[}}])\s*$")
}

impl Source<'_> {
    /// For each function name, the C files that define a function with that name.
    pub fn files_defining(&self, functions: &[String]) -> Result<Vec<Vec<String>>> {
        self.files_defining_in(functions, "*.c")
    }

    /// For each function name, the files under git's `pathspec` that appear to define it.
    pub fn files_defining_in(
        &self,
        functions: &[String],
        pathspec: &str,
    ) -> Result<Vec<Vec<String>>> {
        let openings: Vec<Option<String>> =
            functions.iter().map(|name| definition_start(name)).collect();
        let all = Vec::from_iter(openings.iter().flatten().map(String::as_str)).join("|");
        let found = if all.is_empty() {
            Vec::new()
        } else {
            self.grep(&definition_pattern(&all), &[pathspec])?
        };
        let files = |opening: &Option<String>| {
            let defines = opening.as_ref().and_then(|it| Regex::new(&definition_pattern(it)).ok());
            let found = found
                .iter()
                .filter(|(_, line)| defines.as_ref().is_some_and(|it| it.is_match(line)));
            let mut files: Vec<String> = found.map(|(file, _)| file.clone()).collect();
            files.dedup();
            files
        };
        Ok(openings.iter().map(files).collect())
    }

    /// The definition of each function in a stack trace. If several files define one name, the file
    /// whose path is closest to the stack's other functions is used. A tie gives `None`.
    pub fn definitions(&self, stack: &[String]) -> Result<Vec<Option<Definition>>> {
        let files = self.files_defining(stack)?;
        let definition = |(at, name): (usize, &String)| {
            let others =
                files.iter().enumerate().filter(|(other, files)| *other != at && files.len() == 1);
            let shared = |a: &str, b: &str| {
                a.split('/').zip(b.split('/')).take_while(|(a, b)| a == b).count()
            };
            let shared_depth =
                |file: &String| others.clone().map(|(_, other)| shared(file, &other[0])).max();
            let best = files[at].iter().map(shared_depth).max()?;
            let mut nearest = files[at].iter().filter(|file| shared_depth(file) == best);
            self.definition(name, nearest.next().filter(|_| nearest.next().is_none())?)
        };
        Ok(stack.iter().enumerate().map(definition).collect())
    }

    pub fn definition(&self, name: &str, file: &str) -> Option<Definition> {
        let text = self.file(file)?;
        let mut items = outline(text.as_bytes()).items.into_iter();
        let item = items.find(|it| it.kind == Kind::Function && it.name == source_name(name))?;
        Some(Definition { file: file.into(), lines: item.lines, text: text[item.span].into() })
    }

    /// Maps a path from a log or from DWARF to a file in the tree, by dropping the build directory
    /// from its start.
    pub fn resolve(&self, path: &str) -> Option<String> {
        let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let parts = parts.rsplit(|part| *part == "..").next()?;
        (0..parts.len()).map(|at| parts[at..].join("/")).find(|it| self.file(it).is_some())
    }
}

#[cfg(test)]
mod tests {
    use abaci_git::testing::Sample;
    use abaci_process::Arch;

    use super::*;

    #[test]
    fn a_shared_static_name_resolves_to_the_file_nearest_its_caller() {
        let sample = Sample::new();
        let near = "static int get(int a,\n\tint b);\nstatic int\nget(int a, int b)\n{\n\treturn a;\n}\n\
                    SYSCALL_DEFINE1(fetch, int, a)\n{\n}\nint tiny(void) { return 1; }\n";
        let files = [
            ("Kconfig", ""),
            ("Makefile", ""),
            ("fs/a.c", near),
            ("net/b.c", "static int get(void)\n{\n}\n"),
        ];
        let source =
            Source::of_commit(&sample.store, sample.commit("tree", &files), Arch::X86_64).unwrap();
        let found = |stack: &[&str]| {
            let stack: Vec<String> = stack.iter().map(|it| it.to_string()).collect();
            Vec::from_iter(
                source.definitions(&stack).unwrap().into_iter().map(|it| it.map(|it| it.lines)),
            )
        };
        assert_eq!(
            found(&["get", "__x64_sys_fetch", "tiny", "a|b"]),
            [Some(3..=7), Some(8..=10), Some(11..=11), None]
        );
        assert_eq!(found(&["get"]), [None]);
        assert_eq!(source.resolve("/build/../linux/./fs/a.c").as_deref(), Some("fs/a.c"));
        assert_eq!(source.resolve("../../etc/passwd"), None);
    }
}
