//! Crashes that a job meets while it is after something else. They are filed when the job ends.

use abaci_events::{Crash, Event, Report, Stage, Trigger};
use abaci_fuzzer::Found;
use abaci_rules::identity::same_after_reduction;
use abaci_runtime::Result;
use abaci_vm::Script;

use crate::common::{convert, job::Job};

/// A kernel that shows one job more defects than this has had its memory corrupted.
const MOST_STRAYS: usize = 16;

/// The first crash of each defect.
#[derive(Default)]
pub(crate) struct Strays(Vec<(Report, Crash)>);

impl Job {
    /// `trigger` is asked for only if the log has a crash that is new to this job.
    pub(crate) fn note_stray(
        &self,
        log: &[u8],
        trigger: impl FnOnce() -> Result<Option<Trigger>>,
    ) -> Result<()> {
        let Some(report) = abaci_report::parse(log).map(convert::report) else { return Ok(()) };
        let Strays(known) = &mut *self.strays.borrow_mut();
        if known.len() < MOST_STRAYS && !known.iter().any(|it| same_after_reduction(&it.0, &report))
        {
            // What a reproducer does instead is a part of the answer about that reproducer.
            let is_incidental = self.stage != Stage::Reproduce;
            known.push((report, Crash { is_incidental, ..Crash::new(self.put(log)?, trigger()?) }));
        }
        Ok(())
    }

    pub(crate) fn note_stray_after(&self, scripts: &[Script], log: &[u8]) -> Result<()> {
        self.note_stray(log, || Ok(Some(Trigger::Programs { programs: self.write(&scripts)? })))
    }

    pub(crate) fn note_found(&self, found: &Found) -> Result<()> {
        self.note_stray_after(&found.programs, &found.log)
    }

    pub(crate) fn publish_strays(&mut self) -> Result<()> {
        let Strays(strays) = self.strays.take();
        strays.into_iter().try_for_each(|(_, crash)| self.publish(&Event::CrashObserved { crash }))
    }
}
