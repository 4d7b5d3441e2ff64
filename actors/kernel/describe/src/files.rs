//! The files through which programs reach the target: devices, and proc, debugfs and sysfs files.

use std::sync::LazyLock;

use abaci_syzlang::{identifier, string_literal};
use regex::Regex;

use super::{
    compiler::Compiler,
    file_systems::{MOUNTED_FILE, is_file_system},
    regex,
    source::{Assignment, Definition, Invocation, Scoped, Source, UnitId},
    types::{Shape, Writer},
};

static CONVERSION: LazyLock<Regex> = LazyLock::new(|| regex(r"%[-#0-9.lzh]*[a-zA-Z]"));
/// Matches the helpers that create a file which only sets a variable, and runs none of the target's
/// code.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(?:module_param(?:_named)?|debugfs_create_(?:[ux]\d+|bool|ulong|size_t|atomic_t))$")
});
static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(?:__|(?:DEVICE|DRIVER|CLASS|BUS|BIN)_)ATTR(?:_ADMIN)?(_R[OW]|_WO)?(?:_MODE)?$")
});

pub(super) struct File<'a> {
    /// The name of the file's operations table or sysfs attribute.
    pub(super) name: String,
    /// The C file that has the operations table, if there is one.
    pub(super) unit: Option<UnitId>,
    /// The file's paths or glob patterns. A file with no path can only be returned by a call.
    paths: Vec<String>,
    /// The names under which `/proc/devices` lists a device that has no node in `/dev`.
    majors: Vec<String>,
    /// Whether the file has no path, like an anonymous inode.
    pub(super) is_anonymous: bool,
    /// Whether the file is in a file system that the target registers.
    pub(super) is_mounted: bool,
    reads: bool,
    maps: bool,
    polls: bool,
    seeks: bool,
    signals: bool,
    splices: bool,
    pub(super) writes: bool,
    pub(super) on_write: Option<&'a Definition>,
    pub(super) on_ioctl: Option<&'a Definition>,
}

pub(super) fn find<'a>(source: &'a Source, compiler: &mut Compiler) -> Vec<File<'a>> {
    let (mut files, is_file_system) = (Vec::new(), is_file_system(source));
    for table in source.definitions() {
        if ["struct file_operations", "struct proc_ops"].contains(&table.ty.as_str()) {
            let member = |names: &[&str]| names.iter().find_map(|name| table.member(name));
            let on_write = member(&["write", "write_iter", "proc_write"]);
            let on_ioctl = member(&["unlocked_ioctl", "proc_ioctl"]);
            let is_of_inodes = member(&["fsync", "iterate", "iterate_shared"]).is_some()
                || is_assigned(source, &table.name, "i_fop");
            files.push(File {
                unit: Some(table.unit),
                signals: table.member("fasync").is_some(),
                splices: member(&["splice_read", "splice_write"]).is_some(),
                is_mounted: is_file_system && is_of_inodes,
                reads: member(&["read", "read_iter", "proc_read", "proc_read_iter"]).is_some(),
                maps: member(&["mmap", "proc_mmap"]).is_some(),
                polls: member(&["poll", "proc_poll"]).is_some(),
                seeks: member(&["llseek", "proc_lseek"]).is_some_and(|it| !it.starts_with("no")),
                writes: on_write.is_some(),
                on_write: on_write.and_then(|name| source.find(table.unit, name)),
                on_ioctl: on_ioctl.and_then(|name| source.find(table.unit, name)),
                majors: majors(source, compiler, table),
                ..File::new(&table.name, paths(source, compiler, &table.name))
            });
        } else if ["struct block_device_operations", "struct tty_operations"].contains(&&*table.ty)
        {
            let on_ioctl = table.member("ioctl").and_then(|name| source.find(table.unit, name));
            let device = File::new(&table.name, device_paths(source, compiler, table.unit));
            files.push(File { writes: true, seeks: true, on_ioctl, ..device });
        }
    }
    for (unit, call) in invocations(source) {
        let Some(first) = call.arguments.first() else { continue };
        let callee = call.callee.as_str();
        if let Some(found) = ATTRIBUTE.captures(callee) {
            let (paths, store) = (vec![format!("/sys/**/{first}")], format!("{first}_store"));
            let store = if found.get(1).is_some() { Some(&store) } else { call.arguments.get(3) };
            let on_write = store.and_then(|name| source.find(unit, name));
            files.push(File { writes: on_write.is_some(), on_write, ..File::new(first, paths) });
        } else if ["DEFINE_SIMPLE_ATTRIBUTE", "DEFINE_DEBUGFS_ATTRIBUTE"].contains(&callee) {
            let paths = paths(source, compiler, first);
            files.push(File { writes: true, ..File::new(first, paths) });
        } else if callee == "DEFINE_SHOW_ATTRIBUTE" || callee == "DEFINE_PROC_SHOW_ATTRIBUTE" {
            let table =
                format!("{first}_{}", if callee.contains("PROC") { "proc_ops" } else { "fops" });
            files.push(File::new(first, paths(source, compiler, &table)));
        } else if SETTING.is_match(callee) {
            let path = match callee.starts_with("debugfs") {
                true => name(source, compiler, unit, first)
                    .map(|it| format!("/sys/kernel/debug/**/{it}")),
                false => Some(format!("/sys/module/*/parameters/{first}")),
            };
            let mode = if callee.starts_with("debugfs") {
                call.arguments.get(1)
            } else {
                call.arguments.last()
            };
            let is_read_only =
                |mode: &String| ["0", "0400", "0440", "0444", "S_IRUGO"].contains(&mode.as_str());
            if let Some(path) = path.filter(|_| !mode.is_some_and(is_read_only)) {
                let name = path.rsplit('/').next().unwrap_or_default().to_owned();
                files.push(File { reads: false, writes: true, ..File::new(&name, vec![path]) });
            }
        } else if callee.starts_with("proc_create_s") {
            let Some(name) = name(source, compiler, unit, first) else { continue };
            files.push(File::new(&name, vec![format!("/proc/**/{name}")]));
        }
    }
    files
}

