//! Every type of event.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, Attempt, Batch, Bisection, BugId, Card, Channel, Checkup, CommitId, Crash, Digest,
    Dossier, Engine, EventId, Exchange, Failure, Filing, Fix, FixSearch, FuzzStats, Instance,
    Invitee, JobId, Judgement, Location, Message, Observation, OpenBug, Parcel, Patch, Plan,
    Provenance, PullRequest, Receipt, Rejection, Report, Reproducer, Request, Review, Role, SiteId,
    Split, Subject, Subscription, SubscriptionId, TaggedFix, Thing, Token, TokenId, UserId,
    Utterance, VariantId, Workspace, is_default,
    job::{HistoryCommit, Outcome, Work},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "data")]
pub enum Event {
    #[serde(rename = "abaci.task.requested")]
    TaskRequested { request: Request },
    /// A person agrees to the plan of a task that was to wait for that.
    #[serde(rename = "abaci.task.confirmed")]
    TaskConfirmed {},
    /// A task that collects submitted crashes takes no more.
    #[serde(rename = "abaci.task.closed")]
    TaskClosed {},
    #[serde(rename = "abaci.task.planned")]
    TaskPlanned { plan: Plan },
    #[serde(rename = "abaci.task.finished")]
    TaskFinished {},
    #[serde(rename = "abaci.task.failed")]
    TaskFailed { failure: Failure },
    #[serde(rename = "abaci.task.cancelled")]
    TaskCancelled {},

    #[serde(rename = "abaci.round.scheduled")]
    RoundScheduled { number: u32, at: DateTime<Utc> },
    /// A worker's clock has reached that time. The round's task has this event's id.
    #[serde(rename = "abaci.round.due")]
    RoundDue { number: u32 },
    /// The open bugs that a round is to try on its commit.
    #[serde(rename = "abaci.rechecks.listed")]
    RechecksListed { bugs: Vec<OpenBug> },

    #[serde(rename = "abaci.job.requested")]
    JobRequested { job: JobId, work: Work },
    /// A worker took the job. From here on, the writes of any worker that had it before fail.
    #[serde(rename = "abaci.job.started")]
    JobStarted { job: JobId, worker: String },
    #[serde(rename = "abaci.job.finished")]
    JobFinished { job: JobId, outcome: Outcome },
    /// The worker could not do the job. It says nothing about the kernel.
    #[serde(rename = "abaci.job.failed")]
    JobFailed { job: JobId, failure: Failure },
    /// The worker gives the job back, because it is stopping or for this failure.
    #[serde(rename = "abaci.job.released")]
    JobReleased { job: JobId, failure: Option<Failure> },
    /// It keeps failing, and no worker takes it until a person has it retried. Its task stays open.
    #[serde(rename = "abaci.job.parked")]
    JobParked { job: JobId, failure: Failure },
    #[serde(rename = "abaci.job.retried")]
    JobRetried { job: JobId },
    /// The job's task ended first.
    #[serde(rename = "abaci.job.abandoned")]
    JobAbandoned { job: JobId },
    /// One page of a job's commits. They are events so that rules can be recomputed without git.
    #[serde(rename = "abaci.history.listed")]
    HistoryListed { job: JobId, commits: Vec<HistoryCommit> },

    /// A worker with a work tree of its own serves the task's builds from here on.
    #[serde(rename = "abaci.worker.joined")]
    WorkerJoined { site: SiteId, worker: String },
    #[serde(rename = "abaci.worker.left")]
    WorkerLeft { site: SiteId },

    #[serde(rename = "abaci.model.exchanged")]
    ModelExchanged { job: JobId, exchange: Exchange },

    /// One engine's totals.
    #[serde(rename = "abaci.fuzz.progressed")]
    FuzzProgressed {
        stats: FuzzStats,
        #[serde(default, skip_serializing_if = "is_default")]
        engine: Engine,
    },
    #[serde(rename = "abaci.fuzz.finished")]
    FuzzFinished { stats: FuzzStats },

