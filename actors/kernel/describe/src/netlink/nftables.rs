//! Describes nftables chains, rules and sets. The kernel seldom accepts random expressions or
//! elements, so each kind of expression and each shape of set gets its own message.

use super::{
    Attributes,
    attributes::{Value, attribute},
    kinds::EXPRESSIONS,
    plain::{name_resource, reference},
    reading::AttributeUsage,
};
use crate::{
    source::UnitId,
    types::{Shape, Writer},
};

/// These values are fixed by the kernel's UAPI.
const NFTA_LIST_ELEM: &str = "1";
const NFTA_DATA_VALUE: &str = "1";
const NFT_SET_INTERVAL: u32 = 0x4;
const NFT_SET_MAP: u32 = 0x8;
const NFT_SET_TIMEOUT: u32 = 0x10;
const NFT_SET_EVAL: u32 = 0x20;
const NFT_SET_CONCAT: u32 = 0x80;
/// The attributes whose numbers the variants need, without the `NFTA_` prefix.
const NEEDED: &str = "CHAIN_TABLE CHAIN_NAME CHAIN_HOOK RULE_TABLE RULE_CHAIN RULE_EXPRESSIONS \
    EXPR_NAME EXPR_DATA IMMEDIATE_DREG IMMEDIATE_DATA SET_TABLE SET_NAME SET_ID SET_KEY_LEN \
    SET_FLAGS SET_DATA_TYPE SET_DATA_LEN SET_DESC SET_DESC_SIZE SET_DESC_CONCAT SET_FIELD_LEN \
    SET_ELEM_LIST_TABLE SET_ELEM_LIST_SET SET_ELEM_LIST_ELEMENTS SET_ELEM_KEY SET_ELEM_KEY_END \
    SET_ELEM_DATA";
/// The range of keys is small, so that elements often match each other and the values in registers.
const WORD: &str = "int32be[0:7]";

/// The properties by which the kernel picks a set's implementation.
struct SetShape {
    name: &'static str,
    key: &'static str,
    key_size: u32,
    flags: u32,
}

const SET_SHAPES: [SetShape; 7] = {
    const TWO_WORDS: &str = "array[int32be[0:7], 2]";
    const RANGES: u32 = NFT_SET_INTERVAL | NFT_SET_CONCAT;
    [
        SetShape { name: "shorts", key: "int16be[0:7]", key_size: 2, flags: 0 },
        SetShape { name: "words", key: WORD, key_size: 4, flags: 0 },
        SetShape { name: "map", key: WORD, key_size: 4, flags: NFT_SET_MAP },
        SetShape { name: "intervals", key: WORD, key_size: 4, flags: NFT_SET_INTERVAL },
        SetShape { name: "pairs", key: TWO_WORDS, key_size: 8, flags: 0 },
        SetShape { name: "ranges", key: TWO_WORDS, key_size: 8, flags: RANGES },
        SetShape { name: "range_map", key: TWO_WORDS, key_size: 8, flags: RANGES | NFT_SET_MAP },
    ]
};

/// A special case of a message, with its own list of attributes.
pub(super) struct Variant {
    pub(super) name: String,
    pub(super) attributes: String,
}

/// The value of an attribute such as a register or a verdict. Shared helper functions read these
/// attributes, so the code of an expression does not show which values they take.
pub(super) fn value<'a>(
    unit: UnitId,
    name: &str,
    reading: &AttributeUsage<'a>,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) -> Option<Value> {
    let name = name.strip_prefix("NFTA_")?;
    if reading.table.as_ref().and_then(|it| it.policy?.member("[NFTA_DATA_VERDICT]")).is_some() {
        let value = attribute(NFTA_DATA_VALUE, false, "register_content", writer);
        let verdict = attributes.named(unit, "NFTA_DATA_VERDICT", writer)?;
        let takes_verdict = name == "IMMEDIATE_DATA" || name == "SET_ELEM_DATA";
        let ty = match takes_verdict {
            true => writer.one_of("data_or_verdict", &[("value", &value), ("verdict", &verdict)]),
            false => writer.one_of("mostly_data", &[("value", &value), ("rare_verdict", &verdict)]),
        };
        return Some(Value { ty, is_nested: true });
    }
    let ty = match name {
        // Register 0 holds the verdict.
        "IMMEDIATE_DREG" | "LOOKUP_DREG" => "or_zero[int32, filter_register]",
        "VERDICT_CODE" => "flags[verdict_codes, int32be]",
        "HOOK_HOOKNUM" => "int32be[0:5]",
        "CHAIN_TYPE" => "string[chain_types]",
        _ if name.contains("_SREG") || name.contains("_DREG") => "filter_register",
        _ if name.ends_with("_LEN") => "register_length",
        _ => return None,
    };
    Some(Value { ty: writer.network(ty), is_nested: false })
}