fn invocations(source: &Source) -> impl Iterator<Item = (UnitId, &Invocation)> {
    source.units.iter().enumerate().flat_map(|(id, unit)| {
        let inside = unit.definitions.iter().flat_map(|definition| &definition.code.calls);
        unit.macro_calls.iter().chain(inside).map(move |call| (id, call))
    })
}

/// Evaluates the C expression for a file's name. A `%` conversion becomes `*`.
fn name(
    source: &Source,
    compiler: &mut Compiler,
    unit: UnitId,
    expression: &str,
) -> Option<String> {
    let variable = source.find(unit, expression).and_then(|it| it.code.strings.first());
    let text = compiler.text(unit, variable.map_or(expression, String::as_str))?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "*/_-.:+".contains(c);
    Some(CONVERSION.replace_all(&text, "*").into_owned()).filter(|name| name.chars().all(is_plain))
}

/// The paths of the device nodes that one C file creates, or `/dev/**` if their names are unknown.
fn device_paths(source: &Source, compiler: &mut Compiler, unit: UnitId) -> Vec<String> {
    let calls = invocations(source).filter(|(own, _)| *own == unit);
    let formats = calls.filter_map(|(_, call)| match call.callee.as_str() {
        "device_create" => call.arguments.get(4),
        "sprintf" if call.arguments.first()?.ends_with("disk_name") => call.arguments.get(1),
        _ => None,
    });
    let names: Vec<String> = formats.filter_map(|it| name(source, compiler, unit, it)).collect();
    // A device class with a `devnode` callback may put its nodes in a subdirectory.
    let is_nested = source.definitions().any(|it| it.name.ends_with("devnode"));
    let directory = if is_nested { "/dev/**" } else { "/dev" };
    match names.is_empty() || names.iter().any(|name| name.starts_with('*')) {
        true => vec!["/dev/**".into()],
        false => names.iter().map(|name| format!("{directory}/{name}")).collect(),
    }
}

