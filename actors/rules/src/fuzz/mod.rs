//! The fuzz actor gets a kernel and syzlang descriptions, chooses the engines, and fuzzes until the
//! time is up.
//!
//! Fuzzing is cut into slices, and each slice is one job. The actor remembers each target's corpus
//! for the next task.

use std::collections::BTreeMap;

use abaci_events::{
    Arch, Artifact, Campaign, Engine, EngineChoice, Event, FuzzStats, Guests, Kernel, Options,
    Record, Source, Stage, TaskId, Unusable, UnusableStep, UserId,
    job::{
        Described, FuzzSlice, Fuzzed, MeasureChange, Outcome, Readiness, Refine, Refined,
        SliceSetup, Survey, Surveyed, SyzkallerSlice, TargetFacts, Work,
    },
};
use abaci_messages::{Text, message};
use serde::{Deserialize, Serialize};

use crate::{Decisions, Progress, Rules, TaskState, shared_steps::described};

/// A killed worker loses its slice, so slices should be short. But each slice must first boot and
/// rerun the corpus. So the first slices are short, and later ones grow with the corpus.
const FIRST_SLICE_MS: u64 = 60_000;
const MAX_SLICE_MS: u64 = 600_000;
/// A syzkaller slice is long, because syz-manager takes minutes to check its machine and to triage
/// its corpus again.
const SYZKALLER_SLICE_MS: u64 = 3_600_000;

/// Tasks with the same key share a corpus.
#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Serialize, Deserialize)]
struct CorpusKey {
    owner: UserId,
    repo: String,
    arch: Arch,
    paths: Vec<String>,
    /// The syzlang descriptions that the user gave.
    syzlang: Option<Artifact>,
    /// The parent task, if it asked for a fresh start. Its rounds then share a corpus of their own.
    rounds_of: Option<TaskId>,
}

type Corpora = BTreeMap<Engine, Artifact>;

#[derive(Default, Serialize, Deserialize)]
pub struct Fuzz {
    latest: BTreeMap<CorpusKey, Corpora>,
    unplanned: BTreeMap<TaskId, Options>,
    /// Each task's corpus key, and the corpora as they were when the task was planned.
    tasks: BTreeMap<TaskId, (CorpusKey, Corpora)>,
    /// The parent task of each open round.
    parents: BTreeMap<TaskId, TaskId>,
    /// The model's latest refinement of the descriptions, by parent task. Later rounds reuse it.
    refinements: BTreeMap<TaskId, Refinement>,
}

#[derive(Serialize, Deserialize)]
struct Refinement {
    of: Artifact,
    result: Option<Artifact>,
}

impl Rules for Fuzz {
    const ACTOR: Source = Source::Fuzz;

    fn evolve(&mut self, record: &Record) {
        let (task, owner) = (record.envelope.task, &record.envelope.owner);
        let (engine, fuzzed) = match &record.event {
            Some(Event::TaskRequested { request }) => {
                self.parents.extend(request.options.round.as_ref().map(|round| (task, round.of)));
                return drop(self.unplanned.insert(task, request.options.clone()));
            }
            Some(Event::TaskPlanned { plan }) => {
                let (Some(options), Some(tree)) = (self.unplanned.remove(&task), &plan.tree) else {
                    return;
                };
                let own = self.parents.get(&task).copied().filter(|_| options.fresh);
                let key = CorpusKey {
                    owner: owner.clone(),
                    repo: tree.tip.repo.clone(),
                    arch: tree.recipe.arch,
                    paths: tree.paths.clone(),
                    syzlang: options.syzlang,
                    rounds_of: own,
                };
                let corpora = self.latest.get(&key).cloned().unwrap_or_default();
                // A task that starts fresh inherits no corpus, so it must not replace an existing
                // one.
                if !options.fresh || own.is_some() || corpora.is_empty() {
                    self.tasks.insert(task, (key, corpora));
                }
                return;
            }
            Some(Event::TaskFinished {} | Event::TaskFailed { .. } | Event::TaskCancelled {}) => {
                self.unplanned.remove(&task);
                self.parents.remove(&task);
                self.refinements.remove(&task);
                self.latest.retain(|key, _| key.rounds_of != Some(task));
                return drop(self.tasks.remove(&task));
            }
            Some(Event::JobRequested { work: Work::Refine(work), .. }) => {
                let asked = Refinement { of: work.syzlang.clone(), result: None };
                return self
                    .refinements
                    .extend(self.parents.get(&task).map(|parent| (*parent, asked)));
            }
            Some(Event::JobFinished { outcome: Outcome::Refine(refined), .. }) => {
                if let Some(it) =
                    self.parents.get(&task).and_then(|parent| self.refinements.get_mut(parent))
                {
                    it.result = Some(kept(refined, &it.of));
                }
                return;
            }
            Some(Event::JobFinished { outcome, .. }) if let Some(it) = outcome.fuzzed() => it,
            _ => return,
        };
        if let (Fuzzed::Slice { corpus, .. }, Some((key, _))) = (fuzzed, self.tasks.get(&task)) {
            self.latest.entry(key.clone()).or_default().insert(engine, corpus.clone());
        }
    }

