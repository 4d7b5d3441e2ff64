//! The bugs of all tasks: their guises, what is merged with what, and which are fixed.
//!
//! Its hash maps are only ever asked for one key, so no order of theirs reaches a decision.

use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    Artifact, BugId, Checkup, Commit, CommitId, DecidedBy, Event, EventId, FirstOfGuise, Judgement,
    Record, Report, Sequence, Split, TaskId, Tree, UserId, VariantId,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::identity::{self, Key};

/// A crash is compared with this many of the latest guises under each of its keys, so that its
/// cost does not grow with the number of bugs.
const MOST_PER_KEY: usize = 16;

/// An owner and a repository. Crashes are grouped within one, and never across owners.
pub type Scope = (UserId, Option<String>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registry {
    /// In the order in which they were opened.
    entries: Vec<Entry>,
    positions: FxHashMap<BugId, usize>,
    guises: FxHashMap<(BugId, VariantId), CrashVariant>,
    indexes: FxHashMap<Scope, Index>,
    trees: FxHashMap<TaskId, Tree>,
    /// The bugs that a task has met in its repository before its plan has named the commit.
    met_before_plan: FxHashMap<TaskId, BTreeSet<BugId>>,
    /// What each case has learnt so far, of which a verified fix is made.
    cases: BTreeMap<BugId, BTreeMap<TaskId, Learnt>>,
    /// Where each guise went that was split from a bug.
    moved: FxHashMap<(BugId, VariantId), BugId>,
    /// The pairs that a person has split, the lesser first.
    apart: BTreeSet<(BugId, BugId)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Learnt {
    /// Of the crash that was reproduced.
    guise: Option<VariantId>,
    cause: Option<Commit>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Index {
    exact: FxHashMap<VariantId, BugId>,
    similar: FxHashMap<Key, Vec<(BugId, VariantId)>>,
    /// How many bugs have had each title.
    titles: FxHashMap<String, u32>,
    by_fix: FxHashMap<CommitId, BugId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: BugId,
    pub scope: Scope,
    /// The task that it was opened or split off in, and when, in milliseconds since 1970.
    pub task: TaskId,
    pub opened_ms: i64,
    opened: Sequence,
    /// The first gives its title.
    pub guises: Vec<VariantId>,
    /// Why it is not the bug that it is most like, or that it was split from.
    pub apart: Option<Judgement>,
    pub split_from: Option<BugId>,
    pub merged: Option<(BugId, Judgement)>,
    pub members: Vec<BugId>,
    pub regression_of: Option<BugId>,
    pub returned_as: Option<BugId>,
    /// When a person or a round called it fixed, and by which commit.
    pub marked_fixed: Option<(Sequence, Option<CommitId>)>,
    /// Why a person has muted it.
    pub muted: Option<String>,
    /// The last time that a round ran its reproducer.
    pub checkup: Option<Checkup>,
    pub(crate) fixes: Vec<VerifiedFix>,
    /// The commits on which it was met.
    pub(crate) tips: BTreeSet<CommitId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct VerifiedFix {
    pub(crate) commit: Commit,
    pub(crate) repo: String,
    pub(crate) cause: Option<Commit>,
    pub(crate) guise: Option<VariantId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrashVariant {
    pub id: VariantId,
    pub report: Report,
    /// Its first crash, and that crash's console output.
    pub first: Option<(EventId, Artifact)>,
    /// Why it belongs to the bug, unless it opened it.
    pub judgement: Option<Judgement>,
}

pub(crate) struct Standing<'a> {
    pub(crate) marked: Option<&'a (Sequence, Option<CommitId>)>,
    pub(crate) returned_as: Option<BugId>,
    pub(crate) fixes: Vec<&'a VerifiedFix>,
}

impl Registry {
    pub fn entry(&self, bug: BugId) -> Option<&Entry> {
        Some(&self.entries[*self.positions.get(&bug)?])
    }

    /// Oldest first, the merged ones too.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    pub fn guise(&self, bug: BugId, guise: VariantId) -> Option<&CrashVariant> {
        self.guises.get(&(bug, guise))
    }

    pub fn guises_of<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a CrashVariant> {
        entry.guises.iter().filter_map(|guise| self.guise(entry.id, *guise))
    }

    /// The bug that this one is shown as.
    pub fn root(&self, mut bug: BugId) -> BugId {
        while let Some((into, _)) = self.entry(bug).and_then(|entry| entry.merged.as_ref()) {
            bug = *into;
        }
        bug
    }

    /// The bug's root, and all that are merged into that.
    pub fn family(&self, bug: BugId) -> Vec<&Entry> {
        let mut family = Vec::from_iter(self.entry(self.root(bug)));
        let mut next = 0;
        while let Some(&entry) = family.get(next) {
            family.extend(entry.members.iter().filter_map(|member| self.entry(*member)));
            next += 1;
        }
        family
    }

    /// What has happened to a bug since it last came back. It may be merged with its own regression.
    pub(crate) fn standing(&self, bug: BugId) -> Standing<'_> {
        let family = self.family(bug);
        let since = family.iter().filter(|it| it.regression_of.is_some()).map(|it| it.opened).max();
        let marks = family.iter().filter_map(|entry| entry.marked_fixed.as_ref());
        let returns = family.iter().filter_map(|entry| self.entry(entry.returned_as?));
        let current = family.iter().filter(|entry| Some(entry.opened) >= since);
        Standing {
            marked: marks.filter(|it| Some(it.0) > since).max_by_key(|it| it.0),
            returned_as: returns
                .filter(|it| Some(it.opened) > since)
                .max_by_key(|it| it.opened)
                .map(|it| it.id),
            fixes: current.flat_map(|entry| &entry.fixes).collect(),
        }
    }

    /// Whether a person has said so, or its fix has been seen in the tree.
    pub fn is_fixed(&self, bug: BugId) -> bool {
        let standing = self.standing(bug);
        standing.marked.is_some() || standing.returned_as.is_some()
    }

    /// Why it is muted, if it or a bug that is merged with it is.
    pub fn muted(&self, bug: BugId) -> Option<&str> {
        self.family(bug).into_iter().find_map(|entry| entry.muted.as_deref())
    }

    /// The cause that any task has found.
    pub(crate) fn cause(&self, bug: BugId) -> Option<&Commit> {
        self.cases.get(&bug)?.values().rev().find_map(|learnt| learnt.cause.as_ref())
    }

    /// The bug that has a guise now, after any splits.
    pub(crate) fn holder(&self, mut bug: BugId, guise: VariantId) -> BugId {
        while let Some(into) = self.moved.get(&(bug, guise)) {
            bug = *into;
        }
        bug
    }

    /// Whether a person has said that the two are different.
    pub(crate) fn are_kept_apart(&self, a: BugId, b: BugId) -> bool {
        let others = self.family(b);
        let is_apart = |a: BugId, b: BugId| self.apart.contains(&(a.min(b), a.max(b)));
        self.family(a).iter().any(|own| others.iter().any(|other| is_apart(own.id, other.id)))
    }

    pub(crate) fn exact(&self, scope: &Scope, guise: VariantId) -> Option<BugId> {
        self.indexes.get(scope)?.exact.get(&guise).copied()
    }

    /// The known guises that a report may be like, the likeliest first.
    pub(crate) fn similar(&self, scope: &Scope, report: &Report) -> Vec<(BugId, &CrashVariant)> {
        let Some(index) = self.indexes.get(scope) else { return Vec::new() };
        let (probes, mut seen) = (identity::probes(report), FxHashSet::default());
        let listed = probes.iter().filter_map(|key| index.similar.get(key));
        let listed = listed.flat_map(|list| list.iter().rev()).filter(|it| seen.insert(**it));
        listed.filter_map(|(bug, guise)| Some((*bug, self.guise(*bug, *guise)?))).collect()
    }

    pub(crate) fn fixed_by(&self, scope: &Scope, fix: &CommitId) -> Option<BugId> {
        self.indexes.get(scope)?.by_fix.get(fix).copied()
    }

    /// Two tasks that meet a new title at once reach one id, so only one of them opens the bug.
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
                for bug in self.met_before_plan.remove(&task).unwrap_or_default() {
                    let tip = plan.tree.as_ref().map(|tree| tree.tip.commit.clone());
                    self.change(Some(bug), |entry| entry.tips.extend(tip));
                }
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
                let guise = CrashVariant {
                    id: identity::guise(report),
                    report: report.clone(),
                    first: None,
                    judgement: None,
                };
                self.add(*bug, guise);
                self.change(*regression_of, |entry| entry.returned_as = Some(*bug));
            }
            Event::CrashFiled { bug, crash, filing, .. } => {
                let tip = self.trees.get(&task).map(|tree| tree.tip.commit.clone());
                if tip.is_none() && self.entry(*bug).is_some_and(|it| it.scope.1.is_some()) {
                    self.met_before_plan.entry(task).or_default().insert(*bug);
                }
                let tip = tip.filter(|_| filing.as_ref().is_none_or(|it| !it.is_elsewhere));
                self.change(Some(*bug), |entry| entry.tips.extend(tip));
                if let Some(filing) = filing
                    && let Some(FirstOfGuise { report, log, judgement }) = filing.first.clone()
                {
                    self.add(
                        *bug,
                        CrashVariant {
                            id: filing.guise,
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
            Event::BugRechecked { bug, checkup } => {
                self.change(Some(*bug), |entry| entry.checkup = Some(checkup.clone()))
            }
            Event::TaskFinished {} => drop(self.trees.remove(&task)),
            Event::BugReproduced { bug, from, .. } => {
                self.learnt(*bug, task).guise = from.map(|it| it.guise);
            }
            Event::CauseBisected { bug, bisection } => {
                self.learnt(*bug, task).cause = bisection.commit().cloned();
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

    fn learnt(&mut self, bug: BugId, task: TaskId) -> &mut Learnt {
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
            guises: Vec::new(),
            apart: None,
            split_from: None,
            merged: None,
            members: Vec::new(),
            regression_of: None,
            returned_as: None,
            marked_fixed: None,
            muted: None,
            checkup: None,
            fixes: Vec::new(),
            tips: BTreeSet::new(),
        })
    }

    /// A guise that some bug already has stays with that one in the index.
    fn add(&mut self, bug: BugId, guise: CrashVariant) {
        let id = guise.id;
        if let Some(index) = self.index(bug).filter(|index| !index.exact.contains_key(&id)) {
            index.exact.insert(id, bug);
            for key in identity::keys(&guise.report) {
                let list = index.similar.entry(key).or_default();
                list.drain(..list.len().saturating_sub(MOST_PER_KEY - 1));
                list.push((bug, id));
            }
        }
        if self.guises.insert((bug, id), guise).is_none() {
            self.change(Some(bug), |entry| entry.guises.push(id));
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
        for id in &split.guises {
            let Some(mut guise) = self.guise(bug, *id).cloned() else { continue };
            guise.judgement = None;
            if is_whole {
                self.guises.remove(&(bug, *id));
                self.moved.insert((bug, *id), into);
                self.change(Some(bug), |entry| entry.guises.retain(|it| it != id));
                self.index(bug)
                    .filter(|index| index.exact.get(id) == Some(&bug))
                    .map(|index| index.exact.remove(id));
            }
            self.add(into, guise);
        }
        let leaves = |guise: Option<VariantId>| {
            is_whole && guise.is_some_and(|it| split.guises.contains(&it))
        };
        let (leaving, staying): (Vec<_>, Vec<_>) =
            old.fixes.into_iter().partition(|fix| leaves(fix.guise));
        for fix in &leaving {
            self.index(bug).map(|index| index.by_fix.insert(fix.commit.commit.clone(), into));
        }
        self.change(Some(bug), |entry| entry.fixes = staying);
        self.change(Some(into), |entry| entry.fixes = leaving);
        let cases = self
            .cases
            .entry(bug)
            .or_default()
            .extract_if(.., |_, learnt| leaves(learnt.guise))
            .collect();
        self.cases.insert(into, cases);
        if split.judgement.decided_by == DecidedBy::Person {
            self.apart.insert((bug.min(into), bug.max(into)));
        }
    }

    fn verify(&mut self, task: TaskId, bug: BugId, commit: &Commit) {
        let Some(tree) = self.trees.get(&task) else { return };
        let repo = tree.upstream.as_ref().unwrap_or(&tree.tip).repo.clone();
        let Learnt { guise, cause } = self.learnt(bug, task).clone();
        let Some(entry) = self.entry(bug) else { return };
        // A regression that the old fix mends again has that commit in its history already.
        let earlier = entry.regression_of.and_then(|old| self.entry(old));
        if earlier
            .into_iter()
            .chain([entry])
            .flat_map(|it| &it.fixes)
            .all(|fix| fix.commit != *commit)
        {
            self.index(bug).map(|index| index.by_fix.entry(commit.commit.clone()).or_insert(bug));
            self.change(Some(bug), |entry| {
                entry.fixes.push(VerifiedFix { commit: commit.clone(), repo, cause, guise })
            });
        }
    }
}
