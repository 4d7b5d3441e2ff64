//! Where the target's instrumented blocks are, so that coverage can be told by file and function.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use abaci_process::Result;
use abaci_vm::{Guest, Trace};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};
use serde::{Deserialize, Serialize};

/// What the compiler makes each block call.
const HOOK: &str = "__sanitizer_cov_trace_pc";

/// It is stored, so its format only grows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BlockMap {
    /// In order of address. Those with none come first.
    sections: Vec<Section>,
}

/// The functions of one section of one object, which the linker keeps together.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Section {
    file: String,
    /// The low half of its address. A module's is not known until it is loaded.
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
}

/// A function, or a piece of one, as compiled. In two kernels it is equal if its code has one shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Symbol<'a> {
    pub file: &'a str,
    name: &'a str,
    size: u32,
    pub(crate) blocks: u32,
}

impl<'a> Symbol<'a> {
    fn of(section: &'a Section, Function { name, size, blocks, .. }: &'a Function) -> Self {
        Self { file: &section.file, name, size: *size, blocks: *blocks }
    }

    /// `f.cold` and `f.part.0` are pieces of `f`.
    pub(crate) fn function(&self) -> &'a str {
        abaci_csource::source_name(self.name.split('.').next().unwrap_or_default())
    }
}

/// How many blocks of a file or a function were reached, of how many.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Covered {
    pub name: String,
    pub covered: u32,
    pub blocks: u32,
    /// Of a file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Covered>,
}

fn sections(file: &str, object: &[u8]) -> Vec<Section> {
    let Ok(object) = object::File::parse(object) else { return Vec::new() };
    let is_hook = |target| match target {
        RelocationTarget::Symbol(at) => {
            object.symbol_by_index(at).is_ok_and(|it| it.name() == Ok(HOOK))
        }
        _ => false,
    };
    // What runs only at boot or at unloading is out of any program's reach.
    let is_lasting = |name: &str| !name.starts_with(".init") && !name.starts_with(".exit");
    let lasting = object.sections().filter(|section| section.name().is_ok_and(is_lasting));
    let section = |section: object::Section<'_, '_>| {
        let hooks = section.relocations().filter(|(_, it)| is_hook(it.target())).map(|(at, _)| at);
        let hooks: BTreeSet<u64> = hooks.collect();
        let own = object.symbols().filter(|it| {
            it.kind() == SymbolKind::Text && it.section_index() == Some(section.index())
        });
        let function = |symbol: object::Symbol<'_, '_>| {
            let (offset, size) = (symbol.address(), symbol.size());
            let blocks = hooks.range(offset..offset + size).count() as u32;
            let name = symbol.name().ok().filter(|_| blocks > 0)?.into();
            Some(Function { name, offset: offset as u32, size: size as u32, blocks })
        };
        let mut functions: Vec<Function> = own.filter_map(function).collect();
        // An alias has the same blocks.
        functions.sort_by_key(|function| function.offset);
        functions.dedup_by_key(|function| function.offset);
        let (file, size) = (file.into(), section.size() as u32);
        (!functions.is_empty()).then_some(Section { file, start: None, size, functions })
    };
    lasting.filter_map(section).collect()
}

#[cfg(test)]
impl BlockMap {
    /// Each function has a name and a size, and they lie 100 apart from 1000 on.
    pub(crate) fn made_up(functions: &[(&str, u32)]) -> Self {
        let function = |(at, &(name, size)): (u32, &(&str, u32))| Function {
            name: name.into(),
            offset: 100 * at,
            size,
            blocks: size,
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
    /// Of the C files that were compiled into `objects`.
    pub fn of(objects: &Path, files: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let read =
            |file: &str| fs::read(objects.join(file).with_extension("o")).unwrap_or_default();
        let mut map = Self {
            sections: files.flat_map(|it| sections(it.as_ref(), &read(it.as_ref()))).collect(),
        };
        map.locate(&fs::read_to_string(objects.join("System.map")).unwrap_or_default());
        map
    }

    /// Finds the sections that have no address yet, in lines like those of `/proc/kallsyms`.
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
            // Static functions share names, so the start is the one that most of them agree on.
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

    pub fn is_located(&self) -> bool {
        self.sections.iter().all(|section| section.start.is_some())
    }

    /// Forgets what was compiled once and is not in this kernel.
    pub fn drop_unlocated(&mut self) {
        self.sections.retain(|section| section.start.is_some());
    }

    /// KCOV gives the address after the hook's call, which may be the first after a function.
    fn section(&self, block: u32) -> Option<(usize, u32)> {
        let at = self.sections.partition_point(|it| it.start < Some(block)).checked_sub(1)?;
        let offset = block - 1 - self.sections[at].start?;
        (offset < self.sections[at].size).then_some((at, offset))
    }

    /// With the block's offset in it.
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

    /// The bytes of code of each function, with its pieces and its namesakes.
    pub(crate) fn sizes(&self) -> BTreeMap<String, u32> {
        let mut sizes = BTreeMap::new();
        self.symbols()
            .for_each(|it| *sizes.entry(it.function().to_owned()).or_default() += it.size);
        sizes
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.symbols().any(|it| it.function() == name)
    }

    /// Adds the addresses of the guest's modules, and forgets what it does not have.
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

    /// Other code is instrumented only on the way in to an `mmap`, so the first entry tells.
    pub(crate) fn confine(&self, trace: &mut Trace) {
        if trace.blocks.first().is_some_and(|block| !self.contains(*block)) {
            trace.blocks.retain(|block| self.contains(*block));
        }
        trace.background.retain(|block| self.contains(*block));
        if trace.comparisons.first().is_some_and(|it| !self.contains(it.site)) {
            trace.comparisons.retain(|it| self.contains(it.site));
        }
    }

    /// Each file with its functions, in order of name.
    pub fn covered(&self, blocks: &BTreeSet<u32>) -> Vec<Covered> {
        let reached: BTreeSet<(usize, u32)> =
            blocks.iter().filter_map(|it| self.section(*it)).collect();
        let mut files: BTreeMap<&str, BTreeMap<&str, (u32, u32)>> = BTreeMap::new();
        for (at, section) in self.sections.iter().enumerate() {
            for Function { name, offset, size, blocks } in &section.functions {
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
    fn blocks_are_counted_for_the_function_of_that_name_that_is_in_this_file() {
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
