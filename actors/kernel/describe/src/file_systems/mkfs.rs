//! Makes small disk images with each file system's own mkfs program, in several sets of features.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use abaci_messages::{Text, message};
use abaci_process::{
    Cancel, Error, Result, run,
    tools::{Tool, find_program, tool},
};
use abaci_syzlang::{MAX_BLOB_LEN, identifier};

use super::image::Image;

/// One image: its name, its size in MB, and the program's arguments. In the arguments, `IMAGE` is
/// the file to format, and `FILES` is a directory of sample files to copy into it. The size is zero
/// if the program chooses it.
type Variant = (&'static str, u32, &'static str);

struct Recipe {
    /// The names under which kernels register the file system.
    file_systems: &'static [&'static str],
    program: Tool,
    /// Whether the disk is made larger than the file system, so that programs can grow it.
    can_grow: bool,
    /// The options that every mount of these images needs, each followed by a comma.
    mount_options: &'static str,
    variants: &'static [Variant],
}

const fn recipe(
    file_systems: &'static [&'static str],
    program: Tool,
    variants: &'static [Variant],
) -> Recipe {
    Recipe { file_systems, program, can_grow: false, mount_options: "", variants }
}

const fn growing(recipe: Recipe) -> Recipe {
    Recipe { can_grow: true, ..recipe }
}

const MKE2FS: Tool = tool("mke2fs", "e2fsprogs");
const GROWTH_FACTOR: u32 = 4;
/// The image for a file system that has no recipe. Its program is `mkfs.NAME`.
const GENERIC: Variant = ("plain", 64, "IMAGE");

