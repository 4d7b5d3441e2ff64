//! One task's analysis of one bug.

use abaci_messages::Text;
use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    Attempt, Bisection, BugId, Card, CommitId, CrashInstance, Event, EventId, Experiment, Fix,
    FixSearch, FixVia, JobId, Judgement, Location, Narrowing, OnBase, Patch, PatchKind,
    PriorStatus, Provenance, Record, Rejection, RepairContext, RepairSetup, Reproducer, Review,
    TaggedFix, VariantId, Verdict,
};
use serde::{Deserialize, Serialize};

use crate::state::{
    crash::CrashState,
    experiments::{BisectionRuns, CrashMatching},
    format_1,
};

/// How many of a bug's first crashes are tried for a reproducer. Up to twice as many are tried if
/// the later ones come with a reproducer.
pub(crate) const MAX_REPRODUCTION_CANDIDATES: usize = 4;
/// How many of a bug's crash variants are retested on the kernel with its fix.
const MAX_RETESTED_VARIANTS: usize = 6;

/// One task's analysis of one bug. A bug that two tasks see has two cases, since their trees,
/// upstreams and configurations may differ.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub bug: BugId,
    pub title: String,
    /// The case's latest event.
    pub latest: EventId,
    /// Indexes into the task's crashes.
    pub crashes: Vec<usize>,
    /// The indexes of the crashes that are tried for a reproducer.
    pub(crate) reproduction_candidates: Vec<usize>,
    /// The bug's first few crash variants, each with the index of its first crash.
    pub(crate) variants: Vec<(VariantId, usize)>,
    /// The bug that this one is merged with, if that bug's case does the analysis instead.
    pub analysed_as: Option<BugId>,
    pub prior_status: PriorStatus,
    /// Whether the bug was muted after this case was opened.
    pub(crate) is_muted: bool,
    /// If the bug is a regression, the commit that had fixed it.
    pub fixed_in: Option<CommitId>,
    pub location: Option<Location>,
    pub reproducer: Option<Reproducer>,
    pub reproduced_from: Option<CrashInstance>,
    /// Why no reproducer was found.
    pub unreproduced: Option<Text>,
    /// Whether the base of the task's series has the bug.
    pub on_base: Option<OnBase>,
    pub cause: Option<Bisection>,
    pub provenance: Option<Provenance>,
    pub(crate) bisection_runs: BisectionRuns,
    /// The upstream commits whose `Fixes:` tag leads to the cause. `None` until upstream has been
    /// searched.
    pub tagged: Option<Vec<TaggedFix>>,
    pub reviews: Vec<Review>,

    pub(crate) fix_search: Option<FixSearch>,
    pub fix_bisection: Option<Bisection>,
    /// An earlier search for the fix, which ended at a commit that only hides the crash.
    pub masked_bisection: Option<Bisection>,
    /// The upstream fixes that were offered to the repair actor, in order.
    pub fixes: Vec<Fix>,
    /// The searches inside a big cause or a big fix.
    pub narrowings: Vec<Narrowing>,
    /// Why upstream has no further fix to offer.
    pub exhausted: Option<Text>,
    pub repair_setup: Option<RepairSetup>,
    pub repair_context: Option<RepairContext>,
    /// Every patch whose verification has finished.
    pub tried: Vec<Attempt>,
    /// How many of the first attempts in `tried` come from events of format 1.
    pub(super) format_1_attempts: usize,
    /// Why the model wrote no patch that passed.
    pub unwritten: Option<Text>,
    pub rejections: Vec<Rejection>,
    pub patch: Option<Patch>,
    /// Why the repair ended without a patch.
    pub abandoned: Option<Text>,
    /// The result of running this bug's reproducer with each other bug's fix.
    pub compared: BTreeMap<BugId, Judgement>,
    /// The crash variants that were retested with this bug's fix. `None` until the fix has been
    /// compared with other bugs' fixes and the first retest is done.
    pub(crate) retested: Option<BTreeSet<VariantId>>,
    /// The issued cards, each with the job that delivers it.
    pub(crate) cards: Vec<(Card, JobId)>,
}

