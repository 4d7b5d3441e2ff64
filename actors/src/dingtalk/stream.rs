//! Stream mode: a WebSocket that the robot opens, and over which DingTalk pushes its messages.

use std::{convert::Infallible, time::Duration};

use futures::{SinkExt, StreamExt};
use reqwest::Url;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use super::{Inbound, LARGEST_MESSAGE, Robot, sending};
use crate::courier::exchange::{self, Mishap, PATIENCE};

const MESSAGES: &str = "/v1.0/im/bot/messages/get";
/// After this much silence the socket is pinged, and after as much again it is given up.
const SILENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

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
    /// JSON, in a string.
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
    /// Hands each message to `take`, and acknowledges it if that says that it is stored. It connects
    /// again whenever it must, and tells `warn` why.
    pub async fn listen(
        &self,
        take: impl AsyncFn(Inbound) -> bool,
        warn: impl Fn(&str),
    ) -> Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            let start = Instant::now();
            let ended = match self.connect().await {
                Ok(socket) => self.converse(socket, &take).await,
                Err(why) => Err(why),
            };
            if start.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            match ended {
                // Being told to reconnect is routine, but not many times a second.
                Ok(()) => sleep(FIRST_PAUSE.saturating_sub(start.elapsed())).await,
                Err(why) => {
                    warn(&format!(
                        "DingTalk's stream is down, and is tried again in {} s: {why}",
                        pause.as_secs()
                    ));
                    sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
        }
    }

    async fn connect(&self) -> Result<Socket, String> {
        let body = json!({
            "clientId": self.key,
            "clientSecret": self.secret.expose_secret(),
            "subscriptions": [{"type": "CALLBACK", "topic": MESSAGES}],
            "ua": concat!("abaci/", env!("CARGO_PKG_VERSION")),
        });
        let answer = match exchange::send(self.api("gateway/connections/open").json(&body)).await {
            Ok(answer) => answer,
            Err(Mishap::Passing(why, _) | Mishap::Lasting(why)) => return Err(why),
            Err(Mishap::Gone) => return Err("its gateway is gone".into()),
        };
        let Ticket { endpoint, ticket } = answer.json().map_err(|_| {
            let (status, code) = (answer.status, sending::code(&answer));
            format!("it gave no ticket ({status} {code}); check the app's key and secret")
        })?;
        let url =
            Url::parse_with_params(&endpoint, [("ticket", ticket)]).map_err(|it| it.to_string())?;
        let config = WebSocketConfig::default().max_message_size(Some(4 * LARGEST_MESSAGE));
        let connecting =
            tokio_tungstenite::connect_async_with_config(url.as_str(), Some(config), true);
        match timeout(PATIENCE, connecting).await {
            Ok(Ok((socket, _))) => Ok(socket),
            // The error may quote the URL, and with it the ticket.
            _ => Err(format!(
                "no WebSocket could be opened to {}",
                url.host_str().unwrap_or_default()
            )),
        }
    }

    /// Ends without an error if DingTalk asks for a new connection.
    async fn converse(
        &self,
        mut socket: Socket,
        take: &impl AsyncFn(Inbound) -> bool,
    ) -> Result<(), String> {
        let mut is_pinged = false;
        loop {
            let message = match timeout(SILENCE, socket.next()).await {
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
                ("CALLBACK", MESSAGES) => {
                    // One that cannot be read would be no better the next time.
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
