//! Fuzzes the patched code afresh, from the programs that run it and those that crashed in it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use abaci_events::{CheckKind, Grade, Report};
use abaci_fuzzer::{Campaign, Found};
use abaci_rules::identity::same_after_reduction;
use abaci_runtime::Result;
use abaci_vm::{Down, Guest, Script, reduce};

use super::{Stage, has_fuzzed};
use crate::common::{convert, guests::run_scripts};

const TIME_TO_REDUCE: Duration = Duration::from_secs(45);
const ROUNDS_OF_A_RACE: usize = 200;

fn crash(guest: &mut Guest, scripts: &[Script]) -> Result<Option<Report>> {
    Ok(match run_scripts(guest, scripts.iter(), Duration::ZERO)? {
        Some(Down::Crashed { report, .. }) => Some(convert::report(*report)),
        _ => None,
    })
}

impl Stage<'_> {
    pub(super) fn fuzzing(&mut self, guest: &mut Guest) -> Result<()> {
        let Some(before) = self.before_or_skip(&[CheckKind::Fuzzing]) else { return Ok(()) };
        let mut campaign = Campaign::new(before.comparison().focus(&self.work.report.title));
        campaign.map = Some(before.map.clone().into());
        guest.restore()?;
        let (mut fuzzer, start) =
            (campaign.fuzzer(&before.descriptions, self.job.id.bits(), guest)?, Instant::now());
        let mut others = BTreeSet::new();
        while !has_fuzzed(start, fuzzer.counts().executions, self.job.host.repair.fuzz_time()) {
            let Some(Found { log, programs, .. }) = fuzzer.step(guest)? else { continue };
            let Some(report) = abaci_report::parse(&log).map(convert::report) else { continue };
            if self.is_own(&report) {
                return self.fail(
                    CheckKind::Variants,
                    format!("fuzzing still gives the crash: {}", report.title),
                    log,
                );
            } else if !others.insert(report.title.clone()) || self.is_old(&report) {
                continue;
            } else if self.is_new(guest, &report, &programs)? {
                return self.fail(
                    CheckKind::Fuzzing,
                    format!("fuzzing gives a new crash: {}", report.title),
                    log,
                );
            }
            self.job.note_stray_after(&programs, &log)?;
        }
        self.fresh = Some(fuzzer.corpus());
        let (counts, config) = (fuzzer.counts(), self.job.get(&self.work.trial.kernel.config)?);
        let lockdep = if String::from_utf8_lossy(&config).contains("\nCONFIG_PROVE_LOCKING=y") {
            "with"
        } else {
            "without"
        };
        let mut said = format!("no new crash in {} programs, {lockdep} lockdep", counts.executions);
        if !others.is_empty() {
            // This text goes into a pull request, and those crashes may not be public.
            said += &format!("; other crashes, which the patch did not bring: {}", others.len());
        }
        if counts.hangs > 0 {
            said += &format!("; the guest went silent {} times", counts.hangs);
        }
        self.say(
            CheckKind::Fuzzing,
            if counts.hangs > 0 { Grade::Noted } else { Grade::Passed },
            said,
        );
        Ok(())
    }

    /// Whether the patch brought it. One that cannot be repeated is the patch's if changed code is in its stacks.
    pub(super) fn is_new(
        &mut self,
        guest: &mut Guest,
        report: &Report,
        programs: &[Script],
    ) -> Result<bool> {
        let start = Instant::now();
        let repeats = |scripts: &[Script]| {
            Ok(start.elapsed() < TIME_TO_REDUCE
                && crash(guest, scripts)?.is_some_and(|it| same_after_reduction(&it, report)))
        };
        let reduced = reduce(programs, repeats)?;
        guest.restore()?;
        let Some(reduced) = reduced else {
            let mut names =
                [&report.frames, &report.freed, &report.allocated].into_iter().flatten();
            return Ok(
                names.any(|name| self.work.changes.functions.iter().any(|it| it.name == *name))
            );
        };
        let races = reduced.iter().flat_map(|it| &it.calls).any(|it| it.manner.races);
        let rounds = vec![reduced; if races { ROUNDS_OF_A_RACE } else { 1 }].concat();
        // If they give the bug's own crash there, the patch has only moved it.
        Ok(crash(&mut self.unpatched_loaded()?.guest, &rounds)?.is_none_or(|it| self.is_own(&it)))
    }
}
