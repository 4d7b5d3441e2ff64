//! Reads from the errors of a failed build which pieces broke it, and which absent ones cure that.
//!
//! Each cure is the narrowest one that fits. If it is not enough, the next build says so. A cure
//! that is too wide is worse, because it stays in every later set.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use crate::pieces::{Origin, Piece, Pieces};

/// Matches an error of the compiler or the linker, or gcc's note on where a macro in that error was
/// used. Only the compiler gives a line.
static DIAGNOSTIC: LazyLock<Regex> = LazyLock::new(|| {
    let place = r"(?<stem>[\w./+-]+)\.(?<suffix>[cho]):(?:(?<line>\d+):)?(?:\d+:|\(.*?\):)*";
    let error = r"(?:fatal )?(?:error:|undefined reference to) (?<message>[^;\n]*)";
    let other = "(?<expansion>note: in expansion of macro)|warning:";
    Regex::new(&format!("{place} (?:{error}|{other})")).expect("valid")
});
/// Matches a name that an error message quotes.
static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[`'‘](?:(?:const|struct|enum) )*(\w+)['’]").expect("valid"));

/// The `blamed` pieces need those in `cure`. If that is empty, nothing can make them build.
pub(crate) struct Lesson {
    pub(crate) blamed: Vec<usize>,
    pub(crate) cure: Vec<usize>,
}

struct BuildError<'a> {
    pieces: &'a Pieces,
    /// The index of the file that has the error, if the commit changes that file.
    file: Option<usize>,
    origin: Option<Origin>,
    names: BTreeSet<&'a str>,
}

type Test<'a> = &'a dyn Fn(&Piece) -> bool;

/// `set` is what was built, and `absent` is all that may be added to it.
pub(crate) fn lessons(
    pieces: &Pieces,
    set: &[usize],
    absent: &[usize],
    output: &str,
) -> Vec<Lesson> {
    let (mut exact, mut guessed) = (Vec::new(), None);
    let diagnostics = Vec::from_iter(DIAGNOSTIC.captures_iter(output));
    for group in diagnostics.chunk_by(|_, next| next.name("expansion").is_some()) {
        let Some(message) = group[0].name("message") else { continue };
        // An error in a macro is the fault of the code that uses the macro.
        let error = BuildError::of(pieces, set, &group[group.len() - 1], message.as_str());
        let (blamed, cure) = (error.blamed(set), error.exact_cure(absent));
        if !blamed.is_empty() && !cure.is_empty() {
            exact.push(Lesson { blamed, cure });
        } else if !blamed.is_empty() && guessed.is_none() {
            guessed = Some(Lesson { blamed, cure: error.guessed_cure(absent) });
        }
    }
    // An error that has no exact cure is often only a result of one that has.
    if exact.is_empty() { Vec::from_iter(guessed) } else { exact }
}

impl<'a> BuildError<'a> {
    fn of(
        pieces: &'a Pieces,
        set: &[usize],
        found: &regex::Captures<'_>,
        message: &'a str,
    ) -> Self {
        let suffix = if &found["suffix"] == "h" { "h" } else { "c" };
        let path = format!("/{}.{suffix}", &found["stem"]);
        let files = pieces.files.iter().map(|it| &it.change.path).enumerate();
        let files = files.filter(|it| path.strip_suffix(it.1).is_some_and(|it| it.ends_with('/')));
        let file = files.max_by_key(|it| it.1.len()).map(|it| it.0);
        let line = found.name("line").and_then(|it| it.as_str().parse::<usize>().ok());
        Self {
            pieces,
            file,
            origin: file.zip(line).map(|(file, line)| pieces.origin(set, file, line)),
            names: QUOTED.captures_iter(message).map(|it| it.extract::<1>().1[0]).collect(),
        }
    }

    fn blamed(&self, set: &[usize]) -> Vec<usize> {
        if let Some(Origin::Added(piece)) = self.origin {
            return vec![piece];
        }
        let tests: [Test<'_>; 5] = [
            &|it| self.defines_name(it) && self.is_visible(it),
            &|it| self.is_in_file(it) && self.has_name(it),
            &|it| self.has_name(it),
            &|it| self.is_in_file(it),
            &|it| self.pieces.files[it.file].is_header(),
        ];
        self.first_match(set, &tests)
    }

    fn exact_cure(&self, absent: &[usize]) -> Vec<usize> {
        let is_in_same_definition = |it: &Piece| {
            matches!(self.origin, Some(Origin::Added(at))
                if !self.pieces.list[at].definitions.is_disjoint(&it.definitions))
        };
        let declares_name = |it: &Piece| {
            let is_new = |name: &str| !self.pieces.files[it.file].old_words.contains(name);
            self.names.iter().any(|name| it.declared.contains(*name) && is_new(name))
        };
        let tests: [Test<'_>; 7] = [
            // The commit also changes the old line that broke.
            &|it| {
                matches!(self.origin, Some(Origin::Old(line))
                    if self.is_in_file(it) && it.hunks.iter().any(|hunk| hunk.old.contains(&line)))
            },
            &|it| {
                let is_named = |name: &String| self.names.contains(name.as_str());
                it.new_members.iter().any(|(owner, member)| is_named(owner) && is_named(member))
            },
            // The name is a local variable or a label.
            &|it| self.is_in_file(it) && is_in_same_definition(it) && self.has_name(it),
            &|it| self.is_in_file(it) && declares_name(it),
            &|it| self.defines_name(it) && self.has_name(it),
            &|it| self.is_visible(it) && declares_name(it),
            &|it| self.is_in_file(it) && self.has_name(it),
        ];
        self.first_match(absent, &tests)
    }

    fn guessed_cure(&self, absent: &[usize]) -> Vec<usize> {
        // An error that names nothing may come from a member whose type has changed.
        let changes_member = |it: &Piece| match self.origin {
            Some(Origin::Added(at)) if it.is_data && self.is_visible(it) => {
                let mut used = self.pieces.list[at].members_used.iter();
                used.any(|member| it.declared.contains(member))
                    && it.definitions.iter().any(|owner| self.pieces.scope_has(at, owner))
            }
            _ => false,
        };
        self.first_match(
            absent,
            &[&changes_member, &|it| self.is_in_file(it) && it.is_loose, &|it| self.is_in_file(it)],
        )
    }

    /// The pieces that pass the first test that any of them passes.
    fn first_match(&self, all: &[usize], tests: &[Test<'_>]) -> Vec<usize> {
        let passing = |test: &Test<'_>| {
            Vec::from_iter(all.iter().copied().filter(|at| test(&self.pieces.list[*at])))
        };
        tests.iter().map(passing).find(|it| !it.is_empty()).unwrap_or_default()
    }

    fn is_in_file(&self, piece: &Piece) -> bool {
        self.file == Some(piece.file)
    }

    fn is_visible(&self, piece: &Piece) -> bool {
        self.is_in_file(piece) || self.pieces.files[piece.file].is_header()
    }

    fn has_name(&self, piece: &Piece) -> bool {
        self.names.iter().any(|name| piece.mentions(name))
    }

    fn defines_name(&self, piece: &Piece) -> bool {
        self.names.iter().any(|name| piece.definitions.contains(*name))
    }
}
