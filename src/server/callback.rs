//! DingTalk's HTTP callback, whose signature stands in for a token.

use std::sync::Arc;

use abaci_clients::{LARGEST_MESSAGE, RobotMode};
use axum::{
    Json,
    extract::{Request, State},
    http::HeaderName,
};
use serde_json::{Value, json};

use super::{App, reading};
use crate::service::{Refusal, RefusalKind, Result};

pub const PATH: &str = "/dingtalk";

pub async fn take(State(app): State<Arc<App>>, request: Request) -> Result<Json<Value>> {
    let (parts, body) = request.into_parts();
    let unsigned = |cause| {
        Refusal::new(
            RefusalKind::Unauthenticated,
            cause,
            "check the robot's mode, its secret and the clock",
        )
    };
    let chat = app.chat.as_ref().filter(|it| it.robot.mode() == RobotMode::Callback);
    let chat = chat.ok_or_else(|| unsigned("this server takes no callbacks"))?;
    let [timestamp, sign] =
        ["timestamp", "sign"].map(|it| reading::text(&parts, HeaderName::from_static(it)));
    chat.robot.check_callback(timestamp, sign).map_err(unsigned)?;
    let inbound =
        chat.robot.read(&reading::body(&parts, body, LARGEST_MESSAGE).await?).map_err(|why| {
            Refusal::new(
                RefusalKind::Malformed,
                format!("the message cannot be read: {why:.400}"),
                "send it as DingTalk does",
            )
        })?;
    chat.store(inbound).await?;
    Ok(Json(json!({})))
}
