//! What a browser keeps: its token and its language.

use cookie::{Cookie, SameSite, time::Duration};
use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderName, header::SET_COOKIE, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use minijinja::context;

use super::templates;
use crate::{
    server::{
        App,
        gate::{self, TOKEN_COOKIE},
        reading::{self, Fields, LANGUAGE_COOKIE, LARGEST_BODY},
        refused,
    },
    service::{Refusal, RefusalKind, Result},
};

const KEPT_SECS: u32 = 30 * 24 * 3600;

pub fn page(parts: &Parts, next: &str, refusal: Option<&Refusal>) -> Response {
    templates::render(parts, "sign_in.html", context! { next, refusal })
}

/// Sets a cookie, and goes on to a page of this server and of no other.
fn setting(app: &App, name: &str, value: &str, next: Option<&str>) -> Response {
    let is_here = |it: &&str| {
        it.starts_with('/')
            && !it.starts_with("//")
            && it.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    let cookie = Cookie::build((name, value))
        .path("/")
        .max_age(Duration::seconds(if value.is_empty() { 0 } else { KEPT_SECS.into() }))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(app.url.as_ref().is_some_and(|url| url.starts_with("https:")))
        .to_string();
    ([(SET_COOKIE, cookie)], Redirect::to(next.filter(is_here).unwrap_or("/"))).into_response()
}

pub async fn form(request: Request) -> Response {
    refused(RefusalKind::Unauthenticated, page(&request.into_parts().0, "/", None))
}

pub async fn sign_in(State(app): State<Arc<App>>, request: Request) -> Response {
    let ((parts, body), mut next) = (request.into_parts(), None);
    let token = async {
        let mut fields = Fields::of_form(&reading::body(&parts, body, LARGEST_BODY).await?)?;
        next = fields.take("next");
        app.service.mirror.refresh().await?;
        // Another site must not sign a browser in as someone else.
        let is_foreign =
            reading::text(&parts, HeaderName::from_static("sec-fetch-site")).ends_with("-site");
        let token = fields
            .get("token")
            .map(str::trim)
            .filter(|it| !is_foreign && app.service.bearer(it).is_some());
        token.map(str::to_owned).ok_or_else(|| gate::unauthenticated(reading::locale(&parts)))
    };
    match token.await {
        Ok(token) => setting(&app, TOKEN_COOKIE, &token, next.as_deref()),
        Err(why) => refused(why.ground, page(&parts, next.as_deref().unwrap_or("/"), Some(&why))),
    }
}

pub async fn sign_out(State(app): State<Arc<App>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    match super::fields(&parts, body).await {
        Ok(_) => setting(&app, TOKEN_COOKIE, "", None),
        Err(why) => super::refusal(&parts, why, None),
    }
}

pub async fn language(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let fields = Fields::of_query(&request.into_parts().0)?;
    let language = if fields.get("to") == Some("zh") { "zh" } else { "en" };
    Ok(setting(&app, LANGUAGE_COOKIE, language, fields.get("next")))
}
