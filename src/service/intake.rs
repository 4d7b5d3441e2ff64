//! Crashes that were found elsewhere. Those that come close together go into one task.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::Path,
    time::{Duration, Instant},
};

use abaci_actors::{Draft, common::convert};
use abaci_events::{
    Arch, Artifact, Compiler, Crash, Event, EventId, Goal, Language, Options, Remote, Request,
    Subject, TaskId, say,
};
use abaci_messages::Locale;
use abaci_rules::TaskState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Refusal, RefusalKind, Result, Service, Share, Sight, Step};
use crate::input;

pub const LARGEST_CRASH: usize = 16 << 20;
/// A task takes no more once it has been given none for this long, or has this many.
const QUIET: Duration = Duration::from_secs(5);
const MOST_IN_A_TASK: usize = 2000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Whence {
    /// A listed repository, in which the crash is then located.
    pub repo: Option<String>,
    /// The commit, branch or tag that crashed.
    pub commit: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct CrashTaken {
    /// The event that holds it.
    pub crash: Option<EventId>,
    pub task: TaskId,
    pub title: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnalysisWanted {
    /// The console output.
    pub log: String,
    /// C or a syz program. It and `config` can make a build read the worker's files, so they are for
    /// operators.
    pub reproducer: Option<String>,
    pub config: Option<String>,
    pub repo: Option<String>,
    pub commit: Option<String>,
    pub upstream: Option<Remote>,
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    /// The code that the reproducer uses, if that is more than the log's stacks show.
    #[serde(default)]
    pub targets: Vec<String>,
}

/// A log as it is stored. It counts against its sender's share of memory for as long as it is held.
struct Upload {
    log: Vec<u8>,
    artifact: Artifact,
    title: String,
    _share: Share,
}

impl Upload {
    /// It blocks.
    fn read(body: Vec<u8>, locale: Locale, _share: Share) -> Result<Self> {
        let log = input::unpacked(&body[..], LARGEST_CRASH as u64).map_err(|error| {
            Refusal::new(
                RefusalKind::Malformed,
                format!("cannot unpack the log: {error}"),
                "send text, or whole gzip",
            )
        })?;
        let log = input::plain(log.ok_or_else(|| {
            let cause = format!("the log unpacks to more than {} MB", LARGEST_CRASH >> 20);
            Refusal::new(RefusalKind::TooLarge, cause, "send the part with the report")
        })?);
        let report = abaci_report::parse(&log).ok_or_else(|| {
            Refusal::new(
                RefusalKind::Malformed,
                locale.pick("the log holds no crash report", "日志里没有崩溃报告"),
                locale.pick(
                    "send the console output, with the whole of the kernel's report",
                    "请提交控制台输出，并包含完整的内核报告",
                ),
            )
        })?;
        Ok(Self { artifact: Artifact::of(&log), log, title: report.title, _share })
    }
}

impl Service {
    async fn read(&self, caller: &Caller, body: Vec<u8>) -> Result<Upload> {
        let size = input::largest_unpacked(&body).min(LARGEST_CRASH);
        let (share, locale) = (self.unpacking.take(caller, size).await?, caller.locale);
        tokio::task::spawn_blocking(move || Upload::read(body, locale, share)).await?
    }

    /// What the user has stored already takes no more room.
    fn check_room(&self, caller: &Caller, artifact: &Artifact) -> Result<()> {
        let (user, locale, live) = (caller.user(), caller.locale, self.mirror.read());
        let uploads = live.state.uploads();
        let new = if uploads.has(user, artifact) { 0 } else { artifact.size };
        let (used, quota) = (uploads.bytes(user) >> 20, self.storage.user_mb);
        if new > 0 && uploads.bytes(user) + new > self.storage.user_bytes() {
            return Err(Refusal::new(
                RefusalKind::NoRoom,
                say!(
                    locale,
                    "your logs take {used} MB, and this one would pass your quota of {quota} MB",
                    "你提交的日志已占用 {used} MB，这份日志会超出 {quota} MB 的配额"
                ),
                locale.pick(
                    "send it again after a few minutes, when the logs of repeated crashes have been collected, or ask the operator to raise storage.user_mb",
                    "重复崩溃的日志会在几分钟内回收，请稍后重试，或请管理员调高 storage.user_mb",
                ),
            ));
        }
        Ok(self.mirror.log().check_room_for_work(new)?)
    }

    async fn request(
        &self,
        caller: &Caller,
        upload: &Upload,
        whence: Whence,
        upstream: Option<Remote>,
    ) -> Result<Request> {
        if whence.repo.is_none() && (whence.commit.is_some() || upstream.is_some()) {
            let cause = "a commit or an upstream is given, and no repository";
            return Err(Refusal::new(RefusalKind::Malformed, cause, "give repo too"));
        }
        let log = upload.artifact.clone();
        let goal = Goal::Analyse { log, reproducer: None, language: Language::default() };
        let (repo, revision, options) = (whence.repo, whence.commit, Options::default());
        let request = Request { goal, repo, revision, upstream, config: None, options };
        self.admitted(caller, request).await
    }

    /// `would_write` is the step that follows. Nothing is stored if that is refused, or is a repeat,
    /// because no event would name the log and no quota would count it.
    async fn store<T>(
        &self,
        caller: &Caller,
        upload: &Upload,
        would_write: impl Fn(&Sight<'_>) -> Result<Step<T>>,
    ) -> Result<()> {
        if self.look(caller, would_write)?.0.is_some() {
            self.check_room(caller, &upload.artifact)?;
            self.mirror.log().artifacts().put(&upload.log).await?;
        }
        Ok(())
    }

    /// The crash is in the log, and on the disk, when this returns.
    pub async fn take_crash(
        &self,
        caller: &Caller,
        whence: Whence,
        body: Vec<u8>,
    ) -> Result<CrashTaken> {
        self.look(caller, |sight| sight.may_write())?;
        let upload = self.read(caller, body).await?;
        let mut request = self.request(caller, &upload, whence, None).await?;
        request.options.collects = true;
        let has_room = |it: &&TaskState| {
            let is_alike = (&it.request.repo, &it.request.revision, &it.request.options)
                == (&request.repo, &request.revision, &request.options);
            it.collects && it.ending.is_none() && it.crashes.len() < MOST_IN_A_TASK && is_alike
        };
        // It gives the task and the event of a repeat, or nothing if a task has to be opened first.
        let step = |sight: &Sight<'_>| {
            if let Some(first) = sight.repeated()? {
                return Ok((None, Some((first.task, Some(first.event)))));
            }
            let Some(task) = sight.view.own_tasks().rfind(has_room) else {
                return Ok((sight.open_task(request.clone())?.0, None));
            };
            let crash = Crash::new(upload.artifact.clone(), None);
            let (draft, task) = sight.on_task(task.id, Event::CrashObserved { crash });
            Ok((draft.map(|it| sight.keyed(it)), Some((task, None))))
        };
        self.store(caller, &upload, step).await?;
        loop {
            if let (new, Some((task, earlier))) = self.write_unsynced(caller, step).await? {
                self.mirror.log().sync().await?;
                return Ok(CrashTaken { crash: new.or(earlier), task, title: upload.title });
            }
        }
    }

    /// A task of its own, for a crash that comes with more than its log.
    pub async fn analyse(&self, caller: &Caller, wanted: AnalysisWanted) -> Result<TaskId> {
        let AnalysisWanted {
            log,
            reproducer,
            config,
            repo,
            commit,
            upstream,
            arch,
            compiler,
            targets,
        } = wanted;
        let is_trusting = reproducer.is_some() || config.is_some();
        self.look(caller, |sight| {
            sight.may_write().and(if is_trusting { sight.may_operate() } else { Ok(()) })
        })?;
        let upload = self.read(caller, log.into()).await?;
        let config =
            config.map(|it| input::config(Path::new("config"), it.as_bytes())).transpose()?;
        let check = move |text: String| {
            input::program(
                Path::new("reproducer"),
                input::plain(text.into()),
                convert::arch(arch.unwrap_or_default()),
            )
        };
        let program =
            tokio::task::spawn_blocking(move || reproducer.map(check).transpose()).await??;

        let (mut request, artifacts) = (
            self.request(caller, &upload, Whence { repo, commit }, upstream).await?,
            self.mirror.log().artifacts(),
        );
        (request.options.arch, request.options.compiler) = (arch, compiler);
        request.options.targets = targets;
        self.store(caller, &upload, |sight| sight.open_task(request.clone())).await?;
        if let (Goal::Analyse { reproducer, language, .. }, Some((given, text))) =
            (&mut request.goal, program)
        {
            (*reproducer, *language) = (Some(artifacts.put(&text).await?), given);
        }
        if let Some(config) = config {
            request.config = Some(artifacts.put(&config).await?);
        }
        self.act(caller, |sight| sight.open_task(request.clone())).await
    }

    /// Closes each collecting task that has gone quiet, whichever server opened it.
    pub async fn close_batches(&self) -> abaci_log::Result<Infallible> {
        let mut seen = BTreeMap::<TaskId, (usize, Instant)>::new();
        loop {
            tokio::time::sleep(QUIET / 10).await;
            // Crashes that wait for their turn are not yet counted.
            let _turn = self.pen.lock().await;
            let mut quiet = Vec::new();
            {
                let live = self.mirror.read();
                let open =
                    live.state.board().tasks().filter(|it| it.collects && it.ending.is_none());
                let before = std::mem::take(&mut seen);
                for task in open {
                    let same = before.get(&task.id).filter(|it| it.0 == task.crashes.len());
                    let (count, since) =
                        same.copied().unwrap_or((task.crashes.len(), Instant::now()));
                    seen.insert(task.id, (count, since));
                    // While a fetch hangs, further crashes join the task, and start no new ones.
                    if since.elapsed() >= QUIET && !task.awaits_plan() {
                        let draft = Draft::new(&live, Subject::task(task.id), Event::TaskClosed {});
                        quiet.push(draft.under(&task.owner, task.id).because(Some(task.requested)));
                    }
                }
            }
            for draft in quiet {
                self.mirror.write(draft).await?;
            }
        }
    }
}
