use abaci_process::Arch;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn problem(text: &str) -> String {
    Descriptions::parse(&format!("define __NR_f 1\n{text}")).unwrap_err().to_string()
}

#[test]
fn errors_give_the_line_and_the_name() {
    assert_eq!(problem("f(a missing)"), "line 2: there is no type missing");
    assert_eq!(problem("\ng()"), "line 3: there is no constant __NR_g");
    assert_eq!(problem("f(a int32"), "line 2: expected `)`");
    assert_eq!(problem("f(a ptr[in, s])\ns {\n\tself s\n}"), "line 4: s contains itself");
    let hidden = "f(x ptr[in, a])\na {\n\tp ptr[in, b]\n\tx b\n}\nb {\n\ty a\n}";
    assert_eq!(problem(hidden), "line 2: a contains itself");
    assert_eq!(problem("resource r[r]\nf(a r)"), "line 2: r contains itself");
    assert_eq!(problem("f(a len[b])"), "line 2: there is no field b to be the length of");
    assert_eq!(problem("syz_usb_connect()"), "line 2: only syzkaller can make syz_usb_connect");
    assert!(problem(&format!("f(a {})", "ptr[in, ".repeat(9999))).contains("nested"));
    assert!(problem("type t[A] t[array[A, A]]\nf(a t[int8])").contains("nested"));
    assert!(problem("s = s\nf(a flags[s])").contains("8 deep"));
}

#[test]
fn a_struct_may_point_at_itself_and_files_may_come_from_windows() {
    let text =
        "\u{feff}define __NR_f 1\r\nf(a ptr[in, s]) # list\r\ns {\r\n\tnext ptr[in, s]\r\n}\r\n";
    assert_eq!(Descriptions::parse(text).unwrap().call_count(), 1);
}

const WHOLE_KERNEL: &str = r#"
include <linux/lamp.h>
resource fd_lamp[fd]
resource fd_oven[fd]
resource bulb[int32]
resource clock[int64]
openat$lamp(at const[-100], path ptr[in, string["/dev/lamp#"]]) fd_lamp
openat$oven(at const[-100], path ptr[in, string["/dev/oven"]]) fd_oven
ioctl$LAMP_NEW(fd fd_lamp, command const[LAMP_NEW], made ptr[out, bulb])
ioctl$LAMP_DIM(fd fd_lamp, command const[LAMP_DIM], with ptr[in, tagged[7, dimming]])
ioctl$LAMP_ARM(fd fd_lamp, command const[LAMP_ARM])
ioctl$LAMP_OLD(fd fd_lamp, command const[0]) (disabled)
ioctl$OVEN_ON(fd fd_oven, command const[1])
syz_lamp_plug(fd fd_lamp)
time() clock
type tagged[TAG, BODY] {
	tag const[TAG, int16be]
	body BODY
}
dimming {
	bulb bulb
	when clock
	how flags[ways, int8]
}
ways = 1, NEVER_DEFINED
"#;

fn whole_kernel() -> Library {
    let constants = "arches = amd64, arm64\nLAMP_NEW = 5\nLAMP_DIM = 6\nLAMP_ARM = arm64:7\n\
                     __NR_openat = 257\n__NR_ioctl = 16\n__NR_time = 201\n";
    let mut library = Library::default();
    library.add("all.txt", WHOLE_KERNEL, Arch::X86_64).unwrap();
    library.add("all.txt.const", constants, Arch::X86_64).unwrap();
    library
}

