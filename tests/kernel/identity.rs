//! Tests on Linux in QEMU that crashes of one defect are grouped and crashes of different defects
//! are kept apart. The defects are planted in the `depot` test driver.

use std::{fs, path::PathBuf, time::Duration};

use abaci_demo::{Generated, Scenario};
use abaci_process::{Arch, Cancel};
use abaci_vm::{Guest, GuestFailure, Machine, ReproducerTimeouts, image};
use serde_json::{Value, json};

use crate::{
    cli::grouping::priority_rules,
    kernel::demo::{exclusive_home, generate, persistent_directory},
    support::{Home, git},
};

const DRIVER: &str = include_str!("../fixtures/depot/depot.c");

/// Pairs of driver command sequences that trigger two different crashes of one defect.
const ONE_DEFECT: [[&str; 2]; 6] = [
    ["accept expire weigh", "accept expire stamp"],
    ["accept refuse weigh", "accept refuse scrap"],
    ["accept lose audit", "accept lose wind"],
    ["accept recall shelve", "accept recall seal"],
    ["load unload", "unload load"],
    ["label", "turn label"],
];
/// Pairs of driver command sequences that trigger two different defects, which crash in the same
/// function.
const TWO_DEFECTS: [[&str; 2]; 7] = [
    ["accept expire weigh", "accept refuse weigh"],
    ["accept recall seal", "accept burn seal"],
    ["rack fill", "bin fill"],
    ["inspect", "turn inspect"],
    ["assign", "turn assign"],
    ["charge", "turn charge"],
    ["divert", "turn divert"],
];

fn program(steps: &str) -> String {
    let write = format!("write(open(\"/dev/depot\", O_WRONLY), \"{steps}\", {})", steps.len());
    format!("#include <fcntl.h>\n#include <unistd.h>\nint main(void) {{ return {write} < 0; }}\n")
}

struct Depot<'a> {
    home: &'a Home,
    planted: Generated,
}

impl Depot<'_> {
    /// Submits the file `log`, with a reproducer that sends the commands `steps` to the driver.
    fn submit(&self, log: &str, steps: &str, commit: &str) -> Value {
        self.home.write("repro.c", program(steps));
        let tree = ["--repo", "tree", "--commit", commit, "--upstream", "tree#upstream"];
        self.home.json(&[&["submit", "--log", log, "--repro", "repro.c"], &tree[..]].concat())
    }

    /// Returns the cached file of the first artifact that any event has at this JSON pointer.
    fn artifact(&self, pointer: &str) -> PathBuf {
        let digest = self.home.events().iter().find_map(|event| event.pointer(pointer).cloned());
        persistent_directory()
            .join("cache/artifacts")
            .join(digest.unwrap()["sha256"].as_str().unwrap())
    }
}

/// Runs `steps` in the guest, and saves the console output of the crash in a file named `steps`.
fn crash(home: &Home, guest: &mut Guest, steps: &str) {
    let built = image::reproducer(Arch::X86_64, program(steps).as_bytes(), &Cancel::default());
    guest.restore().unwrap();
    assert!(guest.put("/reproducer", &built.unwrap().unwrap()).unwrap());
    let failure = guest.run_reproducer(ReproducerTimeouts {
        running: Duration::from_secs(60),
        exited: Duration::from_secs(5),
    });
    let Some(GuestFailure::Crashed { log, .. }) = failure.unwrap() else {
        panic!("{steps} did not crash")
    };
    home.write(steps, log);
}

