//! Fuzzing targets other than the demo driver, on Linux 6.1: real subsystems, a module on arm64,
//! and a driver that hangs.

use std::{fs, path::Path, process::Command, time::Duration};

use abaci_demo::DEBIAN_TARBALL;
use abaci_process::{Arch, Cancel};
use abaci_vm::{Guest, Machine, image};
use serde_json::{Value, json};

use crate::{
    kernel::demo::{concurrent_home, exclusive_home, generate, persistent_directory},
    support::{Home, git},
};

/// Lists each file under `root` with its size and modification time.
fn listing(root: &Path) -> Vec<u8> {
    Command::new("find").arg(root).args(["-printf", "%p %s %T@\n"]).output().unwrap().stdout
}

#[test]
fn plan_and_describe_work_on_real_source_without_changing_it() {
    let (mut home, _cores) = concurrent_home();
    home.environment.clear();
    fs::create_dir(home.path("a tree")).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["-xf", DEBIAN_TARBALL, "--strip-components=1", "-C"]).arg(home.path("a tree"));
    assert!(tar.status().unwrap().success());
    // Leave files behind as an earlier in-tree build would.
    home.write("a tree/.config", "");
    home.write("a tree/include/generated/autoconf.h", "#error stale");
    let before = listing(&home.path("a tree"));

    let plan = |sentence| home.json(&["plan", sentence, "--source", "a tree"]);
    let ring = plan("请在最新的 linux-next 分支上，针对 io_uring 子系统进行测试");
    assert_eq!(ring["paths"], json!(["io_uring"]));
    assert_eq!(ring["syscalls"], json!(["io_uring_enter", "io_uring_register", "io_uring_setup"]));
    for option in ["IO_URING", "BLK_DEV_LOOP", "VIRTIO_BLK", "TMPFS", "BLOCK"] {
        assert!(ring["config"].as_array().unwrap().contains(&format!("CONFIG_{option}").into()));
    }
    for (sentence, path) in [
        ("fuzz FUSE", "fs/fuse"),
        ("test the loop driver", "drivers/block/loop.c"),
        ("find memory bugs in epoll", "fs/eventpoll.c"),
        ("测试调度器", "kernel/sched"),
        ("test the usb serial subsystem", "drivers/usb/serial"),
    ] {
        assert_eq!(plan(sentence)["paths"], json!([path]), "{sentence}");
    }
    home.fails(
        &["plan", "test io_urnig", "--source", "a tree"],
        1,
        &["which do you mean", "io_uring"],
    );

    assert_eq!(plan("fuzz ext4 overnight")["obstacles"], json!([]));
    for (sentence, cure) in [("test fs/befs", "mkfs.befs"), ("test e1000e", "qemu_arguments")] {
        assert!(plan(sentence)["obstacles"][0]["cure"].as_str().unwrap().contains(cure));
    }
    assert_eq!(ring["obstacles"], json!([]));
    let ipsec = plan("test net/xfrm");
    for option in ["VETH", "NET_NS", "INET_ESP", "CRYPTO_AES"] {
        assert!(ipsec["config"].as_array().unwrap().contains(&format!("CONFIG_{option}").into()));
    }

    let syzlang = home.text(&["describe", "--source", "a tree", "uinput", "--output", "out"]);
    for part in
        ["string[\"/dev/uinput\"]", "define UI_DEV_SETUP 0x405c5503", "\tname\tarray[int8, 80]"]
    {
        assert!(syzlang.contains(part), "{part} is not in {syzlang}");
    }
    let constants = fs::read_to_string(home.path("out/abaci_uinput.txt.const")).unwrap();
    assert!(constants.contains("__NR_ioctl = 16"));
    let syzlang = home.text(&["describe", "--source", "a tree", "net/xfrm", "--output", "out"]);
    for part in
        ["\theader\txfrm_usersa_info", "netlink_attribute[XFRMA_ALG_AEAD, 0, xfrm_algo_aead]"]
    {
        assert!(syzlang.contains(part), "{part} is not in {syzlang}");
    }
    assert!(listing(&home.path("a tree")) == before, "the source was changed");
}

/// Creates a repository `tree` whose only commit is Linux plus one driver. `kind` is `m` for a
/// module or `y` for built in.
pub(crate) fn tree_with_driver(home: &Home, name: &str, source: &str, kind: char) {
    let repo = generate(&abaci_demo::pigeonhole().unwrap()).repo;
    git(
        &home.path(""),
        &["clone", "--shared", "--sparse", "--no-tags", repo.to_str().unwrap(), "tree"],
    );
    let tree = home.path("tree");
    git(&tree, &["sparse-checkout", "set", "drivers/misc"]);
    home.write(&format!("tree/drivers/misc/{name}.c"), source);
    let makefile = fs::read_to_string(tree.join("drivers/misc/Makefile")).unwrap();
    home.write("tree/drivers/misc/Makefile", format!("{makefile}obj-{kind} += {name}.o\n"));
    git(&tree, &["checkout", "--orphan", "alone"]);
    git(&tree, &["add", "--force", "drivers/misc"]);
    git(&tree, &["commit", "-m", "Add a driver"]);
}

