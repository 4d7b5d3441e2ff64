//! Describes the `bpf` system call: its maps, its type information, and programs that mostly pass
//! the verifier.

mod helpers;

use super::{fixed_text, source::SYSCALL_PREFIX, types::Writer};

pub(super) fn describe(writer: &mut Writer<'_>) {
    let Some(system_call) = writer.source.find(0, &format!("{SYSCALL_PREFIX}bpf")) else { return };
    for text in [
        include_str!("maps.txt"),
        include_str!("btf.txt"),
        include_str!("programs.txt"),
        include_str!("links.txt"),
        include_str!("instructions.txt"),
    ] {
        fixed_text::describe(text, system_call.unit, writer);
    }
    helpers::declare(writer);
}