struct Variants<'a, 'w> {
    unit: UnitId,
    attributes: &'w mut Attributes<'a>,
    writer: &'w mut Writer<'a>,
}

/// The special cases of the message called `message`. Most have none.
pub(super) fn variants<'a>(
    unit: UnitId,
    message: &str,
    attributes: &mut Attributes<'a>,
    writer: &mut Writer<'a>,
) -> Vec<Variant> {
    let Some(message) = message.strip_prefix("NFT_MSG_") else { return Vec::new() };
    // The number of query rounds is limited, so queue the queries for all these numbers at once.
    for name in NEEDED.split_whitespace() {
        writer.compiler.number(unit, &format!("NFTA_{name}"));
    }
    let mut variants = Variants { unit, attributes, writer };
    let shapes = SET_SHAPES.iter();
    match message {
        "NEWCHAIN" => Vec::from_iter(variants.base_chain()),
        "NEWRULE" => variants.rules().unwrap_or_default(),
        "NEWSET" => shapes.filter_map(|shape| variants.set(shape)).collect(),
        verb @ ("NEWSETELEM" | "DELSETELEM" | "GETSETELEM") => {
            shapes.filter_map(|shape| variants.elements(&verb[..3].to_lowercase(), shape)).collect()
        }
        _ => Vec::new(),
    }
}

