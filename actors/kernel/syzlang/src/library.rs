//! A set of syzlang files. It can be resolved into calls, or cut down to what some calls need and
//! printed as one text.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use abaci_messages::{Text, message};
use abaci_process::Arch;

use super::{
    Descriptions, SyntaxError,
    constants::{self, literal},
    parse::{Body, Declaration, Term, parse},
    print,
    resolve::{Problem, Resolver},
};

pub(super) static PRELUDE: LazyLock<Vec<Declaration>> =
    LazyLock::new(|| parse(include_str!("prelude.txt"), 1).expect("the prelude is valid"));

#[derive(Clone, Debug, Default)]
pub struct Library {
    pub(super) declarations: Vec<Declaration>,
    pub(super) constants: BTreeMap<String, u64>,
    /// The first line number and the name of each file. Line numbers run on from one file to the
    /// next.
    files: Vec<(usize, String)>,
    lines: usize,
}

/// An error in one of a library's files.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}: {error}")]
pub struct FileError {
    pub file: String,
    pub error: SyntaxError,
}

/// A described call that cannot be used, because this kernel or the built-in engine lacks something
/// that it needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub call: String,
    pub reason: Text,
}

impl Library {
    /// Makes a library from one self-contained text.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let mut library = Self::default();
        library.add("", text, Arch::default()).map_err(|it| it.error)?;
        Ok(library)
    }

    /// Adds a file of descriptions, or of constants if `name` ends in `.const`. Returns the names
    /// of the calls that the file declares. A later declaration of a name replaces an earlier one.
    pub fn add(&mut self, name: &str, text: &str, arch: Arch) -> Result<Vec<String>, FileError> {
        if name.ends_with(".const") {
            self.constants.extend(constants::parse_const_file(text, arch));
            return Ok(Vec::new());
        }
        self.files.push((self.lines + 1, name.into()));
        let parsed = parse(text, self.lines + 1);
        self.lines += text.lines().count() + 1;
        let mut declarations = parsed.map_err(|error| self.locate(error))?;
        let own = format!("\"{}\"", arch.debian_name());
        let is_for_other_arch = |it: &Declaration| {
            matches!(it.body, Body::Meta)
                && it.name.head == "arches"
                && it.name.arguments.iter().all(|listed| listed.head != own)
        };
        if declarations.iter().any(is_for_other_arch) {
            declarations.retain(|it| !it.is_call());
        }
        for Declaration { name, body } in &declarations {
            if let Body::Define(value) = body {
                self.constants.extend(literal(value).map(|value| (name.head.clone(), value)));
            }
        }
        let calls = declarations.iter().filter(|it| it.is_call()).map(|it| it.name.head.clone());
        let calls = calls.collect();
        self.declarations.extend(declarations);
        Ok(calls)
    }

    fn locate(&self, error: SyntaxError) -> FileError {
        let file = self.files.iter().rfind(|(first, _)| *first <= error.line);
        let (first, file) = file.cloned().unwrap_or((1, String::new()));
        FileError {
            file,
            error: SyntaxError { line: (error.line + 1).saturating_sub(first), ..error },
        }
    }

    /// The last declaration of each call, in the order of the text.
    pub(super) fn calls(&self) -> Vec<&Declaration> {
        let mut seen = BTreeSet::new();
        let calls = self.declarations.iter().rev().filter(|it| it.is_call());
        let mut calls: Vec<_> = calls.filter(|call| seen.insert(&call.name.head)).collect();
        calls.reverse();
        calls
    }

    /// Returns the calls that resolve, and the problem of each call that does not.
    /// `with_syzkaller_only` keeps the pseudo-calls that the built-in engine lacks.
    pub(super) fn resolve(
        &self,
        is_lenient: bool,
        with_syzkaller_only: bool,
    ) -> (Descriptions, Vec<(String, Problem)>) {
        let declarations = PRELUDE.iter().chain(&self.declarations);
        let mut resolver = Resolver::new(declarations, self.constants.clone(), is_lenient);
        let mut problems = Vec::new();
        for declaration in self.calls() {
            let name = &declaration.name;
            let call = resolver.call(declaration).and_then(|call| match call {
                Some(call) if call.number.is_none() && !with_syzkaller_only => name
                    .unavailable(message!(syzlang_call_needs_syzkaller, call = call.system_call())),
                call => Ok(call),
            });
            match call {
                Ok(Some(call)) => {
                    resolver
                        .resolved
                        .index_by_name
                        .insert(call.name.clone(), resolver.resolved.calls.len());
                    resolver.resolved.calls.push(call);
                }
                Ok(None) => {}
                Err(problem) => problems.push((name.head.clone(), problem)),
            }
        }
        resolver.resolved.world = resolver.resolved.needed_world();
        (resolver.resolved, problems)
    }

    /// Returns the calls that the built-in engine can make, and the calls that are left out because
    /// they need something unavailable. A mistake in the text is an error.
    pub fn load(&self) -> Result<(Descriptions, Vec<LeftOut>), FileError> {
        let (descriptions, problems) = self.resolve(true, false);
        let left_out = problems.into_iter().map(|(call, problem)| match problem {
            Problem::Unavailable { reason, .. } => Ok(LeftOut { call, reason }),
            Problem::Syntax(error) => Err(self.locate(error)),
        });
        Ok((descriptions, left_out.collect::<Result<_, _>>()?))
    }

    /// Returns a library with only these calls and the declarations and constants that they need.
    pub fn extract(&self, calls: &[String]) -> Self {
        let wanted = BTreeSet::from_iter(calls);
        let is_named =
            |it: &&Declaration| !matches!(it.body, Body::Call { .. } | Body::Meta | Body::Include);
        let named = self.declarations.iter().filter(is_named).map(|it| (it.name.head.as_str(), it));
        let (sets, others): (BTreeMap<_, _>, _) =
            named.partition(|(_, it)| matches!(it.body, Body::Set(_)));
        let calls = self.calls().into_iter().filter(|call| wanted.contains(&call.name.head));
        let (mut kept, mut names): (Vec<Declaration>, _) =
            (calls.cloned().collect(), BTreeSet::new());
        let mut done = 0;
        while let Some(declaration) = kept.get_mut(done) {
            let mut found = declaration.names();
            found.retain(|name| names.insert(name.clone()));
            for declared in [&sets, &others] {
                kept.extend(
                    found.iter().filter_map(|it| declared.get(it.as_str()).copied().cloned()),
                );
            }
            done += 1;
        }
        // Keep the `include` lines only of the files that the kept declarations come from.
        let file =
            |it: &Declaration| self.files.partition_point(|(first, _)| *first <= it.name.line);
        let files: BTreeSet<usize> = kept.iter().map(file).collect();
        let includes = self.declarations.iter().filter(|it| matches!(it.body, Body::Include));
        kept.extend(includes.filter(|it| files.contains(&file(it))).cloned());
        kept.sort_by_key(|declaration| declaration.name.line);
        let constants =
            names.into_iter().filter_map(|it| Some((it.clone(), *self.constants.get(&it)?)));
        Self {
            declarations: kept,
            constants: constants.collect(),
            files: self.files.clone(),
            ..*self
        }
    }

    /// Removes a call. The engine then also drops it from the programs of an earlier corpus.
    pub fn remove_call(&mut self, name: &str) {
        self.declarations.retain(|it| !it.is_call() || it.name.head != name);
    }

    /// Returns the constants that have no value yet, each with its C expression, and the headers
    /// that the descriptions include.
    pub fn unknown_constants(&self) -> (BTreeMap<String, String>, Vec<String>) {
        let is_type = |it: &&Declaration| !matches!(it.body, Body::Define(_) | Body::Call { .. });
        let declared = PRELUDE.iter().chain(&self.declarations).filter(is_type);
        let declared: BTreeSet<&String> = declared.map(|it| &it.name.head).collect();
        let (mut unknown, mut headers) = (BTreeMap::new(), Vec::new());
        for mut declaration in self.declarations.iter().cloned() {
            for name in declaration.names().into_iter().filter(|it| !declared.contains(it)) {
                if name.contains(|c: char| c.is_ascii_uppercase()) && literal(&name).is_none() {
                    unknown.entry(name.clone()).or_insert(name);
                }
            }
            match declaration.body {
                Body::Define(expression) => drop(unknown.insert(declaration.name.head, expression)),
                Body::Include => headers.push(declaration.name.head),
                _ => {}
            }
        }
        unknown.retain(|name, _| !self.constants.contains_key(name) && !name.contains(['"', '`']));
        (unknown, headers)
    }

    /// Gives each unknown constant a dummy value, so that the descriptions can be checked before a
    /// compiler is available.
    pub fn assume_constants(&mut self) {
        self.constants.extend(self.unknown_constants().0.into_keys().map(|name| (name, 1)));
    }

    pub fn define(&mut self, name: String, value: u64) {
        self.constants.insert(name, value);
    }

    /// Prints the whole library as one text, with a `define` for each constant.
    pub fn text(&self) -> String {
        let defines =
            self.constants.iter().map(|(name, value)| format!("define {name} {value:#x}\n"));
        let is_kept =
            |it: &&Declaration| !matches!(it.body, Body::Define(_) | Body::Meta | Body::Include);
        format!(
            "{}\n{}",
            defines.collect::<String>(),
            print::text(self.declarations.iter().filter(is_kept))
        )
    }

    /// Returns a library in which the declarations in `text` replace those of the same names. They
    /// may use the library's constants and system calls, but may not define constants.
    pub fn amended(&self, text: &str) -> Result<Self, SyntaxError> {
        let mut amended = self.clone();
        for declaration in parse(text, 1)? {
            if matches!(declaration.body, Body::Define(_)) {
                let problem = "constants come from the compiler".into();
                return Err(SyntaxError { line: declaration.name.line, problem });
            }
            amended.declarations.retain(|it| it.name.head != declaration.name.head);
            amended.declarations.push(declaration);
        }
        let calls: Vec<String> = amended.calls().iter().map(|it| it.name.head.clone()).collect();
        let amended = amended.extract(&calls);
        Descriptions::parse(&amended.text()).map(|_| amended)
    }

    /// Returns a library in which each glob pattern is replaced by the files that matched it. A
    /// call whose pattern matched nothing is dropped, and so are the calls that depend on it.
    pub fn with_globs_expanded(&self, files: &BTreeMap<String, Vec<String>>) -> Self {
        let descriptions = self.resolve(true, false).0;
        let is_lost = |path: &String| files.get(path).is_some_and(Vec::is_empty);
        let mut expanded = self.extract(&descriptions.usable(|paths| paths.iter().any(is_lost)));
        let mut sets = BTreeMap::new();
        for declaration in &mut expanded.declarations {
            declaration.walk(&mut |term| {
                let pattern = term.arguments.first().filter(|_| term.head == "glob");
                let pattern = pattern.map(|it| it.head.trim_matches('"'));
                let Some(at) = files.keys().position(|it| Some(it.as_str()) == pattern) else {
                    return;
                };
                let quoted = |file: &String| Term::word(&crate::string_literal(file));
                let name = format!("found_files_{at}");
                sets.insert(
                    name.clone(),
                    files.values().nth(at).into_iter().flatten().map(quoted).collect(),
                );
                *term = Term { arguments: vec![Term::word(&name)], ..Term::word("string") };
            });
        }
        let set = |(name, values): (String, _)| Declaration {
            name: Term::word(&name),
            body: Body::Set(values),
        };
        expanded.declarations.extend(sets.into_iter().map(set));
        expanded
    }
}

impl Declaration {
    /// Lists each word in the declaration that may name another declaration or a constant.
    fn names(&mut self) -> Vec<String> {
        let system_call =
            self.name.head.split('$').next().filter(|it| self.is_call() && !it.starts_with("syz_"));
        let mut names = Vec::from_iter(system_call.map(|name| format!("__NR_{name}")));
        self.walk(&mut |term| names.extend(term.path()));
        names.retain(|name| self.name.arguments.iter().all(|parameter| parameter.head != *name));
        names
    }
}
