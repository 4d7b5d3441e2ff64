//! Maps the target's instrumented basic blocks to files and functions, for coverage reports.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use abaci_process::Result;
use abaci_report::{ObjectLines, Place};
use abaci_vm::{Guest, Trace};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};
use serde::{Deserialize, Serialize};

/// The KCOV hook, which the compiler calls from each basic block.
const HOOK: &str = "__sanitizer_cov_trace_pc";
/// A block's address is that to which the hook returns. On both architectures it lies this far past
/// the hook's relocation.
const RETURN_DISTANCE: u64 = 4;

/// The addresses and block counts of the target's functions. The map is stored as an artifact, so
/// its format must stay backward compatible.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BlockMap {
    /// Sorted by address. Sections with no known address come first.
    sections: Vec<Section>,
}

/// The functions in one section of one object file, which the linker keeps together.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Section {
    file: String,
    /// The low 32 bits of the section's address. For a module, it is unknown until the module
    /// loads.
    start: Option<u32>,
    size: u32,
    functions: Vec<Function>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Function {
    name: String,
    offset: u32,
    size: u32,
    blocks: u32,
    /// For each block, its offset in the function and its line in the C file. The line is 0 for
    /// code from a header. Only a map for comparing two kernels has these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lines: Vec<(u32, u32)>,
    /// If the function holds code that the series under test changes, the offsets of the blocks that
    /// hold a changed line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    changed: Option<BTreeSet<u32>>,
}

/// Where a block is in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourcePlace<'a> {
    pub file: &'a str,
    pub function: &'a str,
    /// 0 if it is not known.
    pub line: u32,
}

/// A compiled function, or a piece of one such as `f.cold`. Symbols from two kernels are equal if
/// their file, name, size and block count are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Symbol<'a> {
    pub file: &'a str,
    pub(crate) name: &'a str,
    size: u32,
    pub(crate) blocks: u32,
    pub(crate) changed: Option<&'a BTreeSet<u32>>,
}

impl<'a> Symbol<'a> {
    fn of(
        section: &'a Section,
        Function { name, size, blocks, changed, .. }: &'a Function,
    ) -> Self {
        Self { file: &section.file, name, size: *size, blocks: *blocks, changed: changed.as_ref() }
    }

    /// The name of the source function. `f.cold` and `f.part.0` are pieces of `f`.
    pub(crate) fn function(&self) -> &'a str {
        abaci_csource::source_name(self.name.split('.').next().unwrap_or_default())
    }
}

/// How many blocks of a file or a function were covered, and how many it has in total.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Covered {
    pub name: String,
    pub covered: u32,
    pub blocks: u32,
    /// The coverage of each function, if this entry is a file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Covered>,
}

/// An instrumented function of an object file.
struct Instrumented {
    name: String,
    offset: u64,
    size: u64,
    /// The offset of each call of the hook in the function's section.
    hooks: Vec<u64>,
}

impl Instrumented {
    /// The offset in this function of the block that calls the hook at `hook`.
    fn block(&self, hook: u64) -> u32 {
        (hook + RETURN_DISTANCE - self.offset) as u32
    }
}

/// The index, the size and the instrumented functions of each section that has any.
fn instrumented(object: &[u8]) -> Vec<(usize, u64, Vec<Instrumented>)> {
    let Ok(object) = object::File::parse(object) else { return Vec::new() };
    let is_hook = |target| match target {
        RelocationTarget::Symbol(at) => {
            object.symbol_by_index(at).is_ok_and(|it| it.name() == Ok(HOOK))
        }
        _ => false,
    };
    // No program can reach code that runs only at boot or at module unload.
    let is_runtime = |name: &str| !name.starts_with(".init") && !name.starts_with(".exit");
    let runtime = object.sections().filter(|section| section.name().is_ok_and(is_runtime));
    let section = |section: object::Section<'_, '_>| {
        let hooks = section.relocations().filter(|(_, it)| is_hook(it.target())).map(|(at, _)| at);
        let hooks: BTreeSet<u64> = hooks.collect();
        let own = object.symbols().filter(|it| {
            it.kind() == SymbolKind::Text && it.section_index() == Some(section.index())
        });
        let function = |symbol: object::Symbol<'_, '_>| {
            let (offset, size) = (symbol.address(), symbol.size());
            let hooks = Vec::from_iter(hooks.range(offset..offset + size).copied());
            let name = symbol.name().ok().filter(|_| !hooks.is_empty())?.into();
            Some(Instrumented { name, offset, size, hooks })
        };
        let mut functions = Vec::from_iter(own.filter_map(function));
        // Drop aliases, which would count the same blocks twice.
        functions.sort_by_key(|function| function.offset);
        functions.dedup_by_key(|function| function.offset);
        (!functions.is_empty()).then(|| (section.index().0, section.size(), functions))
    };
    runtime.filter_map(section).collect()
}