#[test]
fn a_device_gets_its_own_calls_and_those_that_create_their_resources() {
    let derived = "define __NR_openat 1\nopenat$a(path ptr[in, string[\"/dev/lamp0\"]]) fd";
    let (library, derived) = (whole_kernel(), Descriptions::parse(derived).unwrap());
    let calls = library.select(&[], &derived, |_, is_built_in| is_built_in);
    assert_eq!(calls, ["openat$lamp", "ioctl$LAMP_NEW", "ioctl$LAMP_DIM", "time"]);
    assert!(library.select(&[], &derived, |_, _| true).contains(&"syz_lamp_plug".into()));
    assert!(library.select(&["fork".into()], &Descriptions::default(), |_, _| true).is_empty());

    let text = library.extract(&calls).text();
    assert!(!text.contains("oven"), "{text}");
    assert_eq!(Library::parse(&text).unwrap().load().unwrap().0.call_count(), 4);
}

#[test]
fn a_file_system_gets_the_calls_for_any_descriptor_that_it_answers() {
    let numbers = "define __NR_ioctl 1\ndefine __NR_fsetxattr 2\ndefine __NR_write 3\n\
                   define __NR_mount 4\nmount$lampfs()\n";
    let library = "resource fd_oven[fd]\nioctl$SHRINK(fd fd, command const[5])\n\
                   ioctl$OTHER(fd fd, command const[6])\nioctl$OVEN(fd fd_oven, command const[5])\n\
                   fsetxattr$acl(fd fd)\nwrite$elf(fd fd)";
    let derived = "resource file[fd]\nioctl$shrink(fd file, command const[5])\n\
                   fsetxattr$user(fd file)\nwrite$data(fd file)";
    let library = Library::parse(&[numbers, library].concat()).unwrap();
    let derived = Descriptions::parse(&[numbers, derived].concat()).unwrap();
    assert_eq!(
        library.select(&[], &derived, |_, _| true),
        ["mount$lampfs", "ioctl$SHRINK", "fsetxattr$acl"]
    );
}

#[test]
fn resources_that_wait_for_each_other_or_hide_in_an_option_get_a_maker() {
    let calls = "resource key[int32]\nresource door[int32]\nresource lamp[int32]\n\
                 enter(a ptr[in, way]) door\nway [\n\tkey key\n\tlamp lamp\n]\n\
                 enter$search(a door) key\ncut() key\n\
                 buy$usual() lamp (automatic_helper)\nbuy() lamp\nenter$maybe(a ptr[out, way])";
    let numbers = "define __NR_enter 1\ndefine __NR_cut 2\ndefine __NR_buy 3\n";
    let library = Library::parse(&[numbers, calls].concat()).unwrap();
    let chosen = library.select(&["enter".into()], &Descriptions::default(), |_, _| true);
    for call in ["cut", "buy$usual"] {
        assert!(chosen.contains(&call.into()), "{call} is not in {chosen:?}");
    }
}

#[test]
fn a_set_and_a_struct_may_have_the_same_name() {
    let text = "define __NR_f 1\nf(a ptr[in, ways])\nways {\n\ta flags[ways, int8]\n}\nways = 1, 2";
    let extracted = Library::parse(text).unwrap().extract(&["f".into()]).text();
    assert_eq!(Descriptions::parse(&extracted).unwrap().call_count(), 1);
}

#[test]
fn a_removed_call_is_not_loaded() {
    let mut library = Library::parse(DERIVED).unwrap();
    library.remove_call("ioctl$GO");
    let loaded = library.load().unwrap().0;
    assert_eq!(Vec::from_iter(loaded.call_names()), ["openat$a", "openat$b", "ioctl$b"]);
}

#[test]
fn a_netlink_family_gets_its_own_messages_and_no_others() {
    let family = |name: &str| {
        format!(
            "resource {name}[int16]\nsyz_genetlink_get_family_id${name}(name ptr[in, string[\"{name}\"]], fd generic) {name}\n\
             sendto${name}(fd generic, message ptr[in, {name}])\n"
        )
    };
    let shared = "define __NR_socket 1\ndefine __NR_sendto 2\nresource generic[fd]\n\
                  socket$generic(family const[16], kind const[3], protocol const[16]) generic\n\
                  socket$route(family const[16], kind const[3], protocol const[0]) fd\n";
    let library = Library::parse(&[shared, &family("lamp"), &family("oven")].concat()).unwrap();
    let derived = shared.replace("protocol const[0]", "protocol const[9]") + &family("lamp");
    let derived = Descriptions::parse(&derived.replace("sendto$", "sendto$own_")).unwrap();
    assert_eq!(
        library.select(&[], &derived, |_, _| true),
        ["socket$generic", "syz_genetlink_get_family_id$lamp", "sendto$lamp"]
    );
}

