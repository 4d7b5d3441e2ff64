//! Names that the generated descriptions and the fuzzer both rely on, and the quoting of syzlang
//! identifiers and strings.

/// The pseudo-call that looks up the id of a generic netlink family.
pub const FAMILY_CALL: &str = "syz_genetlink_get_family_id";

pub const NETLINK_GENERIC: u64 = 16;

/// The resource name of a netlink socket. After a `sendto` on such a socket, the built-in engine
/// reads the kernel's replies.
pub const NETLINK_SOCKET: &str = "fd_netlink";

/// The name suffix of a companion call: a supporting call that is not one of the target's own
/// interfaces.
pub const COMPANION: &str = "companion";

pub fn identifier(text: &str) -> String {
    text.trim().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

pub fn string_literal(text: &str) -> String {
    match text.chars().all(|c| matches!(c, ' '..='~') && c != '"') {
        true => format!("\"{text}\""),
        false => format!("`{}`", hex::encode(text)),
    }
}

/// The syzlang type that stands for exactly these bytes.
pub fn blob_type(bytes: &[u8]) -> String {
    format!("blob[`{}`]", hex::encode(bytes))
}
