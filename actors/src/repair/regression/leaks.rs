//! Asks kmemleak whether the changed code loses memory that it did not lose before.

use std::time::Duration;

use abaci_events::{CheckKind, Grade, Language};
use abaci_runtime::Result;
use abaci_vm::{Collect, Down, Guest, Leak, Patience, Script, image};

use super::Stage;
use crate::common::convert;

const MOST_PROGRAMS: usize = 120;
const BATCH: usize = 8;
/// A stale pointer on a stack hides the last object that was lost.
const RUNS_OF_REPRODUCER: usize = 3;

/// One that would go on for ever is ended, so that the scan finds the kernel at rest.
struct Bounded {
    program: Vec<u8>,
    seconds: u64,
}

fn lost(
    guest: &mut Guest,
    scripts: &[Script],
    reproducer: Option<&Bounded>,
) -> Result<std::result::Result<Option<Vec<Leak>>, Down>> {
    guest.restore()?;
    if let Some(Bounded { program, seconds }) = reproducer {
        guest.put("/reproducer", program)?;
        let patience = Patience {
            running: Duration::from_millis(1000 * seconds + 500),
            exited: Duration::ZERO,
        };
        for _ in 0..RUNS_OF_REPRODUCER {
            if let Some(down) = guest.run_reproducer(patience)? {
                return Ok(Err(down));
            }
        }
    }
    for batch in scripts.chunks(BATCH) {
        if let Err(down) =
            guest.run_all(&Vec::from_iter(batch.iter().map(|it| (it, Collect::Nothing))))?
        {
            return Ok(Err(down));
        }
    }
    Ok(guest.leaks()?)
}

fn objects(leaks: &[Leak], like: &Leak) -> u32 {
    leaks.iter().filter(|it| it.stack.first() == like.stack.first()).map(|it| it.objects).sum()
}

impl Stage<'_> {
    fn bounded(&self) -> Result<Option<Bounded>> {
        let trial = Some(&self.work.trial).filter(|it| it.language == Language::C);
        let Some(trial) = trial else { return Ok(None) };
        let seconds = trial.slowest_ms.div_ceil(1000).max(1);
        let deadline = include_str!("deadline.c").replace("(SECONDS)", &format!("({seconds})"));
        let source = [&self.reproducer, deadline.as_bytes()].concat();
        let program =
            image::reproducer(convert::arch(trial.kernel.arch), &source, &self.job.cancel)?;
        Ok(program.ok().map(|program| Bounded { program, seconds }))
    }

    pub(super) fn leaks(&mut self, guest: &mut Guest) -> Result<()> {
        let clean = self
            .before
            .map(|it| it.comparison().scripts(&it.descriptions, MOST_PROGRAMS))
            .unwrap_or_default();
        let (all, reproducer) = ([self.own_scripts(), clean.clone()].concat(), self.bounded()?);
        let mut after = match lost(guest, &all, reproducer.as_ref())? {
            Ok(Some(leaks)) => leaks,
            Ok(None) => {
                self.say(CheckKind::Leaks, Grade::Skipped, "the kernel has no kmemleak");
                return Ok(());
            }
            Err(down) => return self.went_down(down, &clean),
        };
        let work = self.work;
        let is_changed = |name: &String| work.changes.functions.iter().any(|it| it.name == *name);
        let is_ours = |name: &String| {
            is_changed(name) || self.before.map_or(true, |it| it.map.has_function(name))
        };
        after.retain(|leak| leak.stack.iter().any(is_ours));
        let before = if after.is_empty() {
            Some(Vec::new())
        } else {
            lost(self.unpatched()?, &clean, None)?.ok().flatten()
        };
        let is_new = |leak: &&Leak| {
            objects(&after, leak) > 2 * objects(before.as_deref().unwrap_or_default(), leak)
        };
        let is_near = |leak: &Leak| {
            leak.stack.iter().any(|it| is_changed(it) || work.report.allocated.first() == Some(it))
        };
        let Some(leak) = after.iter().filter(is_new).max_by_key(|it| (is_near(it), it.objects))
        else {
            let what = if reproducer.is_some() { "the reproducer and " } else { "" };
            self.say(
                CheckKind::Leaks,
                Grade::Passed,
                format!("kmemleak finds no new leak after {what}{} programs", all.len()),
            );
            return Ok(());
        };
        let (stack, maker) =
            (leak.stack.join("\n  "), leak.stack.first().map_or("the kernel", String::as_str));
        let said = format!("it leaks {} objects that {maker} allocated", objects(&after, leak));
        // What crashed without the patch may always have leaked something else on its way.
        let is_proved = before.is_some()
            && (is_near(leak)
                || lost(guest, &clean, None)?
                    .ok()
                    .flatten()
                    .is_some_and(|it| objects(&it, leak) > 0));
        if !is_proved {
            let said = format!("{said}, which it may have done without the patch");
            self.say(CheckKind::Leaks, Grade::Noted, &said);
            self.done.doubt = Some(said);
            return Ok(());
        }
        self.fail(
            CheckKind::Leaks,
            said,
            format!(
                "{} objects of {} bytes in all are never freed. They come from:\n  {stack}\n",
                leak.objects, leak.bytes
            ),
        )
    }

    fn went_down(&mut self, down: Down, clean: &[Script]) -> Result<()> {
        let is_own = matches!(&down, Down::Crashed { report, .. } if self.is_own(&convert::report((**report).clone())));
        if is_own {
            return self
                .blame(CheckKind::Variants, "the reproducer run again, or another program,", down)
                .map(drop);
        }
        let unpatched = lost(self.unpatched()?, clean, None)?.err();
        if let Some(Down::Crashed { log, .. }) = &unpatched {
            self.job.note_stray_after(clean, log)?;
        }
        if unpatched.is_some() || !self.blame(CheckKind::Leaks, "the search for leaks", down)? {
            self.say(
                CheckKind::Leaks,
                Grade::Skipped,
                "another defect brought the kernel down before the scan",
            );
        }
        Ok(())
    }
}
