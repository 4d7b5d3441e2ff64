//! An example subscriber that reads NATS directly, and prints each new bug and proposed patch. It
//! uses a durable consumer, so after a restart it continues where it stopped and misses no event.
//!
//! cargo run --example subscriber -- nats://127.0.0.1:4222

use async_nats::jetstream::{self, consumer::pull};
use futures::TryStreamExt;
use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), async_nats::Error> {
    let url = std::env::args().nth(1).ok_or("give the URL of the NATS server")?;
    let stream = jetstream::new(async_nats::connect(url).await?).get_stream("ABACI").await?;
    let config = pull::Config {
        durable_name: Some("example".into()),
        filter_subject: "abaci.bug.*".into(),
        ..Default::default()
    };
    let mut messages = stream.get_or_create_consumer("example", config).await?.messages().await?;
    while let Some(message) = messages.try_next().await? {
        let event: Value = serde_json::from_slice(&message.payload)?;
        let data = &event["data"];
        match event["type"].as_str() {
            Some("abaci.bug.opened") => {
                println!("new {}: {}", data["bug"], data["report"]["title"])
            }
            Some("abaci.patch.proposed") => {
                println!("{} for {}", data["patch"]["kind"], data["bug"])
            }
            _ => {}
        }
        message.double_ack().await?;
    }
    Ok(())
}
