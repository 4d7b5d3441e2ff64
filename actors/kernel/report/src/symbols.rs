//! Gives each frame of a report its file and line, and its inlined functions, from DWARF.

use std::{
    borrow::Cow,
    collections::HashMap,
    fs::File,
    io,
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use gimli::{EndianRcSlice, LittleEndian, Reader as _};
use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, ReadCache, RelocationKind, RelocationTarget,
    SectionIndex, SectionKind, SymbolKind,
};

use crate::{Place, Spot, frame::SYMBOL};

/// A module's sections all start at address zero, so each gets its own address range of this size.
const SECTION_SPAN: u64 = 1 << 28;

type Elf<'a> = object::File<'a, &'a ReadCache<File>>;
type Reader = EndianRcSlice<LittleEndian>;

struct Function {
    address: u64,
    size: u64,
    /// The distance to the next symbol. The kernel prints this as the function's size.
    extent: u64,
}

struct Binary {
    /// The functions by name. Static functions in different files can have the same name.
    functions: HashMap<String, Vec<Function>>,
    dwarf: addr2line::Context<Reader>,
}

/// The debugging information of a kernel and its modules.
#[derive(Default)]
pub struct Symbols {
    /// Keyed by module name. The key of vmlinux is `None`.
    binaries: HashMap<Option<String>, Binary>,
    /// The source directory and the build directory at the time when the kernel was compiled.
    roots: [PathBuf; 2],
}

impl Symbols {
    /// Loads the debugging information of a `vmlinux`, or of a `.ko` file if `module` gives its
    /// name.
    pub fn add(&mut self, path: &Path, module: Option<&str>) -> io::Result<()> {
        let cache = ReadCache::new(File::open(path)?);
        let elf = Elf::parse(&cache).map_err(|_| io::Error::other("it is not an ELF file"))?;
        if elf.section_by_name(".debug_info").is_none() {
            return Err(io::Error::other("it has no debugging information"));
        }
        let binary = Binary::of(&elf).map_err(io::Error::other)?;
        let start = binary.functions.get("start_kernel").and_then(|it| it.first());
        if let Some(start) = start
            && let Some((_, main)) = binary.places(start.address).pop()
        {
            let unit = binary.dwarf.find_dwarf_and_unit(start.address).skip_all_loads();
            let objects =
                unit.and_then(|it| Some(normalised(&it.comp_dir.as_ref()?.to_string().ok()?)));
            let source = Path::new(&main.file).ancestors().nth(2).map(PathBuf::from);
            self.roots = [source, objects.map(PathBuf::from)].map(Option::unwrap_or_default);
        }
        self.binaries.insert(module.map(|name| name.replace('-', "_")), binary);
        Ok(())
    }

    /// Returns the report with source lines in syzbot's format, and the number of symbolised
    /// frames.
    ///
    /// A frame is symbolised only if its function has the size that the log gives, because line
    /// numbers from a different build would be wrong.
    pub fn symbolise(&self, report: &str) -> (String, usize) {
        let (mut text, mut count) = (String::new(), 0);
        for line in report.lines() {
            let symbolised = self.frame(line);
            count += usize::from(symbolised.is_some());
            text += &symbolised.unwrap_or(format!("{line}\n"));
        }
        (text, count)
    }

    fn frame(&self, line: &str) -> Option<String> {
        let found = SYMBOL.captures(line)?;
        let (crate::frame::TraceLine::Call(frame) | crate::frame::TraceLine::Pointer(frame)) =
            crate::frame::TraceLine::of(line)?
        else {
            return None;
        };
        let Spot { offset, size } = frame.spot.filter(|_| frame.place.is_none())?;
        let binary = self.binaries.get(&frame.module)?;
        let fits = |it: &&Function| (it.size.min(it.extent)..=it.extent).contains(&size.into());
        let mut fitting = binary.functions.get(&found["symbol"])?.iter().filter(fits);
        let function = fitting.next().filter(|_| fitting.next().is_none())?;
        // A return address points after the call, so the byte before it is looked up.
        let is_exact =
            found.name("pointer").is_some() || found["rest"].ends_with("(P)") || offset == 0;
        let mut places =
            binary.places(function.address.wrapping_add(u64::from(offset) - u64::from(!is_exact)));
        for (_, place) in &mut places {
            let file = Path::new(&place.file);
            let within = self.roots.iter().filter_map(|root| file.strip_prefix(root).ok());
            let shortest = within.min_by_key(|it| it.as_os_str().len());
            place.file = shortest.unwrap_or(file).display().to_string();
        }
        let (_, own) = places.pop()?;
        let (lead, rest) = (&found["lead"], &found["rest"]);
        let inlined = places.iter().map(|(name, place)| format!("{lead}{name} {place} [inline]\n"));
        Some(
            inlined
                .chain([format!("{} {own}{rest}\n", &line[..line.len() - rest.len()])])
                .collect(),
        )
    }
}

