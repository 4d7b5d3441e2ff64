//! Tracks edge coverage, and chooses which corpus program to mutate next.

use std::time::Duration;

use abaci_vm::Trace;
use rand::{
    Rng,
    distr::{Distribution, weighted::WeightedIndex},
};
use rustc_hash::FxHashMap;

use crate::steering::{Place, Steering};

/// The seed weights are recomputed after this many choices, or more with a large corpus.
const CHOICES_PER_WEIGHING: usize = 64;
/// Each distinct successful call in a seed, up to `MAX_DEPTH`, multiplies the seed's score by this.
const SCORE_PER_CALL: f64 = 1.6;
const MAX_DEPTH: usize = 6;
/// A running time below this is mostly the round trip, so it does not lower a seed's score.
const FREE_TIME: Duration = Duration::from_millis(5);

/// A coverage feature: an edge's index (edges are numbered as they are first seen), and the log2 of
/// how often one call took that edge.
pub(super) type Feature = (u32, u8);

/// The placeholder predecessor of a background block, because the order of those is not known.
const IN_BACKGROUND: u32 = 1;
/// A seed that reaches recently changed code is chosen this many times as often.
const CHANGED_CODE_BOOST: f64 = 8.0;

#[derive(Default)]
pub(super) struct Coverage {
    pub(super) steering: Steering,
    numbers: FxHashMap<(u32, u32), u32>,
    edges: Vec<Edge>,
    reached: usize,
    /// One entry for each corpus program, in the same order.
    seeds: Vec<Seed>,
    /// For each area, the seeds that reach it and their weights.
    weights: Vec<Option<(Vec<usize>, WeightedIndex<f64>)>>,
    choices_left: usize,
}

#[derive(Clone, Copy, Default)]
struct Edge {
    /// How many calls have taken this edge.
    hits: u32,
    /// A bit for each hit-count bucket that has been seen for this edge.
    seen: u32,
    /// A scratch counter: how often the call being processed took this edge.
    times: u32,
    place: Place,
}

struct Seed {
    edges: Vec<u32>,
    /// Higher for a program that builds up more kernel state, and lower for a slow program.
    score: f64,
    /// How often this seed has been chosen for mutation.
    times_chosen: u32,
}

impl Coverage {
    pub(super) fn edges(&self) -> usize {
        self.reached
    }

