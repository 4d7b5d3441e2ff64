//! Clients post crashes to `abaci serve`, which runs its private NATS server on a real file system.
//! Meanwhile processes are killed, the power is cut, the store is damaged and the disk fills up.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use abaci_events::Artifact;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::Value;

use crate::support::{
    Home, Running, check_failure,
    disk::{Disk, change_file, find_in_store},
    run,
    server::{crash_in, items, launch, try_request},
    signal, wait_until,
};

const CLIENTS: usize = 3;
const DEFECTS: [&str; 3] = ["ash", "beech", "cedar"];
const EVENTS: &str = "ABACI";
const ARTIFACTS: &str = "OBJ_abaci-artifacts";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillServe,
    KillNats,
    PowerCut,
    /// A power cut that leaves a file longer than its written data, so the file ends in zeros.
    PowerCutWithZerosAtTheEnd,
    FullDisk,
    FullDiskAndRestart,
    /// This fault and the following ones destroy data that was already synced, which ABACI must
    /// report.
    CutEvents,
    ZeroEventsTail,
    ZeroEventsPage,
    CutArtifacts,
}

use Fault::*;

const FAULTS: [Fault; 10] = [
    KillServe,
    KillNats,
    PowerCut,
    PowerCutWithZerosAtTheEnd,
    FullDisk,
    FullDiskAndRestart,
    CutEvents,
    ZeroEventsTail,
    ZeroEventsPage,
    CutArtifacts,
];

/// Returns the console log of the crash with this number. The number is also its idempotency key.
fn log_of(number: usize) -> String {
    format!("{}[    5.000000] boot number {number:06}\n", crash_in(DEFECTS[number % DEFECTS.len()]))
}

#[derive(Default)]
struct Posts {
    count: usize,
    /// For each acknowledged crash number, the event id that the server returned.
    acknowledged: BTreeMap<usize, String>,
    /// The crash numbers whose post did not get a 200. The clients send them again.
    unanswered: Vec<usize>,
    disk_full_refusals: usize,
}

struct Deployment {
    serve: Running,
    url: String,
    token: String,
    posts: Mutex<Posts>,
    disk: Disk,
    home: Home,
}

impl Deployment {
    fn new() -> Self {
        let home = Home::new();
        let (disk, token) = (Disk::mount(&home, 128), home.text(&["token", "fleet"]));
        let (serve, url) = launch(&home, &[]);
        Self { serve: Running(serve), url, token, posts: Mutex::default(), disk, home }
    }

    fn restart(&mut self) {
        self.serve.kill();
        let (serve, url) = launch(&self.home, &[]);
        (self.serve, self.url) = (Running(serve), url);
    }

