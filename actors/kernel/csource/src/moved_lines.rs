//! Follows the lines of files through a patch.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use abaci_git::{Hash, Store};
use abaci_process::Result;

/// Line numbers start at 1.
#[derive(Debug, Default)]
pub struct MovedLines(BTreeMap<String, Vec<[Range<u32>; 2]>>);

impl MovedLines {
    pub fn between(store: &Store, old: Hash, new: Hash) -> Result<Self> {
        let names = [old, new].map(|it| it.to_string());
        let diff = store.read(&["diff-tree", "-r", "-U0", "--patience", &names[0], &names[1]])?;
        // git names an empty range by the line before it.
        let range = |text: &str| {
            let (start, count) = text.get(1..)?.split_once(',').unwrap_or((&text[1..], "1"));
            let (start, count): (u32, u32) = (start.parse().ok()?, count.parse().ok()?);
            let start = start + u32::from(count == 0);
            Some(start..start + count)
        };
        let hunk = |line: &str| {
            let mut words = line.strip_prefix("@@ ")?.split(' ');
            Some([range(words.next()?)?, range(words.next()?)?])
        };
        let file = |text: &str| {
            let name = text.lines().find_map(|it| it.strip_prefix("+++ b/"))?;
            Some((name.to_owned(), text.lines().filter_map(hunk).collect()))
        };
        Ok(Self(diff.split("\ndiff --git ").filter_map(file).collect()))
    }

    fn hunks(&self, file: &str) -> &[[Range<u32>; 2]] {
        self.0.get(file).map_or(&[], Vec::as_slice)
    }

    /// Where a line is after the patch. It is `None` if the patch changes or removes the line.
    pub fn new_line(&self, file: &str, line: u32) -> Option<u32> {
        match self.hunks(file).iter().rfind(|[old, _]| old.start <= line) {
            Some([old, new]) => Some(line.checked_sub(old.end)? + new.end),
            None => Some(line),
        }
    }

    /// The lines that the patch adds to each file. Where it only removes lines, the line after
    /// them counts.
    pub fn changed_lines(&self) -> BTreeMap<String, BTreeSet<u32>> {
        let lines = |[_, new]: &[Range<u32>; 2]| new.start..new.end.max(new.start + 1);
        let file = |(name, hunks): (&String, &Vec<_>)| {
            (name.clone(), hunks.iter().flat_map(lines).collect())
        };
        self.0.iter().map(file).collect()
    }

    pub fn is_added(&self, file: &str, line: u32) -> bool {
        self.hunks(file).iter().any(|[_, new]| new.contains(&line))
    }
}

#[cfg(test)]
mod tests {
    use abaci_git::testing::Sample;

    use super::*;

    #[test]
    fn lines_move_past_insertions_and_removals() {
        let sample = Sample::new();
        let old = sample.commit("old", &[("a.c", "a\nb\nc\nd\ne\nf\n")]);
        let new = sample.commit("new", &[("a.c", "a\nx\ny\nb\nC\nd\nf\n")]);
        let moved = MovedLines::between(&sample.store, old, new).unwrap();
        let lines = Vec::from_iter((1..=6).map(|line| moved.new_line("a.c", line)));
        assert_eq!(lines, [Some(1), Some(4), None, Some(6), None, Some(7)]);
        assert_eq!(Vec::from_iter((1..=7).filter(|it| moved.is_added("a.c", *it))), [2, 3, 5]);
        assert_eq!(moved.new_line("b.c", 9), Some(9));
    }
}
