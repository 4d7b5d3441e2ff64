//! Reads C types from an object file's debugging information.

use std::borrow::Cow;

use gimli::{AttributeValue, DebuggingInformationEntry, Reader, UnitOffset, UnitRef};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

pub(super) const ANSWER_PREFIX: &str = "abaci_answer_";
/// Pointers are followed to this depth. A deeper pointer is treated as a pointer to plain bytes.
const POINTERS_FOLLOWED: usize = 2;

#[derive(Debug)]
pub(super) enum CType {
    /// `void`, or a type that is declared but not defined.
    Void,
    Integer(u64),
    Pointer(Box<CType>),
    /// A flexible array has no count.
    Array(Box<CType>, Option<u64>),
    Record(Record),
}

#[derive(Debug)]
pub(super) struct Record {
    pub(super) name: Option<String>,
    pub(super) size: u64,
    pub(super) is_union: bool,
    /// The members, apart from bit fields.
    pub(super) members: Vec<Member>,
    pub(super) has_bit_fields: bool,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) name: Option<String>,
    pub(super) offset: u64,
    pub(super) ty: CType,
    /// Whether the member is declared as `__be16`, `__be32` or `__be64`.
    pub(super) is_big_endian: bool,
}

impl CType {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Void => 0,
            Self::Integer(size) => *size,
            Self::Pointer(_) => 8,
            Self::Array(element, count) => element.size() * count.unwrap_or(0),
            Self::Record(record) => record.size,
        }
    }
}

/// Returns the name and the target type of each pointer variable whose name starts with
/// `ANSWER_PREFIX`.
pub(super) fn pointees(file: &object::File<'_>) -> gimli::Result<Vec<(String, CType)>> {
    let load = |id: gimli::SectionId| Ok::<_, gimli::Error>(relocated(file, id.name()));
    let sections = gimli::DwarfSections::load(load)?;
    let dwarf = sections.borrow(|bytes| gimli::EndianSlice::new(bytes, gimli::LittleEndian));
    let Some(header) = dwarf.units().next()? else { return Ok(Vec::new()) };
    let unit = dwarf.unit(header)?;
    let (types, mut found) = (Types(unit.unit_ref(&dwarf)), Vec::new());
    for entry in types.children(None)?.iter().filter(|it| it.tag() == gimli::DW_TAG_variable) {
        if let Some(name) = types.name(entry).filter(|name| name.starts_with(ANSWER_PREFIX))
            && let CType::Pointer(target) = types.type_of(entry, 0)?
        {
            found.push((name, *target));
        }
    }
    Ok(found)
}

/// Reads a section and applies its relocations. In an unlinked object, offsets into other sections
/// are stored only in the relocations.
fn relocated<'a>(file: &object::File<'a>, name: &str) -> Cow<'a, [u8]> {
    let Some(section) = file.section_by_name(name) else { return Cow::default() };
    let mut bytes = section.uncompressed_data().unwrap_or_default();
    for (offset, relocation) in section.relocations().filter(|(_, it)| it.size() == 32) {
        if let RelocationTarget::Symbol(symbol) = relocation.target()
            && let Ok(symbol) = file.symbol_by_index(symbol)
            && let Some(word) = bytes.to_mut().get_mut(offset as usize..offset as usize + 4)
        {
            let value = symbol.address().wrapping_add_signed(relocation.addend());
            word.copy_from_slice(&(value as u32).to_le_bytes());
        }
    }
    bytes
}

struct Types<'a, R: Reader>(UnitRef<'a, R>);

type Entry<R> = DebuggingInformationEntry<R>;

fn number<R: Reader>(entry: &Entry<R>, name: gimli::DwAt) -> Option<u64> {
    entry.attr_value(name)?.udata_value()
}

impl<R: Reader> Types<'_, R> {
    fn children(&self, of: Option<UnitOffset<R::Offset>>) -> gimli::Result<Vec<Entry<R>>> {
        let (mut tree, mut entries) = (self.0.entries_tree(of)?, Vec::new());
        let mut children = tree.root()?.children();
        while let Some(child) = children.next()? {
            entries.push(child.entry().clone());
        }
        Ok(entries)
    }

    fn name(&self, entry: &Entry<R>) -> Option<String> {
        let name = self.0.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?;
        Some(name.to_string_lossy().ok()?.into_owned())
    }

    fn type_of(&self, owner: &Entry<R>, pointers: usize) -> gimli::Result<CType> {
        let Some(AttributeValue::UnitRef(offset)) = owner.attr_value(gimli::DW_AT_type) else {
            return Ok(CType::Void);
        };
        let entry = self.0.entry(offset)?;
        Ok(match (entry.tag(), number(&entry, gimli::DW_AT_byte_size)) {
            (gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type, Some(size)) => {
                CType::Integer(size)
            }
            (gimli::DW_TAG_pointer_type, _) if pointers >= POINTERS_FOLLOWED => {
                CType::Pointer(Box::new(CType::Void))
            }
            (gimli::DW_TAG_pointer_type, _) => {
                CType::Pointer(Box::new(self.type_of(&entry, pointers + 1)?))
            }
            (gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type, _) => {
                self.type_of(&entry, pointers)?
            }
            (gimli::DW_TAG_array_type, _) => {
                let count = |it: &Entry<R>| {
                    let bound = || number(it, gimli::DW_AT_upper_bound)?.checked_add(1);
                    number(it, gimli::DW_AT_count).or_else(bound)
                };
                let count = self.children(Some(offset))?.iter().map(count).product();
                // Older code writes a flexible array as one with no elements.
                let count = Option::filter(count, |count| *count > 0);
                CType::Array(Box::new(self.type_of(&entry, pointers)?), count)
            }
            (gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type, Some(size)) => {
                CType::Record(self.record(&entry, size, pointers)?)
            }
            _ => CType::Void,
        })
    }

    fn record(&self, entry: &Entry<R>, size: u64, pointers: usize) -> gimli::Result<Record> {
        let mut children = self.children(Some(entry.offset()))?;
        children.retain(|child| child.tag() == gimli::DW_TAG_member);
        let is_whole = |child: &&Entry<R>| number(child, gimli::DW_AT_bit_size).is_none();
        let member = |child: &Entry<R>| {
            let offset = number(child, gimli::DW_AT_data_member_location).unwrap_or(0);
            let declared = match child.attr_value(gimli::DW_AT_type) {
                Some(AttributeValue::UnitRef(offset)) => self.name(&self.0.entry(offset)?),
                _ => None,
            };
            let is_big_endian = declared.is_some_and(|name| name.starts_with("__be"));
            let ty = self.type_of(child, pointers)?;
            Ok(Member { name: self.name(child), offset, ty, is_big_endian })
        };
        let members: Vec<Member> =
            children.iter().filter(is_whole).map(member).collect::<gimli::Result<_>>()?;
        let (name, is_union) = (self.name(entry), entry.tag() == gimli::DW_TAG_union_type);
        Ok(Record { name, size, is_union, has_bit_fields: members.len() < children.len(), members })
    }
}
