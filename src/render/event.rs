//! One-line summaries of events and jobs, for the timeline page and the terminal.

use abaci_events::{
    BatchEnd, Bisection, Channel, Event, Finding, Goal, Invitee, Receipt, RecheckResult, Record,
    job::{Work, checks_text},
};
use abaci_messages::{Text, message};
use abaci_replay::TestedTree;

/// The main fact of an event.
pub fn event_summary(record: &Record) -> Text {
    let (Some(event), task) = (&record.event, record.envelope.task) else {
        return message!(show_unknown_event);
    };
    match event {
        Event::TaskRequested { request } => match &request.goal {
            Goal::Fuzz { sentence, .. } => Text::verbatim(sentence),
            Goal::Publish { proposal } => message!(why_pull_request, title = proposal.title),
            _ if request.options.repair_inputs.is_some() => message!(why_repair),
            _ => message!(why_analysis),
        },
        Event::TaskPlanned { plan } => match &plan.tree {
            Some(tree) if tree.paths.is_empty() => TestedTree::of(tree).text(),
            Some(tree) => labelled(TestedTree::of(tree).text(), abaci_rules::abridged(&tree.paths)),
            None => message!(outcome_planned_without_tree),
        },
        Event::TaskConfirmed {} => message!(why_plan, task),
        Event::TaskClosed {} | Event::TaskFinished {} | Event::TaskCancelled {} => {
            message!(show_task_of, task, owner = record.envelope.owner)
        }
        Event::SeriesJudged { verdict } => verdict.text(),
        Event::TaskFailed { failure }
        | Event::JobFailed { failure, .. }
        | Event::JobParked { failure, .. }
        | Event::JobReleased { failure: Some(failure), .. }
        | Event::PullRequestFailed { failure, .. } => failure.text(),
        Event::JobRequested { work, .. } => activity(work),
        Event::JobStarted { worker, .. } | Event::WorkerJoined { worker, .. } => {
            message!(show_on_worker, worker)
        }
        Event::WorkerLeft { site } => Text::verbatim(site),
        Event::JobFinished { outcome, .. } => outcome.text(),
        Event::JobReleased { failure: None, .. } => message!(show_job_released),
        Event::JobRetried { job } | Event::JobAbandoned { job } => message!(show_job, job),
        Event::HistoryListed { commits, .. } => {
            message!(outcome_commits_listed, count = commits.len())
        }
        Event::FuzzProgressed { stats, .. } | Event::FuzzFinished { stats } => stats.text(),
        Event::CrashObserved { crash } => message!(show_console_log, bytes = crash.log.size),
        Event::CrashDismissed { .. } => message!(outcome_no_report),
        Event::CrashFiled { title, .. } => Text::verbatim(title),
        Event::BugOpened { report, .. } => Text::verbatim(&report.title),
        Event::BugLocated { location, .. } => location.text(),
        Event::BugMerged { into: other, judgement, .. }
        | Event::BugCompared { with: other, judgement, .. } => {
            labelled(Text::verbatim(other), judgement.reason.clone())
        }
        Event::BugUnmerged { judgement, .. } => judgement.reason.clone(),
        Event::BugSplit { split, .. } => {
            labelled(Text::verbatim(&split.title), split.judgement.reason.clone())
        }
        Event::BugRetested { variants, .. } => message!(show_variants_gone, count = variants.len()),
        Event::BugUnmuted { bug } | Event::BugFixed { bug, commit: None } => Text::verbatim(bug),
        Event::BugReproduced { reproducer, .. } => reproducer.text(),
        Event::BugTriedOnBase { on_base, .. } => on_base.text(),
        Event::BugMuted { reason, .. }
        | Event::BugUnreproduced { reason, .. }
        | Event::FixesExhausted { reason, .. }
        | Event::RepairAbandoned { reason, .. }
        | Event::PatchUnwritten { reason, .. } => reason.clone(),
        Event::ExperimentChosen { batch, .. } => {
            let (commit, runs) = (batch.kernel_source.commit.short(), batch.runs);
            let overlay = batch.kernel_source.overlay.as_ref().map(|it| it.text());
            Text::list([message!(outcome_step_runs, commit, runs)].into_iter().chain(overlay))
        }
        Event::ExperimentFinished { observation, .. } => {
            message!(
                show_batch_ended,
                end = batch_end(&observation.end),
                passed = observation.passed
            )
        }
        Event::CauseBisected { bisection, .. } | Event::FixBisected { bisection, .. } => {
            finding(bisection)
        }
        Event::CauseTraced { provenance, .. } => provenance.text(),
        Event::FixesListed { fixes, .. } => message!(outcome_tagged_fixes, count = fixes.len()),
        Event::FixReviewed { review, .. } => review.text(),
        Event::FixBisectionRequested { search, .. } => {
            message!(show_search_since, commit = search.since.short())
        }
        Event::RepairStarted { setup, .. } => {
            message!(show_repair_started, commit = setup.commit.short(), runs = setup.runs)
        }
        Event::ContextGathered { context, .. } => {
            message!(outcome_functions_gathered, count = context.functions.len())
        }
        Event::PatchRejected { rejection, .. } => {
            labelled(Text::verbatim(&rejection.of), rejection.reason.clone())
        }
        Event::CommitNarrowed { narrowing, .. } => narrowing.text(),
        Event::FetchProgressed { percent, attempt, .. } => {
            message!(show_fetch_progress, percent, attempt)
        }
        Event::FixFound { fix, .. } => Text::verbatim(&fix.commit),
        Event::PatchTried { attempt, .. } => {
            labelled(attempt.name.clone(), checks_text(&attempt.checks))
        }
        Event::PatchProposed { patch, .. } => {
            message!(show_labelled, label = patch.kind.label(), value = patch.of)
        }
        Event::PullRequestOpened { pull_request, .. } => Text::verbatim(&pull_request.url),
        Event::CardIssued { card } => super::card_heading(card),
        Event::CommentAdded { text, .. } => Text::Verbatim(text.chars().take(200).collect()),
        Event::DeliveryFinished { batch, receipt: it } => {
            labelled(channel(&batch.channel), receipt(it))
        }
        Event::RoundScheduled { number, at } => {
            message!(show_round_scheduled, number, time = super::time(*at))
        }
        Event::BugRechecked { result, .. } => recheck(result),
        Event::RoundDue { number } => message!(show_round, number),
        Event::RechecksListed { bugs } => message!(show_open_bugs, count = bugs.len()),
        Event::BugFixed { commit: Some(commit), .. } => Text::verbatim(commit),
        Event::InvitationMade { to, invitee, .. } | Event::InvitationWithdrawn { to, invitee } => {
            let name = match invitee {
                Invitee::User(user) => Text::verbatim(user),
                Invitee::Group(group) => message!(page_chat_group, id = group.0),
            };
            labelled(Text::verbatim(to), name)
        }
        Event::ChatReceived { message } => Text::Verbatim(message.text.chars().take(200).collect()),
        Event::ChatAnswered { answer, .. } => {
            answer.as_ref().map_or(message!(show_no_answer), |it| it.heading.clone())
        }
        Event::SubscriptionMade { subscription: it } => {
            labelled(Text::verbatim(&it.user), Text::verbatim(&it.target))
        }
        Event::SubscriptionEnded { subscription } => Text::verbatim(subscription),
        Event::DeliveryStarted { batch } => channel(&batch.channel),
        Event::ArtifactsCollected { artifacts } => {
            message!(show_artifacts, count = artifacts.len())
        }
        Event::LogImported { digest } | Event::ExportSealed { digest, .. } => {
            Text::verbatim(digest)
        }
        Event::LogUpgraded { from_rules, to_rules } => message!(show_upgrade, from_rules, to_rules),
        Event::ExportUnreadable { subject, .. } => Text::verbatim(subject),
        Event::UserEnrolled { user, role } => {
            message!(show_user_enrolled, user, role = role.label())
        }
        Event::UserRemoved { user } => Text::verbatim(user),
        Event::TokenIssued { token, role: None } => {
            message!(show_token_issued, id = token.id, user = token.user)
        }
        Event::TokenIssued { token, role: Some(role) } => message!(
            show_token_issued_with_role,
            id = token.id,
            user = token.user,
            role = role.label()
        ),
        Event::TokenRevoked { token, user: None } => Text::verbatim(token),
        Event::TokenRevoked { token, user: Some(user) } => {
            message!(show_token_revoked, token, user)
        }
        Event::LogSalvaged { finding, .. } => finding.clone(),
        Event::ModelExchanged { exchange, .. } => {
            message!(show_labelled, label = exchange.model, value = exchange.purpose)
        }
    }
}