    fn posts(&self) -> std::sync::MutexGuard<'_, Posts> {
        self.posts.lock().unwrap()
    }

    fn post_one(&self) {
        let number = {
            let mut posts = self.posts();
            posts.unanswered.pop().unwrap_or_else(|| {
                posts.count += 1;
                posts.count
            })
        };
        let (bearer, key) = (format!("Bearer {}", self.token.trim()), number.to_string());
        let headers = [("authorization", &*bearer), ("idempotency-key", &*key)];
        let url = format!("{}/api/v1/crashes", self.url);
        let reply = try_request("POST", &url, &headers, log_of(number).as_bytes()).ok();
        let mut posts = self.posts();
        match reply {
            Some(reply) if reply.status == 200 => {
                posts.acknowledged.insert(number, reply.json()["crash"].as_str().unwrap().into());
            }
            refused => {
                let is_full = |text: &str| text.contains("disk") && text.contains("free some");
                posts.disk_full_refusals +=
                    usize::from(refused.is_some_and(|it| it.status == 507 && is_full(&it.text)));
                posts.unanswered.push(number);
                drop(posts);
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }

    /// Waits until more crashes have been acknowledged.
    fn wait_for_progress(&self, more: usize) {
        let before = self.posts().acknowledged.len();
        let start = std::time::Instant::now();
        while self.posts().acknowledged.len() < before + more {
            assert!(start.elapsed() < Duration::from_secs(120), "nothing more is acknowledged");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Keeps the clients posting, calls `fault` once `posts_before` more crashes are acknowledged,
    /// and stops the clients when `fault` returns.
    fn under_load(&self, posts_before: usize, fault: impl FnOnce()) {
        struct StopOnDrop<'a>(&'a AtomicBool);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _stop = StopOnDrop(&is_done);
            for _ in 0..CLIENTS {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        self.post_one();
                    }
                });
            }
            self.wait_for_progress(posts_before);
            fault();
        });
    }

    fn inject(&mut self, fault: Fault, rng: &mut StdRng) {
        let (home, disk, before) = (&self.home, &self.disk, rng.random_range(1..25));
        match fault {
            KillServe => self.under_load(before, || signal(&self.serve.0, Signal::SIGKILL)),
            KillNats => {
                return self.under_load(before, || {
                    let pid = fs::read_to_string(home.path("home/nats/server.pid")).unwrap();
                    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
                    self.wait_for_progress(CLIENTS + 1);
                });
            }
            FullDisk => {
                return self.under_load(before, || {
                    self.fill_until_refused();
                    disk.free();
                    self.wait_for_progress(CLIENTS + 1);
                });
            }
            FullDiskAndRestart => {
                self.under_load(before, || self.fill_until_refused());
                signal(&self.serve.0, Signal::SIGTERM);
                wait_until(|| self.serve.0.try_wait().unwrap().is_some());
                wait_until(|| self.home.processes().is_empty());
                self.disk.fill();
                self.home.fails(&["serve", "--listen", "127.0.0.1:0"], 1, &["free some"]);
                self.disk.free();
            }
            _ => self.under_load(before, || disk.cut_power(home)),
        }
        match fault {
            PowerCutWithZerosAtTheEnd => {
                for (stream, text) in self.last_acknowledged() {
                    let (path, _) = find_in_store(&self.home, stream, &text);
                    change_file(&path, |bytes| bytes.extend(vec![0; rng.random_range(1..20_000)]));
                }
            }
            CutEvents | ZeroEventsTail | ZeroEventsPage | CutArtifacts => self.damage(fault, rng),
            _ => {}
        }
        self.restart();
    }

    fn fill_until_refused(&self) {
        let before = self.posts().disk_full_refusals;
        self.disk.fill();
        wait_until(|| self.posts().disk_full_refusals > before);
    }

    /// Returns each stream's name, with a string that the last acknowledged crash wrote to that
    /// stream.
    fn last_acknowledged(&self) -> [(&'static str, String); 2] {
        let (number, event) = self.posts().acknowledged.clone().pop_last().unwrap();
        [(EVENTS, event), (ARTIFACTS, format!("boot number {number:06}"))]
    }

    /// Damages the stored data of an acknowledged crash, and checks that ABACI reports it. The home
    /// is then salvaged, or restored from a copy of the store.
    fn damage(&self, fault: Fault, rng: &mut StdRng) {
        let (home, events) = (&self.home, self.check_nothing_lost_or_doubled());
        run(Command::new("cp").arg("-a").args([home.path("home/nats"), home.path("copy")]));
        let [event, artifact] = self.last_acknowledged();
        let (stream, text) = if fault == CutArtifacts { artifact } else { event };
        let (path, at) = find_in_store(home, stream, &text);
        // Spare the first 4 KB of the file, where the events that issued the token are.
        let at = rng.random_range(at.saturating_sub(100_000).max(at.min(4096))..=at);
        change_file(&path, |bytes| match fault {
            ZeroEventsTail => bytes[at..].fill(0),
            ZeroEventsPage => bytes[at..].iter_mut().take(4096).for_each(|byte| *byte = 0),
            _ => bytes.truncate(at),
        });
        let mut serve = Running(home.spawn(&["serve", "--listen", "127.0.0.1:0"]));
        wait_until(|| serve.0.try_wait().unwrap().is_some());
        let printed = std::io::read_to_string(serve.0.stderr.take().unwrap()).unwrap();
        assert!(
            printed.contains("the store is damaged") && printed.contains("abaci salvage"),
            "{fault:?}: {printed}"
        );
        let audit = home.command(&["audit"]).output().unwrap();
        check_failure(&audit, 1, &[if fault == CutArtifacts { "artifact" } else { "were lost" }]);

        if matches!(fault, CutEvents | ZeroEventsTail) && rng.random() {
            fs::remove_dir_all(home.json(&["salvage"])["damaged"].as_str().unwrap()).unwrap();
            // An acknowledged crash may be missing only if the audit lists that crash's event as
            // lost.
            let lost = home.json(&["audit"])["lost"].clone();
            let is_reported = |event: &&Value| {
                let sequence: u64 = event["sequence"].as_str().unwrap().parse().unwrap();
                let covers = |it: &Value| {
                    (it["first"].as_u64()..=it["last"].as_u64()).contains(&Some(sequence))
                };
                items(&lost).iter().any(covers)
            };
            let reported = BTreeSet::from_iter(
                events.iter().filter(is_reported).map(|it| it["id"].as_str().unwrap()),
            );
            assert!(reported.contains(text.as_str()));
            self.posts().acknowledged.retain(|_, event| !reported.contains(event.as_str()));
        } else {
            fs::remove_dir_all(home.path("home/nats")).unwrap();
            run(Command::new("cp").arg("-a").args([home.path("copy"), home.path("home/nats")]));
        }
        run(Command::new("sync").arg("--file-system").arg(home.path("home")));
        fs::remove_dir_all(home.path("copy")).unwrap();
    }

    /// Checks that each acknowledged crash is in the event log exactly once, and returns the
    /// events.
    fn check_nothing_lost_or_doubled(&self) -> Vec<Value> {
        let (events, mut observed) = (self.home.events(), BTreeMap::new());
        for event in events.iter().filter(|it| it["type"] == "abaci.crash.observed") {
            let log = event["data"]["crash"]["log"]["sha256"].as_str().unwrap();
            assert_eq!(
                observed.insert(log, event["id"].as_str().unwrap()),
                None,
                "{event} is a double"
            );
        }
        for (number, event) in &self.posts().acknowledged {
            let log = Artifact::of(log_of(*number).as_bytes()).sha256;
            assert_eq!(observed.get(log.as_str()), Some(&event.as_str()), "crash {number} is lost");
        }
        events
    }

    /// Stops the server, and checks that each crash was filed once, under one bug for each defect.
    /// Returns the number of crashes.
    fn finish(mut self) -> usize {
        wait_until(|| {
            self.post_one();
            self.posts().unanswered.is_empty()
        });
        let is_open = |task: &Value| task["status"] == "open";
        wait_until(|| !items(&self.home.json(&["tasks"])["tasks"]).iter().any(is_open));
        signal(&self.serve.0, Signal::SIGTERM);
        self.serve.finish();
        self.check_nothing_lost_or_doubled();
        let (bugs, crashes) = (self.home.json(&["bugs"]), self.posts().acknowledged.len());
        let counts =
            Vec::from_iter(items(&bugs["bugs"]).iter().map(|it| it["crashes"].as_u64().unwrap()));
        assert_eq!((counts.len(), counts.iter().sum::<u64>()), (DEFECTS.len(), crashes as u64));
        assert_eq!(self.home.json(&["audit"])["unfiled_crashes"], 0);
        crashes
    }
}

