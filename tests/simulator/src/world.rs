//! The made-up kernel, which answers every job.

use super::*;

/// A branch has the name of its first commit. This one moves as `tips` says.
const MOVING: &str = "30";

#[derive(Clone, Debug, Default)]
pub struct World {
    pub cause: u32,
    pub fix: Option<u32>,
    /// The commits whose tag names the cause, rightly or not.
    pub tagged: Vec<u32>,
    pub broken: Vec<u32>,
    pub conflicting: Vec<u32>,
    /// An upstream commit that hides the crash.
    pub mask: Option<u32>,
    /// An upstream commit without which the fix does not compile.
    pub prerequisite: Option<u32>,
    /// Tagged commits that fix the last of `tagged`, and the commits without which `fix` does nothing.
    pub follow_ups: Vec<u32>,
    pub parts: Vec<u32>,
    /// Commits where the reproducer always gives this report, and those that are built without KASAN.
    pub other: Option<(Vec<u32>, Report)>,
    pub blind: Vec<u32>,
    /// Before this commit the defect shows in this guise.
    pub early_guise: Option<(u32, Report)>,
    /// Without one, the plan has no campaign.
    pub engine: Option<EngineChoice>,
    pub syzkaller_fails: bool,
    /// What each slice finds in place of the one usual crash. Its log and programs are tokens of
    /// its position.
    pub crashes: Vec<Planted>,
    /// How long each job of the reproduce stage takes, and how long the task fuzzes.
    pub reproducing_secs: i64,
    pub fuzzing_secs: Option<u64>,
    /// How many hosts build.
    pub sites: u32,
    pub workshop: Workshop,
    /// The commit that each round finds at the tip, the last for all that follow.
    pub tips: Vec<u32>,
    /// Whether a slice finds only the crashes that its kernel has.
    pub is_faithful: bool,
    /// Commits on which no reproducer crashes though fuzzing does, and those on which a recheck fails.
    pub deaf: Vec<u32>,
    pub unrunnable: Vec<u32>,
    pub refines: bool,
    /// How often a slice tells of its progress, if it does.
    pub progress_ms: Option<u64>,
    /// The tree's name, if not the usual one. One fix joins no bugs of two trees.
    pub repo: Option<String>,
    /// Whether the first of `crashes` is handed in. The check of each patch then meets the others.
    pub is_submitted: bool,
}

#[derive(Clone, Debug)]
pub struct Planted {
    pub report: Report,
    /// Whether the world's fix removes it.
    pub is_fixable: bool,
}

impl World {
    fn planted(&self, token: &Artifact) -> Planted {
        self.crashes
            .get(token.size as usize)
            .cloned()
            .unwrap_or(Planted { report: report(), is_fixable: true })
    }

    fn crashes(&self, kernel: &Kernel, program: &Artifact) -> bool {
        let has = |commit: &u32| members(&kernel.config).contains(commit);
        let has_fix = self.fix.as_ref().is_some_and(has) && self.parts.iter().all(has);
        has(&self.cause)
            && !(has_fix && self.planted(program).is_fixable)
            && !self.mask.as_ref().is_some_and(has)
            && kernel.blind_spots.is_empty()
    }

    fn trial(&self, trial: &Trial) -> TrialResult {
        let crashed = |report: &Report, log| TrialResult::Crashed {
            runs: 1,
            report: report.clone(),
            log: token(log),
        };
        let changes = members(&trial.kernel.config);
        match (&self.other, &self.early_guise) {
            (Some((commits, report)), _) if commits.contains(&(trial.kernel.image.size as u32)) => {
                crashed(report, OTHER_LOG)
            }
            _ if !self.crashes(&trial.kernel, &trial.source) => {
                TrialResult::Clean { runs: trial.runs }
            }
            (_, Some((until, report))) if !changes.contains(until) => crashed(report, EARLY_LOG),
            _ => crashed(&self.planted(&trial.source).report, 0),
        }
    }

