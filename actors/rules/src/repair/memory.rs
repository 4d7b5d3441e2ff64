//! What RepairActor carries from one task to the next.

use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    Artifact, BugId, Commit, CommitId, Digest, Event, JobId, Pinned, PullRequest, Record, Report,
    job::{Baseline, Outcome, Published, RecordBaseline, Work},
};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Repair {
    recording: BTreeMap<JobId, Digest>,
    baselines: BTreeMap<Digest, Baseline>,
    reports: BTreeMap<BugId, Report>,
    verified: BTreeMap<BugId, Lesson>,
    /// The fixes that are being looked for in a tree.
    sought: BTreeMap<JobId, CommitId>,
    merged: BTreeSet<BugId>,
    /// A request for a stopgap does not stand for a fix.
    unverified: BTreeSet<Digest>,
    pull_requests: BTreeMap<BugId, PullRequest>,
    /// The repository and the revision of each pull request that is being opened.
    opening: BTreeMap<JobId, (String, String)>,
    /// The branches of the pull requests that were opened for each, by any user.
    branches: BTreeMap<(String, String), BTreeSet<String>>,
}

/// A verified patch, and the crash that it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lesson {
    pub commit: Commit,
    pub mail: Artifact,
    pub report: Report,
    /// In seconds since 1970.
    pub time: i64,
}

fn key(work: &RecordBaseline) -> Digest {
    Digest::of(Work::from(work.clone()).canonical().as_bytes())
}

impl Repair {
    /// What an earlier task recorded for the same kernel and programs.
    pub fn baseline(&self, work: &RecordBaseline) -> Option<&Baseline> {
        self.baselines.get(&key(work))
    }

    /// Of the bugs that a person has marked as fixed, or whose patch has been seen in the tree.
    pub fn lessons(&self) -> impl Iterator<Item = &Lesson> {
        self.merged.iter().filter_map(|bug| self.verified.get(bug))
    }

    /// The branches of the pull requests that were opened for this revision of this repository.
    pub fn branches(&self, onto: &Pinned) -> BTreeSet<String> {
        self.branches.get(&(onto.repo.clone(), onto.revision.clone())).cloned().unwrap_or_default()
    }

    pub(super) fn pull_request(&self, bug: BugId) -> Option<&PullRequest> {
        self.pull_requests.get(&bug)
    }

    pub(super) fn remember(&mut self, record: &Record) {
        match &record.event {
            Some(Event::JobRequested { job, work: Work::RecordBaseline(work) }) => {
                self.recording.insert(*job, key(work));
            }
            Some(Event::JobFinished { job, outcome: Outcome::RecordBaseline(baseline) }) => {
                if let (Some(key), Baseline::Recorded { .. }) =
                    (self.recording.remove(job), &**baseline)
                {
                    self.baselines.insert(key, (**baseline).clone());
                }
            }
            Some(Event::JobRequested { job, work: Work::FindFix(work) }) => {
                self.sought.insert(*job, work.fix.clone());
            }
            Some(Event::JobFinished { job, outcome: Outcome::FindFix(found) }) => {
                if let Some(fix) = self.sought.remove(job).filter(|_| found.commit.is_some()) {
                    let fixed = self.verified.iter().filter(|it| it.1.commit.commit == fix);
                    self.merged.extend(fixed.map(|(bug, _)| *bug));
                }
            }
            Some(Event::JobRequested { job, work: Work::OpenPullRequest(work) }) => {
                let onto = &work.0.onto;
                self.opening.insert(*job, (onto.repo.clone(), onto.revision.clone()));
            }
            Some(Event::JobFinished { job, outcome: Outcome::OpenPullRequest(published) }) => {
                if let (Some(onto), Published::Opened(opened)) =
                    (self.opening.remove(job), &**published)
                {
                    self.branches.entry(onto).or_default().insert(opened.branch.clone());
                }
            }
            Some(Event::ArtifactsCollected { .. }) => self.baselines.clear(),
            Some(Event::BugFixed { bug, .. }) => drop(self.merged.insert(*bug)),
            Some(Event::BugReproduced { bug, reproducer, .. }) => {
                self.reports.insert(*bug, reproducer.report.clone());
            }
            Some(Event::PatchProposed { bug, patch }) if patch.is_verified() => {
                self.unverified.remove(&patch.mail.sha256);
                let (commit, mail) = (patch.of.clone(), patch.mail.clone());
                let report = self.reports.get(bug).cloned().unwrap_or_default();
                let time = record.envelope.time.timestamp();
                self.verified.insert(*bug, Lesson { commit, mail, report, time });
            }
            Some(Event::PatchProposed { patch, .. }) => {
                self.unverified.insert(patch.mail.sha256.clone());
            }
            Some(Event::BugMerged { bug, into, .. }) => {
                if let Some(known) =
                    self.pull_requests.get(bug).or(self.pull_requests.get(into)).cloned()
                {
                    for bug in [bug, into] {
                        self.pull_requests.entry(*bug).or_insert(known.clone());
                    }
                }
            }
            Some(Event::PullRequestOpened { bug, pull_request })
                if !self.unverified.contains(&pull_request.mail.sha256) =>
            {
                self.pull_requests.insert(*bug, pull_request.clone());
            }
            _ => {}
        }
    }
}
