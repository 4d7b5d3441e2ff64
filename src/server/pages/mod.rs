//! The web pages. They are rendered on the server and work without JavaScript. One script refreshes
//! them while they are open.

mod bugs;
mod charts;
mod forms;
mod history;
pub mod session;
mod tasks;
mod templates;

use std::sync::Arc;

use abaci_events::{IdempotencyKey, Invitee, TaskOrBug};
use abaci_messages::message;
use abaci_team::Right;
use axum::{
    Router,
    extract::{Request, State},
    http::{Method, request::Parts},
    response::{IntoResponse, Redirect, Response},
    routing::{MethodFilter, MethodRouter, get, on},
};
use minijinja::{Value, context};
use serde::de::DeserializeOwned;

use super::{
    App,
    auth::{self, Authenticated},
    extract::{self, Fields, MAX_BODY_BYTES},
    routes::Call,
};
use crate::service::{Access, Caller, IdKind, Refusal, RefusalKind, Result};
pub use templates::policy;

enum PageResponse {
    /// The name of a template, and its values.
    Page(&'static str, Value),
    /// The path to which the browser is sent after it has posted a form.
    Redirect(String),
}

pub fn router() -> Router<Arc<App>> {
    let (read, write) = (MethodFilter::GET, MethodFilter::POST);
    let mut router = Router::new()
        .route("/", page(read, tasks::list))
        .route("/tasks", page(read, tasks::list).merge(page(write, forms::start)))
        .route("/tasks/{id}", page(read, tasks::one))
        .route("/tasks/{id}/confirm", page(write, forms::confirm))
        .route("/tasks/{id}/cancel", page(write, forms::cancel))
        .route("/tasks/{id}/retry", page(write, forms::retry))
        .route("/bugs", page(read, bugs::list))
        .route("/bugs/{id}", page(read, bugs::one))
        .route("/bugs/{id}/approve", page(write, forms::approve))
        .route("/events", page(read, history::list))
        .route("/events/{id}", page(read, history::one))
        .route("/workers", page(read, history::workers))
        .route("/language", get(session::set_language))
        .route("/sign-out", on(write, session::sign_out));
    for (collection, kind) in [("tasks", IdKind::Task), ("bugs", IdKind::Bug)] {
        router = router
            .route(
                &format!("/{collection}/{{id}}/comments"),
                page(write, move |it| forms::comment(it, kind)),
            )
            .route(
                &format!("/{collection}/{{id}}/invite"),
                page(write, move |it| forms::invite(it, kind)),
            )
            .route(
                &format!("/{collection}/{{id}}/withdraw"),
                page(write, move |it| forms::withdraw(it, kind)),
            );
    }
    router
}

fn page<I, F>(
    method: MethodFilter,
    handle: impl Fn(Call<I>) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter<Arc<App>>
where
    I: DeserializeOwned + Send + 'static,
    F: Future<Output = Result<PageResponse>> + Send + 'static,
{
    on(method, move |State(app): State<Arc<App>>, request: Request| async move {
        let ((mut parts, body), mut entered) = (request.into_parts(), None);
        let response = async {
            let (fields, idempotency_key) = fields(&parts, body).await?;
            entered = fields.get("sentence").or(fields.get("text")).map(str::to_owned);
            let (caller, (id, name)) =
                (authenticated(&parts)?.caller.clone(), extract::path_params(&mut parts).await?);
            handle(Call {
                service: app.service.clone(),
                caller: Caller { idempotency_key, ..caller },
                id,
                name,
                input: fields.parse()?,
                log: Vec::new(),
            })
            .await
        };
        match response.await {
            Ok(PageResponse::Page(name, values)) => templates::render(&parts, name, values),
            Ok(PageResponse::Redirect(path)) => Redirect::to(&path).into_response(),
            Err(why) => refusal(&parts, why, entered),
        }
    })
}

fn authenticated(parts: &Parts) -> Result<&Authenticated> {
    parts.extensions.get().ok_or_else(auth::unauthenticated)
}

async fn fields(parts: &Parts, body: axum::body::Body) -> Result<(Fields, Option<IdempotencyKey>)> {
    if parts.method != Method::POST {
        let mut fields = Fields::of_query(parts)?;
        // Chat apps add their own parameters to links, so unknown parameters are ignored.
        fields.keep_only(&[
            "limit",
            "after",
            "task",
            "bug",
            "status",
            "priority",
            "subsystem",
            "q",
            "type",
            "brief",
        ]);
        return Ok((fields, None));
    }
    let (body, auth) = (extract::body(parts, body, MAX_BODY_BYTES).await?, authenticated(parts)?);
    let mut fields = Fields::of_form(&body)?;
    // All forms of a page send the same key in their body, so the digest of the whole request is
    // used as the key. If the user goes back to the page, posting the same text again is a repeat,
    // and posting different text is a new request.
    let key = fields.take("idempotency_key").map(|_| {
        let request = extract::fingerprint(parts, &body);
        IdempotencyKey::new(auth.caller.user(), request.as_str().as_bytes(), &request)
    });
    let given = fields.take("form_key");
    match auth.form_key.is_none() || given == auth.form_key {
        true => Ok((fields, key)),
        false => Err(Refusal::new(
            RefusalKind::Forbidden,
            message!(page_stale_form),
            message!(page_stale_form_cure),
        )),
    }
}

/// Shows a refusal as a page. The text that the user `entered` is shown again, so it is not lost.
pub fn refusal(parts: &Parts, refusal: Refusal, entered: Option<String>) -> Response {
    let page = match refusal.kind {
        RefusalKind::Unauthenticated => {
            session::sign_in_page(parts, templates::return_path(parts), None)
        }
        _ => {
            let is_sentence = parts.uri.path() == "/tasks";
            templates::render(parts, "refusal.html", context! { refusal, entered, is_sentence })
        }
    };
    super::refusal_response(refusal.kind, page)
}

/// The template values for a page's section of comments and invitations.
fn discussion(access: &Access<'_>, item: TaskOrBug) -> Value {
    let invitations = access.view.invitations(item).into_iter().map(|it| match &it.invitee {
        Invitee::Group(group) => context! { field => "group", name => group },
        Invitee::User(user) => context! { field => "user", name => user },
    });
    context! {
        path => item.path(),
        comments => access.view.comments(item),
        invitations => Vec::from_iter(invitations),
        may_discuss => access.view.may(Right::Discuss, item).is_ok(),
        may_control => access.view.may(Right::Control, item).is_ok(),
    }
}
