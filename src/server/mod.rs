//! The HTTP API, the pages and DingTalk's callback.

mod api;
mod callback;
pub mod connections;
mod gate;
mod metrics;
mod openapi;
mod pages;
mod reading;
mod routes;
pub(crate) mod startup_probe;

use std::{num::NonZeroU32, sync::Arc};

use abaci_events::UserId;
use abaci_log::ErrorKind;
use axum::{
    Json, Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use governor::{DefaultKeyedRateLimiter, Quota};
use serde_json::json;

use crate::{
    chat::Chat,
    service::{Budget, Refusal, RefusalKind, Service},
    settings::ServerSettings,
};
pub use api::{Invited, Remark};
pub use openapi::description;
pub use routes::API;
pub use startup_probe::startup_probe;

pub struct App {
    service: Arc<Service>,
    chat: Option<Arc<Chat>>,
    /// Where people reach it, if the operator has said.
    url: Option<String>,
    rate: DefaultKeyedRateLimiter<UserId>,
    /// The requests that are being answered, and the bytes of their bodies.
    requests: Budget,
    bodies: Budget,
    /// For the requests that a command makes of itself, which need no token.
    operator: Option<UserId>,
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
}

impl App {
    pub fn new(service: Arc<Service>, chat: Option<Arc<Chat>>, settings: &ServerSettings) -> Self {
        let [rate, burst] = [settings.requests_per_second, settings.burst]
            .map(|it| NonZeroU32::new(it).unwrap_or(NonZeroU32::MIN));
        let rate = DefaultKeyedRateLimiter::keyed(Quota::per_second(rate).allow_burst(burst));
        let connections = connections::most_connections();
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

    /// Its router must not be put on a socket.
    pub fn in_process(service: Service, operator: UserId) -> Self {
        Self {
            operator: Some(operator),
            ..Self::new(service.into(), None, &ServerSettings::default())
        }
    }

    pub fn router(self) -> Router {
        let app = Arc::new(self);
        let guarded = api::routes()
            .router()
            .merge(pages::router())
            .route(metrics::PATH, get(metrics::scrape))
            .fallback(async |request: Request| {
                gate::refuse(request, no_such(RefusalKind::Unknown, "path"))
            })
            .method_not_allowed_fallback(async |request: Request| {
                gate::refuse(request, no_such(RefusalKind::WrongMethod, "method for that path"))
            })
            .layer(middleware::from_fn_with_state(app.clone(), gate::admit));
        Router::new()
            .route("/healthz", get(health))
            .route("/healthz/ready", get(readiness))
            .route(callback::PATH, post(callback::take))
            .route("/sign-in", get(pages::signing::form).post(pages::signing::sign_in))
            .fallback_service(guarded.with_state(app.clone()))
            .layer(middleware::map_response(harden))
            .with_state(app)
    }
}

fn no_such(ground: RefusalKind, what: &str) -> Refusal {
    Refusal::new(ground, format!("there is no such {what}"), format!("see {API}/openapi.json"))
}

async fn health(State(app): State<Arc<App>>) -> Response {
    health_of(app.service.mirror.log()).await
}

async fn health_of(log: &abaci_log::Log) -> Response {
    match log.try_end().await {
        Ok(_) => Json(json!({"status": "ok"})).into_response(),
        Err(error) if error.kind == ErrorKind::Damaged => unavailable("the store is damaged"),
        Err(_) => unavailable("no log"),
    }
}

async fn readiness(State(app): State<Arc<App>>) -> Response {
    match (app.is_ready)() {
        true => match app.service.mirror.log().check_room_for_work(0) {
            Err(error) if error.kind == ErrorKind::DiskFull => unavailable("the disk is full"),
            _ => health(State(app)).await,
        },
        false => unready(),
    }
}

fn unready() -> Response {
    unavailable("starting or draining")
}

fn unavailable(status: &str) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": status}))).into_response()
}

async fn harden(mut response: Response) -> Response {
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

/// With the status and the headers that go with the ground.
fn refused(ground: RefusalKind, body: impl IntoResponse) -> Response {
    let status = match ground {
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

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        refused(self.ground, Json(self))
    }
}
