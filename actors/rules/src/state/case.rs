//! One task's analysis of one bug.

use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    Attempt, Bisection, BugId, Card, CommitId, Dossier, Event, EventId, Experiment, Familiarity,
    Fix, FixSearch, FixVia, Instance, JobId, Judgement, Location, Patch, PatchKind, Provenance,
    Rejection, Reproducer, Review, TaggedFix, VariantId, Verdict, Workspace,
};
use serde::{Deserialize, Serialize};

use crate::state::{
    crash::CrashState,
    experiments::{Notebook, Reading},
};

/// How many of a bug's first crashes are tried for a reproducer, and how many more that come with one.
pub(crate) const ATTEMPTS: usize = 4;
/// How many of its guises are tried on the kernel that has its fix.
const RETESTED_GUISES: usize = 6;

/// A bug that two tasks meet has two cases, since their trees, upstreams and configurations may
/// differ.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub bug: BugId,
    pub title: String,
    /// The case's latest step.
    pub latest: EventId,
    /// Positions in the task's crashes.
    pub crashes: Vec<usize>,
    /// Those that are tried for a reproducer.
    pub(crate) attempts: Vec<usize>,
    /// The first of each of its first guises.
    pub(crate) guises: Vec<(VariantId, usize)>,
    /// A bug that it is merged with, whose case does the work.
    pub analysed_as: Option<BugId>,
    pub familiarity: Familiarity,
    /// Since the case was opened.
    pub(crate) is_muted: bool,
    /// For a regression, the commit that had fixed it.
    pub fixed_in: Option<CommitId>,
    pub location: Option<Location>,
    pub reproducer: Option<Reproducer>,
    pub reproduced_from: Option<Instance>,
    pub unreproduced: Option<String>,
    pub cause: Option<Bisection>,
    pub provenance: Option<Provenance>,
    pub(crate) notebook: Notebook,
    /// Absent until upstream's tags have been read.
    pub tagged: Option<Vec<TaggedFix>>,
    pub reviews: Vec<Review>,
    pub fix_search_since: Option<CommitId>,
    pub(crate) fix_search: Option<FixSearch>,
    pub fix_bisection: Option<Bisection>,
    /// An earlier search for the fix, which ended at a commit that only hides the crash.
    pub masked_bisection: Option<Bisection>,
    pub fixes: Vec<Fix>,
    pub exhausted: Option<String>,
    pub workspace: Option<Workspace>,
    pub dossier: Option<Dossier>,
    /// Every patch that has had its verdict.
    pub tried: Vec<Attempt>,
    /// Why the model wrote no patch that passed.
    pub unwritten: Option<String>,
    pub rejections: Vec<Rejection>,
    pub patch: Option<Patch>,
    pub abandoned: Option<String>,
    /// What came of trying other bugs' fixes on it.
    pub compared: BTreeMap<BugId, Judgement>,
    /// Absent until its own fix has been held against the other bugs and its guises.
    pub(crate) retested: Option<BTreeSet<VariantId>>,
    /// Each with the job that delivers it.
    pub(crate) cards: Vec<(Card, JobId)>,
}

