//! Compares texts by the lines that they have, wherever those lines are.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

/// A shorter line, such as a lone brace, is a feature only together with its neighbour.
const MIN_TELLING_BYTES: usize = 8;

/// How often a text has each of its features. A feature is a line, or two lines that follow each
/// other. So moving or deleting a line changes the features too. Indentation and empty lines are
/// ignored.
pub(crate) struct Features(FxHashMap<u64, u32>);

/// A feature whose count an edit changes.
#[derive(Clone, Copy)]
pub(crate) struct FeatureChange {
    pub(crate) feature: u64,
    old: u32,
    new: u32,
}

impl Features {
    pub(crate) fn of(text: &[u8]) -> Self {
        let mut counts = FxHashMap::with_capacity_and_hasher(text.len() / 20, FxBuildHasher);
        let (mut previous, mut start) = (0, 0);
        for end in memchr::memchr_iter(b'\n', text).chain([text.len()]) {
            let line = text[std::mem::replace(&mut start, end + 1)..end].trim_ascii();
            if !line.is_empty() {
                let own = FxBuildHasher.hash_one(line);
                if line.len() >= MIN_TELLING_BYTES {
                    *counts.entry(own).or_default() += 1;
                }
                *counts.entry(FxBuildHasher.hash_one((previous, own))).or_default() += 1;
                previous = own;
            }
        }
        counts.extend((previous != 0).then(|| (FxBuildHasher.hash_one((previous, 0)), 1)));
        Self(counts)
    }

    fn count(&self, feature: u64) -> u32 {
        self.0.get(&feature).copied().unwrap_or(0)
    }

    /// How many features two texts share, if that is at least half of each.
    pub(crate) fn likeness(&self, other: &Self) -> Option<usize> {
        let shared = self.0.keys().filter(|it| other.0.contains_key(it)).count();
        (shared > 0 && 2 * shared >= self.0.len().max(other.0.len())).then_some(shared)
    }

    pub(crate) fn changes_to(&self, new: &Self) -> Vec<FeatureChange> {
        let kept = self.0.iter().map(|(&feature, &old)| FeatureChange {
            feature,
            old,
            new: new.count(feature),
        });
        let added = new.0.iter().filter(|it| !self.0.contains_key(it.0));
        let added = added.map(|(&feature, &new)| FeatureChange { feature, old: 0, new });
        kept.filter(|it| it.old != it.new).chain(added).collect()
    }
}

impl FeatureChange {
    pub(crate) fn is_added(self) -> bool {
        self.new > self.old
    }

    /// Whether a text is as it would be after this change, and not as before it.
    pub(crate) fn is_made_in(self, text: &Features) -> bool {
        let count = text.count(self.feature);
        if self.is_added() { count > self.old } else { count < self.old }
    }
}
