//! The operations that users can ask of a running ABACI. Chat, the API and the pages only translate
//! requests into these calls. Each call checks permissions through a [`View`].

mod accounts;
mod approval;
mod auditing;
mod budget;
mod coverage;
mod history;
mod idempotency;
mod intake;
mod listing;
mod muting;
mod refusal;
mod requests;
mod revisions;
mod search;
mod secrets;
mod sharing;
mod subscriptions;
mod tasks;
mod uploads;

use std::path::PathBuf;

use abaci_actors::{EventDraft, LogFollower, StorageSettings, WorkerWatch};
use abaci_clients::TargetSettings;
use abaci_events::{
    Artifact, Channel, Event, EventId, IdempotencyKey, Interface, Person, Subject, TaskOrBug,
    UserId,
};
use abaci_messages::{Locale, Text, message};
use abaci_rules::intent::sentence::NamedTree;
use abaci_team::{Right, ServerState, View, Viewer};
use bytes::Bytes;

use crate::settings::Settings;

pub use accounts::{NewToken, TokenIssued, TokenRevoked, UserRemoved};
pub use approval::{Approval, ApprovalOptions, PendingApproval};
pub use auditing::{AuditOptions, Exported};
pub use budget::{Budget, Reservation};
pub use coverage::{
    CoverageQuery, CoverageReport, CoveredLine, CoveredSource, least_reached_first,
};
pub use history::{EventFormat, EventQuery, Order, VisibleEvent, event_name};
pub use intake::{CrashAccepted, CrashOrigin, MAX_CRASH_BYTES, NewAnalysis};
pub use listing::{BugQuery, Page, Paging};
pub use muting::MuteOptions;
pub use refusal::{Refusal, RefusalKind, Result};
pub use requests::{Answer, NewTask};
pub use revisions::repair_request;
pub use secrets::redacted;
pub use sharing::{MAX_COMMENT_LEN, ShownInvitation};
pub use subscriptions::{NewSubscription, SubscriptionStatus};

pub struct Service {
    pub follower: LogFollower,
    pub workers: WorkerWatch,
    /// The only repositories that a caller may name.
    pub trees: Vec<NamedTree>,
    pub targets: Vec<TargetSettings>,
    storage: StorageSettings,
    series_senders: Vec<UserId>,
    /// Limits the memory of uploaded logs that are being unpacked and stored.
    unpacking: Budget,
    /// Limits the memory of files that are being downloaded.
    downloads: Budget,
    /// Limits how many copies of the whole log are on the disk at once.
    exports: Budget,
    /// Serializes writes, so that concurrent requests neither keep retrying after conflicts nor get
    /// past a limit together.
    write_lock: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub struct Caller {
    pub person: Person,
    pub viewer: Viewer,
    pub locale: Locale,
    /// For a request made in chat, the channel and the event that stores the message.
    pub chat: Option<(Channel, EventId)>,
    /// The prefix of the file URLs in responses.
    pub files: PathBuf,
    /// The request's idempotency key, if it has one.
    pub idempotency_key: Option<IdempotencyKey>,
}

/// Whether an id is expected to name a task, a bug or either.
#[derive(Clone, Copy)]
pub enum IdKind {
    Task,
    Bug,
    Either,
}

impl Caller {
    pub fn new(user: UserId, interface: Interface, locale: Locale) -> Self {
        let viewer = Viewer::user(user.clone());
        Self {
            person: Person::new(user, interface),
            viewer,
            locale,
            chat: None,
            files: FILES.into(),
            idempotency_key: None,
        }
    }

    pub fn user(&self) -> &UserId {
        &self.person.user
    }

    fn cause(&self) -> Option<EventId> {
        self.chat.as_ref().map(|it| it.1)
    }
}

/// The URL path under which the files of tasks and bugs are served.
pub const FILES: &str = "/api/v1/files";

/// One caller's access to the current state. It borrows the log follower's read lock.
pub struct Access<'a> {
    current: &'a ServerState,
    pub view: View<'a>,
    pub caller: &'a Caller,
}

/// The result of deciding a call: the event to write, if any, and the value to return.
type Decision<T> = (Option<EventDraft>, T);

impl Service {
    pub fn new(follower: LogFollower, settings: Settings) -> Self {
        let Settings { trees, targets, storage, server, .. } = settings;
        let unpacking = Budget::new(4 * MAX_CRASH_BYTES, 2 * MAX_CRASH_BYTES);
        let downloads = Budget::new(256 << 20, 64 << 20);
        Self {
            workers: WorkerWatch::start(follower.log().clone()),
            exports: Budget::new(2, 1),
            follower,
            trees,
            targets,
            storage,
            series_senders: server.series_senders,
            unpacking,
            downloads,
            write_lock: Default::default(),
        }
    }

