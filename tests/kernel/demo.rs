//! The whole loop on Linux in QEMU. Source and objects are kept between runs in the user's cache
//! directory, under `abaci-tests`; each log starts empty, so every kernel is built and run anew.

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

use crate::support::{Home, git, signal, skip, wait_until};

pub fn kept() -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache")).join("abaci-tests")
}

static CORES: RwLock<()> = RwLock::new(());

/// For the tests that are not about how long a patched kernel is fuzzed.
pub const BRIEF_VERIFICATION: &str = "[repair]\nfuzz_secs = 6\n";

fn with_linux() -> Option<Home> {
    if !Path::new(DEBIAN_TARBALL).exists() || tools::QEMU.locate().is_err() {
        skip("it needs QEMU and linux-source-6.1, which deploy/install provides");
        return None;
    }
    let mut home = Home::new();
    home.environment.push(("ABACI_CACHE", kept().join("cache").display().to_string()));
    Some(home)
}

/// Such a test runs alone, since it fuzzes for a fixed time and wants the cores.
pub fn home() -> Option<(Home, RwLockWriteGuard<'static, ()>)> {
    Some((with_linux()?, CORES.write().unwrap_or_else(PoisonError::into_inner)))
}

/// For a test with no hard defect to find, which may run beside others of its kind.
pub fn sharing_home() -> Option<(Home, RwLockReadGuard<'static, ()>)> {
    Some((with_linux()?, CORES.read().unwrap_or_else(PoisonError::into_inner)))
}

/// For a test that would take the whole suite past 45 minutes on two cores.
pub fn slow_home() -> Option<(Home, RwLockWriteGuard<'static, ()>)> {
    if std::env::var_os("ABACI_TEST_SLOW").is_none() {
        skip("it is slow; set ABACI_TEST_SLOW=1 to run it");
        return None;
    }
    home()
}

pub fn generate(scenario: &Scenario) -> Generated {
    abaci_demo::generate(
        scenario,
        DEBIAN_TARBALL.as_ref(),
        &kept().join("demo"),
        &Cancel::default(),
    )
    .unwrap()
}

/// Every planted defect has its cause, its fix and a patch that `git am` takes, and there is no other.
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
fn the_demo_survives_sigkill_and_its_log_alone_holds_the_answers() {
    let Some((mut home, _cores)) = home() else { return };
    let scenario = abaci_demo::pigeonhole().unwrap();
    let planted = generate(&scenario);
    home.write("home/settings.toml", BRIEF_VERIFICATION);
    std::os::unix::fs::symlink(kept().join("demo"), home.path("home/demo")).unwrap();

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

    // From here on, the cache is an empty one.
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
fn a_driver_with_text_commands_goes_the_same_way() {
    let Some((home, _cores)) = slow_home() else { return };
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
