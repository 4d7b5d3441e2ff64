//! These tests compile small drivers with the host's gcc, using a saved command like kbuild's.

mod bpf;
mod file_systems;
mod network;

use abaci_syzlang::Descriptions;

use super::*;

const PRELUDE: &str = r#"
#include <linux/ioctl.h>
#define __user
#define SYSCALL_DEFINE2(name, a, b, c, d) long sys_##name(a b, c d)
#define SYSCALL_DEFINE3(name, a, b, c, d, e, f) long sys_##name(a b, c d, e f)
#define DEVICE_ATTR_RW(name) int attribute_##name
struct file_operations { void *read, *write, *unlocked_ioctl; };
struct proc_ops { void *proc_write; };
struct miscdevice { const char *name; void *fops; };
"#;

fn described(driver: &str) -> std::result::Result<String, NothingToFuzz> {
    described_in("thing", driver)
}

fn described_in(path: &str, driver: &str) -> std::result::Result<String, NothingToFuzz> {
    let root = tempfile::tempdir().unwrap();
    let directory = root.path().join(path);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("prelude.h"), PRELUDE).unwrap();
    fs::write(directory.join("thing.c"), format!("#include \"prelude.h\"\n{driver}")).unwrap();
    let command = format!(
        "cmd_{path}/thing.o := gcc -std=gnu89 -fsanitize=kernel-address -fasan-shadow-offset=0x1000 -DNAME='\"thing\"' -c -o {path}/thing.o thing.c"
    );
    fs::write(directory.join(".thing.o.cmd"), command).unwrap();
    let text =
        describe(root.path(), root.path(), &[path.into()], &Cancel::default(), &|_| ()).unwrap()?;
    Descriptions::parse(&text).unwrap_or_else(|error| panic!("{error} in\n{text}"));
    Ok(text)
}

