//! Failures and interruptions. Each must print the stage, the cause and the cure, and leave no
//! process running.

use std::{fs, os::unix::fs::PermissionsExt, process::Child};

use nix::sys::signal::Signal;

use crate::support::{CRASH, Home, check_failure, signal, wait_until};

const RUN: [&str; 4] = ["run", "test thing", "--repo", "tree"];

fn with_tree(recipe: &str) -> Home {
    let home = Home::new();
    home.stand_in_tree(recipe);
    home
}

fn spawn_until_building(home: &Home) -> Child {
    let child = home.spawn(&RUN);
    wait_until(|| home.processes().iter().any(|line| line.starts_with("sleep")));
    child
}

#[test]
fn unknown_names_are_refused_with_the_valid_alternatives() {
    let home = with_tree("true");
    let unknown =
        ["the plan stage failed", "no branch, tag or commit \"mian\"", "its branches are main"];
    home.fails(&[&RUN[..], &["--branch", "mian"]].concat(), 1, &unknown);
    home.fails(
        &["run", "test nonesuch", "--repo", "tree"],
        1,
        &["nothing in the tree is called nonesuch"],
    );
    home.fails(
        &["run", "test thing", "--repo", "absent"],
        1,
        &["cannot read the repository absent"],
    );
    home.fails(&["run", "test thing"], 1, &["names no kernel tree", "--repo"]);
    home.fails(&["show", "ZZZZ"], 1, &["there is no task or bug", "abaci tasks"]);
    home.fails(&["resume"], 1, &["no open task"]);
    let tasks = home.json(&["tasks"]);
    assert_eq!(tasks["tasks"].as_array().unwrap().len(), 4);
    assert_eq!(tasks["tasks"][0]["status"], "failed");
}

#[test]
fn wrong_usage_exits_with_2_and_writes_nothing() {
    let home = Home::new();
    home.fails(&["run"], 2, &["SENTENCE"]);
    home.fails(&["run", "test thing", "--for", "soon"], 2, &["not a length of time", "90s"]);
    home.fails(&["run", "test thing on s390x"], 2, &["s390x is not supported"]);
    home.fails(
        &["run", "test thing", "--repo", "https://me:secret@localhost/x"],
        2,
        &["credentials"],
    );
    home.fails(&["run", "测试https://me:secret@localhost/x的thing"], 2, &["credentials"]);
    home.fails(&["run", "测试https：//me:secret@localhost/x的thing"], 2, &["credentials"]);
    home.fails(&["run", "test thing", "--webhook", "nowhere"], 2, &["not an HTTP URL"]);
    assert!(!home.path("home").exists());
}

#[test]
fn a_failed_build_gives_the_error_and_keeps_the_output() {
    let home = with_tree("@echo 'thing.c:1: error: no good' >&2; false");
    home.fails(
        &RUN,
        1,
        &["the build stage failed", "thing.c:1: error: no good", "cure: fix the error"],
    );
    let log =
        fs::read_to_string(home.json(&["tasks"])["tasks"][0]["failure_log"].as_str().unwrap());
    assert!(log.unwrap().contains("no good"));
}

#[test]
fn a_full_disk_fails_the_job_and_is_not_blamed_on_the_commit() {
    let home = with_tree("echo image > /dev/full || cp Makefile /dev/full");
    home.fails(&RUN, 1, &["the build stage failed: the disk is full", "free some disk space"]);
    assert!(home.events().iter().any(|event| event["type"] == "abaci.job.failed"));
}

