//! The `[worker]` table of the settings.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerSettings {
    /// The architectures whose kernels this worker builds and runs. If empty, all of them.
    pub architectures: Vec<abaci_events::Arch>,
    /// How many jobs of each stage this worker does at once.
    pub slots: Option<usize>,
    pub lease_secs: u64,
    pub job_limit_secs: u64,
    pub drain_secs: u64,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self {
            architectures: Vec::new(),
            slots: None,
            lease_secs: 15,
            job_limit_secs: 4 * 3600,
            drain_secs: 20,
        }
    }
}
