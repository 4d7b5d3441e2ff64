//! Runs a fuzzer's programs, and recovers when they crash or hang the guest.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use abaci_process::{Error, Result};
use abaci_report::Damage;
use abaci_vm::{Collect, Guest, GuestFailure, Part, Script, Trace, World};

use crate::{FoundCrash, Fuzzer, corruption::is_edit, lower::lower, program::Program};

/// A crash is reported with at most this many of the programs that ran before it.
pub(super) const MAX_HISTORY: usize = 2000;
/// The history limit in a network world. It is lower because not all network changes can be undone.
const MAX_NETWORK_HISTORY: usize = 1200;
/// The history limit when programs mount. Each such program holds a disk image, and starts afresh.
const MAX_MOUNT_HISTORY: usize = 200;
/// After this many crashes with one title, further ones are reported with only their last program.
const CRASHES_WITH_HISTORY: u64 = 4;
/// Waiting for the kernel to report a hang may take 1/N of the time.
const DIAGNOSIS_TIME_DIVISOR: u32 = 10;
/// That wait may take 1/N of the time if a CPU spins in the target and matches no known lockup.
const NEW_LOOP_TIME_DIVISOR: u32 = 3;
/// A CPU counts as spinning in the target only if at least this many samples are there.
const MIN_SAMPLES: usize = 4;
/// The guest is restored when the history is full, but such restores may take only 1/N of the time.
const RESTORE_TIME_DIVISOR: u32 = 12;

/// Why a step ends early.
pub(super) enum Stop {
    GuestFailed(Option<FoundCrash>),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) type StepResult<T> = std::result::Result<T, Stop>;

/// The scripts that have run since the guest was last restored.
pub(super) struct History {
    scripts: VecDeque<Script>,
    /// The number of scripts at which the history is full.
    length: usize,
    /// The most scripts that are kept. A leak shows long after its script, so its search keeps all.
    capacity: usize,
    since: Instant,
    restore_time: Duration,
}

impl History {
    pub(super) fn new(world: &World, seeks_leaks: bool) -> Self {
        let length = match (world.has(Part::MountReset), world.has(Part::Namespace)) {
            (true, _) => MAX_MOUNT_HISTORY,
            (_, true) => MAX_NETWORK_HISTORY,
            _ => MAX_HISTORY,
        };
        Self {
            scripts: VecDeque::new(),
            length,
            capacity: if seeks_leaks { usize::MAX } else { MAX_HISTORY },
            since: Instant::now(),
            restore_time: Duration::ZERO,
        }
    }

    /// The time since the guest was last restored.
    pub(super) fn age(&self) -> Duration {
        self.since.elapsed()
    }

    pub(super) fn is_long(&self) -> bool {
        self.scripts.len() >= self.length
            && self.since.elapsed() > self.restore_time * RESTORE_TIME_DIVISOR
    }

    /// Restores the guest, and returns the scripts that had run.
    pub(super) fn restore(&mut self, guest: &mut Guest) -> Result<Vec<Script>> {
        let start = Instant::now();
        guest.restore()?;
        (self.restore_time, self.since) = (start.elapsed(), Instant::now());
        Ok(std::mem::take(&mut self.scripts).into())
    }

    fn add(&mut self, scripts: impl Iterator<Item = Script>) {
        self.scripts.extend(scripts);
        self.scripts.drain(..self.scripts.len().saturating_sub(self.capacity));
    }
}

