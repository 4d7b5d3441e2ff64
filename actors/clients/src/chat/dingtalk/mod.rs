//! DingTalk's app robot, which receives chat messages and sends replies and notifications.

pub mod inbound;
mod sending;
mod stream;

use abaci_messages::message;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use abaci_events::{Channel, StaffId, UserId};
use reqwest::{Client, Url};
use secrecy::SecretString;
use serde::Deserialize;

use crate::{Error, Result, delivery::REQUEST_TIMEOUT, http};
pub use inbound::{Inbound, MAX_MESSAGE_BYTES};
pub(crate) use sending::post;

/// DingTalk blocks a robot for 10 minutes if it exceeds 20 messages a minute. This limit, 18
/// requests in 61 seconds, leaves a margin for clock differences.
pub const RATE_LIMITS: &[(usize, i64)] = &[(18, 61_000)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RobotMode {
    #[default]
    Stream,
    Callback,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RobotSettings {
    /// The app's key. If it is not set, the robot is disabled.
    pub client_id: Option<String>,
    pub secret_variable: String,
    pub mode: RobotMode,
    /// The robot's code, if DingTalk shows one that differs from the app's key.
    pub robot_code: Option<String>,
    pub api_url: String,
    /// A message's reply URL is used only if it has the same origin as this URL.
    pub reply_url: String,
    /// Maps staff ids to user ids. Anybody who is not listed has their staff id as user id.
    pub users: BTreeMap<StaffId, UserId>,
}

impl Default for RobotSettings {
    fn default() -> Self {
        Self {
            client_id: None,
            secret_variable: "ABACI_DINGTALK_SECRET".into(),
            mode: RobotMode::default(),
            robot_code: None,
            api_url: "https://api.dingtalk.com".into(),
            reply_url: "https://oapi.dingtalk.com".into(),
            users: BTreeMap::new(),
        }
    }
}

pub struct Robot {
    settings: RobotSettings,
    key: String,
    secret: SecretString,
    client: Client,
    credentials: Mutex<Credentials>,
}

/// Short-lived secrets, which are kept in memory and never written to the log. Each has its expiry
/// time in Unix milliseconds.
#[derive(Default)]
struct Credentials {
    reply_urls: BTreeMap<Channel, (Url, i64)>,
    /// The chats whose reply URL failed when it was last tried.
    failed_once: BTreeSet<Channel>,
    access_token: Option<(SecretString, i64)>,
}

impl Robot {
    pub fn new(settings: RobotSettings) -> Result<Option<Self>> {
        let Some(key) = settings.client_id.clone() else { return Ok(None) };
        if !http::is_url(&settings.api_url) || !http::is_url(&settings.reply_url) {
            let cause = message!(delivery_dingtalk_bad_url);
            return Err(Error::new(cause, message!(delivery_dingtalk_bad_url_cure)));
        }
        let secret = http::secret(&settings.secret_variable, &message!(delivery_dingtalk_robot))?;
        Ok(Some(Self {
            settings,
            key,
            secret,
            client: http::client(REQUEST_TIMEOUT)?,
            credentials: Mutex::default(),
        }))
    }

    pub fn mode(&self) -> RobotMode {
        self.settings.mode
    }

    fn api(&self, path: &str) -> reqwest::RequestBuilder {
        self.client.post(format!("{}/v1.0/{path}", self.settings.api_url.trim_end_matches('/')))
    }

    fn credentials(&self) -> MutexGuard<'_, Credentials> {
        self.credentials.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
