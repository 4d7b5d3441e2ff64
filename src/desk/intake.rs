//! Crashes that were found elsewhere. Those that come close together go into one task.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::Path,
    time::{Duration, Instant},
};

use abaci_actors::{Draft, convert};
use abaci_events::{
    Arch, Compiler, Crash, Event, EventId, Goal, Language, Locale, Options, Remote, Request,
    Subject, TaskId,
};
use abaci_rules::TaskState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Desk, Ground, Refusal, Result};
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

/// The log as it is stored, and the title of its crash.
async fn read(body: Vec<u8>, locale: Locale) -> Result<(Vec<u8>, String)> {
    let read = move || {
        let log = input::unpacked(&body[..], LARGEST_CRASH as u64).map_err(|error| {
            Refusal::new(
                Ground::Malformed,
                format!("cannot unpack the log: {error}"),
                "send text, or whole gzip",
            )
        })?;
        let log = input::plain(log.ok_or_else(|| {
            let cause = format!("the log unpacks to more than {} MB", LARGEST_CRASH >> 20);
            Refusal::new(Ground::TooLarge, cause, "send the part with the report")
        })?);
        let report = abaci_report::parse(&log).ok_or_else(|| {
            Refusal::new(
                Ground::Malformed,
                locale.pick("the log holds no crash report", "日志里没有崩溃报告"),
                locale.pick(
                    "send the console output, with the whole of the kernel's report",
                    "请提交控制台输出，并包含完整的内核报告",
                ),
            )
        })?;
        Ok((log, report.title))
    };
    tokio::task::spawn_blocking(read).await?
}

impl Desk {
    /// The log's own bytes are stored only once the request is admitted.
    async fn request(
        &self,
        caller: &Caller,
        log: &[u8],
        whence: Whence,
        upstream: Option<Remote>,
    ) -> Result<Request> {
        if whence.repo.is_none() && (whence.commit.is_some() || upstream.is_some()) {
            let cause = "a commit or an upstream is given, and no repository";
            return Err(Refusal::new(Ground::Malformed, cause, "give repo too"));
        }
        let artifact = abaci_events::Artifact::of(log);
        let goal = Goal::Analyse { log: artifact, reproducer: None, language: Language::default() };
        let (repo, revision, options) = (whence.repo, whence.commit, Options::default());
        let request = self
            .admitted(caller, Request { goal, repo, revision, upstream, config: None, options })
            .await?;
        self.mirror.log().artifacts().put(log).await?;
        Ok(request)
    }

    /// The crash is in the log when this returns.
    pub async fn take_crash(
        &self,
        caller: &Caller,
        whence: Whence,
        body: Vec<u8>,
    ) -> Result<CrashTaken> {
        self.look(caller, |sight| sight.may_write())?;
        let (log, title) = read(body, caller.locale).await?;
        let mut request = self.request(caller, &log, whence, None).await?;
        request.options.collects = true;
        let crash = Crash::new(abaci_events::Artifact::of(&log), None);
        let has_room = |it: &&TaskState| {
            let is_alike =
                (&it.request.repo, &it.request.revision) == (&request.repo, &request.revision);
            it.collects && it.ending.is_none() && it.crashes.len() < MOST_IN_A_TASK && is_alike
        };
        loop {
            let written =
                self.write(caller, |sight| match sight.view.own_tasks().rfind(has_room) {
                    Some(task) => Ok((
                        sight.on_task(task.id, Event::CrashObserved { crash: crash.clone() }).0,
                        Some(task.id),
                    )),
                    None => Ok((sight.open_task(request.clone())?.0, None)),
                });
            if let (crash, Some(task)) = written.await? {
                return Ok(CrashTaken { crash, task, title });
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
        let (log, _) = read(log.into(), caller.locale).await?;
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
            self.request(caller, &log, Whence { repo, commit }, upstream).await?,
            self.mirror.log().artifacts(),
        );
        (request.options.arch, request.options.compiler) = (arch, compiler);
        request.options.targets = targets;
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
                    if since.elapsed() >= QUIET {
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
