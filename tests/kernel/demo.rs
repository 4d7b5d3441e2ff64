//! The whole pipeline on Linux in QEMU. Sources and object files are kept between runs under
//! `abaci-tests` in the user's cache directory. Each event log starts empty, so every kernel is
//! built and run again.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use abaci_demo::{DEBIAN_TARBALL, Generated, Scenario};
use abaci_process::{Cancel, tools};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Home, git, signal, wait_until};

pub fn persistent_directory() -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache")).join("abaci-tests")
}

static CORES: RwLock<()> = RwLock::new(());

/// Settings that shorten the fuzzing of a patched kernel, for tests that do not depend on its
/// length.
pub const BRIEF_VERIFICATION: &str = "[repair]\nfuzz_secs = 6\n";

fn with_linux() -> Home {
    let has_linux = Path::new(DEBIAN_TARBALL).exists() && tools::QEMU.locate().is_ok();
    assert!(
        has_linux,
        "this test needs QEMU and linux-source-6.1, which deploy/run-tests installs"
    );
    let mut home = Home::new();
    home.environment
        .push(("ABACI_CACHE", persistent_directory().join("cache").display().to_string()));
    home
}

/// Returns a home, and a lock that keeps other kernel tests from running. A test that fuzzes for a
/// fixed time needs all the cores.
pub fn exclusive_home() -> (Home, RwLockWriteGuard<'static, ()>) {
    (with_linux(), CORES.write().unwrap_or_else(PoisonError::into_inner))
}

/// Returns a home for a test that has no hard-to-find defect. Several such tests may run at the
/// same time.
pub fn concurrent_home() -> (Home, RwLockReadGuard<'static, ()>) {
    (with_linux(), CORES.read().unwrap_or_else(PoisonError::into_inner))
}

pub fn generate(scenario: &Scenario) -> Generated {
    abaci_demo::generate(
        scenario,
        DEBIAN_TARBALL.as_ref(),
        &persistent_directory().join("demo"),
        &Cancel::default(),
    )
    .unwrap()
}

/// Checks that each planted defect has a bug with the right cause, the right fix and a patch that
/// `git am` applies, and that there is no other bug.
pub fn check_answers(home: &Home, scenario: &Scenario, planted: &Generated, bugs: &Value) {
    let hash = |feature: &String| planted.commits[feature].to_string();
    let (bugs, clone) = (bugs.as_array().unwrap(), home.path("clone"));
    git(
        &home.path(""),
        &["clone", "--shared", "--sparse", planted.repo.to_str().unwrap(), "clone"],
    );
    git(&clone, &["sparse-checkout", "set", "drivers/misc"]);
    for (defect, via) in scenario.defects.iter().zip(["fixes-tag", "bisect", ""]) {
        let bug = bugs.iter().find(|bug| bug["cause"] == hash(&defect.cause));
        let bug = bug.unwrap_or_else(|| panic!("missed {}: {bugs:#?}", defect.description));
        let answer =
            json!([bug["fix"]["commit"], bug["fix"]["via"], bug["patch_kind"], bug["verified"]]);
        match &defect.fix {
            Some(fix) => assert_eq!(answer, json!([hash(fix), via, "backport", true])),
            None => assert_eq!(answer, json!([null, null, "revert", false])),
        }
        assert!(bug["confidence"].as_f64().unwrap() > 0.99);
        assert!(
            fs::read_to_string(bug["reproducer"].as_str().unwrap()).unwrap().contains("int main")
        );
        git(&clone, &["am", bug["patch"].as_str().unwrap()]);
        git(&clone, &["reset", "--hard", "origin/downstream"]);
    }
    assert_eq!(bugs.len(), scenario.defects.len(), "{bugs:#?}");
}

fn is_built(event: &Value) -> bool {
    event["data"]["outcome"]["build"]["reused"] == false
}

