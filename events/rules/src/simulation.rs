//! All eight rules against a made-up kernel history, with decisions and jobs in a random order.

use abaci_events::{job::*, *};
use proptest::{prelude::*, test_runner::RngSeed};
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::*;

/// Upstream is commits 0 to `UPSTREAM`. Downstream leaves it at `FORK`, and numbers its own
/// commits from `OWN` to `TIP`.
const FORK: u32 = 60;
const UPSTREAM: u32 = 99;
const OWN: u32 = 200;
const TIP: u32 = 220;

pub(crate) fn commit_id(number: u32) -> CommitId {
    format!("{number:040x}").parse().unwrap()
}

fn number(commit: &CommitId) -> u32 {
    u32::from_str_radix(commit.as_str(), 16).unwrap()
}

fn commit(number: u32) -> Commit {
    Commit { commit: commit_id(number), subject: format!("change {number}") }
}

/// Oldest first, ending in `tip`.
fn history(tip: u32) -> Vec<u32> {
    if tip < OWN { (0..=tip).collect() } else { (0..=FORK).chain(OWN..=tip).collect() }
}

/// An artifact that stands for a number.
fn token(number: u32) -> Artifact {
    Artifact { size: number.into(), ..Artifact::of(b"") }
}

#[derive(Clone, Debug, Default)]
struct World {
    cause: u32,
    fix: Option<u32>,
    /// The commits whose tag names the cause, rightly or not.
    tagged: Vec<u32>,
    broken: Vec<u32>,
    conflicting: Vec<u32>,
    /// Without one, the plan has no campaign.
    engine: Option<EngineChoice>,
    syzkaller_fails: bool,
}

impl World {
    fn crashes(&self, kernel: &Kernel) -> bool {
        let (history, patch) = (history(kernel.image.size as u32), kernel.config.size as u32);
        let is_fixed = self.fix.is_some_and(|fix| history.contains(&fix) || fix == patch);
        history.contains(&self.cause) && !is_fixed && patch != self.cause
    }

    fn trial(&self, trial: &Trial) -> TrialResult {
        match self.crashes(&trial.kernel) {
            true => TrialResult::Crashed { runs: 1, report: report(), log: token(0) },
            false => TrialResult::Clean { runs: trial.runs },
        }
    }

    fn build(&self, spec: &BuildSpec) -> Built {
        if self.broken.contains(&number(&spec.commit)) {
            let (step, reason) = (UnusableStep::Compile, "broken".into());
            return Built::Unusable(Unusable { step, reason, log: None });
        }
        let (image, config) =
            (token(number(&spec.commit)), spec.patch.clone().unwrap_or(token(u32::MAX)));
        let kernel = Kernel { arch: Arch::X86_64, image, initramfs: token(0), config, protocol: 0 };
        Built::Kernel { kernel, toolchain: String::new(), reused: false }
    }

