//! The table that both the API's router and its description are made from, so they cannot disagree.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{Method, header},
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter, on},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    App,
    gate::{self, Pass},
    reading::{self, Fields, LARGEST_BODY},
};
use crate::service::{Caller, Result, Service, Share, Sight};

pub const API: &str = "/api/v1";

/// One request, read and checked.
pub struct Call<I> {
    pub service: Arc<Service>,
    pub caller: Caller,
    /// From the path.
    pub id: String,
    pub name: String,
    /// From the JSON body if the route takes one, and otherwise from the query.
    pub input: I,
    /// The body, if the route takes a log.
    pub log: Vec<u8>,
}

impl<I> Call<I> {
    pub fn look<T>(&self, read: impl FnOnce(&Sight<'_>) -> T) -> T {
        self.service.look(&self.caller, read)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// What a route takes, with the most bytes of it.
#[derive(Clone, Copy)]
pub enum Verb {
    Get,
    Delete,
    Post(usize),
    PostLog(usize),
}

pub const POST: Verb = Verb::Post(LARGEST_BODY);

impl Verb {
    pub fn method(self) -> Method {
        match self {
            Self::Get => Method::GET,
            Self::Delete => Method::DELETE,
            Self::Post(_) | Self::PostLog(_) => Method::POST,
        }
    }
}

/// JSON, or for `Accept: text/plain` what the command line prints.
pub trait Answer: Serialize + JsonSchema {
    fn text(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default()
    }
}

pub trait Reply {
    fn response(self, wants_text: bool) -> Response;
    /// Absent for a file.
    fn schema(generator: &mut SchemaGenerator) -> Option<Schema>;
}

impl<A: Answer> Reply for A {
    fn response(self, wants_text: bool) -> Response {
        if wants_text { self.text().into_response() } else { Json(self).into_response() }
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<A>())
    }
}

/// Whatever it holds, a browser is never to take it for a page.
pub struct File(pub bytes::Bytes);

impl Reply for File {
    fn response(self, _: bool) -> Response {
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
    /// After [`API`].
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
        O: Reply + 'static,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let serve = move |State(app): State<Arc<App>>, request: Request| async move {
            let wants_text =
                request.headers().get(header::ACCEPT).is_some_and(|it| it == "text/plain");
            let (call, _share) = read(&app, verb, request).await?;
            handle(call).await.map(|reply| reply.response(wants_text))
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

/// The share stands for the memory of the body, and is held until the request is answered.
async fn read<I: DeserializeOwned>(
    app: &App,
    verb: Verb,
    request: Request,
) -> Result<(Call<I>, Option<Share>)> {
    let (mut parts, body) = request.into_parts();
    let Pass { mut caller, .. } =
        parts.extensions.remove().ok_or_else(|| gate::unauthenticated(Default::default()))?;
    let (id, name) = reading::place(&mut parts).await?;
    let (log, share) = match verb {
        Verb::Post(largest) | Verb::PostLog(largest) => {
            // Small bodies are bounded by the number of requests, and wait behind no large one.
            let share = match reading::expected_size(&parts, largest) {
                ..=LARGEST_BODY => None,
                size => Some(app.bodies.take(&caller, size).await?),
            };
            let body = reading::body(&parts, body, largest).await?;
            caller.idempotency_key = reading::idempotency_key(&parts, caller.user(), &body)?;
            (body, share)
        }
        Verb::Get | Verb::Delete => (Vec::new(), None),
    };
    let (input, log) = match verb {
        Verb::Post(_) => (reading::json(&log)?, Vec::new()),
        _ => (Fields::of_query(&parts)?.read()?, log),
    };
    Ok((Call { service: app.service.clone(), caller, id, name, input, log }, share))
}
