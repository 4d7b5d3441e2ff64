//! State snapshots, which only speed up commands, and the collection of artifacts that exceed the
//! quota.

use std::fs;

use abaci_log::{Log, Server};

use crate::{
    cli::audit::{export, records},
    support::{CRASH, Home, block_on},
};

#[test]
fn a_stale_damaged_or_foreign_snapshot_changes_no_output() {
    let (mut home, other, records) = (Home::new(), Home::new(), records(12));
    home.lacks_artifacts = true;
    assert!(records.len() > 1500);
    let check = |home: &Home| {
        let whole = home.json(&["replay"]);
        for _ in 0..2 {
            assert_eq!(
                (&home.json(&["bugs"])["bugs"], &home.json(&["tasks"])["tasks"]),
                (&whole["bugs"], &whole["tasks"])
            );
        }
    };
    let snapshot = home.path("home/snapshots/state");
    // The first import ends in the middle of a task.
    for end in [1111, records.len()] {
        home.write("history", export(&records[..end]).join("\n"));
        home.json(&["import", "history"]);
        check(&home);
    }
    let mut bytes = fs::read(&snapshot).unwrap();
    other.write("home/snapshots/state", &bytes);
    other.write("crash.log", CRASH);
    other.json(&["submit", "--log", "crash.log"]);
    check(&other);
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&snapshot, bytes).unwrap();
    check(&home);
}

#[test]
fn an_artifact_that_a_writer_has_claimed_is_not_collected() {
    let mut home = Home::new();
    let nats = crate::support::nats::Nats::start(&mut home);
    home.stand_in_tree(
        "mkdir -p $(O)/arch/x86/boot; head -c 3000000 /dev/zero > $(O)/arch/x86/boot/bzImage",
    );
    home.fails(&["run", "test thing", "--repo", "tree"], 1, &["stage failed"]);
    home.write("home/settings.toml", "[storage]\nartifacts_mb = 1\n");
    let freed =
        |flags: &[&str]| home.json(&[&["collect"], flags].concat())["artifacts"]["freed"].as_u64();
    assert!(freed(&["--dry-run"]) >= Some(3_000_000));
    block_on(async {
        let log = Log::open(&Server::at(&nats.url).unwrap(), Default::default()).await.unwrap();
        let (artifacts, image) = (log.artifacts(), vec![0; 3_000_000]);
        // Race 1: the collector picks the kernel for removal, and then a job stores the same
        // kernel.
        let listed = artifacts.list().await.unwrap();
        let kernel = artifacts.put(&image).await.unwrap();
        let chosen = listed.iter().find(|it| it.artifact == kernel).unwrap();
        assert!(!artifacts.remove(chosen).await.unwrap());
        // Race 2: a collection starts after the job has stored the kernel, but before an event
        // refers to it.
        assert!(freed(&[]) < Some(3_000_000));
        assert_eq!(artifacts.get(&kernel).await.unwrap(), image);
    });
}

#[test]
fn collect_removes_an_unused_kernel_but_keeps_what_the_audit_and_open_bugs_need() {
    let home = Home::new();
    home.stand_in_tree(
        "mkdir -p $(O)/arch/x86/boot; head -c 3000000 /dev/urandom > $(O)/arch/x86/boot/bzImage",
    );
    home.write("crash.log", CRASH);
    let log = home.json(&["submit", "--log", "crash.log"])["log"].clone();
    home.fails(&["run", "test thing", "--repo", "tree"], 1, &["stage failed"]);
    assert_eq!(home.json(&["collect"])["artifacts"]["removed"], 0);

    home.write("home/settings.toml", "[storage]\nartifacts_mb = 1\n");
    let planned = home.json(&["collect", "--dry-run"])["artifacts"].clone();
    assert!(planned["freed"].as_u64().unwrap() >= 3_000_000, "{planned}");
    assert_eq!(home.json(&["collect"])["artifacts"], planned);
    for directory in ["home/results", "home/cache"] {
        fs::remove_dir_all(home.path(directory)).unwrap();
    }
    let artifacts = &home.json(&["audit"])["artifacts"];
    assert_eq!(
        (&artifacts["collected"], &artifacts["unchecked"]),
        (&planned["removed"], &serde_json::json!([]))
    );
    home.json(&["bugs"]);
    assert_eq!(fs::read_to_string(log.as_str().unwrap()).unwrap(), CRASH);
    // The kernel was collected, so the next task builds it again.
    home.fails(&["run", "test thing", "--repo", "tree"], 1, &["stage failed"]);
    assert_eq!(home.json(&["tasks"])["tasks"][2]["builds"], 1);
}
