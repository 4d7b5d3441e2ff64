//! Listens to the workers' heartbeats, and keeps the roster up to date.

use abaci_events::WorkerSignal;
use abaci_log::Log;
use abaci_team::Roster;
use futures::StreamExt;
use tokio::sync::watch;

pub struct WorkerWatch {
    roster: watch::Receiver<Roster>,
    is_settled: watch::Receiver<bool>,
}

impl WorkerWatch {
    /// Begins with a roll call, so that it need not wait for each worker's next heartbeat.
    pub fn start(log: Log) -> Self {
        let ((roster, receiver), (settled, is_settled)) =
            (watch::channel(Roster::default()), watch::channel(false));
        tokio::spawn(async move {
            let signals = log.signals().await;
            let listen = signals.for_each(async |signal| roster.send_modify(|it| it.hear(signal)));
            let call = async {
                log.signal(&WorkerSignal::RollCall).await;
                tokio::time::sleep(Roster::ANSWER_TIME).await;
                roster.send_modify(Roster::settle);
                settled.send_replace(true);
                roster.closed().await;
            };
            tokio::select! {
                biased;
                () = listen => {}
                () = call => {}
            }
        });
        Self { roster: receiver, is_settled }
    }

    /// Waits until the workers have had time to answer the roll call.
    pub async fn settled(&self) {
        let _ = self.is_settled.clone().wait_for(|it| *it).await;
    }

    /// Never hold the result across an `await`.
    pub fn roster(&self) -> watch::Ref<'_, Roster> {
        self.roster.borrow()
    }
}
