//! Names that derived descriptions and the fuzzer agree on, and how names and strings are written.

pub const FAMILY_CALL: &str = "syz_genetlink_get_family_id";

pub const NETLINK_GENERIC: u64 = 16;

/// The engine reads the answers to a `sendto` on this kind of descriptor.
pub const NETLINK_SOCKET: &str = "fd_netlink";

/// The names of calls that are not the target's own end in this.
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