    #[serde(rename = "abaci.crash.observed")]
    CrashObserved { crash: Crash },
    #[serde(rename = "abaci.crash.filed")]
    CrashFiled {
        bug: BugId,
        crash: EventId,
        title: String,
        #[serde(default, skip_serializing_if = "is_default")]
        filing: Option<Filing>,
    },
    /// The log holds no report.
    #[serde(rename = "abaci.crash.dismissed")]
    CrashDismissed { crash: EventId },

    #[serde(rename = "abaci.bug.opened")]
    BugOpened {
        bug: BugId,
        repo: Option<String>,
        report: Report,
        /// Why it is not the known bug that it is most like.
        #[serde(default, skip_serializing_if = "is_default")]
        judgement: Option<Judgement>,
        /// The fixed bug whose crash has come back.
        #[serde(default, skip_serializing_if = "is_default")]
        regression_of: Option<BugId>,
    },
    #[serde(rename = "abaci.bug.located")]
    BugLocated { bug: BugId, location: Location },
    /// From here on `bug` is shown as a part of `into`.
    #[serde(rename = "abaci.bug.merged")]
    BugMerged { bug: BugId, into: BugId, judgement: Judgement },
    #[serde(rename = "abaci.bug.unmerged")]
    BugUnmerged { bug: BugId, judgement: Judgement },
    #[serde(rename = "abaci.bug.split")]
    BugSplit { bug: BugId, split: Split },
    /// The fix of `with` was tried on `bug`, and they are not merged.
    #[serde(rename = "abaci.bug.compared")]
    BugCompared { bug: BugId, with: BugId, judgement: Judgement },
    /// None of these guises was seen to outlast the bug's fix.
    #[serde(rename = "abaci.bug.retested")]
    BugRetested { bug: BugId, guises: Vec<VariantId> },
    #[serde(rename = "abaci.bug.rechecked")]
    BugRechecked { bug: BugId, checkup: Checkup },
    /// Its crashes are still counted, and are neither analysed nor told of.
    #[serde(rename = "abaci.bug.muted")]
    BugMuted { bug: BugId, reason: String },
    #[serde(rename = "abaci.bug.unmuted")]
    BugUnmuted { bug: BugId },
    /// A person says so, or a round no longer gets its crash. `commit` is the fix in the bug's
    /// repository, or failing that the first commit on which it was seen to be gone.
    #[serde(rename = "abaci.bug.fixed")]
    BugFixed { bug: BugId, commit: Option<CommitId> },
    #[serde(rename = "abaci.bug.reproduced")]
    BugReproduced {
        bug: BugId,
        reproducer: Reproducer,
        #[serde(default, skip_serializing_if = "is_default")]
        from: Option<Instance>,
    },
    #[serde(rename = "abaci.bug.unreproduced")]
    BugUnreproduced { bug: BugId, reason: String },

    #[serde(rename = "abaci.experiment.chosen")]
    ExperimentChosen { bug: BugId, batch: Batch },
    #[serde(rename = "abaci.experiment.finished")]
    ExperimentFinished { bug: BugId, observation: Observation },
    #[serde(rename = "abaci.cause.bisected")]
    CauseBisected { bug: BugId, bisection: Bisection },
    #[serde(rename = "abaci.cause.traced")]
    CauseTraced { bug: BugId, provenance: Provenance },

    #[serde(rename = "abaci.fix.listed")]
    FixesListed { bug: BugId, fixes: Vec<TaggedFix> },
    #[serde(rename = "abaci.fix.reviewed")]
    FixReviewed { bug: BugId, review: Review },
    /// No tagged commit fixes the bug, or the one that bisection found only hides it.
    #[serde(rename = "abaci.fix.bisection_requested")]
    FixBisectionRequested {
        bug: BugId,
        #[serde(flatten)]
        search: FixSearch,
    },
    #[serde(rename = "abaci.fix.bisected")]
    FixBisected { bug: BugId, bisection: Bisection },
    #[serde(rename = "abaci.fix.found")]
    FixFound { bug: BugId, fix: Fix },
    /// Upstream has no fix, or none but those that were rejected.
    #[serde(rename = "abaci.fix.exhausted")]
    FixesExhausted { bug: BugId, reason: String },