#[rustfmt::skip]
const RECIPES: [Recipe; 21] = [
    // The images with quotas have no sample files, because mke2fs does not count those in the quotas.
    growing(recipe(&["ext4"], MKE2FS, &[
        ("fast_commit", 8, "-qF -t ext4 -b 1024 -N 128 -O fast_commit -d FILES IMAGE"),
        ("inline_data", 4, "-qF -t ext4 -b 1024 -I 256 -N 128 -O inline_data,ea_inode,large_dir,uninit_bg,^metadata_csum -d FILES IMAGE"),
        ("bigalloc", 16, "-qF -t ext4 -b 4096 -C 16384 -I 256 -N 128 -O bigalloc,quota,project IMAGE"),
        ("encrypt", 16, "-qF -t ext4 -b 4096 -I 256 -N 128 -O encrypt,verity,casefold,stable_inodes,orphan_file,metadata_csum_seed -d FILES IMAGE"),
        ("no_journal", 4, "-qF -t ext4 -b 1024 -g 1024 -N 128 -O ^has_journal,^resize_inode,^flex_bg,meta_bg,quota IMAGE"),
        ("small_groups", 4, "-qF -t ext4 -b 1024 -g 512 -G 2 -N 128 -O ^64bit,project,quota IMAGE"),
        ("block_maps", 4, "-qF -t ext3 -b 1024 -I 128 -N 128 -d FILES IMAGE"),
    ])),
    growing(recipe(&["ext3"], MKE2FS, &[("plain", 8, "-qF -t ext3 -b 2048 -N 128 -d FILES IMAGE")])),
    growing(recipe(&["ext2"], MKE2FS, &[
        ("small_blocks", 2, "-qF -t ext2 -b 1024 -g 512 -I 128 -N 128 -d FILES IMAGE"),
        ("large_blocks", 4, "-qF -t ext2 -b 4096 -N 128 -d FILES IMAGE"),
    ])),
    growing(recipe(&["xfs"], tool("mkfs.xfs", "xfsprogs"), &[
        ("reflink", 32, "-qf --unsupported -m rmapbt=1,reflink=1 -d agcount=2 IMAGE"),
        ("small_blocks", 32, "-qf --unsupported -b size=1024 -m reflink=0 -d agcount=2 IMAGE"),
        ("version_4", 32, "-qf --unsupported -b size=512 -m crc=0 -d agcount=2 IMAGE"),
    ])),
    growing(recipe(&["btrfs"], tool("mkfs.btrfs", "btrfs-progs"), &[
        ("mixed", 32, "-qf --mixed -m single -d single IMAGE"),
        ("holes", 128, "-qf -n 4096 -O ^no-holes --csum xxhash IMAGE"),
        ("quota", 128, "-qf -n 4096 -m single -R quota IMAGE"),
    ])),
    recipe(&["f2fs"], tool("mkfs.f2fs", "f2fs-tools"), &[
        ("plain", 64, "-qf IMAGE"),
        ("compression", 64, "-qf -O extra_attr,inode_checksum,flexible_inline_xattr,compression,project_quota,quota IMAGE"),
        ("encrypt", 64, "-qf -O encrypt,verity,casefold,lost_found -C utf8 IMAGE"),
    ]),
    recipe(&["vfat", "msdos"], tool("mkfs.fat", "dosfstools"), &[
        ("fat12", 1, "-F 12 IMAGE"),
        ("fat16", 16, "-F 16 IMAGE"),
        ("fat32", 40, "-F 32 -s 1 IMAGE"),
    ]),
    recipe(&["exfat"], tool("mkfs.exfat", "exfatprogs"), &[
        ("plain", 8, "IMAGE"),
        ("small_clusters", 4, "-c 512 IMAGE"),
    ]),
    recipe(&["ntfs3", "ntfs"], tool("mkntfs", "ntfs-3g"), &[
        ("plain", 4, "-qFQ IMAGE"),
        ("compression", 4, "-qFQ -C IMAGE"),
    ]),
    recipe(&["jfs"], tool("mkfs.jfs", "jfsutils"), &[
        ("plain", 16, "-q IMAGE"),
        ("ignores_case", 16, "-q -O IMAGE"),
    ]),
    recipe(&["nilfs2"], tool("mkfs.nilfs2", "nilfs-tools"), &[
        ("small_blocks", 8, "-qf -b 1024 -B 64 IMAGE"),
        ("large_blocks", 16, "-qf -B 64 IMAGE"),
    ]),
    recipe(&["minix"], tool("mkfs.minix", "util-linux"), &[
        ("version_1", 1, "-1 IMAGE"),
        ("version_3", 1, "-3 IMAGE"),
    ]),
    recipe(&["bfs"], tool("mkfs.bfs", "util-linux"), &[("plain", 1, "IMAGE")]),
    recipe(&["udf"], tool("mkudffs", "udftools"), &[
        ("plain", 4, "IMAGE"),
        ("space_table", 4, "--blocksize=2048 --udfrev=1.50 --ad=short --space=unalloctable IMAGE"),
    ]),
    recipe(&["gfs2"], tool("mkfs.gfs2", "gfs2-utils"), &[("plain", 32, "-q -O -p lock_nolock -J 8 IMAGE")]),
    Recipe { mount_options: "heartbeat=none,", ..recipe(&["ocfs2"], tool("mkfs.ocfs2", "ocfs2-tools"), &[
        ("plain", 32, "-q -F -M local -b 1024 -C 4096 -J size=4M IMAGE"),
    ]) },
    recipe(&["reiserfs"], tool("mkreiserfs", "reiserfsprogs"), &[("plain", 16, "-q -f -f -s 513 IMAGE")]),
    recipe(&["erofs"], tool("mkfs.erofs", "erofs-utils"), &[
        ("plain", 0, "IMAGE FILES"),
        ("lz4", 0, "-zlz4hc IMAGE FILES"),
    ]),
    recipe(&["squashfs"], tool("mksquashfs", "squashfs-tools"), &[
        ("compressed", 0, "FILES IMAGE -noappend -quiet"),
        ("uncompressed", 0, "FILES IMAGE -noappend -quiet -b 4096 -noI -noD -noF -noX"),
    ]),
    recipe(&["cramfs"], tool("mkfs.cramfs", "util-linux"), &[("plain", 0, "FILES IMAGE")]),
    recipe(&["iso9660"], tool("genisoimage", "genisoimage"), &[
        ("rock_ridge", 0, "-quiet -R -J -o IMAGE FILES"),
        ("plain", 0, "-quiet -o IMAGE FILES"),
    ]),
];

fn recipe_for(file_system: &str) -> Option<&'static Recipe> {
    RECIPES.iter().find(|recipe| recipe.file_systems.contains(&file_system))
}

/// Every program that a recipe uses, each once.
pub fn programs() -> Vec<Tool> {
    let mut programs = Vec::from_iter(RECIPES.iter().map(|recipe| recipe.program));
    programs.dedup_by_key(|program| program.name);
    programs
}

