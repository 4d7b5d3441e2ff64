//! What many programs do on one kernel, so that another can be held to it.
//!
//! A corpus has one program for each piece of code, which is too few to tell a lost feature from
//! one input that is now refused. So its mutants are recorded too.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use abaci_process::Result;
use abaci_report::Report;
use abaci_syzlang::Descriptions;
use abaci_vm::{Collect, Down, Guest, Manner, Script, Trace};
use serde::{Deserialize, Serialize};

use super::{
    Corpus, find_files, generate::Generator, known::KnownCrashes, lower::lower, program::Program,
};
use crate::BlockMap;

const EINTR: u32 = 4;
const BATCH: usize = 8;
/// After this many a replay leaves its other programs out.
const MOST_DOWNS: u32 = 2;
/// The programs that run between two restores.
const LARGEST_GROUP: usize = 256;
/// On a busy host it takes up to `PATIENCE` times as long as was asked, to get this many mutants.
const LEAST_MUTANTS: usize = 600;
const PATIENCE: u32 = 4;
const MOST_MUTANTS: usize = 20_000;
const MOST_BLOCKS: usize = 2_000_000;
/// Once a crash has this many programs, those that look like them are passed over.
const PROGRAMS_PER_CRASH: u64 = 3;
const SHARE_FOR_CRASHES: u32 = 3;

/// It is stored, so its format only grows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recording {
    pub(super) map: BlockMap,
    pub(super) corpus: Corpus,
    /// Each starts in a clean guest. One that proved unsteady is empty.
    pub(super) groups: Vec<Vec<Entry>>,
    /// The programs that crashed, each with its report.
    pub(super) crashing: Vec<(Program, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) program: Program,
    pub(super) calls: Vec<Observed>,
}

/// What a call did in every run. What varied is absent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Observed {
    pub(super) errno: Option<u32>,
    pub(super) output: Option<u32>,
    /// Those of the target, in order of address.
    pub(super) blocks: Vec<u32>,
}

/// For each group, a trace of each call of each program, or how it brought the guest down.
pub struct Replay(pub(super) Vec<std::result::Result<Vec<Vec<Trace>>, Down>>);

impl Replay {
    pub fn downs(&self) -> impl Iterator<Item = &Down> {
        self.0.iter().filter_map(|group| group.as_ref().err())
    }
}

fn run(
    guest: &mut Guest,
    scripts: &[Script],
) -> Result<std::result::Result<Vec<Vec<Trace>>, Down>> {
    guest.run_all(&Vec::from_iter(scripts.iter().map(|script| (script, Collect::Results))))
}

/// Races and faults have no steady result.
fn plain(descriptions: &Descriptions, mut program: Program) -> Program {
    program
        .calls
        .retain(|call| descriptions.call(&call.name).is_some_and(|it| it.number.is_some()));
    program.calls.iter_mut().for_each(|call| call.manner = Manner::default());
    program
}

impl Recording {
    /// It runs programs for about `length`, and then all of them again.
    pub fn make(
        descriptions: &Descriptions,
        map: BlockMap,
        corpus: Corpus,
        guest: &mut Guest,
        length: Duration,
    ) -> Result<Self> {
        let mut generator = Generator::new(descriptions, 0);
        generator.files = find_files(descriptions, guest)?;
        let seeds = corpus.programs.iter().chain(corpus.crashes.examples());
        let seeds = Vec::from_iter(seeds.map(|it| plain(descriptions, it.clone())));
        let mut recording = Self { map, corpus, ..Self::default() };
        let (mut waiting, mut turns) = (VecDeque::from(seeds.clone()), seeds.iter().rev().cycle());
        let (start, mut mutants, mut blocks, mut met) =
            (Instant::now(), 0, 0, KnownCrashes::default());
        let (mut is_open, mut has_enough_crashes, mut lost_to_crashes) =
            (false, false, Duration::ZERO);
        while blocks < MOST_BLOCKS && start.elapsed() < PATIENCE * length {
            let is_done =
                mutants >= MOST_MUTANTS || mutants >= LEAST_MUTANTS && start.elapsed() > length;
            for seed in
                turns.by_ref().take(if is_done { 0 } else { BATCH.saturating_sub(waiting.len()) })
            {
                let mut mutant = seed.clone();
                generator.mutate(&mut mutant, &seeds);
                mutants += 1;
                // A seed that looks like a crash may be the only way through the crash's code.
                let is_worth_a_crash = || {
                    lost_to_crashes * SHARE_FOR_CRASHES < start.elapsed()
                        && met.may_repeat(descriptions, seed)
                };
                if !has_enough_crashes
                    || !met.may_repeat(descriptions, &mutant)
                    || is_worth_a_crash()
                {
                    waiting.push_back(plain(descriptions, mutant));
                }
            }
            let mut batch = Vec::from_iter(waiting.drain(..BATCH.min(waiting.len())));
            if batch.is_empty() && (is_done || seeds.is_empty()) {
                break;
            } else if !is_open {
                guest.restore()?;
                recording.groups.push(Vec::new());
            }
            let began = Instant::now();
            match run(guest, &Vec::from_iter(batch.iter().map(|it| lower(descriptions, it))))? {
                Ok(traces) => {
                    let entries =
                        Vec::from_iter(batch.into_iter().zip(traces).map(|it| recording.entry(it)));
                    blocks += entries
                        .iter()
                        .flat_map(|it| &it.calls)
                        .map(|it| it.blocks.len())
                        .sum::<usize>();
                    is_open = recording.groups.last_mut().is_some_and(|group| {
                        group.extend(entries);
                        group.len() < LARGEST_GROUP
                    });
                }
                Err(down) => {
                    guest.restore()?;
                    (is_open, lost_to_crashes) = (false, lost_to_crashes + began.elapsed());
                    let culprit = down.culprit().filter(|at| *at < batch.len());
                    if let (Some(at), Down::Crashed { report, .. }) = (culprit, down) {
                        let program = batch.remove(at);
                        has_enough_crashes |= met.add(report.title, descriptions, Some(&program))
                            >= PROGRAMS_PER_CRASH;
                        recording.crashing.push((program, report.text));
                        waiting.extend(batch);
                    }
                }
            }
        }
        recording.groups.retain(|group| !group.is_empty());
        recording.settle(&recording.replay(descriptions, guest)?);
        Ok(recording)
    }

