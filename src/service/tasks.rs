//! Starting, confirming, retrying and cancelling tasks.

use abaci_events::{
    Arch, Artifact, Compiler, Conversation, Detector, EngineChoice, Event, Goal, Options,
    RemoteRevision, Request, RoundSchedule, SeriesRequest, SeriesSource, Subject, TaskId,
    TaskOrBug,
};
use abaci_messages::message;
use abaci_rules::{
    Ending, ResolvedRequest, TaskState,
    intent::sentence::{self, NamedTree},
};
use abaci_team::Right;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Caller, Decision, IdKind, Refusal, RefusalKind, Result, Service, redacted};
use crate::request_checks::{check_urls, misread, with_series};

/// How many open tasks one user may have.
const MAX_OPEN_TASKS: usize = 16;
const MAX_TARGETS: usize = 32;

/// A request to start a fuzzing task. The other fields override what the sentence says.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    pub sentence: String,
    /// A repository that the operator has listed. If neither this field nor the sentence names one,
    /// the first listed repository is used.
    pub repo: Option<String>,
    pub branch: Option<String>,
    pub upstream: Option<RemoteRevision>,
    pub duration_secs: Option<u64>,
    #[serde(default)]
    pub targets: Vec<String>,
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detector: Option<Detector>,
    pub engine: Option<EngineChoice>,
    #[serde(default)]
    pub fault_injection: bool,
    /// Never corrupt the images of file systems.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub valid_images: bool,
    #[serde(default)]
    pub fresh: bool,
    #[serde(default)]
    pub no_analysis: bool,
    /// Make the plan, and wait until it is confirmed.
    #[serde(default)]
    pub confirm: bool,
    /// Follow the branch in rounds. Without a duration, this goes on until the task is cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub following: Option<RoundSchedule>,
    /// A series to test, as `git format-patch` or b4 writes it. It is applied to `branch`. Only users
    /// whom the operator allows may send one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mailbox: Option<String>,
    /// Test the commits that `branch` has and this revision lacks, as a series.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The pull request that gets the verdict on the series. Only users who may send one may give it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<u64>,
}

/// The answer to a task's question. All that it leaves out is taken from that task.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Answer {
    /// The paths or names of the code to test.
    pub targets: Vec<String>,
    /// A clearer sentence.
    pub sentence: Option<String>,
}

impl NewTask {
    fn request(self, caller: &Caller, mails: Option<Artifact>) -> Result<Request> {
        let source = match (mails, self.base) {
            (Some(_), Some(_)) => {
                let (cause, cure) =
                    (message!(series_given_twice), message!(series_given_twice_cure));
                return Err(Refusal::new(RefusalKind::Malformed, cause, cure));
            }
            (Some(mails), None) => Some(SeriesSource::Mailbox { mails }),
            (None, base) => base.map(|base| SeriesSource::Commits { base }),
        };
        check_urls(&self.sentence)?;
        let max_secs = sentence::MAX_DURATION_SECS;
        if self.duration_secs.is_some_and(|it| !(1..=max_secs).contains(&it))
            || self.targets.len() > MAX_TARGETS
        {
            return Err(Refusal::new(
                RefusalKind::Malformed,
                message!(refusal_task_out_of_range),
                message!(refusal_task_out_of_range_cure, max_secs, limit = MAX_TARGETS),
            ));
        }
        let options = Options {
            following: self.following.map(crate::request_checks::checked).transpose()?,
            arch: self.arch,
            compiler: self.compiler,
            detector: self.detector,
            engine: self.engine,
            fault_injection: self.fault_injection,
            targets: self.targets,
            valid_images: self.valid_images,
            fresh: self.fresh,
            no_analysis: self.no_analysis,
            confirm: self.confirm,
            series: source.map(|source| SeriesRequest { source, pull_request: None }),
            conversation: caller
                .chat
                .clone()
                .map(|(channel, _)| Conversation { channel, locale: caller.locale }),
            ..Options::default()
        };
        let goal = Goal::Fuzz {
            sentence: redacted(self.sentence.trim()),
            duration_secs: self.duration_secs,
        };
        Ok(Request {
            goal,
            repo: self.repo,
            revision: self.branch,
            upstream: self.upstream,
            config: None,
            options,
        })
    }
}