#[test]
fn unavailable_calls_are_left_out_and_a_syntax_error_names_its_file() {
    let mut library = whole_kernel();
    let left_out: Vec<String> =
        library.load().unwrap().1.into_iter().map(|it| it.reason.to_string()).collect();
    assert_eq!(
        left_out,
        ["there is no constant LAMP_ARM", "only syzkaller can make syz_lamp_plug"]
    );
    library.add("mine.txt", "\nioctl$MINE(fd fd_lmap)", Arch::X86_64).unwrap();
    assert_eq!(
        library.load().unwrap_err().to_string(),
        "mine.txt: line 2: there is no type fd_lmap"
    );
}

const DERIVED: &str = r#"
define __NR_openat 257
define __NR_ioctl 16
define GO 3
resource fd_a[fd]
resource fd_b[fd]
resource handle[int32]
openat$a(path ptr[in, glob["/dev/**"]]) fd_a
openat$b(path ptr[in, glob["/proc/**/b"]]) fd_b
ioctl$GO(fd fd_a, command const[GO], argument ptr[in, request], more int32)
ioctl$b(fd fd_b, command int32)
request {
	id handle (in)
	size len[id, int8]
}
"#;

#[test]
fn an_export_has_prefixed_names_and_nothing_that_syzkaller_rejects() {
    let files = [("/dev/**".into(), vec!["/dev/a0".into()]), ("/proc/**/b".into(), Vec::new())];
    let export = Library::parse(DERIVED)
        .unwrap()
        .with_globs_expanded(&files.into())
        .export("x/a.c", Arch::Arm64);
    assert_eq!(export.calls, ["openat$abaci_a_a", "ioctl$abaci_a_GO"]);
    assert_eq!(
        export.constants,
        "arches = arm64\nabaci_a_GO = 3\n__NR_ioctl = 16\n__NR_openat = 257\n"
    );
    for part in [
        "\tid\tint32 (in)\n\tsize\tlen[id, int8]",
        "= \"/dev/a0\"",
        "const[abaci_a_GO]",
        "more flags[abaci_a_any_number]",
    ] {
        assert!(export.descriptions.contains(part), "{part} is not in {}", export.descriptions);
    }
    assert!(!export.descriptions.contains("handle") && !export.descriptions.contains("fd_b"));
}

#[test]
fn an_amendment_replaces_by_name_and_must_keep_the_library_valid() {
    let library = Library::parse(DERIVED).unwrap();
    let amended = library.amended("request {\n\tid int32[0:GO]\n}").unwrap().text();
    assert!(amended.contains("int32[0:GO]") && !amended.contains("handle"));
    for bad in ["request {\n\tid int32[0:MADE_UP]\n}", "define GO 4", "fork()", "Sure! Here"] {
        assert!(library.amended(bad).is_err(), "{bad}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
    #[test]
    fn nothing_panics_and_what_parses_prints_back(text in r#"(f|s|r|ptr|array|int8|len|const|flags|string|fmt|in|resource |define |type |if|==|__NR_f|[\[\](){},:= &\n"1-]){0,40}"#) {
        if let Err(error) = Descriptions::parse(&text) {
            prop_assert!((1..=text.lines().count() + 1).contains(&error.line));
        }
        if let Ok(library) = Library::parse(&text) {
            prop_assert!(Library::parse(&library.text()).is_ok());
        }
    }
}