/// The names of the major numbers that the table's C file registers, unless the target also creates
/// devices, for which devtmpfs makes the nodes.
fn majors(source: &Source, compiler: &mut Compiler, table: &Definition) -> Vec<String> {
    let is_added = |(_, call): (_, &Invocation)| {
        ["register_chrdev", "__register_chrdev", "cdev_init"].contains(&&*call.callee)
            && call.arguments.iter().any(|it| it.trim_start_matches('&') == table.name)
    };
    let creates = ["device_create", "cdev_device_add"].iter().any(|it| source.mentions(it));
    if creates || !invocations(source).any(is_added) && !is_assigned(source, &table.name, "ops") {
        return Vec::new();
    }
    let own = invocations(source).filter(|(unit, _)| *unit == table.unit);
    let names = own.filter_map(|(_, call)| match call.callee.as_str() {
        "register_chrdev" => call.arguments.get(1),
        "register_chrdev_region" => call.arguments.get(2),
        "__register_chrdev" | "alloc_chrdev_region" => call.arguments.get(3),
        _ => None,
    });
    names.filter_map(|it| name(source, compiler, table.unit, it)).collect()
}

/// Whether any code assigns the operations table `table` to a field of this name.
fn is_assigned(source: &Source, table: &str, field: &str) -> bool {
    source.definitions().flat_map(|it| &it.code.assignments).any(
        |Assignment { place, value, .. }| {
            value.trim_start_matches('&') == table && place.ends_with(field)
        },
    )
}

/// The paths of the files that use the operations table `table`.
fn paths(source: &Source, compiler: &mut Compiler, table: &str) -> Vec<String> {
    let is_table = |expression: &str| expression.trim_start_matches('&') == table;
    let mut paths = Vec::new();
    for device in source.definitions().filter(|it| it.ty == "struct miscdevice") {
        if device.member("fops").is_some_and(is_table) {
            let given = device.member("nodename").or(device.member("name"));
            let name = given.and_then(|given| name(source, compiler, device.unit, given));
            paths.push(format!("/dev/{}", name.as_deref().unwrap_or("**")));
        }
    }
    // A file system, or code that sets up a file by hand, assigns the table to `i_fop` or `f_op`.
    let mut is_anonymous = ["i_fop", "f_op"].iter().any(|field| is_assigned(source, table, field));
    for (unit, call) in
        invocations(source).filter(|(_, it)| it.arguments.iter().any(|it| is_table(it)))
    {
        let root = match call.callee.split('_').next() {
            Some("proc") => "/proc",
            Some("debugfs") => "/sys/kernel/debug",
            _ => {
                is_anonymous |=
                    call.callee.starts_with("anon_inode") || call.callee.starts_with("alloc_file");
                continue;
            }
        };
        let name = name(source, compiler, unit, &call.arguments[0]);
        paths.push(format!("{root}/**/{}", name.as_deref().unwrap_or("*")));
    }
    // The file's name is set elsewhere, such as in a table. Use broad globs, and let the engine
    // find the right file by coverage.
    if paths.is_empty() && !is_anonymous {
        let calls =
            |function: &str| invocations(source).any(|(_, call)| call.callee.starts_with(function));
        let unit = source.definitions().find(|it| it.name == table).map_or(0, |it| it.unit);
        paths.extend(device_paths(source, compiler, unit));
        paths.extend(calls("proc_create").then(|| "/proc/**".into()));
        paths.extend(calls("debugfs_create_file").then(|| "/sys/kernel/debug/**".into()));
    }
    paths.dedup();
    paths
}

