//! A mock DingTalk server. It checks its client against DingTalk's documented signatures, frames
//! and limits, and fails the test on any violation.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{
        Path, Query, State,
        ws::{Message, WebSocket, WebSocketUpgrade},
    },
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::Utc;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::support::{Home, wait_until};

const CLIENT_ID: &str = "ding-key";
pub const SECRET: &str = "app-secret-hunter2";
pub const ROBOT_SECRET: &str = "SEChunter2";
const ACCESS_TOKEN: &str = "access-hunter2";
const TOPIC: &str = "/v1.0/im/bot/messages/get";

pub fn hmac(key: &[u8], message: &str) -> String {
    BASE64_STANDARD.encode(
        Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(message).finalize().into_bytes(),
    )
}

pub fn sign(secret: &str, time_ms: i64) -> String {
    hmac(secret.as_bytes(), &format!("{time_ms}\n{secret}"))
}

#[derive(Clone, Debug)]
pub struct SentMessage {
    /// The recipient: a group's id, a staff id, or `custom` for the custom robot.
    pub to: String,
    pub is_by_api: bool,
    pub text: String,
    at: Instant,
}

#[derive(Default)]
pub struct MockState {
    pub sent: Vec<SentMessage>,
    /// The error codes to return for the next posts to a reply URL. DingTalk sends them with HTTP
    /// 200.
    pub errors: VecDeque<i64>,
    /// Whether the reply URLs have stopped working before their stated expiry time.
    pub has_expired: bool,
    pub connections: usize,
    /// The stream URL to give to clients. By default it is the mock's own address.
    pub stream_url: Option<String>,
    /// The `data` field of each acknowledgement, keyed by message id.
    pub acks: BTreeMap<String, String>,
    frames: VecDeque<Value>,
    tickets: BTreeSet<String>,
    uuids: BTreeSet<String>,
    violations: Vec<String>,
    count: usize,
    url: String,
}

type Shared = Arc<Mutex<MockState>>;

impl MockState {
    fn check(&mut self, holds: bool, rule: &str) -> bool {
        self.violations.extend((!holds).then(|| rule.to_owned()));
        holds
    }

    /// Records a message and returns true, unless the message exceeds the rate limit.
    fn record(&mut self, to: &str, is_by_api: bool, markdown: &Value) -> bool {
        self.check(
            markdown["title"].is_string() && markdown["text"].is_string(),
            "markdown has a title and a text",
        );
        let recent =
            self.sent.iter().filter(|it| it.to == to && it.at.elapsed() < Duration::from_secs(60));
        let is_within = self.check(recent.count() < 20, "20 messages a minute");
        let text = markdown["text"].as_str().unwrap_or_default().into();
        self.sent.extend(is_within.then(|| SentMessage {
            to: to.into(),
            is_by_api,
            text,
            at: Instant::now(),
        }));
        is_within
    }

    fn receive_webhook(&mut self, to: &str, headers: &HeaderMap, bytes: &[u8]) -> i64 {
        let body: Value = serde_json::from_slice(bytes).unwrap_or_default();
        let is_json = headers
            .get("content-type")
            .is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        match () {
            () if !self.check(is_json, "the body is JSON") => 43004,
            () if !self.check(bytes.len() <= 20_000, "a body has 20,000 bytes") => 460101,
            () if !self.check(body["msgtype"] == "markdown", "the type is known") => 400105,
            () if !self.errors.is_empty() => self.errors.pop_front().unwrap(),
            () if !self.uuids.insert(body["msgUuid"].to_string()) => 0,
            () if !self.record(to, false, &body["markdown"]) => 410100,
            () => 0,
        }
    }
}

fn status_body(errcode: i64) -> Json<Value> {
    Json(json!({"errcode": errcode, "errmsg": if errcode == 0 { "ok" } else { "no" }}))
}

type Parameters = Query<BTreeMap<String, String>>;

async fn reply(
    State(state): State<Shared>,
    Query(query): Parameters,
    headers: HeaderMap,
    body: Bytes,
) -> Json<Value> {
    let mut state = state.lock().unwrap();
    status_body(if state.has_expired {
        300001
    } else {
        state.receive_webhook(query["session"].trim_end_matches("-hunter2"), &headers, &body)
    })
}

