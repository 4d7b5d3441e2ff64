//! Replays the recorded programs, and compares their results and their coverage.

use abaci_events::{CheckKind, Grade};
use abaci_fuzzer::{Broken, Comparison, Reach, Recording, Results};
use abaci_rules::notify::abridged;
use abaci_runtime::Result;
use abaci_vm::{Guest, Trace, c_source};
use nix::errno::Errno;

use super::{Before, Stage, Steady, again};

fn outcome(errno: u32) -> String {
    match errno {
        0 => "succeeds".into(),
        Trace::NOT_RUN => "kills its process".into(),
        _ => format!("fails with {:?}", Errno::from_raw(errno as i32)),
    }
}

impl Stage<'_> {
    pub(super) fn behaviour(&mut self, guest: &mut Guest) -> Result<()> {
        let Some(before) = self.before_or_skip(&[CheckKind::Results, CheckKind::Coverage]) else {
            return Ok(());
        };
        self.compare(before, &before.recording, guest)
    }

    /// A crash on the plainest way into a function keeps a fuzzer out of it until it is mended. So
    /// if no recorded program has run the changed code, those of the fresh fuzzing take their place.
    pub(super) fn behaviour_anew(&mut self) -> Result<()> {
        let is_wanted = self.goes_on() && !self.done.is_exercised && !self.work.is_exact;
        let (Ok(before), Some(corpus)) = (self.before, self.fresh.take().filter(|_| is_wanted))
        else {
            return Ok(());
        };
        let length = self.job.host.repair.fuzz_time() / 2;
        let recording =
            before.recording.of_other(&before.descriptions, corpus, self.unpatched()?, length)?;
        self.done.checks.retain(|it| ![CheckKind::Results, CheckKind::Coverage].contains(&it.kind));
        self.compare(
            before,
            &recording,
            &mut again(Steady::boot(self.job, &self.work.trial.kernel)?)?.guest,
        )
    }

    fn compare(&mut self, before: &Before, recording: &Recording, guest: &mut Guest) -> Result<()> {
        let (descriptions, work) = (&before.descriptions, self.work);
        let replay = recording.replay(descriptions, guest)?;
        for down in replay.downs() {
            if self.blame(
                CheckKind::Results,
                "a program that ran clean without the patch",
                down.clone(),
            )? {
                return Ok(());
            }
        }
        let faulting = work.report.frames.first().map_or("", |it| abaci_csource::source_name(it));
        let compare = |it: Comparison<'_>| {
            (
                it.results(&replay, descriptions, faulting),
                it.reach(&replay, work.changes.branches_removed as usize),
            )
        };
        let (mut results, mut reach) = compare(Comparison { recording, ..before.comparison() });
        // Some results are steady in one boot and other in the next.
        if results.broken.is_some() || !reach.lost.is_empty() {
            let mut recording = recording.clone();
            recording.settle(&recording.replay(descriptions, self.unpatched()?)?);
            (results, reach) = compare(Comparison { recording: &recording, ..before.comparison() });
        }
        if 2 * results.programs < recording.programs() {
            self.done.doubt =
                Some("other crashes kept most of the recorded programs from running".into());
        }
        self.done.is_exercised |= results.exercising > 0;
        self.tell_results(results)?;
        self.tell_reach(&reach);
        Ok(())
    }

    fn tell_results(&mut self, results: Results) -> Result<()> {
        let Results { programs, differing, exercising, broken, .. } = results;
        let Some(Broken { function, changed, calls, example, errnos, .. }) = broken else {
            let grade = if differing > 0 { Grade::Noted } else { Grade::Passed };
            let said = format!(
                "{differing} of {programs} programs get another result; {exercising} run the changed code with success"
            );
            self.say(CheckKind::Results, grade, said);
            return Ok(());
        };
        let how = match errnos {
            [0, 0] => "gives other data".into(),
            [old, new] => format!("{}, and without the patch it {}", outcome(new), outcome(old)),
        };
        let call = example.calls.last().map_or("", |it| &it.name);
        let said = format!(
            "{changed} of {calls} calls through one path of {function} get another result: {call} {how}"
        );
        self.fail(CheckKind::Results, said, c_source(&format!("Its last call {how}"), &[example]))
    }

    fn tell_reach(&mut self, Reach { blocks: [before, after], lost, unreached, .. }: &Reach) {
        let (grade, more) = match (lost.is_empty(), unreached.is_empty()) {
            (false, _) => (
                Grade::Failed,
                format!("; code that worked is no longer reached in {}", abridged(lost)),
            ),
            (_, false) => (Grade::Noted, format!("; they no longer call {}", abridged(unreached))),
            _ => (Grade::Passed, String::new()),
        };
        self.say(
            CheckKind::Coverage,
            grade,
            format!("the programs reach {after} blocks, and {before} without the patch{more}"),
        );
    }
}
