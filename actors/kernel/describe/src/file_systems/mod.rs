//! Describes mounting each file system that the target registers, and the calls on its files.

mod image;
pub mod mkfs;
mod options;

use std::collections::BTreeMap;

use abaci_subsystem::is_second_view;
use abaci_syzlang::{blob_type, string_literal};

use super::{
    compiler::Compiler,
    fixed_text,
    source::{Definition, Source},
    types::Writer,
};
use image::Image;
use options::MountOptions;

/// The resource for any open file or directory of a mounted file system.
pub(super) const MOUNTED_FILE: &str = "fd_mounted";

/// The disk images of each file system, by the name that it registers.
pub(super) type Images = BTreeMap<String, Vec<Image>>;

/// What a file system keeps its files on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backing {
    Disk,
    /// Directories of another file system, as in overlayfs.
    Layers,
    /// A server in user space that speaks the FUSE protocol.
    Server,
    Nothing,
}

struct FileSystem {
    name: String,
    backing: Backing,
    options: MountOptions,
}

/// The `file_system_type` tables that the target registers, and that a program can mount.
fn tables(source: &Source) -> impl Iterator<Item = &Definition> {
    // Only the kernel itself mounts a pseudo file system, such as that of pipes or sockets.
    let is_internal = |table: &&Definition| {
        let start = source.member_of(table, "init_fs_context");
        start.is_some_and(|it| it.code.calls.iter().any(|call| call.callee == "init_pseudo"))
    };
    source.tables("struct file_system_type").filter(move |it| !is_internal(it)).filter(|table| {
        source.calls().any(|(_, call)| {
            call.callee == "register_filesystem"
                && call.arguments.iter().any(|it| it.ends_with(&table.name))
        })
    })
}

pub(super) fn is_file_system(source: &Source) -> bool {
    tables(source).next().is_some()
}

fn find(source: &Source, compiler: &mut Compiler) -> Vec<FileSystem> {
    let file_system = |table: &Definition| {
        let name = compiler.text(table.unit, table.member("name")?)?;
        let options = MountOptions::of(source, table.unit);
        let needs_disk = table.member("fs_flags").is_some_and(|it| it.contains("FS_REQUIRES_DEV"));
        let backing = match (needs_disk, options.takes("rootmode") && options.are_its_own) {
            // The variant of FUSE that has a disk runs the same code as the one that has none.
            (true, true) => return None,
            (true, false) => Backing::Disk,
            (false, true) => Backing::Server,
            (false, false) if options.takes("lowerdir") => Backing::Layers,
            (false, false) => Backing::Nothing,
        };
        Some(FileSystem { name, backing, options })
    };
    let mut all = Vec::from_iter(tables(source).filter_map(file_system));
    // A second view of a disk, such as gfs2meta for gfs2, has no mkfs and needs the first mounted.
    let on_disks = all.iter().filter(|it| it.backing == Backing::Disk).map(|it| it.name.clone());
    let on_disks = Vec::from_iter(on_disks);
    all.retain(|it| it.backing != Backing::Disk || !is_second_view(&it.name, &on_disks));
    all
}

/// The names of the target's file systems that need a formatted disk.
pub(super) fn on_disks(source: &Source, compiler: &mut Compiler) -> Vec<String> {
    let all = find(source, compiler).into_iter();
    all.filter(|it| it.backing == Backing::Disk).map(|it| it.name).collect()
}

pub(super) fn describe(images: &Images, writer: &mut Writer<'_>) {
    let Some(table) = tables(writer.source).next() else { return };
    // A file system with no page cache, such as a control interface, only gets the basic calls.
    let stores_data = writer.source.tables("struct address_space_operations").next().is_some();
    fixed_text::describe(include_str!("basic.txt"), table.unit, writer);
    if stores_data {
        fixed_text::describe(include_str!("storage.txt"), table.unit, writer);
    }
    for file_system in find(writer.source, writer.compiler) {
        let own = images.get(&file_system.name).map_or(&[][..], Vec::as_slice);
        file_system.describe(own, table, writer);
    }
}

impl FileSystem {
    fn describe(&self, images: &[Image], table: &Definition, writer: &mut Writer<'_>) {
        let name = &self.name;
        let kind = format!("{name},{}", mkfs::Mkfs::of(name).mount_options());
        let kind = string_literal(kind.strip_suffix(',').filter(|it| it == name).unwrap_or(&kind));
        let kind = format!("kind ptr[in, string[{kind}]]");
        let options = format!("options ptr[in, {}]", self.options.declare(name, writer));
        let (call, more) = match self.backing {
            Backing::Disk => {
                let edit = "(sector int16, word int16, operation intptr[0:7], value int32)";
                writer.pseudo_call(abaci_vm::CORRUPT_DISK, "", edit.into());
                let images = declare_images(name, images, writer);
                ("syz_mount_disk", format!(", image ptr[in, {images}], size bytesize[image]"))
            }
            Backing::Layers => ("syz_mount_layers", ", is_read_only flags[seldom_set]".into()),
            Backing::Server => {
                fixed_text::describe(include_str!("fuse.txt"), table.unit, writer);
                ("syz_mount_fuse", ", plan ptr[in, fuse_server_plan]".into())
            }
            Backing::Nothing => ("syz_mount_nodev", String::new()),
        };
        let root = format!("root {MOUNTED_FILE}_root");
        writer.pseudo_call(call, name, format!("({kind}, {options}{more}) {MOUNTED_FILE}_root"));
        let remount = format!("({root}, {options}, is_read_only flags[seldom_set])");
        writer.pseudo_call("syz_remount", name, remount);
        if [Backing::Disk, Backing::Layers].contains(&self.backing) {
            writer.pseudo_call("syz_cycle_mount", name, format!("({root}, {options})"));
        }
    }
}

/// Declares a union of a file system's images. With no image, it has a blank disk, on which the
/// mount still parses its options and reads the superblock.
fn declare_images(name: &str, images: &[Image], writer: &mut Writer<'_>) -> String {
    let blank = [Image::blank()];
    let images = if images.is_empty() { &blank } else { images };
    let types = Vec::from_iter(images.iter().map(|it| (it.name, blob_type(&it.packed))));
    let options = Vec::from_iter(types.iter().map(|(name, ty)| (*name, ty.as_str())));
    writer.one_of(&format!("{name}_image"), &options)
}
