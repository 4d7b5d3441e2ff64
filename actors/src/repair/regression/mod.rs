//! The third stage of verification. Its checks run from the cheapest on, until one fails.
//!
//! Only what the patch adds counts: a finding is first looked for on the unpatched kernel.

mod behaviour;
mod fuzzing;
mod leaks;
mod operator;
mod variants;

use std::time::{Duration, Instant};

use abaci_events::{
    Check, CheckKind, Grade, Kernel, Likeness, Report,
    job::{Baseline, RecordBaseline, Regress, Regressed},
};
use abaci_fuzzer::{BlockMap, Campaign, Comparison, Corpus, Recording};
use abaci_rules::identity;
use abaci_runtime::{Error, Result};
use abaci_syzlang::Descriptions;
use abaci_vm::{Down, Guest, Script};

use crate::common::{
    convert,
    guests::{Booted, Image},
    job::Job,
    trial::Loaded,
};

/// The executions that count as a second of fuzzing. A busy host takes longer, up to `PATIENCE` times.
const EXECUTIONS_PER_SECOND: u64 = 150;
const PATIENCE: u32 = 3;
const MOST_OWN_SCRIPTS: usize = 8;

/// Recordings and their replays are made in guests of one kind: with one CPU, and kmemleak on.
struct Steady {
    guest: Guest,
    _image: Image,
}

impl Steady {
    fn boot(job: &Job, kernel: &Kernel) -> Result<Booted<Self>> {
        let image = Image::of(job, kernel, Vec::new())?.finding_leaks();
        Ok(image.boot(job, 1)?.map(|guest| Self { guest, _image: image }))
    }
}

/// For a kernel that has booted before.
fn again<T>(booted: Booted<T>) -> Result<T> {
    booted.map_err(|it| {
        Error::new(
            format!("a kernel that had booted failed to boot again: {}", it.reason),
            "run again when the host is less busy",
        )
    })
}

fn has_fuzzed(start: Instant, executions: u64, length: Duration) -> bool {
    let is_enough = executions >= EXECUTIONS_PER_SECOND * length.as_secs();
    start.elapsed() >= if is_enough { length } else { PATIENCE * length }
}

pub(super) fn record(job: &Job, work: &RecordBaseline) -> Result<Baseline> {
    let (descriptions, length) =
        (convert::descriptions(&job.get(&work.syzlang)?)?, job.host.repair.fuzz_time());
    let mut steady = match Steady::boot(job, &work.kernel)? {
        Ok(steady) => steady,
        Err(it) => {
            return Ok(Baseline::Nothing { reason: format!("with kmemleak on, {}", it.reason) });
        }
    };
    let (guest, mut map) =
        (&mut steady.guest, job.read::<BlockMap>(&work.blocks, "the map of blocks")?);
    map.complete(guest)?;
    let corpus: Corpus = match &work.corpus {
        Some(corpus) => job.read(corpus, "the corpus")?,
        None => {
            let mut campaign = Campaign::default();
            campaign.map = Some(map.clone().into());
            let (mut fuzzer, start) = (campaign.fuzzer(&descriptions, 0, guest)?, Instant::now());
            while !has_fuzzed(start, fuzzer.counts().executions, length) {
                fuzzer.step(guest)?.iter().try_for_each(|found| job.note_found(found))?;
            }
            fuzzer.corpus()
        }
    };
    let recording = Recording::make(&descriptions, map, corpus, guest, length / 4)?;
    // Those that the corpus had met were filed when it met them.
    for (script, report) in recording.crashes(&descriptions) {
        if !recording.has_met(&report.title) {
            job.note_stray_after(&[script], report.text.as_bytes())?;
        }
    }
    if recording.programs() == 0 {
        return Ok(Baseline::Nothing {
            reason: "no program reaches the target without a crash".into(),
        });
    }
    Ok(Baseline::Recorded { recording: job.write(&recording)?, syzlang: work.syzlang.clone() })
}

/// What the programs did without the patch.
struct Before {
    descriptions: Descriptions,
    recording: Recording,
    crashes: Vec<(Script, Report)>,
    /// Of the patched kernel.
    map: BlockMap,
    changed: Vec<String>,
}

impl Before {
    fn comparison(&self) -> Comparison<'_> {
        Comparison { recording: &self.recording, map: &self.map, changed: &self.changed }
    }
}

/// One patch's third stage.
struct Stage<'a> {
    job: &'a Job,
    work: &'a Regress,
    /// Or why there is nothing.
    before: std::result::Result<&'a Before, &'a str>,
    reproducer: Vec<u8>,
    /// Each is booted only if something is found.
    unpatched: Option<Steady>,
    unpatched_loaded: Option<Loaded>,
    /// What the fuzzing of the patched kernel has found.
    fresh: Option<Corpus>,
    done: Regressed,
}

type Step<'a> = fn(&mut Stage<'a>, &mut Guest) -> Result<()>;

