//! Workers and the log's leader are killed at random. Builds and guests are made up; all else is real.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    process::{Command, Stdio},
    time::Duration,
};

use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};

use crate::{
    cluster::nodes::Cluster,
    support::{Home, Running, signal, skip},
};

const ACTORS: [&str; 8] =
    ["intent", "build", "fuzz", "triage", "bisect", "fixmatch", "repair", "notify"];
/// Two that have the defect, and one from before it.
const TIPS: [&str; 3] = ["220", "30", "210"];
const LEASE: Duration = Duration::from_secs(2);

fn rehearse(home: &Home, own: &str, arguments: &[&str]) -> Option<Command> {
    let mut command = home.example(
        "rehearse",
        &["--ca", "ca.pem", "--home", own, "--lease-secs", &LEASE.as_secs().to_string()],
    )?;
    let log =
        File::options().create(true).append(true).open(home.path(&format!("{own}.log"))).unwrap();
    command
        .args(arguments)
        .env("ABACI_LOG", "abaci_actors=trace")
        .stdout(Stdio::null())
        .stderr(log);
    Some(command)
}

/// What each task came to, by the commit that it tested.
fn results(events: &[Value]) -> BTreeMap<String, BTreeSet<Vec<String>>> {
    let mut tasks = BTreeMap::<_, Vec<String>>::new();
    for event in events {
        let data = &event["data"];
        tasks.entry(event["task"].as_str()).or_default().push(
            match event["type"].as_str().unwrap() {
                "abaci.task.requested" => data["request"]["revision"].to_string(),
                "abaci.cause.bisected" => data["bisection"]["finding"]["commit"].to_string(),
                "abaci.fix.found" => data["fix"]["commit"].to_string(),
                "abaci.patch.proposed" => {
                    json!([data["patch"]["kind"], data["patch"]["mail"]]).to_string()
                }
                ending @ ("abaci.task.finished" | "abaci.task.failed") => ending.into(),
                _ => continue,
            },
        );
    }
    let mut results = BTreeMap::<_, BTreeSet<_>>::new();
    for steps in tasks.into_values().filter(|steps| !steps.is_empty()) {
        results.entry(steps[0].clone()).or_default().insert(steps);
    }
    results
}

fn worker_log(home: &Home, worker: usize) -> String {
    fs::read_to_string(home.path(&format!("worker{worker}.log"))).unwrap()
}

/// The first of these workers that is seen in the middle of a job, or failing that the first.
fn busy_one(home: &Home, workers: &[usize]) -> usize {
    let is_busy = |at: &&usize| {
        let log = worker_log(home, **at);
        log.rfind("worker: started") > log.rfind("worker: ended")
    };
    let look = |_| {
        std::thread::sleep(Duration::from_millis(20));
        workers.iter().find(is_busy)
    };
    *(0..50).find_map(look).unwrap_or(&workers[0])
}

/// Every eighth kill is the leader's, and every other one looks for a worker with a job. Now and then a worker is also frozen until it has been given up for dead.
fn survive(kills: usize) {
    let mut cluster = Cluster::start();
    cluster.home.lacks_artifacts = true;
    let seed = std::env::var("ABACI_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    let ask = |more: &[&str]| {
        rehearse(&cluster.home, "user", &[&["ask", "--at-once", "3"], &TIPS[..], more].concat())
    };
    let Some((mut calm, mut busy)) = ask(&["--tasks", "3"]).zip(ask(&[])) else { return };
    // The stages with most jobs have a second worker, to which a job can move.
    let actors = ACTORS.iter().chain(&["build", "bisect"]).enumerate();
    let mut commands = Vec::from_iter(actors.filter_map(|(at, actor)| {
        rehearse(&cluster.home, &format!("worker{at}"), &["work", actor, "--job-ms", "100"])
    }));
    let mut workers = Vec::from_iter(commands.iter_mut().map(|it| Running(it.spawn().unwrap())));
    Running(calm.spawn().unwrap()).finish();
    let undisturbed = results(&cluster.home.events());
    let told =
        undisturbed.values().flatten().map(|steps| (steps.len(), steps.concat().contains("null")));
    assert_eq!(Vec::from_iter(told), [(5, false), (5, false), (2, false)], "{undisturbed:#?}");

    let (mut asking, mut rng) =
        (Running(busy.stdin(Stdio::piped()).spawn().unwrap()), StdRng::seed_from_u64(seed));
    for kill in 1..=kills {
        std::thread::sleep(Duration::from_millis(rng.random_range(100..1200)));
        let mut order = Vec::from_iter(0..workers.len());
        order.shuffle(&mut rng);
        if kill % 8 == 0 {
            cluster.kill(cluster.leader(), Duration::from_millis(rng.random_range(0..3000)));
            cluster.leader();
        } else {
            let victim = if kill % 2 == 0 { order[0] } else { busy_one(&cluster.home, &order) };
            workers[victim].kill();
            workers[victim] = Running(commands[victim].spawn().unwrap());
        }
        if kill % 8 == 4 {
            let frozen = &workers[busy_one(&cluster.home, &[ACTORS.len(), ACTORS.len() + 1])].0;
            signal(frozen, Signal::SIGSTOP);
            std::thread::sleep(LEASE * 2);
            signal(frozen, Signal::SIGCONT);
        }
    }
    drop(asking.0.stdin.take());
    asking.finish();
    assert!(
        workers.iter_mut().all(|it| it.0.try_wait().unwrap().is_none()),
        "a worker ended by itself"
    );
    drop(workers);

    let (home, events) = (&cluster.home, cluster.home.events());
    let logs = String::from_iter((0..commands.len()).map(|at| worker_log(home, at)));
    let acknowledged = Vec::from_iter(
        logs.lines()
            .filter_map(|line| line.split_once("acknowledged=")?.1.split_once(" sequence=")),
    );
    let stored = BTreeSet::from_iter(
        events.iter().filter_map(|it| it["id"].as_str().zip(it["sequence"].as_str())),
    );
    assert!(acknowledged.len() > events.len() / 2);
    assert_eq!(
        acknowledged.iter().find(|it| !stored.contains(it)),
        None,
        "an acknowledged event was lost"
    );
    let count = |kind: &str| events.iter().filter(|it| it["type"] == kind).count();
    let ended = events
        .iter()
        .filter(|it| it["type"] == "abaci.job.finished")
        .map(|it| it["subject"].as_str());
    assert_eq!(
        [BTreeSet::from_iter(ended).len(), count("abaci.job.finished")],
        [count("abaci.job.requested"); 2]
    );
    assert_eq!(results(&events), undisturbed);
    assert_eq!(home.audit()["events"], events.len());
    let (tasks, again, late) = (
        count("abaci.task.finished"),
        count("abaci.job.started") - count("abaci.job.finished"),
        logs.matches("is_written=false").count(),
    );
    println!(
        "{kills} kills: {tasks} tasks, {} events, {again} jobs started again, {late} late answers refused",
        events.len()
    );
}

#[test]
fn each_task_ends_as_if_undisturbed_after_a_few_kills() {
    survive(9);
}

#[test]
fn each_task_ends_as_if_undisturbed_after_200_kills() {
    match std::env::var_os("ABACI_TEST_SLOW") {
        Some(_) => survive(200),
        None => skip("it is slow; set ABACI_TEST_SLOW=1 to run it"),
    }
}
