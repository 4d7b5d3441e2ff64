//! Recognises, by their names, the fields of network code that hold a device, an address, a port or
//! a name. The types for them are in network.txt.

use std::{collections::BTreeSet, sync::LazyLock};

use abaci_syzlang::string_literal;
use regex::Regex;

use super::{
    dwarf::{CType, Member, Record},
    regex,
    source::UnitId,
    types::{Writer, field_name},
};

const TYPES: &str = include_str!("network.txt");
const MAX_WORDS: usize = 96;

static DECLARED: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let declared = regex(r"(?m)^(?:resource |type )?(\w+)");
    declared.captures_iter(TYPES).map(|found| found.extract::<1>().1[0]).collect()
});

/// Rules for integer fields: the size in bytes, the pattern of the name, whether the field must be
/// big-endian, and the resulting type.
static INTEGERS: LazyLock<[(u64, Regex, bool, &str); 11]> = LazyLock::new(|| {
    [
        (4, regex(r"can_ifindex$"), false, "can_device_index"),
        (4, regex(r"if_?index$|dev_index$|_[io]?if$|^(?:ifla_\w+_)?link$"), false, "device_index"),
        (4, regex(r"addr$|ip(?:v?4)?(?:_src|_dst)?$|_[st]ip$"), true, "ipv4_address"),
        (2, regex(r"port$|(?:tcp|udp|sctp)_(?:src|dst)$"), true, "ip_port"),
        (2, regex(r"eth_?type$|_(?:proto|protocol)$"), true, "ether_type"),
        (2, regex(r"family$"), false, "ip_family"),
        (1, regex(r"family$"), false, "short_ip_family"),
        (1, regex(r"ip_proto$|l4proto$"), false, "ip_protocol"),
        (4, regex(r"spi$"), true, "security_index"),
        (4, regex(r"(?:icv|trunc)_len$"), false, "tag_bits"),
        (8, regex(r"_limit$"), false, "no_limit"),
    ]
});
static DEVICE_NAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:if_?name|dev(?:ice)?_name|dev)$"));
static COUNT: LazyLock<Regex> = LazyLock::new(|| regex(r"^n[a-z]+s$|num|count|(?:^|_)nr"));

/// Whether network.txt already declares `name`.
pub(super) fn declares(name: &str) -> bool {
    DECLARED.contains(name)
}

pub(super) fn is_device_name(name: &str) -> bool {
    DEVICE_NAME.is_match(&name.to_lowercase())
}

/// Guesses the field that counts the elements of a flexible array: the last one named like a count.
fn counter(record: &Record) -> Option<&str> {
    record.members.iter().rev().filter_map(|it| it.name.as_deref()).find(|it| COUNT.is_match(it))
}