pub(super) fn regress(job: &Job, work: &Regress) -> Result<Regressed> {
    let mut steady = match Steady::boot(job, &work.trial.kernel)? {
        Ok(steady) => steady,
        Err(it) => {
            let check = Check::new(
                CheckKind::Leaks,
                Grade::Failed,
                format!("with kmemleak on, {}", it.reason),
            );
            return Ok(Regressed { checks: vec![check.logged(it.log)], ..Regressed::default() });
        }
    };
    let before = match (&work.baseline, &work.trial.kernel.blocks) {
        (Baseline::Recorded { recording, syzlang }, Some(blocks)) => {
            let (descriptions, mut map) = (
                convert::descriptions(&job.get(syzlang)?)?,
                job.read::<BlockMap>(blocks, "the map of blocks")?,
            );
            map.complete(&mut steady.guest)?;
            let recording: Recording = job.read(recording, "the recording")?;
            let crashes = recording
                .crashes(&descriptions)
                .into_iter()
                .map(|it| (it.0, convert::report(it.1)))
                .collect();
            let changed = work.changes.functions.iter().map(|it| it.name.clone()).collect();
            Ok(Before { descriptions, recording, crashes, map, changed })
        }
        (Baseline::Nothing { reason }, _) => Err(reason.as_str()),
        _ => Err("an earlier release built the patched kernel, and kept no map of it"),
    };
    let (reproducer, done) = (job.get(&work.trial.source)?, Regressed::default());
    let mut stage = Stage {
        job,
        work,
        before: before.as_ref().map_err(|it| *it),
        reproducer,
        unpatched: None,
        unpatched_loaded: None,
        fresh: None,
        done,
    };
    stage.run(&[Stage::behaviour, Stage::leaks], &mut steady.guest)?;
    drop(steady);
    if stage.goes_on() {
        let mut loaded = stage.load(&work.trial.kernel)?;
        stage.variants(&mut loaded)?;
        stage.run(&[Stage::fuzzing], &mut loaded.guest)?;
    }
    stage.behaviour_anew()?;
    stage.operators_tests()?;
    stage.done.checks.sort_by_key(|check| check.kind);
    Ok(stage.done)
}

impl<'a> Stage<'a> {
    /// What would reject another patch only casts doubt on one of git's, which gets all its checks.
    fn goes_on(&self) -> bool {
        self.work.is_exact || self.done.checks.iter().all(|check| check.grade != Grade::Failed)
    }

    fn run(&mut self, steps: &[Step<'a>], guest: &mut Guest) -> Result<()> {
        steps.iter().try_for_each(|step| if self.goes_on() { step(self, guest) } else { Ok(()) })
    }

    fn say(&mut self, kind: CheckKind, grade: Grade, summary: impl AsRef<str>) {
        self.done.checks.push(Check::new(kind, grade, summary));
    }

    fn fail(
        &mut self,
        kind: CheckKind,
        summary: impl AsRef<str>,
        log: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.done.checks.push(Check::new(kind, Grade::Failed, summary).logged(self.job.put(log)?));
        Ok(())
    }

    /// What was recorded. If nothing was, the checks that need it say so.
    fn before_or_skip(&mut self, kinds: &[CheckKind]) -> Option<&'a Before> {
        let before = self.before;
        before
            .map_err(|why| kinds.iter().for_each(|kind| self.say(*kind, Grade::Skipped, why)))
            .ok()
    }

    fn load(&self, kernel: &Kernel) -> Result<Loaded> {
        again(Loaded::boot(self.job, kernel, &self.reproducer, self.work.trial.language)?)
    }

    fn unpatched_loaded(&mut self) -> Result<&mut Loaded> {
        let loaded =
            self.unpatched_loaded.take().map_or_else(|| self.load(&self.work.unpatched), Ok)?;
        Ok(self.unpatched_loaded.insert(loaded))
    }

    fn unpatched(&mut self) -> Result<&mut Guest> {
        let steady = self
            .unpatched
            .take()
            .map_or_else(|| again(Steady::boot(self.job, &self.work.unpatched)?), Ok)?;
        Ok(&mut self.unpatched.insert(steady).guest)
    }

    /// Whether it is the crash that the patch is to end.
    fn is_own(&self, report: &Report) -> bool {
        let own = &self.work.report;
        match identity::compare(report, own).verdict {
            Likeness::Same if !self.work.is_exact => true,
            Likeness::Different => false,
            _ => report.title == own.title,
        }
    }

    /// The recorded programs that gave it.
    fn own_scripts(&self) -> Vec<Script> {
        let crashes = self.before.into_iter().flat_map(|it| &it.crashes);
        crashes
            .filter(|it| self.is_own(&it.1))
            .map(|it| it.0.clone())
            .take(MOST_OWN_SCRIPTS)
            .collect()
    }

    /// Fails the check for what `subject` did to the guest, unless that is an old crash. Says whether it has.
    fn blame(&mut self, kind: CheckKind, subject: &str, down: Down) -> Result<bool> {
        let (what, log) = match down {
            Down::Hung { log } => ("hangs the kernel".into(), log),
            Down::Crashed { report, log, .. } => match convert::report(*report) {
                report if self.is_old(&report) => return Ok(false),
                report if self.is_own(&report) => {
                    (format!("still gives the crash: {}", report.title), log)
                }
                report => (format!("crashes the kernel: {}", report.title), log),
            },
        };
        self.fail(kind, format!("{subject} {what}"), log).map(|()| true)
    }

    /// Whether it is another that the unpatched kernel is known to have.
    fn is_old(&self, report: &Report) -> bool {
        let has_met = |before: &Before| {
            before.recording.has_met(&report.title)
                || before.crashes.iter().any(|it| it.1.title == report.title)
        };
        !self.is_own(report) && self.before.is_ok_and(has_met)
    }
}