    /// Each edge that has been seen, as its two blocks.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (u32, u32)> {
        self.numbers.keys().copied()
    }

    pub(super) fn features(&mut self, trace: &Trace) -> Vec<Feature> {
        let mut features = Vec::new();
        let edges = [0].iter().chain(&trace.blocks).zip(&trace.blocks);
        for (&from, &to) in edges.chain(trace.background.iter().map(|it| (&IN_BACKGROUND, it))) {
            let number = *self.numbers.entry((from, to)).or_insert_with(|| {
                self.edges.push(Edge { place: self.steering.reach(to), ..Edge::default() });
                self.edges.len() as u32 - 1
            });
            let edge = &mut self.edges[number as usize];
            features.extend((edge.times == 0).then_some((number, 0)));
            edge.times += 1;
        }
        for (number, bucket) in &mut features {
            *bucket = std::mem::take(&mut self.edges[*number as usize].times).ilog2() as u8;
        }
        features
    }

    /// The distinct areas that contain the edges of `features`.
    pub(super) fn areas(&self, features: &[Feature]) -> Vec<usize> {
        let mut areas: Vec<usize> =
            features.iter().map(|it| self.edges[it.0 as usize].place.area).collect();
        areas.sort_unstable();
        areas.dedup();
        areas
    }

    /// Records one call's features, and returns those that no earlier call had.
    pub(super) fn add(&mut self, mut features: Vec<Feature>) -> Vec<Feature> {
        features.retain(|(number, bucket)| {
            let edge = &mut self.edges[*number as usize];
            self.reached += usize::from(edge.hits == 0);
            edge.hits = edge.hits.saturating_add(1);
            let seen = edge.seen;
            edge.seen |= 1 << bucket;
            edge.seen != seen
        });
        features
    }

    /// Adds the next corpus program as a seed. `depth` is its number of distinct successful calls.
    pub(super) fn add_seed(&mut self, features: &[Feature], depth: usize, time: Duration) {
        let mut edges: Vec<u32> = features.iter().map(|(edge, _)| *edge).collect();
        edges.sort_unstable();
        edges.dedup();
        let mut score =
            SCORE_PER_CALL.powi(depth.min(MAX_DEPTH) as i32) / time.max(FREE_TIME).as_secs_f64();
        if edges.iter().any(|edge| self.edges[*edge as usize].place.has_changed) {
            score *= CHANGED_CODE_BOOST;
        }
        self.seeds.push(Seed { edges, score, times_chosen: 0 });
        self.choices_left = self.choices_left.min(self.seeds.len() / 8);
    }

    /// Picks a seed to mutate, preferring seeds with an edge in `area` that few programs take.
    pub(super) fn choose_seed(&mut self, area: usize, rng: &mut impl Rng) -> Option<usize> {
        if self.choices_left == 0 {
            self.weigh();
            self.choices_left = CHOICES_PER_WEIGHING.max(self.seeds.len() / 4);
        }
        self.choices_left -= 1;
        let (seeds, weights) = self.weights.get(area)?.as_ref()?;
        let chosen = seeds[weights.sample(rng)];
        self.seeds[chosen].times_chosen += 1;
        Some(chosen)
    }

    fn weigh(&mut self) {
        let mut weights = vec![(Vec::new(), Vec::new()); self.steering.areas()];
        let mut min_hits = vec![None; weights.len()];
        for (at, seed) in self.seeds.iter().enumerate() {
            for Edge { hits, place, .. } in seed.edges.iter().map(|it| self.edges[*it as usize]) {
                min_hits[place.area] = Some(hits.min(min_hits[place.area].unwrap_or(u32::MAX)));
            }
            // An edge that a seed hit by chance stays rare, so a seed's weight also drops each time
            // that it is chosen.
            for ((seeds, weights), hits) in weights.iter_mut().zip(&mut min_hits) {
                let Some(hits) = hits.take() else { continue };
                seeds.push(at);
                weights.push(seed.score / (f64::from(hits.max(seed.times_chosen)) + 16.0));
            }
        }
        let indexed = |(seeds, weights)| Some((seeds, WeightedIndex::new(weights).ok()?));
        self.weights = weights.into_iter().map(indexed).collect();
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng};

    use super::*;

    fn run(coverage: &mut Coverage, blocks: &[u32]) -> (Vec<Feature>, usize) {
        let features = coverage.features(&Trace { blocks: blocks.into(), ..Trace::default() });
        (features.clone(), coverage.add(features).len())
    }

    #[test]
    fn a_new_order_or_a_longer_loop_is_new() {
        let mut coverage = Coverage::default();
        let runs: [&[u32]; 4] = [&[1, 2, 2], &[1, 2, 2], &[2, 1], &[1, 2, 2, 2]];
        assert_eq!(runs.map(|blocks| run(&mut coverage, blocks).1), [3, 0, 2, 1]);
    }

    #[test]
    fn the_seed_on_the_rare_path_is_chosen_most() {
        let (mut coverage, mut rng) = (Coverage::default(), StdRng::seed_from_u64(1));
        for blocks in [[1, 2], [1, 3]] {
            let features = run(&mut coverage, &blocks).0;
            coverage.add_seed(&features, 1, Duration::ZERO);
        }
        (0..1000).for_each(|_| drop(run(&mut coverage, &[1, 2])));
        assert!((0..100).filter(|_| coverage.choose_seed(0, &mut rng) == Some(1)).count() > 90);
    }
}