    #[serde(rename = "abaci.repair.started")]
    RepairStarted { bug: BugId, workspace: Workspace },
    #[serde(rename = "abaci.context.gathered")]
    ContextGathered { bug: BugId, dossier: Dossier },
    #[serde(rename = "abaci.patch.tried")]
    PatchTried { bug: BugId, attempt: Attempt },
    /// There is no model, or it has had its attempts.
    #[serde(rename = "abaci.patch.unwritten")]
    PatchUnwritten { bug: BugId, reason: String },
    #[serde(rename = "abaci.patch.proposed")]
    PatchProposed { bug: BugId, patch: Patch },
    #[serde(rename = "abaci.patch.rejected")]
    PatchRejected { bug: BugId, rejection: Rejection },
    #[serde(rename = "abaci.repair.abandoned")]
    RepairAbandoned { bug: BugId, reason: String },

    #[serde(rename = "abaci.pull_request.opened")]
    PullRequestOpened { bug: BugId, pull_request: PullRequest },
    #[serde(rename = "abaci.pull_request.failed")]
    PullRequestFailed { bug: BugId, failure: Failure },

    #[serde(rename = "abaci.card.issued")]
    CardIssued { card: Card },

    /// It also changes a user's role.
    #[serde(rename = "abaci.user.enrolled")]
    UserEnrolled { user: UserId, role: Role },
    /// It ends their tokens, subscriptions, invitations and chat, until they are enrolled again.
    #[serde(rename = "abaci.user.removed")]
    UserRemoved { user: UserId },
    #[serde(rename = "abaci.token.issued")]
    TokenIssued {
        token: Token,
        /// The role that its user has. Rules 5 did not record it.
        #[serde(default)]
        role: Option<Role>,
    },
    #[serde(rename = "abaci.token.revoked")]
    TokenRevoked {
        token: TokenId,
        /// Whose it was. Rules 5 did not record it.
        #[serde(default)]
        user: Option<UserId>,
    },
    #[serde(rename = "abaci.invitation.made")]
    InvitationMade { to: Thing, invitee: Invitee, by: UserId },
    #[serde(rename = "abaci.invitation.withdrawn")]
    InvitationWithdrawn { to: Thing, invitee: Invitee },
    /// `channel` is the chat that it was written in.
    #[serde(rename = "abaci.comment.added")]
    CommentAdded { on: Thing, author: UserId, text: String, channel: Option<Channel> },

    #[serde(rename = "abaci.chat.received")]
    ChatReceived { utterance: Utterance },
    #[serde(rename = "abaci.chat.answered")]
    ChatAnswered { channel: Channel, answer: Option<Message> },

    #[serde(rename = "abaci.subscription.made")]
    SubscriptionMade { subscription: Subscription },
    #[serde(rename = "abaci.subscription.ended")]
    SubscriptionEnded { subscription: SubscriptionId },
    /// Until it finishes or has had its time, no other worker sends to the channel.
    #[serde(rename = "abaci.delivery.started")]
    DeliveryStarted { parcel: Parcel },
    #[serde(rename = "abaci.delivery.finished")]
    DeliveryFinished { parcel: Parcel, receipt: Receipt },

    /// These may from here on be missing from the store.
    #[serde(rename = "abaci.artifacts.collected")]
    ArtifactsCollected { artifacts: Vec<Artifact> },
    /// What waited to be sent when the log was exported may have gone since, so it never goes.
    #[serde(rename = "abaci.log.imported")]
    LogImported { digest: Digest },
    /// A person goes on with a log that has lost events or artifacts, or that fails its audit.
    #[serde(rename = "abaci.log.salvaged")]
    LogSalvaged { finding: String, lost_artifacts: Vec<Digest> },
    /// A release with newer rules has taken up the log. The decisions after it are made under `to_rules`.
    #[serde(rename = "abaci.log.upgraded")]
    LogUpgraded { from_rules: u32, to_rules: u32 },
    /// Only in an export, where it keeps the place of a message that is no event.
    #[serde(rename = "abaci.export.unreadable")]
    ExportUnreadable { subject: Subject, base64: String },
    /// Only in an export, as its last line.
    #[serde(rename = "abaci.export.sealed")]
    ExportSealed { count: u64, digest: Digest },
}

