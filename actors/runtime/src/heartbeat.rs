//! Tells the servers that this worker is alive, and which actors it runs.

use abaci_events::{ActorName, Heartbeat, WorkerSignal};
use futures::StreamExt;

use crate::context::{ActorContext, RETRY_PAUSE};

/// Sends heartbeats until the process stops, and then says that it has stopped.
pub(crate) async fn run(context: ActorContext, actors: Vec<ActorName>) {
    let (log, worker) = (&context.log, context.identity.name.clone());
    let alive = WorkerSignal::Alive(Heartbeat {
        worker: worker.clone(),
        actors,
        architectures: context.identity.settings.architectures.clone(),
        only: context.only,
    });
    let beat = async {
        let signals = log.signals().await.chain(futures::stream::pending());
        let mut roll_calls = signals.filter(|it| std::future::ready(*it == WorkerSignal::RollCall));
        loop {
            log.signal(&alive).await;
            let _ = tokio::time::timeout(Heartbeat::PERIOD, roll_calls.next()).await;
        }
    };
    tokio::select! {
        () = beat => {}
        () = context.stopped() => {}
    }
    let _ = tokio::time::timeout(RETRY_PAUSE, log.signal(&WorkerSignal::Stopped { worker })).await;
}
