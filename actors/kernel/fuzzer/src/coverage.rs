//! What has been reached, and which program of the corpus is the best place to go on from.

use std::time::Duration;

use abaci_vm::Trace;
use rand::{
    Rng,
    distr::{Distribution, weighted::WeightedIndex},
};
use rustc_hash::FxHashMap;

use super::steering::{Place, Steering};

/// How many choices are made with one set of weights, at least.
const CHOICES_PER_WEIGHING: usize = 64;
/// Each different call that the kernel accepted, up to `DEEPEST`, multiplies the worth of a seed by this.
const WORTH_OF_A_CALL: f64 = 1.6;
const DEEPEST: usize = 6;
/// Up to this, a seed's running time is mostly the round trip, and is not held against it.
const FREE_TIME: Duration = Duration::from_millis(5);

/// An edge between two blocks, by the order in which edges were first seen, and roughly how often
/// one call took it.
pub(super) type Feature = (u32, u8);

/// What stands before a block that ran in the background, whose order is not known.
const IN_BACKGROUND: u32 = 1;
/// A seed that reaches code which has just changed is chosen this many times as often.
const FAVOUR: f64 = 8.0;

#[derive(Default)]
pub(super) struct Coverage {
    pub(super) steering: Steering,
    numbers: FxHashMap<(u32, u32), u32>,
    edges: Vec<Edge>,
    reached: usize,
    /// In the corpus's order.
    seeds: Vec<Seed>,
    /// For each area, the seeds that reach it and their weights.
    weights: Vec<Option<(Vec<usize>, WeightedIndex<f64>)>>,
    choices_left: usize,
}

#[derive(Clone, Copy, Default)]
struct Edge {
    /// How many calls have taken it.
    hits: u32,
    /// A bit for each of its features that has been seen.
    seen: u32,
    /// How often the call that is being read took it.
    times: u32,
    place: Place,
}

struct Seed {
    edges: Vec<u32>,
    /// More for a program that builds up much state, and less for a slow one.
    worth: f64,
    /// How often it has been mutated.
    turns: u32,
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
        for (number, often) in &mut features {
            *often = std::mem::take(&mut self.edges[*number as usize].times).ilog2() as u8;
        }
        features
    }

    /// The areas that some features are in.
    pub(super) fn areas(&self, features: &[Feature]) -> Vec<usize> {
        let mut areas: Vec<usize> =
            features.iter().map(|it| self.edges[it.0 as usize].place.area).collect();
        areas.sort_unstable();
        areas.dedup();
        areas
    }

    /// Counts one call's features, and gives those that no call had before.
    pub(super) fn add(&mut self, mut features: Vec<Feature>) -> Vec<Feature> {
        features.retain(|(number, often)| {
            let edge = &mut self.edges[*number as usize];
            self.reached += usize::from(edge.hits == 0);
            edge.hits = edge.hits.saturating_add(1);
            let seen = edge.seen;
            edge.seen |= 1 << often;
            edge.seen != seen
        });
        features
    }

    /// Takes the corpus's next program as a seed. The kernel accepted `depth` different calls of it.
    pub(super) fn add_seed(&mut self, features: &[Feature], depth: usize, time: Duration) {
        let mut edges: Vec<u32> = features.iter().map(|(edge, _)| *edge).collect();
        edges.sort_unstable();
        edges.dedup();
        let mut worth =
            WORTH_OF_A_CALL.powi(depth.min(DEEPEST) as i32) / time.max(FREE_TIME).as_secs_f64();
        if edges.iter().any(|edge| self.edges[*edge as usize].place.has_changed) {
            worth *= FAVOUR;
        }
        self.seeds.push(Seed { edges, worth, turns: 0 });
        self.choices_left = self.choices_left.min(self.seeds.len() / 8);
    }

    /// Prefers seeds with an edge in `area` that few programs take.
    pub(super) fn choose_seed(&mut self, area: usize, rng: &mut impl Rng) -> Option<usize> {
        if self.choices_left == 0 {
            self.weigh();
            self.choices_left = CHOICES_PER_WEIGHING.max(self.seeds.len() / 4);
        }
        self.choices_left -= 1;
        let (seeds, weights) = self.weights.get(area)?.as_ref()?;
        let chosen = seeds[weights.sample(rng)];
        self.seeds[chosen].turns += 1;
        Some(chosen)
    }

    fn weigh(&mut self) {
        let mut weights = vec![(Vec::new(), Vec::new()); self.steering.areas()];
        let mut least = vec![None; weights.len()];
        for (at, seed) in self.seeds.iter().enumerate() {
            for Edge { hits, place, .. } in seed.edges.iter().map(|it| self.edges[*it as usize]) {
                least[place.area] = Some(hits.min(least[place.area].unwrap_or(u32::MAX)));
            }
            // An edge that a seed took by chance stays rare, so the seed's own turns count too.
            for ((seeds, weights), hits) in weights.iter_mut().zip(&mut least) {
                let Some(hits) = hits.take() else { continue };
                seeds.push(at);
                weights.push(seed.worth / (f64::from(hits.max(seed.turns)) + 16.0));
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
