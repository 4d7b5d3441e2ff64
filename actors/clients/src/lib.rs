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
    inbound::{Inbound, MAX_MESSAGE_BYTES},
};
pub use delivery::{DeliveryError, DeliveryResult};
pub use error::{Error, Result};
pub use forge::{FORGE_TIMEOUT, ForgeApi, ForgeError, ForgeSettings, NewPullRequest};
pub use llm::{
    BYTES_PER_TOKEN, DEFAULT_CONTEXT_TOKENS, Journal, MemoryJournal, Message, Model, ModelSettings,
    NoAnswer, Prompt, Role, ToolCall, ToolDefinition, Transcript,
};
pub use webhook::{IssuedCard, Payload, Target, TargetKind, TargetSettings};
