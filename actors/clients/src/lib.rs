//! Clients for remote services: language models, forges, chats and webhooks.

pub mod chat;
pub mod delivery;
mod error;
mod forge;
pub mod http;
mod llm;
mod webhook;

pub use chat::dingtalk::{
    Robot, RobotMode, RobotSettings,
    inbound::{Inbound, LARGEST_MESSAGE},
};
pub use delivery::{Mishap, Sent};
pub use error::{Error, Result};
pub use forge::{Api, ForgeSettings, PATIENCE, Wanted};
pub use llm::{
    BYTES_PER_TOKEN, Journal, Model, ModelSettings, NoAnswer, Prompt, Transcript, Unlogged,
};
pub use webhook::{IssuedCard, Load, Target, TargetKind, TargetSettings};
