//! Stream mode: a WebSocket that the robot opens, and over which DingTalk pushes its messages.

use std::{convert::Infallible, time::Duration};

use futures::{SinkExt, StreamExt};
use reqwest::{StatusCode, Upgraded, Url, header};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};

use super::{Inbound, MAX_MESSAGE_BYTES, Robot, sending};
use crate::{
    delivery::{self, DeliveryError},
    http,
};

const MESSAGES_TOPIC: &str = "/v1.0/im/bot/messages/get";
/// After this much silence the socket is pinged. After the same time again, it is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

type Socket = WebSocketStream<Upgraded>;

#[derive(Deserialize)]
struct Ticket {
    endpoint: String,
    ticket: String,
}

#[derive(Deserialize)]
struct Frame {
    #[serde(rename = "type")]
    kind: String,
    headers: Headers,
    /// The payload: JSON that is encoded as a string.
    #[serde(default)]
    data: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Headers {
    topic: String,
    message_id: Option<String>,
}

impl Robot {
    /// Passes each message to `take`, and acknowledges it if `take` returns that it was stored.
    /// Reconnects whenever the connection fails, and passes the reason to `warn`.
    pub async fn listen(
        &self,
        take: impl AsyncFn(Inbound) -> bool,
        warn: impl Fn(&str),
    ) -> Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            let start = Instant::now();
            let ended = match self.connect().await {
                Ok(socket) => self.handle_frames(socket, &take).await,
                Err(why) => Err(why),
            };
            if start.elapsed() > MAX_PAUSE {
                pause = FIRST_PAUSE;
            }
            match ended {
                // DingTalk routinely asks for a reconnect. The pause prevents a tight loop.
                Ok(()) => sleep(FIRST_PAUSE.saturating_sub(start.elapsed())).await,
                Err(why) => {
                    warn(&format!(
                        "DingTalk's stream is down, and is tried again in {} s: {why}",
                        pause.as_secs()
                    ));
                    sleep(pause).await;
                    pause = MAX_PAUSE.min(pause * 2);
                }
            }
        }
    }

    async fn connect(&self) -> Result<Socket, String> {
        let body = json!({
            "clientId": self.key,
            "clientSecret": self.secret.expose_secret(),
            "subscriptions": [{"type": "CALLBACK", "topic": MESSAGES_TOPIC}],
            "ua": concat!("abaci/", env!("CARGO_PKG_VERSION")),
        });
        let answer = match delivery::send(self.api("gateway/connections/open").json(&body)).await {
            Ok(answer) => answer,
            Err(DeliveryError::Temporary(why, _) | DeliveryError::Permanent(why)) => {
                return Err(why.to_string());
            }
            Err(DeliveryError::Gone) => return Err("its gateway is gone".into()),
        };
        let Ticket { endpoint, ticket } = answer.json().map_err(|_| {
            let (status, code) = (answer.status, sending::code(&answer));
            format!("it gave no ticket ({status} {code}); check the app's key and secret")
        })?;
        let url =
            Url::parse_with_params(&endpoint, [("ticket", ticket)]).map_err(|it| it.to_string())?;
        let host = url.host_str().unwrap_or_default().to_owned();
        let opened = self.open_socket(url).await;
        opened.map_err(|why| format!("no WebSocket could be opened to {host}: {why}"))
    }

    /// The HTTP client does the handshake, so that the WebSocket uses the same proxy as every other
    /// request.
    async fn open_socket(&self, mut url: Url) -> Result<Socket, String> {
        // An error would quote the URL, and with it the ticket.
        let failed = |error: reqwest::Error| http::root_cause(&error.without_url());
        let (scheme, key) = (url.scheme().replacen("ws", "http", 1), generate_key());
        url.set_scheme(&scheme).map_err(|()| "its address is not that of a WebSocket")?;
        let request = self
            .client
            .get(url)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, &key);
        let response = request.send().await.map_err(failed)?;
        let accept = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
        let is_accepted = accept.is_some_and(|it| *it == derive_accept_key(key.as_bytes()));
        if response.status() != StatusCode::SWITCHING_PROTOCOLS || !is_accepted {
            return Err(format!("it answered {}", response.status()));
        }
        let config = WebSocketConfig::default().max_message_size(Some(4 * MAX_MESSAGE_BYTES));
        let upgraded = response.upgrade().await.map_err(failed)?;
        Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await)
    }

    /// Handles frames until the connection fails. Returns `Ok` if DingTalk asks for a new
    /// connection.
    async fn handle_frames(
        &self,
        mut socket: Socket,
        take: &impl AsyncFn(Inbound) -> bool,
    ) -> Result<(), String> {
        let mut is_pinged = false;
        loop {
            let message = match timeout(IDLE_TIMEOUT, socket.next()).await {
                Ok(Some(message)) => message.map_err(|error| error.to_string())?,
                Ok(None) => return Err("it closed the connection".into()),
                Err(_) if is_pinged => return Err("it stopped answering".into()),
                Err(_) => {
                    is_pinged = true;
                    socket
                        .send(Message::Ping(Vec::new().into()))
                        .await
                        .map_err(|it| it.to_string())?;
                    continue;
                }
            };
            is_pinged = false;
            let Ok(Frame { kind, headers, data }) = serde_json::from_slice(&message.into_data())
            else {
                continue;
            };
            let (code, data) = match (kind.as_str(), headers.topic.as_str()) {
                ("SYSTEM", "disconnect") => return Ok(()),
                ("SYSTEM", "ping") => (200, data),
                ("CALLBACK", MESSAGES_TOPIC) => {
                    // Acknowledge a message that cannot be parsed, since redelivery would not help.
                    let is_settled = match self.read(data.as_bytes()) {
                        Ok(inbound) => take(inbound).await,
                        Err(_) => true,
                    };
                    (
                        if is_settled { 200 } else { 500 },
                        json!({"response": Value::Null}).to_string(),
                    )
                }
                _ => (404, "{}".into()),
            };
            let headers =
                json!({"messageId": headers.message_id, "contentType": "application/json"});
            let message = if code == 200 { "OK" } else { "not taken" };
            let ack = json!({"code": code, "message": message, "headers": headers, "data": data});
            socket.send(Message::text(ack.to_string())).await.map_err(|error| error.to_string())?;
        }
    }
}
