//! Summarises coverage for users, so that they can tell how much a result of "no bugs" means.

use std::{cmp::Reverse, collections::BTreeMap};

use abaci_events::{Obstacle, TargetCoverage, UnreachedFile};
use abaci_fuzzer::Covered;
use abaci_messages::message;
use abaci_rules::abridged;

const MAX_FILES: usize = 5;
/// A directory is reported as an obstacle while less than this percentage of its basic blocks has
/// run.
const MIN_PERCENT: u32 = 10;

pub(super) fn summarise(files: &[Covered]) -> TargetCoverage {
    let missed = |file: &Covered| UnreachedFile {
        file: file.name.clone(),
        blocks: file.blocks - file.covered,
    };
    let mut unreached = Vec::from_iter(files.iter().map(missed).filter(|it| it.blocks > 0));
    unreached.sort_by_key(|it| Reverse(it.blocks));
    unreached.truncate(MAX_FILES);
    TargetCoverage {
        covered: files.iter().map(|it| it.covered).sum(),
        blocks: files.iter().map(|it| it.blocks).sum(),
        unreached,
        obstacles: obstacles(files),
    }
}

fn obstacles(files: &[Covered]) -> Vec<Obstacle> {
    let mut directories: BTreeMap<&str, (u32, u32)> = BTreeMap::new();
    for file in files {
        let directory = file.name.rsplit_once('/').map_or(".", |(directory, _)| directory);
        let (covered, blocks) = directories.entry(directory).or_default();
        (*covered, *blocks) = (*covered + file.covered, *blocks + file.blocks);
    }
    directories.retain(|_, (covered, blocks)| 100 * *covered < MIN_PERCENT * *blocks);
    let named = |is_entered: bool| {
        let matching = directories.iter().filter(|(_, (covered, _))| (*covered > 0) == is_entered);
        let names = Vec::from_iter(matching.map(|(name, _)| name.to_string()));
        (!names.is_empty()).then(|| abridged(&names))
    };
    let unentered = named(false).map(|names| Obstacle {
        cause: message!(fuzz_directories_not_entered, names),
        cure: message!(fuzz_directories_not_entered_cure),
    });
    let shallow = named(true).map(|names| Obstacle {
        cause: message!(fuzz_directories_barely_entered, names, percent = MIN_PERCENT),
        cure: message!(fuzz_directories_barely_entered_cure),
    });
    unentered.into_iter().chain(shallow).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_gaps_come_first_and_barely_entered_directories_are_named() {
        let files = [
            ("a/x.c", 90, 100),
            ("a/y.c", 0, 50),
            ("b/z.c", 9, 100),
            ("c/w.c", 0, 150),
            ("d/v.c", 100, 100),
        ];
        let reach = summarise(&files.map(|(name, covered, blocks)| {
            let mut file = Covered::default();
            (file.name, file.covered, file.blocks) = (name.into(), covered, blocks);
            file
        }));
        assert_eq!(reach.percent(), 39);
        assert_eq!(reach.unreached_list(), "c/w.c (150), b/z.c (91), a/y.c (50), a/x.c (10)");
        let [unentered, shallow] = &reach.obstacles[..] else { panic!("{:?}", reach.obstacles) };
        assert_eq!(unentered.cause.to_string(), "no program has entered c");
        assert!(shallow.cause.to_string().contains("first checks of b, and"));
    }
}
