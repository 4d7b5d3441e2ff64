//! A command's connection to the log, and what commands do through it.

use abaci_events::{Artifact, BugId, Event, Origin, Sealed, Source, Subject, TaskId};
use abaci_log::{Appended, Log, PrivateServer};
use abaci_replay::{ArtifactFile, State};
use abaci_rules::RULES_VERSION;

use crate::{
    cli::home::{Directories, user},
    error::{Error, Result},
    output,
};

pub struct Connection {
    pub log: Log,
    pub directories: Directories,
    _server: Option<PrivateServer>,
}

impl Connection {
    pub fn new(log: Log, directories: Directories, server: Option<PrivateServer>) -> Self {
        Self { log, directories, _server: server }
    }

    pub fn undamaged(self) -> Result<Self> {
        self.log.check_undamaged()?;
        Ok(self)
    }

    /// Reads the current tasks and bugs from the log.
    pub async fn state(&self) -> Result<State> {
        Ok(abaci_actors::read_state(&self.log, output::skipped)
            .await?
            .with_results(self.directories.results.clone()))
    }

    pub async fn put(&self, bytes: Option<Vec<u8>>) -> Result<Option<Artifact>> {
        let Some(bytes) = bytes else { return Ok(None) };
        self.put_one(&bytes).await.map(Some)
    }

    pub async fn put_one(&self, bytes: &[u8]) -> Result<Artifact> {
        self.log
            .artifacts()
            .put(bytes)
            .await
            .map_err(|error| Error::from(error).in_stage("start-up"))
    }

    /// Writes each file that is not there, so that every path that is printed can be opened.
    pub async fn save(&self, files: impl Iterator<Item = &ArtifactFile>) -> Result<()> {
        let (artifacts, mut missing) = (self.log.artifacts(), 0);
        for file in files.filter(|file| !file.path.exists()) {
            match artifacts.has(&file.artifact).await? {
                true => {
                    self.directories.create()?;
                    artifacts.save(&file.artifact, &file.path).await?
                }
                false => missing += 1,
            }
        }
        if missing > 0 {
            let files = crate::render::count(missing, "file");
            output::note(&format!(
                "warning: the store lacks {files}; `abaci import --artifacts` puts them back"
            ));
        }
        Ok(())
    }

    /// Appends and syncs an event of the user's on a task. Returns false, and writes nothing, if
    /// `state` was out of date.
    pub async fn append(&self, state: &State, task: TaskId, event: &Event) -> Result<bool> {
        self.append_on(state, task, Subject::task(task), event).await
    }

    /// Like `append`, for a bug. The event is recorded under the task that opened the bug.
    pub async fn append_to_bug(&self, state: &State, bug: BugId, event: &Event) -> Result<bool> {
        let Some(entry) = state.registry().entry(bug) else { return Ok(false) };
        self.append_on(state, entry.task, Subject::bug(bug), event).await
    }

    async fn append_on(
        &self,
        state: &State,
        task: TaskId,
        subject: Subject,
        event: &Event,
    ) -> Result<bool> {
        let owner = state.shared_state().task(task).map_or_else(user, |task| task.owner.clone());
        let (source, rules_version) = (Source::Cli, RULES_VERSION);
        let origin = Origin { source, task, owner, cause: None, basis: None, rules_version };
        let sealed =
            Sealed::new(origin, subject.clone(), state.shared_state().head(&subject), event);
        let appended = self.log.append(&sealed).await?;
        self.log.sync().await?;
        Ok(appended != Appended::Conflict)
    }
}
