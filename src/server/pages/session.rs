//! Signing in and out, and choosing a language. The browser keeps both in cookies.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderName, header::SET_COOKIE, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite, time::Duration};
use minijinja::context;

use super::templates;
use crate::{
    server::{
        App,
        auth::{self, TOKEN_COOKIE},
        extract::{self, Fields, LANGUAGE_COOKIE, MAX_BODY_BYTES},
        json_refusal, refusal_response,
    },
    service::{Refusal, RefusalKind},
};

const COOKIE_LIFETIME_SECS: u32 = 30 * 24 * 3600;

pub fn sign_in_page(parts: &Parts, next: &str, refusal: Option<&Refusal>) -> Response {
    templates::render(parts, "sign_in.html", context! { next, refusal })
}

/// Sets a cookie and redirects to `next`, or to `/` if `next` is not a path on this server.
fn set_cookie_and_redirect(app: &App, name: &str, value: &str, next: Option<&str>) -> Response {
    let is_local_path = |it: &&str| {
        it.starts_with('/')
            && !it.starts_with("//")
            && it.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    let cookie = Cookie::build((name, value))
        .path("/")
        .max_age(Duration::seconds(if value.is_empty() { 0 } else { COOKIE_LIFETIME_SECS.into() }))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(app.url.as_ref().is_some_and(|url| url.starts_with("https:")))
        .to_string();
    ([(SET_COOKIE, cookie)], Redirect::to(next.filter(is_local_path).unwrap_or("/")))
        .into_response()
}

pub async fn sign_in_form(request: Request) -> Response {
    refusal_response(RefusalKind::Unauthenticated, sign_in_page(&request.into_parts().0, "/", None))
}

pub async fn sign_in(State(app): State<Arc<App>>, request: Request) -> Response {
    let ((parts, body), mut next) = (request.into_parts(), None);
    let token = async {
        let mut fields = Fields::of_form(&extract::body(&parts, body, MAX_BODY_BYTES).await?)?;
        next = fields.take("next");
        app.service.follower.refresh().await?;
        // Another site must not be able to sign the browser in to an attacker's account.
        let is_cross_site = extract::header_text(&parts, HeaderName::from_static("sec-fetch-site"))
            .ends_with("-site");
        let token = fields
            .get("token")
            .map(str::trim)
            .filter(|it| !is_cross_site && app.service.user_of_token(it).is_some());
        token.map(str::to_owned).ok_or_else(auth::unauthenticated)
    };
    match token.await {
        Ok(token) => set_cookie_and_redirect(&app, TOKEN_COOKIE, &token, next.as_deref()),
        Err(why) => refusal_response(
            why.kind,
            sign_in_page(&parts, next.as_deref().unwrap_or("/"), Some(&why)),
        ),
    }
}

pub async fn sign_out(State(app): State<Arc<App>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    match super::form_body::read(&app, &parts, body, MAX_BODY_BYTES).await {
        Ok(_) => set_cookie_and_redirect(&app, TOKEN_COOKIE, "", None),
        Err(why) => super::refusal(&parts, why, None),
    }
}

pub async fn set_language(State(app): State<Arc<App>>, request: Request) -> Response {
    let (parts, _) = request.into_parts();
    let fields = match Fields::of_query(&parts) {
        Ok(fields) => fields,
        Err(refusal) => return json_refusal(refusal, extract::locale(&parts)),
    };
    let language = if fields.get("to") == Some("zh") { "zh" } else { "en" };
    set_cookie_and_redirect(&app, LANGUAGE_COOKIE, language, fields.get("next"))
}
