//! Chooses the sets of pieces to build.
//!
//! The search bisects for the shortest start of the list of suspects that stops the crash. The last
//! piece of that start is needed. If it is not enough alone, the search is repeated among the
//! suspects before it. Every set is completed with what it needs to compile.

use abaci_process::{Error, Result};

use crate::{Outcome, needs::Needs, pieces::Pieces, suspicion::Suspect};

/// Once less than this share of the probability is left and no set has stopped the crash, the
/// search checks that all pieces together do.
const DOUBT: f64 = 0.2;
/// A large set takes long to build and often fails to. So until a set has stopped the crash, each
/// is at most about this many times as large as the one before.
const GROWTH: usize = 6;
/// A split may be this far from the middle, as a share of the weight, to keep a file whole, and
/// as far again to keep equally likely suspects together.
const SLACK: f64 = 0.15;

pub(crate) struct Search<'a, F> {
    pieces: &'a Pieces,
    needs: Needs,
    look_up: F,
    /// The smallest set that has stopped the crash.
    pub(crate) best: Option<Vec<usize>>,
}

enum Pause {
    Untried(Vec<usize>),
    Failed(Error),
}

impl<'a, F: Fn(&[usize]) -> Result<Option<Outcome>>> Search<'a, F> {
    pub(crate) fn new(pieces: &'a Pieces, needs: Needs, look_up: F) -> Self {
        Self { pieces, needs, look_up, best: None }
    }

    /// Returns the next set to try, or `None` if the search is over.
    pub(crate) fn run(&mut self, suspects: &[Suspect]) -> Result<Option<Vec<usize>>> {
        match self.minimise(suspects) {
            Ok(()) => Ok(None),
            Err(Pause::Untried(set)) => Ok(Some(set)),
            Err(Pause::Failed(error)) => Err(error),
        }
    }

    fn minimise(&mut self, mut suspects: &[Suspect]) -> std::result::Result<(), Pause> {
        let mut required = Vec::new();
        while !self.stops(&required, &[])? {
            let Some((last, before)) = self.shortest_start(&required, suspects)?.split_last()
            else {
                return Ok(());
            };
            required.push(last.piece);
            suspects = before;
        }
        // A piece may have been required only to cure the harm that an unneeded one did.
        for piece in required.clone().into_iter().rev().skip(1) {
            let others = Vec::from_iter(required.iter().copied().filter(|it| *it != piece));
            if self.stops(&others, &[])? {
                required = others;
            }
        }
        // A required piece may also have mattered only for a piece that it needs.
        let mut needed = self.needs.closure(&required);
        needed.retain(|at| !self.needs.closure(&[*at]).iter().any(|it| required.contains(it)));
        let needed = Vec::from_iter(needed.into_iter().map(|piece| Suspect {
            piece,
            weight: 1.0,
            is_tried_alone: false,
        }));
        if self.stops(&[], &needed)? { self.minimise(&needed) } else { Ok(()) }
    }

    /// The shortest start of `suspects` that stops the crash together with `required`. It is empty
    /// if there is none.
    fn shortest_start<'s>(
        &mut self,
        required: &[usize],
        suspects: &'s [Suspect],
    ) -> std::result::Result<&'s [Suspect], Pause> {
        let (mut low, mut high) = (0, suspects.len());
        loop {
            let is_last = high - low <= 1;
            let is_doubtful = is_last || weight(&suspects[low..]) < DOUBT * weight(suspects);
            if self.best.is_none() && is_doubtful && !self.stops(required, suspects)? {
                return Ok(&[]);
            } else if is_last {
                return Ok(&suspects[..high]);
            }
            let likeliest = suspects.iter().take_while(|it| it.weight == suspects[0].weight);
            let limit = match (&self.best, low) {
                (Some(_), _) => high,
                (None, 0) => likeliest.take(GROWTH).count(),
                (None, _) if suspects[low].is_tried_alone => {
                    low + suspects[low..].iter().take_while(|it| it.is_tried_alone).count()
                }
                (None, _) => GROWTH * low + GROWTH,
            };
            let middle = limit.min(low + self.split(&suspects[low..high]));
            match self.stops(required, &suspects[..middle])? {
                true => high = middle,
                false => low = middle,
            }
        }
    }

    /// Where to cut two or more suspects into halves of about equal weight.
    fn split(&self, suspects: &[Suspect]) -> usize {
        let (total, mut before) = (weight(suspects), 0.0);
        let badness = suspects.windows(2).map(|pair| {
            before += pair[0].weight;
            let [left, right] = [0, 1].map(|side| self.pieces.list[pair[side].piece].file);
            let cuts = u8::from(left == right) + u8::from(pair[0].weight == pair[1].weight);
            (before / total - 0.5).abs() + SLACK * f64::from(cuts)
        });
        (1..).zip(badness).min_by(|a, b| a.1.total_cmp(&b.1)).map_or(1, |it| it.0)
    }

    fn stops(&mut self, required: &[usize], more: &[Suspect]) -> std::result::Result<bool, Pause> {
        let roots = Vec::from_iter(required.iter().copied().chain(more.iter().map(|it| it.piece)));
        loop {
            let set = self.needs.closure(&roots);
            if set.is_empty() {
                return Ok(false);
            }
            match (self.look_up)(&set).map_err(Pause::Failed)? {
                None => return Err(Pause::Untried(set)),
                Some(Outcome::Clean) => {
                    self.best.take_if(|best| best.len() > set.len());
                    self.best.get_or_insert(set);
                    return Ok(true);
                }
                Some(Outcome::DoesNotBuild(output))
                    if self.needs.learn(self.pieces, &set, &output) => {}
                Some(_) => return Ok(false),
            }
        }
    }
}

fn weight(suspects: &[Suspect]) -> f64 {
    suspects.iter().map(|it| it.weight).sum()
}