async fn custom(
    State(state): State<Shared>,
    Query(query): Parameters,
    headers: HeaderMap,
    body: Bytes,
) -> Json<Value> {
    let (mut state, time) =
        (state.lock().unwrap(), query.get("timestamp").and_then(|it| it.parse().ok()).unwrap_or(0));
    let is_signed = query.get("sign") == Some(&sign(ROBOT_SECRET, time))
        && time.abs_diff(Utc::now().timestamp_millis()) < 3_600_000;
    status_body(if state.check(is_signed, "a custom robot's URL is signed") {
        state.receive_webhook("custom", &headers, &body)
    } else {
        310000
    })
}

async fn api(
    State(state): State<Shared>,
    Path(path): Path<String>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let mut state = state.lock().unwrap();
    let error = |status, code: &str| (status, Json(json!({"code": code}))).into_response();
    let to = match path.as_str() {
        "gateway/connections/open"
            if body["clientId"] == CLIENT_ID && body["clientSecret"] == SECRET =>
        {
            state.check(
                body["subscriptions"] == json!([{"type": "CALLBACK", "topic": TOPIC}]),
                "the topic is subscribed",
            );
            state.count += 1;
            let ticket = format!("hunter2 +/={}", state.count);
            state.tickets.insert(ticket.clone());
            return Json(json!({"endpoint": format!("{}/connect", state.stream_url.clone().unwrap_or(state.url.replace("http", "ws"))), "ticket": ticket})).into_response();
        }
        "oauth2/accessToken" if body["appKey"] == CLIENT_ID && body["appSecret"] == SECRET => {
            return Json(json!({"accessToken": ACCESS_TOKEN, "expireIn": 7200})).into_response();
        }
        "robot/groupMessages/send" => &body["openConversationId"],
        "robot/oToMessages/batchSend" => &body["userIds"][0],
        _ => return error(StatusCode::UNAUTHORIZED, "authFailed"),
    };
    let parameter = body["msgParam"].as_str().unwrap_or_default();
    let is_complete = body["robotCode"] == CLIENT_ID
        && body["msgKey"] == "sampleMarkdown"
        && parameter.len() <= 15_000;
    if !state.check(
        headers.get("x-acs-dingtalk-access-token").is_some_and(|it| it == ACCESS_TOKEN),
        "a send has the token",
    ) {
        error(StatusCode::UNAUTHORIZED, "InvalidAuthentication")
    } else if !state.check(is_complete, "a send has its fields") {
        error(StatusCode::BAD_REQUEST, "invalidParameter.msgParam.invalid")
    } else {
        state.record(
            to.as_str().unwrap(),
            true,
            &serde_json::from_str(parameter).unwrap_or_default(),
        );
        Json(json!({"processQueryKey": "1"})).into_response()
    }
}