impl Case {
    pub(crate) fn new(bug: BugId, title: String, latest: EventId) -> Self {
        Self {
            bug,
            title,
            latest,
            crashes: Vec::new(),
            reproduction_candidates: Vec::new(),
            variants: Vec::new(),
            analysed_as: None,
            is_muted: false,
            prior_status: PriorStatus::New,
            fixed_in: None,
            location: None,
            reproducer: None,
            reproduced_from: None,
            unreproduced: None,
            on_base: None,
            cause: None,
            provenance: None,
            bisection_runs: BisectionRuns::default(),
            tagged: None,
            reviews: Vec::new(),

            fix_search: None,
            masked_bisection: None,
            fix_bisection: None,
            fixes: Vec::new(),
            narrowings: Vec::new(),
            exhausted: None,
            repair_setup: None,
            repair_context: None,
            tried: Vec::new(),
            format_1_attempts: 0,
            unwritten: None,
            rejections: Vec::new(),
            patch: None,
            abandoned: None,
            compared: BTreeMap::new(),
            retested: None,
            cards: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, at: usize, crash: &CrashState) {
        // syzkaller may find a reproducer long after the first crashes, so leave room for it.
        let is_given = crash.crash.trigger.as_ref().is_some_and(|it| it.is_reproducer());
        if self.reproduction_candidates.len()
            < if is_given { 2 * MAX_REPRODUCTION_CANDIDATES } else { MAX_REPRODUCTION_CANDIDATES }
        {
            self.reproduction_candidates.push(at);
        }
        if let Some(variant) = crash.variant
            && self.variants.len() < MAX_RETESTED_VARIANTS
            && self.variants.iter().all(|(known, _)| *known != variant)
        {
            self.variants.push((variant, at));
        }
        self.crashes.push(at);
    }

    pub(crate) fn evolve(&mut self, record: &Record, event: &Event) {
        self.latest = record.envelope.id;
        match event.clone() {
            Event::BugLocated { location, .. } => self.location = Some(location),
            Event::BugReproduced { reproducer, from, .. } => {
                (self.reproducer, self.reproduced_from) = (Some(reproducer), from);
            }
            Event::BugUnreproduced { reason, .. } => self.unreproduced = Some(reason),
            Event::BugTriedOnBase { on_base, .. } => self.on_base = Some(on_base),
            Event::BugCompared { with, judgement, .. } => {
                drop(self.compared.insert(with, judgement))
            }
            Event::BugRetested { variants, .. } => {
                self.retested.get_or_insert_default().extend(variants)
            }
            Event::CauseBisected { bisection, .. } => self.cause = Some(bisection),
            Event::CauseTraced { provenance, .. } => self.provenance = Some(provenance),
            Event::ExperimentChosen { batch, .. } => self.bisection_runs.choose(batch),
            Event::ExperimentFinished { observation, .. } => {
                self.bisection_runs.observe(observation)
            }
            Event::CommitNarrowed { narrowing, .. } => self.narrowings.push(narrowing),
            Event::FixesListed { fixes, .. } => self.tagged = Some(fixes),
            Event::FixReviewed { review, .. } => self.reviews.push(review),
            Event::FixBisectionRequested { search, .. } => {
                self.masked_bisection = self.fix_bisection.take();
                self.fix_search = Some(search);
            }
            Event::FixBisected { bisection, .. } => self.fix_bisection = Some(bisection),
            Event::FixFound { fix, .. } => self.fixes.push(fix),
            Event::FixesExhausted { reason, .. } => self.exhausted = Some(reason),
            Event::RepairStarted { setup, .. } => self.repair_setup = Some(setup),
            Event::ContextGathered { context, .. } => self.repair_context = Some(context),
            Event::PatchTried { attempt, .. } => {
                self.tried.push(attempt);
                self.format_1_attempts += usize::from(format_1::is_old(record));
            }
            Event::PatchUnwritten { reason, .. } => self.unwritten = Some(reason),
            Event::PatchRejected { rejection, .. } => self.rejections.push(rejection),
            Event::PatchProposed { patch, .. } => self.patch = Some(patch),
            Event::RepairAbandoned { reason, .. } => self.abandoned = Some(reason),
            _ => {}
        }
    }

    pub fn is_closed(&self) -> bool {
        let is_stuck = self.unreproduced.is_some() || self.abandoned.is_some();
        // The author of a series mends it, so its analysis ends with the patch at fault.
        let is_judged = match self.on_base {
            Some(OnBase::Clean { .. }) => self.cause.is_some(),
            ref other => other.is_some(),
        };
        is_stuck || is_judged || self.patch.is_some() || self.is_idle()
    }

    /// Whether the case only counts crashes, because the bug is muted or another case analyses it.
    pub fn is_idle(&self) -> bool {
        self.analysed_as.is_some()
            || matches!(self.prior_status, PriorStatus::Known | PriorStatus::Muted)
    }

    /// The patch, if it fixes this defect specifically. A revert does not count, since it also
    /// removes every other defect that its commit introduced.
    pub fn verified_fix(&self) -> Option<&Patch> {
        self.patch.as_ref().filter(|patch| patch.is_fix())
    }

    pub fn cause_commit(&self) -> Option<&abaci_events::Commit> {
        self.cause.as_ref()?.commit()
    }

    pub fn rejection(&self, kind: PatchKind, of: &CommitId) -> Option<&Rejection> {
        self.rejections.iter().find(|tried| tried.kind == kind && tried.of.commit == *of)
    }

    /// One experiment for each kernel that the case's bisections have tested so far.
    pub fn experiments(&self) -> Vec<Experiment> {
        let title = self.reproducer.as_ref().map_or(&self.title, |it| &it.report.title);
        self.bisection_runs
            .kernels
            .iter()
            .map(|runs| runs.experiment(CrashMatching::Normal, title))
            .collect()
    }

    pub(crate) fn narrowing(&self, kind: PatchKind, of: &CommitId) -> Option<&Narrowing> {
        self.narrowings.iter().find(|it| it.kind == kind && it.of.commit == *of)
    }

    pub fn review(&self, of: &CommitId) -> Option<&Review> {
        self.reviews.iter().find(|review| review.commit.commit == *of)
    }

    /// The reviews of the commits that bisection found and that only mask the crash. A commit that
    /// upstream tagged as the fix does not count, since then the removed warning or feature was
    /// itself the fault.
    pub fn maskings(&self) -> impl Iterator<Item = &Review> {
        let found =
            self.masked_bisection.iter().chain(&self.fix_bisection).filter_map(Bisection::commit);
        let found = found.filter(|it| self.fixes.iter().all(|fix| fix.commit != **it));
        found.filter_map(|it| self.review(&it.commit)).filter(|review| review.masking.is_some())
    }

    /// Each offered fix, with its rejection if it has one. The repair actor tries them in order.
    pub(crate) fn offers(&self) -> impl Iterator<Item = (&Fix, Option<&Rejection>)> {
        let rejections = self.rejections.iter().filter(|it| it.kind == PatchKind::Backport);
        self.fixes.iter().zip(rejections.map(Some).chain(std::iter::repeat(None)))
    }

    /// The offered fix that the repair actor has not rejected yet.
    pub fn untried_fix(&self) -> Option<&Fix> {
        self.offers().find(|(_, rejection)| rejection.is_none()).map(|(fix, _)| fix)
    }

    /// The best known fix: the latest that no experiment has refuted. A fix from bisection stays
    /// valid even if its backport fails, since upstream was seen to stop crashing at that commit.
    pub fn fix(&self) -> Option<Fix> {
        let search = self.fix_bisection.as_ref();
        let found = search.and_then(Bisection::commit);
        let mut fix = self.fixes.iter().rfind(|fix| Some(&fix.commit) == found);
        // The search for a fix tests upstream's tip first. If the tip crashes, no upstream commit
        // is a fix.
        let tip = search.and_then(|search| search.experiments.first());
        if found.is_none() && tip.is_none_or(|tip| tip.verdict != Verdict::Crashes) {
            let standing = self.offers().filter(|(_, it)| it.is_none_or(|it| !it.still_crashes));
            fix = standing.map(|(fix, _)| fix).filter(|fix| fix.via == FixVia::FixesTag).last();
        }
        let mut fix = fix?.clone();
        if let Some(patch) = self.patch.as_ref().filter(|it| it.kind == PatchKind::Backport) {
            fix.prerequisites.clone_from(&patch.prerequisites);
        }
        Some(fix)
    }
}
