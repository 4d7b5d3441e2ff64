//! The fake kernel, which answers every job.

use super::*;
use abaci_messages::Text;
use abaci_rules::bisect::search::Listing;
use std::convert::Infallible;

/// The name of the one branch that moves, as [`FakeKernel::tips`] says. A branch is named after the
/// number of its first tip.
const MOVING_BRANCH: &str = "30";

/// A series is the five commits after this one, which end at [`TIP`].
pub const SERIES_BASE: u32 = TIP - 5;

#[derive(Clone, Debug, Default)]
pub struct FakeKernel {
    pub cause: u32,
    pub fix: Option<u32>,
    /// The commits whose `Fixes:` tag names the cause, rightly or not.
    pub tagged: Vec<u32>,
    pub broken: Vec<u32>,
    pub conflicting: Vec<u32>,
    /// An upstream commit that hides the crash.
    pub mask: Option<u32>,
    /// An upstream commit without which the fix does not compile.
    pub prerequisite: Option<u32>,
    /// The commits whose `Fixes:` tag names the last commit of `tagged`.
    pub follow_ups: Vec<u32>,
    /// The commits without which `fix` has no effect.
    pub parts: Vec<u32>,
    /// Commits on which the reproducer always gives this other report.
    pub other: Option<(Vec<u32>, Report)>,
    /// Commits that are built without KASAN.
    pub without_kasan: Vec<u32>,
    /// Before this commit, the defect gives this other report.
    pub early_variant: Option<(u32, Report)>,
    /// The engine in the plan. The default is the built-in engine.
    pub engine: Option<EngineChoice>,
    pub syzkaller_fails: bool,
    /// The crashes that each slice finds in place of the one default crash. A crash's log and
    /// programs are artifacts that encode its index.
    pub crashes: Vec<FakeCrash>,
    /// How long each reproduction job takes.
    pub reproducing_secs: i64,
    /// How long the task fuzzes. The default is 90 seconds.
    pub fuzzing_secs: Option<u64>,
    /// How many hosts build kernels.
    pub sites: u32,
    pub repair_tools: FakeRepairTools,
    /// The commit at the tip in each round. The last one also serves all later rounds.
    pub tips: Vec<u32>,
    /// Whether a slice finds only the crashes that its kernel has.
    pub finds_only_real_crashes: bool,
    /// Commits on which a recheck gives no crash, although fuzzing does.
    pub unreproducible: Vec<u32>,
    /// Commits on which the recheck job fails.
    pub unrunnable: Vec<u32>,
    pub refines: bool,
    /// How often a slice reports its progress. `None` means never.
    pub progress_ms: Option<u64>,
    /// The repository's name, in place of the default one. Bugs in different repositories are never
    /// merged, even if they have the same fix.
    pub repo: Option<String>,
    /// Whether the first of `crashes` is submitted instead of found by fuzzing. The regression test
    /// of each patch then hits the other crashes.
    pub is_submitted: bool,
    /// Whether fuzzing runs none of the lines that a series changes.
    pub misses_changes: bool,
    /// Whether a series changes only such things as macros and tables.
    pub changes_no_statement: bool,
}

#[derive(Clone, Debug)]
pub struct FakeCrash {
    pub report: Report,
    /// Whether the fake kernel's `fix` removes this crash.
    pub is_fixable: bool,
}

impl FakeKernel {
    fn fake_crash(&self, artifact: &Artifact) -> FakeCrash {
        self.crashes
            .get(artifact.size as usize)
            .cloned()
            .unwrap_or(FakeCrash { report: report(), is_fixable: true })
    }

    fn crashes(&self, kernel: &Kernel, program: &Artifact) -> bool {
        let has = |commit: &u32| members(&kernel.config).contains(commit);
        let has_fix = self.fix.as_ref().is_some_and(has) && self.parts.iter().all(has);
        has(&self.cause)
            && !(has_fix && self.fake_crash(program).is_fixable)
            && !self.mask.as_ref().is_some_and(has)
            && kernel.blind_spots.is_empty()
    }

    fn trial(&self, trial: &Trial) -> TrialResult {
        let crashed = |report: &Report, log| TrialResult::Crashed {
            runs: 1,
            report: report.clone(),
            log: fake_artifact(log),
        };
        let changes = members(&trial.kernel.config);
        match (&self.other, &self.early_variant) {
            (Some((commits, report)), _) if commits.contains(&(trial.kernel.image.size as u32)) => {
                crashed(report, OTHER_LOG)
            }
            _ if !self.crashes(&trial.kernel, &trial.source) => {
                TrialResult::Clean { runs: trial.runs }
            }
            (_, Some((until, report))) if !changes.contains(until) => crashed(report, EARLY_LOG),
            _ => crashed(&self.fake_crash(&trial.source).report, 0),
        }
    }

