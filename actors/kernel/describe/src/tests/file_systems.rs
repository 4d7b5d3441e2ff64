use super::*;

const PRELUDE: &str = r#"
#define _GNU_SOURCE
#include <fcntl.h>
#define FS_REQUIRES_DEV 1
#define fsparam_flag_no(name, token) { name, token }
#define fsparam_u32(name, token) { name, token }
#define fsparam_string(name, token) { name, token }
#define fsparam_enum(name, token, words) { name, token, words }
struct fs_parameter_spec { const char *name; int token; const void *words; };
struct constant_table { const char *name; int value; };
typedef struct { int token; const char *pattern; } match_table_t[];
struct file_system_type { const char *name; int fs_flags; };
struct address_space_operations { void *readahead; };
struct inode { const void *i_fop; };
enum { Opt_a, Opt_b, Opt_c, Opt_d };
int start(void) { extern struct file_system_type ours; return register_filesystem(&ours); }
"#;

fn described_fs(code: &str) -> String {
    described_in("fs/ours", &format!("{PRELUDE}{code}")).unwrap()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let shown: String = text.split_inclusive('\n').filter(|it| !it.contains("blob[")).collect();
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in\n{shown}"));
}

#[test]
fn a_disk_file_system_gets_images_options_and_its_ioctls_on_mounted_files() {
    let text = described_fs(
        r#"
static const struct constant_table errors[] = { { "continue", 0 }, { "panic", 1 }, { 0 } };
static const struct fs_parameter_spec specs[] = {
    fsparam_flag_no("barrier", Opt_a),
#ifdef __GNUC__
    fsparam_u32	("commit", Opt_b),
#endif
    fsparam_enum("errors", Opt_c, errors),
    fsparam_string("mode", Opt_d),
};
int parse(int token, char *text) {
    switch (token) { case Opt_d: return strcmp(text, "eager") || printk("no such mode"); }
}
#define POKE _IOW('o', 1, long)
static long command(void *file, unsigned which, long argument) {
    switch (which) { case POKE: return get_user(argument, argument); }
}
static const struct file_operations files = { .unlocked_ioctl = command };
static const struct address_space_operations pages = { .readahead = command };
void fill(struct inode *inode) { inode->i_fop = &files; }
struct file_system_type ours = { .name = "minix", .fs_flags = FS_REQUIRES_DEV };
"#,
    );
    assert_has(
        &text,
        &[
            "syz_mount_disk$minix(kind ptr[in, string[\"minix\"]]",
            "\tversion_3\tblob[`00001000",
            "\"barrier,\", \"dirsync,\", \"errors=continue,\", \"lazytime,\", \"mode=eager,\", \"nobarrier,\"",
            "minix_numbers = \"commit=\"",
            "ioctl$POKE(fd fd_mounted, ",
            "syz_cycle_mount$minix(",
            "fallocate$mounted_punch(",
        ],
    );
    assert!(!text.contains("panic"));
}

#[test]
fn the_options_tell_a_stacked_file_system_from_one_with_a_server() {
    let with_option = |option: &str| {
        described_fs(&format!(
            "static const match_table_t tokens = {{ {{Opt_a, \"{option}\"}}, {{Opt_b, \"index=on\"}} }};\n\
             struct file_system_type ours = {{ .name = \"ours\" }};"
        ))
    };
    assert_has(&with_option("lowerdir=%s"), &["syz_mount_layers$ours(", "\"index=on,\""]);
    assert_has(&with_option("rootmode=%o"), &["syz_mount_fuse$ours(", "syz_notify_fuse$store("]);
    let plain = with_option("size=%u");
    assert_has(&plain, &["syz_mount_nodev$ours(", "ours_numbers = \"size=\"", "mkdirat$mounted("]);
    assert!(!plain.contains("fallocate"), "it has no page cache, so it stores no data");
}
