//! `abaci serve` as a team uses it. DingTalk, Slack, Feishu and the webhooks' receivers are stand-ins.

mod accounts;
mod browser;
mod chat;
mod commands;
mod dingtalk;
mod intake;
mod limits;
mod permissions;
mod proxy;
mod real_story;
pub mod server;
pub mod subscribers;