fn labelled(label: Text, value: Text) -> Text {
    message!(show_labelled, label, value)
}

fn channel(channel: &Channel) -> Text {
    match channel {
        Channel::Group(group) => message!(page_chat_group, id = group.0),
        Channel::Direct(staff) => Text::verbatim(&staff.0),
        Channel::Target(name) => Text::verbatim(name),
    }
}

fn finding(bisection: &Bisection) -> Text {
    match &bisection.finding {
        Finding::Commit { commit, .. } => Text::verbatim(commit),
        Finding::Unknown { reason, .. } => reason.clone(),
    }
}

/// Describes what a job does, in a few words.
pub fn activity(work: &Work) -> Text {
    match work {
        Work::MakePlan(_) => message!(show_job_plan),
        Work::Build(build) if build.spec.patch.is_some() => message!(show_job_build_patched),
        Work::Build(build) => message!(show_job_build, commit = build.spec.commit.short()),
        Work::Describe(_) => message!(show_job_describe),
        Work::KeepSymbols(_) => message!(show_job_keep_symbols),
        Work::Survey(_) => message!(show_job_survey),
        Work::Refine(_) => message!(show_job_refine),
        Work::SyzkallerSlice(_) => message!(show_job_syzkaller),
        Work::Recheck(_) => message!(show_job_recheck),
        Work::Probe(it) => message!(show_job_probe, runs = it.0.runs),
        Work::TryOnBase(_) => message!(show_job_try_on_base),
        Work::Inspect(_) => message!(show_job_inspect),
        Work::Observe(_) => message!(show_job_observe),
        Work::RunKunit(_) => message!(show_job_kunit),
        Work::WritePatch(_) | Work::TakeTurn(_) | Work::UseTool(_) => {
            message!(show_job_write_patch)
        }
        Work::RecordBaseline(_) => message!(show_job_record_baseline),
        Work::Verify(_) => message!(show_job_verify),
        Work::Regress(_) => message!(show_job_regress),
        other => other.stage().label(),
    }
}

