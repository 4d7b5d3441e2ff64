//! How a command calls the API. With `--server` it uses HTTP, and otherwise it runs the same routes
//! in this process.

use std::{io::Write, time::Duration};

use abaci_actors::LogFollower;
use abaci_clients::http;
use abaci_messages::{Locale, Text, message};
use axum::{
    Router,
    body::Body,
    http::{Method, Request, StatusCode, header},
};
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tower::ServiceExt;

use crate::{
    cli::{
        connection::Connection,
        home::{self, Home},
    },
    error::{Error, Result},
    output::{self, Format},
    server::{API, App},
    service::{Refusal, RefusalKind, Service},
};

const TIMEOUT: Duration = Duration::from_secs(120);
/// A server first writes the whole export of its log, which takes long if that is large.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(3600);
/// A download waits this many times for the server's rate limit, a second each time.
const MAX_WAITS: u32 = 60;

pub struct Client {
    transport: Transport,
    pub format: Format,
}

enum Transport {
    Remote { client: reqwest::Client, url: String, token: String },
    Local { router: Router, _connection: Box<Connection> },
}

/// One request to the API. Its path is relative to `/api/v1`.
pub struct ApiRequest {
    method: Method,
    path: String,
    body: Vec<u8>,
    timeout: Duration,
}

impl ApiRequest {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), body: Vec::new(), timeout: TIMEOUT }
    }

    pub fn delete(path: impl Into<String>) -> Self {
        Self { method: Method::DELETE, ..Self::get(path) }
    }

    pub fn post(path: impl Into<String>, body: &impl Serialize) -> Self {
        let body = serde_json::json!(body).to_string().into();
        Self { method: Method::POST, body, ..Self::get(path) }
    }

    /// Asks for an action on a task, such as `cancel`, that needs no input.
    pub fn on_task(typed_id: &str, action: &str) -> Result<Self> {
        Ok(Self::post(format!("/tasks/{}/{action}", segment(typed_id)?), &serde_json::json!({})))
    }

    pub fn query(mut self, query: impl Serialize) -> Self {
        let separator = if self.path.contains('?') { '&' } else { '?' };
        self.path +=
            &format!("{separator}{}", serde_urlencoded::to_string(query).unwrap_or_default());
        self
    }
}

/// Checks that an id is safe as one segment of a URL's path.
pub fn segment(typed: &str) -> Result<&str> {
    let typed = typed.trim();
    let is_id = !typed.is_empty() && typed.chars().all(|c| c.is_ascii_alphanumeric());
    is_id.then_some(typed).ok_or_else(|| {
        Error::failed(
            format!("{typed:?} is not an id"),
            "take one from `abaci tasks` or `abaci bugs`",
        )
    })
}

impl Client {
    pub async fn open(home: &Home) -> Result<Self> {
        Self::with(home, home.connect()).await
    }

    /// Like `open`, but it creates the home if that does not exist.
    pub async fn open_or_create(home: &Home) -> Result<Self> {
        Self::with(home, home.connect_or_create()).await
    }

    /// `connecting` is awaited only if there is no server to ask.
    async fn with(
        home: &Home,
        connecting: impl Future<Output = Result<Connection>>,
    ) -> Result<Self> {
        let transport = match &home.server {
            Some(url) => {
                let url = http::origin(url).ok_or_else(|| {
                    Error::usage(
                        "--server is not the URL of a server",
                        "write it as https://HOST[:PORT]",
                    )
                })?;
                let token = std::env::var("ABACI_TOKEN").ok().map(|it| it.trim().to_owned());
                let token =
                    token.filter(|it| !it.is_empty() && it.chars().all(|c| c.is_ascii_graphic()));
                let cure = "put one there; an operator makes it with `abaci token USER`";
                let token =
                    token.ok_or_else(|| Error::usage("ABACI_TOKEN holds no token", cure))?;
                Transport::Remote { client: http::client(TIMEOUT)?, url, token }
            }
            None => {
                let (settings, connection) = (home.settings()?, connecting.await?);
                let follower = LogFollower::open(connection.log.clone(), home.results()).await?;
                let app = App::in_process(Service::new(follower, settings), home::user());
                Transport::Local { router: app.router(), _connection: connection.into() }
            }
        };
        Ok(Self { transport, format: home.format })
    }

