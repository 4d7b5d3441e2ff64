//! DingTalk's HTTP callback. It is authenticated by DingTalk's signature instead of a token.

use std::sync::Arc;

use abaci_clients::{MAX_MESSAGE_BYTES, RobotMode};
use abaci_messages::message;
use axum::{
    Json,
    body::Body,
    extract::{Request, State},
    http::{HeaderName, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::json;

use super::{App, extract, json_refusal};
use crate::service::{Refusal, RefusalKind, Result};

pub const PATH: &str = "/dingtalk";

pub async fn receive(State(app): State<Arc<App>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    match store(&app, &parts, body).await {
        Ok(()) => Json(json!({})).into_response(),
        Err(refusal) => json_refusal(refusal, extract::locale(&parts)),
    }
}

async fn store(app: &App, parts: &Parts, body: Body) -> Result<()> {
    let unsigned = |cause| {
        Refusal::new(RefusalKind::Unauthenticated, cause, message!(chat_unsigned_callback_cure))
    };
    let chat = app.chat.as_ref().filter(|it| it.robot.mode() == RobotMode::Callback);
    let chat = chat.ok_or_else(|| unsigned(message!(chat_no_callbacks)))?;
    let [timestamp, sign] =
        ["timestamp", "sign"].map(|it| extract::header_text(parts, HeaderName::from_static(it)));
    chat.robot.check_callback(timestamp, sign).map_err(unsigned)?;
    let inbound =
        chat.robot.read(&extract::body(parts, body, MAX_MESSAGE_BYTES).await?).map_err(|why| {
            Refusal::new(
                RefusalKind::Malformed,
                message!(
                    chat_bad_callback,
                    reason = why.map_verbatim(&|it| it.chars().take(400).collect())
                ),
                message!(chat_bad_callback_cure),
            )
        })?;
    chat.store(inbound).await
}
