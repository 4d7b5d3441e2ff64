//! Tests of `abaci serve` as a team uses it. DingTalk, Slack, Feishu and the webhook receivers are
//! mocks.

mod accounts;
pub mod chat;
mod chinese;
mod commands;
mod intake;
mod limits;
pub mod pages;
mod permissions;
mod proxy;
mod revisions;
pub mod subscribers;
