//! A cache of patch ids. Each one costs a diff, so they are computed only when needed.

use std::fs;

use abaci_process::{Error, Result, run};
use rustc_hash::FxHashMap;

use super::{
    index::{Index, Row},
    table::Table,
};
use crate::{Hash, Store};

pub(super) const PATCH_IDS_FILE: &str = "prints";
/// The file that records the pair of tips for which the patch ids of upstream's fixes, and of the
/// commits that they name, have all been computed.
pub(super) const TAGGED_TIPS_FILE: &str = "printed";
/// How many commits are diffed at a time. This limits memory use.
const BATCH_SIZE: usize = 1000;

pub(super) struct PatchIds {
    /// Each entry is a commit's row and the first 64 bits of its patch id (zero for an empty
    /// commit).
    table: Table<3>,
    by_row: FxHashMap<Row, [u32; 2]>,
}

impl PatchIds {
    pub(super) fn read(index: &Index) -> Self {
        let table = Table::read(&index.directory.join(PATCH_IDS_FILE), usize::MAX);
        let by_row = (0..table.len() as u32)
            .map(|at| table.row(at))
            .map(|[row, a, b]| (row, [a, b]))
            .collect();
        Self { table, by_row }
    }

    pub(super) fn are_computed_for(index: &Index, tips: &str) -> bool {
        fs::read_to_string(index.directory.join(TAGGED_TIPS_FILE)).is_ok_and(|it| it == tips)
    }

    pub(super) fn mark_computed_for(index: &Index, tips: &str) -> Result<()> {
        fs::write(index.directory.join(TAGGED_TIPS_FILE), tips)
            .map_err(Error::file(&index.directory))
    }

    pub(super) fn compute(
        &mut self,
        store: &Store,
        index: &Index,
        mut rows: Vec<Row>,
    ) -> Result<()> {
        rows.retain(|row| index.has_one_parent(*row) && !self.by_row.contains_key(row));
        rows.sort_unstable();
        rows.dedup();
        for rows in rows.chunks(BATCH_SIZE) {
            let commits = Vec::from_iter(rows.iter().map(|row| index.hash(*row)));
            let patches = store
                .read_with_stdin(&["diff-tree", "--stdin", "-p", "--no-ext-diff"], &commits)?;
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
                .extend(&index.directory.join(PATCH_IDS_FILE), &made)
                .map_err(Error::file(&index.directory))?;
            self.by_row.extend(made.into_iter().map(|[row, a, b]| (row, [a, b])));
        }
        Ok(())
    }

    /// The commits whose cached patch id equals that of `row`, including `row` itself.
    pub(super) fn with_same_id(&self, row: Row) -> Vec<Row> {
        let Some(&[a, b]) = self.by_row.get(&row).filter(|id| **id != [0, 0]) else {
            return Vec::new();
        };
        let found = self.table.find(1, a..=a).into_iter().map(|at| self.table.row(at));
        found.filter(|it| it[2] == b).map(|it| it[0]).collect()
    }
}
