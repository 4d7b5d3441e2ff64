//! A mock of the GitHub, Gitee and GitLab APIs, backed by a real git remote.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use wiremock::{MockServer, Request, ResponseTemplate};

use crate::support::{Home, git, serve};

pub const TOKEN: &str = "forge-token-hunter2";

#[derive(Default)]
pub struct State {
    /// The JSON body of each pull request that was opened.
    pub opened: Vec<Value>,
    /// If set, the next pull request is opened but the client gets a 502, as from a failing proxy.
    pub loses_reply: bool,
    /// If set, the next listing of pull requests is stale and omits the open ones.
    pub has_stale_list: bool,
    /// The comments on pull request 7. `loses_reply` applies to them too.
    pub comments: Vec<Value>,
}

pub struct Forge {
    pub state: Arc<Mutex<State>>,
    pub remote: PathBuf,
    kind: &'static str,
    server: MockServer,
}

fn answer(kind: &str, remote: &Path, state: &mut State, request: &Request) -> (u16, Value) {
    let token = request.headers["authorization"].to_str().unwrap();
    let query = BTreeMap::from_iter(request.url.query_pairs());
    // The path and query filter that list pull requests, then the path and body field that open one
    // from a fork.
    let (list, filter, post, field) = match kind {
        "github" => (
            "/repos/team/linux/pulls",
            ("head", "bot:"),
            "/repos/team/linux/pulls",
            ("head", "bot:"),
        ),
        "gitee" => (
            "/repos/team/linux/pulls",
            ("head", "bot:"),
            "/repos/team/linux/pulls",
            ("head", "bot/linux:"),
        ),
        _ => (
            "/projects/team%2Flinux/merge_requests",
            ("source_branch", ""),
            "/projects/bot%2Flinux/merge_requests",
            ("source_branch", ""),
        ),
    };
    let branch =
        |body: &Value| body[field.0].as_str().unwrap().strip_prefix(field.1).unwrap().to_owned();
    let shown = |body: &Value| match kind {
        "gitlab" => json!({"web_url": "https://gitlab.example/1", "source_branch": branch(body)}),
        _ => {
            json!({"html_url": format!("https://{kind}.example/1"), "head": {"ref": branch(body)}})
        }
    };
    let comments = match kind {
        "github" => "/repos/team/linux/issues/7/comments",
        "gitee" => "/repos/team/linux/pulls/7/comments",
        _ => "/projects/team%2Flinux/merge_requests/7/notes",
    };
    match (request.method.as_str(), request.url.path().strip_prefix("/api").unwrap()) {
        _ if token != format!("Bearer {TOKEN}") => {
            (401, json!({"message": format!("bad credentials: {token}")}))
        }
        ("GET", path) if path == comments => (200, json!(state.comments)),
        ("POST", path) if path == comments => {
            state.comments.push(request.body_json().unwrap());
            (
                if std::mem::take(&mut state.loses_reply) { 502 } else { 201 },
                json!(state.comments.last()),
            )
        }
        ("GET", "/projects/team%2Flinux") => (200, json!({"id": 7})),
        ("GET", path) if path == list && query["state"] == "all" => {
            let has_stale_list = std::mem::take(&mut state.has_stale_list);
            let asked = |it: &&Value| {
                !has_stale_list && query[filter.0] == format!("{}{}", filter.1, branch(it))
            };
            (200, state.opened.iter().filter(asked).map(shown).collect())
        }
        ("POST", path) if path == post => {
            let body: Value = request.body_json().unwrap();
            git(remote, &["rev-parse", "--verify", &branch(&body)]);
            assert!(kind != "gitlab" || body["target_project_id"] == 7);
            if state.opened.iter().any(|it| branch(it) == branch(&body)) {
                let status = match kind {
                    "github" => 422,
                    "gitee" => 400,
                    _ => 409,
                };
                return (status, json!({"message": "it exists"}));
            }
            state.opened.push(body.clone());
            if std::mem::take(&mut state.loses_reply) {
                (502, json!({}))
            } else {
                (201, shown(&body))
            }
        }
        _ => (404, json!({"message": "not found"})),
    }
}

impl Forge {
    /// Starts the mock, with a bare clone of `repo` as the fork to push to.
    pub fn start(home: &Home, kind: &'static str, repo: &Path) -> Self {
        let (state, remote) = (Arc::<Mutex<State>>::default(), home.path(kind));
        git(&home.path(""), &["clone", "--bare", "--shared", repo.to_str().unwrap(), kind]);
        let (shared, fork) = (state.clone(), remote.clone());
        let respond = move |request: &Request| {
            let (status, body) = answer(kind, &fork, &mut shared.lock().unwrap(), request);
            ResponseTemplate::new(status).set_body_json(body)
        };
        Self { state, remote, kind, server: serve(respond) }
    }

    pub fn settings(&self) -> String {
        let (kind, api) = (self.kind, self.server.uri());
        format!(
            "[repair.tree.forge]\nkind = '{kind}'\napi = '{api}/api/'\nproject = 'team/linux'\nfork = 'bot/linux'\npush = '../{kind}'\n"
        )
    }

    /// Checks that exactly one pull request was opened, that its description has the verification
    /// results, and that its branch is one commit on top of the tested branch.
    #[track_caller]
    pub fn check(&self, subject: &str) {
        let opened = &self.state.lock().unwrap().opened;
        assert_eq!(opened.len(), 1, "{opened:?}");
        let [base, body] =
            if self.kind == "gitlab" { ["target_branch", "description"] } else { ["base", "body"] };
        assert_eq!(json!([opened[0]["title"], opened[0][base]]), json!([subject, "downstream"]));
        let body = opened[0][body].as_str().unwrap();
        assert!(
            ["Stage 3", "reproducer passed", "Cause: "].iter().all(|it| body.contains(it)),
            "{body}"
        );
        assert_eq!(
            git(&self.remote, &["log", "--format=%s", "--branches=abaci/*", "^downstream"]),
            subject
        );
    }
}
