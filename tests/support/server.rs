//! Starts `abaci serve` and sends HTTP requests to it.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use ureq::{Agent, http::Request};

use crate::support::{CRASH, Home, signal, wait_until};

pub struct Server {
    child: Child,
    pub url: String,
    pub home: Home,
}

pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text)
            .unwrap_or_else(|_| panic!("{}: {}", self.status, self.text))
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, reason: &str) {
        assert!(
            self.status == status && self.text.contains(reason),
            "{}: {}",
            self.status,
            self.text
        );
    }
}

#[track_caller]
pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
    try_request(method, url, headers, body).unwrap()
}

pub fn try_request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Result<Reply, ureq::Error> {
    let config = Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
    let request =
        headers.iter().fold(Request::builder().method(method).uri(url), |it, (name, value)| {
            it.header(*name, *value)
        });
    let agent = Agent::from(config.build());
    let sent = if method == "POST" {
        agent.run(request.body(body).unwrap())
    } else {
        agent.run(request.body(()).unwrap())
    };
    let (parts, mut body) = sent?.into_parts();
    let text = String::from_utf8_lossy(&body.with_config().limit(u64::MAX).read_to_vec()?).into();
    Ok(Reply { status: parts.status.as_u16(), headers: parts.headers, text })
}

#[track_caller]
pub fn id(object: &Value) -> String {
    object["id"].as_str().unwrap().into()
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// Returns the sample crash log with `prefix` in its function names. Each prefix gives a separate
/// bug.
pub fn crash_in(prefix: &str) -> String {
    CRASH.replace("thing_", &format!("{prefix}_"))
}

/// Starts `abaci serve`, waits until it listens, and returns the process and its URL.
pub fn launch(home: &Home, more: &[&str]) -> (Child, String) {
    let mut child = home
        .command(&["serve", "--json", "--listen", "127.0.0.1:0"])
        .args(more)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .next()
        .expect("the server did not start")
        .unwrap();
    (child, serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().into())
}

impl Server {
    pub fn start(home: Home, settings: &str) -> Self {
        Self::with_flags(home, settings, &[])
    }

    pub fn with_flags(home: Home, settings: &str, flags: &[&str]) -> Self {
        home.write("home/settings.toml", settings);
        let (child, url) = launch(&home, flags);
        Self { child, url, home }
    }

    /// Starts a server whose settings list the stand-in tree as `ours`. A build of that tree never
    /// finishes.
    pub fn with_stand_in_tree(home: Home, settings: &str) -> Self {
        home.stand_in_tree("sleep 1000");
        Self::start(home, &format!("{settings}\n[[tree]]\nnames = ['ours']\nrepo = '../tree'\n"))
    }

    /// Stops the server with the signal `how`, calls `meanwhile`, and starts the server again.
    pub fn restart(&mut self, how: Signal, meanwhile: impl FnOnce(&Home)) {
        signal(&self.child, how);
        assert!(self.child.wait().unwrap().success() || how == Signal::SIGKILL);
        meanwhile(&self.home);
        (self.child, self.url) = launch(&self.home, &[]);
    }

    /// Freezes the server with `SIGSTOP`, or lets it go on with `SIGCONT`.
    pub fn signal(&self, how: Signal) {
        signal(&self.child, how);
    }

    /// A home whose commands go through this server, with this token.
    pub fn client(&self, token: &str) -> Home {
        let mut home = Home::new();
        home.environment
            .extend([("ABACI_SERVER", self.url.clone()), ("ABACI_TOKEN", token.into())]);
        home
    }

    pub fn token(&self, user: &str, role: &str) -> String {
        self.home.text(&["token", user, "--role", role]).trim_end().into()
    }

    /// Sends a request. With an empty token, the request has no Authorization header.
    pub fn send(&self, token: &str, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let bearer = format!("Bearer {token}");
        let headers = Vec::from_iter((!token.is_empty()).then_some(("authorization", &*bearer)));
        request(method, &format!("{}{path}", self.url), &headers, body.as_ref())
    }

    #[track_caller]
    pub fn get(&self, token: &str, path: &str) -> Value {
        self.send(token, "GET", &format!("/api/v1{path}"), "").ok()
    }

    pub fn post(&self, token: &str, path: &str, body: Value) -> Reply {
        self.send(token, "POST", &format!("/api/v1{path}"), body.to_string())
    }

    #[track_caller]
    pub fn start_task(&self, token: &str, confirm: bool) -> String {
        id(&self.post(token, "/tasks", json!({"sentence": "test thing", "confirm": confirm})).ok())
    }

    /// Submits a crash log as a new task, waits for the task to finish, and returns its bug.
    #[track_caller]
    pub fn report(&self, token: &str, log: &str) -> Value {
        let task = id(&self.post(token, "/analyses", json!({"log": log})).ok());
        wait_until(|| self.get(token, &format!("/tasks/{task}"))["status"] == "finished");
        self.get(token, &format!("/bugs?task={task}"))["bugs"][0].clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            signal(&self.child, Signal::SIGINT);
            signal(&self.child, Signal::SIGCONT);
            self.child.wait().unwrap();
        }
    }
}
