//! Makes calls of a program run side by side.

use std::time::Duration;

use abaci_vm::CallProperties;
use rand::seq::IndexedRandom;

use crate::{Fuzzer, generate::Generator, program::Program};

const RUNS_PER_RACE: u32 = 16;
/// Races take this share instead if they are what the detector finds, or if nothing else is left.
const RUNS_PER_RACE_WHEN_WANTED: u32 = 2;
/// After this long without a new edge, single-threaded programs have little left to find.
const STALL_TIME: Duration = Duration::from_secs(3);
/// The delays in microseconds. An emulated call takes from ten to a thousand.
const DELAYS: [u16; 8] = [0, 0, 0, 4, 15, 60, 250, 1000];
/// A racer stops when its program ends, so this many repeats last through all the later calls.
const UNTIL_THE_END: u32 = 1000;

impl Fuzzer<'_> {
    pub(super) fn maybe_race(&mut self, program: &mut Program) {
        let is_wanted = self.campaign.seeks_races || self.last_new_edge.elapsed() > STALL_TIME;
        let runs = if is_wanted { RUNS_PER_RACE_WHEN_WANTED } else { RUNS_PER_RACE };
        if self.can_race && self.generator.one_in(runs) {
            self.generator.race(program);
        }
    }
}

impl Generator<'_> {
    /// Moves a call to another thread. It races with a copy of itself, with another call, or with a
    /// short sequence that is made again and again, such as one that frees and allocates.
    pub(crate) fn race(&mut self, program: &mut Program) {
        let calls = &mut program.calls;
        for _ in 0..self.below(3) {
            self.append_call(calls);
        }
        let able = (0..calls.len()).filter(|at| self.choice.may_race(&calls[*at].name));
        let able = Vec::from_iter(able);
        let Some(&racer) = able.choose(&mut self.rng) else { return };
        let mut rivals = match self.below(4) {
            0 => vec![racer],
            count => Vec::from_iter(able.sample(&mut self.rng, count).copied()),
        };
        rivals.sort();
        // The race comes where all of its calls have their resources.
        let at = rivals.iter().fold(racer, |last, at| last.max(*at));
        let mut raced = Vec::from_iter([racer].iter().chain(&rivals).map(|at| calls[*at].clone()));
        let repeats = [0, 3, 15, 63][self.below(4)];
        for call in &mut raced {
            let delay_us = DELAYS[self.below(DELAYS.len())];
            let repeats = if rivals.len() == 1 { repeats } else { 0 };
            call.properties = CallProperties { repeats, delay_us, ..CallProperties::default() };
        }
        raced[0].properties.races = true;
        if rivals.len() > 1 {
            raced[0].properties.repeats = UNTIL_THE_END;
            (0..self.below(6)).for_each(|_| raced.extend_from_within(1..=rivals.len()));
        }
        // Some calls work only once, so the last of them may be left to happen in the race.
        calls.splice(at + usize::from(self.one_in(2))..=at, raced);
    }
}

#[cfg(test)]
mod tests {
    use abaci_syzlang::Descriptions;

    use super::*;

    #[test]
    fn a_racer_has_a_rival_after_it_and_its_descriptor_before_it() {
        let text = "define __NR_f 1\nresource own[fd]\nf$open() own\nf$a(fd own)\nf$b(fd own)";
        let descriptions = Descriptions::parse(text).unwrap();
        let mut generator = Generator::new(&descriptions, 1);
        let (mut delayed, mut lasting) = (0, 0);
        for _ in 0..100 {
            let mut program = generator.program_for(descriptions.call("f$a").unwrap());
            generator.race(&mut program);
            let at = program.calls.iter().position(|it| it.properties.races).unwrap();
            assert!(at + 1 < program.calls.len() && program.calls[at].name != "f$open");
            delayed += usize::from(program.calls[at].properties.delay_us > 0);
            lasting += usize::from(program.calls[at].properties.repeats == UNTIL_THE_END);
        }
        assert!(delayed > 0 && lasting > 0);
    }
}
