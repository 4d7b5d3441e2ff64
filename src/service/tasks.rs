//! Starting, confirming, retrying and cancelling tasks.

use abaci_events::{
    Arch, Compiler, Conversation, EngineChoice, Event, Following, Goal, Options, Remote, Request,
    Subject, TaskId, Thing, say,
};
use abaci_messages::Locale;
use abaci_rules::{
    Ending, TaskState, Wishes,
    intent::sentence::{self, NamedTree},
};
use abaci_team::Right;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Kind, Refusal, RefusalKind, Result, Service, Sight, Step, redacted};
use crate::request_checks::{check_urls, misread};

/// For one user.
const MOST_OPEN: usize = 16;
const MOST_TARGETS: usize = 32;

/// Each field after the sentence overrides it.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskWanted {
    pub sentence: String,
    /// One that the operator has listed. If the sentence names none either, it is the first.
    pub repo: Option<String>,
    pub branch: Option<String>,
    pub upstream: Option<Remote>,
    pub duration_secs: Option<u64>,
    #[serde(default)]
    pub targets: Vec<String>,
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    pub engine: Option<EngineChoice>,
    #[serde(default)]
    pub fault_injection: bool,
    #[serde(default)]
    pub fresh: bool,
    #[serde(default)]
    pub no_analysis: bool,
    /// Make the plan, and wait until it is confirmed.
    #[serde(default)]
    pub confirm: bool,
    /// Follow the branch in rounds. With no duration, that is until the task is cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub following: Option<Following>,
}