/// If `code` installs a new file descriptor, returns the resource for that descriptor.
pub(super) fn installed_file(
    files: &[File<'_>],
    code: &[Scoped<'_>],
    writer: &mut Writer<'_>,
) -> Option<String> {
    let names = || code.iter().flat_map(|(_, code)| &code.names);
    let installs = |name: &String| {
        ["fd_install", "FD_ADD", "fd_publish"].contains(&&**name)
            || name.starts_with("anon_inode_getfd")
    };
    names().any(installs).then(|| {
        let mut own = files.iter().filter(|file| file.is_anonymous && !file.is_mounted);
        let only = own.next().filter(|_| own.next().is_none());
        let file = files.iter().find(|file| names().any(|name| *name == file.name)).or(only);
        file.map_or("fd".into(), |file| file.resource(writer))
    })
}

impl File<'_> {
    fn new(name: &str, paths: Vec<String>) -> Self {
        let (name, on_write, on_ioctl) = (identifier(name), None, None);
        let [maps, polls, seeks, signals, splices, writes] = [false; 6];
        let is_anonymous = paths.is_empty();
        Self {
            name,
            unit: None,
            paths,
            majors: Vec::new(),
            is_anonymous,
            is_mounted: false,
            reads: true,
            maps,
            polls,
            seeks,
            signals,
            splices,
            writes,
            on_write,
            on_ioctl,
        }
    }

    pub(super) fn resource(&self, writer: &mut Writer<'_>) -> String {
        match self.is_mounted {
            true => MOUNTED_FILE.into(),
            false => writer.resource(&format!("fd_{}", self.name), "fd"),
        }
    }

    /// Describes every call on the file except writes and ioctls.
    pub(super) fn describe(&self, writer: &mut Writer<'_>) {
        let (name, fd) = (&self.name, self.resource(writer));
        // Sysfs refuses to open a file in a way that its mode forbids, even for root.
        let modes = if self.paths.iter().any(|path| path.starts_with("/dev/")) {
            writer.set("device_modes", &["0x2", "0x802"].map(String::from))
        } else {
            writer.set("file_modes", &["0x0", "0x1", "0x2"].map(String::from))
        };
        for major in &self.majors {
            let major = format!("ptr[in, string[{}]]", string_literal(major));
            let rest =
                format!("(name {major}, minor intptr[0:255], flags intptr[2:0x802, 0x800]) {fd}");
            writer.pseudo_call("syz_open_major", name, rest);
        }
        for path in self.paths.iter().filter(|it| self.majors.is_empty() || *it != "/dev/**") {
            let path = format!(
                "{}[{}]",
                if path.contains('*') { "glob" } else { "string" },
                string_literal(path)
            );
            let rest = format!("(at const[-100], path ptr[in, {path}], flags flags[{modes}]) {fd}");
            writer.call("openat", name, rest);
        }
        if self.reads {
            writer.call("read", name, format!("(fd {fd}, data buffer[out], size len[data])"));
        }
        if self.seeks {
            writer.call("lseek", name, format!("(fd {fd}, offset intptr, whence intptr[0:2])"));
        }
        if self.signals {
            // F_SETFL, with O_NONBLOCK, FASYNC or both. No process is the owner, so none is signalled.
            let flags = writer.set("status_flags", &["0x0", "0x800", "0x2000"].map(String::from));
            writer.call(
                "fcntl",
                name,
                format!("(fd {fd}, command const[4], flags flags[{flags}])"),
            );
        }
        if self.splices && self.is_anonymous {
            let rest = |from: &str, to: &str| {
                format!(
                    "(from {from}, a const[0], to {to}, b const[0], size intptr, flags const[2])"
                )
            };
            writer.call("splice", &format!("from_{name}"), rest(&fd, "fd"));
            writer.call("splice", &format!("to_{name}"), rest("fd", &fd));
        }
        if self.polls {
            let entry = [("fd", &*fd), ("events", "int16"), ("result", "const[0, int16]")];
            let entry = entry.map(|(name, ty)| (name.into(), ty.into()));
            let entry = writer.record(&format!("{name}_poll"), Shape::Struct, &entry);
            writer.call(
                "poll",
                name,
                format!("(files ptr[in, {entry}], count const[1], wait const[0])"),
            );
        }
        if self.maps {
            // A shared mapping at a fixed place, just past the programs' own memory.
            let at = abaci_vm::DATA + abaci_vm::DATA_SIZE;
            let offsets =
                writer.set("page_offsets", &["0x0", "0x1000", "0x2000"].map(String::from));
            let rest = format!(
                "(at const[{at:#x}], size flags[{offsets}], access intptr[0:3], flags const[0x11], \
                 fd {fd}, offset flags[{offsets}])"
            );
            writer.call("mmap", name, rest);
        }
        writer.call("close", name, format!("(fd {fd})"));
    }
}
