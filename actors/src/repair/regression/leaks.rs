//! Asks kmemleak whether the changed code loses memory that it did not lose before.

use std::time::Duration;

use abaci_events::{CheckKind, Grade, Language};
use abaci_guest::{Collect, Guest, Leak, Patience, Script, image};
use abaci_tree::Result;

use super::Stage;
use crate::convert;

const MOST_PROGRAMS: usize = 120;
const BATCH: usize = 8;
/// A stale pointer on a stack hides the last object that was lost.
const RUNS_OF_REPRODUCER: usize = 3;

/// It is absent if the guest goes down, or cannot find leaks.
fn lost(
    guest: &mut Guest,
    scripts: &[Script],
    reproducer: Option<&[u8]>,
) -> Result<Option<Vec<Leak>>> {
    guest.restore()?;
    if let Some(program) = reproducer {
        guest.put("/reproducer", program)?;
        let patience = Patience { running: Duration::from_secs(1), exited: Duration::ZERO };
        for _ in 0..RUNS_OF_REPRODUCER {
            if guest.run_reproducer(patience)?.is_some() {
                return Ok(None);
            }
        }
    }
    for batch in scripts.chunks(BATCH) {
        if guest.run_all(&Vec::from_iter(batch.iter().map(|it| (it, Collect::Nothing))))?.is_err() {
            return Ok(None);
        }
    }
    guest.leaks()
}

fn objects(leaks: &[Leak], like: &Leak) -> u32 {
    leaks.iter().filter(|it| it.stack.first() == like.stack.first()).map(|it| it.objects).sum()
}

impl Stage<'_> {
    pub(super) fn leaks(&mut self, guest: &mut Guest) -> Result<()> {
        let scripts = self
            .before
            .map(|it| it.comparison().scripts(&it.descriptions, MOST_PROGRAMS))
            .unwrap_or_default();
        let (trial, functions) = (&self.work.trial, &self.work.changes.functions);
        // One that never ends would go on beside the scan.
        let is_quick = trial.language == Language::C && !self.races();
        let program = is_quick.then(|| {
            image::reproducer(convert::arch(trial.kernel.arch), &self.reproducer, &self.job.cancel)
        });
        let program = program.transpose()?.and_then(std::result::Result::ok);
        let Some(mut after) = lost(guest, &scripts, program.as_deref())? else {
            self.say(
                CheckKind::Leaks,
                Grade::Skipped,
                "the kernel has no kmemleak, or went down before its scan",
            );
            return Ok(());
        };
        let is_ours = |name: &String| {
            functions.iter().any(|it| it.name == *name)
                || self.before.map_or(true, |it| it.map.has_function(name))
        };
        after.retain(|leak| leak.stack.iter().any(is_ours));
        let before = if after.is_empty() { None } else { lost(self.unpatched()?, &scripts, None)? };
        let is_new = |leak: &&Leak| {
            objects(&after, leak) > 2 * objects(before.as_deref().unwrap_or_default(), leak)
        };
        let Some(leak) = after.iter().filter(is_new).max_by_key(|it| it.objects) else {
            let programs = scripts.len() + usize::from(program.is_some());
            self.say(
                CheckKind::Leaks,
                Grade::Passed,
                format!("kmemleak finds no new leak after {programs} programs"),
            );
            return Ok(());
        };
        let (stack, maker) =
            (leak.stack.join("\n  "), leak.stack.first().map_or("the kernel", String::as_str));
        let said = format!("it leaks {} objects that {maker} allocated", objects(&after, leak));
        self.fail(
            CheckKind::Leaks,
            said,
            format!(
                "{} objects of {} bytes in all are never freed. They come from:\n  {stack}\n",
                leak.objects, leak.bytes
            ),
        )
    }
}