    /// The job's events, after its start.
    fn perform(&self, job: JobId, work: &Work) -> Vec<Event> {
        let mut events = Vec::new();
        let outcome = match work {
            Work::MakePlan(_) => Planned { plan: plan(self.engine), question: None }.into(),
            Work::Build(work) => self.build(&work.spec).into(),
            Work::Describe(_) => {
                let target =
                    TargetFacts { vmlinux: Some(token(0)), ..TargetFacts::default() }.into();
                Described::Syzlang { syzlang: token(0), calls: 1, target }.into()
            }
            Work::Survey(_) => {
                Surveyed::Ready(readiness(if self.syzkaller_fails { 1 } else { 2 }, true).into())
                    .into()
            }
            Work::FuzzSlice(work) => {
                let trigger = Some(Trigger::Programs { programs: token(0) });
                events.push(Event::CrashObserved { crash: Crash { log: token(0), trigger } });
                slice(&work.corpus, work.so_far, work.duration_ms).into()
            }
            Work::SyzkallerSlice(_) if self.syzkaller_fails => {
                let (step, reason) = (UnusableStep::Engine, String::new());
                SyzkallerRan(Fuzzed::Unusable(Unusable { step, reason, log: None })).into()
            }
            Work::SyzkallerSlice(work) => {
                SyzkallerRan(slice(&work.corpus, work.so_far, work.duration_ms)).into()
            }
            Work::ReadReport(_) => ReportRead { report: Some(report()) }.into(),
            Work::Reproduce(_) => {
                let (source, log, tally) = (token(0), token(0), Tally { runs: 10, crashes: 10 });
                let (report, language) = (report(), Language::C);
                let reproducer =
                    Reproducer { source, tally, slowest_ms: 1, report, log, language, syz: None };
                Reproduced::Confirmed { reproducer }.into()
            }
            Work::ListLandmarks(_) => {
                Landmarks { commits: [FORK, 45, 30, 15, 0].map(commit_id).into() }.into()
            }
            Work::ListHistory(work) => {
                let (mut range, without) =
                    (history(number(&work.newest)), history(number(&work.without)));
                range.retain(|commit| !without.contains(commit));
                let listed = (0u32..).zip(&range).map(|(at, commit)| HistoryCommit {
                    commit: commit_id(*commit),
                    parents: Vec::from_iter(at.checked_sub(1)),
                    touches: commit % 7 == 0,
                });
                events.push(Event::HistoryListed { job, commits: listed.collect() });
                HistoryListed::Listed { commits: range.len() as u32 }.into()
            }
            Work::Probe(work) => Probed(self.trial(&work.0)).into(),
            Work::Verify(work) => Verified(self.trial(&work.0)).into(),
            Work::LookUp(work) => LookedUp(commit(number(&work.commit))).into(),
            Work::SearchFixes(work) => {
                let origin = work.cause.clone().filter(|cause| number(cause) < OWN);
                let tagged =
                    origin.iter().flat_map(|_| &self.tagged).map(|it| commit(*it)).collect();
                FixesSearched { origin, merge_base: Some(commit_id(FORK)), tagged }.into()
            }
            Work::MakePatch(work) if self.conflicting.contains(&number(&work.of)) => {
                PatchMade::DoesNotApply { reason: "it conflicts".into() }.into()
            }
            Work::MakePatch(work) => PatchMade::Mail { mail: token(number(&work.of)) }.into(),
            Work::KeepSymbols(_) => SymbolsKept::default().into(),
            Work::Locate(work) => {
                let (log, report, (stack, guilty)) =
                    (work.log.clone(), token(0), Default::default());
                Located(Location { log, report, stack, guilty, own: None }).into()
            }
            Work::Trace(work) if number(&work.commit) < OWN => Traced(Provenance::Upstream).into(),
            Work::Trace(_) => Traced(Provenance::Own).into(),
            _ => Delivered::NoWebhook.into(),
        };
        events.push(Event::JobFinished { job, outcome });
        events
    }
}

fn report() -> Report {
    Report { title: "WARNING in f".into(), ..Report::default() }
}

/// It runs one program, and its corpus counts the slices behind it.
fn slice(corpus: &Option<Artifact>, so_far: FuzzStats, duration_ms: u64) -> Fuzzed {
    let corpus = token(corpus.as_ref().map_or(0, |it| it.size as u32) + 1);
    let (elapsed_ms, executions) = (so_far.elapsed_ms + duration_ms, so_far.executions + 1);
    let stats = FuzzStats { elapsed_ms, executions, corpus: corpus.size, ..so_far };
    Fuzzed::Slice { corpus, stats, reached: None }
}

fn readiness(count: u32, is_described: bool) -> Readiness {
    Readiness {
        boot_ms: 1,
        kvm: false,
        guests: Guests { count, cpus: 1, memory_mb: 1 },
        syzlang: token(0),
        blocks: token(0),
        unreached: None,
        export: None,
        syzkaller_calls: Vec::from_iter(is_described.then(String::new)),
        syzkaller_note: None,
    }
}

fn plan(engine: Option<EngineChoice>) -> Plan {
    let campaign = engine.map(|engine| {
        let mut campaign = Campaign::default();
        campaign.engine = engine;
        campaign
    });
    let pinned =
        |tip| Pinned { repo: "repo".into(), revision: "HEAD".into(), commit: commit_id(tip) };
    let (tip, upstream) = (pinned(TIP), Some(pinned(UPSTREAM)));
    let tree = Tree { tip, upstream, paths: Vec::new(), recipe: Recipe::default() };
    Plan { tree: Some(tree), duration_secs: Some(90), campaign }
}

