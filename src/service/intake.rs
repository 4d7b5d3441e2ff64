//! Accepts crashes that were found outside ABACI. Crashes that arrive close together are collected
//! into one task.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::Path,
    time::{Duration, Instant},
};

use abaci_actors::{EventDraft, convert};
use abaci_events::{
    Arch, Artifact, Compiler, Crash, Detector, Event, EventId, Goal, Language, Options,
    RemoteRevision, Request, Subject, TaskId,
};
use abaci_messages::message;
use abaci_rules::TaskState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Caller, Refusal, RefusalKind, Reservation, Result, Service};
use crate::input;

pub const MAX_CRASH_BYTES: usize = 16 << 20;
/// A collecting task is closed after this long without a new crash.
const IDLE_BEFORE_CLOSE: Duration = Duration::from_secs(5);
const MAX_CRASHES_PER_TASK: usize = 2000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CrashOrigin {
    /// A repository that the operator has listed. The crash is located in this repository's source.
    pub repo: Option<String>,
    /// The commit, branch or tag that crashed.
    pub commit: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct CrashAccepted {
    /// The id of the event that stores the crash.
    pub crash: Option<EventId>,
    pub task: TaskId,
    pub title: String,
    /// The titles of the log's other reports, each of which is stored as a crash too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAnalysis {
    /// The console output.
    pub log: String,
    /// A C or syz program. Only operators may give `reproducer` or `config`, because both can make
    /// a build read the worker's files.
    pub reproducer: Option<String>,
    pub config: Option<String>,
    pub repo: Option<String>,
    pub commit: Option<String>,
    pub upstream: Option<RemoteRevision>,
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detector: Option<Detector>,
    /// The code that the reproducer uses, if that is more than the log's stacks show.
    #[serde(default)]
    pub targets: Vec<String>,
}

/// One report of an upload, in a log that starts with it.
struct CrashLog {
    bytes: Vec<u8>,
    artifact: Artifact,
    title: String,
}

/// An uploaded log, unpacked and normalised. It counts against its sender's memory budget until it
/// is dropped.
struct Upload {
    /// The report that matters most, with the whole log.
    main: CrashLog,
    others: Vec<CrashLog>,
    _reservation: Reservation,
}

/// The reports of a log, the one that matters most first.
fn split(log: Vec<u8>) -> Result<(CrashLog, Vec<CrashLog>)> {
    let mut logs = abaci_report::split(log).into_iter().map(|(report, bytes)| CrashLog {
        artifact: Artifact::of(&bytes),
        bytes,
        title: report.title,
    });
    let main = logs.next().ok_or_else(|| {
        Refusal::new(
            RefusalKind::Malformed,
            message!(refusal_no_crash_report),
            message!(refusal_no_crash_report_cure),
        )
    })?;
    Ok((main, logs.collect()))
}

impl Service {
    async fn read_upload(&self, caller: &Caller, body: Vec<u8>) -> Result<Upload> {
        let ((main, others), _reservation) = self.unpack(caller, body, split).await?;
        Ok(Upload { main, others, _reservation })
    }

    async fn analysis_request(
        &self,
        upload: &Upload,
        origin: CrashOrigin,
        upstream: Option<RemoteRevision>,
    ) -> Result<Request> {
        if origin.repo.is_none() && (origin.commit.is_some() || upstream.is_some()) {
            let cause = message!(refusal_no_repo);
            return Err(Refusal::new(
                RefusalKind::Malformed,
                cause,
                message!(refusal_no_repo_cure),
            ));
        }
        let log = upload.main.artifact.clone();
        let goal = Goal::Analyse { log, reproducer: None, language: Language::default() };
        let (repo, revision, options) = (origin.repo, origin.commit, Options::default());
        let request = Request { goal, repo, revision, upstream, config: None, options };
        self.checked_request(request, None).await
    }

    /// Adds a crash to a collecting task, and returns once its event is synced to disk.
    pub async fn accept_crash(
        &self,
        caller: &Caller,
        origin: CrashOrigin,
        body: Vec<u8>,
    ) -> Result<CrashAccepted> {
        self.with_access(caller, |access| access.may_write())?;
        let upload = self.read_upload(caller, body).await?;
        let request = self.analysis_request(&upload, origin, None).await?;
        self.collect_others(caller, &request, &upload).await?;
        let (crash, task) = self.collect(caller, request, &upload.main, true).await?;
        self.follower.log().sync().await?;
        let others = upload.others.into_iter().map(|it| it.title).collect();
        Ok(CrashAccepted { crash, task, title: upload.main.title, others })
    }

    /// The other reports are stored before the main one, which takes the idempotency key. So a request
    /// that is cut short and repeated loses none.
    async fn collect_others(
        &self,
        caller: &Caller,
        request: &Request,
        upload: &Upload,
    ) -> Result<()> {
        for log in &upload.others {
            self.collect(caller, request.clone(), log, false).await?;
        }
        Ok(())
    }

    /// Adds a crash to a collecting task like `request`. Returns the crash's event and the task.
    async fn collect(
        &self,
        caller: &Caller,
        mut request: Request,
        log: &CrashLog,
        takes_key: bool,
    ) -> Result<(Option<EventId>, TaskId)> {
        let (reproducer, language) = (None, Language::default());
        request.goal = Goal::Analyse { log: log.artifact.clone(), reproducer, language };
        request.options.collects_crashes = true;
        let has_room = |it: &&TaskState| {
            let is_alike = (&it.request.repo, &it.request.revision, &it.request.options)
                == (&request.repo, &request.revision, &request.options);
            it.collects_crashes
                && it.ending.is_none()
                && it.crashes.len() < MAX_CRASHES_PER_TASK
                && is_alike
        };
        // This decision returns the task, with the earlier event if the request is a repeat. It
        // returns `None` if it must first open a collecting task.
        let decide = |access: &Access<'_>| {
            if let Some(first) = access.earlier_request()? {
                return Ok((None, Some((first.task, Some(first.event)))));
            }
            let Some(task) = access.view.own_tasks().rfind(has_room) else {
                return Ok((access.open_task(request.clone())?.0, None));
            };
            let crash = Crash::new(log.artifact.clone(), None);
            let (draft, task) = access.on_task(task.id, Event::CrashObserved { crash });
            Ok((
                draft.map(|it| if takes_key { access.with_idempotency_key(it) } else { it }),
                Some((task, None)),
            ))
        };
        self.store(caller, (&log.bytes, &log.artifact), decide).await?;
        loop {
            if let (new, Some((task, earlier))) = self.write_unsynced(caller, decide).await? {
                return Ok((new.or(earlier), task));
            }
        }
    }

    /// Starts a separate task for one crash, which may come with a reproducer and a configuration.
    pub async fn analyse(&self, caller: &Caller, mut input: NewAnalysis) -> Result<TaskId> {
        let log = std::mem::take(&mut input.log).into_bytes();
        self.analyse_file(caller, input, log).await
    }

    /// Like [`Self::analyse`], for a log that may be packed or in another encoding.
    pub async fn analyse_file(
        &self,
        caller: &Caller,
        input: NewAnalysis,
        log: Vec<u8>,
    ) -> Result<TaskId> {
        let NewAnalysis {
            log: _,
            reproducer,
            config,
            repo,
            commit,
            upstream,
            arch,
            compiler,
            detector,
            targets,
        } = input;
        let needs_operator = reproducer.is_some() || config.is_some();
        self.with_access(caller, |access| {
            access.may_write().and(if needs_operator { access.may_operate() } else { Ok(()) })
        })?;
        let upload = self.read_upload(caller, log).await?;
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
            self.analysis_request(&upload, CrashOrigin { repo, commit }, upstream).await?,
            self.follower.log().artifacts(),
        );
        (request.options.arch, request.options.compiler) = (arch, compiler);
        self.collect_others(caller, &request, &upload).await?;
        (request.options.detector, request.options.targets) = (detector, targets);
        self.store(caller, (&upload.main.bytes, &upload.main.artifact), |access| {
            access.open_task(request.clone())
        })
        .await?;
        if let (Goal::Analyse { reproducer, language, .. }, Some((given, text))) =
            (&mut request.goal, program)
        {
            (*reproducer, *language) = (Some(artifacts.put(&text).await?), given);
        }
        if let Some(config) = config {
            request.config = Some(artifacts.put(&config).await?);
        }
        self.write(caller, |access| access.open_task(request.clone())).await
    }

    /// Closes each collecting task that has had no new crash for a while, whichever server opened
    /// it.
    pub async fn close_idle_collecting_tasks(&self) -> abaci_log::Result<Infallible> {
        let mut seen = BTreeMap::<TaskId, (usize, Instant)>::new();
        loop {
            tokio::time::sleep(IDLE_BEFORE_CLOSE / 10).await;
            // Taking the write lock first lets the crashes that are waiting for it be counted.
            let _guard = self.write_lock.lock().await;
            let mut quiet = Vec::new();
            {
                let current = self.follower.read();
                let open = current
                    .state
                    .shared_state()
                    .tasks()
                    .filter(|it| it.collects_crashes && it.ending.is_none());
                let before = std::mem::take(&mut seen);
                for task in open {
                    let same = before.get(&task.id).filter(|it| it.0 == task.crashes.len());
                    let (count, since) =
                        same.copied().unwrap_or((task.crashes.len(), Instant::now()));
                    seen.insert(task.id, (count, since));
                    // A task that is still being planned stays open. So if a fetch hangs, further
                    // crashes join this task instead of starting new ones.
                    if since.elapsed() >= IDLE_BEFORE_CLOSE && !task.awaits_plan() {
                        let draft =
                            EventDraft::new(&current, Subject::task(task.id), Event::TaskClosed {});
                        quiet.push(
                            draft.for_task(&task.owner, task.id).caused_by(Some(task.requested)),
                        );
                    }
                }
            }
            for draft in quiet {
                self.follower.write(draft).await?;
            }
        }
    }
}