impl Writer<'_> {
    /// Adds the declarations of network.txt to the output, and returns `text`, which may use them.
    pub(super) fn network(&mut self, text: &str) -> String {
        self.declare("network.txt", TYPES);
        text.into()
    }

    pub(super) fn is_about_can(&self) -> bool {
        self.source.mentions("ARPHRD_CAN") && self.source.mentions("CAN_MTU")
    }

    /// The type for an integer whose name shows what it holds, such as a port or an ifindex.
    pub(super) fn network_integer(
        &mut self,
        name: &str,
        size: u64,
        is_big_endian: bool,
    ) -> Option<String> {
        let name = name.to_lowercase();
        let fits = |(own, names, needs_order, _): &&(u64, Regex, bool, &str)| {
            *own == size && (is_big_endian || !needs_order) && names.is_match(&name)
        };
        let (.., ty) = INTEGERS.iter().find(fits).filter(|_| self.is_network)?;
        let is_can = *ty == "device_index" && self.is_about_can();
        Some(self.network(if is_can { "can_device_index" } else { ty }))
    }

    /// The type for a field that is tested against `constants`. `base` is its plain integer type.
    pub(super) fn tested_integer(
        &mut self,
        name: &str,
        constants: BTreeSet<(UnitId, String)>,
        base: &str,
    ) -> Option<String> {
        let flags = self.flags_of(name, constants, base)?;
        Some(if self.is_network {
            self.network(&format!("or_any[{base}, {flags}]"))
        } else {
            flags
        })
    }

    /// Declares the set of names in the target's tables and `char` arrays. Returns `None` if there
    /// are none.
    pub(super) fn known_words(&mut self) -> Option<String> {
        let members = self.source.definitions().flat_map(|it| &it.members);
        let named = members.filter(|(member, _)| ["name", "kind", "id"].contains(&&**member));
        let arrays =
            self.source.definitions().filter(|it| it.ty == "char" && it.parameters.is_empty());
        let values = named.map(|(_, value)| value).chain(arrays.map(|it| &it.code.text));
        let words = values.filter_map(|it| it.strip_prefix('"')?.strip_suffix('"'));
        let words: BTreeSet<&str> = words.filter(|it| !it.contains([' ', '"', '\\'])).collect();
        let words: Vec<String> = words.into_iter().take(MAX_WORDS).map(string_literal).collect();
        (!words.is_empty()).then(|| self.set("known_words", &words))
    }

    pub(super) fn address_record(&mut self, record: &Record) -> Option<String> {
        let is_ipv6 = |it: &Member| matches!(&it.ty, CType::Record(it) if it.name.as_deref() == Some("in6_addr"));
        let ty = match record.name.as_deref() {
            _ if !self.is_network => return None,
            Some("sock_filter") => "classic_bpf",
            Some("in_addr") => "ipv4_address",
            Some("in6_addr") => "ipv6_address",
            Some("sockaddr_in") => "ipv4_endpoint",
            Some("sockaddr_in6") => "ipv6_endpoint",
            Some("__kernel_sockaddr_storage") => "stored_endpoint",
            _ if record.is_union && record.size == 16 && record.members.iter().any(is_ipv6) => {
                "ip_address"
            }
            _ => return None,
        };
        Some(self.network(ty))
    }

    pub(super) fn network_member(
        &mut self,
        record: &Record,
        member: &Member,
        field: &str,
    ) -> Option<String> {
        let last = record.members.last().filter(|_| self.is_network)?;
        match (&member.ty, &last.ty) {
            (CType::Array(element, Some(size @ 8..)), _)
                if element.size() == 1 && field.ends_with("name") =>
            {
                let names = match field {
                    _ if is_device_name(field) => self.network("device_names"),
                    "alg_name" => self.network("algorithm_names"),
                    _ => self.known_words()?,
                };
                Some(format!("string[{names}, {size}]"))
            }
            // Cryptographic keys usually have one of these sizes.
            (CType::Array(element, None), _) if element.size() == 1 && field.ends_with("key") => {
                let sizes =
                    ["array[int8, 16]", "array[int8, 20]", "array[int8, 32]", "array[int8]"];
                let options: Vec<_> =
                    ["short", "salted", "long", "any"].into_iter().zip(sizes).collect();
                Some(self.one_of("key_bytes", &options))
            }
            (CType::Integer(size @ (1 | 2 | 4)), CType::Array(element, None))
                if !record.is_union =>
            {
                let array = field_name(last.name.as_deref()?);
                // The field that measures a flexible array is named after it, or is a count.
                let measure = match field.strip_suffix("len").or(field.strip_suffix("length")) {
                    Some(stem)
                        if stem.trim_end_matches('_') == array && array.ends_with("alg_key") =>
                    {
                        "bitsize"
                    }
                    Some(stem)
                        if stem.len() > 1 && array.starts_with(stem.trim_end_matches('_')) =>
                    {
                        "len"
                    }
                    Some(stem) if stem.ends_with("key") && element.size() == 1 => "bytesize",
                    None if counter(record) == Some(field) => "len",
                    _ => return self.network_integer(field, *size, member.is_big_endian),
                };
                Some(format!("{measure}[{array}, int{}]", size * 8))
            }
            // Each traffic control action has its own struct, and all start with the same `tc_gen`
            // fields.
            (CType::Integer(4), _)
                if field == "index"
                    && record.members.iter().any(|it| it.name.as_deref() == Some("bindcnt")) =>
            {
                Some(self.network("or_zero[int32, action_index]"))
            }
            // In a struct, device index 0 often means all devices.
            (CType::Integer(size), _) => {
                match self.network_integer(field, *size, member.is_big_endian)? {
                    ty if ty == "device_index" => Some(format!("or_zero[int32, {ty}]")),
                    ty => Some(ty),
                }
            }
            _ => None,
        }
    }
}
