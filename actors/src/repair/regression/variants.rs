//! Other ways to the crash: programs that gave it before, the reproducer with other numbers, and
//! for a race, many more runs.

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, Instant},
};

use abaci_csource::{integer, words};
use abaci_events::{CheckKind, Grade, Language, Trigger};
use abaci_runtime::Result;
use abaci_vm::{Down, image};
use regex::{Captures, Regex};

use super::Stage;
use crate::common::{convert, guests::run_scripts, trial::Loaded};

const MOST_CONSTANTS: usize = 3;
static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b[0-9]\w*").expect("valid"));

/// `source` with each number that a patch names made one more, and one less.
fn renumbered(source: &str, constants: &[String]) -> Vec<String> {
    let own = BTreeSet::from_iter(NUMBER.find_iter(source).filter_map(|it| integer(it.as_str())));
    let named =
        constants.iter().filter_map(|it| it.parse().ok()).filter(|it| *it > 1 && own.contains(it));
    let with = |old: u64, new: u64| {
        let number = |it: &Captures<'_>| match integer(&it[0]) == Some(old) {
            true => {
                format!("{new:#x}{}", &it[0][it[0].trim_end_matches(['u', 'U', 'l', 'L']).len()..])
            }
            false => it[0].to_owned(),
        };
        NUMBER.replace_all(source, number).into_owned()
    };
    named
        .rev()
        .take(MOST_CONSTANTS)
        .flat_map(|it: u64| [with(it, it.wrapping_add(1)), with(it, it - 1)])
        .collect()
}

impl Stage<'_> {
    pub(super) fn variants(&mut self, loaded: &mut Loaded) -> Result<()> {
        type Way<'a> = fn(&mut Stage<'a>, &mut Loaded) -> Result<Option<usize>>;
        let ways: [(Way<'_>, &str); 3] = [
            (Self::other_programs, "other programs that gave it"),
            (Self::other_numbers, "renumbered reproducers"),
            (Self::more_runs, "more runs of the reproducer"),
        ];
        let mut tried = Vec::new();
        for (way, what) in ways {
            let Some(count) = way(self, loaded)? else { return Ok(()) };
            tried.extend((count > 0).then(|| format!("{what}: {count}")));
        }
        self.say(CheckKind::Variants, Grade::Passed, format!("no crash from {}", tried.join("; ")));
        Ok(())
    }

    /// Each of these gives how many it tried, unless the check has failed.
    fn other_programs(&mut self, loaded: &mut Loaded) -> Result<Option<usize>> {
        let scripts = self.own_scripts();
        for script in scripts.chunks(1) {
            let Some(down) = run_scripts(&mut loaded.guest, script.iter(), Duration::ZERO)? else {
                continue;
            };
            // Past the bug, a long program may go on to another defect.
            if let Down::Crashed { report, log, .. } = &down
                && let report = convert::report((**report).clone())
                && !self.is_own(&report)
                && (self.is_old(&report) || !self.is_new(&mut loaded.guest, &report, script)?)
            {
                if !self.is_old(&report) {
                    self.job.note_stray_after(script, log)?;
                }
                continue;
            }
            self.blame(CheckKind::Variants, "another program", down)?;
            return Ok(None);
        }
        Ok(Some(scripts.len()))
    }

    fn other_numbers(&mut self, loaded: &mut Loaded) -> Result<Option<usize>> {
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
            let Some(down) = loaded.run_instead(&program, slowest)? else { continue };
            let is_old = match self.unpatched_loaded()?.run_instead(&program, slowest)? {
                Some(Down::Crashed { report, log, .. }) => {
                    let is_other = !self.is_own(&convert::report(*report));
                    let trigger = || Ok(Some(Trigger::C { source: self.job.put(source)? }));
                    is_other && self.job.note_stray(&log, trigger).map(|()| true)?
                }
                hung => hung.is_some(),
            };
            if !is_old
                && self.blame(
                    CheckKind::Variants,
                    "the reproducer with a number next to one that the patch names",
                    down,
                )?
            {
                return Ok(None);
            }
        }
        Ok(Some(sources.len()))
    }

    /// The first is given the time for a late crash, and for the kernel to report a task that is stuck.
    fn more_runs(&mut self, loaded: &mut Loaded) -> Result<Option<usize>> {
        let races = words(&self.reproducer)
            .iter()
            .any(|it| ["pthread_create", "fork", "clone", "async"].contains(it));
        let (start, slowest, mut runs) =
            (Instant::now(), Duration::from_millis(self.work.trial.slowest_ms), 0);
        while runs == 0 || races && start.elapsed() < self.job.host.repair.fuzz_time() {
            runs += 1;
            if let Some(down) = loaded.run((runs > 1).then_some(slowest))?
                && self.blame(CheckKind::Variants, "a further run of the reproducer", down)?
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
    fn a_number_is_known_by_its_value_however_it_is_written() {
        let variants =
            renumbered("f(0x10ul, 16, x16, 1);", &["1".into(), "16".into(), "99".into()]);
        assert_eq!(variants, ["f(0x11ul, 0x11, x16, 1);", "f(0xful, 0xf, x16, 1);"]);
    }
}
