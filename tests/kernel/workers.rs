//! The demo on Linux in QEMU, with each worker in its own network namespace and home. A worker can
//! reach only the hub namespace, which runs NATS and a git server.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Duration,
};

use serde_json::Value;

use crate::{
    kernel::demo::{BRIEF_VERIFICATION, check_answers, exclusive_home, generate},
    support::{Home, Running, nats, run, wait_until},
};

const HUB: &str = "10.77.0.1";
/// Each host, and the actors that it runs.
const HOSTS: [(&str, &str); 4] = [
    ("front", "intent,triage,bisect,fixmatch,repair,notify"),
    ("build1", "build"),
    ("build2", "build"),
    ("fuzz", "fuzz"),
];

/// A guard that deletes the network namespaces on drop.
struct Network;

fn namespace(host: &str) -> String {
    format!("abaci-{}-{host}", std::process::id())
}

impl Network {
    fn create() -> Self {
        let (network, hub) = (Self, namespace("hub"));
        let ip = |line: String| run(Command::new("ip").args(line.split(' ')));
        ip(format!("netns add {hub}"));
        ip(format!("-n {hub} link add hub up type bridge"));
        ip(format!("-n {hub} address add {HUB}/24 dev hub"));
        for (number, (host, _)) in (2..).zip(HOSTS) {
            let own = namespace(host);
            ip(format!("netns add {own}"));
            ip(format!(
                "-n {hub} link add {host} up master hub type veth peer name eth0 netns {own}"
            ));
            // Isolated bridge ports cannot reach each other, so workers can talk only to the hub.
            ip(format!("-n {hub} link set {host} type bridge_slave isolated on"));
            ip(format!("-n {own} address add 10.77.0.{number}/24 dev eth0"));
            ip(format!("-n {own} link set eth0 up"));
            ip(format!("-n {own} link set lo up"));
        }
        network
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in HOSTS.map(|it| it.0).into_iter().chain(["hub"]) {
            let _ = Command::new("ip").args(["netns", "delete", &namespace(host)]).status();
        }
    }
}

fn command_on(home: &Home, host: &str, words: &[&str]) -> Command {
    home.program("ip".as_ref(), &[&["netns", "exec", &namespace(host)], words].concat())
}

fn abaci(home: &Home, host: &str, arguments: &[&str]) -> Command {
    let nats = format!("nats://{HUB}:4222");
    let common = [env!("CARGO_BIN_EXE_abaci"), "--nats", &nats, "--home", host];
    command_on(home, host, &[&common, arguments].concat())
}

#[test]
#[ignore = "it needs root, and two kernels are built from nothing"]
fn the_demo_survives_the_kill_of_one_of_two_build_workers() {
    let (mut home, _cores) = exclusive_home();
    home.environment.clear();
    let (scenario, _network) = (abaci_demo::pigeonhole().unwrap(), Network::create());
    let (planted, program) = (generate(&scenario), nats::program());
    let start = |command: &mut Command| Running(command.stdout(Stdio::null()).spawn().unwrap());
    let base = format!("--base-path={}", planted.repo.display());
    let mut git = command_on(&home, "hub", &["git", "--exec-path"]);
    let daemon = format!("{}/git-daemon", run(&mut git).trim());
    let _hub = [
        start(&mut command_on(
            &home,
            "hub",
            &[program.to_str().unwrap(), "-js", "-a", HUB, "-sd", "nats"],
        )),
        start(&mut command_on(
            &home,
            "hub",
            &[&daemon, &format!("--listen={HUB}"), "--export-all", &base],
        )),
    ];
    let repo = format!("git://{HUB}/");
    let settings = format!(
        "[[tree]]\nnames = ['ours']\nrepo = '{repo}'\nupstream = '{repo}#upstream'\n{BRIEF_VERIFICATION}"
    );
    HOSTS.iter().for_each(|(host, _)| home.write(&format!("{host}/settings.toml"), &settings));
    let front = |arguments: &[&str]| abaci(&home, "front", arguments);
    wait_until(|| front(&["tasks"]).output().unwrap().status.success());
    let token = run(&mut front(&["token", "engineer"]));
    let mut workers =
        HOSTS.map(|(host, actors)| start(&mut abaci(&home, host, &["serve", "--actors", actors])));

    let ask = |arguments: &[&str]| {
        let mut command =
            command_on(&home, "front", &[&[env!("CARGO_BIN_EXE_abaci")], arguments].concat());
        command.env("ABACI_SERVER", "http://127.0.0.1:7420").env("ABACI_TOKEN", token.trim());
        command
    };
    wait_until(|| ask(&["tasks"]).output().unwrap().status.success());
    let mut demo = start(&mut ask(&["run", &scenario.sentence]));

    // Kill the worker that starts the fifth kernel build, while it is running that job.
    let mut follower =
        Running(front(&["events", "--follow"]).stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    let mut events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let (mut builds, mut started) = (Vec::new(), 0);
    let fifth = events.find(|event| {
        assert_ne!(event["type"], "abaci.task.failed", "{event}");
        builds.extend(event["data"]["work"]["build"].is_object().then(|| event["subject"].clone()));
        started +=
            usize::from(event["type"] == "abaci.job.started" && builds.contains(&event["subject"]));
        started == 5
    });
    let (fifth, pid) = (fifth.unwrap(), |event: &Value| {
        event["data"]["worker"]
            .as_str()
            .unwrap()
            .rsplit(':')
            .next()
            .unwrap()
            .parse::<u32>()
            .unwrap()
    });
    let builders = [workers[1].0.id(), workers[2].0.id()];
    let killed = builders.iter().position(|it| *it == pid(&fifth)).unwrap();
    workers[1 + killed].kill();
    drop(follower);

    while demo.0.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_secs(1));
    }
    demo.finish();
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    check_answers(&home, &scenario, &planted, &json(&run(&mut front(&["bugs", "--json"])))["bugs"]);
    let events = Vec::from_iter(run(&mut front(&["events"])).lines().map(json));
    let starts = events
        .iter()
        .filter(|it| it["subject"] == fifth["subject"] && it["type"] == "abaci.job.started");
    assert_eq!(Vec::from_iter(starts.map(pid)), [builders[killed], builders[1 - killed]]);
    println!("{}", run(&mut front(&["audit"])));
}
