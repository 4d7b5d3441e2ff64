//! Shares the time among the areas of a target, by how much of each is still uncovered. An area is
//! a directory.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rand::{Rng, seq::IndexedRandom};
use rustc_hash::FxHashSet;

use crate::BlockMap;

/// Where a block is.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) area: usize,
    /// Whether its function has changed since the last round.
    pub(super) has_changed: bool,
}

#[derive(Default)]
struct Area {
    directory: String,
    uncovered: u32,
    calls: u32,
    time: Duration,
}

#[derive(Default)]
pub(super) struct Steering {
    map: Option<Arc<BlockMap>>,
    changed: BTreeSet<String>,
    areas: Vec<Area>,
    reached: FxHashSet<u32>,
}

fn directory(file: &str) -> &str {
    file.rsplit_once('/').map_or("", |(directory, _)| directory)
}

impl Steering {
    pub(super) fn new(map: Option<Arc<BlockMap>>, changed: BTreeSet<String>) -> Self {
        let mut areas: Vec<Area> = Vec::new();
        for symbol in map.iter().flat_map(|map| map.symbols()) {
            let directory = directory(symbol.file);
            match areas.iter_mut().find(|area| area.directory == directory) {
                Some(area) => area.uncovered += symbol.blocks,
                None => areas.push(Area { directory: directory.into(), uncovered: symbol.blocks, ..Area::default() }),
            }
        }
        Self { map, changed, areas, reached: FxHashSet::default() }
    }

    /// Without a map, all is one area.
    pub(super) fn areas(&self) -> usize {
        self.areas.len().max(1)
    }

    /// Counts a block as covered.
    pub(super) fn reach(&mut self, block: u32) -> Place {
        let Some((symbol, _)) = self.map.as_ref().and_then(|map| map.symbol(block)) else {
            return Place::default();
        };
        let area = self.areas.iter().position(|it| it.directory == directory(symbol.file)).unwrap_or(0);
        let uncovered = &mut self.areas[area].uncovered;
        *uncovered = uncovered.saturating_sub(self.reached.insert(block).into());
        Place { area, has_changed: self.changed.contains(symbol.function()) }
    }

    /// Notes that a call spent its time in an area.
    pub(super) fn charge(&mut self, area: usize, time: Duration) {
        if let Some(area) = self.areas.get_mut(area) {
            (area.calls, area.time) = (area.calls + 1, area.time + time);
        }
    }

    /// An area whose calls are slow gets fewer programs, and so the same time. One that no call has
    /// reached gets none of its own.
    pub(super) fn next_area(&self, rng: &mut impl Rng) -> usize {
        let weight = |at: &usize| {
            let Area { uncovered, calls, time, .. } = self.areas[*at];
            f64::from(uncovered + 1) * f64::from(calls) / (time + CALL_OVERHEAD * calls.max(1)).as_secs_f64()
        };
        Vec::from_iter(0..self.areas.len()).choose_weighted(rng, weight).map_or(0, |at| *at)
    }
}

/// What a call costs beside its own time, roughly.
const CALL_OVERHEAD: Duration = Duration::from_micros(500);
