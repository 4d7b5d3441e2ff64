//! A cache of which commits change which files. It costs a diff for each commit, so it is filled
//! only when a backport conflicts.

use abaci_process::{Error, Result};
use rustc_hash::FxHashMap;

use super::{
    index::{Index, Row, digest},
    table::Table,
};
use crate::{Store, hints::by_commit};

pub(super) const TOUCHES_FILE: &str = "touches";
/// How many commits are diffed at a time. This limits memory use.
const BATCH_SIZE: usize = 5000;
/// This stands in place of a path after a commit's last file, to show that the commit is complete.
const END: u32 = 0;

/// Each entry is a commit's row, and the digest of a path that the commit changes.
pub(super) struct Touches(Table<2>);

impl Touches {
    /// Reads the cache, and adds any of `rows` that it lacks.
    pub(super) fn of(
        store: &Store,
        index: &Index,
        rows: impl Iterator<Item = Row>,
    ) -> Result<Self> {
        let path = index.directory.join(TOUCHES_FILE);
        let (mut table, mut is_done) = (Table::read(&path, usize::MAX), vec![false; index.len()]);
        for at in table.find(1, END..=END) {
            is_done.get_mut(table.row(at)[0] as usize).into_iter().for_each(|it| *it = true);
        }
        for rows in Vec::from_iter(rows.filter(|row| !is_done[*row as usize])).chunks(BATCH_SIZE) {
            let commits = Vec::from_iter(rows.iter().map(|row| index.hash(*row)));
            let row_of = FxHashMap::from_iter(commits.iter().zip(rows));
            let changes =
                store.read_with_stdin(&["diff-tree", "--stdin", "-r", "--raw"], &commits)?;
            let changes = String::from_utf8_lossy(&changes);
            let entry = |(commit, line): (_, &str)| {
                Some([**row_of.get(&commit)?, digest(line.split_once('\t')?.1.bytes())])
            };
            let entries =
                by_commit(&changes).filter_map(entry).chain(rows.iter().map(|row| [*row, END]));
            table.extend(&path, &Vec::from_iter(entries)).map_err(Error::file(&path))?;
        }
        Ok(Self(table))
    }

    /// The commits that may change `path`. Two paths can share a digest.
    pub(super) fn changing(&self, path: &str) -> impl Iterator<Item = Row> {
        let key = digest(path.bytes());
        self.0.find(1, key..=key).into_iter().map(|at| self.0.row(at)[0])
    }
}
