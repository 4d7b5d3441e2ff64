//! Describes mounting a file system that the target registers, and the calls on its files.

use abaci_syzlang::string_literal;

use super::types::Writer;

const DIRECTORY: &str = "ptr[in, string[\"./mounted\"]]";

pub(super) fn describe(writer: &mut Writer<'_>) {
    let (source, mut has_mount) = (writer.source, false);
    for table in source.definitions().filter(|it| it.ty == "struct file_system_type") {
        let is_registered = source.definitions().flat_map(|it| &it.code.calls).any(|call| {
            call.callee == "register_filesystem"
                && call.arguments.iter().any(|it| it.ends_with(&table.name))
        });
        let name = table.member("name").filter(|_| is_registered);
        let Some(name) = name.and_then(|name| writer.compiler.text(table.unit, name)) else {
            continue;
        };
        let rest = format!(
            "(device ptr[in, string[\"/dev/vda\"]], at {DIRECTORY}, kind ptr[in, string[{}]], flags intptr[0:1], options ptr[in, string, opt])",
            string_literal(&name)
        );
        writer.call("mount", &name, rest);
        has_mount = true;
    }
    if !has_mount {
        return;
    }
    let files = ["", "/a", "/b", "/a/a"].map(|name| format!("\"./mounted{name}\""));
    let path = format!("ptr[in, string[{}]]", writer.set("mounted_files", &files));
    let (at, fd) = (format!("at const[-100], path {path}"), writer.resource("fd_mounted", "fd"));
    let to = format!("to_at const[-100], to {path}");
    let modes = writer.set(
        "mounted_modes",
        &["0x0", "0x42", "0x242", "0x442", "0x4042", "0x10000"].map(String::from),
    );
    let calls = [
        ("mkdirat", format!("({at}, mode const[0x1ff])")),
        ("openat", format!("({at}, flags flags[{modes}], mode const[0x1ff]) {fd}")),
        ("unlinkat", format!("({at}, flags intptr[0:0x200, 0x200])")),
        ("renameat2", format!("({at}, {to}, flags intptr[0:4])")),
        ("linkat", format!("({at}, {to}, flags const[0])")),
        ("symlinkat", format!("(path {path}, {to})")),
        (
            "setxattr",
            format!(
                "(path {path}, name ptr[in, string[\"user.a\"]], value buffer[in], size len[value], flags intptr[0:2])"
            ),
        ),
        ("pwrite64", format!("(fd {fd}, data buffer[in], size len[data], offset intptr)")),
        ("pread64", format!("(fd {fd}, data buffer[out], size len[data], offset intptr)")),
        ("getdents64", format!("(fd {fd}, data buffer[out], size len[data])")),
        (
            "fallocate",
            format!("(fd {fd}, mode intptr[0:64], offset intptr, size intptr[0:0x10000])"),
        ),
        ("ftruncate", format!("(fd {fd}, size intptr)")),
        ("lseek", format!("(fd {fd}, offset intptr, whence intptr[0:4])")),
        ("fsync", format!("(fd {fd})")),
        ("umount2", format!("(at {DIRECTORY}, flags const[2])")),
    ];
    calls.into_iter().for_each(|(call, rest)| writer.call(call, "mounted", rest));
}
