//! Clients post crashes to `abaci serve` with its private server, on a real file system, while
//! processes are killed, the power is cut, the store is damaged and the disk fills up.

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
    /// After the power cut a file has grown, and its new blocks were never written.
    PowerCutWithZerosAtTheEnd,
    FullDisk,
    FullDiskAndRestart,
    /// The rest harm what was synced, and must be reported.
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

/// Each crash has a number, which is in its log and is its idempotency key.
fn log_of(number: usize) -> String {
    format!("{}[    5.000000] boot number {number:06}\n", crash_in(DEFECTS[number % DEFECTS.len()]))
}

#[derive(Default)]
struct Posts {
    count: usize,
    /// The id of the event that each was acknowledged with.
    acknowledged: BTreeMap<usize, String>,
    /// Those that got no 200. They are sent again.
    unanswered: Vec<usize>,
    refusals_for_room: usize,
}

struct Site {
    serve: Running,
    url: String,
    token: String,
    posts: Mutex<Posts>,
    disk: Disk,
    home: Home,
}

impl Site {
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
                posts.refusals_for_room +=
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

    /// The clients go on posting until `fault` has returned.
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

    fn suffer(&mut self, fault: Fault, rng: &mut StdRng) {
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
        let before = self.posts().refusals_for_room;
        self.disk.fill();
        wait_until(|| self.posts().refusals_for_room > before);
    }

    /// For each stream, a text that the last acknowledged crash has put there.
    fn last_acknowledged(&self) -> [(&'static str, String); 2] {
        let (number, event) = self.posts().acknowledged.clone().pop_last().unwrap();
        [(EVENTS, event), (ARTIFACTS, format!("boot number {number:06}"))]
    }

    /// Harms an acknowledged crash. The home then goes on from a copy of the store, or is salvaged.
    fn damage(&self, fault: Fault, rng: &mut StdRng) {
        let (home, events) = (&self.home, self.check_nothing_lost_or_doubled());
        run(Command::new("cp").arg("-a").args([home.path("home/nats"), home.path("copy")]));
        let [event, artifact] = self.last_acknowledged();
        let (stream, text) = if fault == CutArtifacts { artifact } else { event };
        let (path, at) = find_in_store(home, stream, &text);
        // The first events are the token's.
        let at = rng.random_range(at.saturating_sub(100_000).max(at.min(4096))..=at);
        change_file(&path, |bytes| match fault {
            ZeroEventsTail => bytes[at..].fill(0),
            ZeroEventsPage => bytes[at..].iter_mut().take(4096).for_each(|byte| *byte = 0),
            _ => bytes.truncate(at),
        });
        let mut serve = Running(home.spawn(&["serve", "--listen", "127.0.0.1:0"]));
        wait_until(|| serve.0.try_wait().unwrap().is_some());
        let said = std::io::read_to_string(serve.0.stderr.take().unwrap()).unwrap();
        assert!(
            said.contains("the store is damaged") && said.contains("abaci salvage"),
            "{fault:?}: {said}"
        );
        let audit = home.command(&["audit"]).output().unwrap();
        check_failure(&audit, 1, &[if fault == CutArtifacts { "artifact" } else { "were lost" }]);

        if matches!(fault, CutEvents | ZeroEventsTail) && rng.random() {
            fs::remove_dir_all(home.json(&["salvage"])["damaged"].as_str().unwrap()).unwrap();
            // A crash may be gone only if the audit says that its very event is lost.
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

    /// Gives the events.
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

    /// Each crash is filed once, under one bug for its defect. Gives their number.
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

/// Each home suffers each kind of fault once, in a random order.
fn survive(homes: usize) {
    let seed = std::env::var("ABACI_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    let (mut rng, mut crashes) = (StdRng::seed_from_u64(seed), 0);
    for _ in 0..homes {
        let (mut site, mut faults) = (Site::new(), FAULTS);
        faults.shuffle(&mut rng);
        for fault in faults {
            println!("{fault:?}");
            site.suffer(fault, &mut rng);
        }
        crashes += site.finish();
    }
    println!(
        "{} faults: {crashes} crashes, each acknowledged and filed once",
        homes * FAULTS.len()
    );
}

#[test]
fn no_acknowledged_crash_is_lost_or_doubled_by_any_kind_of_fault() {
    survive(1);
}

#[test]
#[ignore = "it is slow"]
fn no_acknowledged_crash_is_lost_or_doubled_in_200_faults() {
    survive(20);
}