fn sections(file: &str, object: &[u8], source: Option<&ObjectLines>) -> Vec<Section> {
    let function = |section: usize, it: &Instrumented| {
        let line = |hook: &u64| {
            let place = source?.place(section, *hook).filter(|it| it.file.ends_with(file));
            Some((it.block(*hook), place.map_or(0, |it| it.line)))
        };
        Function {
            name: it.name.clone(),
            offset: it.offset as u32,
            size: it.size as u32,
            blocks: it.hooks.len() as u32,
            lines: it.hooks.iter().filter_map(line).collect(),
            changed: None,
        }
    };
    let section = |(index, size, functions): (usize, u64, Vec<Instrumented>)| Section {
        file: file.into(),
        start: None,
        size: size as u32,
        functions: functions.iter().map(|it| function(index, it)).collect(),
    };
    instrumented(object).into_iter().map(section).collect()
}

/// Each function of an object file, with the offset and the place of each of its blocks. A block of
/// inlined code has a place in each function that it is inlined into.
pub(crate) fn block_starts(
    object: &[u8],
    source: &ObjectLines,
) -> Vec<(String, Vec<(u32, Place)>)> {
    let mut starts = Vec::new();
    for (section, _, functions) in instrumented(object) {
        for function in functions {
            let places = function.hooks.iter().flat_map(|hook| {
                source.places(section, *hook).into_iter().map(|it| (function.block(*hook), it))
            });
            starts.push((function.name.clone(), places.collect()));
        }
    }
    starts
}

#[cfg(test)]
impl BlockMap {
    /// A map for tests, from function names and sizes. The functions start at 1000, 1100 and so on.
    pub(crate) fn for_tests(functions: &[(&str, u32)]) -> Self {
        let function = |(at, &(name, size)): (u32, &(&str, u32))| Function {
            name: name.into(),
            offset: 100 * at,
            size,
            blocks: size,
            lines: Vec::new(),
            changed: None,
        };
        let functions = (0..).zip(functions).map(function).collect();
        Self {
            sections: vec![Section {
                file: "a.c".into(),
                start: Some(1000),
                size: 1000,
                functions,
            }],
        }
    }
}

impl BlockMap {
    /// Builds the map for the C `files`, from their object files in the build directory `objects`.
    pub fn of(objects: &Path, files: impl Iterator<Item = impl AsRef<str>>) -> Self {
        Self::read(objects, files, |_| None)
    }

    /// Like [`Self::of`], with the source line of each block.
    pub fn with_lines(objects: &Path, files: impl Iterator<Item = impl AsRef<str>>) -> Self {
        Self::read(objects, files, ObjectLines::open)
    }

    fn read(
        objects: &Path,
        files: impl Iterator<Item = impl AsRef<str>>,
        lines: fn(&Path) -> Option<ObjectLines>,
    ) -> Self {
        let read = |file: &str| {
            let path = objects.join(file).with_extension("o");
            sections(file, &fs::read(&path).unwrap_or_default(), lines(&path).as_ref())
        };
        let mut map = Self { sections: files.flat_map(|it| read(it.as_ref())).collect() };
        map.locate(&fs::read_to_string(objects.join("System.map")).unwrap_or_default());
        map
    }

    /// Fills in missing section addresses from `symbols`, which has the format of `/proc/kallsyms`.
    pub fn locate(&mut self, symbols: &str) {
        let mut addresses: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        for line in symbols.lines() {
            if let [address, _, name, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
                && let Ok(address) = u64::from_str_radix(address, 16)
            {
                addresses.entry(name).or_default().push(address as u32);
            }
        }
        for section in self.sections.iter_mut().filter(|section| section.start.is_none()) {
            // Static functions can share names, so use the start that most of the functions imply.
            let mut votes: BTreeMap<u32, usize> = BTreeMap::new();
            for function in &section.functions {
                let starts = addresses.get(function.name.as_str()).into_iter().flatten();
                starts.for_each(|it| {
                    *votes.entry(it.wrapping_sub(function.offset)).or_default() += 1
                });
            }
            votes.retain(|_, votes| 2 * *votes > section.functions.len());
            section.start =
                votes.into_iter().max_by_key(|(_, votes)| *votes).map(|(start, _)| start);
        }
        self.sections.sort_by_key(|section| section.start);
    }

    /// Marks the functions that the fuzzer is to steer to. Each is named by its file and symbol.
    pub fn mark_changed(&mut self, changed: &BTreeMap<(&str, &str), BTreeSet<u32>>) {
        for Section { file, functions, .. } in &mut self.sections {
            for function in functions {
                function.changed = changed.get(&(file, &function.name)).cloned();
            }
        }
    }

    pub fn is_located(&self) -> bool {
        self.sections.iter().all(|section| section.start.is_some())
    }

    /// Drops the sections with no address. They come from stale objects that are not in this
    /// kernel.
    pub fn drop_unlocated(&mut self) {
        self.sections.retain(|section| section.start.is_some());
    }

    /// The index of a block's section, and its offset there. KCOV reports the hook's return
    /// address, which can be just past the end of a function, so the byte before it is looked up.
    fn section(&self, block: u32) -> Option<(usize, u32)> {
        let at = self.sections.partition_point(|it| it.start < Some(block)).checked_sub(1)?;
        let offset = block - 1 - self.sections[at].start?;
        (offset < self.sections[at].size).then_some((at, offset))
    }

    /// The symbol that contains a block, and the block's offset in that symbol.
    pub(crate) fn symbol(&self, block: u32) -> Option<(Symbol<'_>, u32)> {
        let (at, offset) = self.section(block)?;
        let section = &self.sections[at];
        let at = section.functions.partition_point(|it| it.offset <= offset).checked_sub(1)?;
        let function = &section.functions[at];
        Some((Symbol::of(section, function), offset - function.offset))
    }

    pub(crate) fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.sections.iter().flat_map(|it| it.functions.iter().map(move |own| Symbol::of(it, own)))
    }

