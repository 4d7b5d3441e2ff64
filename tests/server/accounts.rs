//! Role changes, removal of users, and what is hidden from an invited user.

use abaci_events::{CheckKind, Goal, Language, Report, Request};
use abaci_simulator::{FakeCrash, FakeKernel, Simulator, TIP, fake_artifact, request};
use serde_json::json;

use super::{
    chat,
    subscribers::{Receiver, home, titles},
};
use crate::{
    cli::audit::export,
    support::{
        CRASH,
        server::{Server, crash_in, id, items},
        wait_until,
    },
};

#[test]
fn a_role_change_is_printed_and_its_events_name_the_user_and_the_role() {
    let (home, _) = home();
    let first = home.json(&["token", "bob"]);
    let output = home.command(&["token", "bob", "--role", "auditor"]).output().unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    assert!(
        printed.contains("bob has changed from user to auditor") && printed.contains("1 token"),
        "{printed}"
    );
    assert_eq!(String::from_utf8(output.stdout).unwrap().split_whitespace().count(), 1);
    assert_eq!(home.json(&["token", "bob"])["previous_role"], json!(null));
    home.json(&["token", "--revoke", &id(&first)]);
    let data = Vec::from_iter(home.events().into_iter().map(|it| it["data"].clone()));
    assert_eq!(data[2], json!({"user": "bob", "role": "auditor"}));
    assert_eq!((&data[3]["token"]["user"], &data[3]["role"]), (&json!("bob"), &json!("auditor")));
    assert_eq!(data[5], json!({"token": first["id"], "user": "bob"}));
}

#[test]
fn a_user_with_no_token_left_is_sent_nothing_until_they_have_one() {
    let [gone, staying] = [503, 200].map(Receiver::start);
    let server = Server::start(
        home().0,
        &(gone.target("gone", "webhook") + &staying.target("staying", "webhook")),
    );
    let (owner, leaver) = (
        &server.token("owner", "user"),
        server.home.json(&["token", "leaver", "--role", "operator"]),
    );
    for (token, target) in [(leaver["token"].as_str().unwrap(), "gone"), (owner, "staying")] {
        server
            .post(token, "/subscriptions", json!({"target": target, "types": ["bug.opened"]}))
            .ok();
    }
    server.report(owner, &crash_in("waiting"));
    wait_until(|| !gone.requests_with_status(503).is_empty());
    assert!(
        server
            .home
            .text(&["token", "--revoke", &id(&leaver)])
            .contains("nothing is sent for their 1 subscription")
    );
    wait_until(|| {
        server.home.events().iter().any(|it| it["data"]["receipt"]["result"] == "withheld")
    });
    gone.set_status(200);
    server.report(owner, &crash_in("meanwhile"));
    server.token("leaver", "operator");
    server.report(owner, &crash_in("later"));
    assert_eq!(staying.wait_for_bodies(3).len(), 3);
    assert_eq!(titles(&gone.wait_for_bodies(1)), ["later_peek"]);
}

#[test]
fn remove_user_ends_tokens_chat_access_subscriptions_and_invitations() {
    let room = Receiver::start(200);
    let (server, ding) = chat::start(
        "stream",
        &room.target("room", "slack").replace("secret_variable = 'HOOK'", ""),
    );
    let [owner, leaver] =
        [("owner", "user"), ("张三", "operator")].map(|(user, role)| server.token(user, role));
    let bug = id(&server.report(&owner, CRASH));
    server.post(&owner, &format!("/bugs/{bug}/invitations"), json!({"user": "张三"})).ok();
    server.post(&leaver, "/subscriptions", json!({"target": "room"})).ok();
    let task = server.start_task(&leaver, true);
    ding.ask("张三", "张三", &format!("show {bug}"), "thing_peek");

    server.home.fails(&["remove-user", "张四"], 1, &["no user of that name"]);
    let removed = server.home.json(&["remove-user", "张三"]);
    assert_eq!(
        removed,
        json!({"user": "张三", "tokens": 1, "subscriptions": 1, "invitations": 1, "open_tasks": [task]})
    );
    server.send(&leaver, "GET", "/api/v1/me", "").refused(401, "revoked");
    ding.ask("张三", "张三", &format!("show {bug}"), "has removed you");
    assert_eq!(server.get(&owner, &format!("/bugs/{bug}/invitations"))["invitations"], json!([]));
    assert_eq!(server.home.json(&["subscribe", "--list"])["subscriptions"], json!([]));

    // A removed user who gets a new token starts as a plain user, without their old role or
    // invitations.
    assert_eq!(server.home.json(&["token", "张三"])["role"], "user");
    ding.ask("张三", "张三", &format!("show {bug}"), "nothing that you may see");
}