    fn decide(&self, out: &mut Decisions<'_>) {
        if !out.task.fuzzing_finished && out.task.request.options.following.is_none() {
            self.fuzz(out);
        }
    }
}

/// An engine's totals, and why it stopped early if it did.
type EngineResult<'a> = (FuzzStats, Option<&'a Unusable>);

/// The inputs that all slices of one engine share.
struct SliceInputs<'a> {
    kernel: &'a Kernel,
    length_ms: u64,
    corpus: Option<Artifact>,
    setup: SliceSetup,
}

impl Fuzz {
    /// The corpora and descriptions that an open task has inherited, or that the next task will
    /// inherit.
    pub fn inherited_artifacts(&self) -> impl Iterator<Item = &Artifact> {
        let corpora = self.latest.values().chain(self.tasks.values().map(|it| &it.1));
        corpora.flat_map(Corpora::values).chain(self.refinements.values().flat_map(|it| &it.result))
    }

    fn fuzz(&self, out: &mut Decisions<'_>) -> Option<()> {
        let plan = out.task.plan.as_ref()?;
        let (campaign, length_ms) =
            (plan.campaign.as_ref()?, plan.duration_secs?.saturating_mul(1000));
        let kernel = out.tip_kernel()?;
        let (syzlang, target) = match described(out)? {
            Described::Syzlang { syzlang, target, .. } => (syzlang, target),
            Described::Unusable(unusable) => return out.fail(Stage::Fuzz, unusable),
        };
        let stats = self.campaign(out, campaign, syzlang, target, kernel, length_ms)?;
        out.on_task(Event::FuzzFinished { stats });
        Some(())
    }