fn batch_end(end: &BatchEnd) -> Text {
    match end {
        BatchEnd::Passed => message!(show_batch_passed),
        BatchEnd::Crashed { title } => {
            labelled(message!(show_batch_crashed), Text::verbatim(title))
        }
        BatchEnd::Resembled { title } => {
            labelled(message!(show_batch_resembled), Text::verbatim(title))
        }
        BatchEnd::Unrelated { title } => {
            labelled(message!(show_batch_unrelated), Text::verbatim(title))
        }
        BatchEnd::Hung => message!(show_batch_hung),
        BatchEnd::Unusable { reason, .. } => {
            labelled(message!(show_batch_unusable), reason.clone())
        }
    }
}

pub fn receipt(receipt: &Receipt) -> Text {
    match receipt {
        Receipt::Delivered => message!(show_delivery_delivered),
        Receipt::Deferred { reason, .. } => message!(show_delivery_deferred, reason),
        Receipt::Refused { reason } => message!(show_delivery_refused, reason),
        Receipt::Withheld => message!(show_delivery_withheld),
        Receipt::Gone => message!(show_delivery_gone),
    }
}

pub(super) fn recheck(RecheckResult { commit, tally, doubt }: &RecheckResult) -> Text {
    let runs = || message!(show_runs_crashed, crashes = tally.crashes, runs = tally.runs);
    message!(show_recheck, commit = commit.short(), result = doubt.clone().unwrap_or_else(runs))
}
