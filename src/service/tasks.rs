//! Starting, confirming, retrying and cancelling tasks.

use abaci_events::{
    Artifact, Event, Request, SeriesRequest, SeriesSource, Subject, TaskId, TaskOrBug,
};
use abaci_messages::message;
use abaci_rules::{Ending, TaskState};
use abaci_team::Right;

use super::{
    Access, Answer, Caller, Decision, IdKind, NewTask, Refusal, RefusalKind, Result, Service,
    requests::check_request,
};

/// How many open tasks one user may have.
const MAX_OPEN_TASKS: usize = 16;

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
        let (asked, request) = self.with_access(caller, |access| {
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
                Some(_) => Ok((task.id, answer.request(task)?)),
                None => Err(Refusal::new(
                    RefusalKind::Conflict,
                    message!(refusal_no_question),
                    message!(refusal_no_question_cure),
                )),
            }
        })?;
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
