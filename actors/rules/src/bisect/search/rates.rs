//! How often a test fails with the defect and without it.
//!
//! Sums are taken in a fixed order, and logarithms come from `libm` instead of the host, so every
//! host computes the same result.

use abaci_events::Tally;

/// The possible failure rates with the defect, and their prior weights. Most reproducers crash
/// every time.
#[rustfmt::skip]
const RATES: [(f64, f64); 20] = [
    (0.999, 8.0), (0.97, 1.0), (0.9, 1.0), (0.8, 1.0), (0.7, 1.0), (0.6, 1.0), (0.5, 1.0),
    (0.4, 1.0), (0.32, 1.0), (0.25, 1.0), (0.2, 1.0), (0.16, 1.0), (0.125, 1.0), (0.1, 1.0),
    (0.08, 0.8), (0.06, 0.6), (0.045, 0.5), (0.03, 0.4), (0.02, 0.3), (0.01, 0.2),
];
/// The failure rate of a commit that has no reason at all to fail.
const QUIET: f64 = 0.0001;
/// The possible ways to fail without the defect: the rate, the share of commits that fail so, and
/// two prior weights. The first weight is for a kernel's crashes, and the second for a command.
///
/// The second weights are nearly even. A stated confidence then holds under each of these rates, and
/// not only on average over them.
#[rustfmt::skip]
const NOISES: [(f64, f64, [f64; 2]); 10] = [
    (QUIET, 1.0, [0.955, 0.2]), (0.01, 1.0, [0.025, 0.08]), (0.025, 1.0, [0.01, 0.08]),
    (0.05, 1.0, [0.006, 0.1]), (0.1, 1.0, [0.003, 0.1]), (0.2, 1.0, [0.001, 0.1]),
    (0.33, 1.0, [0.0, 0.04]), (0.08, 0.5, [0.0, 0.1]), (0.2, 0.5, [0.0, 0.12]),
    (0.4, 0.5, [0.0, 0.08]),
];
/// The defect must raise the failure rate by at least this factor.
const MIN_CONTRAST: f64 = 2.0;
/// Timing and memory layout differ between commits, so in this share of commits the defect adds
/// only a third of its usual failures.
const LOW_RATE_SHARE: f64 = 0.02;
const MAX_RUNS: u32 = 100;

/// One hypothesis about the test: its failure rate with the defect (`rate`), and the rate at which
/// a share of the commits without the defect fail anyway (`noise`).
#[derive(Clone, Copy)]
pub(super) struct Behaviour {
    rate: f64,
    noise: f64,
    noisy_share: f64,
}

/// Each behaviour with its probability, given the `measured` runs on a commit that has the defect.
pub(super) fn behaviours(measured: Tally, is_command: bool) -> Vec<(Behaviour, f64)> {
    let mut all = Vec::new();
    for (rate, weight) in RATES {
        let chance = weight * likelihood(rate, measured);
        for (noise, noisy_share, weights) in NOISES {
            let weight = weights[usize::from(is_command)];
            if weight > 0.0 && MIN_CONTRAST * noise <= rate {
                all.push((Behaviour { rate, noise, noisy_share }, chance * weight));
            }
        }
    }
    let total: f64 = all.iter().map(|it| it.1).sum();
    all.iter_mut().for_each(|it| it.1 /= total);
    all
}

fn power(mut base: f64, mut exponent: u32) -> f64 {
    let mut result = 1.0;
    while exponent > 0 {
        result *= if exponent & 1 == 1 { base } else { 1.0 };
        (base, exponent) = (base * base, exponent >> 1);
    }
    result
}

/// The likelihood of a tally at `rate`, relative to its likelihood at the observed rate. The ratio
/// keeps a long tally from underflowing to zero at every rate.
fn likelihood(rate: f64, Tally { runs, crashes }: Tally) -> f64 {
    let (runs, crashes) = (runs.max(crashes), crashes);
    if crashes == 0 || crashes == runs {
        return power(rate, crashes) * power(1.0 - rate, runs - crashes);
    }
    let own = f64::from(crashes) / f64::from(runs);
    let exponent = f64::from(crashes) * libm::log(rate / own)
        + f64::from(runs - crashes) * libm::log((1.0 - rate) / (1.0 - own));
    libm::exp(exponent)
}

impl Behaviour {
    /// The two failure rates that a commit may have without the defect, and the two with it. Each is
    /// weighted by its likelihood for `tally`.
    pub(super) fn rates(self, tally: Tally) -> [[(f64, f64); 2]; 2] {
        let without = [(self.noise, self.noisy_share), (QUIET, 1.0 - self.noisy_share)];
        let low_rate = self.noise + (self.rate - self.noise) / 3.0;
        let with = [(self.rate, 1.0 - LOW_RATE_SHARE), (low_rate, LOW_RATE_SHARE)];
        [without, with].map(|it| it.map(|(rate, share)| (rate, share * likelihood(rate, tally))))
    }

    /// The likelihood of a commit's runs if it lacks the defect, and if it has it.
    pub(super) fn likelihoods(self, tally: Tally) -> [f64; 2] {
        self.rates(tally).map(|[first, second]| first.1 + second.1)
    }
}

/// A probability distribution over failure rates.
#[derive(Default)]
pub(super) struct RateDistribution {
    rates: Vec<(f64, f64)>,
    total: f64,
}

/// The probability that a batch fails, and its expected number of runs. A batch stops at its first
/// failure.
#[derive(Clone, Copy, Default)]
pub(super) struct Forecast {
    pub(super) fails: f64,
    pub(super) runs: f64,
}

impl RateDistribution {
    pub(super) fn measured(measured: Tally) -> Self {
        let mut distribution = Self::default();
        for (behaviour, chance) in behaviours(measured, false) {
            distribution.add(behaviour.rate, chance);
        }
        distribution
    }

    /// Adds two rates, which share `chance` in proportion to their weights.
    pub(super) fn add_both(&mut self, rates: [(f64, f64); 2], chance: f64) {
        let total = (rates[0].1 + rates[1].1).max(f64::MIN_POSITIVE);
        rates.into_iter().for_each(|(rate, weight)| self.add(rate, chance * (weight / total)));
    }

    fn add(&mut self, rate: f64, weight: f64) {
        match self.rates.iter_mut().rev().find(|it| it.0 == rate) {
            Some(known) => known.1 += weight,
            None => self.rates.push((rate, weight)),
        }
        self.total += weight;
    }

    pub(super) fn forecast(&self, runs: u32) -> Forecast {
        let mut forecast = Forecast::default();
        for &(rate, weight) in self.rates.iter().filter(|it| it.1 > 0.0) {
            let fails = weight / self.total * (1.0 - power(1.0 - rate, runs));
            (forecast.fails, forecast.runs) =
                (forecast.fails + fails, forecast.runs + fails / rate);
        }
        forecast
    }

    pub(super) fn runs_to_clear(&self, chance: f64) -> u32 {
        (1..MAX_RUNS).find(|runs| 1.0 - self.forecast(*runs).fails <= chance).unwrap_or(MAX_RUNS)
    }
}