impl<'a> Variants<'a, '_> {
    fn plain(&mut self, name: &str, value: &str) -> Option<String> {
        Some(attribute(&self.writer.constant(self.unit, name)?, false, value, self.writer))
    }

    fn nested(&mut self, name: &str, value: &str) -> Option<String> {
        Some(attribute(&self.writer.constant(self.unit, name)?, true, value, self.writer))
    }

    fn number(&mut self, name: &str, value: u32) -> Option<String> {
        self.plain(name, &format!("const[{value}, int32be]"))
    }

    /// A type that holds one of the attributes in `names` half of the time, and otherwise nothing.
    fn maybe_one_of(&mut self, name: &str, names: &[&'a str]) -> String {
        let known = names.iter().filter_map(|it| {
            Some((format!("a_{it}"), self.attributes.named(self.unit, it, self.writer)?))
        });
        let options = Vec::from_iter(known);
        if options.is_empty() {
            return "void".into();
        }
        format!("optional[{}]", self.writer.record(name, Shape::Union(None), &options))
    }

    /// The attributes that name a table, and an object in it.
    fn place(&mut self, names: [&str; 2], object: &str, creates: bool) -> Option<String> {
        let table = name_resource("TABLE", self.writer);
        let object = reference(object.into(), creates, self.writer);
        let (table, object) = (self.plain(names[0], &table)?, self.plain(names[1], &object)?);
        Some(self.writer.fixed_record("place", &[("table", &table), ("object", &object)]))
    }

    /// Declares a resource for the names of a subset of the objects of one kind. Each name is a
    /// letter, a digit and a NUL.
    fn names(&mut self, name: &str, kind: &str, letter: u8) -> String {
        let kind = name_resource(kind, self.writer);
        let values = [b'0', b'1'].map(|digit| u16::from_le_bytes([letter, digit]).to_string());
        self.writer.chosen(&format!("name_of_{name}"), &kind, &values)
    }

    fn base_chains(&mut self) -> String {
        self.names("base_chain", "CHAIN", b'b')
    }

    fn sets(&mut self, shape: &SetShape) -> String {
        let at = SET_SHAPES.iter().position(|it| it.name == shape.name).unwrap_or_default();
        self.names(&format!("set_of_{}", shape.name), "SET", b'a' + at as u8)
    }

    fn variant(&mut self, name: String, fields: &[(&str, &str)]) -> Variant {
        let attributes = self.writer.fixed_record(&format!("{name}_attributes"), fields);
        Variant { name, attributes }
    }

    /// The message that creates a base chain. Packets pass only through a chain that has a hook.
    fn base_chain(&mut self) -> Option<Variant> {
        let chain = self.base_chains();
        let place = self.place(["NFTA_CHAIN_TABLE", "NFTA_CHAIN_NAME"], &chain, true)?;
        let hook = self.attributes.named(self.unit, "NFTA_CHAIN_HOOK", self.writer)?;
        let more = self.maybe_one_of(
            "base_chain_option",
            &["NFTA_CHAIN_TYPE", "NFTA_CHAIN_POLICY", "NFTA_CHAIN_COUNTERS", "NFTA_CHAIN_FLAGS"],
        );
        // The last argument exists only to make the program create a base chain first.
        let rest = format!(
            "(device device_index, frame ptr[in, ether_frame], size bytesize[frame], chain {chain})"
        );
        self.writer.pseudo_call("syz_pass_frame", "through_chain", rest);
        let fields = [("place", &*place), ("hook", &hook), ("more", &more)];
        Some(self.variant("new_base_chain".into(), &fields))
    }

    /// An `immediate` expression that fills a register. Newer kernels reject a rule that reads an
    /// uninitialised register.
    fn load(&mut self) -> Option<String> {
        let words = attribute(NFTA_DATA_VALUE, false, &format!("array[{WORD}, 4]"), self.writer);
        let register = self.plain("NFTA_IMMEDIATE_DREG", "filter_register")?;
        let data = self.nested("NFTA_IMMEDIATE_DATA", &words)?;
        let data = self.writer.fixed_record("load_data", &[("to", &register), ("data", &data)]);
        let name = self.plain("NFTA_EXPR_NAME", "string[\"immediate\"]")?;
        let data = self.nested("NFTA_EXPR_DATA", &data)?;
        let load = self.writer.fixed_record("load", &[("name", &name), ("data", &data)]);
        Some(attribute(NFTA_LIST_ELEM, true, &load, self.writer))
    }

    fn rules(&mut self) -> Option<Vec<Variant>> {
        let (chain, load) = (self.base_chains(), self.load()?);
        let place = self.place(["NFTA_RULE_TABLE", "NFTA_RULE_CHAIN"], &chain, false)?;
        let any = self.attributes.kinds(&EXPRESSIONS, self.unit, self.writer)?;
        let more =
            format!("seldom[array[{}, 1:3]]", attribute(NFTA_LIST_ELEM, true, &any, self.writer));
        let kinds = self.attributes.each_kind(&EXPRESSIONS, self.unit, self.writer);
        let rule = |(kind, expression): (String, String)| {
            let own = attribute(NFTA_LIST_ELEM, true, &expression, self.writer);
            let name = format!("rule_with_{kind}");
            let list = [("load", &*format!("likely[{load}]")), ("own", &own), ("more", &more)];
            let list = self.writer.fixed_record(&name, &list);
            let list = self.nested("NFTA_RULE_EXPRESSIONS", &list)?;
            Some(self.variant(name, &[("place", &place), ("expressions", &list)]))
        };
        kinds.into_iter().map(rule).collect()
    }

    fn set(&mut self, shape: &SetShape) -> Option<Variant> {
        let (name, set) = (format!("new_set_of_{}", shape.name), self.sets(shape));
        let flags = [0, NFT_SET_TIMEOUT, NFT_SET_EVAL | NFT_SET_TIMEOUT]
            .map(|more| format!("const[{}, int32be]", shape.flags | more));
        let [plain, timed, dynamic] = flags.each_ref().map(String::as_str);
        let flags = [("plain", plain), ("timed", timed), ("dynamic", dynamic), ("rare", "int32be")];
        let flags = self.writer.one_of(&format!("{name}_flags"), &flags);
        let mut fields = vec![
            ("place", self.place(["NFTA_SET_TABLE", "NFTA_SET_NAME"], &set, true)?),
            ("id", self.plain("NFTA_SET_ID", "int32be[1:3]")?),
            ("key_size", self.number("NFTA_SET_KEY_LEN", shape.key_size)?),
            ("flags", self.plain("NFTA_SET_FLAGS", &flags)?),
        ];
        if shape.flags & NFT_SET_MAP != 0 {
            // 0xffffff00 is NFT_DATA_VERDICT. Any small number means plain data.
            let types = [("word", "const[1, int32be]"), ("verdict", "const[0xffffff00, int32be]")];
            let types = self.writer.one_of("map_data_type", &types);
            fields.push(("data_type", self.plain("NFTA_SET_DATA_TYPE", &types)?));
            fields.push(("data_size", self.number("NFTA_SET_DATA_LEN", 4)?));
        }
        let description = match shape.flags & NFT_SET_CONCAT {
            0 => format!("optional[{}]", {
                let size = self.plain("NFTA_SET_DESC_SIZE", "int32be")?;
                self.nested("NFTA_SET_DESC", &size)?
            }),
            _ => {
                let field = self.number("NFTA_SET_FIELD_LEN", 4)?;
                let field = attribute(NFTA_LIST_ELEM, true, &field, self.writer);
                let both = self.nested("NFTA_SET_DESC_CONCAT", &format!("array[{field}, 2]"))?;
                self.nested("NFTA_SET_DESC", &both)?
            }
        };
        let more = self.maybe_one_of(
            "set_option",
            &["NFTA_SET_POLICY", "NFTA_SET_TIMEOUT", "NFTA_SET_GC_INTERVAL", "NFTA_SET_EXPR"],
        );
        fields.extend([("description", description), ("more", more)]);
        Some(self.variant(name, &Vec::from_iter(fields.iter().map(|(name, ty)| (*name, &**ty)))))
    }

    fn elements(&mut self, verb: &str, shape: &SetShape) -> Option<Variant> {
        let (name, set) = (format!("{verb}_elements_of_{}", shape.name), self.sets(shape));
        let names = ["NFTA_SET_ELEM_LIST_TABLE", "NFTA_SET_ELEM_LIST_SET"];
        let place = self.place(names, &set, false)?;
        let key = attribute(NFTA_DATA_VALUE, false, shape.key, self.writer);
        let mut fields =
            vec![("key", format!("likely[{}]", self.nested("NFTA_SET_ELEM_KEY", &key)?))];
        if shape.flags & NFT_SET_CONCAT != 0 {
            let end = self.nested("NFTA_SET_ELEM_KEY_END", &key)?;
            fields.push(("end", format!("optional[{end}]")));
        }
        if shape.flags & NFT_SET_MAP != 0 && verb == "new" {
            let data = self.attributes.named(self.unit, "NFTA_SET_ELEM_DATA", self.writer)?;
            fields.push(("data", data));
        }
        let more = self.maybe_one_of(
            "element_option",
            &[
                "NFTA_SET_ELEM_FLAGS",
                "NFTA_SET_ELEM_TIMEOUT",
                "NFTA_SET_ELEM_EXPIRATION",
                "NFTA_SET_ELEM_USERDATA",
                "NFTA_SET_ELEM_EXPR",
            ],
        );
        fields.push(("more", more));
        let fields = Vec::from_iter(fields.iter().map(|(name, ty)| (*name, &**ty)));
        let element = self.writer.fixed_record(&name, &fields);
        let element = attribute(NFTA_LIST_ELEM, true, &element, self.writer);
        let list = self.nested("NFTA_SET_ELEM_LIST_ELEMENTS", &format!("array[{element}, 1:3]"))?;
        // Without a list, the message applies to all the set's elements.
        Some(self.variant(name, &[("place", &place), ("elements", &format!("likely[{list}]"))]))
    }
}
