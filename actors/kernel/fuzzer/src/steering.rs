//! Divides fuzzing time among the areas of a target, by how much of each is still uncovered. An
//! area is one C file. In a test of a series, the changed lines of a function are an area too, and so
//! is the rest of that function.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rand::{Rng, RngExt, seq::IndexedRandom};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::BlockMap;

/// The rough cost of running a program, on top of the time of its calls.
const PROGRAM_OVERHEAD: Duration = Duration::from_millis(2);
/// An area's weight is halved once it has had this much time without a new block.
const DECAY_TIME: Duration = Duration::from_secs(1);
/// Covered code has bugs too, so this many covered blocks weigh as much as one uncovered block.
const COVERED_PER_UNCOVERED: f64 = 4.0;
/// In a test of a series, this share of the programs is made for the changed lines that have been
/// reached. This share of the rest is made for their functions, and then likewise for their files.
const SHARE_OF_CHANGES: f64 = 0.5;

/// Where a block is.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) area: usize,
    /// Whether the block's function has changed, in a series or since the previous kernel that
    /// was fuzzed.
    pub(super) has_changed: bool,
}

/// How near an area is to the changes of a series.
#[derive(Clone, Copy, Default, PartialEq)]
enum Nearness {
    ChangedLines,
    RestOfItsFunction,
    RestOfItsFile,
    #[default]
    Elsewhere,
}

#[derive(Default)]
struct Area {
    nearness: Nearness,
    blocks: u32,
    covered: u32,
    /// How many programs were generated for this area. `time` is their total running time.
    programs: u32,
    time: Duration,
    fruitless_time: Duration,
}

impl Area {
    /// The area's weight for the next program. An area with slow programs gets fewer of them, so
    /// its time stays the same. An area that no program has reached gets none.
    fn weight(&self) -> f64 {
        if self.covered == 0 {
            return 0.0;
        }
        let uncovered = f64::from(self.blocks.saturating_sub(self.covered));
        let potential = uncovered + f64::from(self.covered) / COVERED_PER_UNCOVERED;
        let cost = self.time / (self.programs + 1) + PROGRAM_OVERHEAD;
        potential / cost.as_secs_f64() / (1.0 + self.fruitless_time.div_duration_f64(DECAY_TIME))
    }
}

#[derive(Default)]
pub(super) struct Steering {
    map: Option<Arc<BlockMap>>,
    changed: BTreeSet<String>,
    areas: Vec<Area>,
    /// The index of each file's area.
    files: FxHashMap<String, usize>,
    /// The index of the area of each changed function. `lines` has that of its changed lines.
    functions: FxHashMap<String, usize>,
    lines: FxHashMap<String, usize>,
    reached: FxHashSet<u32>,
}

impl Steering {
    pub(super) fn new(map: Option<Arc<BlockMap>>, changed: BTreeSet<String>) -> Self {
        let mut it = Self { map: map.clone(), changed, ..Self::default() };
        let mut area = |indices: &mut FxHashMap<String, usize>, name: &str| {
            *indices.entry(name.into()).or_insert_with(|| {
                it.areas.push(Area::default());
                it.areas.len() - 1
            })
        };
        let symbols = map.iter().flat_map(|map| map.symbols());
        let places = Vec::from_iter(symbols.map(|symbol| {
            let changed = symbol.changed.map(|blocks| {
                let [function, lines] =
                    [&mut it.functions, &mut it.lines].map(|it| area(it, symbol.function()));
                (function, lines, (blocks.len() as u32).min(symbol.blocks))
            });
            (area(&mut it.files, symbol.file), changed, symbol.blocks)
        }));
        for (file, changed, blocks) in places {
            let Some((function, lines, changed)) = changed else {
                it.areas[file].blocks += blocks;
                continue;
            };
            for (at, nearness, blocks) in [
                (lines, Nearness::ChangedLines, changed),
                (function, Nearness::RestOfItsFunction, blocks - changed),
                (file, Nearness::RestOfItsFile, 0),
            ] {
                (it.areas[at].nearness, it.areas[at].blocks) =
                    (nearness, it.areas[at].blocks + blocks);
            }
        }
        it
    }

