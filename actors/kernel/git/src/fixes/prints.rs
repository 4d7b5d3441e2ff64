//! Patch ids, which cost a diff each and so are made only when needed, and kept.

use std::fs;

use abaci_process::{Error, Result, run};
use rustc_hash::FxHashMap;

use super::{
    index::{Index, Row},
    table::Table,
};
use crate::{Hash, Store};

pub(super) const PRINTS: &str = "prints";
/// The two tips for which every commit that upstream's tags name has its patch id.
pub(super) const PRINTED: &str = "printed";
/// Commits are diffed so many at a time, which bounds memory.
const CHUNK: usize = 1000;

pub(super) struct Prints {
    /// A commit, and the first 64 bits of its patch id, or zeros if it changes nothing.
    table: Table<3>,
    by_row: FxHashMap<Row, [u32; 2]>,
}

impl Prints {
    pub(super) fn read(index: &Index) -> Self {
        let table = Table::read(&index.directory.join(PRINTS), usize::MAX);
        let by_row = (0..table.len() as u32)
            .map(|at| table.row(at))
            .map(|[row, a, b]| (row, [a, b]))
            .collect();
        Self { table, by_row }
    }

    pub(super) fn are_made_for(index: &Index, tips: &str) -> bool {
        fs::read_to_string(index.directory.join(PRINTED)).is_ok_and(|it| it == tips)
    }

    pub(super) fn note_made_for(index: &Index, tips: &str) -> Result<()> {
        fs::write(index.directory.join(PRINTED), tips).map_err(Error::file(&index.directory))
    }

    pub(super) fn make(
        &mut self,
        store: &Store,
        index: &Index,
        rows: impl Iterator<Item = Row>,
    ) -> Result<()> {
        let mut rows = Vec::from_iter(
            rows.filter(|row| index.is_patch(*row) && !self.by_row.contains_key(row)),
        );
        rows.sort_unstable();
        rows.dedup();
        for rows in rows.chunks(CHUNK) {
            let commits = Vec::from_iter(rows.iter().map(|row| index.hash(*row)));
            let patches =
                store.read_each(&["diff-tree", "--stdin", "-p", "--no-ext-diff"], &commits)?;
            let ids =
                run(store.git().args(["patch-id", "--stable"]), &patches, &store.cancel)?.text();
            let parse = |line: &str| {
                let word = |at: usize| u32::from_str_radix(line.get(at..at + 8)?, 16).ok();
                Some((line.split_once(' ')?.1.parse().ok()?, [word(0)?, word(8)?]))
            };
            let ids: FxHashMap<Hash, [u32; 2]> = ids.lines().filter_map(parse).collect();
            let made = rows
                .iter()
                .zip(commits)
                .map(|(row, commit)| (*row, ids.get(&commit).copied().unwrap_or_default()));
            let made = Vec::from_iter(made.map(|(row, [a, b])| [row, a, b]));
            self.table
                .extend(&index.directory.join(PRINTS), &made)
                .map_err(Error::file(&index.directory))?;
            self.by_row.extend(made.into_iter().map(|[row, a, b]| (row, [a, b])));
        }
        Ok(())
    }

    /// The commits that are known to have this one's patch id.
    pub(super) fn alike(&self, row: Row) -> Vec<Row> {
        let Some(&[a, b]) = self.by_row.get(&row).filter(|print| **print != [0, 0]) else {
            return Vec::new();
        };
        let found = self.table.find(1, a..=a).into_iter().map(|at| self.table.row(at));
        found.filter(|it| it[2] == b).map(|it| it[0]).collect()
    }
}