    /// Every block of a map that has lines: its address, its symbol, and its offset and line there.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (u32, Symbol<'_>, u32, u32)> {
        let located = self.sections.iter().filter_map(|it| Some((it, it.start?)));
        located.flat_map(|(section, start)| {
            section.functions.iter().flat_map(move |function| {
                function.lines.iter().map(move |&(offset, line)| {
                    let address = start.wrapping_add(function.offset + offset);
                    (address, Symbol::of(section, function), offset, line)
                })
            })
        })
    }

    /// The code size of each function, summed over its pieces and over functions with the same
    /// name.
    pub(crate) fn sizes(&self) -> BTreeMap<String, u32> {
        let mut sizes = BTreeMap::new();
        self.symbols()
            .for_each(|it| *sizes.entry(it.function().to_owned()).or_default() += it.size);
        sizes
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.symbols().any(|it| it.function() == name)
    }

    /// Adds the addresses of the guest's loaded modules, and drops the sections that the guest
    /// lacks.
    pub fn complete(&mut self, guest: &mut Guest) -> Result<()> {
        if !self.is_located() {
            self.locate(&guest.module_symbols()?);
            self.drop_unlocated();
        }
        Ok(())
    }

    pub fn contains(&self, block: u32) -> bool {
        self.section(block).is_some()
    }

    /// Removes coverage outside the target from a trace. The only other instrumented code is on the
    /// way into an `mmap`, so a call's entries need filtering only if the first one is outside the
    /// target.
    pub(crate) fn keep_target_only(&self, trace: &mut Trace) {
        if trace.blocks.first().is_some_and(|block| !self.contains(*block)) {
            trace.blocks.retain(|block| self.contains(*block));
        }
        trace.background.retain(|block| self.contains(*block));
        if trace.comparisons.first().is_some_and(|it| !self.contains(it.site)) {
            trace.comparisons.retain(|it| self.contains(it.site));
        }
    }

    /// The coverage of each file and of its functions, sorted by name.
    pub fn covered(&self, blocks: &BTreeSet<u32>) -> Vec<Covered> {
        let reached: BTreeSet<(usize, u32)> =
            blocks.iter().filter_map(|it| self.section(*it)).collect();
        let mut files: BTreeMap<&str, BTreeMap<&str, (u32, u32)>> = BTreeMap::new();
        for (at, section) in self.sections.iter().enumerate() {
            for Function { name, offset, size, blocks, .. } in &section.functions {
                // `f.cold` and `f.part.0` are pieces of `f`.
                let name = name.split('.').next().unwrap_or_default();
                let counts = files.entry(&section.file).or_default().entry(name).or_default();
                let covered = reached.range((at, *offset)..(at, offset + size)).count() as u32;
                *counts = (counts.0 + covered.min(*blocks), counts.1 + blocks);
            }
        }
        let function = |(name, (covered, blocks)): (&str, _)| Covered {
            name: name.into(),
            covered,
            blocks,
            functions: Vec::new(),
        };
        let file = |(name, functions): (&str, BTreeMap<_, _>)| {
            let functions: Vec<Covered> = functions.into_iter().map(function).collect();
            let (covered, blocks) =
                functions.iter().fold((0, 0), |sum, it| (sum.0 + it.covered, sum.1 + it.blocks));
            Covered { name: name.into(), covered, blocks, functions }
        };
        files.into_iter().map(file).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_static_function_is_not_confused_with_one_in_another_file() {
        let directory = tempfile::tempdir().unwrap();
        let code = "int one(void) { return 1; }\nstatic int two(int a) { return a ? one() : 2; }\nvoid *p = two;";
        fs::write(directory.path().join("a.c"), code).unwrap();
        let mut gcc = Command::new("gcc");
        gcc.current_dir(&directory).args(["-c", "-fsanitize-coverage=trace-pc", "a.c"]);
        assert!(gcc.status().unwrap().success());
        let mut map = BlockMap::of(directory.path(), ["a.c", "absent.c"].into_iter());
        assert!(!map.is_located());

        let two = 0x1000 + map.sections[0].functions[1].offset;
        map.locate(&format!(
            "ffffffff00009000 t two\nffffffff00001000 T one\nffffffff{two:08x} t two\t[a]\n"
        ));
        let files = map.covered(&[two + 9, 0x9009].into());
        let counts: Vec<_> =
            files[0].functions.iter().map(|it| (&*it.name, it.covered, it.blocks > 2)).collect();
        assert_eq!(counts, [("one", 0, false), ("two", 1, true)]);
    }
}