impl TaskWanted {
    fn request(self, caller: &Caller) -> Result<Request> {
        let locale = caller.locale;
        check_urls(&self.sentence)?;
        let longest = sentence::LONGEST_DURATION;
        if self.duration_secs.is_some_and(|it| !(1..=longest).contains(&it))
            || self.targets.len() > MOST_TARGETS
        {
            return Err(Refusal::new(
                RefusalKind::Malformed,
                locale.pick(
                    "the duration or the number of targets is out of range",
                    "时长或目标数量超出范围",
                ),
                say!(
                    locale,
                    "give 1 to {longest} seconds, and at most {MOST_TARGETS} targets",
                    "时长为 1 到 {longest} 秒，目标最多 {MOST_TARGETS} 个"
                ),
            ));
        }
        let mut options = Options::default();
        options.following = self.following.map(crate::request_checks::checked).transpose()?;
        (options.arch, options.compiler, options.engine) = (self.arch, self.compiler, self.engine);
        (options.fault_injection, options.targets) = (self.fault_injection, self.targets);
        (options.fresh, options.no_analysis, options.confirm) =
            (self.fresh, self.no_analysis, self.confirm);
        options.conversation =
            caller.chat.clone().map(|(channel, _)| Conversation { channel, locale });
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

/// Building a tree runs its code, so the request must come to a listed repository.
pub(super) fn admit(mut request: Request, trees: &[NamedTree], locale: Locale) -> Result<Request> {
    let mut wishes = Wishes::of(&request, trees).map_err(misread)?;
    let fuzzes = matches!(request.goal, Goal::Fuzz { .. });
    if fuzzes && wishes.subjects.is_empty() && wishes.since.is_none() {
        return Err(Refusal::new(
            RefusalKind::Malformed,
            locale.pick("the sentence names nothing to test", "句子里没有测试目标"),
            locale.pick(
                "name a subsystem, directory or driver: test io_uring",
                "请写明子系统、目录或驱动，例如：测试 io_uring",
            ),
        ));
    }
    let names_none = |request: &Request| match &request.goal {
        Goal::Fuzz { sentence, .. } => {
            sentence::read_with(sentence, trees).is_ok_and(|it| it.repo.is_none())
        }
        _ => false,
    };
    let place = |repo: &str| {
        let tree =
            sentence::named(repo, trees).map(|it| sentence::named(&it.repo, &[]).unwrap_or(it));
        let repo = tree.map_or(repo.to_owned(), |tree| tree.repo);
        repo.trim_end_matches('/').to_owned()
    };
    let upstreams = trees
        .iter()
        .flat_map(|it| &it.upstream)
        .map(|it| it.rsplit_once('#').map_or(&**it, |it| it.0));
    let listed = Vec::from_iter(trees.iter().map(|it| &*it.repo).chain(upstreams).map(place));
    let is_listed = |repo: &String| listed.contains(&repo.trim_end_matches('/').to_owned());
    // A version alone implies one of kernel.org's trees, but only if the operator has that.
    if request.repo.is_none()
        && !wishes.repo.as_ref().is_some_and(is_listed)
        && names_none(&request)
    {
        request.repo = trees.first().map(|it| it.names.first().unwrap_or(&it.repo).clone());
        wishes = Wishes::of(&request, trees).map_err(misread)?;
    }
    let mut repos = wishes.repo.iter().chain(wishes.upstream.iter().map(|it| &it.repo));
    if !repos.all(is_listed) || fuzzes && wishes.repo.is_none() {
        let names =
            Vec::from_iter(trees.iter().filter_map(|it| it.names.first().cloned())).join(", ");
        return Err(Refusal::new(
            RefusalKind::Forbidden,
            locale.pick(
                "the operator has not listed that repository",
                "管理员没有把这个仓库列入可用清单",
            ),
            match names.is_empty() {
                true => say!(
                    locale,
                    "ask them to add a [[tree]] to the settings",
                    "请管理员在设置中添加 [[tree]]"
                ),
                false => say!(locale, "name one of: {names}", "可用的仓库有：{names}"),
            },
        ));
    }
    let upstream = wishes.upstream.and_then(|it| it.revision);
    if [wishes.revision, wishes.since, upstream].iter().flatten().any(|it| !is_own_revision(it)) {
        return Err(Refusal::new(
            RefusalKind::Forbidden,
            locale.pick(
                "that is no branch, tag or commit of the repository's own; anybody can write the ref of a pull request",
                "这不是该仓库自己的分支、标签或提交；合并请求的引用任何人都能写入",
            ),
            locale.pick("push it to a branch, and name that", "请先推送到分支，再指定该分支"),
        ));
    }
    request.options.resolved_repo = wishes.repo.filter(|_| !fuzzes);
    Ok(request)
}

fn is_own_revision(revision: &str) -> bool {
    let name = revision.strip_prefix("refs/");
    let is_usual = |name: &str| name.starts_with("heads/") || name.starts_with("tags/");
    let is_requests =
        ["pull/", "merge-requests/", "changes/"].iter().any(|it| revision.starts_with(it));
    name.is_none_or(is_usual)
        && !is_requests
        && revision.len() <= 256
        && redacted(revision) == revision
}

impl Sight<'_> {
    /// One message in a chat, or one idempotency key, makes one task however often it is acted on.
    pub(super) fn open_task(&self, request: Request) -> Result<Step<TaskId>> {
        let (user, locale) = (self.caller.user(), self.caller.locale);
        // The key of a posted crash goes with the crash, and not with the task that collects it.
        let is_keyed = !request.options.collects;
        if let Some(first) = self.repeated()?.filter(|_| is_keyed) {
            return Ok((None, first.task));
        }
        let task = self.caller.cause().map_or_else(TaskId::generate, TaskId::asked_by);
        if self.view.origin(Thing::Task(task)).is_some() {
            return Ok((None, task));
        }
        // A second one would never end either.
        let is_same =
            |it: &&TaskState| it.ending.is_none() && it.owner == *user && it.request == request;
        if let Some(open) = self
            .live
            .state
            .board()
            .tasks()
            .rfind(is_same)
            .filter(|_| request.options.following.is_some())
        {
            return Ok((None, open.id));
        }
        let is_alike = |it: &&TaskState| {
            // A batch whose crashes are filed may wait long for a parked job, and must hold up no other.
            let is_set_aside = it.request.options.collects && it.is_parked() && !it.collects;
            it.ending.is_none()
                && it.request.options.collects == request.options.collects
                && !is_set_aside
        };
        if self.view.own_tasks().filter(is_alike).count() >= MOST_OPEN {
            return Err(Refusal::new(
                RefusalKind::TooFrequent,
                say!(
                    locale,
                    "you have {MOST_OPEN} open tasks, which is the most",
                    "你已有 {MOST_OPEN} 个未结束的任务，达到上限"
                ),
                locale.pick("cancel one, or wait for one to end", "请取消一个，或等待任务结束"),
            ));
        }
        let draft = self.draft(Subject::task(task), Event::TaskRequested { request });
        let draft = draft.under(user, task);
        Ok((Some(if is_keyed { self.keyed(draft) } else { draft }), task))
    }

    /// A task that the caller controls. It need not be shown where they ask.
    fn controlled(&self, typed: &str) -> Result<&TaskState> {
        match self.find(typed, Kind::Task, Right::Control)? {
            Thing::Task(id) => self.live.state.board().task(id),
            Thing::Bug(_) => None,
        }
        .ok_or_else(|| Refusal::unknown(self.caller.locale))
    }

    pub(super) fn on_task(&self, task: TaskId, event: Event) -> Step<TaskId> {
        (self.draft_on(Thing::Task(task), Subject::task(task), event), task)
    }
}

impl Service {
    pub async fn start(&self, caller: &Caller, wanted: TaskWanted) -> Result<TaskId> {
        self.look(caller, |sight| sight.may_write())?;
        self.mirror.log().check_room_for_work(0)?;
        let request = self.admitted(caller, wanted.request(caller)?).await?;
        self.act(caller, |sight| sight.open_task(request.clone())).await
    }

