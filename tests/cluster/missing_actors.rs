//! A task that cannot go on names the actor that is missing. The simulator does the jobs.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use abaci_events::ActorName;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    Home, Running,
    nats::Nats,
    server::{Server, items, launch},
    signal, wait_until,
};

const TREE: &str = "[[tree]]\nnames = ['ours']\nrepo = '../tree'\n";

/// A server that runs no actor, and an operator's token.
fn server(mut home: Home, nats_flags: &[&str], login: &str) -> (Server, String, Nats) {
    let nats = Nats::with_flags(&mut home, nats_flags);
    home.environment.push(("ABACI_NATS", nats.url.replace("//", &format!("//{login}"))));
    home.stand_in_tree("sleep 1000");
    let server = Server::with_flags(home, TREE, &["--actors", "none"]);
    let token = server.token("operator", "operator");
    (server, token, nats)
}

fn simulated_worker(home: &Home, actors: &[&str]) -> Running {
    let mut command = home.example("rehearse", &[&["work"], actors].concat());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    Running(child)
}

#[test]
fn each_of_the_eight_actors_is_named_while_it_is_missing() {
    let mut home = Home::new();
    home.lacks_artifacts = true;
    let (server, token, _nats) = server(home, &[], "");
    let all = Vec::from_iter(ActorName::ALL.iter().map(|it| it.name()));
    for missing in &all {
        let others = Vec::from_iter(all.iter().copied().filter(|it| it != missing));
        let others = simulated_worker(&server.home, &others);
        let task = server.start_task(&token, false);
        let field = |name: &str| server.get(&token, &format!("/tasks/{task}"))[name].take();
        wait_until(|| field("missing_actors") == json!([missing]));
        let ready = server.send("", "GET", "/healthz/ready", "").ok();
        assert_eq!(ready["missing_actors"], json!([missing]));
        let (metrics, line) = (
            server.send(&token, "GET", "/metrics", "").text,
            format!("abaci_actor_workers{{actor=\"{missing}\"}} 0"),
        );
        assert!(metrics.contains(&line), "{metrics}");

        let own = simulated_worker(&server.home, &[missing]);
        wait_until(|| field("status") == "finished");
        for mut worker in [others, own] {
            signal(&worker.0, Signal::SIGINT);
            worker.finish();
        }
    }
}

#[test]
fn a_killed_worker_and_one_for_another_architecture_do_not_count() {
    let (server, token, _nats) = server(Home::new(), &[], "");
    let worker = |flags: &[&str]| Running(launch(&server.home, flags).0);
    let _others = [
        worker(&["--actors", "intent,fuzz,notify"]),
        worker(&["--actors", "build", "--arch", "arm64"]),
    ];
    let (builder, client) = (worker(&["--actors", "build"]), server.client(&token));
    let mut run = client.command(&["run", "test thing"]);
    let mut run = Running(run.stderr(Stdio::piped()).spawn().unwrap());
    let workers = || server.get(&token, "/workers")["workers"].take();
    let is_builder = |it: &&Value| it["running"][0]["stage"] == "build";
    wait_until(|| items(&workers()).iter().any(|it| is_builder(&it)));
    let task = server.get(&token, "/tasks")["tasks"][0].take();
    assert_eq!(task["missing_actors"], json!([]));

    drop(builder);
    let mut told = BufReader::new(run.0.stderr.take().unwrap()).lines();
    assert!(told.any(|line| line.unwrap().contains("--actors build")));
    assert_eq!(items(&workers()).iter().find(is_builder).unwrap()["is_live"], false);
    assert!(server.home.text(&["show", task["id"].as_str().unwrap()]).contains("--actors build"));
}

#[test]
fn a_server_that_may_not_send_heartbeats_calls_no_actor_missing() {
    let home = Home::new();
    let user = "{user: old, password: old, permissions: {publish: {deny: ['abaci-workers']}}}";
    home.write("nats.conf", format!("authorization {{ users: [{user}] }}\n"));
    let (server, token, _nats) = server(home, &["-c", "nats.conf"], "old:old@");
    assert!(server.get(&token, "/workers")["actors"][0]["workers"].is_null());
    let task = server.start_task(&token, false);
    assert!(server.get(&token, &format!("/tasks/{task}"))["missing_actors"].is_null());
    assert!(server.send(&token, "GET", "/workers", "").text.contains("hears no heartbeat"));
}