    fn reproduce(&self, work: &Reproduce) -> Reproduced {
        match &work.trigger {
            Trigger::Programs { programs } | Trigger::C { source: programs }
                if self.crashes(&work.kernel, programs) =>
            {
                let (source, log, tally) =
                    (programs.clone(), fake_artifact(0), Tally { runs: 10, crashes: 10 });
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
                        corrupts_image: false,
                    },
                }
            }
            _ => Reproduced::No { reason: Text::default() },
        }
    }

    /// A patch adds the commits that the kernel lacks, and reverts those that it has.
    fn build(&self, spec: &BuildSpec) -> Built {
        let (commit, mut changes) = (number(&spec.commit), history(number(&spec.commit)));
        let mut toggled = spec.patch.as_ref().map_or(Vec::new(), members);
        match spec.overlay.as_ref().map(|it| (it.kind, number(&it.commit))) {
            Some((OverlayKind::Merge, other)) => changes.extend(history(other)),
            Some((_, other)) => toggled.push(other),
            None => {}
        }
        for commit in toggled {
            match changes.contains(&commit) {
                true => changes.retain(|it| *it != commit),
                false => changes.push(commit),
            }
        }
        let lacks_prerequisite = self
            .fix
            .zip(self.prerequisite)
            .is_some_and(|(fix, it)| changes.contains(&fix) && !changes.contains(&it));
        if self.broken.contains(&commit) || lacks_prerequisite {
            let (step, reason) = (UnusableStep::Compile, Text::verbatim("broken"));
            return Built::Unusable(Unusable { step, reason, log: Some(fake_artifact(0)) });
        }
        let without_kasan = self
            .without_kasan
            .contains(&commit)
            .then(|| BlindSpot { detector: "KASAN".into(), file: None });
        let (image, config, blind_spots) =
            (fake_artifact(commit), commit_set(changes), Vec::from_iter(without_kasan));
        let kernel = Kernel {
            detector: Default::default(),
            arch: Arch::X86_64,
            image,
            initramfs: fake_artifact(0),
            config,
            protocol: 0,
            blind_spots,
            blocks: None,
        };
        Built::Kernel { kernel, toolchain: String::new(), reused: false }
    }

    /// Runs a job, and returns the events that follow its start.
    pub fn perform(&self, job: JobId, work: &Work) -> Vec<Event> {
        let mut events = Vec::new();
        if self.is_submitted && matches!(work, Work::Regress(_)) {
            events.extend((1..self.crashes.len() as u32).map(|at| {
                let crash = Crash::new(
                    fake_artifact(at),
                    Some(Trigger::Programs { programs: fake_artifact(at) }),
                );
                Event::CrashObserved { crash: Crash { is_incidental: true, ..crash } }
            }));
        }
        let outcome = match work {
            Work::MakePlan(work) if let Some(round) = &work.request.options.round => {
                let (mut plan, tip) = (
                    round.plan.clone(),
                    self.tips.get(round.number as usize - 1).or(self.tips.last()),
                );
                plan.tree
                    .iter_mut()
                    .filter(|tree| tree.tip.revision == MOVING_BRANCH)
                    .for_each(|tree| tree.tip.commit = commit_id(*tip.unwrap_or(&TIP)));
                Planned { plan, question: None }.into()
            }
            Work::MakePlan(work) => {
                let tip =
                    work.request.revision.as_ref().and_then(|it| it.parse().ok()).unwrap_or(TIP);
                let engine = self.engine.unwrap_or(EngineChoice::Builtin);
                let mut plan = plan(tip, engine, self.fuzzing_secs.unwrap_or(90));
                if let Some((tree, repo)) = plan.tree.as_mut().zip(self.repo.clone()) {
                    tree.tip.repo = repo;
                }
                if let Some((tree, _)) =
                    plan.tree.as_mut().zip(work.request.options.series.as_ref())
                {
                    let (base, patches) =
                        (commit(SERIES_BASE), (SERIES_BASE + 1..=TIP).map(commit).collect());
                    tree.series =
                        Some(Series { base, patches, pack: None, is_untrusted: false }.into());
                }
                plan.campaign.iter_mut().for_each(|it| it.refines = self.refines);
                if self.is_submitted {
                    (plan.duration_secs, plan.campaign) = (None, None);
                }
                Planned { plan: Plan { repair: self.repair_tools.policy, ..plan }, question: None }
                    .into()
            }
            Work::Build(work) => self.build(&work.spec).into(),
            Work::MeasureChange(_) => {
                let lines = if self.changes_no_statement { 0 } else { 10 };
                let ran = if self.misses_changes { 0 } else { lines.min(8) };
                ChangeMeasured(ChangeCoverage { lines, ran, missed: Vec::new() }).into()
            }
            Work::TryOnBase(work) => TriedOnBase {
                log: self.crashes(&work.kernel, &work.programs).then(|| fake_artifact(0)),
            }
            .into(),
            Work::PostVerdict(_) => VerdictPosted::Posted.into(),
            Work::Describe(work) => {
                let (vmlinux, lines) =
                    (Some(fake_artifact(0)), work.base.as_ref().map(|_| fake_artifact(0)));
                let target = TargetFacts { vmlinux, lines, ..TargetFacts::default() }.into();
                Described::Syzlang { syzlang: fake_artifact(0), calls: 1, target }.into()
            }
            Work::Survey(_) => Surveyed::Ready(readiness(2, true).into()).into(),
            Work::FuzzSlice(work) => {
                let all = 0..self.crashes.len().max(1) as u32;
                events.extend(
                    all.filter(|at| {
                        !self.finds_only_real_crashes
                            || self.crashes(&work.kernel, &fake_artifact(*at))
                    })
                    .map(|at| {
                        let trigger = Some(Trigger::Programs { programs: fake_artifact(at) });
                        Event::CrashObserved { crash: Crash::new(fake_artifact(at), trigger) }
                    }),
                );
                let steps = self
                    .progress_ms
                    .into_iter()
                    .flat_map(|period| (1..=work.duration_ms / period).map(move |it| it * period));
                events.extend(steps.map(|ms| {
                    let stats =
                        FuzzStats { elapsed_ms: work.so_far.elapsed_ms + ms, ..work.so_far };
                    Event::FuzzProgressed { stats, engine: Engine::Builtin }
                }));
                slice(&work.corpus, work.so_far, work.duration_ms).into()
            }
            Work::SyzkallerSlice(_) if self.syzkaller_fails => {
                let (step, reason) = (UnusableStep::Engine, Text::default());
                SyzkallerRan(Fuzzed::Unusable(Unusable { step, reason, log: None })).into()
            }
            Work::SyzkallerSlice(work) => {
                SyzkallerRan(slice(&work.corpus, work.so_far, work.duration_ms)).into()
            }
            Work::ReadReport(work) => {
                let report = match work.log.size as u32 {
                    OTHER_LOG => self.other.clone().map(|it| it.1),
                    EARLY_LOG => self.early_variant.clone().map(|it| it.1),
                    _ => Some(self.fake_crash(&work.log).report),
                };
                ReportRead { report }.into()
            }
            Work::Judge(_) => Judged { judgement: None }.into(),
            Work::Reproduce(work) => self.reproduce(work).into(),
            Work::Retest(work) => Retested(self.reproduce(&work.0)).into(),
            Work::CrossCheck(work) => CrossChecked(self.trial(&work.0)).into(),
            Work::Recheck(work) if self.unrunnable.contains(&(work.0.kernel.image.size as u32)) => {
                let (stage, (cause, cure, log)) = (Stage::Reproduce, Default::default());
                return vec![Event::JobFailed {
                    job,
                    failure: Failure { stage, cause, cure, log },
                }];
            }
            Work::Recheck(work)
                if self.unreproducible.contains(&(work.0.kernel.image.size as u32)) =>
            {
                Rechecked(TrialResult::Clean { runs: work.0.runs }).into()
            }
            Work::Refine(_) => Refined::Rejected { reason: Text::default() }.into(),
            Work::Recheck(work) => Rechecked(self.trial(&work.0)).into(),
            Work::FindFix(work) => {
                let is_there = history(number(&work.tip.commit)).contains(&number(&work.fix));
                FixInTree { commit: is_there.then(|| work.fix.clone()) }.into()
            }
            Work::ListLandmarks(_) => {
                Landmarks { commits: [FORK, 45, 30, 15, 0].map(commit_id).into() }.into()
            }
            Work::ListHistory(work) => {
                let (mut range, without) =
                    (history(number(&work.newest)), history(number(&work.without)));
                let from = work.descending_from.as_ref().map(number);
                let start = from.or(range.iter().copied().rfind(|it| without.contains(it)));
                range.retain(|commit| !without.contains(commit) && Some(*commit) > from);
                let commits = range.len() as u32;
                let listing = Some(commit_set(start.into_iter().chain(range).collect()));
                HistoryListed::Listed { commits, listing }.into()
            }
            Work::ChooseStep(work) => {
                let commits = members(&work.listing);
                let mut listing = Listing::starting_at(commit_id(commits[0]));
                for (parent, commit) in commits[1..].iter().enumerate() {
                    let hint = if commit % 7 == 0 { Hint::Target } else { Hint::None };
                    listing.push(commit_id(*commit), [parent], None, hint);
                }
                let Ok(step) = listing.step(&work.search, |_| Ok::<_, Infallible>(Vec::new()));
                step.into()
            }
            Work::Probe(work) => Probed(self.trial(&work.0)).into(),
            Work::Verify(work) => Verified(self.trial(&work.0)).into(),
            Work::LookUp(work) => LookedUp(commit(number(&work.commit))).into(),
            Work::SearchFixes(work) => {
                let origin = work.cause.clone().filter(|cause| number(cause) < OWN);
                let fix =
                    |it: &u32, follows| TaggedFix { commit: commit(*it), applied: false, follows };
                let last = self.tagged.last().copied().map(commit_id);
                let chain = self.tagged.iter().map(|it| fix(it, None));
                let chain = chain.chain(self.follow_ups.iter().map(|it| fix(it, last.clone())));
                let chain = Vec::from_iter(chain.filter(|_| origin.is_some()));
                let tagged = chain.iter().map(|it| it.commit.clone()).collect();
                FixesSearched { origin, merge_base: Some(commit_id(FORK)), tagged, chain }.into()
            }
            Work::ReviewFix(work) => {
                let masking = (self.mask == Some(number(&work.commit))).then(|| Masking {
                    reason: Text::verbatim("it drops the warning"),
                    decided_by: DecidedBy::Rules,
                });
                let (commit, follow_ups) = (commit(number(&work.commit)), Vec::new());
                FixReviewed(Review { commit, masking, opinion: None, follow_ups }).into()
            }
            Work::MakePatch(work) if self.conflicting.contains(&number(&work.of)) => {
                PatchMade::DoesNotApply { reason: Text::verbatim("it conflicts") }.into()
            }
            Work::MakePatch(work) => {
                let mut before = Vec::from_iter(work.prerequisites.known.iter().map(number));
                before.extend(
                    self.prerequisite.filter(|_| work.prerequisites.failed_build.is_some()),
                );
                let prerequisites = before.iter().copied().map(commit).collect();
                PatchMade::Mail {
                    mail: commit_set([before, vec![number(&work.of)]].concat()),
                    prerequisites,
                }
                .into()
            }
            Work::KeepSymbols(_) => SymbolsKept::default().into(),
            Work::Locate(work) => {
                let (log, report, (stack, guilty)) =
                    (work.log.clone(), fake_artifact(0), Default::default());
                Located(Location { log, report, stack, guilty, own: None }).into()
            }
            Work::Trace(work) if number(&work.commit) < OWN => Traced(Provenance::Upstream).into(),
            Work::Trace(_) => Traced(Provenance::Own).into(),
            other => self.repair(other).unwrap_or(Delivered::NoWebhook.into()),
        };
        events.push(Event::JobFinished { job, outcome });
        events
    }
}