/// The program that formats a disk for one file system.
pub struct Mkfs {
    pub name: String,
    recipe: Option<&'static Recipe>,
}

impl Mkfs {
    pub fn of(file_system: &str) -> Self {
        let recipe = recipe_for(file_system);
        let generic = || format!("mkfs.{}", identifier(file_system));
        Self { name: recipe.map_or_else(generic, |it| it.program.name.into()), recipe }
    }

    /// The Debian package that has the program, if one is known.
    pub fn package(&self) -> Option<&'static str> {
        Some(self.recipe?.program.package)
    }

    pub(super) fn mount_options(&self) -> &'static str {
        self.recipe.map_or("", |it| it.mount_options)
    }

    pub fn path(&self) -> Option<PathBuf> {
        find_program(&self.name)
    }

    /// Makes the images. A variant that this version of the program cannot make is left out, and
    /// `on_failure` is told why.
    pub(crate) fn images(&self, cancel: &Cancel, on_failure: &dyn Fn(Text)) -> Result<Vec<Image>> {
        let Some(program) = self.path() else { return Ok(Vec::new()) };
        let directory = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let (files, file) = (directory.path().join("FILES"), directory.path().join("IMAGE"));
        write_sample_files(&files).map_err(Error::file(&files))?;
        let growth = if self.recipe.is_some_and(|it| it.can_grow) { GROWTH_FACTOR } else { 1 };
        let mut images = Vec::new();
        for (name, megabytes, arguments) in self.recipe.map_or(&[GENERIC][..], |it| it.variants) {
            let created = fs::File::create(&file);
            created
                .and_then(|it| it.set_len(u64::from(megabytes << 20)))
                .map_err(Error::file(&file))?;
            let mut command = Command::new(&program);
            let output =
                run(command.current_dir(&directory).args(arguments.split(' ')), b"", cancel)?;
            let content = fs::read(&file).map_err(Error::file(&file))?;
            let image = Image::pack(name, &content, content.len() as u32 * growth);
            let reason = match (output.status.success(), image.packed.len() <= MAX_BLOB_LEN) {
                (true, true) => {
                    images.push(image);
                    continue;
                }
                (true, false) => message!(describe_image_too_large, limit = MAX_BLOB_LEN >> 10),
                (false, _) => output.failure_reason(),
            };
            on_failure(message!(describe_image_left_out, program = self.name, name, reason));
        }
        Ok(images)
    }
}

/// Creates a few files under the names that programs use. A read-only file system has no others.
fn write_sample_files(root: &Path) -> std::io::Result<()> {
    fs::create_dir_all(root.join("dir/dir"))?;
    fs::write(root.join("a"), [b'a'; 20_000])?;
    fs::write(root.join("b"), [b'b'; 40])?;
    fs::write(root.join("dir/a"), [b'c'; 3000])?;
    symlink("a", root.join("link"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn images(file_system: &str) -> Vec<Image> {
        Mkfs::of(file_system).images(&Cancel::default(), &|why| panic!("{why}")).unwrap()
    }

    #[test]
    fn every_ext4_image_passes_its_own_check_after_unpacking() {
        let (images, disk) = (images("ext4"), tempfile::NamedTempFile::new().unwrap());
        assert_eq!(images.len(), recipe_for("ext4").unwrap().variants.len());
        for image in images {
            fs::write(&disk, image.unpacked()).unwrap();
            let mut fsck = Command::new(find_program("e2fsck").unwrap());
            let output = run(fsck.arg("-fn").arg(disk.path()), b"", &Cancel::default()).unwrap();
            assert!(output.status.success(), "{}: {}", image.name, output.text());
        }
    }

    #[test]
    fn an_unknown_file_system_gets_the_usual_program_name_and_no_other_path() {
        let mkfs = Mkfs::of("../ourfs");
        assert_eq!((&*mkfs.name, mkfs.package()), ("mkfs.___ourfs", None));
        assert!(images("../ourfs").is_empty());
    }

    #[test]
    #[ignore = "needs the mkfs programs of twenty file systems"]
    fn every_recipe_makes_all_its_images() {
        for recipe in &RECIPES {
            let name = recipe.file_systems[0];
            assert_eq!(images(name).len(), recipe.variants.len(), "{name}");
        }
    }
}
