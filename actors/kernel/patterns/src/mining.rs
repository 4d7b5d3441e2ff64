//! Takes the fixes of a history into the library.

use abaci_git::{Hash, Mined, Store};
use abaci_process::{Cancel, Result};
use serde::Serialize;

use crate::{Library, Pattern, keys::PHRASES};

/// A larger change teaches no pattern, and would crowd the crash's own code out of a prompt.
const LARGEST_PATCH: usize = 8 << 10;
/// More than this is left to `abaci patterns build`, so that no repair waits for it.
const MOST_FOLLOWED: usize = 20_000;

#[derive(Debug, Default, Serialize)]
pub struct Update {
    /// The new commits whose message speaks of a fix, and those of them that were taken.
    pub read: usize,
    pub added: usize,
}

fn fix_pattern() -> String {
    let phrases = PHRASES.iter().flat_map(|it| it.1).map(|it| it.replace(' ', "[ -]"));
    let marks =
        ["^ *Fixes:", "Call Trace", "KASAN", "UBSAN", "syzbot", "oops", "crash"].map(str::to_owned);
    Vec::from_iter(phrases.chain(marks)).join("|")
}

impl Library {
    /// Reads only the commits behind `tip` that no earlier update has.
    pub fn mine(&self, store: &Store, tip: Hash, cancel: &Cancel) -> Result<Update> {
        let mut writer = self.writer(cancel)?;
        let commits = store.new_commits(tip, &writer.tips, Some(&fix_pattern()), usize::MAX)?;
        let mut update = Update { read: commits.len(), added: 0 };
        store.mine(&commits, |Mined { commit, time, message, diff, .. }| {
            if diff.len() <= LARGEST_PATCH && diff.contains("\n@@") {
                writer.add(&Pattern::new(commit, time, &message, diff, None))?;
                update.added += 1;
            }
            Ok(())
        })?;
        writer.tips.retain(|it| *it != tip);
        writer.tips.push(tip);
        writer.finish().map(|()| update)
    }

    /// As [`Self::mine`], if `tip` is a little ahead of a history that has been mined.
    pub fn follow(&self, store: &Store, tip: Hash, cancel: &Cancel) -> Result<Update> {
        let known = store.having(&self.tips()?)?;
        let ahead = if known.is_empty() {
            0
        } else {
            store.new_commits(tip, &known, None, MOST_FOLLOWED)?.len()
        };
        if (1..MOST_FOLLOWED).contains(&ahead) {
            self.mine(store, tip, cancel)
        } else {
            Ok(Update::default())
        }
    }
}
