//! Tests the actor loop on a real nats-server, with the intent actor's rules and a scripted job.

use std::{
    path::Path,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use abaci_actors_runtime::{Effect, JobRunner, Supervisor, WorkerIdentity};
use abaci_events::{
    Event, Goal, Origin, Plan, Record, Request, Sealed, SiteId, Source, Subject, TaskId, UserId,
    job::{Planned, Work},
};
use abaci_log::{Log, PrivateServer};
use abaci_rules::{TaskState, intent::Intent};
use futures::{StreamExt, TryStreamExt};

/// How many jobs found that their writes are rejected.
static FENCED: AtomicU32 = AtomicU32::new(0);

/// A runner whose name says what its job does: `plan`, `panic`, or `hang` or `write` until it is
/// stopped.
#[derive(Clone)]
struct Scripted(&'static str);

impl JobRunner for Scripted {
    type Rules = Intent;

    fn prepare(&self, _: &Intent, _: &TaskState, _: Work) -> Option<Effect> {
        let name = self.0;
        Some(Box::new(move |job| {
            if name == "plan" {
                let plan = Plan { duration_secs: Some(1), ..Plan::default() };
                return Ok(Planned { plan, question: None }.into());
            }
            loop {
                assert_ne!(name, "panic");
                job.cancel.check().inspect_err(|_| {
                    _ = FENCED.fetch_add(u32::from(name == "write"), Ordering::Relaxed)
                })?;
                std::thread::sleep(Duration::from_millis(50));
                if name == "write" {
                    let written = job.publish(&Event::FuzzProgressed {
                        stats: Default::default(),
                        engine: Default::default(),
                    });
                    written.inspect_err(|_| _ = FENCED.fetch_add(1, Ordering::Relaxed))?;
                }
            }
        }))
    }
}

struct Fixture {
    log: Log,
    task: TaskId,
    _server: PrivateServer,
}

impl Fixture {
    async fn open(home: &Path, task: TaskId) -> Self {
        let program = abaci_process::tools::NATS.locate().unwrap();
        let server = PrivateServer::join(&home.join("nats"), &program).await.unwrap();
        let log = Log::open(server.server(), home.join("cache")).await.unwrap();
        Self { log, task, _server: server }
    }

    async fn with_task(home: &Path) -> Self {
        let fixture = Self::open(home, TaskId::generate()).await;
        let goal = Goal::Fuzz { sentence: "test".into(), duration_secs: None };
        let request = Request {
            goal,
            repo: None,
            revision: None,
            upstream: None,
            config: None,
            options: Default::default(),
        };
        fixture.append(Subject::task(fixture.task), &Event::TaskRequested { request }).await;
        fixture
    }

    async fn append(&self, subject: Subject, event: &Event) {
        let (source, task, owner) = (Source::Cli, self.task, UserId("user".into()));
        let origin = Origin {
            source,
            task,
            owner,
            cause: None,
            basis: None,
            rules_version: abaci_rules::RULES_VERSION,
        };
        loop {
            let head = self.log.last(&subject).await.unwrap().map(|last| last.head());
            let sealed = Sealed::new(origin.clone(), subject.clone(), head.as_ref(), event);
            if self.log.append(&sealed).await.unwrap() != abaci_log::Appended::Conflict {
                return;
            }
        }
    }

    async fn supervisor(&self, name: &'static str) -> Supervisor {
        let identity = WorkerIdentity {
            name: name.into(),
            site: SiteId::derive(&[name]),
            settings: Default::default(),
        };
        let mut supervisor =
            Supervisor::new(self.log.clone(), identity, Some(self.task)).await.unwrap();
        supervisor.add(Scripted(name)).await.unwrap();
        supervisor.begin();
        supervisor
    }

    async fn until(&self, wanted: &str) -> Record {
        let mut entries = self.log.follow().await.unwrap();
        loop {
            let entry = tokio::time::timeout(Duration::from_secs(120), entries.next()).await;
            let record = entry.expect("the event never came").unwrap().unwrap().record().unwrap();
            if name(&record) == wanted {
                return record;
            }
        }
    }

    async fn names(&self) -> Vec<String> {
        let entries = self.log.read().await.unwrap();
        entries.map_ok(|entry| name(&entry.record().unwrap())).try_collect().await.unwrap()
    }
}

fn name(record: &Record) -> String {
    serde_json::json!(record.event)["type"].as_str().unwrap().replace("abaci.", "")
}

#[actix::test]
async fn a_job_that_was_stopped_is_done_once_after_the_server_and_the_actor_restart() {
    let home = tempfile::tempdir().unwrap();
    let fixture = Fixture::with_task(home.path()).await;
    let (task, supervisor) = (fixture.task, fixture.supervisor("hang").await);
    fixture.until("job.started").await;
    supervisor.stop().await;
    drop(fixture);

    let fixture = Fixture::open(home.path(), task).await;
    let supervisor = fixture.supervisor("plan").await;
    fixture.until("task.planned").await;
    supervisor.stop().await;
    let expected = "task.requested job.requested job.started job.released job.started job.finished task.planned";
    assert_eq!(fixture.names().await.join(" "), expected);
}

#[actix::test]
async fn competing_actors_record_each_decision_and_outcome_once() {
    let home = tempfile::tempdir().unwrap();
    let fixture = Fixture::with_task(home.path()).await;
    let supervisors =
        futures::future::join_all(["plan"; 4].map(|name| fixture.supervisor(name))).await;
    fixture.until("task.planned").await;
    futures::future::join_all(supervisors.into_iter().map(Supervisor::stop)).await;
    let expected = "task.requested job.requested job.started job.finished task.planned";
    assert_eq!(fixture.names().await.join(" "), expected);
}

#[actix::test]
async fn a_worker_whose_job_was_taken_over_writes_no_more() {
    let home = tempfile::tempdir().unwrap();
    let fixture = Fixture::with_task(home.path()).await;
    let supervisor = fixture.supervisor("write").await;
    let started = fixture.until("job.started").await;
    fixture.append(started.envelope.subject, &started.event.unwrap()).await;
    while FENCED.load(Ordering::Relaxed) == 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    supervisor.stop().await;
    assert_eq!(fixture.names().await.last().unwrap(), "job.started");
}

#[actix::test]
async fn a_job_that_panics_fails_its_task() {
    let home = tempfile::tempdir().unwrap();
    let fixture = Fixture::with_task(home.path()).await;
    let supervisor = fixture.supervisor("panic").await;
    let Some(Event::TaskFailed { failure }) = fixture.until("task.failed").await.event else {
        panic!()
    };
    supervisor.stop().await;
    assert_eq!(failure.to_string(), "the plan stage failed: the job panicked");
}

#[actix::test]
async fn cancelling_a_task_stops_its_job() {
    let home = tempfile::tempdir().unwrap();
    let fixture = Fixture::with_task(home.path()).await;
    let supervisor = fixture.supervisor("hang").await;
    fixture.until("job.started").await;
    fixture.append(Subject::task(fixture.task), &Event::TaskCancelled {}).await;
    fixture.until("job.abandoned").await;
    supervisor.stop().await;
    assert_eq!(fixture.names().await[3..], ["task.cancelled", "job.abandoned"]);
}
