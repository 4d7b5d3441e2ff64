//! Tries every route and chat command as each kind of caller, and checks the permissions.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::chat;
use crate::support::{
    CRASH, Home, TITLE,
    server::{Server, id, items, request},
    wait_until,
};

/// The callers, in the order in which they send each request. The owner is last, because the
/// owner's request may change what the others would see.
const CALLERS: [&str; 5] = ["nobody", "stranger", "auditor", "invitee", "owner"];
const UNUSED_ID: &str = "01JFX3W8N5T0QZ9K2M7C4B6D1E";

// Each array holds the HTTP status that each of `CALLERS` must get for one class of request.
const ANY: [u16; 5] = [401, 200, 200, 200, 200];
const WRITE: [u16; 5] = [401, 200, 403, 200, 200];
const READ: [u16; 5] = [401, 404, 200, 200, 200];
const DISCUSS: [u16; 5] = [401, 404, 403, 200, 200];
const CONTROL: [u16; 5] = [401, 404, 403, 403, 200];
/// The owner passes the permission check and then gets 409, because the fixture has no patch to
/// approve, no question to answer and no parked job to retry.
const APPROVE: [u16; 5] = [401, 404, 403, 403, 409];
const PERSONAL: [u16; 5] = [401, 404, 403, 404, 200];
const AUDIT: [u16; 5] = [401, 403, 200, 403, 403];
/// Whoever may read the task gets 409, because it has not fuzzed.
const COVERAGE: [u16; 5] = [401, 404, 409, 409, 409];
const OPERATE: [u16; 5] = [401, 403, 403, 403, 403];

const TARGET: &str = "[[target]]\nname = 'room'\nkind = 'slack'\nurl_variable = 'ROOM'\n";

/// A server with one task, whose plan awaits confirmation, and one bug. Both belong to `owner`, who
/// has invited `invitee` to them.
struct Fixture {
    server: Server,
    tokens: [String; 5],
    task: String,
    bug: Value,
}

impl Fixture {
    fn new(server: Server) -> Self {
        let tokens = CALLERS.map(|name| match name {
            "nobody" => String::new(),
            _ => server.token(name, if name == "auditor" { name } else { "user" }),
        });
        let owner = &tokens[4];
        let (task, bug) = (server.start_task(owner, true), server.report(owner, CRASH));
        wait_until(|| server.get(owner, &format!("/tasks/{task}"))["proposed_plan"].is_object());
        for thing in [format!("/tasks/{task}"), format!("/bugs/{}", id(&bug))] {
            server.post(owner, &format!("{thing}/invitations"), json!({"user": "invitee"})).ok();
        }
        Self { server, tokens, task, bug }
    }

    /// Sends the request as each caller, with `real` in place of `{id}`, and checks the status. An
    /// id that the caller may not see must get the same response as an id that does not exist.
    #[track_caller]
    fn check(&self, route: &str, real: &str, body: &str, expected: [u16; 5]) {
        let (method, path) = route.split_once(' ').unwrap();
        for ((name, token), expected) in CALLERS.iter().zip(&self.tokens).zip(expected) {
            let send = |id| self.server.send(token, method, &path.replace("{id}", id), body);
            let reply = send(real);
            assert_eq!(
                if reply.status == 303 { 200 } else { reply.status },
                expected,
                "{name}: {route}: {}",
                reply.text
            );
            if expected == 404 && !real.is_empty() {
                assert_eq!(
                    reply.text.replace(real, UNUSED_ID),
                    send(UNUSED_ID).text,
                    "{name}: {route}"
                );
            }
            // Nothing of the owner's may appear in these responses. The stranger submits crashes of
            // a different defect, so the title cannot be their own.
            if matches!(*name, "nobody" | "stranger") && expected != 404 && !path.contains("{id}") {
                assert!(
                    [TITLE, &self.task, &id(&self.bug), ":\"owner\""]
                        .iter()
                        .all(|it| !reply.text.contains(it) || path.ends_with(".json")),
                    "{name}: {route}: {}",
                    reply.text
                );
            }
        }
    }
}