#[derive(Default)]
struct Simulation {
    fuzz: fuzz::Fuzz,
    board: Board,
    triage: triage::Triage,
}

impl Simulation {
    fn append(&mut self, task: TaskId, subject: Subject, event: &Event) {
        let (source, owner) = (Source::Cli, UserId("user".into()));
        let origin = Origin { source, task, owner, cause: None, basis: None, rules_version: 1 };
        let sealed = Sealed::new(origin, subject.clone(), self.board.head(&subject), event);
        let record = Record::decode(Sequence(self.board.position.0 + 1), &sealed.json).unwrap();
        self.board.evolve(&record);
        self.triage.evolve(&record);
        self.fuzz.evolve(&record);
    }

    /// Runs a task until nothing is due, cancelling it once the log has `cancel_at` events.
    fn run(&mut self, world: &World, seed: u64, cancel_at: u64) -> TaskState {
        let (id, mut rng) = (TaskId::derive(&[&seed.to_string()]), StdRng::seed_from_u64(seed));
        let goal = Goal::Fuzz { sentence: String::new(), duration_secs: None };
        let (repo, revision, upstream, config, options) = Default::default();
        let request = Request { goal, repo, revision, upstream, config, options };
        self.append(id, Subject::task(id), &Event::TaskRequested { request });
        loop {
            let task = self.board.task(id).unwrap();
            let decisions = [
                decide(&intent::Intent, task),
                decide(&build::Build::default(), task),
                decide(&self.fuzz, task),
                decide(&self.triage, task),
                decide(&bisect::Bisect, task),
                decide(&fixmatch::FixMatch, task),
                decide(&repair::Repair, task),
                decide(&notify::Notify, task),
            ];
            let mut due: Vec<_> =
                decisions.concat().into_iter().map(|it| (it.subject, vec![it.event])).collect();
            let open =
                task.jobs.iter().filter(|(_, job)| job.progress.is_open() && task.ending.is_none());
            due.extend(open.map(|(job, it)| {
                (Subject::job(it.work.stage(), id, *job), world.perform(*job, &it.work))
            }));
            if self.board.position.0 >= cancel_at && task.ending.is_none() {
                due = vec![(Subject::task(id), vec![Event::TaskCancelled {}])];
            }
            let Some((subject, events)) = due.choose(&mut rng) else { return task.clone() };
            events.iter().for_each(|event| self.append(id, subject.clone(), event));
        }
    }
}

fn finished_case(world: &World, seed: u64) -> Case {
    let mut task = Simulation::default().run(world, seed, u64::MAX);
    assert_eq!((task.ending, task.cases.len(), task.crashes.len()), (Some(Ending::Finished), 1, 2));
    task.cases.remove(0)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_upstream_defect_ends_in_its_fix(cause in 1..=FORK, fix in FORK + 1..=UPSTREAM, is_tagged: bool, seed: u64) {
        let tagged = Vec::from_iter(is_tagged.then_some(fix));
        let case = finished_case(&World { cause, fix: Some(fix), tagged, ..World::default() }, seed);
        let via = if is_tagged { FixVia::FixesTag } else { FixVia::Bisect };
        prop_assert_eq!(case.cause_commit(), Some(&commit(cause)));
        prop_assert_eq!(case.fix(), Some(Fix { commit: commit(fix), via }));
        prop_assert_eq!(case.fix_bisection.is_none(), is_tagged);
        prop_assert_eq!(case.patch.map(|it| it.kind), Some(PatchKind::Backport));
    }

    #[test]
    fn a_defect_with_no_fix_ends_in_a_revert(cause in prop_oneof![1..=FORK, OWN..=TIP], seed: u64) {
        let case = finished_case(&World { cause, ..World::default() }, seed);
        prop_assert_eq!(case.fix(), None);
        prop_assert_eq!(case.patch.map(|it| (it.kind, it.of)), Some((PatchKind::Revert, commit(cause))));
    }

    #[test]
    fn every_job_of_a_cancelled_task_ends(cancel_at in 1..60u64, seed: u64) {
        let task = Simulation::default().run(&World { cause: 20, ..World::default() }, seed, cancel_at);
        prop_assert_eq!(task.ending, Some(Ending::Cancelled));
        prop_assert!(task.jobs.values().all(|job| !job.progress.is_open()));
    }
}

