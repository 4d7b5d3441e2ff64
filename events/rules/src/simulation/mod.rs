//! All eight rules against a made-up kernel history, with decisions and jobs in a random order.

mod analysis;
mod triage;

use abaci_events::{job::*, *};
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
    /// What each slice finds in place of the one usual crash. Its log and programs are tokens of
    /// its position.
    crashes: Vec<Planted>,
    /// How long each job of the reproduce stage takes, and how long the task fuzzes.
    reproducing_secs: i64,
    fuzzing_secs: Option<u64>,
}

#[derive(Clone, Debug)]
struct Planted {
    report: Report,
    /// Whether the world's fix removes it.
    is_fixable: bool,
}

impl World {
    fn planted(&self, token: &Artifact) -> Planted {
        self.crashes
            .get(token.size as usize)
            .cloned()
            .unwrap_or(Planted { report: report(), is_fixable: true })
    }

    fn crashes(&self, kernel: &Kernel, program: &Artifact) -> bool {
        let (history, patch) = (history(kernel.image.size as u32), kernel.config.size as u32);
        let has_fix = self.fix.is_some_and(|fix| history.contains(&fix) || fix == patch);
        history.contains(&self.cause)
            && !(has_fix && self.planted(program).is_fixable)
            && patch != self.cause
    }

    fn trial(&self, trial: &Trial) -> TrialResult {
        match self.crashes(&trial.kernel, &trial.source) {
            true => TrialResult::Crashed {
                runs: 1,
                report: self.planted(&trial.source).report,
                log: token(0),
            },
            false => TrialResult::Clean { runs: trial.runs },
        }
    }

    fn reproduce(&self, work: &Reproduce) -> Reproduced {
        match &work.trigger {
            Trigger::Programs { programs } if self.crashes(&work.kernel, programs) => {
                let (source, log, tally) =
                    (programs.clone(), token(0), Tally { runs: 10, crashes: 10 });
                let (report, language) = (work.report.clone(), Language::C);
                Reproduced::Confirmed {
                    reproducer: Reproducer {
                        source,
                        tally,
                        slowest_ms: 1,
                        report,
                        log,
                        language,
                        syz: None,
                    },
                }
            }
            _ => Reproduced::No { reason: String::new() },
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
            Work::MakePlan(_) => {
                Planned { plan: plan(self.engine, self.fuzzing_secs.unwrap_or(90)), question: None }
                    .into()
            }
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
                events.extend((0..self.crashes.len().max(1) as u32).map(|at| {
                    let trigger = Some(Trigger::Programs { programs: token(at) });
                    Event::CrashObserved { crash: Crash { log: token(at), trigger } }
                }));
                slice(&work.corpus, work.so_far, work.duration_ms).into()
            }
            Work::SyzkallerSlice(_) if self.syzkaller_fails => {
                let (step, reason) = (UnusableStep::Engine, String::new());
                SyzkallerRan(Fuzzed::Unusable(Unusable { step, reason, log: None })).into()
            }
            Work::SyzkallerSlice(work) => {
                SyzkallerRan(slice(&work.corpus, work.so_far, work.duration_ms)).into()
            }
            Work::ReadReport(work) => {
                ReportRead { report: Some(self.planted(&work.log).report) }.into()
            }
            Work::Judge(_) => Judged { judgement: None }.into(),
            Work::Reproduce(work) => self.reproduce(work).into(),
            Work::Retest(work) => Retested(self.reproduce(&work.0)).into(),
            Work::CrossCheck(work) => CrossChecked(self.trial(&work.0)).into(),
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

fn plan(engine: Option<EngineChoice>, seconds: u64) -> Plan {
    let campaign = engine.map(|engine| {
        let mut campaign = Campaign::default();
        campaign.engine = engine;
        campaign
    });
    let pinned =
        |tip| Pinned { repo: "repo".into(), revision: "HEAD".into(), commit: commit_id(tip) };
    let (tip, upstream) = (pinned(TIP), Some(pinned(UPSTREAM)));
    let tree = Tree { tip, upstream, paths: Vec::new(), recipe: Recipe::default() };
    Plan { tree: Some(tree), duration_secs: Some(seconds), campaign }
}

#[derive(Default)]
struct Simulation {
    fuzz: fuzz::Fuzz,
    board: Board,
    triage: crate::triage::Triage,
    registry: Registry,
    /// In seconds. Only reproduction takes any.
    clock: i64,
    /// For each reproduction that began while the task fuzzed, the time that each had had by then.
    turns: Vec<(u64, u64)>,
}

impl Simulation {
    fn append(&mut self, task: TaskId, subject: Subject, event: &Event) {
        let (source, owner) = (Source::Cli, UserId("user".into()));
        let origin = Origin { source, task, owner, cause: None, basis: None, rules_version: 1 };
        let sealed = Sealed::new(origin, subject.clone(), self.board.head(&subject), event);
        let mut record = Record::decode(Sequence(self.board.position.0 + 1), &sealed.json).unwrap();
        record.envelope.time =
            (std::time::UNIX_EPOCH + std::time::Duration::from_secs(self.clock as u64)).into();
        if let (Event::JobRequested { work: Work::Reproduce(_), .. }, Some(task)) =
            (event, self.board.task(task))
        {
            self.turns.extend(
                (!task.fuzzing_finished).then_some((task.reproducing_ms, task.stats.elapsed_ms)),
            );
        }
        self.registry.evolve(&record);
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
            for event in events {
                if let Event::JobFinished { job, outcome: Outcome::Reproduce(_) } = event {
                    self.append(
                        id,
                        subject.clone(),
                        &Event::JobStarted { job: *job, worker: String::new() },
                    );
                    self.clock += world.reproducing_secs;
                }
                self.append(id, subject.clone(), event);
            }
        }
    }
}