fn first_slice(home: &Home, task: &Value) -> Value {
    let slices = home.events().into_iter().filter(|event| event["task"] == task["task"]);
    let mut slices = slices.map(|event| event["data"]["work"]["fuzz_slice"].clone());
    slices.find(|slice| !slice.is_null()).unwrap()
}

#[test]
#[ignore = "it is slow"]
fn a_race_and_a_failed_allocation_in_an_arm64_module_are_found_and_reproduced() {
    let (home, _cores) = exclusive_home();
    Arch::Arm64.gcc().locate().and(Arch::Arm64.qemu().locate()).unwrap();
    tree_with_driver(&home, "latch", include_str!("../fixtures/latch/latch.c"), 'm');
    let run = |more: &[&str]| {
        let sentence = "在 arm64 上测试 latch 驱动，开启故障注入";
        home.json(
            &[&["run", sentence, "--repo", "tree", "--cpus", "2", "--memory", "512"], more]
                .concat(),
        )
    };
    let first = run(&["--for", "45s"]);
    let reproducer = |function: &str| {
        let mut bugs = first["bugs"].as_array().unwrap().iter();
        let bug = bugs.find(|it| {
            it["title"].as_str().unwrap().ends_with(function) && it["reproducer"].is_string()
        });
        let bug = bug.unwrap_or_else(|| panic!("nothing was reproduced in {function}: {first:#}"));
        fs::read_to_string(bug["reproducer"].as_str().unwrap()).unwrap()
    };
    assert!(reproducer("latch_set").contains("\tfail_nth(1);"));
    assert!(reproducer("latch_lift").contains("race((long[10])"));
    let coverage = home.json(&["coverage", first["task"].as_str().unwrap()]);
    let functions = coverage["files"][0]["functions"].as_array().unwrap();
    assert_eq!(coverage["files"][0]["name"], "drivers/misc/latch.c");
    assert!(functions.iter().any(|it| it["name"] == "latch_lift" && it["covered"] != 0));

    home.write("latch.txt", include_str!("../fixtures/latch/latch.txt"));
    let second = run(&["--for", "5s", "--syzlang", "latch.txt", "--guests", "2", "--no-analysis"]);
    let task = home.json(&["show", second["task"].as_str().unwrap()]);
    assert_eq!(
        task["notes"],
        json!(["left out: ioctl$LATCH_JAM (there is no constant LATCH_JAM)"])
    );
    assert_eq!((&task["builds"], &task["guests"]["count"]), (&json!(0), &json!(2)));
    assert!(task["fuzzing"]["calls"].as_u64() > Some(0));

    let third = run(&["--for", "5s", "--no-analysis"]);
    let inherits = |task| first_slice(&home, task)["setting"]["is_inherited"].clone();
    assert_eq!([&first, &second, &third].map(inherits), [false, false, true]);
}

#[test]
#[ignore = "it is slow"]
fn a_hang_is_a_bug_but_the_clock_jump_at_a_snapshot_restore_is_not() {
    let (home, _cores) = exclusive_home();
    tree_with_driver(&home, "stall", include_str!("../fixtures/stall/stall.c"), 'y');
    let run = home.json(&[
        "run",
        "test the stall driver for 20 seconds",
        "--repo",
        "tree",
        "--cpus",
        "1",
        "--no-analysis",
    ]);
    let titles: Vec<&Value> =
        run["bugs"].as_array().unwrap().iter().map(|it| &it["title"]).collect();
    assert_eq!(titles, ["BUG: soft lockup in stall_ioctl"]);

    let slice = first_slice(&home, &run);
    let kernel = persistent_directory()
        .join("cache/artifacts")
        .join(slice["kernel"]["image"]["sha256"].as_str().unwrap());
    let cancel = Cancel::default();
    home.write("initramfs", image::initramfs(&cancel).unwrap());
    let machine = Machine::smallest(Arch::X86_64, kernel, home.path("initramfs"));
    let mut guest = Guest::boot(&machine, &cancel).unwrap().unwrap();
    let boot_time = guest.boot_time();
    std::thread::sleep(guest.detector_timeout() + Duration::from_secs(2));
    for _ in 0..3 {
        assert!(!guest.files().unwrap().is_empty());
        guest.restore().unwrap();
        assert!(guest.wait_for_crash(Duration::from_secs(1)).unwrap().is_none());
    }
    assert_eq!(guest.boot_time(), boot_time, "the guest was booted again");
}