impl Fuzzer<'_> {
    pub(super) fn execute(
        &mut self,
        guest: &mut Guest,
        program: &Program,
        what: Collect,
    ) -> StepResult<Vec<Trace>> {
        Ok(self.execute_all(guest, &[(program, what)])?.swap_remove(0))
    }

    pub(super) fn execute_all(
        &mut self,
        guest: &mut Guest,
        programs: &[(&Program, Collect)],
    ) -> StepResult<Vec<Vec<Trace>>> {
        let start = Instant::now();
        let result = self.run_batch(guest, programs);
        let corrupting = programs.iter().filter(|it| it.0.calls.iter().any(is_edit)).count();
        self.spent_on_corruption +=
            start.elapsed() * corrupting as u32 / programs.len().max(1) as u32;
        result
    }

    fn run_batch(
        &mut self,
        guest: &mut Guest,
        programs: &[(&Program, Collect)],
    ) -> StepResult<Vec<Vec<Trace>>> {
        let (start, descriptions) = (Instant::now(), self.generator.descriptions);
        let scripts: Vec<Script> = programs.iter().map(|it| lower(descriptions, it.0)).collect();
        let batch: Vec<_> =
            scripts.iter().zip(programs).map(|(script, it)| (script, it.1)).collect();
        guest.expects_hang = self.campaign.shared().corpus.crashes.has_loops();
        let ran = guest.run_all(&batch);
        guest.expects_hang = false;
        let failure = match ran? {
            Ok(mut traces) => {
                self.history.add(scripts.into_iter());
                self.counts.executions += programs.len() as u64;
                for trace in traces.iter_mut().flatten() {
                    self.campaign.map.iter().for_each(|map| map.keep_target_only(trace));
                    self.counts.calls +=
                        u64::from(trace.blocks.len() + trace.comparisons.len() > 0);
                }
                return Ok(traces);
            }
            Err(failure) => failure,
        };
        let found = self.recover(guest, failure, programs, scripts)?;
        self.lost_to_crashes += start.elapsed();
        Err(Stop::GuestFailed(found))
    }

    /// Samples a hung guest's CPUs, and returns the function of each sample that is in the target.
    fn sample_functions(&self, guest: &mut Guest) -> Vec<String> {
        let Some(map) = &self.campaign.map else { return Vec::new() };
        let symbols = guest
            .sample_program_counters()
            .into_iter()
            .filter_map(|it| map.symbol((it as u32).wrapping_add(1)));
        let names = Vec::from_iter(symbols.map(|(it, _)| format!("{} {}", it.file, it.function())));
        if names.len() < MIN_SAMPLES { Vec::new() } else { names }
    }

    fn recover(
        &mut self,
        guest: &mut Guest,
        mut failure: GuestFailure,
        programs: &[(&Program, Collect)],
        scripts: Vec<Script>,
    ) -> Result<Option<FoundCrash>> {
        let is_silent = matches!(failure, GuestFailure::Hung { .. });
        let samples = if is_silent { self.sample_functions(guest) } else { Vec::new() };
        let known_loop = self.campaign.shared().corpus.crashes.loop_of(&samples);
        let divisor =
            if samples.is_empty() { DIAGNOSIS_TIME_DIVISOR } else { NEW_LOOP_TIME_DIVISOR };
        // A series must not pass because there was no time to look into one of its hangs.
        let has_time = self.coverage.steering.is_for_series()
            || self.spent_diagnosing * divisor <= self.started.elapsed();
        if is_silent && known_loop.is_none() && has_time {
            let start = Instant::now();
            failure = guest.diagnose()?.unwrap_or(failure);
            self.spent_diagnosing += start.elapsed();
        }
        let culprit = failure.crashed_script().filter(|at| *at < programs.len());
        let culprit = culprit.or((programs.len() == 1).then_some(0));
        let ran = culprit.map_or(programs.len(), |at| at + 1);
        self.history.add(scripts.into_iter().take(ran));
        self.counts.executions += ran as u64;
        let mut history = self.history.restore(guest)?;
        history.drain(..history.len().saturating_sub(MAX_HISTORY));
        let (title, log) = match failure {
            // Two use-after-frees with the same title are different bugs if their free sites
            // differ.
            GuestFailure::Crashed { report, log, .. } => {
                let freed = report
                    .freed
                    .iter()
                    .take(2)
                    .filter(|_| report.clues.damage == Damage::UseAfterFree);
                (freed.fold(report.title.clone(), |key, it| format!("{key} < {it}")), Some(log))
            }
            GuestFailure::Hung { .. } => (String::new(), None),
        };
        *(if log.is_some() { &mut self.counts.crashes } else { &mut self.counts.hangs }) += 1;

        let (descriptions, program) =
            (self.generator.descriptions, culprit.map(|at| programs[at].0));
        let mut shared = self.campaign.shared();
        let (crashes, title) = (&mut shared.corpus.crashes, known_loop.clone().unwrap_or(title));
        let count = crashes.add(title.clone(), descriptions, program);
        if !title.is_empty() {
            crashes.note_loop(&title, samples);
        }
        drop(shared);
        if culprit.is_none() && known_loop.is_none() && count <= CRASHES_WITH_HISTORY {
            self.suspects.extend(programs.iter().map(|(program, _)| (*program).clone()));
        }
        if count > CRASHES_WITH_HISTORY {
            history.drain(..history.len() - if culprit.is_some() { 1 } else { ran });
        }
        Ok(log.map(|log| FoundCrash { log, programs: history }))
    }
}