    fn reproduce(&self, work: &Reproduce) -> Reproduced {
        match &work.trigger {
            Trigger::Programs { programs } | Trigger::C { source: programs }
                if self.crashes(&work.kernel, programs) =>
            {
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
            let (step, reason) = (UnusableStep::Compile, "broken".into());
            return Built::Unusable(Unusable { step, reason, log: Some(token(0)) });
        }
        let blind = self
            .blind
            .contains(&commit)
            .then(|| BlindSpot { detector: "KASAN".into(), file: None });
        let (image, config, blind_spots) = (token(commit), set(changes), Vec::from_iter(blind));
        let kernel = Kernel {
            arch: Arch::X86_64,
            image,
            initramfs: token(0),
            config,
            protocol: 0,
            blind_spots,
            blocks: None,
        };
        Built::Kernel { kernel, toolchain: String::new(), reused: false }
    }

    /// The job's events, after its start.
    pub fn perform(&self, job: JobId, work: &Work) -> Vec<Event> {
        let mut events = Vec::new();
        if self.is_submitted && matches!(work, Work::Regress(_)) {
            events.extend((1..self.crashes.len() as u32).map(|at| {
                let crash = Crash::new(token(at), Some(Trigger::Programs { programs: token(at) }));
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
                    .filter(|tree| tree.tip.revision == MOVING)
                    .for_each(|tree| tree.tip.commit = commit_id(*tip.unwrap_or(&TIP)));
                Planned { plan, question: None }.into()
            }
            Work::MakePlan(work) => {
                let tip =
                    work.request.revision.as_ref().and_then(|it| it.parse().ok()).unwrap_or(TIP);
                let mut plan = plan(tip, self.engine, self.fuzzing_secs.unwrap_or(90));
                if let Some((tree, repo)) = plan.tree.as_mut().zip(self.repo.clone()) {
                    tree.tip.repo = repo;
                }
                plan.campaign.iter_mut().for_each(|it| it.refines = self.refines);
                plan.duration_secs.take_if(|_| self.is_submitted);
                Planned { plan: Plan { repair: self.workshop.policy, ..plan }, question: None }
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
                let all = 0..self.crashes.len().max(1) as u32;
                events.extend(
                    all.filter(|at| !self.is_faithful || self.crashes(&work.kernel, &token(*at)))
                        .map(|at| {
                            let trigger = Some(Trigger::Programs { programs: token(at) });
                            Event::CrashObserved { crash: Crash::new(token(at), trigger) }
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
                let (step, reason) = (UnusableStep::Engine, String::new());
                SyzkallerRan(Fuzzed::Unusable(Unusable { step, reason, log: None })).into()
            }
            Work::SyzkallerSlice(work) => {
                SyzkallerRan(slice(&work.corpus, work.so_far, work.duration_ms)).into()
            }
            Work::ReadReport(work) => {
                let report = match work.log.size as u32 {
                    OTHER_LOG => self.other.clone().map(|it| it.1),
                    EARLY_LOG => self.early_guise.clone().map(|it| it.1),
                    _ => Some(self.planted(&work.log).report),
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
            Work::Recheck(work) if self.deaf.contains(&(work.0.kernel.image.size as u32)) => {
                Rechecked(TrialResult::Clean { runs: work.0.runs }).into()
            }
            Work::Refine(_) => Refined::Rejected { reason: String::new() }.into(),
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
                range.retain(|commit| !without.contains(commit) && Some(*commit) > from);
                let listed = (0u32..).zip(&range).map(|(at, commit)| HistoryCommit {
                    commit: commit_id(*commit),
                    parents: Vec::from_iter(at.checked_sub(1)),
                    touches: commit % 7 == 0,
                    hint: Hint::None,
                    forks_from: None,
                });
                events.push(Event::HistoryListed { job, commits: listed.collect() });
                HistoryListed::Listed { commits: range.len() as u32 }.into()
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
                    reason: "it drops the warning".into(),
                    decided_by: DecidedBy::Rules,
                });
                let (commit, follow_ups) = (commit(number(&work.commit)), Vec::new());
                FixReviewed(Review { commit, masking, opinion: None, follow_ups }).into()
            }
            Work::MakePatch(work) if self.conflicting.contains(&number(&work.of)) => {
                PatchMade::DoesNotApply { reason: "it conflicts".into() }.into()
            }
            Work::MakePatch(work) => {
                let mut before = Vec::from_iter(work.needs.known.iter().map(number));
                before.extend(self.prerequisite.filter(|_| work.needs.failed_build.is_some()));
                let prerequisites = before.iter().copied().map(commit).collect();
                PatchMade::Mail {
                    mail: set([before, vec![number(&work.of)]].concat()),
                    prerequisites,
                }
                .into()
            }
            Work::KeepSymbols(_) => SymbolsKept::default().into(),
            Work::Locate(work) => {
                let (log, report, (stack, guilty)) =
                    (work.log.clone(), token(0), Default::default());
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

/// It runs one program, and its corpus counts the slices behind it.
fn slice(corpus: &Option<Artifact>, so_far: FuzzStats, duration_ms: u64) -> Fuzzed {
    let corpus = token(corpus.as_ref().map_or(0, |it| it.size as u32) + 1);
    let (elapsed_ms, executions) = (so_far.elapsed_ms + duration_ms, so_far.executions + 1);
    let stats = FuzzStats { elapsed_ms, executions, corpus: corpus.size, ..so_far };
    Fuzzed::Slice { corpus, stats, reached: None, reach: None }
}

pub fn readiness(count: u32, is_described: bool) -> Readiness {
    Readiness {
        boot_ms: 1,
        kvm: false,
        guests: Guests { count, cpus: 1, memory_mb: 1, small: 0 },
        syzlang: token(0),
        blocks: token(0),
        unreached: None,
        export: None,
        syzkaller_calls: Vec::from_iter(is_described.then(String::new)),
        syzkaller_note: None,
    }
}

fn plan(tip: u32, engine: Option<EngineChoice>, seconds: u64) -> Plan {
    let campaign = engine.map(|engine| {
        let mut campaign = Campaign::default();
        campaign.engine = engine;
        campaign
    });
    let pinned = |tip: u32| Pinned {
        repo: "repo".into(),
        revision: tip.to_string(),
        commit: commit_id(tip),
    };
    let (tip, upstream) = (pinned(tip), Some(pinned(UPSTREAM)));
    let tree = Tree { tip, upstream, paths: Vec::new(), recipe: Recipe::default() };
    Plan { tree: Some(tree), duration_secs: Some(seconds), campaign, ..Plan::default() }
}