pub fn report() -> Report {
    let (title, kind) = ("KASAN: use-after-free Read in f".into(), "KASAN: use-after-free".into());
    Report { title, kind, frames: vec!["f".into()], ..Report::default() }
}

/// The outcome of a slice that runs one program. The corpus encodes how many slices have
/// contributed to it.
fn slice(corpus: &Option<Artifact>, so_far: FuzzStats, duration_ms: u64) -> Fuzzed {
    let corpus = fake_artifact(corpus.as_ref().map_or(0, |it| it.size as u32) + 1);
    let (elapsed_ms, executions) = (so_far.elapsed_ms + duration_ms, so_far.executions + 1);
    let stats = FuzzStats { elapsed_ms, executions, corpus: corpus.size, ..so_far };
    Fuzzed::Slice { corpus, stats, reached: None, reach: None }
}

pub fn readiness(count: u32, is_described: bool) -> Readiness {
    Readiness {
        boot_ms: 1,
        kvm: false,
        guests: Guests { count, cpus: 1, memory_mb: 1, small: 0 },
        syzlang: fake_artifact(0),
        blocks: fake_artifact(0),
        unreached: None,
        export: None,
        syzkaller_calls: Vec::from_iter(is_described.then(String::new)),
        syzkaller_note: None,
    }
}

fn plan(tip: u32, engine: EngineChoice, seconds: u64) -> Plan {
    let campaign = Some(Campaign { engine, ..Campaign::default() });
    let pinned = |tip: u32| PinnedRevision {
        repo: "repo".into(),
        revision: tip.to_string(),
        commit: commit_id(tip),
    };
    let (tip, upstream) = (pinned(tip), Some(pinned(UPSTREAM)));
    let tree = Tree {
        tip,
        upstream,
        paths: Vec::new(),
        recipe: Recipe::default(),
        series: None,
        names: Default::default(),
    };
    Plan { tree: Some(tree), duration_secs: Some(seconds), campaign, ..Plan::default() }
}
