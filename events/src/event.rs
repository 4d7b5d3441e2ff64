//! Every type of event.

use abaci_messages::{Locale, Text};
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, Attempt, Batch, Bisection, BugId, Card, Channel, CommitId, Crash, CrashInstance,
    DeliveryBatch, Digest, Engine, EventId, Failure, Filing, Fix, FixSearch, FuzzStats,
    IncomingMessage, Invitee, JobId, Judgement, Location, Message, ModelExchange, Narrowing,
    Observation, OnBase, OpenBug, Patch, Plan, Provenance, PullRequest, Receipt, RecheckResult,
    Rejection, RepairContext, RepairSetup, Report, Reproducer, Request, Review, Role,
    SeriesVerdict, SiteId, Split, Subject, Subscription, SubscriptionId, TaggedFix, TaskOrBug,
    Token, TokenId, UserId, VariantId, is_default,
    job::{HistoryCommit, Outcome, Work},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "data")]
pub enum Event {
    #[serde(rename = "abaci.task.requested")]
    TaskRequested { request: Request },
    /// A person approved the plan of a task that was waiting for confirmation.
    #[serde(rename = "abaci.task.confirmed")]
    TaskConfirmed {},
    /// A task that collects submitted crashes stops accepting them.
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
    #[serde(rename = "abaci.series.judged")]
    SeriesJudged { verdict: SeriesVerdict },

    #[serde(rename = "abaci.round.scheduled")]
    RoundScheduled { number: u32, at: DateTime<Utc> },
    /// A worker's clock has reached the round's scheduled time. The round's task gets the same id
    /// as this event.
    #[serde(rename = "abaci.round.due")]
    RoundDue { number: u32 },
    /// The open bugs whose reproducers a round will run on its commit.
    #[serde(rename = "abaci.rechecks.listed")]
    RechecksListed { bugs: Vec<OpenBug> },

    #[serde(rename = "abaci.job.requested")]
    JobRequested { job: JobId, work: Work },
    /// A worker took the job. From now on, writes from any worker that had the job earlier fail.
    #[serde(rename = "abaci.job.started")]
    JobStarted { job: JobId, worker: String },
    #[serde(rename = "abaci.job.finished")]
    JobFinished { job: JobId, outcome: Outcome },
    /// The worker could not do the job. This says nothing about the kernel.
    #[serde(rename = "abaci.job.failed")]
    JobFailed { job: JobId, failure: Failure },
    /// The worker returns the job to the queue, because the worker is stopping or because of
    /// `failure`.
    #[serde(rename = "abaci.job.released")]
    JobReleased { job: JobId, failure: Option<Failure> },
    /// The job keeps failing, so no worker takes it until a person retries it. Its task stays open.
    #[serde(rename = "abaci.job.parked")]
    JobParked { job: JobId, failure: Failure },
    #[serde(rename = "abaci.job.retried")]
    JobRetried { job: JobId },
    /// The job's task ended before the job did.
    #[serde(rename = "abaci.job.abandoned")]
    JobAbandoned { job: JobId },
    /// One page of the commits that a job lists. It occurs only in logs of rules before version 8.
    #[serde(rename = "abaci.history.listed")]
    HistoryListed { job: JobId, commits: Vec<HistoryCommit> },

    /// A worker with its own git work tree now serves the task's builds.
    #[serde(rename = "abaci.worker.joined")]
    WorkerJoined { site: SiteId, worker: String },
    #[serde(rename = "abaci.worker.left")]
    WorkerLeft { site: SiteId },

    /// A long git fetch has received this share of its objects. `attempt` counts from 1, and grows
    /// each time that the download breaks.
    #[serde(rename = "abaci.fetch.progressed")]
    FetchProgressed { job: JobId, percent: u32, attempt: u32 },
    #[serde(rename = "abaci.model.exchanged")]
    ModelExchanged { job: JobId, exchange: ModelExchange },

    /// The cumulative statistics of one fuzzing engine.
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
    /// The console output contains no crash report.
    #[serde(rename = "abaci.crash.dismissed")]
    CrashDismissed { crash: EventId },

