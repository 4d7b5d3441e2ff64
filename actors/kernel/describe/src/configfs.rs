//! Describes the directories and attributes of each configfs subsystem that the target registers.

use abaci_syzlang::string_literal;

use super::{fixed_text, types::Writer};

pub(super) fn describe(writer: &mut Writer<'_>) {
    let source = writer.source;
    for table in source.tables("struct configfs_subsystem") {
        let name = table.member("ci_namebuf").and_then(|it| writer.compiler.text(table.unit, it));
        let Some(name) = name else { continue };
        fixed_text::describe(include_str!("configfs.txt"), table.unit, writer);
        let path = format!("ptr[in, string[{}]]", string_literal(&name));
        let rest = format!("(at fd_configfs_root, name {path}, flags const[0]) fd_configfs_group");
        writer.call("openat", &format!("configfs_{name}"), rest);
    }
}
