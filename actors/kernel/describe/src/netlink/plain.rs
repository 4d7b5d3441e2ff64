//! The values of attributes that are not nested: integers, names, strings and bytes.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    attributes::{Rule, Value},
    reading::AttributeUsage,
};
use crate::{network::is_device_name, regex, types::Writer};

const MAX_VALUE_LEN: u64 = 2048;

static KIND: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"NLA_(?:[US](?<bits>8|16|32|64)|BE(?<big>16|32)|(?:POLICY_)?(?<other>MSECS|[US]INT|FLAG|(?:NUL_)?STRING|NESTED_ARRAY|NESTED|ETH_ADDR|BITFIELD32|REJECT))",
    )
});
static SIZE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?:\.len\s*=|_LEN(?:_WARN)?\()\s*(?:sizeof\((?<type>[\w ]+)\)|(?<length>\w+))")
});

pub(super) fn is_scalar(rule: Rule<'_>) -> bool {
    KIND.captures(rule.text)
        .is_some_and(|it| it.name("other").is_none_or(|it| it.as_str().contains("STRING")))
}

/// Declares a resource for the names of one kind of object. A name is three characters and a NUL,
/// so the program can pass it on as a 32-bit number.
pub(super) fn name_resource(object: &str, writer: &mut Writer<'_>) -> String {
    let stem: Vec<u8> = object.to_lowercase().bytes().chain([b'_']).take(2).collect();
    let name = |digit| format!("{:#x}", u32::from_le_bytes([stem[0], stem[1], digit, 0]));
    writer.chosen(
        &format!("name_of_{}", object.to_lowercase()),
        "chosen32",
        &[b'0', b'1', b'2'].map(name),
    )
}

pub(super) fn object_name(object: &str, creates: bool, writer: &mut Writer<'_>) -> String {
    let name = name_resource(object, writer);
    reference(name, creates, writer)
}

/// The value of an attribute that names an object, where `name` is the resource for such names.
/// With `creates`, the message creates the object.
pub(super) fn reference(name: String, creates: bool, writer: &mut Writer<'_>) -> String {
    match creates {
        true => {
            writer.fixed_record(&format!("new_{name}"), &[("name", &format!("{name} (inout)"))])
        }
        false => name,
    }
}

/// The value of an attribute that holds an integer, a string or raw bytes.
pub(super) fn plain(
    rule: Rule<'_>,
    reading: &AttributeUsage<'_>,
    writer: &mut Writer<'_>,
) -> Value {
    let kind = KIND.captures(rule.text);
    let part = |name| Some(kind.as_ref()?.name(name)?.as_str());
    let declared = part("bits").or(part("big")).and_then(|bits| bits.parse::<u64>().ok());
    if rule.name.ends_with("BPF_OPS_LEN") {
        return Value { ty: writer.network("classic_bpf_length"), is_nested: false };
    }
    let is_big_endian = part("big").is_some() || reading.integer.is_some_and(|it| it.1);
    let ty = match (declared.map(|bits| bits / 8).or(reading.integer.map(|it| it.0)), part("other"))
    {
        (Some(size), _) => {
            let order = if is_big_endian && size > 1 { "be" } else { "" };
            let plain = format!("int{}{order}", size * 8);
            // Many addresses are copied and never read as integers, so their byte order is unknown.
            let may_be_big_endian = is_big_endian || reading.integer.is_none();
            let known = writer.network_integer(rule.name, size, may_be_big_endian);
            known
                .or_else(|| writer.tested_integer(rule.name, reading.constants.clone(), &plain))
                .unwrap_or(plain)
        }
        (_, Some("FLAG")) => "void".into(),
        (_, Some("ETH_ADDR")) => writer.network("ether_address"),
        (_, Some("BITFIELD32")) => writer.network("masked_bits"),
        (_, Some("STRING" | "NUL_STRING")) => text(rule.name, writer),
        (_, Some("NESTED" | "NESTED_ARRAY")) => {
            return Value { ty: "array[int32]".into(), is_nested: true };
        }
        (_, Some(_)) => "int64".into(),
        _ if reading.is_text => text(rule.name, writer),
        _ => sized(rule, writer).unwrap_or_else(|| writer.network("any_value")),
    };
    Value { ty, is_nested: false }
}

/// The type for a string attribute: a name that the program picks, a device's name, or a name from
/// the target's own tables.
fn text(name: &str, writer: &mut Writer<'_>) -> String {
    if is_device_name(name) {
        return writer.network("string[device_names]");
    }
    let known = writer.known_words().map(|words| format!("string[{words}]"));
    let mut options = vec![("chosen", "object_name"), ("rare_device", "string[device_names]")];
    options.extend(known.iter().map(|known| ("known", &**known)));
    if writer.source.mentions("TIPC_MAX_BEARER_NAME") {
        options
            .extend([("bearer", "string[bearer_names]"), ("bearer_too", "string[bearer_names]")]);
    }
    writer.one_of("netlink_text", &options)
}

fn sized(rule: Rule<'_>, writer: &mut Writer<'_>) -> Option<String> {
    let size = SIZE.captures(rule.text)?;
    if let Some(ty) = size.name("type") {
        let ty = writer.compiler.ty(rule.unit, ty.as_str())?;
        return Some(writer.convert(&ty, rule.name));
    }
    let length = writer.compiler.number(rule.unit, &size["length"])?;
    let exact =
        format!("array[int8, {}]", Some(length).filter(|it| (1..=MAX_VALUE_LEN).contains(it))?);
    // For `NLA_BINARY`, the length is a maximum rather than an exact size.
    Some(match rule.text.contains("NLA_BINARY") {
        true => {
            writer.one_of(&format!("up_to_{length}"), &[("all", &exact), ("less", "any_value")])
        }
        false => exact,
    })
}
