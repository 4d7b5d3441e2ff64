//! Runs a fuzzer's programs, and deals with a guest that crashes or hangs over them.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use abaci_process::{Error, Result};
use abaci_report::Damage;
use abaci_vm::{Collect, Down, Guest, Part, Script, Trace, World};

use super::{Found, Fuzzer, lower::lower, program::Program};

/// A crash comes with at most this many of the programs before it.
const LONGEST_HISTORY: usize = 2000;
/// Not all that a program changes in a network can be undone, so there the history is shorter.
const LONGEST_HISTORY_IN_A_NETWORK: usize = 1200;
/// Later crashes with one title come with only their last program.
const CRASHES_WITH_HISTORY: u64 = 4;
/// Waiting for the kernel to report a hang may take one part in this many of the time.
const SHARE_FOR_DIAGNOSES: u32 = 10;
/// The same for a CPU that spins in the target, where no known lock-up does.
const SHARE_FOR_NEW_LOOPS: u32 = 3;
/// With fewer samples in the target, a CPU is not taken to spin there.
const LEAST_SAMPLES: usize = 4;
/// Once the history is full the guest is made clean, in up to one part in this many of the time.
const SHARE_FOR_RESTORES: u32 = 12;

/// Why a step ends early.
pub(super) enum Stop {
    Down(Option<Found>),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) type Stepped<T> = std::result::Result<T, Stop>;

/// What has run since the guest was clean.
pub(super) struct History {
    scripts: VecDeque<Script>,
    /// With this many it is full.
    length: usize,
    since: Instant,
    restore_time: Duration,
}

impl History {
    pub(super) fn new(world: &World) -> Self {
        let length =
            if world.has(Part::Namespace) { LONGEST_HISTORY_IN_A_NETWORK } else { LONGEST_HISTORY };
        Self {
            scripts: VecDeque::new(),
            length,
            since: Instant::now(),
            restore_time: Duration::ZERO,
        }
    }

    pub(super) fn is_long(&self) -> bool {
        self.scripts.len() >= self.length
            && self.since.elapsed() > self.restore_time * SHARE_FOR_RESTORES
    }

    /// Restores the guest, and gives what had run.
    pub(super) fn restore(&mut self, guest: &mut Guest) -> Result<Vec<Script>> {
        let start = Instant::now();
        guest.restore()?;
        (self.restore_time, self.since) = (start.elapsed(), Instant::now());
        Ok(std::mem::take(&mut self.scripts).into())
    }

    fn add(&mut self, scripts: impl Iterator<Item = Script>) {
        self.scripts.extend(scripts);
        self.scripts.drain(..self.scripts.len().saturating_sub(LONGEST_HISTORY));
    }
}

impl Fuzzer<'_> {
    pub(super) fn execute(
        &mut self,
        guest: &mut Guest,
        program: &Program,
        what: Collect,
    ) -> Stepped<Vec<Trace>> {
        Ok(self.execute_all(guest, &[(program, what)])?.swap_remove(0))
    }

    pub(super) fn execute_all(
        &mut self,
        guest: &mut Guest,
        programs: &[(&Program, Collect)],
    ) -> Stepped<Vec<Vec<Trace>>> {
        let (start, descriptions) = (Instant::now(), self.generator.descriptions);
        let scripts: Vec<Script> = programs.iter().map(|it| lower(descriptions, it.0)).collect();
        let batch: Vec<_> =
            scripts.iter().zip(programs).map(|(script, it)| (script, it.1)).collect();
        guest.expects_hang = self.campaign.shared().corpus.crashes.has_loops();
        let ran = guest.run_all(&batch);
        guest.expects_hang = false;
        let down = match ran? {
            Ok(mut traces) => {
                self.history.add(scripts.into_iter());
                self.counts.executions += programs.len() as u64;
                for trace in traces.iter_mut().flatten() {
                    self.campaign.map.iter().for_each(|map| map.confine(trace));
                    self.counts.calls +=
                        u64::from(trace.blocks.len() + trace.comparisons.len() > 0);
                }
                return Ok(traces);
            }
            Err(down) => down,
        };
        let found = self.recover(guest, down, programs, scripts)?;
        self.lost_to_crashes += start.elapsed();
        Err(Stop::Down(found))
    }

    /// The target's function for each time that a silent guest's CPU is found in one.
    fn sample(&self, guest: &mut Guest) -> Vec<String> {
        let Some(map) = &self.campaign.map else { return Vec::new() };
        let symbols =
            guest.sample().into_iter().filter_map(|it| map.symbol((it as u32).wrapping_add(1)));
        let names = Vec::from_iter(symbols.map(|(it, _)| format!("{} {}", it.file, it.function())));
        if names.len() < LEAST_SAMPLES { Vec::new() } else { names }
    }

    fn recover(
        &mut self,
        guest: &mut Guest,
        mut down: Down,
        programs: &[(&Program, Collect)],
        scripts: Vec<Script>,
    ) -> Result<Option<Found>> {
        let is_silent = matches!(down, Down::Hung { .. });
        let samples = if is_silent { self.sample(guest) } else { Vec::new() };
        let known_loop = self.campaign.shared().corpus.crashes.loop_of(&samples);
        let share = if samples.is_empty() { SHARE_FOR_DIAGNOSES } else { SHARE_FOR_NEW_LOOPS };
        if is_silent
            && known_loop.is_none()
            && self.spent_diagnosing * share <= self.started.elapsed()
        {
            let start = Instant::now();
            down = guest.diagnose()?.unwrap_or(down);
            self.spent_diagnosing += start.elapsed();
        }
        let culprit = down.culprit().filter(|at| *at < programs.len());
        let culprit = culprit.or((programs.len() == 1).then_some(0));
        let ran = culprit.map_or(programs.len(), |at| at + 1);
        self.history.add(scripts.into_iter().take(ran));
        self.counts.executions += ran as u64;
        let mut history = self.history.restore(guest)?;
        let (title, log) = match down {
            // Two uses after free with one title are two defects if their frees differ.
            Down::Crashed { report, log, .. } => {
                let freed = report
                    .freed
                    .iter()
                    .take(2)
                    .filter(|_| report.clues.damage == Damage::UseAfterFree);
                (freed.fold(report.title.clone(), |key, it| format!("{key} < {it}")), Some(log))
            }
            Down::Hung { .. } => (String::new(), None),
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
        Ok(log.map(|log| Found { log, programs: history }))
    }
}
