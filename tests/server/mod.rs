//! `abaci serve` as a team uses it. DingTalk, Slack, Feishu and the webhooks' receivers are stand-ins.

mod accounts;
pub mod chat;
mod commands;
mod intake;
mod limits;
mod permissions;
mod proxy;
pub mod subscribers;