/// Checks a request. Building a tree runs its code, so the request must resolve to a repository
/// that the operator has listed.
fn check_request(
    mut request: Request,
    trees: &[NamedTree],
    pull_request: Option<u64>,
) -> Result<Request> {
    let mut resolved =
        ResolvedRequest::of(&request, trees, &Default::default()).map_err(misread)?;
    let fuzzes = matches!(request.goal, Goal::Fuzz { .. });
    let has_changes =
        resolved.since.is_some() || resolved.series.is_some() || request.options.series.is_some();
    if fuzzes && resolved.subjects.is_empty() && !has_changes {
        return Err(Refusal::new(
            RefusalKind::Malformed,
            message!(refusal_no_target),
            message!(refusal_no_target_cure),
        ));
    }
    let sentence_names_no_repo = |request: &Request| match &request.goal {
        Goal::Fuzz { sentence, .. } => {
            sentence::read_with(sentence, trees).is_ok_and(|it| it.repo.is_none())
        }
        _ => false,
    };
    let location = |repo: &str| {
        let tree =
            sentence::named(repo, trees).map(|it| sentence::named(&it.repo, &[]).unwrap_or(it));
        let repo = tree.map_or(repo.to_owned(), |tree| tree.repo);
        repo.trim_end_matches('/').to_owned()
    };
    let upstreams = trees
        .iter()
        .flat_map(|it| &it.upstream)
        .map(|it| it.rsplit_once('#').map_or(&**it, |it| it.0));
    let listed = Vec::from_iter(trees.iter().map(|it| &*it.repo).chain(upstreams).map(location));
    let is_listed = |repo: &String| listed.contains(&repo.trim_end_matches('/').to_owned());
    // A bare version number implies one of kernel.org's trees. If the operator has not listed that
    // tree, the first listed one is used.
    if request.repo.is_none()
        && !resolved.repo.as_ref().is_some_and(is_listed)
        && sentence_names_no_repo(&request)
    {
        request.repo = trees.first().map(|it| it.names.first().unwrap_or(&it.repo).clone());
        resolved = ResolvedRequest::of(&request, trees, &Default::default()).map_err(misread)?;
    }
    let mut repos = resolved.repo.iter().chain(resolved.upstream.iter().map(|it| &it.repo));
    if !repos.all(is_listed) || fuzzes && resolved.repo.is_none() {
        let names = Vec::from_iter(trees.iter().filter_map(|it| it.names.first()));
        return Err(Refusal::new(
            RefusalKind::Forbidden,
            message!(refusal_repo_not_listed),
            match names.is_empty() {
                true => message!(refusal_no_trees_cure),
                false => message!(refusal_repo_not_listed_cure, names),
            },
        ));
    }
    let base = request.options.series.as_ref().and_then(|it| match &it.source {
        SeriesSource::Commits { base } => Some(base),
        _ => None,
    });
    let upstream = resolved.upstream.as_ref().and_then(|it| it.revision.as_ref());
    let revisions = [resolved.revision.as_ref(), resolved.since.as_ref(), upstream, base];
    if revisions.into_iter().flatten().any(|it| !is_own_revision(it)) {
        return Err(Refusal::new(
            RefusalKind::Forbidden,
            message!(refusal_foreign_revision),
            message!(refusal_foreign_revision_cure),
        ));
    }
    request.options.resolved_repo = resolved.repo.clone().filter(|_| !fuzzes);
    Ok(with_series(request, &resolved, pull_request)?)
}

/// Rejects the refs of pull requests, which anybody can write, and revisions that hold a secret.
fn is_own_revision(revision: &str) -> bool {
    let name = revision.strip_prefix("refs/");
    let is_branch_or_tag = |name: &str| name.starts_with("heads/") || name.starts_with("tags/");
    let is_pull_request =
        ["pull/", "merge-requests/", "changes/"].iter().any(|it| revision.starts_with(it));
    name.is_none_or(is_branch_or_tag)
        && !is_pull_request
        && revision.len() <= 256
        && redacted(revision) == revision
}