/// The source lines of the code in one object file.
pub struct ObjectLines(Binary);

impl ObjectLines {
    pub fn open(path: &Path) -> Option<Self> {
        let cache = ReadCache::new(File::open(path).ok()?);
        Binary::of(&Elf::parse(&cache).ok()?).ok().map(Self)
    }

    /// The place of the code at `offset` in a section. For inlined code, that is the outermost call.
    pub fn place(&self, section: usize, offset: u64) -> Option<Place> {
        self.places(section, offset).pop()
    }

    /// Like [`Self::place`], with the place in each inlined function too, innermost first.
    pub fn places(&self, section: usize, offset: u64) -> Vec<Place> {
        let places = self.0.places(section as u64 * SECTION_SPAN + offset);
        places.into_iter().map(|it| it.1).collect()
    }
}

impl Binary {
    fn of(elf: &Elf<'_>) -> Result<Self, gimli::Error> {
        let is_code = |at: SectionIndex| {
            elf.section_by_index(at).is_ok_and(|it| it.kind() == SectionKind::Text)
        };
        let base = |at: SectionIndex| match elf.kind() == ObjectKind::Relocatable && is_code(at) {
            true => at.0 as u64 * SECTION_SPAN,
            false => 0,
        };
        let mut symbols: Vec<(u64, u64, &str)> = elf
            .symbols()
            .filter(|it| matches!(it.kind(), SymbolKind::Text | SymbolKind::Unknown))
            .filter_map(|it| {
                let (section, name) =
                    (it.section_index().filter(|at| is_code(*at))?, it.name().ok()?);
                // Skip arm64 mapping symbols (`$x`, `$d`), which mark ranges of code and data.
                (!name.starts_with('$'))
                    .then(|| (base(section).wrapping_add(it.address()), it.size(), name))
            })
            .collect();
        symbols.sort();
        let mut functions: HashMap<String, Vec<Function>> = HashMap::new();
        for &(address, size, name) in &symbols {
            let next = symbols.get(symbols.partition_point(|it| it.0 <= address));
            let extent = next.map_or(SECTION_SPAN, |next| next.0 - address);
            functions.entry(name.into()).or_default().push(Function { address, size, extent });
        }
        let section = |id: gimli::SectionId| {
            let is_needed = !id.name().starts_with(".debug_loc");
            let section = elf.section_by_name(id.name()).filter(|_| is_needed);
            let data = section.as_ref().and_then(|it| it.uncompressed_data().ok());
            let mut data: Rc<[u8]> = data.unwrap_or(Cow::Borrowed(&[])).into();
            // Relocate modules only. A vmlinux may keep relocations that the linker already
            // applied.
            let relocations = section.iter().filter(|_| elf.kind() == ObjectKind::Relocatable);
            for (at, relocation) in relocations.flat_map(ObjectSection::relocations) {
                let (at, width) = (at as usize, usize::from(relocation.size() / 8).min(8));
                if let (RelocationKind::Absolute, RelocationTarget::Symbol(target)) =
                    (relocation.kind(), relocation.target())
                    && let Ok(symbol) = elf.symbol_by_index(target)
                    && let Some(field) =
                        Rc::get_mut(&mut data).and_then(|it| it.get_mut(at..at.checked_add(width)?))
                {
                    let address =
                        symbol.section_index().map_or(0, base).wrapping_add(symbol.address());
                    field.copy_from_slice(
                        &address.wrapping_add_signed(relocation.addend()).to_le_bytes()[..width],
                    );
                }
            }
            Ok::<_, gimli::Error>(Reader::new(data, LittleEndian))
        };
        Ok(Self { functions, dwarf: addr2line::Context::from_dwarf(gimli::Dwarf::load(section)?)? })
    }

    /// The functions at an address, innermost first.
    fn places(&self, address: u64) -> Vec<(String, Place)> {
        let Ok(mut frames) = self.dwarf.find_frames(address).skip_all_loads() else {
            return Vec::new();
        };
        let place = |frame: addr2line::Frame<'_, Reader>| {
            let name =
                frame.function.as_ref().and_then(|it| it.raw_name().ok()).unwrap_or_default();
            let location = frame.location?;
            Some((
                name.into(),
                Place { file: normalised(location.file?), line: location.line?, column: None },
            ))
        };
        std::iter::from_fn(|| frames.next().ok().flatten()).filter_map(place).collect()
    }
}

/// Removes the `.` and `..` components from a path.
fn normalised(path: &str) -> String {
    let mut normalised = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(normalised.pop()),
            part => normalised.push(part),
        }
    }
    normalised.display().to_string()
}
