//! Subscriptions: what each kind of target receives, and the delivery guarantees.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use wiremock::{MockServer, Request, ResponseTemplate};

use crate::support::{
    CRASH, Home, Running, TITLE,
    dingtalk::{DingTalk, ROBOT_SECRET, hmac},
    nats::Nats,
    serve,
    server::{Server, crash_in, id, items},
    wait_until,
};

const KEY: &[u8] = b"hunter2-hunter2-hunter2-hunter2";

/// The status that a receiver currently returns, and each request with the status that it got.
type Inbox = (u16, Vec<(u16, Request)>);

pub struct Receiver {
    server: MockServer,
    state: Arc<Mutex<Inbox>>,
}

impl Receiver {
    pub fn start(status: u16) -> Self {
        let state = Arc::new(Mutex::new((status, Vec::new())));
        let shared = state.clone();
        let server = serve(move |request: &Request| {
            let (status, requests) = &mut *shared.lock().unwrap();
            requests.push((*status, request.clone()));
            ResponseTemplate::new(*status).set_body_json(json!({"code": 0}))
        });
        Self { server, state }
    }

    pub fn url(&self) -> String {
        self.server.uri()
    }

    pub fn set_status(&self, status: u16) {
        self.state.lock().unwrap().0 = status;
    }

    pub fn target(&self, name: &str, kind: &str) -> String {
        format!(
            "[[target]]\nname = '{name}'\nkind = '{kind}'\nurl = '{}/hunter2'\nsecret_variable = 'HOOK'\n",
            self.server.uri()
        )
    }

    pub fn requests_with_status(&self, status: u16) -> Vec<Request> {
        self.state
            .lock()
            .unwrap()
            .1
            .iter()
            .filter(|it| it.0 == status)
            .map(|it| it.1.clone())
            .collect()
    }

    #[track_caller]
    pub fn wait_for_bodies(&self, count: usize) -> Vec<Value> {
        wait_until(|| self.requests_with_status(200).len() >= count);
        self.requests_with_status(200).iter().map(|it| it.body_json().unwrap()).collect()
    }
}

pub fn home() -> (Home, String) {
    let (mut home, secret) = (Home::new(), format!("whsec_{}", BASE64_STANDARD.encode(KEY)));
    home.environment.extend([("HOOK", secret.clone()), ("ROBOT", ROBOT_SECRET.into())]);
    (home, secret)
}

pub fn titles(events: &[Value]) -> Vec<&str> {
    events
        .iter()
        .map(|it| it["data"]["report"]["title"].as_str().unwrap().rsplit(' ').next().unwrap())
        .collect()
}

#[test]
fn webhooks_are_signed_survive_an_outage_and_a_kill_and_are_not_blocked_by_a_dead_target() {
    let [well, flaky, gone] = [200, 503, 410].map(Receiver::start);
    // The dead target accepts connections but never answers.
    let dead = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = [("well", &well), ("flaky", &flaky), ("gone", &gone)]
        .map(|(name, it)| it.target(name, "webhook"))
        .concat()
        + &well
            .target("dead", "webhook")
            .replace(&well.server.address().to_string(), &dead.local_addr().unwrap().to_string());
    let mut server = Server::start(home().0, &settings);
    let [owner, stranger] = ["owner", "stranger"].map(|it| server.token(it, "user"));
    for target in ["dead", "flaky", "gone", "well"] {
        server
            .post(&owner, "/subscriptions", json!({"target": target, "types": ["bug.opened"]}))
            .ok();
    }
    server.report(&stranger, &crash_in("private"));
    server.report(&owner, &crash_in("ash"));
    server.report(&owner, &crash_in("beech"));
    assert_eq!(titles(&well.wait_for_bodies(2)), ["ash_peek", "beech_peek"]);
    wait_until(|| {
        !flaky.requests_with_status(503).is_empty()
            && items(&server.get(&owner, "/subscriptions")["subscriptions"]).len() == 3
    });
    server.restart(Signal::SIGKILL, |_| flaky.set_status(200));
    assert_eq!(flaky.wait_for_bodies(2), well.wait_for_bodies(2)[..2]);
    assert_eq!(
        flaky.requests_with_status(503)[0].headers["webhook-id"],
        flaky.requests_with_status(200)[0].headers["webhook-id"]
    );
    assert_eq!(gone.requests_with_status(410).len(), 1);

    let events = server.home.events();
    for request in well.requests_with_status(200) {
        let [id, time, signature] = ["id", "timestamp", "signature"]
            .map(|it| request.headers[format!("webhook-{it}")].to_str().unwrap());
        assert_eq!(
            signature,
            format!(
                "v1,{}",
                hmac(KEY, &format!("{id}.{time}.{}", str::from_utf8(&request.body).unwrap()))
            )
        );
        assert!(
            request.headers["content-type"] == "application/cloudevents+json"
                && events.contains(&request.body_json().unwrap())
        );
    }
    for (target, result) in
        [("well", "delivered"), ("flaky", "deferred"), ("flaky", "delivered"), ("gone", "gone")]
    {
        assert!(events.iter().any(|it| it["data"]["parcel"]["channel"]["target"] == target
            && it["data"]["receipt"]["result"] == result));
    }
    assert!(!server.home.text(&["events"]).contains("hunter2"));
}