impl Access<'_> {
    /// Decides to start a task. One chat message, or one idempotency key, starts only one task
    /// however often it is handled.
    pub(super) fn open_task(&self, request: Request) -> Result<Decision<TaskId>> {
        let user = self.caller.user();
        // For a submitted crash, the idempotency key is stored with the crash, and not with the
        // task that collects it.
        let stores_key = !request.options.collects_crashes;
        if let Some(first) = self.earlier_request()?.filter(|_| stores_key) {
            return Ok((None, first.task));
        }
        let task = self.caller.cause().map_or_else(TaskId::generate, TaskId::requested_by);
        if self.view.origin(TaskOrBug::Task(task)).is_some() {
            return Ok((None, task));
        }
        // A task that follows a branch may never end, so an identical open task is reused.
        let is_same =
            |it: &&TaskState| it.ending.is_none() && it.owner == *user && it.request == request;
        if let Some(open) = self
            .current
            .state
            .shared_state()
            .tasks()
            .rfind(is_same)
            .filter(|_| request.options.following.is_some())
        {
            return Ok((None, open.id));
        }
        let counts_towards_limit = |it: &&TaskState| {
            // A closed collecting task may wait a long time for a parked job. It does not count
            // towards the limit, so that it cannot block new submissions.
            let is_set_aside =
                it.request.options.collects_crashes && it.is_parked() && !it.collects_crashes;
            it.ending.is_none()
                && it.request.options.collects_crashes == request.options.collects_crashes
                && !is_set_aside
        };
        if self.view.own_tasks().filter(counts_towards_limit).count() >= MAX_OPEN_TASKS {
            return Err(Refusal::new(
                RefusalKind::TooFrequent,
                message!(refusal_too_many_tasks, limit = MAX_OPEN_TASKS),
                message!(refusal_too_many_tasks_cure),
            ));
        }
        let draft = self.draft(Subject::task(task), Event::TaskRequested { request });
        let draft = draft.for_task(user, task);
        Ok((Some(if stores_key { self.with_idempotency_key(draft) } else { draft }), task))
    }

    /// Finds a task that the caller controls, even if it is not shared with the group they ask in.
    fn controlled_task(&self, typed_id: &str) -> Result<&TaskState> {
        match self.find(typed_id, IdKind::Task, Right::Control)? {
            TaskOrBug::Task(id) => self.current.state.shared_state().task(id),
            TaskOrBug::Bug(_) => None,
        }
        .ok_or_else(Refusal::unknown_id)
    }

    pub(super) fn on_task(&self, task: TaskId, event: Event) -> Decision<TaskId> {
        (self.draft_on(TaskOrBug::Task(task), Subject::task(task), event), task)
    }
}

impl Service {
    pub async fn start(&self, caller: &Caller, mut input: NewTask) -> Result<TaskId> {
        let mailbox = input.mailbox.take().map(String::into_bytes);
        self.start_with_mailbox(caller, input, mailbox).await
    }

    /// `mailbox` is a file as it was uploaded, which may be packed.
    pub async fn start_with_mailbox(
        &self,
        caller: &Caller,
        input: NewTask,
        mailbox: Option<Vec<u8>>,
    ) -> Result<TaskId> {
        let pull_request = input.pull_request;
        self.with_access(caller, |access| {
            let is_restricted = mailbox.is_some() || pull_request.is_some();
            access.may_write().and(if is_restricted {
                self.may_send_series(access)
            } else {
                Ok(())
            })
        })?;
        self.follower.log().check_room_for_work(0)?;
        let mut mails = None;
        if let Some(mailbox) = mailbox {
            mails = Some(self.unpack(caller, mailbox, Ok).await?);
        }
        let artifact = mails.as_ref().map(|it| Artifact::of(&it.0));
        let request =
            self.checked_request(input.request(caller, artifact.clone())?, pull_request).await?;
        if let Some(((bytes, _), artifact)) = mails.as_ref().zip(artifact) {
            self.store(caller, (bytes, &artifact), |access| access.open_task(request.clone()))
                .await?;
        }
        self.write(caller, |access| access.open_task(request.clone())).await
    }

    /// Building a series runs its code on the workers.
    pub fn may_send_series(&self, access: &Access<'_>) -> Result<()> {
        access.may_write()?;
        if self.series_senders.contains(access.caller.user()) {
            return Ok(());
        }
        access.may_operate().map_err(|_| {
            let cure = message!(series_sender_not_allowed_cure);
            Refusal::new(RefusalKind::Forbidden, message!(series_sender_not_allowed), cure)
        })
    }