impl Case {
    pub(crate) fn new(bug: BugId, title: String, latest: EventId) -> Self {
        Self {
            bug,
            title,
            latest,
            crashes: Vec::new(),
            attempts: Vec::new(),
            guises: Vec::new(),
            analysed_as: None,
            is_muted: false,
            familiarity: Familiarity::New,
            fixed_in: None,
            location: None,
            reproducer: None,
            reproduced_from: None,
            unreproduced: None,
            cause: None,
            provenance: None,
            notebook: Notebook::default(),
            tagged: None,
            reviews: Vec::new(),
            fix_search_since: None,
            fix_search: None,
            masked_bisection: None,
            fix_bisection: None,
            fixes: Vec::new(),
            exhausted: None,
            workspace: None,
            dossier: None,
            tried: Vec::new(),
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
        // A reproducer of syzkaller's may come long after the first crashes.
        let is_given = crash.crash.trigger.as_ref().is_some_and(|it| it.is_reproducer());
        if self.attempts.len() < if is_given { 2 * ATTEMPTS } else { ATTEMPTS } {
            self.attempts.push(at);
        }
        if let Some(guise) = crash.guise
            && self.guises.len() < RETESTED_GUISES
            && self.guises.iter().all(|(known, _)| *known != guise)
        {
            self.guises.push((guise, at));
        }
        self.crashes.push(at);
    }

    pub(crate) fn evolve(&mut self, id: EventId, event: &Event) {
        self.latest = id;
        match event.clone() {
            Event::BugLocated { location, .. } => self.location = Some(location),
            Event::BugReproduced { reproducer, from, .. } => {
                (self.reproducer, self.reproduced_from) = (Some(reproducer), from);
            }
            Event::BugUnreproduced { reason, .. } => self.unreproduced = Some(reason),
            Event::BugCompared { with, judgement, .. } => {
                drop(self.compared.insert(with, judgement))
            }
            Event::BugRetested { guises, .. } => {
                self.retested.get_or_insert_default().extend(guises)
            }
            Event::CauseBisected { bisection, .. } => self.cause = Some(bisection),
            Event::CauseTraced { provenance, .. } => self.provenance = Some(provenance),
            Event::ExperimentChosen { batch, .. } => self.notebook.choose(batch),
            Event::ExperimentFinished { observation, .. } => self.notebook.observe(observation),
            Event::FixesListed { fixes, .. } => self.tagged = Some(fixes),
            Event::FixReviewed { review, .. } => self.reviews.push(review),
            Event::FixBisectionRequested { search, .. } => {
                self.masked_bisection = self.fix_bisection.take();
                (self.fix_search_since, self.fix_search) =
                    (Some(search.since.clone()), Some(search));
            }
            Event::FixBisected { bisection, .. } => self.fix_bisection = Some(bisection),
            Event::FixFound { fix, .. } => self.fixes.push(fix),
            Event::FixesExhausted { reason, .. } => self.exhausted = Some(reason),
            Event::RepairStarted { workspace, .. } => self.workspace = Some(workspace),
            Event::ContextGathered { dossier, .. } => self.dossier = Some(dossier),
            Event::PatchTried { attempt, .. } => self.tried.push(attempt),
            Event::PatchUnwritten { reason, .. } => self.unwritten = Some(reason),
            Event::PatchRejected { rejection, .. } => self.rejections.push(rejection),
            Event::PatchProposed { patch, .. } => self.patch = Some(patch),
            Event::RepairAbandoned { reason, .. } => self.abandoned = Some(reason),
            _ => {}
        }
    }

    pub fn is_closed(&self) -> bool {
        let is_stuck = self.unreproduced.is_some() || self.abandoned.is_some();
        is_stuck || self.patch.is_some() || self.is_idle()
    }

    /// Whether it only counts crashes.
    pub fn is_idle(&self) -> bool {
        self.analysed_as.is_some()
            || matches!(self.familiarity, Familiarity::Known | Familiarity::Muted)
    }

    /// A revert is none, since it also removes every other defect that its commit brought.
    pub fn verified_fix(&self) -> Option<&Patch> {
        self.patch.as_ref().filter(|patch| patch.is_fix())
    }

    pub fn cause_commit(&self) -> Option<&abaci_events::Commit> {
        self.cause.as_ref()?.commit()
    }

    pub fn rejection(&self, kind: PatchKind, of: &CommitId) -> Option<&Rejection> {
        self.rejections.iter().find(|tried| tried.kind == kind && tried.of.commit == *of)
    }

    /// Every kernel that its searches have tried so far.
    pub fn experiments(&self) -> Vec<Experiment> {
        let title = self.reproducer.as_ref().map_or(&self.title, |it| &it.report.title);
        self.notebook.pages.iter().map(|page| page.experiment(Reading::Usual, title)).collect()
    }

    pub fn review(&self, of: &CommitId) -> Option<&Review> {
        self.reviews.iter().find(|review| review.commit.commit == *of)
    }

    /// The commits that bisection found and that only hide the crash. One that upstream tagged as the
    /// fix is none, since there the warning or the feature was itself the fault.
    pub fn maskings(&self) -> impl Iterator<Item = &Review> {
        let found =
            self.masked_bisection.iter().chain(&self.fix_bisection).filter_map(Bisection::commit);
        let found = found.filter(|it| self.fixes.iter().all(|fix| fix.commit != **it));
        found.filter_map(|it| self.review(&it.commit)).filter(|review| review.masking.is_some())
    }

    /// Each fix that was offered, with why it failed. Repair tries them in order.
    pub(crate) fn offers(&self) -> impl Iterator<Item = (&Fix, Option<&Rejection>)> {
        let rejections = self.rejections.iter().filter(|it| it.kind == PatchKind::Backport);
        self.fixes.iter().zip(rejections.map(Some).chain(std::iter::repeat(None)))
    }

    /// The fix that waits for Repair's verdict.
    pub fn untried_fix(&self) -> Option<&Fix> {
        self.offers().find(|(_, rejection)| rejection.is_none()).map(|(fix, _)| fix)
    }

    /// The best fix known: the latest that no experiment has refuted. One that bisection found
    /// stands even if its backport fails, since upstream was seen to stop crashing there.
    pub fn fix(&self) -> Option<Fix> {
        let search = self.fix_bisection.as_ref();
        let found = search.and_then(Bisection::commit);
        let mut fix = self.fixes.iter().rfind(|fix| Some(&fix.commit) == found);
        // The search for a fix starts at upstream's tip. If that crashes, no commit of it is one.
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
