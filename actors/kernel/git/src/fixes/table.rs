//! An append-only file of fixed-width rows of `u32`, which can be searched by any column.

use std::{
    cell::{Cell, OnceCell},
    fs::{self, File},
    io::{self, Write},
    ops::RangeInclusive,
    path::Path,
};

/// A column is sorted only after this many linear scans, which cost about as much as one sort. A
/// query about a single commit needs fewer scans than this.
const SCANS_BEFORE_SORTING: u32 = 40;

pub(super) struct Table<const WIDTH: usize> {
    bytes: Vec<u8>,
    scans: [Cell<u32>; WIDTH],
    /// For each column, its `(value, row)` pairs in sorted order.
    sorted: [OnceCell<Vec<(u32, u32)>>; WIDTH],
}

/// Truncates the file to `kept` bytes, then appends `bytes`. Anything past `kept` was left by an
/// interrupted update.
pub(super) fn append(path: &Path, kept: usize, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    file.set_len(kept as u64)?;
    file.write_all(bytes)
}

impl<const WIDTH: usize> Table<WIDTH> {
    /// Reads the file's first `rows` rows, or all of them if it has fewer.
    pub(super) fn read(path: &Path, rows: usize) -> Self {
        let mut bytes = fs::read(path).unwrap_or_default();
        bytes.truncate((bytes.len() / (4 * WIDTH)).min(rows) * 4 * WIDTH);
        Self {
            bytes,
            scans: [const { Cell::new(0) }; WIDTH],
            sorted: [const { OnceCell::new() }; WIDTH],
        }
    }

    pub(super) fn extend(&mut self, path: &Path, rows: &[[u32; WIDTH]]) -> io::Result<()> {
        let kept = self.bytes.len();
        self.bytes.extend(rows.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
        self.sorted = [const { OnceCell::new() }; WIDTH];
        append(path, kept, &self.bytes[kept..])
    }

    fn raw(&self) -> &[[[u8; 4]; WIDTH]] {
        self.bytes.as_chunks().0.as_chunks().0
    }

    pub(super) fn len(&self) -> usize {
        self.raw().len()
    }

    pub(super) fn row(&self, row: u32) -> [u32; WIDTH] {
        self.raw()[row as usize].map(u32::from_le_bytes)
    }

    /// The rows whose first column is `value`. The table must be sorted by that column.
    pub(super) fn starting_with(&self, value: u32) -> std::ops::Range<u32> {
        let before =
            |value| self.raw().partition_point(|row| u32::from_le_bytes(row[0]) < value) as u32;
        before(value)..before(value + 1)
    }

    /// The rows that have one of these values in the column.
    pub(super) fn find(&self, column: usize, values: RangeInclusive<u32>) -> Vec<u32> {
        let all = || self.raw().iter().map(|row| u32::from_le_bytes(row[column])).zip(0..);
        let (low, high) = values.into_inner();
        self.scans[column].update(|scans| scans.saturating_add(1));
        if self.scans[column].get() <= SCANS_BEFORE_SORTING {
            return all()
                .filter(|it| it.0.wrapping_sub(low) <= high - low)
                .map(|it| it.1)
                .collect();
        }
        let sorted = self.sorted[column].get_or_init(|| {
            let mut sorted = Vec::from_iter(all());
            sorted.sort_unstable();
            sorted
        });
        let from = &sorted[sorted.partition_point(|it| it.0 < low)..];
        from.iter().take_while(|it| it.0 <= high).map(|it| it.1).collect()
    }
}
