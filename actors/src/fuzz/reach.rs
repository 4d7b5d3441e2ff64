//! What users are told of a slice's coverage, so that "no bugs" is never taken for more than it is.

use std::{cmp::Reverse, collections::BTreeMap};

use abaci_events::{Obstacle, Reach, Unreached};
use abaci_fuzzer::Covered;
use abaci_rules::notify::abridged;

const MOST_FILES: usize = 5;
/// A directory is out of reach while less than this share of its blocks has run.
const LEAST_PERCENT: u32 = 10;

pub(super) fn reach(files: &[Covered]) -> Reach {
    let missed =
        |file: &Covered| Unreached { file: file.name.clone(), blocks: file.blocks - file.covered };
    let mut unreached = Vec::from_iter(files.iter().map(missed).filter(|it| it.blocks > 0));
    unreached.sort_by_key(|it| Reverse(it.blocks));
    unreached.truncate(MOST_FILES);
    Reach {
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
    directories.retain(|_, (covered, blocks)| 100 * *covered < LEAST_PERCENT * *blocks);
    let named = |is_entered: bool| {
        let matching = directories.iter().filter(|(_, (covered, _))| (*covered > 0) == is_entered);
        Some(abridged(&Vec::from_iter(matching.map(|(name, _)| name.to_string()))))
            .filter(|it| !it.is_empty())
    };
    let shut = named(false).map(|names| Obstacle {
        cause: format!("no program has entered {names}"),
        cure: "name the subsystem that calls that code too, or describe its calls with --syzlang"
            .into(),
    });
    let shallow = named(true).map(|names| Obstacle {
        cause: format!("programs stop at the first checks of {names}, and have run under {LEAST_PERCENT}% of that code"),
        cure: "see where with `abaci coverage --functions`, then give the guest what is checked for, or describe the calls with --syzlang".into(),
    });
    shut.into_iter().chain(shallow).collect()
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
        let reach = reach(&files.map(|(name, covered, blocks)| {
            let mut file = Covered::default();
            (file.name, file.covered, file.blocks) = (name.into(), covered, blocks);
            file
        }));
        assert_eq!(reach.percent(), 39);
        assert_eq!(reach.unreached_list(), "c/w.c (150), b/z.c (91), a/y.c (50), a/x.c (10)");
        let [shut, shallow] = &reach.obstacles[..] else { panic!("{:?}", reach.obstacles) };
        assert_eq!(shut.cause, "no program has entered c");
        assert!(shallow.cause.contains("first checks of b, and"));
    }
}