    async fn response(
        &self,
        ask: &ApiRequest,
        accept: &str,
    ) -> std::result::Result<
        (StatusCode, BoxStream<'static, std::result::Result<Bytes, Refusal>>),
        Refusal,
    > {
        let (method, path, body) =
            (ask.method.clone(), format!("{API}{}", ask.path), ask.body.clone());
        let language = if output::locale() == Locale::Zh { "zh" } else { "en" };
        match &self.transport {
            Transport::Remote { client, url, token } => {
                let request = client
                    .request(method, format!("{url}{path}"))
                    .timeout(ask.timeout)
                    .bearer_auth(token)
                    .header(header::ACCEPT_LANGUAGE, language)
                    .header(header::ACCEPT, accept)
                    .header(header::CONTENT_TYPE, "application/json");
                let url = url.clone();
                let lost = move |error: reqwest::Error| {
                    unavailable(format!("{url} cannot be reached: {}", http::root_cause(&error)))
                };
                let response = request.body(body).send().await.map_err(&lost)?;
                let status = response.status();
                let chunks = stream::try_unfold(response, async |mut response| {
                    Ok(response.chunk().await?.map(|chunk| (chunk, response)))
                });
                Ok((status, chunks.map_err(lost).boxed()))
            }
            Transport::Local { router, .. } => {
                let request = Request::builder()
                    .method(method)
                    .uri(path)
                    .header(header::ACCEPT_LANGUAGE, language)
                    .header(header::ACCEPT, accept)
                    .body(Body::from(body));
                let Ok(response) = router.clone().oneshot(request.map_err(unavailable)?).await;
                let (parts, body) = response.into_parts();
                Ok((parts.status, body.into_data_stream().map_err(unavailable).boxed()))
            }
        }
    }

    /// Sends a request, and writes the body of the answer to `out` unless that is a refusal.
    async fn exchange(
        &self,
        ask: &ApiRequest,
        accept: &str,
        out: &mut impl Write,
    ) -> std::result::Result<(), Refusal> {
        let (status, mut chunks) = self.response(ask, accept).await?;
        if !status.is_success() {
            let body: Vec<u8> = chunks.map_ok(Vec::from).try_concat().await?;
            return Err(serde_json::from_slice(&body)
                .unwrap_or_else(|_| unavailable(format!("the server answered {status}"))));
        }
        while let Some(chunk) = chunks.try_next().await? {
            out.write_all(&chunk).map_err(output::unwritable)?;
        }
        Ok(())
    }

    pub async fn send(
        &self,
        ask: &ApiRequest,
        format: Format,
    ) -> std::result::Result<String, Refusal> {
        let accept = if format == Format::Json { "application/json" } else { "text/plain" };
        let mut body = Vec::new();
        self.exchange(ask, accept, &mut body).await?;
        Ok(String::from_utf8_lossy(&body).into())
    }

    /// Gets a file of any size. Thousands may be wanted in a row, so this keeps to the rate limit.
    pub async fn download(
        &self,
        ask: ApiRequest,
        out: &mut impl Write,
    ) -> std::result::Result<(), Refusal> {
        let (ask, mut waits) = (ApiRequest { timeout: DOWNLOAD_TIMEOUT, ..ask }, 0);
        loop {
            match self.exchange(&ask, "*/*", out).await {
                Err(Refusal { kind: RefusalKind::TooFrequent, .. }) if waits < MAX_WAITS => {
                    waits += 1
                }
                sent => return sent,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        ask: &ApiRequest,
    ) -> std::result::Result<T, Refusal> {
        serde_json::from_str(&self.send(ask, Format::Json).await?).map_err(|error| {
            Refusal::new(
                RefusalKind::Unavailable,
                message!(cli_server_reply_unreadable, error),
                message!(cli_server_reply_unreadable_cure),
            )
        })
    }

    /// Prints the answer in the form that was asked for.
    pub async fn print(&self, ask: &ApiRequest) -> Result<()> {
        match self.format {
            Format::Json => output::line(&self.json::<Value>(ask).await?.to_string()),
            Format::Text => output::line(&output::harmless(&self.send(ask, Format::Text).await?)),
        }
    }

    /// The API path of the task or the bug with this id.
    pub async fn locate(&self, typed: &str) -> Result<String> {
        let [task, bug] =
            ["tasks", "bugs"].map(|it| segment(typed).map(|id| format!("/{it}/{id}")));
        let task = task?;
        match self.send(&ApiRequest::get(format!("{task}/invitations")), Format::Json).await {
            Err(Refusal { kind: RefusalKind::Unknown, .. }) => bug,
            found => Ok(found.map(|_| task)?),
        }
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        RefusalKind::Unavailable,
        Text::verbatim(cause),
        message!(cli_server_unreachable_cure),
    )
}
