//! The HTTP API, the pages and DingTalk's callback.

mod api;
mod auth;
mod callback;
pub mod connections;
mod extract;
mod metrics;
mod openapi;
mod pages;
mod routes;
pub(crate) mod startup_probe;

use std::{num::NonZeroU32, sync::Arc};

use abaci_events::UserId;
use abaci_log::ErrorKind;
use abaci_messages::{Locale, Text, message, render_json};
use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, request::Parts},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use governor::{DefaultKeyedRateLimiter, Quota};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    chat::Chat,
    service::{Budget, Caller, Refusal, RefusalKind, Reservation, Service},
    settings::ServerSettings,
};
pub use api::{AddedComment, NewComment, NewInvitation};
pub use openapi::description;
pub use routes::API;
pub use routes::JsonResponse;
pub use startup_probe::startup_probe;

pub struct App {
    service: Arc<Service>,
    chat: Option<Arc<Chat>>,
    /// The public URL of the server, if the operator has set one.
    url: Option<String>,
    rate: DefaultKeyedRateLimiter<UserId>,
    /// Limits how many requests are handled at once.
    requests: Budget,
    /// Limits the memory that large request bodies take.
    bodies: Budget,
    /// If set, every request acts as this operator and needs no token. Only for in-process use.
    operator: Option<UserId>,
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
}

impl App {
    pub fn new(service: Arc<Service>, chat: Option<Arc<Chat>>, settings: &ServerSettings) -> Self {
        let [rate, burst] = [settings.requests_per_second, settings.burst]
            .map(|it| NonZeroU32::new(it).unwrap_or(NonZeroU32::MIN));
        let rate = DefaultKeyedRateLimiter::keyed(Quota::per_second(rate).allow_burst(burst));
        let connections = connections::max_connections();
        Self {
            requests: Budget::new(connections, connections / 2),
            bodies: Budget::new(128 << 20, 32 << 20),
            service,
            chat,
            url: settings.url.clone(),
            rate,
            operator: None,
            is_ready: Box::new(|| true),
        }
    }

    pub fn ready_when(self, is_ready: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_ready: Box::new(is_ready), ..self }
    }

    /// An app for a command that calls the API in its own process. The app checks no tokens, so its
    /// router must never be served on a socket.
    pub fn in_process(service: Service, operator: UserId) -> Self {
        Self {
            operator: Some(operator),
            ..Self::new(service.into(), None, &ServerSettings::default())
        }
    }

    /// Reads a request's body. The reservation covers the memory of a large one, and must be held until
    /// the response is ready.
    async fn read_body(
        &self,
        caller: &Caller,
        parts: &Parts,
        body: Body,
        max_bytes: usize,
    ) -> Result<(Vec<u8>, Option<Reservation>), Refusal> {
        // Small bodies need no reservation, because the number of requests is limited. So they never
        // wait behind a large body.
        let reservation = match extract::expected_size(parts, max_bytes) {
            ..=extract::MAX_BODY_BYTES => None,
            size => Some(self.bodies.reserve(caller, size).await?),
        };
        Ok((extract::body(parts, body, max_bytes).await?, reservation))
    }

    pub fn router(self) -> Router {
        let app = Arc::new(self);
        let authenticated = api::routes()
            .router()
            .merge(pages::router())
            .route(metrics::PATH, get(metrics::scrape))
            .fallback(async |request: Request| {
                auth::refuse(request, no_route(RefusalKind::Unknown, message!(api_no_such_path)))
            })
            .method_not_allowed_fallback(async |request: Request| {
                auth::refuse(
                    request,
                    no_route(RefusalKind::WrongMethod, message!(api_no_such_method)),
                )
            })
            .layer(middleware::from_fn_with_state(app.clone(), auth::require_token));
        Router::new()
            .route("/healthz", get(health))
            .route("/healthz/ready", get(readiness))
            .route(callback::PATH, post(callback::receive))
            .route("/sign-in", get(pages::session::sign_in_form).post(pages::session::sign_in))
            .fallback_service(authenticated.with_state(app.clone()))
            .layer(middleware::map_response(add_security_headers))
            .with_state(app)
    }
}

fn no_route(kind: RefusalKind, cause: Text) -> Refusal {
    Refusal::new(kind, cause, message!(api_see_description, api = API))
}

async fn health(State(app): State<Arc<App>>) -> Response {
    log_health(app.service.follower.log(), json!({"status": "ok"})).await
}

/// Answers with `healthy` if the log can be reached.
async fn log_health(log: &abaci_log::Log, healthy: Value) -> Response {
    match log.try_end().await {
        Ok(_) => Json(healthy).into_response(),
        Err(error) if error.kind == ErrorKind::Damaged => unavailable("the store is damaged"),
        Err(_) => unavailable("no log"),
    }
}

async fn readiness(State(app): State<Arc<App>>) -> Response {
    match (app.is_ready)() {
        true => match app.service.follower.log().check_room_for_work(0) {
            Err(error) if error.kind == ErrorKind::DiskFull => unavailable("the disk is full"),
            // A missing actor is no reason to take this server away from its users, who need it to
            // learn why their task is stuck.
            _ => {
                let missing = app.service.workers.roster().absent_actors();
                let healthy = json!({"status": "ok", "missing_actors": missing});
                log_health(app.service.follower.log(), healthy).await
            }
        },
        false => not_ready(),
    }
}

fn not_ready() -> Response {
    unavailable("starting or draining")
}

fn unavailable(status: &str) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": status}))).into_response()
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, pages::policy());
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Builds a response with the HTTP status and the headers for this kind of refusal.
fn refusal_response(kind: RefusalKind, body: impl IntoResponse) -> Response {
    let status = match kind {
        RefusalKind::Malformed => StatusCode::BAD_REQUEST,
        RefusalKind::Unauthenticated => {
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body)
                .into_response();
        }
        RefusalKind::Forbidden => StatusCode::FORBIDDEN,
        RefusalKind::Unknown => StatusCode::NOT_FOUND,
        RefusalKind::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        RefusalKind::TooSlow => StatusCode::REQUEST_TIMEOUT,
        RefusalKind::Conflict => StatusCode::CONFLICT,
        RefusalKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        RefusalKind::TooFrequent => {
            return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], body)
                .into_response();
        }
        RefusalKind::NoRoom => StatusCode::INSUFFICIENT_STORAGE,
        RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, body).into_response()
}

fn json_refusal(refusal: Refusal, locale: Locale) -> Response {
    refusal_response(refusal.kind, Json(localized(&refusal, locale)))
}

/// Serializes `value`, with each message in it replaced by its sentence in the given language.
fn localized(value: &impl Serialize, locale: Locale) -> Value {
    let mut json = json!(value);
    render_json(&mut json, locale);
    json
}
