//! Authenticates requests. Every route behind this middleware requires a valid token.

use std::sync::Arc;

use abaci_events::{Digest, Interface};
use abaci_messages::message;
use abaci_team::Viewer;
use axum::{
    extract::{Request, State},
    http::{Method, header, request::Parts, uri::Authority},
    middleware::Next,
    response::Response,
};

use super::{
    API, App,
    connections::Activity,
    extract::{cookie, header_text, locale},
    json_refusal, pages,
};
use crate::service::{Caller, FILES, Refusal, RefusalKind, Result};

pub const TOKEN_COOKIE: &str = "abaci_token";

/// The authenticated caller, which the middleware adds to the extensions of each request.
#[derive(Clone)]
pub struct Authenticated {
    pub caller: Caller,
    /// The CSRF token that each form must send back, if the request was authenticated by a cookie.
    /// It is derived from the access token, so no other site can know it.
    pub form_key: Option<String>,
    pub may_audit: bool,
}

pub fn unauthenticated() -> Refusal {
    Refusal::new(
        RefusalKind::Unauthenticated,
        message!(refusal_bad_token),
        message!(refusal_bad_token_cure),
    )
}

fn is_api(parts: &Parts) -> bool {
    parts.uri.path().starts_with(API) || parts.uri.path() == super::metrics::PATH
}

pub async fn require_token(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let admitted = async {
        let auth = authenticate(&app, &parts).await?;
        Ok((app.requests.try_reserve(&auth.caller, 1).await?, auth))
    };
    match admitted.await {
        Ok((_reservation, auth)) => {
            let _busy = parts.extensions.get().map(Activity::mark_busy);
            parts.extensions.insert(auth);
            next.run(Request::from_parts(parts, body)).await
        }
        Err(refusal) => refuse(Request::from_parts(parts, body), refusal),
    }
}

/// Sends a refusal as a page or as JSON. A browser gets a page on API paths too, because the
/// notifications in chats link to files under the API.
pub fn refuse(request: Request, refusal: Refusal) -> Response {
    let (parts, _) = request.into_parts();
    match is_api(&parts) && !header_text(&parts, header::ACCEPT).contains("text/html") {
        true => json_refusal(refusal, locale(&parts)),
        false => pages::refusal(&parts, refusal, None),
    }
}

async fn authenticate(app: &App, parts: &Parts) -> Result<Authenticated> {
    let locale = locale(parts);
    if let Some(user) = &app.operator {
        let caller = Caller {
            viewer: Viewer::operator(user.clone()),
            ..Caller::new(user.clone(), Interface::Cli, locale)
        };
        return Ok(Authenticated { caller, form_key: None, may_audit: true });
    }
    let authorization = header_text(parts, header::AUTHORIZATION).split_once(' ');
    let bearer =
        authorization.filter(|it| it.0.eq_ignore_ascii_case("bearer")).map(|it| it.1.trim());
    // The API has no CSRF protection, so it accepts the cookie only for GET requests.
    let from_cookie =
        cookie(parts, TOKEN_COOKIE).filter(|_| !is_api(parts) || parts.method == Method::GET);
    let token = bearer.or(from_cookie.as_deref()).ok_or_else(unauthenticated)?;
    // Another process may have just issued or revoked the token.
    app.service.follower.refresh().await?;
    let user = app.service.user_of_token(token).ok_or_else(unauthenticated)?;
    if app.rate.check_key(&user).is_err() {
        return Err(Refusal::new(
            RefusalKind::TooFrequent,
            message!(refusal_too_frequent),
            message!(refusal_too_frequent_cure),
        ));
    }
    let mut caller =
        Caller::new(user, if is_api(parts) { Interface::Api } else { Interface::Page }, locale);
    let host = header_text(parts, header::HOST)
        .parse::<Authority>()
        .ok()
        .map(|host| format!("http://{host}"));
    if let Some(url) = app.url.clone().or(host).filter(|_| is_api(parts)) {
        caller.files = format!("{url}{FILES}").into();
    }
    let form_key =
        bearer.is_none().then(|| Digest::of(format!("form {token}").as_bytes()).to_string());
    let may_audit = app.service.with_access(&caller, |access| access.may_audit().is_ok());
    Ok(Authenticated { caller, form_key, may_audit })
}
