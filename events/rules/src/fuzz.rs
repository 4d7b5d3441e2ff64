//! FuzzActor: gets a kernel and descriptions, then fuzzes in slices until the time is used.

use abaci_events::{
    Event, FuzzStats, Source, Stage,
    job::{Describe, Described, FuzzSlice, Fuzzed},
};

use crate::{Decisions, Rules};

/// The most fuzzing that a killed worker loses. Each slice costs one boot.
const SLICE_MS: u64 = 60_000;

#[derive(Default)]
pub struct Fuzz;

impl Rules for Fuzz {
    const ACTOR: Source = Source::Fuzz;

    fn decide(&self, out: &mut Decisions<'_>) {
        if !out.task.fuzzing_finished {
            campaign(out);
        }
    }
}

fn campaign(out: &mut Decisions<'_>) -> Option<()> {
    let mut remaining_ms = out.task.plan.as_ref()?.duration_secs?.saturating_mul(1000);
    let tree = out.task.tree()?;
    let kernel = out.tip_kernel()?;
    let syzlang = match out.ask(Describe { spec: tree.tip_build(), paths: tree.paths.clone() })? {
        Described::Syzlang { syzlang, .. } => syzlang,
        Described::Unusable(unusable) => return out.fail(Stage::Fuzz, unusable),
    };
    let (mut corpus, mut so_far) = (None, FuzzStats::default());
    while remaining_ms > 0 {
        let duration_ms = remaining_ms.min(SLICE_MS);
        let (kernel, syzlang) = (kernel.clone(), syzlang.clone());
        match out.ask(FuzzSlice { kernel, syzlang, corpus, so_far, duration_ms })? {
            Fuzzed::Slice { corpus: left, stats } => {
                (corpus, so_far) = (Some(left.clone()), *stats)
            }
            Fuzzed::Unusable(unusable) => return out.fail(Stage::Fuzz, unusable),
        }
        remaining_ms -= duration_ms;
    }
    out.on_task(Event::FuzzFinished { stats: so_far });
    Some(())
}
