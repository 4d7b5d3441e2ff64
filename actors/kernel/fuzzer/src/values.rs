//! Generates random integers, lengths and byte buffers for arguments.

use std::ops::RangeInclusive;

use abaci_syzlang::{Content, Meaning};
use rand::{RngExt, seq::IndexedRandom};

use crate::generate::Generator;

impl Generator<'_> {
    pub(crate) fn integer_for(&mut self, meaning: &Meaning) -> u64 {
        match meaning {
            Meaning::Constant(value) => *value,
            Meaning::Range(range, step) => {
                let steps = range.end().wrapping_sub(*range.start()) / step;
                let taken = match self.below(3) {
                    0 => self.rng.random_range(0..=steps),
                    _ => self.integer().min(steps),
                };
                range.start().wrapping_add(taken * step)
            }
            Meaning::Flags(values) if !self.one_in(8) => {
                // Values with overlapping bits are usually an enum, and not flags to combine.
                let bits = values.iter().fold(0, |all, value| all | value).count_ones();
                if values.iter().map(|value| value.count_ones()).sum::<u32>() > bits
                    && self.one_in(2)
                {
                    return values.choose(&mut self.rng).copied().unwrap_or(0);
                }
                let count = [0, 1, 1, 1, 2, 3][self.below(6)];
                let all = values.sample(&mut self.rng, count).fold(0, |all, flag| all | flag);
                // One of the values may be a mask of all valid flags, so sometimes take a random
                // subset.
                if self.one_in(6) {
                    all & self.rng.random::<u64>() & self.rng.random::<u64>()
                } else {
                    all
                }
            }
            _ => self.integer(),
        }
    }

    /// A random integer. It is mostly small, because most arguments are counts, indices and flags,
    /// and otherwise often near a boundary.
    pub(crate) fn integer(&mut self) -> u64 {
        match self.below(16) {
            0..=2 => 0,
            3..=7 => self.rng.random_range(1..=4),
            8..=9 => self.rng.random_range(0..=32),
            10 => self.rng.random_range(0..=1024),
            11 => 1 << self.below(32),
            12 => (1u64 << [7, 8, 12, 15, 16, 31, 32, 63][self.below(8)]) - self.below(2) as u64,
            13 => self.rng.random_range(1..=4u64).wrapping_neg(),
            _ => self.rng.random::<u64>() >> self.below(64),
        }
    }

    /// A `size`-byte integer that is large or near a limit, to overflow sizes, shifts and sums.
    pub(crate) fn extreme_integer(&mut self, size: u8) -> u64 {
        let bits = 8 * u32::from(size.clamp(1, 8));
        let (max, step) = (u64::MAX >> (64 - bits), self.below(2) as u64);
        match self.below(8) {
            0 => step,
            1 => max - step,
            2 => max / 2 + step,
            3 => (1 << self.rng.random_range(0..bits)) - step,
            4 => self.rng.random_range(16..=72),
            5 => max - self.rng.random_range(0..=72),
            _ => self.rng.random_range(0..=max),
        }
    }

    /// A random length in `range`, seldom more than `usual` above the minimum.
    pub(super) fn length(&mut self, range: &RangeInclusive<u64>, usual: usize) -> usize {
        let bound = match self.below(20) {
            0 => usual * usual * 4,
            1..=3 => usual * 8,
            _ => usual,
        };
        let (min, max) = (*range.start() as usize, *range.end() as usize);
        min + self.below(bound.min(max - min + 1))
    }

    pub(super) fn bytes(&mut self, length: &RangeInclusive<u64>, content: &Content) -> Vec<u8> {
        let count = self.length(length, 33);
        match content {
            Content::OneOf(values) => values.choose(&mut self.rng).cloned().unwrap_or_default(),
            Content::Blob(_) => Vec::new(),
            Content::Glob(pattern) => {
                let file = self.files.get(pattern).and_then(|it| it.choose(&mut self.rng));
                format!("{}\0", file.map_or("", String::as_str)).into()
            }
            Content::Text { terminated } => {
                let mut text = self.text(count.max(1));
                text.extend(terminated.then_some(0));
                text
            }
            // A fixed-size buffer in a struct stays zero as often as the struct's integers do.
            Content::Any
                if length.start() == length.end() && self.rng.random_bool(self.sparseness) =>
            {
                vec![0; count]
            }
            Content::Any => match self.below(5) {
                0 => vec![0; count],
                1 => (0..count).map(|_| self.rng.random()).collect(),
                2 => {
                    let words = std::iter::repeat_with(|| (self.integer() as u32).to_le_bytes());
                    words.flatten().take(count).collect()
                }
                3 => self.text(count),
                _ => {
                    let used = self.below(count + 1);
                    let mut text = self.text(used);
                    text.resize(count, 0);
                    text
                }
            },
        }
    }

    /// Random text from a tiny alphabet, so that two calls often use the same name.
    fn text(&mut self, count: usize) -> Vec<u8> {
        let count = if self.one_in(3) { count.min(1) } else { count };
        (0..count).map(|_| b"aab0"[self.below(4)]).collect()
    }
}