    pub(super) async fn admitted(&self, caller: &Caller, request: Request) -> Result<Request> {
        let (trees, locale) = (self.trees.clone(), caller.locale);
        tokio::task::spawn_blocking(move || admit(request, &trees, locale)).await?
    }

    pub async fn confirm(&self, caller: &Caller, typed: &str) -> Result<TaskId> {
        let locale = caller.locale;
        self.act(caller, |sight| match sight.controlled(typed)? {
            task if task.confirmed.is_some() => Ok((None, task.id)),
            task if task.proposed_plan().is_some() => {
                Ok(sight.on_task(task.id, Event::TaskConfirmed {}))
            }
            _ => Err(Refusal::new(
                RefusalKind::Conflict,
                locale.pick(
                    "the task has no plan that waits to be confirmed",
                    "该任务没有等待确认的计划",
                ),
                locale.pick(
                    "look at the task; its plan may still be being made",
                    "请查看任务，计划可能还在生成",
                ),
            )),
        })
        .await
    }

    /// Has each of a task's parked jobs tried again.
    pub async fn retry(&self, caller: &Caller, typed: &str) -> Result<TaskId> {
        let (locale, mut retried) = (caller.locale, std::collections::BTreeSet::new());
        loop {
            let (task, job) = self
                .act(caller, |sight| {
                    let task = sight.controlled(typed)?;
                    let Some((job, _)) =
                        task.parked().find(|it| task.ending.is_none() && !retried.contains(&it.0))
                    else {
                        return Ok((None, (task.id, None)));
                    };
                    let subject = Subject::job(task.jobs[&job].work.stage(), task.id, job);
                    Ok((
                        sight.draft_on(Thing::Task(task.id), subject, Event::JobRetried { job }),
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
                        locale.pick("the task has no parked job", "该任务没有被搁置的作业"),
                        locale.pick(
                            "look at the task; one that has failed is started anew",
                            "请查看任务；已失败的任务需要重新发起",
                        ),
                    ));
                }
            }
        }
    }

    pub async fn cancel(&self, caller: &Caller, typed: &str) -> Result<TaskId> {
        let locale = caller.locale;
        self.act(caller, |sight| {
            let task = sight.controlled(typed)?;
            match task.ending {
                None => Ok(sight.on_task(task.id, Event::TaskCancelled {})),
                Some(Ending::Cancelled) => Ok((None, task.id)),
                Some(_) => Err(Refusal::new(
                    RefusalKind::Conflict,
                    locale.pick("the task had already ended", "该任务已经结束"),
                    locale.pick("look at the task to see how", "请查看任务的结果"),
                )),
            }
        })
        .await
    }
}
