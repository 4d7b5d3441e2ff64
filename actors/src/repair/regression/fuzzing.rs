//! Fuzzes the patched kernel, starting from the programs that run the changed code and those that
//! crashed before the patch.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use abaci_events::{CheckKind, Grade, Report};
use abaci_fuzzer::{Campaign, FoundCrash};
use abaci_messages::{Text, message};
use abaci_rules::identity::same_after_reduction;
use abaci_runtime::Result;
use abaci_vm::{Guest, GuestFailure, Script, reduce};

use super::{RegressionRun, has_fuzzed_enough};
use crate::common::{convert, guests::run_scripts};

const TIME_TO_REDUCE: Duration = Duration::from_secs(45);
const RACE_REPEATS: usize = 200;

fn crash(guest: &mut Guest, scripts: &[Script]) -> Result<Option<Report>> {
    Ok(match run_scripts(guest, scripts.iter(), Duration::ZERO)? {
        Some(GuestFailure::Crashed { report, .. }) => Some(convert::report(*report)),
        _ => None,
    })
}

impl RegressionRun<'_> {
    pub(super) fn fuzzing(&mut self, guest: &mut Guest) -> Result<()> {
        let Some(baseline) = self.baseline_or_skip(&[CheckKind::Fuzzing]) else { return Ok(()) };
        let mut campaign =
            Campaign::new(baseline.comparison().focused_corpus(&self.work.report.title));
        campaign.map = Some(baseline.map.clone().into());
        guest.restore()?;
        let (mut fuzzer, start) =
            (campaign.fuzzer(&baseline.descriptions, self.job.id.bits(), guest)?, Instant::now());
        let mut others = BTreeSet::new();
        while !has_fuzzed_enough(
            start,
            fuzzer.counts().executions,
            self.job.host.repair.fuzz_time(),
        ) {
            let Some(FoundCrash { log, programs, .. }) = fuzzer.step(guest)? else { continue };
            let Some(report) = abaci_report::parse(&log).map(convert::report) else { continue };
            if self.is_target_crash(&report) {
                return self.fail(
                    CheckKind::Variants,
                    message!(
                        check_still_crashes,
                        program = message!(check_program_fuzzing),
                        title = report.title
                    ),
                    log,
                );
            } else if !others.insert(report.title.clone()) || self.is_known_crash(&report) {
                continue;
            } else if self.is_caused_by_patch(guest, &report, &programs)? {
                return self.fail(
                    CheckKind::Fuzzing,
                    message!(check_fuzzing_new_crash, title = report.title),
                    log,
                );
            }
            self.job.record_script_crash(&programs, &log)?;
        }
        self.patched_corpus = Some(fuzzer.corpus());
        let (counts, config) = (fuzzer.counts(), self.job.get(&self.work.trial.kernel.config)?);
        let has_lockdep = String::from_utf8_lossy(&config).contains("\nCONFIG_PROVE_LOCKING=y");
        let mut clauses = vec![match has_lockdep {
            true => message!(check_fuzzing_clean_with_lockdep, count = counts.executions),
            false => message!(check_fuzzing_clean_without_lockdep, count = counts.executions),
        }];
        if !others.is_empty() {
            // Only the count is given, because this text goes into a pull request and those crashes
            // may not be public.
            clauses.push(message!(check_fuzzing_other_crashes, count = others.len()));
        }
        if counts.hangs > 0 {
            clauses.push(message!(check_fuzzing_hangs, count = counts.hangs));
        }
        self.add_check(
            CheckKind::Fuzzing,
            if counts.hangs > 0 { Grade::Noted } else { Grade::Passed },
            Text::clauses(clauses),
        );
        Ok(())
    }

    /// Whether the patch introduced this crash. A crash that cannot be repeated is blamed on the
    /// patch if a changed function is in its stacks.
    pub(super) fn is_caused_by_patch(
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
        let races = reduced.iter().flat_map(|it| &it.calls).any(|it| it.properties.races);
        let rounds = vec![reduced; if races { RACE_REPEATS } else { 1 }].concat();
        // If the programs give the bug's own crash on the unpatched kernel, the patch has only
        // moved that crash.
        Ok(crash(&mut self.unpatched_with_reproducer()?.guest, &rounds)?
            .is_none_or(|it| self.is_target_crash(&it)))
    }
}
