//! Who a request is from. Nothing behind this is reached without a token.

use std::sync::Arc;

use abaci_events::{Digest, Door};
use abaci_messages::Locale;
use abaci_team::Viewer;
use axum::{
    extract::{Request, State},
    http::{Method, header, request::Parts, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    API, App,
    connections::Activity,
    pages,
    reading::{cookie, locale, text},
};
use crate::service::{Caller, FILES, Refusal, RefusalKind, Result};

pub const TOKEN_COOKIE: &str = "abaci_token";

/// Goes with each request that is let in.
#[derive(Clone)]
pub struct Pass {
    pub caller: Caller,
    /// What a form must repeat, if the browser sent the token unasked. No other site can know it.
    pub form_key: Option<String>,
}

pub fn unauthenticated(locale: Locale) -> Refusal {
    Refusal::new(
        RefusalKind::Unauthenticated,
        locale.pick("the token is missing, wrong or revoked", "令牌缺失、错误或已被吊销"),
        locale.pick(
            "ask an operator for one; they run `abaci token USER`",
            "请管理员运行 `abaci token 用户` 为你签发",
        ),
    )
}

fn is_api(parts: &Parts) -> bool {
    parts.uri.path().starts_with(API) || parts.uri.path() == super::metrics::PATH
}

pub async fn admit(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let admitted = async {
        let pass = pass(&app, &parts).await?;
        Ok((app.requests.take_at_once(&pass.caller, 1).await?, pass))
    };
    match admitted.await {
        Ok((_share, pass)) => {
            let _busy = parts.extensions.get().map(Activity::answer_user);
            parts.extensions.insert(pass);
            next.run(Request::from_parts(parts, body)).await
        }
        Err(refusal) => refuse(Request::from_parts(parts, body), refusal),
    }
}

/// As a page or as JSON. The link to a file in a card is opened by a browser.
pub fn refuse(request: Request, refusal: Refusal) -> Response {
    let (parts, _) = request.into_parts();
    match is_api(&parts) && !text(&parts, header::ACCEPT).contains("text/html") {
        true => refusal.into_response(),
        false => pages::refusal(&parts, refusal, None),
    }
}

async fn pass(app: &App, parts: &Parts) -> Result<Pass> {
    let locale = locale(parts);
    if let Some(user) = &app.operator {
        let caller = Caller {
            viewer: Viewer::operator(user.clone()),
            ..Caller::new(user.clone(), Door::Cli, locale)
        };
        return Ok(Pass { caller, form_key: None });
    }
    let given = text(parts, header::AUTHORIZATION).split_once(' ');
    let bearer = given.filter(|it| it.0.eq_ignore_ascii_case("bearer")).map(|it| it.1.trim());
    // The API has no form key, so a cookie only reads it.
    let kept =
        cookie(parts, TOKEN_COOKIE).filter(|_| !is_api(parts) || parts.method == Method::GET);
    let token = bearer.or(kept.as_deref()).ok_or_else(|| unauthenticated(locale))?;
    // Another process may just have issued or revoked it.
    app.service.mirror.refresh().await?;
    let user = app.service.bearer(token).ok_or_else(|| unauthenticated(locale))?;
    if app.rate.check_key(&user).is_err() {
        return Err(Refusal::new(
            RefusalKind::TooFrequent,
            locale.pick("your requests come too fast", "请求过于频繁"),
            locale.pick("wait a second, and send it again", "请稍后重试"),
        ));
    }
    let mut caller = Caller::new(user, if is_api(parts) { Door::Api } else { Door::Page }, locale);
    let host =
        text(parts, header::HOST).parse::<Authority>().ok().map(|host| format!("http://{host}"));
    if let Some(url) = app.url.clone().or(host).filter(|_| is_api(parts)) {
        caller.files = format!("{url}{FILES}").into();
    }
    let form_key =
        bearer.is_none().then(|| Digest::of(format!("form {token}").as_bytes()).to_string());
    Ok(Pass { caller, form_key })
}