#[test]
fn a_boot_failure_is_reported_even_if_qemu_first_crashes_twice() {
    let mut home = with_tree("mkdir -p $(O)/arch/x86/boot; touch $(O)/arch/x86/boot/bzImage");
    // The fake QEMU segfaults once for each line in the file `crashes`. After that it exits with 0,
    // as QEMU does when its guest resets.
    let crashes = home.path("crashes").display().to_string();
    home.write("crashes", "1\n2\n");
    home.write(
        "bin/qemu-system-x86_64",
        format!("#!/bin/sh\n[ -s {crashes} ] && sed -i 1d {crashes} && kill -SEGV $$\nexit 0\n"),
    );
    fs::set_permissions(home.path("bin/qemu-system-x86_64"), PermissionsExt::from_mode(0o755))
        .unwrap();
    let path = format!("{}:{}", home.path("bin").display(), std::env::var("PATH").unwrap());
    home.environment.push(("PATH", path));
    home.write("crash.log", CRASH);
    home.write("repro.c", "int main(void) { return 0; }");
    let submit = ["submit", "--log", "crash.log", "--repro", "repro.c", "--repo", "tree"];
    home.fails(
        &submit,
        1,
        &["the reproduce stage failed: the kernel does not boot", "cure: check"],
    );
    home.write("crashes", "1\n".repeat(9));
    home.fails(&submit, 1, &["QEMU failed: signal: 11", "install a newer one"]);

    // Without a log, the reproducer is run to get the crash.
    let alone = ["submit", "--repro", "repro.c", "--repo", "tree"];
    home.fails(&alone, 1, &["nothing says which code", "--target"]);
    home.write("crashes", "");
    home.fails(&[&alone[..], &["--target", "thing"]].concat(), 1, &["the kernel does not boot"]);
}

#[test]
fn a_missing_tool_is_named_with_its_package() {
    let mut home = with_tree("true");
    assert_eq!(home.json(&["doctor"])["ok"], true);
    fs::create_dir(home.path("bin")).unwrap();
    for tool in fs::read_dir("/usr/bin").unwrap().flatten().filter(|it| it.file_name() != "bison") {
        std::os::unix::fs::symlink(tool.path(), home.path("bin").join(tool.file_name())).unwrap();
    }
    home.environment.push(("PATH", home.path("bin").display().to_string()));
    home.fails(
        &RUN,
        1,
        &["the build stage failed: bison is not installed", "apt-get install bison"],
    );
    let doctor = home.command(&["doctor"]).output().unwrap();
    check_failure(&doctor, 1, &["1 check failed"]);
    assert!(String::from_utf8_lossy(&doctor.stdout).contains("apt-get install bison"));
}

#[test]
fn doctor_reports_an_unset_environment_variable_of_a_target() {
    let mut home = Home::new();
    home.write(
        "home/settings.toml",
        "[[target]]\nname = 'room'\nkind = 'slack'\nurl_variable = 'ROOM'\n",
    );
    let check = |home: &Home| {
        let checks = home.json(&["doctor"])["checks"].take();
        checks.as_array().unwrap().iter().find(|it| it["name"] == "target room").unwrap().clone()
    };
    let unset = check(&home);
    assert!(unset["ok"] == false && unset.to_string().contains("ROOM"), "{unset}");
    home.environment.push(("ROOM", "http://127.0.0.1/room".into()));
    assert_eq!(check(&home)["ok"], true);
}

#[test]
fn ctrl_c_leaves_nothing_running_and_the_same_command_resumes() {
    let home = with_tree("sleep 1000");
    let first = spawn_until_building(&home);
    signal(&first, Signal::SIGINT);
    check_failure(&first.wait_with_output().unwrap(), 1, &["was interrupted", "abaci resume"]);
    assert_eq!(home.processes(), [""; 0]);

    let mut second = spawn_until_building(&home);
    signal(&second, Signal::SIGKILL);
    second.wait().unwrap();
    wait_until(|| home.processes().is_empty());
    let tasks = home.json(&["tasks"]);
    assert_eq!(
        (tasks["tasks"].as_array().unwrap().len(), &tasks["tasks"][0]["status"]),
        (1, &"open".into())
    );
    let presence = home
        .events()
        .into_iter()
        .filter(|it| it["subject"].as_str().unwrap().starts_with("abaci.worker."));
    let presence = Vec::from_iter(presence.map(|it| it["type"].clone()));
    assert_eq!(presence, ["abaci.worker.joined", "abaci.worker.left", "abaci.worker.joined"]);
}

#[test]
fn cancel_stops_a_task_that_another_command_runs() {
    let home = with_tree("sleep 1000");
    let running = spawn_until_building(&home);
    let id = home.json(&["tasks"])["tasks"][0]["id"].as_str().unwrap().to_lowercase();
    assert_eq!(home.json(&["cancel", &id[..12]])["status"], "cancelled");
    check_failure(&running.wait_with_output().unwrap(), 1, &["was cancelled"]);
    wait_until(|| home.processes().is_empty());
    assert_eq!(home.events().last().unwrap()["type"], "abaci.job.abandoned");
}