#[test]
fn cards_reach_slack_feishu_and_a_custom_robot_as_each_subscriber_has_chosen() {
    let ((mut home, secret), [slack, feishu, picky]) = (home(), [200; 3].map(Receiver::start));
    let ding = DingTalk::start(&mut home);
    let robot = format!(
        "[[target]]\nname = 'robot'\nkind = 'dingtalk'\nurl = '{}/robot/send?access_token=hunter2'\nsecret_variable = 'ROBOT'\nusers = ['owner']\n",
        ding.url
    );
    let settings = [
        slack.target("slack", "slack"),
        feishu.target("feishu", "feishu"),
        picky.target("picky", "webhook"),
        robot,
    ]
    .concat();
    let server = Server::with_stand_in_tree(home, &settings);
    let [owner, other] = ["owner", "other"].map(|it| server.token(it, "user"));
    for wanted in [
        json!({"target": "slack"}),
        json!({"target": "feishu", "language": "zh"}),
        json!({"target": "robot", "priority": "high"}),
        json!({"target": "picky", "types": ["task.planned"], "subsystems": ["thing"]}),
    ] {
        server.post(&owner, "/subscriptions", wanted).ok();
    }
    server
        .post(&other, "/subscriptions", json!({"target": "robot"}))
        .refused(403, "no such target");
    server
        .post(&other, "/subscriptions", json!({"target": "slack", "types": ["bug.opnened"]}))
        .refused(400, "abaci.bug.opnened");
    server.report(&owner, "Kernel panic - not syncing: <!channel> <at id=all>\n");

    let card = slack.wait_for_bodies(1)[0].to_string();
    assert!(
        card.contains("Crash found") && card.contains("&lt;!channel&gt;") && !card.contains("<!"),
        "{card}"
    );
    let card = &feishu.wait_for_bodies(1)[0];
    assert_eq!(
        card["sign"],
        hmac(format!("{}\n{secret}", card["timestamp"].as_str().unwrap()).as_bytes(), "")
    );
    assert_eq!(card["card"]["header"]["title"]["content"], "发现崩溃");
    assert!(items(&card["card"]["elements"]).iter().all(|it| it["text"]["tag"] == "plain_text"));
    ding.wait_for("custom", 0, "Crash found");
    let task = server.start_task(&owner, false);
    assert_eq!(Vec::from_iter(picky.wait_for_bodies(1).iter().map(|it| &it["task"])), [&task]);
}

#[test]
fn events_and_api_responses_match_their_published_schemas() {
    let server = Server::with_stand_in_tree(Home::new(), "");
    let token = &server.token("owner", "operator");
    let (bug, task) = (id(&server.report(token, CRASH)), server.start_task(token, false));
    server.post(token, &format!("/bugs/{bug}/comments"), json!({"text": "a"})).ok();
    server.post(token, &format!("/bugs/{bug}/invitations"), json!({"user": "guest"})).ok();

    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    let description = server.home.json(&["schema", "--openapi"]);
    compiler.add_resource("urn:events", server.home.json(&["schema"])).unwrap();
    compiler.add_resource("urn:api", description.clone()).unwrap();
    let schema = compiler.compile("urn:events", &mut schemas).unwrap();
    for mut event in server.home.events() {
        schemas.validate(&event, schema).unwrap_or_else(|error| panic!("{event}: {error:#}"));
        event["data"] = json!(1);
        assert!(schemas.validate(&event, schema).is_err());
    }
    let paths = description["paths"].as_object().unwrap();
    for path in paths.keys().filter(|it| {
        // Only a real kernel gives coverage.
        paths[*it]["get"]["responses"]["200"]["content"]["application/json"].is_object()
            && !it.ends_with("/coverage")
    }) {
        let real = if path.contains("bugs") {
            &bug
        } else if path.contains("tasks") {
            &task
        } else {
            "5"
        };
        let answer = server.send(token, "GET", &path.replace("{id}", real), "").ok();
        let pointer = path.replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
        let place =
            format!("urn:api#/paths/{pointer}/get/responses/200/content/application~1json/schema");
        let schema = compiler.compile(&place, &mut schemas).unwrap();
        schemas.validate(&answer, schema).unwrap_or_else(|error| panic!("{path}: {error:#}"));
    }
}

#[test]
fn the_example_subscriber_reads_nats_directly() {
    let mut home = Home::new();
    let nats = Nats::start(&mut home);
    let mut subscriber = home.example("subscriber", &[&nats.url]);
    home.write("crash.log", CRASH);
    let bug = home.json(&["submit", "--log", "crash.log"]);
    let mut subscriber = Running(subscriber.stdout(Stdio::piped()).spawn().unwrap());
    let line = BufReader::new(subscriber.0.stdout.take().unwrap()).lines().next();
    assert_eq!(line.unwrap().unwrap(), format!("new {}: {TITLE:?}", bug["id"]));
}
