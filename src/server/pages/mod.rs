//! The web pages. They are rendered here, and work without scripts; one script keeps them live.

mod bugs;
mod forms;
mod history;
mod pictures;
pub mod signing;
mod tasks;
mod templates;

use std::sync::Arc;

use abaci_events::{IdempotencyKey, Invitee, Thing};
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
    gate::{self, Pass},
    reading::{self, Fields, LARGEST_BODY},
    routes::Call,
};
use crate::service::{Caller, Kind, Refusal, RefusalKind, Result, Sight};
pub use templates::policy;

enum Shown {
    /// A template, and what it is filled with.
    Page(&'static str, Value),
    /// Where the browser goes after a form.
    Then(String),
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
        .route("/language", get(signing::language))
        .route("/sign-out", on(write, signing::sign_out));
    for (things, kind) in [("tasks", Kind::Task), ("bugs", Kind::Bug)] {
        router = router
            .route(
                &format!("/{things}/{{id}}/comments"),
                page(write, move |it| forms::comment(it, kind)),
            )
            .route(
                &format!("/{things}/{{id}}/invite"),
                page(write, move |it| forms::invite(it, kind)),
            )
            .route(
                &format!("/{things}/{{id}}/withdraw"),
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
    F: Future<Output = Result<Shown>> + Send + 'static,
{
    on(method, move |State(app): State<Arc<App>>, request: Request| async move {
        let ((mut parts, body), mut typed) = (request.into_parts(), None);
        let shown = async {
            let (fields, idempotency_key) = fields(&parts, body).await?;
            typed = fields.get("sentence").or(fields.get("text")).map(str::to_owned);
            let (caller, (id, name)) =
                (pass(&parts)?.caller.clone(), reading::place(&mut parts).await?);
            handle(Call {
                service: app.service.clone(),
                caller: Caller { idempotency_key, ..caller },
                id,
                name,
                input: fields.read()?,
                log: Vec::new(),
            })
            .await
        };
        match shown.await {
            Ok(Shown::Page(name, filling)) => templates::render(&parts, name, filling),
            Ok(Shown::Then(path)) => Redirect::to(&path).into_response(),
            Err(why) => refusal(&parts, why, typed),
        }
    })
}

fn pass(parts: &Parts) -> Result<&Pass> {
    parts.extensions.get().ok_or_else(|| gate::unauthenticated(reading::locale(parts)))
}

async fn fields(parts: &Parts, body: axum::body::Body) -> Result<(Fields, Option<IdempotencyKey>)> {
    if parts.method != Method::POST {
        let mut fields = Fields::of_query(parts)?;
        // Chat apps add their own to a link.
        fields.keep(&[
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
    let (body, pass) = (reading::body(parts, body, LARGEST_BODY).await?, pass(parts)?);
    let mut fields = Fields::of_form(&body)?;
    // All forms of a page have one key, which is in the body. So after going back to the page, the
    // same text is a repeat, and another text is a new request.
    let key = fields.take("idempotency_key").map(|_| {
        let request = reading::fingerprint(parts, &body);
        IdempotencyKey::new(pass.caller.user(), request.as_str().as_bytes(), &request)
    });
    let (given, locale) = (fields.take("form_key"), pass.caller.locale);
    match pass.form_key.is_none() || given == pass.form_key {
        true => Ok((fields, key)),
        false => Err(Refusal::new(
            RefusalKind::Forbidden,
            locale.pick(
                "the form is from another site, or from before you signed in",
                "表单来自其他网站，或者已经过期",
            ),
            locale.pick("load the page again", "请重新加载页面"),
        )),
    }
}

/// `typed` is shown again, so that it is not lost.
pub fn refusal(parts: &Parts, refusal: Refusal, typed: Option<String>) -> Response {
    let page = match refusal.ground {
        RefusalKind::Unauthenticated => signing::page(parts, templates::here(parts), None),
        _ => {
            let is_sentence = parts.uri.path() == "/tasks";
            templates::render(parts, "refusal.html", context! { refusal, typed, is_sentence })
        }
    };
    super::refused(refusal.ground, page)
}

/// What the part of a page with the comments and the invitations is filled with.
fn discussion(sight: &Sight<'_>, thing: Thing) -> Value {
    let invitations = sight.view.invitations(thing).into_iter().map(|it| match &it.invitee {
        Invitee::Group(group) => context! { field => "group", name => group },
        Invitee::User(user) => context! { field => "user", name => user },
    });
    context! {
        path => thing.path(),
        comments => sight.view.comments(thing),
        invitations => Vec::from_iter(invitations),
        may_discuss => sight.view.may(Right::Discuss, thing).is_ok(),
        may_control => sight.view.may(Right::Control, thing).is_ok(),
    }
}
