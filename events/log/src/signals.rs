//! Sends and receives the workers' signals. Their NATS subject is outside the stream.

use abaci_events::WorkerSignal;
use futures::{Stream, StreamExt, future::ready};

use crate::Log;

const SUBJECT: &str = "abaci-workers";

impl Log {
    /// A signal that cannot be sent is dropped. Its receivers take the silence for what it is.
    pub async fn signal(&self, signal: &WorkerSignal) {
        let (client, json) = (self.store.context.client(), serde_json::json!(signal).to_string());
        if client.publish(SUBJECT, json.into()).await.is_ok() {
            let _ = client.flush().await;
        }
    }

    /// Every signal from now on, this process's own included. The stream goes on after a
    /// reconnection, and ends only if the connection is closed for good.
    pub async fn signals(&self) -> impl Stream<Item = WorkerSignal> + Unpin + use<> {
        let subscriber = self.store.context.client().subscribe(SUBJECT).await;
        let messages = futures::stream::iter(subscriber).flatten();
        messages.filter_map(|it| ready(serde_json::from_slice(&it.payload).ok()))
    }
}
