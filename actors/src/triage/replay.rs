//! Runs the built-in engine's programs again, to see whether they give a crash.

use std::time::{Duration, Instant};

use abaci_events::{
    Kernel, Report,
    job::{TriedOnBase, TryOnBase},
};
use abaci_messages::message;
use abaci_rules::identity::same_on_base;
use abaci_runtime::Result;
use abaci_vm::{Guest, GuestFailure, Script};

use crate::common::{
    convert,
    guests::{BootImage, Booted, run_scripts},
    job::Job,
    trial::CPUS_FOR_RACES,
};

/// How long to wait for a crash after the programs end. The second, longer try gives a timer or a
/// workqueue time to run.
const LATE_CRASH_WAITS: [Duration; 2] = [Duration::ZERO, Duration::from_secs(1)];
/// How many times a racing program is repeated in one try.
const RACE_REPEATS: usize = 300;
const RACE_REPEATS_WITH_MOUNT: usize = 10;
/// No further try starts on the base of a series after this time. A reproducer will settle it, but
/// that takes minutes, so the whole history should usually get its turn.
const TIME_ON_BASE: Duration = Duration::from_secs(90);

pub(super) struct Replayer {
    guest: Guest,
    _image: BootImage,
}

fn races(scripts: &[Script]) -> bool {
    scripts.last().is_some_and(|it| it.calls.iter().any(|it| it.properties.races))
}

impl Replayer {
    /// Boots a guest for `history`, the programs that ran before the crash of `report`.
    pub(super) fn boot(
        job: &Job,
        kernel: &Kernel,
        history: &[Script],
        report: &Report,
    ) -> Result<Booted<Self>> {
        // A second emulated CPU only slows down single-threaded programs.
        let image = BootImage::of(job, kernel, Vec::new())?;
        let mut guest = match image.boot(job, if races(history) { CPUS_FOR_RACES } else { 1 })? {
            Ok(guest) => guest,
            Err(unusable) => return Ok(Err(unusable)),
        };
        history.last().map_or(Ok(()), |script| guest.prepare_world(&script.world))?;
        guest.expects_hang = abaci_report::is_hang(&report.kind);
        guest.expected_leak = Some(report.title.clone());
        Ok(Ok(Self { guest, _image: image }))
    }

    /// The waits for a late crash that are worth trying. A scan for leaks waits by itself, so a
    /// longer wait would only repeat the first try.
    pub(super) fn waits(&self) -> &'static [Duration] {
        if self.guest.reports_leaks() { &LATE_CRASH_WAITS[..1] } else { &LATE_CRASH_WAITS }
    }

    pub(super) fn run(
        &mut self,
        scripts: &[Script],
        wait: Duration,
    ) -> Result<Option<GuestFailure>> {
        let repeats = match races(scripts) {
            true if scripts.iter().any(|it| it.mounts() > 0) => RACE_REPEATS_WITH_MOUNT,
            true => RACE_REPEATS,
            // A stale pointer on a stack hides the most recently leaked object.
            false => self.guest.reports_leaks().into(),
        };
        let again = std::iter::repeat_n(&scripts[scripts.len().saturating_sub(1)..], repeats);
        run_scripts(&mut self.guest, scripts.iter().chain(again.flatten()), wait)
    }
}

/// Other crashes of the base are not recorded, since the kernel under test has not given them.
pub(super) fn try_on_base(job: &Job, work: &TryOnBase) -> Result<TriedOnBase> {
    let history: Vec<Script> = job.read(&work.programs, message!(job_artifact_crash_programs))?;
    let Ok(mut replayer) = Replayer::boot(job, &work.kernel, &history, &work.report)? else {
        return Ok(TriedOnBase { log: None });
    };
    let (start, wait) = (Instant::now(), replayer.waits().last().copied().unwrap_or_default());
    // With the short timeout, one slow program would end the try before the later ones have run.
    let is_hang = std::mem::take(&mut replayer.guest.expects_hang);
    // The programs that a crash needs are mostly among the last.
    for count in [1, 8, 64, usize::MAX] {
        let mut failure = replayer.run(&history[history.len().saturating_sub(count)..], wait)?;
        // A guest that is only slow must not excuse a new lockup, so the kernel's own report is awaited.
        if is_hang && matches!(failure, Some(GuestFailure::Hung { .. })) {
            failure = replayer.guest.diagnose()?;
        }
        if let Some(GuestFailure::Crashed { report, log, .. }) = failure
            && same_on_base(&convert::report(*report), &work.report)
        {
            return Ok(TriedOnBase { log: Some(job.put(log)?) });
        } else if count >= history.len() || start.elapsed() > TIME_ON_BASE {
            break;
        }
    }
    Ok(TriedOnBase { log: None })
}
