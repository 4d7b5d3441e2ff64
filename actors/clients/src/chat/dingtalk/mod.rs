//! DingTalk's app robot: the messages that it is sent, and its two ways of sending.

pub mod inbound;
mod sending;
mod stream;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use abaci_events::{Channel, StaffId, UserId};
use reqwest::{Client, Url};
use secrecy::SecretString;
use serde::Deserialize;

use crate::{Error, Result, delivery::PATIENCE, http};
pub use inbound::{Inbound, LARGEST_MESSAGE};
pub(crate) use sending::post;

/// Passing 20 messages a minute blocks a robot for 10 minutes, so this leaves room for the clocks.
pub const WINDOWS: &[(usize, i64)] = &[(18, 61_000)];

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
    /// The app's key. With none there is no robot.
    pub client_id: Option<String>,
    pub secret_variable: String,
    pub mode: RobotMode,
    /// The app's key, unless DingTalk shows another.
    pub robot_code: Option<String>,
    pub api_url: String,
    /// A message's reply URL is used only if it is here.
    pub reply_url: String,
    /// Anybody else's user id is their staff id.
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
    memory: Mutex<Memory>,
}

/// Secrets that are worth little after a restart, and so stay out of the log. Each has the time at
/// which it expires, in milliseconds since 1970.
#[derive(Default)]
struct Memory {
    reply_urls: BTreeMap<Channel, (Url, i64)>,
    /// The chats whose reply URL failed when it was last tried.
    doubted: BTreeSet<Channel>,
    access_token: Option<(SecretString, i64)>,
}

impl Robot {
    pub fn new(settings: RobotSettings) -> Result<Option<Self>> {
        let Some(key) = settings.client_id.clone() else { return Ok(None) };
        if !http::is_url(&settings.api_url) || !http::is_url(&settings.reply_url) {
            let cause = "DingTalk's api_url or reply_url is not an HTTP URL";
            return Err(Error::new(cause, "write it as https://HOST"));
        }
        let secret = http::secret(&settings.secret_variable, "the DingTalk robot")?;
        Ok(Some(Self {
            settings,
            key,
            secret,
            client: http::client(PATIENCE)?,
            memory: Mutex::default(),
        }))
    }

    pub fn mode(&self) -> RobotMode {
        self.settings.mode
    }

    fn api(&self, path: &str) -> reqwest::RequestBuilder {
        self.client.post(format!("{}/v1.0/{path}", self.settings.api_url.trim_end_matches('/')))
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