    pub(super) fn is_for_series(&self) -> bool {
        !self.functions.is_empty()
    }

    /// The number of areas. Without a block map, the whole target is one area.
    pub(super) fn areas(&self) -> usize {
        self.areas.len().max(1)
    }

    /// Counts a block as covered.
    pub(super) fn reach(&mut self, block: u32) -> Place {
        let Some((symbol, offset)) = self.map.as_ref().and_then(|map| map.symbol(block)) else {
            return Place::default();
        };
        let at = match symbol.changed {
            // The map looks up the byte before a block's address.
            Some(blocks) if blocks.contains(&(offset + 1)) => self.lines[symbol.function()],
            Some(_) => self.functions[symbol.function()],
            None => self.files[symbol.file],
        };
        if self.reached.insert(block) {
            let area = &mut self.areas[at];
            (area.covered, area.fruitless_time) = (area.covered + 1, Duration::ZERO);
        }
        Place {
            area: at,
            has_changed: symbol.changed.is_some() || self.changed.contains(symbol.function()),
        }
    }

    /// Charges an area with the running time of a program that was generated for it.
    pub(super) fn charge(&mut self, area: usize, time: Duration) {
        if let Some(area) = self.areas.get_mut(area) {
            area.programs += 1;
            area.time += time;
            area.fruitless_time += time + PROGRAM_OVERHEAD;
        }
    }

    pub(super) fn next_area(&self, rng: &mut impl Rng) -> usize {
        let all = Vec::from_iter(0..self.areas.len());
        for nearness in
            [Nearness::ChangedLines, Nearness::RestOfItsFunction, Nearness::RestOfItsFile]
        {
            // A small function that is wholly covered may still be wrong, so size counts for little.
            let weight = |at: &usize| match &self.areas[*at] {
                area if area.nearness == nearness => area.weight().sqrt(),
                _ => 0.0,
            };
            if !self.functions.is_empty()
                && rng.random_bool(SHARE_OF_CHANGES)
                && let Ok(at) = all.choose_weighted(rng, weight)
            {
                return *at;
            }
        }
        all.choose_weighted(rng, |at| self.areas[*at].weight()).map_or(0, |at| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uncovered_areas_get_more_time_until_they_stop_giving_coverage() {
        let area = |covered, fruitless_time| {
            Area { blocks: 100, covered, fruitless_time, ..Area::default() }.weight()
        };
        let [unreached, entered, done] = [0, 10, 100].map(|covered| area(covered, Duration::ZERO));
        assert!(unreached == 0.0 && entered > 3.0 * done && done > 0.0);
        assert!(area(10, 10 * DECAY_TIME) < done);
    }

    #[test]
    fn the_changed_lines_of_a_large_function_get_half_of_the_programs() {
        let mut map = BlockMap::for_tests(&[("old", 1000), ("new", 1000)]);
        let (symbol, offset) = map.symbol(1105).unwrap();
        let file = symbol.file.to_owned();
        map.mark_changed(&[((&*file, "new"), [offset + 1].into())].into());
        let mut steering = Steering::new(Some(Arc::new(map)), BTreeSet::new());
        let areas = [1105, 1110, 1005].map(|block| steering.reach(block).area);
        let mut rng = <rand::rngs::StdRng as rand::SeedableRng>::seed_from_u64(1);
        let chosen = Vec::from_iter((0..1000).map(|_| steering.next_area(&mut rng)));
        let [lines, function, file] =
            areas.map(|area| chosen.iter().filter(|it| **it == area).count());
        assert!(
            (450..550).contains(&lines) && function > file && file > 100,
            "{lines} {function} {file}"
        );
    }

    #[test]
    fn a_block_of_a_changed_function_is_marked() {
        let map = Arc::new(BlockMap::for_tests(&[("old", 10), ("new", 10)]));
        let mut steering = Steering::new(Some(map), ["new".to_owned()].into());
        assert_eq!([1005, 1105].map(|block| steering.reach(block).has_changed), [false, true]);
    }
}
