//! Side crashes: crashes that a job hits while it is testing something else. They are published
//! when the job ends.

use abaci_events::{Crash, Event, Report, Stage, Trigger};
use abaci_fuzzer::FoundCrash;
use abaci_rules::identity::same_after_reduction;
use abaci_runtime::Result;
use abaci_vm::Script;

use crate::common::{convert, job::Job};

/// If one job sees more distinct defects than this, the kernel's memory is assumed to be corrupted.
const MAX_SIDE_CRASHES: usize = 16;

/// The first crash that a job has seen of each defect.
#[derive(Default)]
pub(crate) struct SideCrashes(Vec<(Report, Crash)>);

impl Job {
    /// Records the crash in a console log, if it is new to this job. `trigger` is called only in
    /// that case.
    pub(crate) fn record_side_crash(
        &self,
        log: &[u8],
        trigger: impl FnOnce() -> Result<Option<Trigger>>,
    ) -> Result<()> {
        let Some(report) = abaci_report::parse(log).map(convert::report) else { return Ok(()) };
        let SideCrashes(known) = &mut *self.side_crashes.borrow_mut();
        if known.len() < MAX_SIDE_CRASHES
            && !known.iter().any(|it| same_after_reduction(&it.0, &report))
        {
            // When a reproducer gives a different crash, that is part of the result of reproducing,
            // so the crash is not incidental.
            let is_incidental = self.stage != Stage::Reproduce;
            known.push((report, Crash { is_incidental, ..Crash::new(self.put(log)?, trigger()?) }));
        }
        Ok(())
    }

    pub(crate) fn record_script_crash(&self, scripts: &[Script], log: &[u8]) -> Result<()> {
        self.record_side_crash(log, || {
            Ok(Some(Trigger::Programs { programs: self.write(&scripts)? }))
        })
    }

    pub(crate) fn record_fuzzer_crash(&self, found: &FoundCrash) -> Result<()> {
        self.record_script_crash(&found.programs, &found.log)
    }

    pub(crate) fn publish_side_crashes(&mut self) -> Result<()> {
        let SideCrashes(side_crashes) = self.side_crashes.take();
        side_crashes
            .into_iter()
            .try_for_each(|(_, crash)| self.publish(&Event::CrashObserved { crash }))
    }
}
