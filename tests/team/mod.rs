//! `abaci serve` as a team uses it. DingTalk, Slack, Feishu and the webhooks' receivers are stand-ins.

mod browser;
mod chat;
mod commands;
mod dingtalk;
mod limits;
mod permissions;
mod real_story;
pub mod server;
mod subscribers;
