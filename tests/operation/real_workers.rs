//! Linux in QEMU, with three workers that have nothing in common but NATS.

use abaci_demo::suite;
use serde_json::json;

use super::{
    Nats,
    workers::{builder, builds, front},
};
use crate::{
    real_kernel::{BRIEF_VERIFICATION, generate, kept, slow_home},
    support::wait_until,
    team::server::id,
};

#[test]
fn a_task_survives_the_kill_of_a_build_worker() {
    let Some((mut home, _cores)) = slow_home() else { return };
    home.environment.clear();
    let (planted, _nats) = (generate(&suite::scenario().unwrap()), Nats::start(&mut home));
    let tree = format!(
        "[[tree]]\nnames = ['ours']\nrepo = '{}'\nbranch = 'downstream'\n",
        planted.repo.display()
    );
    let server = front(home, &format!("{tree}{BRIEF_VERIFICATION}"));
    let (home, token) = (&server.home, server.token("engineer", "user"));
    let mut first = builder(home, "first", &[]);
    let task = id(&server
        .post(
            &token,
            "/tasks",
            json!({"sentence": "test the alder driver with the built-in engine for 20 seconds"}),
        )
        .ok());
    let is_open = || server.get(&token, &format!("/tasks/{task}"))["status"] == "open";
    let compiles = || home.processes().iter().any(|line| line.contains("/cc1 "));
    while is_open() && builds(home).len() < 2 {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    wait_until(|| compiles() || !is_open());
    let second = builder(home, "second", &["--cache", kept().join("cache").to_str().unwrap()]);
    first.kill();
    while is_open() {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    let bugs = server.get(&token, "/bugs");
    assert_eq!(
        bugs["bugs"][0]["cause"],
        planted.commits["alder"].to_string(),
        "{bugs:#} {:#}",
        server.get(&token, "/tasks")
    );
    let takers = Vec::from_iter(builds(home).into_iter().skip(1).take(2).map(|it| it.1));
    assert_eq!(takers, [Some(first.0.id()), Some(second.0.id())]);
    assert_eq!(home.json(&["audit"])["ok"], true);
}