#[test]
fn an_invitee_cannot_see_another_bug_found_while_verifying_the_shared_one() {
    let planted = |function: &str, is_fixable| {
        let (title, frames) = (format!("WARNING in {function}"), vec![function.to_owned()]);
        FakeCrash {
            report: Report { title, kind: "WARNING".into(), frames, ..Report::default() },
            is_fixable,
        }
    };
    let crashes = vec![planted("shared_get", true), planted("secret_put", false)];
    let mut fake_kernel = FakeKernel {
        cause: 40,
        fix: Some(80),
        tagged: vec![80],
        crashes,
        is_submitted: true,
        ..FakeKernel::default()
    };
    fake_kernel.repair_tools.failing = Some(CheckKind::Fuzzing);
    fake_kernel.repair_tools.failure =
        Some("fuzzing gives a new crash: WARNING in secret_put".into());
    let mut simulator = Simulator::new(1);
    let goal = Goal::Analyse {
        log: fake_artifact(0),
        reproducer: Some(fake_artifact(0)),
        language: Language::C,
    };
    simulator.ask(Request { goal, ..request(TIP) });
    simulator.finish(&fake_kernel);
    let (mut home, _) = home();
    home.lacks_artifacts = true;
    home.write(
        "history",
        export(&Vec::from_iter(simulator.written.into_iter().map(|it| it.0))).join("\n"),
    );
    home.json(&["import", "history"]);

    let server = Server::start(home, "");
    let [owner, guest] = ["user", "guest"].map(|it| server.token(it, "user"));
    let [shared, secret] = [0, 1].map(|at| id(&server.get(&owner, "/bugs")["bugs"][at]));
    server.post(&owner, &format!("/bugs/{shared}/invitations"), json!({"user": "guest"})).ok();
    let tried = server.get(&guest, "/events?type=abaci.patch.tried");
    let event = &items(&tried["events"])[0];
    assert_eq!(event["masked"], true);
    let paths =
        [format!("/bugs/{shared}"), format!("/events/{}", id(event)), "/events?limit=1000".into()];
    let paths =
        Vec::from_iter(paths.iter().flat_map(|path| [path.clone(), format!("/api/v1{path}")]));
    let shows_secret = |token: &str| {
        Vec::from_iter(paths.iter().map(|path| {
            let reply = server.send(token, "GET", path, "");
            assert_eq!(reply.status, 200, "{path}: {}", reply.text);
            reply.text.contains("secret_put")
        }))
    };
    assert_eq!(shows_secret(&owner), [true; 6]);
    assert_eq!(shows_secret(&guest), [false; 6]);
    let checks = server.get(&guest, &format!("/bugs/{shared}"))["attempts"][0]["checks"].clone();
    let failed = items(&checks).last().unwrap();
    assert_eq!(
        (&failed["summary"], &failed["log"]),
        (&json!("fuzzing gives a new crash: [a bug that is not shared with you]"), &json!(null))
    );
    server.post(&owner, &format!("/bugs/{secret}/invitations"), json!({"user": "guest"})).ok();
    assert_eq!(shows_secret(&guest), [true; 6]);
}
