//! What has been reached, and which program of the corpus is the best place to go on from.

use std::collections::{HashMap, HashSet};

use abaci_guest::Trace;
use rand::{
    Rng,
    distr::{Distribution, weighted::WeightedIndex},
};

/// How many choices are made with one set of weights.
const CHOICES_PER_WEIGHING: usize = 64;
const DEEPEST: usize = 6;

type Edge = (u32, u32);
/// An edge between two blocks, and roughly how often one call took it.
pub(super) type Feature = (Edge, u8);

pub(super) fn features(traces: &[Trace]) -> HashSet<Feature> {
    let mut features = HashSet::new();
    for trace in traces {
        let mut taken: HashMap<Edge, u32> = HashMap::new();
        for (from, to) in [0].iter().chain(&trace.blocks).zip(&trace.blocks) {
            *taken.entry((*from, *to)).or_default() += 1;
        }
        features.extend(taken.into_iter().map(|(edge, times)| (edge, times.ilog2() as u8)));
    }
    features
}

#[derive(Default)]
pub(super) struct Coverage {
    features: HashSet<Feature>,
    /// How many programs have taken each edge.
    hits: HashMap<Edge, u32>,
    /// In the corpus's order.
    seeds: Vec<Seed>,
    weights: Option<WeightedIndex<f64>>,
    choices: usize,
}

struct Seed {
    edges: Vec<Edge>,
    /// How many different calls of it the kernel accepted.
    depth: usize,
}

impl Coverage {
    pub(super) fn edges(&self) -> usize {
        self.hits.len()
    }

    /// Counts one program's features, and gives those that no program had before.
    pub(super) fn add(&mut self, mut features: HashSet<Feature>) -> HashSet<Feature> {
        for (edge, _) in &features {
            *self.hits.entry(*edge).or_default() += 1;
        }
        features.retain(|feature| self.features.insert(*feature));
        features
    }

    pub(super) fn seed_count(&self) -> usize {
        self.seeds.len()
    }

    /// Takes the corpus's next program as a seed.
    pub(super) fn add_seed(&mut self, features: HashSet<Feature>, depth: usize) {
        self.seeds.push(Seed { edges: features.iter().map(|(edge, _)| *edge).collect(), depth });
        self.add(features);
        self.choices = 0;
    }

    /// Prefers seeds with an edge that few programs take, and those that build up much state.
    pub(super) fn choose_seed(&mut self, rng: &mut impl Rng) -> Option<usize> {
        if self.choices.is_multiple_of(CHOICES_PER_WEIGHING) {
            let weight = |seed: &Seed| {
                let rarest =
                    seed.edges.iter().map(|edge| self.hits[edge]).min().unwrap_or(u32::MAX);
                3f64.powi(seed.depth.min(DEEPEST) as i32) / (f64::from(rarest) + 16.0)
            };
            self.weights = WeightedIndex::new(self.seeds.iter().map(weight)).ok();
        }
        self.choices += 1;
        Some(self.weights.as_ref()?.sample(rng))
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng};

    use super::*;

    fn of(blocks: &[u32]) -> HashSet<Feature> {
        features(&[Trace { blocks: blocks.into(), ..Trace::default() }])
    }

    #[test]
    fn a_new_order_or_a_longer_loop_is_new() {
        let mut coverage = Coverage::default();
        let runs: [&[u32]; 4] = [&[1, 2, 2], &[1, 2, 2], &[2, 1], &[1, 2, 2, 2]];
        assert_eq!(runs.map(|blocks| coverage.add(of(blocks)).len()), [3, 0, 2, 1]);
    }

    #[test]
    fn the_seed_on_the_rare_path_is_chosen_most() {
        let (mut coverage, mut rng) = (Coverage::default(), StdRng::seed_from_u64(1));
        coverage.add_seed(of(&[1, 2]), 1);
        coverage.add_seed(of(&[1, 3]), 1);
        (0..1000).for_each(|_| drop(coverage.add(of(&[1, 2]))));
        assert!((0..100).filter(|_| coverage.choose_seed(&mut rng) == Some(1)).count() > 90);
    }
}