    #[serde(rename = "abaci.bug.opened")]
    BugOpened {
        bug: BugId,
        repo: Option<String>,
        report: Report,
        /// Why this bug differs from the most similar known bug.
        #[serde(default, skip_serializing_if = "is_default")]
        judgement: Option<Judgement>,
        /// The fixed bug whose crash has come back.
        #[serde(default, skip_serializing_if = "is_default")]
        regression_of: Option<BugId>,
    },
    #[serde(rename = "abaci.bug.located")]
    BugLocated { bug: BugId, location: Location },
    /// From now on, `bug` is shown as a part of `into`.
    #[serde(rename = "abaci.bug.merged")]
    BugMerged { bug: BugId, into: BugId, judgement: Judgement },
    #[serde(rename = "abaci.bug.unmerged")]
    BugUnmerged { bug: BugId, judgement: Judgement },
    #[serde(rename = "abaci.bug.split")]
    BugSplit { bug: BugId, split: Split },
    /// The fix for the bug `with` was tested against `bug`, and the two bugs stay separate.
    #[serde(rename = "abaci.bug.compared")]
    BugCompared { bug: BugId, with: BugId, judgement: Judgement },
    /// None of these crash variants could be reproduced with the bug's fix applied.
    #[serde(rename = "abaci.bug.retested")]
    BugRetested {
        bug: BugId,
        #[serde(rename = "guises")]
        variants: Vec<VariantId>,
    },
    #[serde(rename = "abaci.bug.rechecked")]
    BugRechecked {
        bug: BugId,
        #[serde(rename = "checkup")]
        result: RecheckResult,
    },
    /// A muted bug's crashes are still counted, but are not analysed and cause no notifications.
    #[serde(rename = "abaci.bug.muted")]
    BugMuted { bug: BugId, reason: Text },
    #[serde(rename = "abaci.bug.unmuted")]
    BugUnmuted { bug: BugId },
    /// A person marked the bug as fixed, or a round can no longer reproduce it. `commit` is the fix
    /// in the bug's repository if that is known, or else the first commit seen without the crash.
    #[serde(rename = "abaci.bug.fixed")]
    BugFixed { bug: BugId, commit: Option<CommitId> },
    #[serde(rename = "abaci.bug.reproduced")]
    BugReproduced {
        bug: BugId,
        reproducer: Reproducer,
        #[serde(default, skip_serializing_if = "is_default")]
        from: Option<CrashInstance>,
    },
    #[serde(rename = "abaci.bug.unreproduced")]
    BugUnreproduced { bug: BugId, reason: Text },
    /// A task that tests a series has found out whether the base of the series has the bug.
    #[serde(rename = "abaci.bug.tried_on_base")]
    BugTriedOnBase { bug: BugId, on_base: OnBase },

    #[serde(rename = "abaci.experiment.chosen")]
    ExperimentChosen { bug: BugId, batch: Batch },
    #[serde(rename = "abaci.experiment.finished")]
    ExperimentFinished { bug: BugId, observation: Observation },
    #[serde(rename = "abaci.cause.bisected")]
    CauseBisected { bug: BugId, bisection: Bisection },
    #[serde(rename = "abaci.cause.traced")]
    CauseTraced { bug: BugId, provenance: Provenance },

    /// The search inside a big cause or a big fix has ended.
    #[serde(rename = "abaci.commit.narrowed")]
    CommitNarrowed { bug: BugId, narrowing: Narrowing },

    #[serde(rename = "abaci.fix.listed")]
    FixesListed { bug: BugId, fixes: Vec<TaggedFix> },
    #[serde(rename = "abaci.fix.reviewed")]
    FixReviewed { bug: BugId, review: Review },
    /// No commit with a `Fixes:` tag fixes the bug, or the commit that bisection found only hides
    /// it.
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
    FixesExhausted { bug: BugId, reason: Text },

    #[serde(rename = "abaci.repair.started")]
    RepairStarted {
        bug: BugId,
        #[serde(rename = "workspace")]
        setup: RepairSetup,
    },
    #[serde(rename = "abaci.context.gathered")]
    ContextGathered {
        bug: BugId,
        #[serde(rename = "dossier")]
        context: RepairContext,
    },
    #[serde(rename = "abaci.patch.tried")]
    PatchTried { bug: BugId, attempt: Attempt },
    /// The model wrote no acceptable patch: none is available, or it has used all its attempts.
    #[serde(rename = "abaci.patch.unwritten")]
    PatchUnwritten { bug: BugId, reason: Text },
    #[serde(rename = "abaci.patch.proposed")]
    PatchProposed { bug: BugId, patch: Patch },
    #[serde(rename = "abaci.patch.rejected")]
    PatchRejected { bug: BugId, rejection: Rejection },
    #[serde(rename = "abaci.repair.abandoned")]
    RepairAbandoned { bug: BugId, reason: Text },

    #[serde(rename = "abaci.pull_request.opened")]
    PullRequestOpened { bug: BugId, pull_request: PullRequest },
    #[serde(rename = "abaci.pull_request.failed")]
    PullRequestFailed { bug: BugId, failure: Failure },

    #[serde(rename = "abaci.card.issued")]
    CardIssued { card: Card },

