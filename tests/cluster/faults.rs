//! Kills workers and the leader of the NATS cluster at random. Builds and guests are simulated, and
//! everything else is real.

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
    support::{Home, Running, signal},
};

const ACTORS: [&str; 8] =
    ["intent", "build", "fuzz", "triage", "bisect", "fixmatch", "repair", "notify"];
/// The simulated commits to test. 220 and 210 have the defect, and 30 is older than the defect.
const TIPS: [&str; 3] = ["220", "30", "210"];
const LEASE: Duration = Duration::from_secs(2);

fn rehearse(home: &Home, own: &str, arguments: &[&str]) -> Command {
    let mut command = home.example(
        "rehearse",
        &["--ca", "ca.pem", "--home", own, "--lease-secs", &LEASE.as_secs().to_string()],
    );
    let log =
        File::options().create(true).append(true).open(home.path(&format!("{own}.log"))).unwrap();
    command
        .args(arguments)
        .env("ABACI_LOG", "abaci_actors=trace")
        .stdout(Stdio::null())
        .stderr(log);
    command
}

/// Returns the results of the tasks (cause, fix, patch and ending), keyed by the commit that they
/// tested.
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

/// Returns the first of `workers` that is seen running a job within a second. If none is, returns
/// the first worker.
fn find_busy_worker(home: &Home, workers: &[usize]) -> usize {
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

/// Kills `kills` processes, and checks that every task still gets the same results. Every eighth
/// kill hits the NATS leader, and every second kill prefers a busy worker. Once in every eight
/// kills, a worker is also frozen until its lease has expired.
fn run_kills(kills: usize) {
    let mut cluster = Cluster::start();
    cluster.home.lacks_artifacts = true;
    let seed = std::env::var("ABACI_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    let ask = |more: &[&str]| {
        rehearse(&cluster.home, "user", &[&["ask", "--at-once", "3"], &TIPS[..], more].concat())
    };
    let (mut baseline, mut busy) = (ask(&["--tasks", "3"]), ask(&[]));
    // The build and bisect actors have the most jobs, so each gets a second worker that can take a
    // job over.
    let actors = ACTORS.iter().chain(&["build", "bisect"]).enumerate();
    let mut commands = Vec::from_iter(actors.map(|(at, actor)| {
        rehearse(&cluster.home, &format!("worker{at}"), &["work", actor, "--job-ms", "100"])
    }));
    let mut workers = Vec::from_iter(commands.iter_mut().map(|it| Running(it.spawn().unwrap())));
    Running(baseline.spawn().unwrap()).finish();
    let undisturbed = results(&cluster.home.events());
    let shapes =
        undisturbed.values().flatten().map(|steps| (steps.len(), steps.concat().contains("null")));
    assert_eq!(Vec::from_iter(shapes), [(5, false), (5, false), (2, false)], "{undisturbed:#?}");

    let (mut user, mut rng) =
        (Running(busy.stdin(Stdio::piped()).spawn().unwrap()), StdRng::seed_from_u64(seed));
    for kill in 1..=kills {
        std::thread::sleep(Duration::from_millis(rng.random_range(100..1200)));
        let mut order = Vec::from_iter(0..workers.len());
        order.shuffle(&mut rng);
        if kill % 8 == 0 {
            cluster.kill(cluster.leader(), Duration::from_millis(rng.random_range(0..3000)));
            cluster.leader();
        } else {
            let victim =
                if kill % 2 == 0 { order[0] } else { find_busy_worker(&cluster.home, &order) };
            workers[victim].kill();
            workers[victim] = Running(commands[victim].spawn().unwrap());
        }
        if kill % 8 == 4 {
            let frozen =
                &workers[find_busy_worker(&cluster.home, &[ACTORS.len(), ACTORS.len() + 1])].0;
            signal(frozen, Signal::SIGSTOP);
            std::thread::sleep(LEASE * 2);
            signal(frozen, Signal::SIGCONT);
        }
    }
    drop(user.0.stdin.take());
    user.finish();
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
    run_kills(9);
}

#[test]
#[ignore = "it is slow"]
fn each_task_ends_as_if_undisturbed_after_200_kills() {
    run_kills(200);
}