    /// Reads an artifact. Its size counts against the caller's download budget until it is sent.
    pub async fn download(&self, caller: &Caller, artifact: &Artifact) -> Result<Bytes> {
        let read = async { Ok(self.follower.log().artifacts().get(artifact).await?) };
        self.within_download_budget(caller, artifact.size, read).await
    }

    async fn within_download_budget(
        &self,
        caller: &Caller,
        size: u64,
        read: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Bytes> {
        struct Download(
            Vec<u8>,
            #[expect(dead_code, reason = "the reservation is only held until drop")] Reservation,
        );
        impl AsRef<[u8]> for Download {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let reservation = self.downloads.reserve(caller, size as usize).await?;
        Ok(Bytes::from_owner(Download(read.await?, reservation)))
    }

    /// The names of the targets to which the user may subscribe.
    pub fn target_names(&self, user: &UserId) -> Vec<String> {
        self.targets.iter().filter(|it| it.allows(user)).map(|it| it.name.clone()).collect()
    }

    /// A sentence that this server takes.
    pub fn example_sentence(&self) -> Text {
        match self.tree_names().first() {
            Some(tree) => message!(page_sentence_example, tree),
            None => message!(page_sentence_example_without_tree),
        }
    }

    pub fn tree_names(&self) -> Vec<String> {
        self.trees.iter().filter_map(|it| it.names.first().cloned()).collect()
    }

    pub fn with_access<T>(&self, caller: &Caller, read: impl FnOnce(&Access<'_>) -> T) -> T {
        let (current, roster) = (self.follower.read(), self.workers.roster());
        let view = View::new(&current.state, &caller.viewer)
            .with_files_at(&caller.files)
            .with_roster(&roster);
        read(&Access { current: &current, view, caller })
    }

    /// Writes the event that `decide` gives, and then syncs the log. The sync happens even if there
    /// is no event, because the result may depend on an event that another writer has not synced.
    async fn write_with_id<T>(
        &self,
        caller: &Caller,
        decide: impl Fn(&Access<'_>) -> Result<Decision<T>>,
    ) -> Result<(Option<EventId>, T)> {
        let written = self.write_unsynced(caller, decide).await?;
        self.follower.log().sync().await?;
        Ok(written)
    }

    /// Calls `decide` again whenever another writer has appended to the subject first.
    async fn write_unsynced<T>(
        &self,
        caller: &Caller,
        decide: impl Fn(&Access<'_>) -> Result<Decision<T>>,
    ) -> Result<(Option<EventId>, T)> {
        let write = async {
            let _guard = self.write_lock.lock().await;
            loop {
                let (draft, answer) = self.with_access(caller, &decide)?;
                let Some(draft) = draft else { return Ok((None, answer)) };
                if let Some(id) = self.follower.write(draft).await? {
                    return Ok((Some(id), answer));
                }
            }
        };
        self.follower.log().unless_disk_fills(write).await
    }

    async fn write<T>(
        &self,
        caller: &Caller,
        decide: impl Fn(&Access<'_>) -> Result<Decision<T>>,
    ) -> Result<T> {
        self.write_with_id(caller, decide).await.map(|it| it.1)
    }
}

impl Access<'_> {
    pub fn find(&self, typed_id: &str, kind: IdKind, right: Right) -> Result<TaskOrBug> {
        let fits = |item: &TaskOrBug| {
            !matches!(
                (kind, item),
                (IdKind::Task, TaskOrBug::Bug(_)) | (IdKind::Bug, TaskOrBug::Task(_))
            )
        };
        self.view.find(typed_id, fits, right).map_err(Refusal::from)
    }

    fn may_write(&self) -> Result<()> {
        self.view.may_write().map_err(Refusal::from)
    }

    fn may_operate(&self) -> Result<()> {
        self.view.may_operate().map_err(Refusal::from)
    }

    fn draft(&self, subject: Subject, event: Event) -> EventDraft {
        EventDraft::new(self.current, subject, event)
            .by_person(self.caller.person.clone())
            .caused_by(self.caller.cause())
    }

    /// Drafts an event under the owner and the task that `item` comes from, whoever the caller is.
    fn draft_on(&self, item: TaskOrBug, subject: Subject, event: Event) -> Option<EventDraft> {
        let (owner, task) = self.view.origin(item)?;
        Some(self.draft(subject, event).for_task(owner, task))
    }
}
