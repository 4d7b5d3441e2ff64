//! The web pages. They are rendered on the server and work without JavaScript. One script refreshes
//! them while they are open.

mod account;
mod audit;
mod bugs;
mod charts;
mod coverage;
mod form_body;
mod forms;
mod history;
pub mod session;
mod submit;
mod tasks;
mod templates;
mod workers;

use std::sync::Arc;

use abaci_events::{Invitee, TaskOrBug};
use abaci_messages::Text;
use abaci_team::Right;
use axum::{
    Router,
    extract::{Request, State},
    http::request::Parts,
    response::{IntoResponse, Redirect, Response},
    routing::{MethodFilter, MethodRouter, get, on},
};
use minijinja::{Value, context};
use serde::de::DeserializeOwned;

use super::{
    App,
    auth::{self, Authenticated},
    extract::{self, MAX_BODY_BYTES},
    routes::Call,
};
use crate::service::{Access, Caller, IdKind, MAX_CRASH_BYTES, Refusal, RefusalKind, Result};
pub use templates::policy;

enum PageResponse {
    /// The name of a template, and its values.
    Page(&'static str, Value),
    /// The path to which the browser is sent after it has posted a form.
    Redirect(String),
    /// A form that is shown again with a refusal, so that nothing that the user has entered is lost.
    Refused(RefusalKind, &'static str, Value),
}

impl PageResponse {
    /// Asks before an action that cannot be undone. The answer is posted to `action`.
    fn confirmation(question: Text, button: Text, [action, back]: [String; 2]) -> Self {
        Self::Page("confirm.html", context! { question, button, action, back })
    }
}

pub fn router() -> Router<Arc<App>> {
    let (read, write) = (MethodFilter::GET, MethodFilter::POST);
    let mut router = Router::new()
        .route("/", page(read, tasks::list))
        .route("/tasks", page(read, tasks::list).merge(upload(submit::sentence)))
        .route("/submit", page(read, submit::forms))
        .route("/submit/log", upload(submit::log))
        .route("/submit/series", upload(submit::series))
        .route("/tasks/{id}", page(read, tasks::one))
        .route("/tasks/{id}/confirm", page(write, forms::confirm))
        .route(
            "/tasks/{id}/cancel",
            page(read, tasks::ask_to_cancel).merge(page(write, forms::cancel)),
        )
        .route("/tasks/{id}/answer", page(write, forms::answer))
        .route("/tasks/{id}/coverage", page(read, coverage::of_task))
        .route("/tasks/{id}/retry", page(write, forms::retry))
        .route("/bugs", page(read, bugs::list))
        .route("/bugs/{id}", page(read, bugs::one))
        .route("/bugs/{id}/approve", page(write, forms::approve))
        .route("/bugs/{id}/mute", page(write, forms::mute))
        .route("/bugs/{id}/unmute", page(write, forms::unmute))
        .route("/events", page(read, history::list))
        .route("/events/{id}", page(read, history::one))
        .route("/workers", page(read, workers::list))
        .route("/audit", page(read, audit::form).merge(page(write, audit::run)))
        .route("/why", page(read, audit::why))
        .route("/account", page(read, account::show))
        .route("/tokens", page(write, account::issue_token))
        .route(
            "/tokens/{id}/revoke",
            page(read, account::ask_to_revoke).merge(page(write, account::revoke_token)),
        )
        .route(
            "/users/{id}/remove",
            page(read, account::ask_to_remove).merge(page(write, account::remove_user)),
        )
        .route("/subscriptions", page(write, account::subscribe))
        .route("/subscriptions/{id}/end", page(write, account::unsubscribe))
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
    route(method, MAX_BODY_BYTES, handle)
}

/// A form into which a console log or a series may be pasted, or that has files.
fn upload<I, F>(
    handle: impl Fn(Call<I>) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter<Arc<App>>
where
    I: DeserializeOwned + Send + 'static,
    F: Future<Output = Result<PageResponse>> + Send + 'static,
{
    route(MethodFilter::POST, MAX_CRASH_BYTES, handle)
}

fn route<I, F>(
    method: MethodFilter,
    max_bytes: usize,
    handle: impl Fn(Call<I>) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter<Arc<App>>
where
    I: DeserializeOwned + Send + 'static,
    F: Future<Output = Result<PageResponse>> + Send + 'static,
{
    on(method, move |State(app): State<Arc<App>>, request: Request| async move {
        let ((mut parts, body), mut entered) = (request.into_parts(), None);
        let response = async {
            let form_body::FormBody { fields, files, idempotency_key, reservation: _reservation } =
                form_body::read(&app, &parts, body, max_bytes).await?;
            entered = fields.get("sentence").or(fields.get("text")).map(str::to_owned);
            let caller = Caller { idempotency_key, ..authenticated(&parts)?.caller.clone() };
            let ((id, name), service) =
                (extract::path_params(&mut parts).await?, app.service.clone());
            handle(Call { service, caller, id, name, input: fields.parse()?, files }).await
        };
        match response.await {
            Ok(PageResponse::Page(name, values)) => templates::render(&parts, name, values),
            Ok(PageResponse::Redirect(path)) => Redirect::to(&path).into_response(),
            Ok(PageResponse::Refused(kind, name, values)) => {
                super::refusal_response(kind, templates::render(&parts, name, values))
            }
            Err(why) => refusal(&parts, why, entered),
        }
    })
}

fn authenticated(parts: &Parts) -> Result<&Authenticated> {
    parts.extensions.get().ok_or_else(auth::unauthenticated)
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
    let invitations = access.invitations(item).into_iter().map(|it| match &it.invitation.invitee {
        Invitee::Group(group) => context! { field => "group", name => group },
        Invitee::User(user) => context! { field => "user", name => user, warning => it.warning },
    });
    context! {
        path => item.path(),
        comments => access.view.comments(item),
        invitations => Vec::from_iter(invitations),
        may_discuss => access.view.may(Right::Discuss, item).is_ok(),
        may_control => access.view.may(Right::Control, item).is_ok(),
    }
}