/// Injects every kind of fault once into each of `homes` homes, in a random order.
fn run_faults(homes: usize) {
    let seed = std::env::var("ABACI_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    let (mut rng, mut crashes) = (StdRng::seed_from_u64(seed), 0);
    for _ in 0..homes {
        let (mut deployment, mut faults) = (Deployment::new(), FAULTS);
        faults.shuffle(&mut rng);
        for fault in faults {
            println!("{fault:?}");
            deployment.inject(fault, &mut rng);
        }
        crashes += deployment.finish();
    }
    println!(
        "{} faults: {crashes} crashes, each acknowledged and filed once",
        homes * FAULTS.len()
    );
}

#[test]
fn no_acknowledged_crash_is_lost_or_doubled_by_any_kind_of_fault() {
    run_faults(1);
}

#[test]
fn a_post_that_is_waiting_for_nats_is_refused_when_the_disk_fills() {
    let deployment = Deployment::new();
    (1..DEFECTS.len()).for_each(|_| deployment.post_one());
    // A stopped server stands in for one that hangs after a failed write.
    let pid = fs::read_to_string(deployment.home.path("home/nats/server.pid")).unwrap();
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGSTOP).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| deployment.post_one());
        std::thread::sleep(Duration::from_secs(1));
        deployment.disk.fill();
    });
    assert_eq!(deployment.posts().disk_full_refusals, 1);
    deployment.disk.free();
    assert_eq!(deployment.finish(), DEFECTS.len());
}

#[test]
#[ignore = "it is slow"]
fn no_acknowledged_crash_is_lost_or_doubled_in_200_faults() {
    run_faults(20);
}