#[test]
fn the_demo_survives_sigkill_and_its_results_replay_from_the_log_alone() {
    let (mut home, _cores) = exclusive_home();
    let scenario = abaci_demo::pigeonhole().unwrap();
    let planted = generate(&scenario);
    home.write("home/settings.toml", BRIEF_VERIFICATION);
    std::os::unix::fs::symlink(persistent_directory().join("demo"), home.path("home/demo"))
        .unwrap();

    let (mut demo, mut built) = (home.spawn(&["demo"]), 0);
    home.follow(&mut demo, |event| {
        built += usize::from(is_built(event));
        built >= 5 && !event["data"]["outcome"]["probe"].is_null()
    });
    signal(&demo, Signal::SIGKILL);
    demo.wait().unwrap();
    wait_until(|| home.processes().is_empty());

    let summary = home.json(&["demo"]);
    assert_eq!(home.json(&["tasks"])["tasks"].as_array().unwrap().len(), 1);
    check_answers(&home, &scenario, &planted, &summary["bugs"]);
    let blocks = |name: &str| summary["reach"][name].as_u64().unwrap();
    assert!(2 * blocks("covered") > blocks("blocks"), "{summary:#}");
    assert_eq!(summary["reach"]["obstacles"], json!([]));
    let events = home.events();
    let requests = events.iter().filter(|event| event["type"] == "abaci.job.requested");
    let spec = |built: &Value| {
        let request = requests.clone().find(|request| request["subject"] == built["subject"]);
        request.unwrap()["data"]["work"]["build"]["spec"].to_string()
    };
    let builds: Vec<String> = events.iter().filter(|event| is_built(event)).map(spec).collect();
    assert_eq!(builds.len(), BTreeSet::from_iter(&builds).len());
    let sources: BTreeSet<&str> =
        events.iter().map(|event| event["source"].as_str().unwrap()).collect();
    let expected =
        ["bisect", "build", "cli", "fixmatch", "fuzz", "intent", "notify", "repair", "triage"];
    assert_eq!(Vec::from_iter(sources), expected.map(|actor| format!("/abaci/{actor}")));

    // Replay with an empty cache, to show that the results come from the event log alone.
    let cache = home.environment.pop().unwrap();
    fs::remove_dir_all(home.path("home/results")).unwrap();
    assert_eq!(home.json(&["replay"])["bugs"], summary["bugs"]);
    let bugs = summary["bugs"].as_array().unwrap();
    assert!(bugs.iter().all(|bug| Path::new(bug["patch"].as_str().unwrap()).exists()));
    home.environment.push(cache);

    let bug = bugs.iter().find(|bug| bug["fix"]["via"] == "bisect").unwrap();
    let [log, reproducer, repo] =
        [&bug["log"], &bug["reproducer"], &summary["repo"]].map(|it| it.as_str().unwrap());
    let (commit, upstream) =
        (git(&planted.repo, &["rev-parse", "downstream"]), format!("{repo}#upstream"));
    let submitted = home.json(&[
        "submit",
        "--log",
        log,
        "--repro",
        reproducer,
        "--repo",
        repo,
        "--commit",
        &commit,
        "--upstream",
        &upstream,
    ]);
    for field in ["id", "cause", "fix", "patch", "verified"] {
        assert_eq!(submitted[field], bug[field], "{submitted:#}");
    }
    let builds =
        &home.json(&["tasks"])["tasks"].as_array().unwrap().last().unwrap()["builds"].clone();
    assert_eq!(builds, 0, "{}", Value::from(home.events().split_off(events.len())));
}

#[test]
#[ignore = "it is slow"]
fn the_pipeline_also_works_on_a_driver_with_text_commands() {
    let (home, _cores) = exclusive_home();
    let driver = ("drivers/misc/turnstile.c", include_str!("../fixtures/turnstile/turnstile.c"));
    let scenario =
        Scenario::parse(include_str!("../fixtures/turnstile/scenario.toml"), &[driver]).unwrap();
    let planted = generate(&scenario);
    let repo = planted.repo.to_str().unwrap();
    let summary = home.json(&[
        "run",
        &scenario.sentence,
        "--repo",
        repo,
        "--upstream",
        &format!("{repo}#upstream"),
    ]);
    check_answers(&home, &scenario, &planted, &summary["bugs"]);
}