    /// Starts the task again that has asked a question, with the answer.
    pub async fn answer(&self, caller: &Caller, typed_id: &str, answer: Answer) -> Result<TaskId> {
        let (asked, mut request) = self.with_access(caller, |access| {
            let task = access.controlled_task(typed_id)?;
            let has_mails = |it: &SeriesRequest| !matches!(it.source, SeriesSource::Commits { .. });
            if task
                .request
                .options
                .series
                .as_ref()
                .is_some_and(|it| has_mails(it) || it.pull_request.is_some())
            {
                self.may_send_series(access)?;
            }
            match access.view.task(task.id).and_then(|it| it.question) {
                Some(_) => Ok((task.id, task.request.clone())),
                None => Err(Refusal::new(
                    RefusalKind::Conflict,
                    message!(refusal_no_question),
                    message!(refusal_no_question_cure),
                )),
            }
        })?;
        if answer.targets.len() > MAX_TARGETS
            || answer.targets.is_empty() && answer.sentence.is_none()
        {
            let cure = message!(refusal_empty_answer_cure, limit = MAX_TARGETS);
            return Err(Refusal::new(RefusalKind::Malformed, message!(refusal_empty_answer), cure));
        }
        if let (Goal::Fuzz { sentence, .. }, Some(clearer)) = (&mut request.goal, answer.sentence) {
            check_urls(&clearer)?;
            *sentence = redacted(clearer.trim());
        }
        (request.options.targets, request.options.answers) = (answer.targets, Some(asked));
        let pull_request = request.options.series.as_ref().and_then(|it| it.pull_request);
        let request = self.checked_request(request, pull_request).await?;
        self.write(caller, |access| match access.view.task(asked).and_then(|it| it.answered_by) {
            Some(started) => Ok((None, started)),
            None => access.open_task(request.clone()),
        })
        .await
    }

    pub(super) async fn checked_request(
        &self,
        request: Request,
        pull_request: Option<u64>,
    ) -> Result<Request> {
        let trees = self.trees.clone();
        tokio::task::spawn_blocking(move || check_request(request, &trees, pull_request)).await?
    }

    pub async fn confirm(&self, caller: &Caller, typed_id: &str) -> Result<TaskId> {
        self.write(caller, |access| match access.controlled_task(typed_id)? {
            task if task.confirmed.is_some() => Ok((None, task.id)),
            task if task.proposed_plan().is_some() => {
                Ok(access.on_task(task.id, Event::TaskConfirmed {}))
            }
            _ => Err(Refusal::new(
                RefusalKind::Conflict,
                message!(refusal_no_plan_to_confirm),
                message!(refusal_no_plan_to_confirm_cure),
            )),
        })
        .await
    }

    /// Retries each of a task's parked jobs.
    pub async fn retry(&self, caller: &Caller, typed_id: &str) -> Result<TaskId> {
        let mut retried = std::collections::BTreeSet::new();
        loop {
            let (task, job) = self
                .write(caller, |access| {
                    let task = access.controlled_task(typed_id)?;
                    let Some((job, _)) =
                        task.parked().find(|it| task.ending.is_none() && !retried.contains(&it.0))
                    else {
                        return Ok((None, (task.id, None)));
                    };
                    let subject = Subject::job(task.jobs[&job].work.stage(), task.id, job);
                    Ok((
                        access.draft_on(
                            TaskOrBug::Task(task.id),
                            subject,
                            Event::JobRetried { job },
                        ),
                        (task.id, Some(job)),
                    ))
                })
                .await?;
            match job {
                Some(job) => drop(retried.insert(job)),
                None if !retried.is_empty() => return Ok(task),
                None => {
                    return Err(Refusal::new(
                        RefusalKind::Conflict,
                        message!(refusal_no_parked_job),
                        message!(refusal_no_parked_job_cure),
                    ));
                }
            }
        }
    }

    pub async fn cancel(&self, caller: &Caller, typed_id: &str) -> Result<TaskId> {
        self.write(caller, |access| {
            let task = access.controlled_task(typed_id)?;
            match task.ending {
                None => Ok(access.on_task(task.id, Event::TaskCancelled {})),
                Some(Ending::Cancelled) => Ok((None, task.id)),
                Some(_) => Err(Refusal::new(
                    RefusalKind::Conflict,
                    message!(refusal_task_ended),
                    message!(refusal_task_ended_cure),
                )),
            }
        })
        .await
    }
}
