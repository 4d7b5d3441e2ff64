//! What workers say about themselves. These signals are not events: they go beside the log, nothing
//! stores them, and no decision depends on them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ActorName, Arch, TaskId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "signal", rename_all = "snake_case")]
pub enum WorkerSignal {
    /// Asks every worker for a heartbeat now.
    RollCall,
    Alive(Heartbeat),
    Stopped {
        worker: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The worker's host name and process id.
    pub worker: String,
    pub actors: Vec<ActorName>,
    /// The architectures whose kernels it builds and runs. If empty, all of them.
    pub architectures: Vec<Arch>,
    /// The only task that it serves, if it is a command and not a server.
    pub only: Option<TaskId>,
}

impl Heartbeat {
    pub const PERIOD: Duration = Duration::from_secs(3);
    /// A worker that has been silent for this long is taken to be gone.
    pub const MAX_SILENCE: Duration = Duration::from_secs(15);
}