/// Who may write an event, and what it is about. The audit and the rules go by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventClass {
    /// A fact about this job, which is written on the job's own subject.
    JobFact(JobId),
    /// A fact that a job or a person reports. Rules may decide one too.
    Observation,
    /// A fact about workers, clocks, deliveries or the store.
    Fact,
    /// Something that a person does. Rules may decide some of these too.
    PersonsAct,
    /// A decision that is a step in the analysis of this bug.
    AnalysisStep(BugId),
    /// Any other decision.
    Decision,
    /// A line of an export, which is never in the log.
    ExportOnly,
}

impl Event {
    pub fn class(&self) -> EventClass {
        match self {
            Self::JobStarted { job, .. }
            | Self::JobFinished { job, .. }
            | Self::JobFailed { job, .. }
            | Self::JobReleased { job, .. }
            | Self::JobParked { job, .. }
            | Self::JobRetried { job, .. }
            | Self::HistoryListed { job, .. }
            | Self::ModelExchanged { job, .. } => EventClass::JobFact(*job),
            Self::FuzzProgressed { .. } | Self::CrashObserved { .. } => EventClass::Observation,
            Self::WorkerJoined { .. }
            | Self::WorkerLeft { .. }
            | Self::RoundDue { .. }
            | Self::TaskClosed { .. }
            | Self::ArtifactsCollected { .. }
            | Self::ChatReceived { .. }
            | Self::ChatAnswered { .. }
            | Self::DeliveryStarted { .. }
            | Self::DeliveryFinished { .. }
            | Self::LogUpgraded { .. } => EventClass::Fact,
            Self::TaskRequested { .. }
            | Self::TaskConfirmed { .. }
            | Self::TaskCancelled { .. }
            | Self::BugMerged { .. }
            | Self::BugUnmerged { .. }
            | Self::BugSplit { .. }
            | Self::BugFixed { .. }
            | Self::BugMuted { .. }
            | Self::BugUnmuted { .. }
            | Self::UserEnrolled { .. }
            | Self::UserRemoved { .. }
            | Self::TokenIssued { .. }
            | Self::TokenRevoked { .. }
            | Self::InvitationMade { .. }
            | Self::InvitationWithdrawn { .. }
            | Self::CommentAdded { .. }
            | Self::SubscriptionMade { .. }
            | Self::SubscriptionEnded { .. }
            | Self::LogImported { .. }
            | Self::LogSalvaged { .. } => EventClass::PersonsAct,
            Self::BugLocated { bug, .. }
            | Self::BugReproduced { bug, .. }
            | Self::BugUnreproduced { bug, .. }
            | Self::BugCompared { bug, .. }
            | Self::BugRetested { bug, .. }
            | Self::ExperimentChosen { bug, .. }
            | Self::ExperimentFinished { bug, .. }
            | Self::CauseBisected { bug, .. }
            | Self::FixesListed { bug, .. }
            | Self::FixReviewed { bug, .. }
            | Self::CauseTraced { bug, .. }
            | Self::FixBisectionRequested { bug, .. }
            | Self::FixBisected { bug, .. }
            | Self::FixFound { bug, .. }
            | Self::FixesExhausted { bug, .. }
            | Self::RepairStarted { bug, .. }
            | Self::ContextGathered { bug, .. }
            | Self::PatchTried { bug, .. }
            | Self::PatchUnwritten { bug, .. }
            | Self::PatchRejected { bug, .. }
            | Self::PatchProposed { bug, .. }
            | Self::RepairAbandoned { bug, .. } => EventClass::AnalysisStep(*bug),
            Self::TaskPlanned { .. }
            | Self::TaskFinished { .. }
            | Self::TaskFailed { .. }
            | Self::RoundScheduled { .. }
            | Self::RechecksListed { .. }
            | Self::JobRequested { .. }
            | Self::JobAbandoned { .. }
            | Self::FuzzFinished { .. }
            | Self::CrashFiled { .. }
            | Self::CrashDismissed { .. }
            | Self::BugOpened { .. }
            | Self::BugRechecked { .. }
            | Self::PullRequestOpened { .. }
            | Self::PullRequestFailed { .. }
            | Self::CardIssued { .. } => EventClass::Decision,
            Self::ExportUnreadable { .. } | Self::ExportSealed { .. } => EventClass::ExportOnly,
        }
    }
}