#[test]
fn every_api_route_enforces_permissions() {
    let (mut home, room) =
        (Home::new(), crate::support::serve(wiremock::ResponseTemplate::new(200)));
    home.environment.push(("ROOM", room.uri()));
    let fixture = Fixture::new(Server::with_stand_in_tree(home, TARGET));
    let Fixture { server, tokens: [.., owner], task, bug } = &fixture;
    let (file, bug) = (bug["log"].as_str().unwrap().rsplit('/').next().unwrap(), &id(bug));
    let filed =
        &server.get(owner, &format!("/events?bug={bug}&type=abaci.crash.filed"))["events"][0];
    let (event, digest) =
        (&id(filed), filed["data"]["filing"]["first"]["log"]["sha256"].as_str().unwrap());
    let spare = &id(&server.home.json(&["token", "owner"]));
    let subscription = &id(&server.post(owner, "/subscriptions", json!({"target": "room"})).ok());
    let other = &crate::support::server::crash_in("other");

    let mut tried =
        BTreeSet::from(["GET /healthz", "GET /healthz/ready", "GET /metrics"].map(String::from));
    let mut check = |route: &str, real: &str, body: &str, expected| {
        let route = route.replacen(' ', " /api/v1", 1);
        let name = if route.contains("files") { file } else { digest };
        fixture.check(&route.replace("{name}", name), real, body, expected);
        tried.insert(route.split('?').next().unwrap().into());
    };
    for path in [
        "tasks",
        "bugs",
        "events",
        "workers",
        "me",
        "tokens",
        "subscriptions",
        "schema.json",
        "openapi.json",
    ] {
        check(&format!("GET /{path}"), "", "", ANY);
    }
    for (collection, real) in [("tasks", task), ("bugs", bug)] {
        for part in ["", "/comments", "/invitations"] {
            check(&format!("GET /{collection}/{{id}}{part}"), real, "", READ);
        }
        check(&format!("GET /events?{}={{id}}", collection.trim_end_matches('s')), real, "", READ);
        check(&format!("POST /{collection}/{{id}}/comments"), real, r#"{"text": "a"}"#, DISCUSS);
        check(
            &format!("POST /{collection}/{{id}}/invitations"),
            real,
            r#"{"user": "third"}"#,
            CONTROL,
        );
        check(&format!("DELETE /{collection}/{{id}}/invitations?user=third"), real, "", CONTROL);
    }
    check("GET /bugs?task={id}", task, "", READ);
    check("GET /tasks/{id}/progress", task, "", READ);
    check("GET /files/{id}/{name}", bug, "", READ);
    for part in ["", "/causes", "/artifacts/{name}"] {
        check(&format!("GET /events/{{id}}{part}"), event, "", READ);
    }
    check("GET /tasks/{id}/coverage", task, "", COVERAGE);
    check("POST /tasks/{id}/answer", task, r#"{"targets": ["thing"]}"#, APPROVE);
    check("GET /export", "", "", AUDIT);
    check("POST /audit", "", "", AUDIT);
    check("GET /artifacts/{id}", digest, "", AUDIT);
    check("GET /why/{id}", bug, "", AUDIT);
    check("POST /tasks", "", r#"{"sentence": "test this series", "mailbox": "a"}"#, OPERATE);
    check("POST /bugs/{id}/approve", bug, "", APPROVE);
    check("POST /tasks/{id}/retry", task, "", APPROVE);
    check("POST /bugs/{id}/mute", bug, "", CONTROL);
    check("DELETE /bugs/{id}/mute", bug, "", CONTROL);
    check("POST /tasks/{id}/confirm", task, "", CONTROL);
    check("POST /tasks/{id}/cancel", task, "", CONTROL);
    check("DELETE /tokens/{id}", spare, "", PERSONAL);
    check("DELETE /subscriptions/{id}", subscription, "", PERSONAL);
    check("POST /tokens", "", r#"{"user": "stranger", "role": "operator"}"#, OPERATE);
    check("DELETE /users/{id}", "owner", "", OPERATE);
    check("POST /subscriptions", "", r#"{"target": "room", "user": "auditor"}"#, OPERATE);
    check("POST /subscriptions", "", r#"{"target": "room"}"#, WRITE);
    check("POST /tasks", "", r#"{"sentence": "test thing", "confirm": true}"#, WRITE);
    check("POST /crashes", "", other, WRITE);
    check("POST /analyses", "", &json!({"log": other}).to_string(), WRITE);
    check(
        "POST /analyses",
        "",
        &json!({"log": other, "reproducer": "int main;"}).to_string(),
        OPERATE,
    );

    let description = server.get(owner, "/openapi.json");
    let routes = description["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(tried, routes.collect());
    assert_eq!(
        ["/healthz", "/healthz/ready"].map(|it| server.send("", "GET", it, "").status),
        [200; 2]
    );
    fixture.check("GET /metrics", "", "", [401, 403, 200, 403, 403]);
    fixture.check("GET /api/v1/none", "", "", [401, 404, 404, 404, 404]);
}

#[test]
fn every_page_and_form_enforces_permissions() {
    let fixture = Fixture::new(Server::with_stand_in_tree(Home::new(), ""));
    let Fixture { server, tokens: [.., owner], task, bug } = &fixture;
    let bug = &id(bug);
    for path in ["/", "/tasks", "/bugs", "/events", "/workers", "/account", "/language?to=zh"] {
        fixture.check(&format!("GET {path}"), "", "", ANY);
    }
    fixture.check(
        "GET /events/{id}",
        &id(&server.get(owner, &format!("/events?bug={bug}"))["events"][0]),
        "",
        READ,
    );
    for (collection, real) in [("tasks", task), ("bugs", bug)] {
        fixture.check(&format!("GET /{collection}/{{id}}"), real, "", READ);
        fixture.check(&format!("POST /{collection}/{{id}}/comments"), real, "text=a", DISCUSS);
        fixture.check(&format!("POST /{collection}/{{id}}/invite"), real, "user=third", CONTROL);
        fixture.check(&format!("POST /{collection}/{{id}}/withdraw"), real, "user=third", CONTROL);
    }
    fixture.check("POST /bugs/{id}/approve", bug, "", APPROVE);
    fixture.check("POST /tasks/{id}/retry", task, "", APPROVE);
    fixture.check("GET /tasks/{id}/coverage", task, "", COVERAGE);
    fixture.check("POST /tasks/{id}/answer", task, "targets=thing", APPROVE);
    fixture.check("GET /tasks/{id}/cancel", task, "", CONTROL);
    for route in ["POST /bugs/{id}/mute", "POST /bugs/{id}/unmute"] {
        fixture.check(route, bug, "", CONTROL);
    }
    for route in ["GET /audit", "POST /audit", "GET /why?id={id}"] {
        fixture.check(route, bug, "", AUDIT);
    }
    for (route, body) in [
        ("GET /users/{id}/remove", ""),
        ("POST /users/{id}/remove", ""),
        ("POST /tokens", "user=a"),
        ("POST /submit/series", "text=a"),
    ] {
        fixture.check(route, "owner", body, OPERATE);
    }
    let spare = &id(&server.home.json(&["token", "owner"]));
    for route in ["GET /tokens/{id}/revoke", "POST /tokens/{id}/revoke"] {
        fixture.check(route, spare, "", PERSONAL);
    }
    fixture.check("GET /submit", "", "", WRITE);
    fixture.check("POST /submit/log", "", "text=Kernel+panic+-+not+syncing:+other%0A", WRITE);
    fixture.check("POST /tasks/{id}/confirm", task, "", CONTROL);
    fixture.check("POST /tasks/{id}/cancel", task, "", CONTROL);
    fixture.check("POST /tasks", "", "sentence=test+thing", WRITE);
    fixture.check("POST /sign-out", "", "", ANY);

    // A browser sends the session cookie even if another site triggered the request, so the cookie
    // alone must not authorize a POST.
    let signed = server.send("", "POST", "/sign-in", format!("token={owner}&next=//example.org"));
    assert_eq!(signed.headers["location"], "/");
    let cookie =
        [("cookie", signed.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap())];
    let send = |method, path: String, body: &str| {
        request(method, &format!("{}{path}", server.url), &cookie, body.as_bytes())
    };
    send("GET", format!("/api/v1/bugs/{bug}"), "").ok();
    send("POST", format!("/bugs/{bug}/comments"), "text=forged").refused(403, "another site");
    send("POST", format!("/api/v1/bugs/{bug}/comments"), r#"{"text": "forged"}"#)
        .refused(401, "token");
    server.send("", "POST", "/sign-in", "token=wrong").refused(401, "wrong or revoked");
}

#[test]
fn every_chat_command_enforces_permissions() {
    let (server, ding) = chat::start("stream", "");
    let fixture = Fixture::new(server);
    let (task, bug) = (&fixture.task, &id(&fixture.bug));
    let (outside, unknown, read_only) =
        ("no user id for you", "nothing that you may see", "change nothing");
    let control = |done| [outside, unknown, read_only, "read and comment, and no more", done];
    let table = [
        (
            "help".into(),
            [outside, "What I can do", "What I can do", "What I can do", "What I can do"],
        ),
        ("my bugs".into(), [outside, "bugs: 0", "bugs: 0", "bugs: 0", TITLE]),
        (format!("show {bug}"), [outside, unknown, TITLE, TITLE, TITLE]),
        (format!("show {task}"), [outside, unknown, "test thing", "test thing", "test thing"]),
        (
            format!("comment {bug}: a"),
            [outside, unknown, read_only, "Comment added", "Comment added"],
        ),
        (format!("invite third to {bug}"), control("Invited")),
        (format!("uninvite third from {bug}"), control("withdrawn")),
        (
            format!("approve {bug}"),
            [outside, unknown, read_only, "only the task's owner", "has no patch"],
        ),
        (format!("cancel {task}"), control("Task cancelled")),
        ("test thing".into(), [outside, "accepted", read_only, "accepted", "accepted"]),
    ];
    let staff = CALLERS.map(|it| if it == "nobody" { "outsider" } else { it });
    for (text, answers) in table {
        staff
            .iter()
            .zip(answers)
            .for_each(|(name, answer)| drop(ding.ask(name, name, &text, answer)));
    }
    // In a group that the bug is not shared with, even an invitee or an auditor is told nothing
    // about it.
    let (share, guest) = ([outside, unknown, unknown, unknown, "Shared"], control("")[3]);
    let unshare = [outside, guest, read_only, guest, "No longer shared"];
    for (text, answers) in [(format!("share {bug}"), share), (format!("unshare {bug}"), unshare)] {
        staff
            .iter()
            .zip(answers)
            .for_each(|(name, answer)| drop(ding.ask("team", name, &text, answer)));
    }
    assert!(
        ["outsider", "stranger"]
            .iter()
            .flat_map(|it| ding.sent(it))
            .all(|it| !it.text.contains("thing_peek"))
    );
}

#[test]
fn duplicate_crashes_leak_nothing_between_users_and_access_can_be_revoked() {
    let server = Server::with_stand_in_tree(Home::new(), "");
    let [first, second, operator] =
        [("first", "user"), ("second", "user"), ("operator", "operator")]
            .map(|it| server.token(it.0, it.1));
    let own = server.report(&first, CRASH);
    let same = server.report(&second, CRASH);
    assert_eq!(
        json!([same["id"] != own["id"], same["crashes"], same["priority_score"]]),
        json!([true, 1, own["priority_score"]])
    );
    let events = server.get(&second, "/events?limit=1000").to_string();
    assert!(!events.contains(&id(&own)) && !events.contains(r#":"first""#), "{events}");
    assert_eq!(items(&server.get(&operator, "/bugs")["bugs"]).len(), 2);

    let (task, path) = (own["tasks"][0].as_str().unwrap(), format!("/bugs/{}", id(&own)));
    let jobs = || server.get(&operator, "/events?type=abaci.job.*");
    let before = jobs();
    server
        .post(&first, &format!("{path}/comments"), json!({"text": format!("my token is {first}")}))
        .ok();
    server.post(&first, &format!("/tasks/{task}/invitations"), json!({"user": "second"})).ok();
    assert_eq!((server.get(&second, &path), jobs()), (own.clone(), before));
    assert_eq!(
        server.get(&second, &format!("{path}/comments"))["comments"][0]["text"],
        "my token is abaci_***"
    );
    let log = || {
        server.send(
            &second,
            "GET",
            own["log"].as_str().unwrap().strip_prefix(&server.url).unwrap(),
            "",
        )
    };
    assert_eq!(log().text, CRASH);
    server
        .send(&operator, "DELETE", &format!("/api/v1/tasks/{task}/invitations?user=second"), "")
        .ok();
    assert_eq!((log().status, server.send(&second, "GET", &path, "").status), (404, 404));

    assert!(!server.home.text(&["events"]).contains(&first));
    server.home.text(&["token", "--revoke", &id(&server.get(&first, "/tokens")["tokens"][0])]);
    server.send(&first, "GET", "/api/v1/bugs", "").refused(401, "revoked");
}

#[test]
fn only_listed_repositories_are_built() {
    let server = Server::with_stand_in_tree(Home::new(), "");
    let (token, elsewhere) =
        (server.token("operator", "operator"), server.home.path("elsewhere").display().to_string());
    for wanted in [
        json!({"sentence": format!("test thing on {elsewhere}")}),
        json!({"sentence": "test thing on ./tree"}),
        json!({"sentence": "test thing on linux-next"}),
        json!({"sentence": "test thing on ours", "repo": elsewhere}),
        json!({"sentence": "test thing", "upstream": {"repo": elsewhere}}),
    ] {
        server.post(&token, "/tasks", wanted).refused(403, "has not listed that repository");
    }
    server
        .post(&token, "/tasks", json!({"sentence": "test thing", "branch": "refs/pull/1/head"}))
        .refused(403, "pull request");
    server
        .send(&token, "POST", &format!("/api/v1/crashes?repo={elsewhere}"), CRASH)
        .refused(403, "name one of: ours");
    assert_eq!(server.get(&token, "/tasks")["tasks"], json!([]));
}
