//! Says which lines of the target's source have run.
//!
//! KCOV reports blocks, and the debugging information gives the line on which each block starts. A
//! later line of the same block is told from the text. In doubt, a line does not count as run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::RangeInclusive,
    path::Path,
};

use abaci_csource::{Kind, decode_text, lines_with_words, outline, words};
use abaci_report::ObjectLines;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{BlockMap, blocks::block_starts};

/// The target's source files, and those that a series changes. This is stored as an artifact, so its
/// format must stay backward compatible.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SourceLines {
    /// Each compiled function, by its C file and its symbol.
    symbols: Vec<(String, String)>,
    pub files: BTreeMap<String, SourceFile>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SourceFile {
    pub text: String,
    /// The lines that a series changes.
    pub changed: BTreeSet<u32>,
    /// For each block that starts in this file: the line, the index of the block's symbol, and the
    /// block's offset in that symbol.
    blocks: Vec<(u32, u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LineState {
    Ran,
    NotRun,
    /// No block shows whether the line has run. It is not compiled, runs only at boot, or was merged
    /// with other code by the compiler.
    Unmeasured,
}

/// The blocks that have run, in the form that [`SourceLines`] has them.
pub struct ReachedBlocks(BTreeSet<(u32, u32)>);

impl SourceLines {
    /// Reads the C `files` of `source` and their objects. `changed` may name any file.
    pub fn read(
        [source, objects]: [&Path; 2],
        files: &[String],
        changed: &BTreeMap<String, BTreeSet<u32>>,
    ) -> Self {
        let mut all = Self::default();
        let is_c = |it: &&String| it.ends_with(".c") || it.ends_with(".h");
        let root = source.canonicalize().unwrap_or(source.into());
        for file in files.iter().chain(changed.keys().filter(is_c)) {
            // A series may add a link to any file of the worker, and this text is shown to users.
            let path = root.join(file).canonicalize().ok().filter(|it| it.starts_with(&root));
            let text = decode_text(&path.and_then(|it| fs::read(it).ok()).unwrap_or_default());
            let changed = changed.get(file).cloned().unwrap_or_default();
            let mut source = SourceFile { text, changed, blocks: Vec::new() };
            source.mark_statements_near_removals();
            all.files.insert(file.clone(), source);
        }
        let places = |file: &String| {
            let path = objects.join(file).with_extension("o");
            let (object, lines) = (fs::read(&path).ok()?, ObjectLines::open(&path)?);
            Some(block_starts(&object, &lines))
        };
        let read: Vec<_> = files.par_iter().map(|it| places(it).unwrap_or_default()).collect();
        for (file, functions) in files.iter().zip(read) {
            for (name, blocks) in functions {
                let symbol = all.symbols.len() as u32;
                all.symbols.push((file.clone(), name));
                for (offset, place) in blocks {
                    // The compiler names a file by a path that ends with its path in the tree.
                    let mut tails = place.file.match_indices('/').map(|it| &place.file[it.0 + 1..]);
                    let own = tails.find(|it| all.files.contains_key(*it)).unwrap_or(&place.file);
                    if let Some(own) = all.files.get_mut(own) {
                        own.blocks.push((place.line, symbol, offset));
                    }
                }
            }
        }
        all
    }

    /// The compiled functions that hold code of a changed function, which may be inlined in them. Each
    /// has the offsets of its blocks that hold a changed line.
    pub fn changed_symbols(&self) -> BTreeMap<(&str, &str), BTreeSet<u32>> {
        let mut symbols = BTreeMap::<u32, BTreeSet<u32>>::new();
        for file in self.files.values().filter(|it| !it.changed.is_empty()) {
            let is_changed =
                |lines: &RangeInclusive<u32>| file.changed.range(lines.clone()).next().is_some();
            for lines in file.functions().map(|it| it.1).filter(is_changed) {
                let blocks = file.blocks.iter().filter(|it| lines.contains(&it.0));
                // A line belongs to the last block that starts on it or before it.
                let start =
                    |line: &u32| blocks.clone().map(|it| it.0).filter(|it| it <= line).max();
                let starts =
                    BTreeSet::from_iter(file.changed.range(lines.clone()).filter_map(start));
                for (line, symbol, offset) in blocks {
                    symbols
                        .entry(*symbol)
                        .or_default()
                        .extend(starts.contains(line).then_some(offset));
                }
            }
        }
        let named = |(symbol, offsets)| {
            let (file, name) = self.symbols.get(symbol as usize)?;
            Some(((file.as_str(), name.as_str()), offsets))
        };
        symbols.into_iter().filter_map(named).collect()
    }

    pub fn reached(&self, map: &BlockMap, blocks: &BTreeSet<u32>) -> ReachedBlocks {
        let names = self.symbols.iter().map(|(file, name)| (file.as_str(), name.as_str()));
        let indices = BTreeMap::from_iter(names.zip(0..));
        let own = |block: &u32| {
            // The map looks up the byte before a block's address.
            let (symbol, offset) = map.symbol(*block)?;
            Some((*indices.get(&(symbol.file, symbol.name))?, offset + 1))
        };
        ReachedBlocks(blocks.iter().filter_map(own).collect())
    }
}

impl SourceFile {
    /// The name and the lines of each function.
    pub fn functions(&self) -> impl Iterator<Item = (String, RangeInclusive<u32>)> + use<> {
        let items = outline(self.text.as_bytes()).items.into_iter();
        items.filter(|it| it.kind == Kind::Function).map(|it| (it.name, it.lines))
    }

    /// A change may leave no statement of its own, as when a function's last statement is removed.
    /// The nearest statement then stands for the change, so that the function is not overlooked.
    fn mark_statements_near_removals(&mut self) {
        if self.changed.is_empty() {
            return;
        }
        let statements = self.states(&ReachedBlocks(BTreeSet::new()));
        for (_, lines) in self.functions() {
            let Some(&changed) = self.changed.range(lines.clone()).next() else { continue };
            let own = statements.range(lines).map(|it| *it.0);
            if !own.clone().any(|it| self.changed.contains(&it)) {
                self.changed.extend(own.min_by_key(|it| it.abs_diff(changed)));
            }
        }
    }

    /// The state of each line that has code in the body of a function.
    pub fn states(&self, reached: &ReachedBlocks) -> BTreeMap<u32, LineState> {
        let mut starts = BTreeMap::<u32, bool>::new();
        for (line, symbol, offset) in &self.blocks {
            *starts.entry(*line).or_default() |= reached.0.contains(&(*symbol, *offset));
        }
        let (text, code) =
            (Vec::from_iter(self.text.lines()), lines_with_words(self.text.as_bytes()));
        let mut states = BTreeMap::new();
        for (_, lines) in self.functions() {
            let has_blocks = starts.range(lines.clone()).next().is_some();
            let is_entered = starts.range(lines.clone()).any(|it| *it.1);
            let (mut is_in_body, mut flow) = (false, Flow::default());
            for (number, line) in lines.clone().zip(text.iter().skip(*lines.start() as usize - 1)) {
                let state = match (starts.get(&number), flow.state_of(line)) {
                    _ if has_blocks && !is_entered => LineState::NotRun,
                    (Some(true), _) => LineState::Ran,
                    (Some(false), _) => LineState::NotRun,
                    (None, _) if is_in_body && !flow.has_begun && is_entered => LineState::Ran,
                    (None, inherited) => inherited,
                };
                if line.starts_with('#') {
                    flow = Flow { has_begun: true, ..Flow::default() };
                } else if code.contains(&number)
                    && (is_in_body || line.contains('{') && line.contains(';'))
                {
                    flow.pass(line, state);
                    states.extend((!is_label(line)).then_some((number, state)));
                }
                is_in_body |= line.contains('{');
            }
        }
        states
    }
}

/// What the earlier lines of a function say about a line on which no block starts.
#[derive(Default)]
struct Flow {
    /// Whether a line has been passed that may keep later lines from running.
    has_begun: bool,
    /// The indentation and the state of the last line with code, unless that line jumps.
    last: Option<(usize, LineState)>,
    /// The indentation of the last line's statement, if that goes on in the next line.
    unfinished: Option<usize>,
}

fn indentation(line: &str) -> usize {
    line.chars().take_while(|c| c.is_whitespace()).map(|c| if c == '\t' { 8 } else { 1 }).sum()
}

fn has_word(line: &str, wanted: &[&str]) -> bool {
    words(line.as_bytes()).iter().any(|it| wanted.contains(it))
}

/// Whether a line only marks a place or a branch, and has no code of its own.
fn is_label(line: &str) -> bool {
    let words = words(line.as_bytes());
    words == ["else"]
        || words == ["do"]
        || line.trim_end().ends_with(':') && (words.len() == 1 || words.first() == Some(&"case"))
}

impl Flow {
    fn state_of(&self, line: &str) -> LineState {
        match self.last {
            // The rest of a condition may be skipped, but it is not worth telling from its start.
            Some((_, state)) if self.unfinished.is_some() => state,
            Some((last, state)) if last == indentation(line) => state,
            Some((last, LineState::NotRun)) if last < indentation(line) => LineState::NotRun,
            _ => LineState::Unmeasured,
        }
    }

    fn pass(&mut self, line: &str, state: LineState) {
        let end = line.split("/*").next().unwrap_or_default().trim_end();
        let depth = self.unfinished.unwrap_or(indentation(line));
        let goes_on = end.ends_with([',', '(', '&', '|', '=', '+', '-', '?']);
        let jumps = has_word(line, &["return", "goto", "break", "continue"]) && !goes_on;
        self.has_begun |= !goes_on && !end.ends_with(';') || jumps;
        self.unfinished = goes_on.then_some(depth);
        self.last = (!jumps && !is_label(line)).then_some((depth, state));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line that starts with `+` or `-` has a block that has or has not run. The result has a
    /// letter for each line.
    fn states(marked: &str) -> String {
        let (mut file, mut reached) = (SourceFile::default(), BTreeSet::new());
        for (number, line) in (1..).zip(marked.lines()) {
            file.text += &format!("{}\n", line.trim_start_matches(['+', '-']));
            file.blocks.extend(line.starts_with(['+', '-']).then_some((number, 0, number)));
            reached.extend(line.starts_with('+').then_some((0, number)));
        }
        let states = file.states(&ReachedBlocks(reached));
        let letter = |number| match states.get(&number) {
            Some(LineState::Ran) => 'R',
            Some(LineState::NotRun) => 'n',
            Some(LineState::Unmeasured) => '?',
            None => '.',
        };
        (1..=marked.lines().count() as u32).map(letter).collect()
    }

    #[test]
    fn a_line_without_a_block_counts_as_run_only_in_straight_code() {
        let function = "int f(int a)\n+{\n\tint b = g(a,\n\t\t  1);\n\t/* why */\n\tif (b)\n\
                        \t\treturn 1;\n+\th();\n\ti();\n#ifdef X\n\tj();\n#endif\n\
                        +\tif (a) {\n-\t\tk();\n\t\tl();\n\t}\nout:\n\treturn 0;\n}\n";
        assert_eq!(states(function), "..RR.R?RR.?.Rnn..?.");
    }

    #[test]
    fn a_removal_before_a_closing_brace_counts_as_a_changed_statement() {
        let text = "void f(void)\n{\n\tg();\n\th();\n}\n\nvoid i(void)\n{\n\tg();\n\n\th();\n}\n";
        let changed = [5, 6, 10, 11].into();
        let mut file = SourceFile { text: text.into(), changed, blocks: Vec::new() };
        file.mark_statements_near_removals();
        assert_eq!(file.changed, [4, 5, 6, 10, 11].into());
    }

    #[test]
    fn no_line_of_a_function_that_was_not_entered_or_not_compiled_has_run() {
        assert_eq!(states("void f(void)\n-{\n\tg();\n}\nvoid h(void)\n{\n\tg();\n}\n"), "..n...?.");
    }
}