#[test]
#[ignore = "it needs a built syzkaller checkout in ABACI_TEST_SYZKALLER"]
fn a_target_is_fuzzed_by_an_installed_syzkaller() {
    let syzkaller =
        std::env::var("ABACI_TEST_SYZKALLER").expect("set ABACI_TEST_SYZKALLER to a checkout");
    let (home, _cores) = exclusive_home();
    let repo = generate(&abaci_demo::pigeonhole().unwrap()).repo;
    let sentence = "fuzz epoll with syzkaller for 5 minutes";
    let run =
        home.json(&["run", sentence, "--repo", repo.to_str().unwrap(), "--syzkaller", &syzkaller]);
    let task = home.json(&["show", run["task"].as_str().unwrap()]);
    assert!(task["syzkaller_calls"].as_array().unwrap().contains(&json!("epoll_create1")));
    assert!(task["engines"]["syzkaller"]["blocks"].as_u64() > Some(0), "{task:#}");
}

fn entered_functions(coverage: &Value) -> Vec<&str> {
    let files = coverage["files"].as_array().unwrap().iter();
    let functions = files.flat_map(|file| file["functions"].as_array().unwrap());
    functions.filter(|it| it["covered"] != 0).map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "it is slow"]
fn sockets_connect_and_their_packets_give_coverage() {
    let (home, _cores) = exclusive_home();
    let repo = generate(&abaci_demo::pigeonhole().unwrap()).repo;
    let coverage_in = |time| {
        let repo = repo.to_str().unwrap();
        let run =
            home.json(&["run", "test net/sctp", "--for", time, "--repo", repo, "--no-analysis"]);
        home.json(&["coverage", run["task"].as_str().unwrap()])
    };
    // Setting up the guest's network takes more than one second, but the task must still get
    // coverage.
    assert!(coverage_in("1s")["covered"].as_u64() > Some(0));

    let coverage = coverage_in("45s");
    let entered = entered_functions(&coverage);
    // `sctp_rcv` runs only in a softirq. The other two run only in the last steps of an SCTP
    // handshake.
    for function in ["sctp_rcv", "sctp_sf_do_5_1D_ce", "sctp_sf_do_5_1E_ca"] {
        assert!(entered.contains(&function), "no program entered {function}");
    }
    assert!(coverage["covered"].as_u64().unwrap() * 4 > coverage["blocks"].as_u64().unwrap());
}

#[test]
#[ignore = "it is slow"]
fn file_systems_are_mounted_on_images_on_layers_and_on_a_server() {
    let (home, _cores) = exclusive_home();
    let repo = generate(&abaci_demo::pigeonhole().unwrap()).repo;
    let sentence = "test fs/ext4 and fs/fuse and fs/overlayfs for 2 minutes";
    let run = home.json(&["run", sentence, "--repo", repo.to_str().unwrap(), "--no-analysis"]);
    let coverage = home.json(&["coverage", run["task"].as_str().unwrap()]);
    let entered = entered_functions(&coverage);
    // The first three each need an image with other features. The last two need a write to a lower
    // layer, and a reply from the server.
    for function in [
        "ext4_ext_insert_extent",
        "ext4_alloc_branch",
        "ext4_create_inline_data",
        "ovl_copy_up_one",
        "fuse_finish_open",
    ] {
        assert!(entered.contains(&function), "no program entered {function}");
    }
    assert!(coverage["covered"].as_u64().unwrap() * 3 > coverage["blocks"].as_u64().unwrap());
}

#[test]
#[ignore = "it is slow"]
fn bpf_programs_pass_the_verifier_and_run() {
    let (home, _cores) = exclusive_home();
    let repo = generate(&abaci_demo::pigeonhole().unwrap()).repo;
    let sentence = "test kernel/bpf for 2 minutes";
    let run = home.json(&["run", sentence, "--repo", repo.to_str().unwrap(), "--no-analysis"]);
    let coverage = home.json(&["coverage", run["task"].as_str().unwrap()]);
    let entered = entered_functions(&coverage);
    // The kernel chooses a runtime only for a program that the verifier has accepted. Every program
    // starts by calling the helper.
    for function in ["bpf_prog_select_runtime", "bpf_ktime_get_ns"] {
        assert!(entered.contains(&function), "no program entered {function}");
    }
    let mut files = coverage["files"].as_array().unwrap().iter();
    let verifier = files.find(|it| it["name"] == "kernel/bpf/verifier.c").unwrap();
    assert!(
        verifier["covered"].as_u64().unwrap() * 100 > verifier["blocks"].as_u64().unwrap() * 45
    );
}
