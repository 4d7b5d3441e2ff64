//! The route table. The API's router and its OpenAPI description are both generated from it, so
//! they cannot disagree.

use std::sync::Arc;

use abaci_messages::Locale;
use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{Method, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter, on},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    App,
    auth::{self, Authenticated},
    extract::{self, Fields, MAX_BODY_BYTES},
    json_refusal, localized,
};
use crate::service::{Access, Caller, Reservation, Result, Service};

pub const API: &str = "/api/v1";

/// An authenticated and parsed request, as a handler receives it.
pub struct Call<I> {
    pub service: Arc<Service>,
    pub caller: Caller,
    /// `id` and `name` are the parameters of the path.
    pub id: String,
    pub name: String,
    /// The parsed JSON body if the route takes one, and otherwise the parsed query string.
    pub input: I,
    /// The files of a form, or the raw body of a route that takes a console log.
    pub files: Vec<bytes::Bytes>,
}

impl<I> Call<I> {
    pub fn with_access<T>(&self, read: impl FnOnce(&Access<'_>) -> T) -> T {
        self.service.with_access(&self.caller, read)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoInput {}

/// A route's method and kind of body. The number is the body's size limit in bytes.
#[derive(Clone, Copy)]
pub enum Verb {
    Get,
    Delete,
    Post(usize),
    PostLog(usize),
}

pub const POST: Verb = Verb::Post(MAX_BODY_BYTES);

impl Verb {
    pub fn method(self) -> Method {
        match self {
            Self::Get => Method::GET,
            Self::Delete => Method::DELETE,
            Self::Post(_) | Self::PostLog(_) => Method::POST,
        }
    }
}

/// A response that is sent as JSON or, for `Accept: text/plain`, as the command line prints it.
pub trait JsonResponse: Serialize + JsonSchema + Sized {
    fn json(&self, locale: Locale) -> Value {
        localized(self, locale)
    }

    fn text(&self, locale: Locale) -> String {
        format!("{:#}", self.json(locale))
    }
}

pub trait ApiResponse {
    fn response(self, wants_text: bool, locale: Locale) -> Response;
    /// The schema of the JSON body, or `None` for a file.
    fn schema(generator: &mut SchemaGenerator) -> Option<Schema>;
}

impl<A: JsonResponse> ApiResponse for A {
    fn response(self, wants_text: bool, locale: Locale) -> Response {
        if wants_text {
            self.text(locale).into_response()
        } else {
            Json(self.json(locale)).into_response()
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<A>())
    }
}

/// A downloaded file. Its content type never lets a browser treat it as HTML.
pub struct File(pub bytes::Bytes);

impl ApiResponse for File {
    fn response(self, _: bool, _: Locale) -> Response {
        let is_binary = self.0.iter().take(512).filter(|byte| **byte == 0).count() > 8;
        let kind = if is_binary { "application/octet-stream" } else { "text/plain; charset=utf-8" };
        ([(header::CONTENT_TYPE, kind)], self.0).into_response()
    }

    fn schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}

pub struct Route {
    pub verb: Verb,
    /// The path, relative to [`API`].
    pub path: String,
    pub summary: &'static str,
    pub input: fn(&mut SchemaGenerator) -> Schema,
    pub output: fn(&mut SchemaGenerator) -> Option<Schema>,
    handler: MethodRouter<Arc<App>>,
}

#[derive(Default)]
pub struct Routes(pub Vec<Route>);

impl Routes {
    pub fn add<I, O, F>(
        &mut self,
        verb: Verb,
        path: &str,
        summary: &'static str,
        handle: impl Fn(Call<I>) -> F + Clone + Send + Sync + 'static,
    ) where
        I: DeserializeOwned + JsonSchema + Send + 'static,
        O: ApiResponse + 'static,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let serve = move |State(app): State<Arc<App>>, request: Request| async move {
            let (parts, body) = request.into_parts();
            let wants_text = extract::header_text(&parts, header::ACCEPT) == "text/plain";
            let locale = extract::locale(&parts);
            let response = async {
                let (call, _reservation) = read_call(&app, verb, parts, body).await?;
                handle(call).await.map(|output| output.response(wants_text, locale))
            };
            response.await.unwrap_or_else(|refusal| json_refusal(refusal, locale))
        };
        let filter = MethodFilter::try_from(verb.method()).unwrap_or(MethodFilter::GET);
        let (path, handler) = (path.into(), on(filter, serve));
        self.0.push(Route {
            verb,
            path,
            summary,
            input: I::json_schema,
            output: O::schema,
            handler,
        });
    }

    pub fn router(self) -> Router<Arc<App>> {
        self.0.into_iter().fold(Router::new(), |router, it| {
            router.route(&format!("{API}{}", it.path), it.handler)
        })
    }
}

/// Reads a request. The reservation covers the memory of a large body, and must be held until the
/// response is ready.
async fn read_call<I: DeserializeOwned>(
    app: &App,
    verb: Verb,
    mut parts: Parts,
    body: Body,
) -> Result<(Call<I>, Option<Reservation>)> {
    let Authenticated { mut caller, .. } =
        parts.extensions.remove().ok_or_else(auth::unauthenticated)?;
    let (id, name) = extract::path_params(&mut parts).await?;
    let (log, reservation) = match verb {
        Verb::Post(max_bytes) | Verb::PostLog(max_bytes) => {
            let (body, reservation) = app.read_body(&caller, &parts, body, max_bytes).await?;
            caller.idempotency_key = extract::idempotency_key(&parts, caller.user(), &body)?;
            (body, reservation)
        }
        Verb::Get | Verb::Delete => (Vec::new(), None),
    };
    let (input, files) = match verb {
        Verb::Post(_) => (extract::json(&log)?, Vec::new()),
        _ => (Fields::of_query(&parts)?.parse()?, vec![log.into()]),
    };
    Ok((Call { service: app.service.clone(), caller, id, name, input, files }, reservation))
}
