//! Runs the guest's code that corrupts a disk on the host, on real images, and asks each file
//! system's own tools whether the checksums still hold.

use std::{fs, path::Path, process::Command};

use abaci_process::{Arch, Cancel, run, tools::find_program};

const MAIN: &str = r#"
int main(int count, char **words)
{
	/* In the first sector of metadata, flip a bit of the fourth word that is not zero. */
	corrupt_disk((uint64_t[]){ 0, 3 * 16, 1, 1 });
	corrupt_before_mount(open(words[count - 1], O_RDWR));
	return 0;
}
"#;

fn output(program: &Path, arguments: &[&str], image: &Path) -> String {
    let output = run(Command::new(program).args(arguments).arg(image), b"", &Cancel::default());
    let output = output.unwrap();
    output.text() + &output.stderr
}

/// Formats an image and corrupts it. Returns what the `inspect` command then says about it.
fn inspected(format: &[&str], inspect: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    let (image, corrupt) = (directory.path().join("image"), directory.path().join("corrupt"));
    let source = [
        include_str!("../src/c/common.h"),
        "static void (*corrupt_before_mount)(int);\n#define refuse() -1\n",
        include_str!("../src/c/corruption.c"),
        MAIN,
    ];
    let mut gcc = Command::new(Arch::ALL.into_iter().find(|it| it.is_native()).unwrap().gcc().name);
    gcc.args(["-O2", "-xc", "-", "-o"]).arg(&corrupt);
    assert_eq!(run(&mut gcc, source.concat().as_bytes(), &Cancel::default()).unwrap().stderr, "");

    let tool = |words: &[&str]| output(&find_program(words[0]).unwrap(), &words[1..], &image);
    fs::File::create(&image).unwrap().set_len(32 << 20).unwrap();
    tool(format);
    let before = fs::read(&image).unwrap();
    assert_eq!(output(&corrupt, &[], &image), "");
    let changed = before.iter().zip(fs::read(&image).unwrap()).filter(|(old, new)| *old != new);
    assert!((2..=5).contains(&changed.count()), "one byte and a checksum should have changed");
    tool(inspect)
}

#[test]
fn the_checksum_at_the_end_of_an_ext4_superblock_is_repaired() {
    let text =
        inspected(&["mke2fs", "-qF", "-t", "ext4", "-O", "metadata_csum"], &["dumpe2fs", "-h"]);
    assert!(text.contains("Checksum type:") && !text.contains("does not match"), "{text}");
}

#[test]
fn the_checksum_inside_an_xfs_superblock_is_repaired() {
    let inspect = ["xfs_db", "-r", "-c", "sb 0", "-c", "print crc"];
    let text = inspected(&["mkfs.xfs", "-qf", "--unsupported", "-d", "agcount=2"], &inspect);
    assert!(text.contains("(correct)"), "{text}");
}