    fn campaign(
        &self,
        out: &mut Decisions<'_>,
        campaign: &Campaign,
        syzlang: &Artifact,
        target: &TargetFacts,
        kernel: &Kernel,
        length_ms: u64,
    ) -> Option<FuzzStats> {
        let (tree, options) = (out.task.tree()?, &out.task.request.options);
        let survey = Survey {
            kernel: kernel.clone(),
            syzlang: syzlang.clone(),
            derived: target.derived.clone(),
            blocks: target.blocks.clone(),
            paths: tree.paths.clone(),
            syscalls: campaign.syscalls.clone(),
            guests: options.guests,
            with_syzkaller: tree.recipe.syzkaller,
        };
        let ready = match out.ask(survey)? {
            Surveyed::Ready(ready) => ready,
            Surveyed::Unusable(unusable) => return out.fail(Stage::Fuzz, unusable),
        };
        let wants_both = length_ms >= LONG_RUN_MS && ready.guests.count > 1
            || options.syzkaller_corpus.is_some();
        let engines = match engines(campaign.engine, ready, wants_both) {
            Ok(engines) => engines,
            Err(unusable) => return out.fail(Stage::Fuzz, &unusable),
        };
        let inherited = self.tasks.get(&out.task.id).map(|(_, corpora)| corpora);
        let inputs = |engine, count| {
            let given = options.syzkaller_corpus.as_ref().filter(|_| engine == Engine::Syzkaller);
            let corpus = given.or(inherited.and_then(|corpora| corpora.get(&engine))).cloned();
            // The extra single-CPU guests use the cores that syzkaller's guests would need.
            let small = if engines.len() == 1 { ready.guests.small } else { 0 };
            let setup = SliceSetup {
                guests: Guests { count, small, ..ready.guests },
                blocks: ready.blocks.clone(),
                reached: None,
                is_inherited: corpus.is_some(),
                fault_injection: tree.recipe.fault_injection,
                valid_images: options.valid_images,
            };
            SliceInputs { kernel, length_ms, corpus, setup }
        };
        let own = |out: &mut Decisions<'_>, count| {
            let known = self
                .refinements
                .get(&out.task.parent_or_own_id())
                .filter(|it| it.of == ready.syzlang);
            let known = known.and_then(|it| it.result.clone());
            let syzlang = known.or_else(|| refined(out, campaign, kernel, ready))?;
            builtin(out, &syzlang, inputs(Engine::Builtin, count))
        };
        let is_syzkaller_optional = campaign.engine == EngineChoice::Auto && engines.len() > 1;
        let mut each = Vec::new();
        for &(engine, count) in &engines {
            if engine == Engine::Builtin {
                each.push(own(out, count));
                continue;
            }
            match syzkaller(out, target.vmlinux.as_ref()?, ready, inputs(engine, count)) {
                Some((_, Some(unusable))) if !is_syzkaller_optional => {
                    return out.fail(Stage::Fuzz, unusable);
                }
                ran => each.push(ran.map(|(stats, _)| stats)),
            }
        }
        let stats = each
            .into_iter()
            .try_fold(FuzzStats::default(), |sum, stats| Some(sum.combined_with(stats?)))?;
        if let Some(lines) = out.task.series().and(target.lines.clone()) {
            let (blocks, reached) = (ready.blocks.clone(), reached_blocks(out.task));
            out.ask(MeasureChange { lines, blocks, reached })?;
        }
        Some(stats)
    }
}

/// The blocks of each engine's last slice, which include those of its earlier slices.
fn reached_blocks(task: &TaskState) -> Vec<Artifact> {
    let mut jobs = Vec::from_iter(task.jobs.values());
    jobs.sort_by_key(|job| job.position);
    let reached = jobs.into_iter().filter_map(|job| match &job.progress {
        Progress::Finished(outcome) => match outcome.fuzzed()? {
            (engine, Fuzzed::Slice { reached, .. }) => Some((engine, reached.clone()?)),
            _ => None,
        },
        _ => None,
    });
    BTreeMap::from_iter(reached).into_values().collect()
}

/// The built-in engine covers more than syzkaller in short runs. Runs of this length have not been
/// compared, so `auto` gives them both engines.
const LONG_RUN_MS: u64 = 60 * 60 * 1000;

/// The engines that a task fuzzes with, each with its number of guests. `wants_both` matters only
/// if the choice is left to ABACI.
pub fn engines(
    choice: EngineChoice,
    ready: &Readiness,
    wants_both: bool,
) -> Result<Vec<(Engine, u32)>, Unusable> {
    let count = ready.guests.count;
    let lacking = |step, reason: Option<&Text>| Unusable {
        step,
        reason: reason.cloned().unwrap_or_else(|| message!(fuzzing_no_syzkaller)),
        log: None,
    };
    let (is_described, is_reached) = (!ready.syzkaller_calls.is_empty(), ready.unreached.is_none());
    let (builtin, syzkaller) = match choice {
        EngineChoice::Builtin => (true, false),
        EngineChoice::Syzkaller => (false, true),
        EngineChoice::Both => (true, true),
        _ if is_described && !is_reached => (false, true),
        _ => (true, is_described && wants_both),
    };
    if syzkaller && !is_described {
        return Err(lacking(UnusableStep::Engine, ready.syzkaller_note.as_ref()));
    } else if builtin && !is_reached {
        return Err(lacking(UnusableStep::Target, ready.unreached.as_ref()));
    }
    Ok(match (builtin, syzkaller) {
        (true, true) => {
            vec![(Engine::Builtin, (count / 2).max(1)), (Engine::Syzkaller, count.div_ceil(2))]
        }
        (true, false) => vec![(Engine::Builtin, count)],
        _ => vec![(Engine::Syzkaller, count)],
    })
}

