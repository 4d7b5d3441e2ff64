//! Tries other ways to trigger the crash: other programs that gave it before, the reproducer with
//! changed constants, and, for a race, many more runs.

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, Instant},
};

use abaci_csource::{parse_integer, words};
use abaci_events::{CheckKind, Grade, Language, Trigger};
use abaci_messages::{Text, message};
use abaci_runtime::Result;
use abaci_vm::{GuestFailure, image};
use regex::{Captures, Regex};

use super::RegressionRun;
use crate::common::{convert, guests::run_scripts, trial::ReproducerGuest};

const MAX_CONSTANTS: usize = 3;
static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b[0-9]\w*").expect("valid"));

/// Returns variants of `source`. In each, one constant that the patch mentions is increased or
/// decreased by one.
fn renumbered(source: &str, constants: &[String]) -> Vec<String> {
    let own =
        BTreeSet::from_iter(NUMBER.find_iter(source).filter_map(|it| parse_integer(it.as_str())));
    let named =
        constants.iter().filter_map(|it| it.parse().ok()).filter(|it| *it > 1 && own.contains(it));
    let with = |old: u64, new: u64| {
        let number = |it: &Captures<'_>| match parse_integer(&it[0]) == Some(old) {
            true => {
                format!("{new:#x}{}", &it[0][it[0].trim_end_matches(['u', 'U', 'l', 'L']).len()..])
            }
            false => it[0].to_owned(),
        };
        NUMBER.replace_all(source, number).into_owned()
    };
    named
        .rev()
        .take(MAX_CONSTANTS)
        .flat_map(|it: u64| [with(it, it.wrapping_add(1)), with(it, it - 1)])
        .collect()
}

impl RegressionRun<'_> {
    pub(super) fn variants(&mut self, loaded: &mut ReproducerGuest) -> Result<()> {
        type Method<'a> = fn(&mut RegressionRun<'a>, &mut ReproducerGuest) -> Result<Option<usize>>;
        type Describe = fn(usize) -> Text;
        let methods: [(Method<'_>, Describe); 3] = [
            (Self::other_programs, |count| message!(check_tried_other_programs, count)),
            (Self::other_numbers, |count| message!(check_tried_renumbered, count)),
            (Self::more_runs, |count| message!(check_tried_more_runs, count)),
        ];
        let mut tried = Vec::new();
        for (method, describe) in methods {
            let Some(count) = method(self, loaded)? else { return Ok(()) };
            tried.extend((count > 0).then(|| describe(count)));
        }
        let summary = message!(check_variants_passed, tried = Text::clauses(tried));
        self.add_check(CheckKind::Variants, Grade::Passed, summary);
        Ok(())
    }

    /// This method and the next two return how many tries they made, or `None` if the check failed.
    fn other_programs(&mut self, loaded: &mut ReproducerGuest) -> Result<Option<usize>> {
        let scripts = self.target_crash_scripts();
        for script in scripts.chunks(1) {
            let Some(failure) = run_scripts(&mut loaded.guest, script.iter(), Duration::ZERO)?
            else {
                continue;
            };
            // With the bug fixed, a long program may run further and hit another defect.
            if let GuestFailure::Crashed { report, log, .. } = &failure
                && let report = convert::report((**report).clone())
                && !self.is_target_crash(&report)
                && (self.is_known_crash(&report)
                    || !self.is_caused_by_patch(&mut loaded.guest, &report, script)?)
            {
                if !self.is_known_crash(&report) {
                    self.job.record_script_crash(script, log)?;
                }
                continue;
            }
            self.fail_unless_known(CheckKind::Variants, message!(check_program_other), failure)?;
            return Ok(None);
        }
        Ok(Some(scripts.len()))
    }

    fn other_numbers(&mut self, loaded: &mut ReproducerGuest) -> Result<Option<usize>> {
        let (trial, slowest) =
            (&self.work.trial, Some(Duration::from_millis(self.work.trial.slowest_ms)));
        let constants =
            if trial.language == Language::C { &self.work.changes.constants[..] } else { &[] };
        let sources = renumbered(&String::from_utf8_lossy(&self.reproducer), constants);
        for source in &sources {
            let program = image::reproducer(
                convert::arch(trial.kernel.arch),
                source.as_bytes(),
                &self.job.cancel,
            )?;
            let Ok(program) = program else { continue };
            let Some(failure) = loaded.run_instead(&program, slowest)? else { continue };
            let is_known_crash =
                match self.unpatched_with_reproducer()?.run_instead(&program, slowest)? {
                    Some(GuestFailure::Crashed { report, log, .. }) => {
                        let is_other = !self.is_target_crash(&convert::report(*report));
                        let trigger = || Ok(Some(Trigger::C { source: self.job.put(source)? }));
                        is_other && self.job.record_side_crash(&log, trigger).map(|()| true)?
                    }
                    hung => hung.is_some(),
                };
            if !is_known_crash
                && self.fail_unless_known(
                    CheckKind::Variants,
                    message!(check_program_renumbered),
                    failure,
                )?
            {
                return Ok(None);
            }
        }
        Ok(Some(sources.len()))
    }

    /// Runs the reproducer again, repeatedly if it may race. The first run waits long enough for a
    /// late crash, and for the kernel to report a hung task.
    fn more_runs(&mut self, loaded: &mut ReproducerGuest) -> Result<Option<usize>> {
        let races = words(&self.reproducer)
            .iter()
            .any(|it| ["pthread_create", "fork", "clone", "async"].contains(it));
        let (start, slowest, mut runs) =
            (Instant::now(), Duration::from_millis(self.work.trial.slowest_ms), 0);
        while runs == 0 || races && start.elapsed() < self.job.host.repair.fuzz_time() {
            runs += 1;
            if let Some(failure) = loaded.run((runs > 1).then_some(slowest))?
                && self.fail_unless_known(
                    CheckKind::Variants,
                    message!(check_program_rerun),
                    failure,
                )?
            {
                return Ok(None);
            }
        }
        Ok(Some(runs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_is_matched_by_value_in_any_notation() {
        let variants =
            renumbered("f(0x10ul, 16, x16, 1);", &["1".into(), "16".into(), "99".into()]);
        assert_eq!(variants, ["f(0x11ul, 0x11, x16, 1);", "f(0xful, 0xf, x16, 1);"]);
    }
}