#[test]
fn a_tagged_commit_that_does_not_fix_the_crash_gives_way_to_bisection() {
    let case =
        finished_case(&World { cause: 40, fix: Some(80), tagged: vec![70], ..World::default() }, 1);
    assert!(case.rejection(PatchKind::Backport, &commit_id(70)).is_some_and(|it| it.still_crashes));
    assert_eq!(case.fix(), Some(Fix { commit: commit(80), via: FixVia::Bisect }));
}

#[test]
fn commits_that_do_not_build_are_never_taken_for_clean() {
    let world = |broken| World { cause: 40, broken, ..World::default() };
    assert_eq!(finished_case(&world(vec![30, 35, 42, 45]), 1).cause_commit(), Some(&commit(40)));
    let finding = finished_case(&world(vec![39]), 1).cause.unwrap().finding;
    let Finding::Unknown { suspects, .. } = finding else { panic!("{finding:?}") };
    assert_eq!(suspects, [40, 39].map(commit_id));
}

#[test]
fn a_defect_older_than_the_history_has_no_cause_but_still_its_fix() {
    let case = finished_case(&World { cause: 0, fix: Some(80), ..World::default() }, 1);
    assert_eq!((case.cause_commit(), case.fix().map(|it| it.commit)), (None, Some(commit(80))));
}

#[test]
fn a_tagged_commit_that_conflicts_is_the_fix_unless_upstream_still_crashes() {
    let world =
        |fix| World { cause: 40, fix, tagged: vec![70], conflicting: vec![70], ..World::default() };
    assert_eq!(finished_case(&world(Some(70)), 1).fix().map(|it| it.commit), Some(commit(70)));
    assert_eq!(finished_case(&world(None), 1).fix(), None);
}

#[test]
fn a_landmark_that_was_stepped_over_serves_when_the_older_ones_do_not_build() {
    let world = World { cause: 40, broken: (0..20).collect(), ..World::default() };
    assert_eq!(finished_case(&world, 1).cause_commit(), Some(&commit(40)));
}

#[test]
fn both_engines_fuzz_side_by_side_and_each_leaves_its_corpus_to_the_next_task() {
    let world = World { cause: 40, engine: Some(EngineChoice::Auto), ..World::default() };
    let mut simulation = Simulation::default();
    let totals = [1, 2].map(|seed| {
        let task = simulation.run(&world, seed, u64::MAX);
        assert_eq!(task.ending, Some(Ending::Finished));
        (task.stats.elapsed_ms, task.stats.executions, task.stats.corpus)
    });
    assert_eq!(totals, [(90_000, 3, 3), (90_000, 3, 6)]);
}

#[test]
fn syzkaller_is_the_default_where_it_describes_the_target() {
    use {Engine::*, fuzz::engines};
    let auto =
        |count, is_described| engines(EngineChoice::Auto, &readiness(count, is_described)).unwrap();
    assert_eq!(auto(1, true), [(Syzkaller, 1)]);
    assert_eq!(auto(3, true), [(Builtin, 1), (Syzkaller, 2)]);
    assert_eq!(auto(3, false), [(Builtin, 3)]);
    assert!(engines(EngineChoice::Syzkaller, &readiness(1, false)).is_err());
    let unreached = Readiness { unreached: Some(String::new()), ..readiness(2, true) };
    assert_eq!(engines(EngineChoice::Auto, &unreached).unwrap(), [(Syzkaller, 2)]);
}

#[test]
fn the_built_in_engine_stands_in_for_a_failed_syzkaller_unless_that_was_asked_for() {
    let run = |engine| {
        let world =
            World { cause: 40, engine: Some(engine), syzkaller_fails: true, ..World::default() };
        let task = Simulation::default().run(&world, 1, u64::MAX);
        (task.ending == Some(Ending::Finished), task.stats.elapsed_ms)
    };
    assert_eq!(
        [EngineChoice::Auto, EngineChoice::Syzkaller].map(run),
        [(true, 90_000), (false, 0)]
    );
}