#[track_caller]
fn check(driver: &str, expected: &[&str]) {
    let text = described(driver).unwrap();
    for part in expected {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
}

#[test]
fn a_command_may_take_a_value_while_others_take_a_struct() {
    let driver = r#"
struct request { long a, b; };
#define NAME_IT _IOW('t', 1, int)
#define OFFLOAD _IOW('t', 2, int)
#define CHECKSUM 8
static long offload(unsigned long wanted) { return wanted & CHECKSUM; }
static long entry(void *file, unsigned command, unsigned long argument) {
    struct request it;
    if (command == NAME_IT) return copy_from_user(&it, (void *)argument, sizeof(it));
    switch (command) { case OFFLOAD: return offload(argument); }
}
static const struct file_operations operations = { .unlocked_ioctl = entry };
static struct miscdevice device = { .name = NAME, .fops = &operations };
"#;
    check(driver, &["command const[OFFLOAD], argument flags[OFFLOAD_value_values", "0, CHECKSUM"]);
    assert!(!described(driver).unwrap().contains("NAME_IT_value"));
}

#[test]
fn a_device_with_no_node_and_a_configfs_subsystem_are_reached() {
    let driver = r#"
struct configfs_subsystem { struct { struct { char ci_namebuf[20]; } cg_item; } su_group; };
static struct configfs_subsystem settings = { .su_group = { .cg_item = { .ci_namebuf = "knobs" } } };
static long take(void *file, char *text) { return 0; }
static const struct file_operations operations = { .write = take };
int start(void) { return register_chrdev(0, NAME, &operations); }
"#;
    let calls = ["syz_open_major$operations(name ptr[in, string[\"thing\"]]", "string[\"knobs\"]"];
    check(driver, &[calls[0], calls[1], "syz_open_entry$configfs("]);
    assert!(!described(driver).unwrap().contains("/dev/**"));
}

#[test]
fn the_files_of_an_internal_file_system_come_from_its_system_call() {
    let driver = r#"
#define F_GROW 1031
typedef struct { long bits; } sigset_t;
struct file_system_type { const char *name; void *init_fs_context; };
static int start(void *context) { return init_pseudo(context); }
static struct file_system_type inner = { .name = "inner", .init_fs_context = start };
static const struct file_operations ends = { .read = start };
int boot(void) { return register_filesystem(&inner); }
long ends_fcntl(void *file, unsigned command, long value) { switch (command) { case F_GROW: return 1; } }
SYSCALL_DEFINE2(pipe2, int __user *, fildes, sigset_t __user *, mask)
{
    return fd_install(alloc_file_pseudo(&ends));
}
"#;
    let made = "pipe2(fildes ptr[out, array[fd_ends, 2]], mask ptr[inout, int64[0:0xff], opt])\n";
    let includes = "#include <sys/syscall.h>\n";
    check(&[includes, driver].concat(), &[made, "fcntl$F_GROW(fd fd_ends, "]);
    assert!(!described(driver).unwrap().contains("syz_mount"));
}

#[test]
fn commands_get_layouts_handles_buffers_and_flags() {
    let driver = r#"
struct make { char tag; unsigned flags; unsigned slot; };
struct fill { unsigned slot; unsigned short count; unsigned long long where; };
struct old { long a; };
#define LOUD 4
#define MAKE _IOWR('t', 1, struct make)
#define FILL _IOW('t', 2, struct fill)
#define OLD 77
static long fill(void __user *user) {
    struct fill it;
    copy_from_user(&it, user, sizeof(it));
    return copy_from_user(idr_find(0, it.slot), u64_to_user_ptr(it.where), it.count);
}
static long serve(unsigned which, void __user *user) {
    struct make it;
    struct old old;
    switch (which) {
    case MAKE: it.slot = idr_alloc(it.flags & LOUD); return copy_to_user(user, &it, sizeof(it));
    case FILL: return fill(user);
    case OLD: return copy_from_user(&old, user, sizeof(old));
#ifdef ABSENT
    case ABSENT: return 0;
#endif
    }
}
static long entry(void *file, unsigned command, long argument) { return serve(command, argument); }
static const struct file_operations operations = { .unlocked_ioctl = entry };
static struct miscdevice device = { .name = NAME, .fops = &operations };
"#;
    check(
        driver,
        &[
            "path ptr[in, string[\"/dev/thing\"]]",
            "define MAKE 0xc00c7401",
            "ioctl$FILL(fd fd_operations, command const[FILL], argument ptr[in, fill])",
            "ioctl$OLD(fd fd_operations, command const[OLD], argument ptr[inout, old])",
            "\ttag\tint8\n\tgap1\tarray[const[0, int8], 3]\n\tflags\tflags[make_flags_values, int32]\n\tslot\thandle (out)",
            "\tslot\thandle (in)\n\tcount\tbytesize[where, int16]",
            "\twhere\tptr64[inout, array[int8]]",
            "make_flags_values = 0, LOUD",
        ],
    );
    assert!(!described(driver).unwrap().contains("ABSENT"));
}

#[test]
fn text_files_get_the_words_and_formats_that_they_parse() {
    let driver = r#"
static const char *const modes[] = { "fast", "slow" };
static long mode_store(char *text) { return match_string(modes, text); }
static DEVICE_ATTR_RW(mode);
static long command(char *text) {
    int a;
    return sysfs_streq(text, "reset") + sscanf(text, "move %d to %7s\n", &a, text);
}
static const struct proc_ops operations = { .proc_write = command };
int start(void) { return proc_create("control", 0600, 0, &operations); }
"#;
    check(
        driver,
        &[
            "glob[\"/proc/**/control\"]",
            "glob[\"/sys/**/mode\"]",
            "write$mode_slow(",
            "write$operations_reset(",
            "stringnoz[\"move \"]\n\tpart1\tfmt[dec, int64]\n\tpart2\tstringnoz[\" to \"]",
        ],
    );
}

#[test]
fn a_character_device_takes_its_struct_and_its_positions() {
    let driver = r#"
typedef long loff_t;
enum { PUSH = 7, POP };
struct order { unsigned char what; union { int number; char name[6]; } with; };
static long take(void *file, const char __user *from, long size, loff_t *at) {
    struct order order;
    copy_from_user(&order, from, sizeof(order));
    switch (order.what) { case PUSH: case POP: return *at; }
}
static const struct file_operations operations = { .write = take };
int start(void) { return device_create(0, 0, 0, 0, NAME "%d", 1); }
"#;
    let parts = [
        "glob[\"/dev/thing*\"]",
        "ptr[in, order]",
        "order_what_values = 0, PUSH, POP",
        "] [size[8]]",
        "pwrite64$",
    ];
    check(driver, &parts);
}

#[test]
fn a_struct_shared_by_all_commands_returns_a_handle_in_one_and_takes_it_in_another() {
    let driver = r#"
struct request { unsigned id; unsigned size; };
static long entry(void *file, unsigned command, long argument) {
    struct request request;
    copy_from_user(&request, argument, sizeof(request));
    switch (command) {
    case 1: request.id = 5; break;
    case 2: return schedule_work(request.id);
    }
}
static const struct file_operations operations = { .unlocked_ioctl = entry };
"#;
    let (make, take) = ("request {\n\tid\thandle (out)", "request_2 {\n\tid\thandle (in)");
    check(
        driver,
        &[make, take, "const[0x2], argument ptr[inout, request_2])", "nanosleep$companion("],
    );
}

#[test]
fn settings_tables_of_files_and_words_given_to_helpers_are_found() {
    let driver = r#"
#define module_param(name, type, mode)
static int depth, fixed;
module_param(depth, int, 0644);
module_param(fixed, int, 0444);
static long command(char *text) { return is(text, "grow") + printk("grew %d times", 1); }
static const struct file_operations operations = { .write = command };
static const struct { const char *name; const void *operations; } files[] = { { "a", &operations } };
int start(void) {
    debugfs_create_bool("armed", 0600, 0, &depth);
    return debugfs_create_file(files[0].name, 0600, 0, 0, files[0].operations);
}
"#;
    let paths = [
        "\"/sys/kernel/debug/**\"",
        "/sys/kernel/debug/**/armed",
        "/sys/module/*/parameters/depth",
    ];
    check(driver, &[&paths[..], &["write$operations_grow("]].concat());
    assert!(!["fixed", "grew"].iter().any(|word| described(driver).unwrap().contains(word)));
}

#[test]
fn system_calls_get_their_numbers_and_the_files_that_they_return() {
    let driver = r#"
struct setup { int depth; };
static const struct file_operations ring = { .read = 0 + 1 };
SYSCALL_DEFINE2(eventfd2, unsigned, count, struct setup __user *, setup)
{
    return anon_inode_getfd("ring", &ring);
}
"#;
    check(
        driver,
        &["eventfd2(count intptr, setup ptr[inout, setup, opt]) fd_ring", "define __NR_eventfd2"],
    );
}

#[test]
fn each_command_of_a_system_call_has_the_types_that_its_own_code_uses() {
    let driver = r#"
enum { NEW_THING = 1, SET_LIMITS, ATTACH, RENAME, QUICK = 8 };
struct limits { int most; int reserved[3]; };
static long set(struct limits __user *from, long flags) { return flags & QUICK; }
static long rename_to(const char __user *name) { return strndup_user(name, 9); }
static long serve(int which, unsigned long a, unsigned long b) {
    switch (which) {
    case NEW_THING: return 7;
    case SET_LIMITS: return set((void __user *)a, b);
    case ATTACH: return fget(a) + thing_lookup((int)b);
    case RENAME: return rename_to((char __user *)a);
    }
}
SYSCALL_DEFINE3(keyctl, int, option, unsigned long, a, unsigned long, b)
{
    return serve(option, a, b);
}
"#;
    let parts = [
        "keyctl$NEW_THING(option const[NEW_THING], a intptr[0:1], b intptr[0:1]) handle",
        "keyctl$SET_LIMITS(option const[SET_LIMITS], a ptr[inout, limits, opt], b flags[",
        "keyctl$ATTACH(option const[ATTACH], a fd, b wide_handle)",
        "keyctl$RENAME(option const[RENAME], a ptr[in, string, opt]",
        "\treserved\tarray[const[0, int8], 12]",
        "pipe2$companion(",
    ];
    check(driver, &parts);
}

#[test]
fn code_without_an_interface_has_nothing_to_fuzz() {
    assert!(matches!(
        described("int add(int a) { return a + 1; }"),
        Err(NothingToFuzz::NoInterface(_))
    ));
}