#[test]
#[ignore = "it is slow"]
fn defects_are_told_apart_by_rules_and_then_by_experiment() {
    let (home, _cores) = exclusive_home();
    let scenario = Scenario::parse(
        include_str!("../fixtures/depot/scenario.toml"),
        &[("drivers/misc/depot.c", DRIVER)],
    );
    let depot = Depot { home: &home, planted: generate(&scenario.unwrap()) };
    let (tree, fix) = (home.path("tree"), depot.planted.commits["keep-route"].to_string());
    git(
        &home.path(""),
        &["clone", "--shared", "--sparse", depot.planted.repo.to_str().unwrap(), "tree"],
    );
    git(&tree, &["sparse-checkout", "set", "drivers/misc"]);
    git(&tree, &["branch", "upstream", "origin/upstream"]);

    // The first report comes from another machine and is truncated after its first line.
    home.write("first", "BUG: KASAN: null-ptr-deref in depot_stops+0x1/0x2\n");
    let first = depot.submit("first", "close stops", "downstream");
    assert_eq!(
        json!([first["fix"]["commit"], first["verified"], first["crash_rate"]]),
        json!([fix, true, 1.0])
    );
    assert_eq!(priority_rules(&first), ["fix_ready", "new", "damage"]);
    let source = fs::read_to_string(tree.join("drivers/misc/depot.c")).unwrap();
    let line = source.lines().position(|line| line.starts_with("STEP(stops)")).unwrap() + 1;
    assert_eq!(
        json!([first["guilty_file"], first["guilty_line"]]),
        json!(["drivers/misc/depot.c", line])
    );
    assert_eq!(first["subsystem"], "CHAR and MISC DRIVERS");

    let cancel = Cancel::default();
    home.write("initramfs", image::initramfs(&cancel).unwrap());
    let kernel = depot.artifact("/data/outcome/build/kernel/image");
    let mut guest =
        Guest::boot(&Machine::smallest(Arch::X86_64, kernel, home.path("initramfs")), &cancel)
            .unwrap()
            .unwrap();
    for steps in
        ONE_DEFECT.iter().chain(&TWO_DEFECTS).flatten().chain(&["close stops", "close length"])
    {
        crash(&home, &mut guest, steps);
    }
    drop(guest);
    for (pairs, verdict) in [(&ONE_DEFECT[..], "same"), (&TWO_DEFECTS[..], "different")] {
        for [a, b] in pairs {
            let [own, other] = [a, b].map(|log| home.json(&["triage", log])["frames"][0].clone());
            let judgement = home.json(&["same", a, b]);
            assert_eq!(
                (own == other, &judgement["verdict"]),
                (verdict == "different", &json!(verdict)),
                "{a}, {b}: {judgement}"
            );
        }
    }
    let vmlinux = depot.artifact("/data/outcome/keep_symbols/files/0/elf");
    let shelved =
        home.json(&["triage", "accept recall shelve", "--symbols", vmlinux.to_str().unwrap()]);
    let stack = shelved["stack"].as_array().unwrap();
    let own = stack.iter().position(|frame| frame["inlined"] == false).unwrap();
    assert_eq!(
        json!([stack[own - 1]["function"], stack[own]["function"]]),
        json!(["list_add", "depot_shelve"])
    );
    assert!(stack.iter().filter_map(|it| it["file"].as_str()).all(|it| !it.starts_with('/')));
    assert_eq!(shelved["guilty_file"], "drivers/misc/depot.c");

    // The rules cannot tell that these two crashes are one defect. They are merged because the same
    // fix stops both.
    assert_eq!(home.json(&["same", "close stops", "close length"])["verdict"], "different");
    let second = depot.submit("close length", "close length", "downstream");
    assert_eq!(
        (&second["id"], &second["merged"][0]["decided_by"]),
        (&first["id"], &json!("experiment"))
    );

    // The tree picks the fix and then reverts it, so the bug comes back as a regression.
    git(&tree, &["cherry-pick", "-x", &fix]);
    git(&tree, &["revert", "--no-edit", "HEAD"]);
    let revert = git(&tree, &["rev-parse", "HEAD"]);
    let returned = depot.submit("close stops", "close stops", &revert);
    assert_eq!(
        json!([returned["regression_of"], returned["cause"], returned["fix"]["commit"]]),
        json!([first["id"], revert, fix])
    );
    assert_eq!(priority_rules(&returned), ["fix_ready", "own_code", "regression", "damage"]);

    // If a reproducer triggers a different crash than the submitted one, that crash is filed as a
    // separate bug.
    home.write("repro.c", program("turn inspect"));
    let only = [
        "--log",
        "accept expire weigh",
        "--repro",
        "repro.c",
        "--repo",
        "tree",
        "--commit",
        "v6.1-test1",
    ];
    assert_eq!(home.json(&[&["submit"], &only[..]].concat())["status"], "unreproduced");
    let bugs = home.json(&["bugs"]);
    let side_crash = bugs["bugs"].as_array().unwrap().last().unwrap();
    assert_eq!(
        json!([side_crash["title"], side_crash["crash_rate"]]),
        json!(["WARNING in depot_inspect", 1.0])
    );
}
