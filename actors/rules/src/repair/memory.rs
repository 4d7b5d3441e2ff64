//! What the repair actor remembers from one task to the next.

use std::collections::{BTreeMap, BTreeSet};

use abaci_events::{
    Artifact, BugId, Commit, CommitId, Digest, Event, JobId, PinnedRevision, PullRequest, Record,
    Report,
    job::{Baseline, Outcome, Published, RecordBaseline, Work},
};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Repair {
    /// The key in `baselines` of each open job that records a baseline.
    recording: BTreeMap<JobId, Digest>,
    baselines: BTreeMap<Digest, Baseline>,
    reports: BTreeMap<BugId, Report>,
    verified: BTreeMap<BugId, VerifiedPatch>,
    /// The fix that each open `FindFix` job is looking for in a tree.
    sought: BTreeMap<JobId, CommitId>,
    /// The bugs that were marked as fixed, or whose patch was found in the tree.
    merged: BTreeSet<BugId>,
    /// The mails of unverified patches. A pull request for one of them does not count as the bug's
    /// fix.
    unverified: BTreeSet<Digest>,
    pull_requests: BTreeMap<BugId, PullRequest>,
    /// The repository and the revision of each pull request that is being opened.
    opening: BTreeMap<JobId, (String, String)>,
    /// The branches of all users' pull requests, by the target repository and revision.
    branches: BTreeMap<(String, String), BTreeSet<String>>,
}

/// A verified patch, and the crash that it fixes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerifiedPatch {
    pub commit: Commit,
    pub mail: Artifact,
    pub report: Report,
    /// When the patch was proposed, in seconds since 1970.
    pub time: i64,
}

fn key(work: &RecordBaseline) -> Digest {
    Digest::of(Work::from(work.clone()).canonical().as_bytes())
}

impl Repair {
    /// The baseline that an earlier task recorded for the same kernel and programs.
    pub fn baseline(&self, work: &RecordBaseline) -> Option<&Baseline> {
        self.baselines.get(&key(work))
    }

    /// The verified patches of the bugs that were marked as fixed, or whose patch was found in the
    /// tree.
    pub fn merged_patches(&self) -> impl Iterator<Item = &VerifiedPatch> {
        self.merged.iter().filter_map(|bug| self.verified.get(bug))
    }

    /// The branches of the pull requests that were opened for this revision of this repository.
    pub fn branches(&self, onto: &PinnedRevision) -> BTreeSet<String> {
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
                self.verified.insert(*bug, VerifiedPatch { commit, mail, report, time });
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
