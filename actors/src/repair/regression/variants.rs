//! Other ways to the crash: programs that gave it before, the reproducer with other numbers, and
//! for a race, many more runs.

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, Instant},
};

use abaci_events::{CheckKind, Grade, Language};
use abaci_guest::{Down, image};
use abaci_tree::{Result, integer, words};
use regex::{Captures, Regex};

use super::{Stage, again};
use crate::{convert, reproduce, trial::Loaded};

const MOST_PROGRAMS: usize = 8;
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
    pub(super) fn load(&self) -> Result<Loaded> {
        again(Loaded::boot(
            self.job,
            &self.work.trial.kernel,
            &self.reproducer,
            self.work.trial.language,
        )?)
    }

    /// Whether the reproducer has several threads or processes.
    pub(super) fn races(&self) -> bool {
        words(&self.reproducer)
            .iter()
            .any(|it| ["pthread_create", "fork", "clone", "async"].contains(it))
    }

    /// Says whether `down` is the bug's crash, which fails the check.
    fn recurs(&mut self, down: Option<Down>, how: &str) -> Result<bool> {
        match down {
            Some(Down::Crashed { report, log, .. })
                if self.is_own(&convert::report((*report).clone())) =>
            {
                self.fail(
                    CheckKind::Variants,
                    format!("{how} still gives the crash: {}", report.title),
                    log,
                )
                .map(|()| true)
            }
            _ => Ok(false),
        }
    }

    pub(super) fn variants(&mut self, loaded: &mut Loaded) -> Result<()> {
        let (job, trial) = (self.job, &self.work.trial);
        let (slowest, mut runs) = (Some(Duration::from_millis(trial.slowest_ms)), 0);
        let crashes = self.before.into_iter().flat_map(|it| &it.crashes);
        let scripts = Vec::from_iter(
            crashes.filter(|it| self.is_own(&it.1)).map(|it| &it.0).take(MOST_PROGRAMS),
        );
        for script in &scripts {
            if self.recurs(
                reproduce::run(&mut loaded.guest, [*script].into_iter(), Duration::ZERO)?,
                "another program",
            )? {
                return Ok(());
            }
        }
        let source = String::from_utf8_lossy(&self.reproducer).into_owned();
        let sources = if trial.language == Language::C {
            renumbered(&source, &self.work.changes.constants)
        } else {
            Vec::new()
        };
        for source in &sources {
            let Ok(program) = image::reproducer(
                convert::arch(trial.kernel.arch),
                source.as_bytes(),
                &job.cancel,
            )?
            else {
                continue;
            };
            if self.recurs(
                loaded.run_instead(&program, slowest)?,
                "the reproducer with a number next to one that the patch names",
            )? {
                return Ok(());
            }
        }
        let start = Instant::now();
        while self.races() && start.elapsed() < job.host.repair.fuzz_time() {
            runs += 1;
            if self.recurs(
                loaded.run(slowest)?,
                &format!("run {} of the reproducer", trial.runs + runs),
            )? {
                return Ok(());
            }
        }
        let tried = [
            (scripts.len(), "other programs that gave it"),
            (sources.len(), "renumbered reproducers"),
            (runs as usize, "more runs of the race"),
        ];
        match Vec::from_iter(
            tried.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}")),
        ) {
            tried if tried.is_empty() => {
                self.say(CheckKind::Variants, Grade::Skipped, "no other way to the crash is known")
            }
            tried => self.say(
                CheckKind::Variants,
                Grade::Passed,
                format!("no crash from {}", tried.join(", ")),
            ),
        }
        Ok(())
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
