//! The posterior probability of each answer and each behaviour of the test, given all runs so far.

use std::collections::BTreeMap;

use abaci_events::Tally;

use super::{
    CONFIDENCE, Position,
    graph::Graph,
    rates::{self, Behaviour, RateDistribution},
    round::Round,
};

/// The lower bound on the likelihood of one commit's runs, so that no answer is ever ruled out
/// completely.
const MIN_LIKELIHOOD: f64 = 1e-9;

pub(super) struct Posterior {
    /// The probability of each answer.
    pub(super) chances: Vec<f64>,
    behaviours: Vec<Behaviour>,
    tallies: Vec<(Position, Tally)>,
    /// For each answer, a bit mask of the commits in `tallies` that have the defect under that
    /// answer.
    keys: Vec<u64>,
    /// Answers with the same key form a group, since no run so far tells them apart. This holds
    /// each group's joint probability with each behaviour.
    groups: BTreeMap<u64, Vec<f64>>,
}

/// The commit that a forecast is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    KnownFailing,
    Commit(Position),
    Untested,
}

impl Posterior {
    pub(super) fn of(round: &Round<'_>, graph: &Graph<'_>) -> Self {
        let tallies: Vec<(Position, Tally)> = round.tallies().take(64).collect();
        let keys = graph.defective(&Vec::from_iter(tallies.iter().map(|it| it.0)));
        let (behaviours, start): (Vec<_>, Vec<_>) =
            rates::behaviours(round.measured(), round.state.is_command).into_iter().unzip();
        let explains = |&(_, tally): &(Position, Tally)| {
            let both = behaviours.iter().map(|it| it.likelihoods(tally));
            Vec::from_iter(both.map(|it| it.map(|it: f64| it.max(MIN_LIKELIHOOD))))
        };
        let explained: Vec<Vec<[f64; 2]>> = tallies.iter().map(explains).collect();

        let mut chances = graph.prior(round.outside);
        let mut priors = BTreeMap::<u64, f64>::new();
        for (key, run) in equal_ranges(&keys) {
            *priors.entry(key).or_default() += chances[run].iter().sum::<f64>();
        }
        let joint = |(&key, prior): (&u64, &f64)| {
            let mut joint = Vec::from_iter(start.iter().map(|chance| chance * prior));
            for (bit, explained) in explained.iter().enumerate() {
                let side = (key >> bit & 1) as usize;
                joint.iter_mut().zip(explained).for_each(|(chance, by)| *chance *= by[side]);
            }
            (key, joint)
        };
        let mut groups: BTreeMap<u64, Vec<f64>> = priors.iter().map(joint).collect();
        let total = groups.values().flatten().sum::<f64>().max(f64::MIN_POSITIVE);
        groups.values_mut().flatten().for_each(|chance| *chance /= total);
        for (key, prior) in &mut priors {
            *prior = groups[key].iter().sum::<f64>() / prior.max(f64::MIN_POSITIVE);
        }
        for (key, run) in equal_ranges(&keys) {
            let scale = priors[&key];
            chances[run].iter_mut().for_each(|chance| *chance *= scale);
        }
        Self { chances, behaviours, tallies, keys, groups }
    }

    /// The answers in the group that has reached [`CONFIDENCE`], most likely first, if there is
    /// such a group.
    pub(super) fn settled(&self) -> Option<Vec<Position>> {
        let (key, _) = self.groups.iter().find(|it| it.1.iter().sum::<f64>() >= CONFIDENCE)?;
        Some(self.ranked((0..self.keys.len()).filter(|at| self.keys[*at] == *key)))
    }

    /// The smallest set of answers whose probabilities add up to [`CONFIDENCE`].
    pub(super) fn likeliest(&self) -> Vec<Position> {
        let (mut ranked, mut sum) = (self.ranked(0..self.keys.len()), 0.0);
        ranked.retain(|at| {
            sum += self.chances[*at];
            sum - self.chances[*at] < CONFIDENCE
        });
        ranked
    }

    fn ranked(&self, answers: impl Iterator<Item = Position>) -> Vec<Position> {
        let mut ranked = Vec::from_iter(answers);
        ranked.sort_by(|a, b| self.chances[*b].total_cmp(&self.chances[*a]).then(b.cmp(a)));
        ranked
    }

    /// The distribution of the failure rate of an untested commit that has the defect.
    pub(super) fn rates(&self) -> RateDistribution {
        let [_, with] = self.distributions(None);
        with
    }

    /// The distribution of a commit's failure rate if `answer` is right, and if an answer outside
    /// its group is. An untested commit is taken to have the defect only in the first case.
    pub(super) fn rates_if_right_and_wrong(
        &self,
        answer: Position,
        commit: Subject,
    ) -> [RateDistribution; 2] {
        let bit = self.tallies.iter().position(|it| Subject::Commit(it.0) == commit);
        let tally = bit.map_or(Tally::default(), |bit| self.tallies[bit].1);
        let mut cases = [RateDistribution::default(), RateDistribution::default()];
        for (at, behaviour) in self.behaviours.iter().enumerate() {
            let mut chances = [[0.0; 2]; 2];
            for (key, joint) in &self.groups {
                let is_right = *key == self.keys[answer];
                let has_defect = match bit {
                    Some(bit) => key >> bit & 1 == 1,
                    None => is_right || commit == Subject::KnownFailing,
                };
                chances[usize::from(!is_right)][usize::from(has_defect)] += joint[at];
            }
            let sides = behaviour.rates(tally);
            for (case, chances) in cases.iter_mut().zip(chances) {
                sides.into_iter().zip(chances).for_each(|(it, chance)| case.add_both(it, chance));
            }
        }
        cases
    }

    /// How many times likelier a commit's runs are if it lacks the defect than if it has it.
    pub(super) fn odds_of_clean(&self, tally: Tally) -> f64 {
        let (mut without, mut with) = (0.0, f64::MIN_POSITIVE);
        for (at, behaviour) in self.behaviours.iter().enumerate() {
            let chance: f64 = self.groups.values().map(|joint| joint[at]).sum();
            let likelihoods = behaviour.likelihoods(tally);
            (without, with) = (without + chance * likelihoods[0], with + chance * likelihoods[1]);
        }
        without / with
    }

    /// The distributions of a commit's failure rate: first if it lacks the defect, then if it has
    /// it. `None` stands for an untested commit.
    pub(super) fn distributions(&self, commit: Option<Position>) -> [RateDistribution; 2] {
        let bit = self.tallies.iter().position(|it| Some(it.0) == commit);
        let tally = bit.map_or(Tally::default(), |bit| self.tallies[bit].1);
        let mut sides = [RateDistribution::default(), RateDistribution::default()];
        for (at, behaviour) in self.behaviours.iter().enumerate() {
            let chance = |side| {
                let groups = self.groups.iter();
                let groups = groups.filter(|it| bit.is_none_or(|bit| it.0 >> bit & 1 == side));
                groups.map(|it| it.1[at]).sum::<f64>()
            };
            for (side, rates) in behaviour.rates(tally).into_iter().enumerate() {
                sides[side].add_both(rates, chance(side as u64));
            }
        }
        sides
    }
}

/// Splits `keys` into ranges of equal keys. Neighbouring commits mostly share a key, so handling a
/// range at a time is faster.
pub(super) fn equal_ranges<K: Copy + PartialEq>(
    keys: &[K],
) -> impl Iterator<Item = (K, std::ops::Range<usize>)> {
    keys.chunk_by(K::eq).scan(0, |start, run| {
        *start += run.len();
        Some((run[0], *start - run.len()..*start))
    })
}