fn refined(
    out: &mut Decisions<'_>,
    campaign: &Campaign,
    kernel: &Kernel,
    ready: &Readiness,
) -> Option<Artifact> {
    if !campaign.refines {
        return Some(ready.syzlang.clone());
    }
    let tree = out.task.tree()?;
    let refine = Refine {
        spec: tree.tip_build(),
        paths: tree.paths.clone(),
        kernel: kernel.clone(),
        syzlang: ready.syzlang.clone(),
        blocks: ready.blocks.clone(),
    };
    Some(kept(out.ask(refine)?, &ready.syzlang))
}

fn kept(refined: &Refined, original: &Artifact) -> Artifact {
    match refined {
        Refined::Kept { syzlang, .. } => syzlang.clone(),
        Refined::Rejected { .. } => original.clone(),
    }
}

fn builtin(
    out: &mut Decisions<'_>,
    syzlang: &Artifact,
    inputs: SliceInputs<'_>,
) -> Option<FuzzStats> {
    let length = |done: u64| done.clamp(FIRST_SLICE_MS, MAX_SLICE_MS);
    let (stats, unusable) = slices(out, inputs, length, |out, inputs, so_far, duration_ms| {
        let (kernel, syzlang) = (inputs.kernel.clone(), syzlang.clone());
        let (corpus, setup) = (inputs.corpus.clone(), Some(inputs.setup.clone()));
        out.ask(FuzzSlice { kernel, syzlang, corpus, so_far, duration_ms, setup })
    })?;
    unusable.map_or(Some(stats), |unusable| out.fail(Stage::Fuzz, unusable))
}

fn syzkaller<'a>(
    out: &mut Decisions<'a>,
    vmlinux: &Artifact,
    ready: &Readiness,
    inputs: SliceInputs<'_>,
) -> Option<EngineResult<'a>> {
    slices(
        out,
        inputs,
        |_| SYZKALLER_SLICE_MS,
        |out, inputs, so_far, duration_ms| {
            let slice = SyzkallerSlice {
                kernel: inputs.kernel.clone(),
                vmlinux: vmlinux.clone(),
                calls: ready.syzkaller_calls.clone(),
                corpus: inputs.corpus.clone(),
                so_far,
                duration_ms,
                setup: inputs.setup.clone(),
            };
            Some(&out.ask(slice)?.0)
        },
    )
}

/// Runs slices until the time is up. `length` gives the length of the next slice from the time used
/// so far.
fn slices<'a>(
    out: &mut Decisions<'a>,
    mut inputs: SliceInputs<'_>,
    length: impl Fn(u64) -> u64,
    ask: impl Fn(&mut Decisions<'a>, &SliceInputs<'_>, FuzzStats, u64) -> Option<&'a Fuzzed>,
) -> Option<EngineResult<'a>> {
    let (mut done_ms, mut so_far) = (0, FuzzStats::default());
    while done_ms < inputs.length_ms {
        let duration_ms = length(done_ms).min(inputs.length_ms - done_ms);
        match ask(out, &inputs, so_far, duration_ms)? {
            Fuzzed::Slice { corpus, stats, reached, .. } => {
                (inputs.corpus, so_far) = (Some(corpus.clone()), *stats);
                (inputs.setup.reached, inputs.setup.is_inherited) = (reached.clone(), false);
            }
            Fuzzed::Unusable(unusable) => return Some((so_far, Some(unusable))),
        }
        done_ms += duration_ms;
    }
    Some((so_far, None))
}
