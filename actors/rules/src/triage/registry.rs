//! The bugs of all tasks: their crash variants, which bugs are merged, and which are fixed.
//!
//! The hash maps here are only looked up by key and never iterated, so their order cannot affect a
//! decision.

use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    Artifact, BugId, Commit, CommitId, DecidedBy, Event, EventId, FirstOfVariant, Judgement,
    RecheckResult, Record, Report, Sequence, Split, TaskId, Tree, UserId, VariantId,
};
use abaci_messages::Text;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::identity::{self, Key};

/// How many of the latest variants are kept under each index key. The limit keeps the cost of
/// filing a crash from growing with the number of bugs.
const MAX_PER_KEY: usize = 16;

/// An owner and a repository. Crashes are grouped only within one scope, and so never across
/// owners.
pub type Scope = (UserId, Option<String>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registry {
    /// The bugs, in the order in which they were opened.
    entries: Vec<Entry>,
    positions: FxHashMap<BugId, usize>,
    variants: FxHashMap<(BugId, VariantId), CrashVariant>,
    indexes: FxHashMap<Scope, Index>,
    trees: FxHashMap<TaskId, Tree>,
    /// The open tasks whose crashes come from fuzzing, and not from a submitted log.
    fuzzing_tasks: BTreeSet<TaskId>,
    /// The bugs that each task has seen in its repository before its plan named the commit.
    seen_before_plan: FxHashMap<TaskId, BTreeSet<BugId>>,
    /// Each case's findings so far, from which a [`VerifiedFix`] is made.
    cases: BTreeMap<BugId, BTreeMap<TaskId, CaseFindings>>,
    /// The bug that each variant moved to when it was split off.
    moved: FxHashMap<(BugId, VariantId), BugId>,
    /// The pairs of bugs that a person has separated, with the smaller id first.
    apart: BTreeSet<(BugId, BugId)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct CaseFindings {
    /// The variant of the crash that was reproduced.
    variant: Option<VariantId>,
    cause: Option<Commit>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Index {
    /// A variant's id covers only the innermost frames, so crashes with other callers may share it.
    exact: FxHashMap<VariantId, Vec<BugId>>,
    similar: FxHashMap<Key, Vec<(BugId, VariantId)>>,
    /// How many bugs have had each title.
    titles: FxHashMap<String, u32>,
    by_fix: FxHashMap<CommitId, BugId>,
}

/// One bug in the registry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: BugId,
    pub scope: Scope,
    /// The task in which the bug was opened or split off.
    pub task: TaskId,
    /// When the bug was opened, in milliseconds since 1970. A bug that was split off keeps the
    /// original's time.
    pub opened_ms: i64,
    opened: Sequence,
    /// The bug's crash variants. The first one gives the bug its title.
    pub variants: Vec<VariantId>,
    /// Why this bug differs from the most similar bug, or from the bug that it was split from.
    pub apart: Option<Judgement>,
    pub split_from: Option<BugId>,
    pub merged: Option<(BugId, Judgement)>,
    /// The bugs that are merged directly into this one.
    pub members: Vec<BugId>,
    pub regression_of: Option<BugId>,
    /// The bug that was opened when this one came back after its fix.
    pub returned_as: Option<BugId>,
    /// When a person or a round marked the bug as fixed, and the fixing commit.
    pub marked_fixed: Option<(Sequence, Option<CommitId>)>,
    /// The reason that a person gave for muting the bug.
    pub muted: Option<Text>,
    /// The result of the last round that reran the bug's reproducer.
    pub last_recheck: Option<RecheckResult>,
    pub(crate) fixes: Vec<VerifiedFix>,
    /// The commits under test on which the bug was seen.
    pub(crate) tips: BTreeSet<CommitId>,
    /// Those of them on which fuzzing gave the bug. A submitted log may be of any kernel.
    pub(crate) fuzzed_tips: BTreeSet<CommitId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct VerifiedFix {
    pub(crate) commit: Commit,
    pub(crate) repo: String,
    pub(crate) cause: Option<Commit>,
    pub(crate) variant: Option<VariantId>,
}

/// One way in which a bug shows itself: the crashes whose reports the rules cannot tell apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrashVariant {
    pub id: VariantId,
    pub report: Report,
    /// The variant's first crash, and that crash's console output.
    pub first: Option<(EventId, Artifact)>,
    /// Why the variant belongs to its bug. `None` for the variant that opened the bug.
    pub judgement: Option<Judgement>,
}

pub(crate) struct FixStatus<'a> {
    pub(crate) marked: Option<&'a (Sequence, Option<CommitId>)>,
    pub(crate) returned_as: Option<BugId>,
    pub(crate) fixes: Vec<&'a VerifiedFix>,
}

impl Registry {
    pub fn entry(&self, bug: BugId) -> Option<&Entry> {
        Some(&self.entries[*self.positions.get(&bug)?])
    }

    /// All bugs, oldest first, including those that are merged into another.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    pub fn variant(&self, bug: BugId, variant: VariantId) -> Option<&CrashVariant> {
        self.variants.get(&(bug, variant))
    }

    pub fn variants_of<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a CrashVariant> {
        entry.variants.iter().filter_map(|variant| self.variant(entry.id, *variant))
    }

    /// The bug that `bug` is merged into, directly or indirectly, or else `bug` itself.
    pub fn root(&self, mut bug: BugId) -> BugId {
        while let Some((into, _)) = self.entry(bug).and_then(|entry| entry.merged.as_ref()) {
            bug = *into;
        }
        bug
    }

    /// The bug's [`root`](Self::root), and all bugs that are merged into that root.
    pub fn family(&self, bug: BugId) -> Vec<&Entry> {
        let mut family = Vec::from_iter(self.entry(self.root(bug)));
        let mut next = 0;
        while let Some(&entry) = family.get(next) {
            family.extend(entry.members.iter().filter_map(|member| self.entry(*member)));
            next += 1;
        }
        family
    }

    /// The bug's fixes and returns since its latest regression. Earlier ones are left out, because
    /// a bug may be merged with its own regression.
    pub(crate) fn fix_status(&self, bug: BugId) -> FixStatus<'_> {
        let family = self.family(bug);
        let since = family.iter().filter(|it| it.regression_of.is_some()).map(|it| it.opened).max();
        let marks = family.iter().filter_map(|entry| entry.marked_fixed.as_ref());
        let returns = family.iter().filter_map(|entry| self.entry(entry.returned_as?));
        let current = family.iter().filter(|entry| Some(entry.opened) >= since);
        FixStatus {
            marked: marks.filter(|it| Some(it.0) > since).max_by_key(|it| it.0),
            returned_as: returns
                .filter(|it| Some(it.opened) > since)
                .max_by_key(|it| it.opened)
                .map(|it| it.id),
            fixes: current.flat_map(|entry| &entry.fixes).collect(),
        }
    }

    /// Whether the bug was marked as fixed, or has come back as a regression after its fix was seen
    /// in the tree.
    pub fn is_fixed(&self, bug: BugId) -> bool {
        let fix_status = self.fix_status(bug);
        fix_status.marked.is_some() || fix_status.returned_as.is_some()
    }

    /// The reason for muting the bug or any bug that is merged with it.
    pub fn muted(&self, bug: BugId) -> Option<&Text> {
        self.family(bug).into_iter().find_map(|entry| entry.muted.as_ref())
    }

    /// The bug's cause, as found by the latest task that found one.
    pub(crate) fn cause(&self, bug: BugId) -> Option<&Commit> {
        self.cases.get(&bug)?.values().rev().find_map(|findings| findings.cause.as_ref())
    }

    /// The bug that now has this variant of `bug`, after any splits.
    pub(crate) fn bug_with_variant(&self, mut bug: BugId, variant: VariantId) -> BugId {
        while let Some(into) = self.moved.get(&(bug, variant)) {
            bug = *into;
        }
        bug
    }

    /// Whether a person has said that the two bugs are different.
    pub(crate) fn are_kept_apart(&self, a: BugId, b: BugId) -> bool {
        let others = self.family(b);
        let is_apart = |a: BugId, b: BugId| self.apart.contains(&(a.min(b), a.max(b)));
        self.family(a).iter().any(|own| others.iter().any(|other| is_apart(own.id, other.id)))
    }

    /// The bug that has this variant with a report that `is_alike` accepts.
    pub(crate) fn exact(
        &self,
        scope: &Scope,
        variant: VariantId,
        is_alike: impl Fn(&Report) -> bool,
    ) -> Option<BugId> {
        let mut bugs = self.indexes.get(scope)?.exact.get(&variant)?.iter().copied();
        bugs.find(|bug| self.variant(*bug, variant).is_none_or(|it| is_alike(&it.report)))
    }

    /// The known variants that may be the same defect as `report`, most likely first.
    pub(crate) fn similar(&self, scope: &Scope, report: &Report) -> Vec<(BugId, &CrashVariant)> {
        let Some(index) = self.indexes.get(scope) else { return Vec::new() };
        let (lookup_keys, mut seen) = (identity::lookup_keys(report), FxHashSet::default());
        let listed = lookup_keys.iter().filter_map(|key| index.similar.get(key));
        let listed = listed.flat_map(|list| list.iter().rev()).filter(|it| seen.insert(**it));
        listed.filter_map(|(bug, variant)| Some((*bug, self.variant(*bug, *variant)?))).collect()
    }

    pub(crate) fn fixed_by(&self, scope: &Scope, fix: &CommitId) -> Option<BugId> {
        self.indexes.get(scope)?.by_fix.get(fix).copied()
    }

    /// The id for a new bug with this title. Two tasks that see a new title at the same time derive
    /// the same id, so only one of them opens the bug.
    pub fn next_id(&self, scope: &Scope, title: &str) -> BugId {
        let earlier = self.indexes.get(scope).and_then(|index| index.titles.get(title));
        let (owner, repo, earlier) =
            (&scope.0.0, scope.1.as_deref().unwrap_or(""), earlier.map(u32::to_string));
        BugId::derive(&Vec::from_iter([owner, repo, title].into_iter().chain(earlier.as_deref())))
    }

    pub fn evolve(&mut self, record: &Record) {
        let (task, Some(event)) = (record.envelope.task, &record.event) else { return };
        match event {
            Event::TaskPlanned { plan } => {
                for bug in self.seen_before_plan.remove(&task).unwrap_or_default() {
                    let tip = plan.tree.as_ref().map(|tree| tree.tip.commit.clone());
                    self.change(Some(bug), |entry| entry.tips.extend(tip));
                }
                self.fuzzing_tasks.extend(plan.duration_secs.map(|_| task));
                self.trees.extend(plan.tree.clone().map(|tree| (task, tree)))
            }
            Event::BugOpened { bug, repo, report, judgement, regression_of }
                if self.entry(*bug).is_none() =>
            {
                let entry = self.open(
                    record,
                    *bug,
                    (record.envelope.owner.clone(), repo.clone()),
                    &report.title,
                );
                (entry.apart, entry.regression_of) = (judgement.clone(), *regression_of);
                let variant = CrashVariant {
                    id: identity::variant_id(report),
                    report: report.clone(),
                    first: None,
                    judgement: None,
                };
                self.add(*bug, variant);
                self.change(*regression_of, |entry| entry.returned_as = Some(*bug));
            }
            Event::CrashFiled { bug, crash, filing, .. } => {
                let tip = self.trees.get(&task).map(|tree| tree.tip.commit.clone());
                if tip.is_none() && self.entry(*bug).is_some_and(|it| it.scope.1.is_some()) {
                    self.seen_before_plan.entry(task).or_default().insert(*bug);
                }
                let tip = tip.filter(|_| filing.as_ref().is_none_or(|it| !it.is_on_other_kernel));
                let fuzzed = tip.clone().filter(|_| self.fuzzing_tasks.contains(&task));
                self.change(Some(*bug), |entry| {
                    entry.tips.extend(tip);
                    entry.fuzzed_tips.extend(fuzzed);
                });
                if let Some(filing) = filing
                    && let Some(FirstOfVariant { report, log, judgement }) = filing.first.clone()
                {
                    self.add(
                        *bug,
                        CrashVariant {
                            id: filing.variant,
                            report,
                            first: Some((*crash, log)),
                            judgement,
                        },
                    );
                }
            }
            Event::BugMerged { bug, into, judgement } => self.merge(*bug, *into, judgement),
            Event::BugUnmerged { bug, judgement } => self.unmerge(*bug, judgement),
            Event::BugSplit { bug, split } => self.split(record, *bug, split),
            Event::BugFixed { bug, commit } => {
                self.change(Some(*bug), |entry| {
                    entry.marked_fixed = Some((record.sequence, commit.clone()))
                });
            }
            Event::BugMuted { bug, reason } => {
                self.change(Some(*bug), |entry| entry.muted = Some(reason.clone()))
            }
            Event::BugUnmuted { bug } => {
                for id in Vec::from_iter(self.family(*bug).iter().map(|entry| entry.id)) {
                    self.change(Some(id), |entry| entry.muted = None);
                }
            }
            Event::BugRechecked { bug, result } => {
                self.change(Some(*bug), |entry| entry.last_recheck = Some(result.clone()))
            }
            Event::TaskFinished {} => {
                self.trees.remove(&task);
                self.fuzzing_tasks.remove(&task);
            }
            Event::BugReproduced { bug, from, .. } => {
                self.findings(*bug, task).variant = from.map(|it| it.variant);
            }
            Event::CauseBisected { bug, bisection } => {
                self.findings(*bug, task).cause = bisection.commit().cloned();
            }
            Event::PatchProposed { bug, patch } if patch.is_fix() => {
                self.verify(task, *bug, &patch.of)
            }
            _ => {}
        }
    }

    fn change(&mut self, bug: Option<BugId>, change: impl FnOnce(&mut Entry)) {
        if let Some(at) = bug.and_then(|bug| self.positions.get(&bug)) {
            change(&mut self.entries[*at]);
        }
    }

    fn findings(&mut self, bug: BugId, task: TaskId) -> &mut CaseFindings {
        self.cases.entry(bug).or_default().entry(task).or_default()
    }

    fn index(&mut self, bug: BugId) -> Option<&mut Index> {
        self.indexes.get_mut(&self.entries[*self.positions.get(&bug)?].scope)
    }

    fn open(&mut self, record: &Record, id: BugId, scope: Scope, title: &str) -> &mut Entry {
        *self.indexes.entry(scope.clone()).or_default().titles.entry(title.into()).or_default() +=
            1;
        self.positions.insert(id, self.entries.len());
        self.entries.push_mut(Entry {
            id,
            scope,
            task: record.envelope.task,
            opened_ms: record.envelope.time.timestamp_millis(),
            opened: record.sequence,
            variants: Vec::new(),
            apart: None,
            split_from: None,
            merged: None,
            members: Vec::new(),
            regression_of: None,
            returned_as: None,
            marked_fixed: None,
            muted: None,
            last_recheck: None,
            fixes: Vec::new(),
            tips: BTreeSet::new(),
            fuzzed_tips: BTreeSet::new(),
        })
    }

    /// Adds a variant to a bug. If another bug has the variant already, the index keeps pointing to
    /// that bug.
    fn add(&mut self, bug: BugId, variant: CrashVariant) {
        let id = variant.id;
        let is_alike = |known: &Report| identity::may_join(known, &variant.report, false);
        let owner = self.entry(bug).and_then(|entry| self.exact(&entry.scope, id, is_alike));
        if let Some(index) = self.index(bug).filter(|index| {
            owner.is_none() && index.exact.get(&id).is_none_or(|it| !it.contains(&bug))
        }) {
            index.exact.entry(id).or_default().push(bug);
            for key in identity::keys(&variant.report) {
                let list = index.similar.entry(key).or_default();
                list.drain(..list.len().saturating_sub(MAX_PER_KEY - 1));
                list.push((bug, id));
            }
        }
        if self.variants.insert((bug, id), variant).is_none() {
            self.change(Some(bug), |entry| entry.variants.push(id));
        }
    }

    fn merge(&mut self, bug: BugId, into: BugId, judgement: &Judgement) {
        let (bug, into) = (self.root(bug), self.root(into));
        if bug != into && self.entry(bug).is_some() && self.entry(into).is_some() {
            self.change(Some(bug), |entry| entry.merged = Some((into, judgement.clone())));
            self.change(Some(into), |entry| entry.members.push(bug));
        }
    }

    fn unmerge(&mut self, bug: BugId, judgement: &Judgement) {
        let Some((from, _)) = self.entry(bug).and_then(|entry| entry.merged.clone()) else {
            return;
        };
        self.change(Some(bug), |entry| {
            (entry.merged, entry.apart) = (None, Some(judgement.clone()))
        });
        self.change(Some(from), |entry| entry.members.retain(|member| *member != bug));
        self.apart.insert((bug.min(from), bug.max(from)));
    }

    fn split(&mut self, record: &Record, bug: BugId, split: &Split) {
        let (into, is_whole) = (split.into, split.crashes.is_empty());
        let Some(old) = self.entry(bug).filter(|_| self.entry(into).is_none()).cloned() else {
            return;
        };
        let entry = self.open(record, into, old.scope, &split.title);
        (entry.split_from, entry.apart, entry.tips) =
            (Some(bug), Some(split.judgement.clone()), old.tips);
        entry.opened_ms = old.opened_ms;
        for id in &split.variants {
            let Some(mut variant) = self.variant(bug, *id).cloned() else { continue };
            variant.judgement = None;
            if is_whole {
                self.variants.remove(&(bug, *id));
                self.moved.insert((bug, *id), into);
                self.change(Some(bug), |entry| entry.variants.retain(|it| it != id));
                if let Some(bugs) = self.index(bug).and_then(|index| index.exact.get_mut(id)) {
                    bugs.retain(|it| *it != bug);
                }
            }
            self.add(into, variant);
        }
        let leaves = |variant: Option<VariantId>| {
            is_whole && variant.is_some_and(|it| split.variants.contains(&it))
        };
        let (leaving, staying): (Vec<_>, Vec<_>) =
            old.fixes.into_iter().partition(|fix| leaves(fix.variant));
        for fix in &leaving {
            self.index(bug).map(|index| index.by_fix.insert(fix.commit.commit.clone(), into));
        }
        self.change(Some(bug), |entry| entry.fixes = staying);
        self.change(Some(into), |entry| entry.fixes = leaving);
        let cases = self
            .cases
            .entry(bug)
            .or_default()
            .extract_if(.., |_, findings| leaves(findings.variant))
            .collect();
        self.cases.insert(into, cases);
        if split.judgement.decided_by == DecidedBy::Person {
            self.apart.insert((bug.min(into), bug.max(into)));
        }
    }

    fn verify(&mut self, task: TaskId, bug: BugId, commit: &Commit) {
        let Some(tree) = self.trees.get(&task) else { return };
        let repo = tree.upstream.as_ref().unwrap_or(&tree.tip).repo.clone();
        let CaseFindings { variant, cause } = self.findings(bug, task).clone();
        let Some(entry) = self.entry(bug) else { return };
        // Skip a fix that is recorded for this bug or for the bug that it is a regression of. In
        // the second case the tree's history already has that commit.
        let earlier = entry.regression_of.and_then(|old| self.entry(old));
        if earlier
            .into_iter()
            .chain([entry])
            .flat_map(|it| &it.fixes)
            .all(|fix| fix.commit != *commit)
        {
            self.index(bug).map(|index| index.by_fix.entry(commit.commit.clone()).or_insert(bug));
            self.change(Some(bug), |entry| {
                entry.fixes.push(VerifiedFix { commit: commit.clone(), repo, cause, variant })
            });
        }
    }
}
