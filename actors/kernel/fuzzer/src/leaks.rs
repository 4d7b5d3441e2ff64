//! Scans a guest for leaks from time to time, if leaks count as crashes in it.

use std::time::Duration;

use abaci_process::Result;
use abaci_vm::{Guest, GuestFailure};

use crate::{FoundCrash, Fuzzer, execution::MAX_HISTORY};

/// A scan takes several seconds, mostly to wait until the objects are old enough for kmemleak.
pub(super) const SCAN_PERIOD: Duration = Duration::from_secs(25);

impl Fuzzer<'_> {
    /// Scans for leaks, queues their reports, and restores the guest.
    pub(super) fn scan_for_leaks(&mut self, guest: &mut Guest) -> Result<()> {
        let scanned = guest.leak_reports()?;
        let history = self.history.restore(guest)?;
        let ending_before = |later: usize| {
            let end = history.len().saturating_sub(later);
            history[end.saturating_sub(MAX_HISTORY)..end].to_vec()
        };
        let earlier = self.unreported.len();
        match scanned {
            Ok(leaks) => self.unreported.extend(leaks.into_iter().map(|leak| FoundCrash {
                log: leak.log,
                programs: ending_before(leak.later_scripts.unwrap_or(0)),
            })),
            Err(GuestFailure::Crashed { log, .. }) => {
                self.unreported.push(FoundCrash { log, programs: ending_before(0) });
            }
            Err(GuestFailure::Hung { .. }) => self.counts.hangs += 1,
        }
        self.counts.crashes += (self.unreported.len() - earlier) as u64;
        Ok(())
    }
}