async fn connect(
    State(state): State<Shared>,
    Query(query): Parameters,
    upgrade: WebSocketUpgrade,
) -> Response {
    let number = {
        let mut state = state.lock().unwrap();
        let is_fresh = state.tickets.remove(&query["ticket"]);
        if !state.check(is_fresh, "a ticket is good once") {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        state.connections += 1;
        state.connections
    };
    upgrade.on_upgrade(move |socket| serve_stream(state, socket, number))
}

async fn serve_stream(state: Shared, mut socket: WebSocket, number: usize) {
    while state.lock().unwrap().connections == number {
        let frame = state.lock().unwrap().frames.pop_front();
        if let Some(frame) = frame {
            let _ = socket.send(Message::text(frame.to_string())).await;
        }
        match tokio::time::timeout(Duration::from_millis(10), socket.recv()).await {
            Ok(Some(Ok(Message::Text(text)))) => {
                let (ack, mut state) = (
                    serde_json::from_str::<Value>(&text).unwrap_or_default(),
                    state.lock().unwrap(),
                );
                let is_complete = ack["code"] == 200
                    && ack["message"] == "OK"
                    && ack["headers"]["contentType"] == "application/json";
                let parts = ack["headers"]["messageId"].as_str().zip(ack["data"].as_str());
                state.check(is_complete && parts.is_some(), "an ack has its fields");
                state.acks.extend(parts.map(|(id, data)| (id.into(), data.into())));
            }
            Ok(None | Some(Err(_))) => return,
            _ => {}
        }
    }
}

pub struct DingTalk {
    state: Shared,
    pub url: String,
}

impl DingTalk {
    pub fn start(home: &mut Home) -> Self {
        home.environment.push(("ABACI_DINGTALK_SECRET", SECRET.into()));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Shared::new(MockState { url: url.clone(), ..MockState::default() }.into());
        let router = Router::new()
            .route("/v1.0/{*path}", post(api))
            .route("/robot/sendBySession", post(reply))
            .route("/robot/send", post(custom))
            .route("/connect", get(connect))
            .with_state(state.clone());
        std::thread::spawn(|| {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await
            })
        });
        Self { state, url }
    }

    pub fn settings(&self, mode: &str) -> String {
        format!(
            "[dingtalk]\nclient_id = '{CLIENT_ID}'\nmode = '{mode}'\napi_url = '{0}'\nreply_url = '{0}'\n",
            self.url
        )
    }

    pub fn state(&self) -> MutexGuard<'_, MockState> {
        self.state.lock().unwrap()
    }

    /// Builds an incoming message from the user `staff` in the conversation `chat`. The chat is
    /// private if the two names are equal. The user `outsider` has no staff id.
    pub fn message(&self, chat: &str, staff: &str, text: &str) -> Value {
        let (mut state, now) = (self.state(), Utc::now().timestamp_millis());
        state.count += 1;
        json!({
            "msgId": format!("msg+/{}==", state.count),
            "msgtype": "text",
            "text": {"content": format!(" {text}")},
            "conversationType": if chat == staff { "1" } else { "2" },
            "conversationId": chat,
            "senderStaffId": Some(staff).filter(|it| *it != "outsider"),
            "senderId": "$:LWCP_v1:$x",
            "senderNick": "nick",
            "createAt": now,
            "sessionWebhook": format!("{}/robot/sendBySession?session={chat}-hunter2", self.url),
            "sessionWebhookExpiredTime": now + 90 * 60_000,
        })
    }

    /// Queues a frame for the stream, and returns its id.
    pub fn frame(&self, kind: &str, topic: &str, data: &Value) -> String {
        let mut state = self.state();
        state.count += 1;
        let id = format!("frame{}", state.count);
        let headers = json!({"topic": topic, "messageId": id, "contentType": "application/json", "time": "1700000000000"});
        state.frames.push_back(json!({"specVersion": "1.0", "type": kind, "headers": headers, "data": data.to_string()}));
        id
    }

    /// Sends an incoming message over the stream, and waits for the client's acknowledgement.
    #[track_caller]
    pub fn push(&self, message: &Value) {
        let id = self.frame("CALLBACK", TOPIC, message);
        wait_until(|| self.state().acks.contains_key(&id));
        assert_eq!(self.state().acks[&id], r#"{"response":null}"#);
    }

    pub fn sent(&self, to: &str) -> Vec<SentMessage> {
        self.state().sent.iter().filter(|it| it.to == to).cloned().collect()
    }

    /// Waits for a message to the chat `to` that contains `part`, ignoring the first `skipped`
    /// messages.
    #[track_caller]
    pub fn wait_for(&self, to: &str, skipped: usize, part: &str) -> SentMessage {
        let (start, find) = (Instant::now(), || {
            self.sent(to).into_iter().skip(skipped).find(|it| it.text.contains(part))
        });
        while find().is_none() && start.elapsed() < Duration::from_secs(120) {
            std::thread::sleep(Duration::from_millis(20));
        }
        find().unwrap_or_else(|| panic!("{part:?} never came to {to}: {:#?}", self.sent(to)))
    }

    /// Sends `text` to the bot, and waits for a reply that contains `part`.
    #[track_caller]
    pub fn ask(&self, chat: &str, staff: &str, text: &str, part: &str) -> String {
        let before = self.sent(chat).len();
        self.push(&self.message(chat, staff, text));
        self.wait_for(chat, before, part).text
    }
}

impl Drop for DingTalk {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.state().violations.is_empty(),
            "{:?}",
            self.state().violations.clone()
        );
    }
}

/// Returns the id in the message's first link to `collection`, which is `tasks` or `bugs`.
#[track_caller]
pub fn linked_id(text: &str, collection: &str) -> String {
    text.split_once(&format!("/{collection}/")).unwrap().1[..26].into()
}
