//! Chat services: DingTalk's app robot, and the markup and signatures of DingTalk, Feishu and Slack.

pub mod dingtalk;
pub(crate) mod markup;
pub(crate) mod signing;