    fn entry(&self, (program, traces): (Program, Vec<Trace>)) -> Entry {
        let observed = |Trace { errno, output, mut blocks, .. }| {
            blocks.sort_unstable();
            blocks.dedup();
            blocks.retain(|block| self.map.contains(*block));
            // A signal ends a call that blocks, at a time that is chance.
            let errno = Some(errno).filter(|it| ![Trace::NOT_RUN, EINTR].contains(it));
            Observed { errno, output: Some(output), blocks }
        };
        Entry { program, calls: traces.into_iter().map(observed).collect() }
    }

    pub fn replay(&self, descriptions: &Descriptions, guest: &mut Guest) -> Result<Replay> {
        guest.settle(&descriptions.world)?;
        let mut downs = 0;
        let mut group = |entries: &Vec<Entry>| {
            let (scripts, mut traces) = (
                Vec::from_iter(entries.iter().map(|it| lower(descriptions, &it.program))),
                Vec::new(),
            );
            guest.restore()?;
            for batch in scripts.chunks(BATCH).take(if downs < MOST_DOWNS { usize::MAX } else { 0 })
            {
                match run(guest, batch)? {
                    Ok(more) => traces.extend(more),
                    Err(down) => {
                        downs += 1;
                        let diagnosed =
                            if let Down::Hung { .. } = down { guest.diagnose()? } else { None };
                        return Ok(Err(diagnosed.unwrap_or(down)));
                    }
                }
            }
            Ok(Ok(traces))
        };
        self.groups.iter().map(&mut group).collect::<Result<_>>().map(Replay)
    }

    /// Forgets whatever is otherwise in `again`, which is a replay on the recording's own kernel.
    pub fn settle(&mut self, again: &Replay) {
        for (entries, traces) in self.groups.iter_mut().zip(&again.0) {
            let traces = traces.as_deref().unwrap_or_default();
            entries.truncate(traces.len());
            let calls = entries
                .iter_mut()
                .zip(traces)
                .flat_map(|(entry, traces)| entry.calls.iter_mut().zip(traces));
            for (call, trace) in calls {
                call.errno.take_if(|it| *it != trace.errno);
                call.output.take_if(|it| *it != trace.output);
                let reached = rustc_hash::FxHashSet::from_iter(&trace.blocks);
                call.blocks.retain(|block| reached.contains(block));
            }
        }
    }

    /// Of another corpus, in a guest of the same kernel.
    pub fn of_other(
        &self,
        descriptions: &Descriptions,
        corpus: Corpus,
        guest: &mut Guest,
        length: Duration,
    ) -> Result<Self> {
        Self::make(descriptions, self.map.clone(), corpus, guest, length)
    }

    pub fn programs(&self) -> usize {
        self.groups.iter().map(Vec::len).sum()
    }

    /// The programs that crashed the kernel, each with its report.
    pub fn crashes(&self, descriptions: &Descriptions) -> Vec<(Script, Report)> {
        let crash = |(program, text): &(_, String)| {
            Some((lower(descriptions, program), abaci_report::parse(text.as_bytes())?))
        };
        self.crashing.iter().filter_map(crash).collect()
    }

    /// Whether the fuzzing that made its corpus met such a crash.
    pub fn has_met(&self, title: &str) -> bool {
        self.corpus.crashes.has(title)
    }
}
