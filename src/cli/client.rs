//! How a command calls the API. With `--server` it uses HTTP, and otherwise it runs the same routes
//! in this process.

use std::time::Duration;

use abaci_actors::LogFollower;
use abaci_clients::http;
use abaci_messages::{Locale, Text, message};
use axum::{
    Router,
    body::Body,
    http::{Method, Request, StatusCode, header},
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
}

impl ApiRequest {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), body: Vec::new() }
    }

    pub fn delete(path: impl Into<String>) -> Self {
        Self { method: Method::DELETE, ..Self::get(path) }
    }

    pub fn post(path: impl Into<String>, body: &impl Serialize) -> Self {
        Self {
            method: Method::POST,
            path: path.into(),
            body: serde_json::json!(body).to_string().into(),
        }
    }

    pub fn query(mut self, query: impl Serialize) -> Self {
        self.path =
            format!("{}?{}", self.path, serde_urlencoded::to_string(query).unwrap_or_default());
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

    async fn exchange(
        &self,
        ask: &ApiRequest,
        accept: &str,
    ) -> std::result::Result<(StatusCode, Vec<u8>), String> {
        let (method, path, body) =
            (ask.method.clone(), format!("{API}{}", ask.path), ask.body.clone());
        let language = if output::locale() == Locale::Zh { "zh" } else { "en" };
        match &self.transport {
            Transport::Remote { client, url, token } => {
                let lost = |error: reqwest::Error| {
                    format!("{url} cannot be reached: {}", http::root_cause(&error))
                };
                let request = client
                    .request(method, format!("{url}{path}"))
                    .bearer_auth(token)
                    .header(header::ACCEPT_LANGUAGE, language)
                    .header(header::ACCEPT, accept);
                let response = request
                    .header(header::CONTENT_TYPE, "application/json")
                    .body(body)
                    .send()
                    .await
                    .map_err(lost)?;
                Ok((response.status(), response.bytes().await.map_err(lost)?.into()))
            }
            Transport::Local { router, .. } => {
                let request = Request::builder()
                    .method(method)
                    .uri(path)
                    .header(header::ACCEPT_LANGUAGE, language)
                    .header(header::ACCEPT, accept)
                    .body(Body::from(body));
                let Ok(response) =
                    router.clone().oneshot(request.map_err(|it| it.to_string())?).await;
                let (parts, body) = response.into_parts();
                Ok((
                    parts.status,
                    axum::body::to_bytes(body, usize::MAX)
                        .await
                        .map_err(|it| it.to_string())?
                        .into(),
                ))
            }
        }
    }

    pub async fn send(
        &self,
        ask: &ApiRequest,
        format: Format,
    ) -> std::result::Result<String, Refusal> {
        let accept = if format == Format::Json { "application/json" } else { "text/plain" };
        let unavailable = |cause: String| {
            Refusal::new(
                RefusalKind::Unavailable,
                Text::Verbatim(cause),
                message!(cli_server_unreachable_cure),
            )
        };
        match self.exchange(ask, accept).await.map_err(unavailable)? {
            (status, body) if status.is_success() => Ok(String::from_utf8_lossy(&body).into()),
            (status, body) => Err(serde_json::from_slice(&body)
                .unwrap_or_else(|_| unavailable(format!("the server answered {status}")))),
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