    /// Adds a user, or changes the role of an existing user.
    #[serde(rename = "abaci.user.enrolled")]
    UserEnrolled { user: UserId, role: Role },
    /// Ends the user's tokens, subscriptions, invitations and chat access, until the user is
    /// enrolled again.
    #[serde(rename = "abaci.user.removed")]
    UserRemoved { user: UserId },
    #[serde(rename = "abaci.token.issued")]
    TokenIssued {
        token: Token,
        /// The role of the token's user. Events written under rules version 5 lack it.
        #[serde(default)]
        role: Option<Role>,
    },
    #[serde(rename = "abaci.token.revoked")]
    TokenRevoked {
        token: TokenId,
        /// The token's user. Events written under rules version 5 lack it.
        #[serde(default)]
        user: Option<UserId>,
    },
    #[serde(rename = "abaci.invitation.made")]
    InvitationMade { to: TaskOrBug, invitee: Invitee, by: UserId },
    #[serde(rename = "abaci.invitation.withdrawn")]
    InvitationWithdrawn { to: TaskOrBug, invitee: Invitee },
    /// `channel` is the chat in which the comment was written, if any.
    #[serde(rename = "abaci.comment.added")]
    CommentAdded { on: TaskOrBug, author: UserId, text: String, channel: Option<Channel> },

    #[serde(rename = "abaci.chat.received")]
    ChatReceived {
        #[serde(rename = "utterance")]
        message: IncomingMessage,
    },
    #[serde(rename = "abaci.chat.answered")]
    ChatAnswered {
        channel: Channel,
        answer: Option<Message>,
        /// The language of the message that is answered. An answer of format 1 is already rendered.
        #[serde(default)]
        locale: Locale,
    },

    #[serde(rename = "abaci.subscription.made")]
    SubscriptionMade { subscription: Subscription },
    #[serde(rename = "abaci.subscription.ended")]
    SubscriptionEnded { subscription: SubscriptionId },
    /// No other worker sends to the channel until this delivery finishes or times out.
    #[serde(rename = "abaci.delivery.started")]
    DeliveryStarted {
        #[serde(rename = "parcel")]
        batch: DeliveryBatch,
    },
    #[serde(rename = "abaci.delivery.finished")]
    DeliveryFinished {
        #[serde(rename = "parcel")]
        batch: DeliveryBatch,
        receipt: Receipt,
    },

    /// These artifacts were garbage-collected, so they may be missing from the store from now on.
    #[serde(rename = "abaci.artifacts.collected")]
    ArtifactsCollected { artifacts: Vec<Artifact> },
    /// The log was imported from an export. Notifications that were pending in the export are never
    /// sent, because the original installation may have sent them since.
    #[serde(rename = "abaci.log.imported")]
    LogImported { digest: Digest },
    /// A person chose to continue with a log that has lost events or artifacts, or that fails its
    /// audit.
    #[serde(rename = "abaci.log.salvaged")]
    LogSalvaged { finding: Text, lost_artifacts: Vec<Digest> },
    /// A release with newer rules has taken over the log. Later decisions are made under
    /// `to_rules`.
    #[serde(rename = "abaci.log.upgraded")]
    LogUpgraded { from_rules: u32, to_rules: u32 },
    /// Appears only in an export, in the place of a stored message that is not a valid event.
    #[serde(rename = "abaci.export.unreadable")]
    ExportUnreadable { subject: Subject, base64: String },
    /// Appears only in an export, as its last line.
    #[serde(rename = "abaci.export.sealed")]
    ExportSealed { count: u64, digest: Digest },
}

/// Who may write an event, and what the event is about. The audit and the rules both use this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventClass {
    /// A fact about this job, which is written on the job's own subject.
    JobFact(JobId),
    /// A fact that a job or a person reports. The rules can also produce such an event.
    Observation,
    /// A fact about workers, clocks, deliveries or the store.
    Fact,
    /// An action of a person. The rules can also produce some of these events.
    UserAction,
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
            | Self::FetchProgressed { job, .. }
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
            | Self::LogSalvaged { .. } => EventClass::UserAction,
            Self::BugLocated { bug, .. }
            | Self::BugReproduced { bug, .. }
            | Self::BugUnreproduced { bug, .. }
            | Self::BugTriedOnBase { bug, .. }
            | Self::BugCompared { bug, .. }
            | Self::BugRetested { bug, .. }
            | Self::ExperimentChosen { bug, .. }
            | Self::ExperimentFinished { bug, .. }
            | Self::CauseBisected { bug, .. }
            | Self::FixesListed { bug, .. }
            | Self::CommitNarrowed { bug, .. }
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
            | Self::SeriesJudged { .. }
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
