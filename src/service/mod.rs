//! What people can ask of a running ABACI. Chat, the API and the pages only translate to these calls,
//! and each call takes its rights from a [`View`].

mod accounts;
mod approval;
mod budget;
mod history;
mod idempotency;
mod intake;
mod listing;
mod muting;
mod refusal;
mod secrets;
mod sharing;
mod subscriptions;
mod tasks;

use std::path::PathBuf;

use abaci_actors::{Draft, Mirror, StorageSettings};
use abaci_clients::TargetSettings;
use abaci_events::{
    Artifact, Channel, Door, Event, EventId, IdempotencyKey, Person, Subject, Thing, UserId,
};
use abaci_messages::Locale;
use abaci_rules::intent::sentence::NamedTree;
use abaci_team::{Live, Right, View, Viewer};
use bytes::Bytes;

pub use accounts::{Issued, Removed, Revoked, TokenWanted};
pub use approval::{Approval, ApprovalWanted, Approving};
pub use budget::{Budget, Share};
pub use history::{EventQuery, Happening};
pub use intake::{AnalysisWanted, CrashTaken, LARGEST_CRASH, Whence};
pub use listing::{BugQuery, Page, Paging};
pub use muting::MuteWanted;
pub use refusal::{Refusal, RefusalKind, Result};
pub use secrets::redacted;
pub use sharing::LONGEST_COMMENT;
pub use subscriptions::SubscriptionWanted;
pub use tasks::TaskWanted;

pub struct Service {
    pub mirror: Mirror,
    /// The only repositories that a caller may name.
    pub trees: Vec<NamedTree>,
    pub targets: Vec<TargetSettings>,
    storage: StorageSettings,
    /// The bytes of logs that are being unpacked and stored, and of files that are being sent.
    unpacking: Budget,
    downloads: Budget,
    /// Writers take turns, so that a burst does not come down to retries, nor slip past a limit.
    pen: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub struct Caller {
    pub person: Person,
    pub viewer: Viewer,
    pub locale: Locale,
    /// The chat, and the event of the message in it, if that is where they ask.
    pub chat: Option<(Channel, EventId)>,
    /// What the addresses of files start with.
    pub files: PathBuf,
    /// Of the request, if it has one.
    pub idempotency_key: Option<IdempotencyKey>,
}

/// Which things an id may name.
#[derive(Clone, Copy)]
pub enum Kind {
    Task,
    Bug,
    Either,
}

impl Caller {
    pub fn new(user: UserId, door: Door, locale: Locale) -> Self {
        let viewer = Viewer::user(user.clone());
        Self {
            person: Person::new(user, door),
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

/// The path on the server of the files of tasks and bugs.
pub const FILES: &str = "/api/v1/files";

/// The log as one caller has it, at one moment.
pub struct Sight<'a> {
    live: &'a Live,
    pub view: View<'a>,
    pub caller: &'a Caller,
}

/// What a call comes to: at most one event, and its answer.
type Step<T> = (Option<Draft>, T);

impl Service {
    pub fn new(
        mirror: Mirror,
        trees: Vec<NamedTree>,
        targets: Vec<TargetSettings>,
        storage: StorageSettings,
    ) -> Self {
        let unpacking = Budget::new(4 * LARGEST_CRASH, 2 * LARGEST_CRASH);
        let downloads = Budget::new(256 << 20, 64 << 20);
        Self { mirror, trees, targets, storage, unpacking, downloads, pen: Default::default() }
    }

    /// The bytes count against the caller's share until they have been sent.
    pub async fn download(&self, caller: &Caller, artifact: &Artifact) -> Result<Bytes> {
        struct Download(Vec<u8>, #[expect(dead_code, reason = "it is only held")] Share);
        impl AsRef<[u8]> for Download {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let share = self.downloads.take(caller, artifact.size as usize).await?;
        Ok(Bytes::from_owner(Download(self.mirror.log().artifacts().get(artifact).await?, share)))
    }

    pub fn tree_names(&self) -> Vec<String> {
        self.trees.iter().filter_map(|it| it.names.first().cloned()).collect()
    }

    pub fn look<T>(&self, caller: &Caller, read: impl FnOnce(&Sight<'_>) -> T) -> T {
        let live = self.mirror.read();
        let view = View::new(&live.state, &caller.viewer).with_files_at(&caller.files);
        read(&Sight { live: &live, view, caller })
    }

    /// What the answer rests on is synced when this returns, also if someone else wrote it.
    async fn write<T>(
        &self,
        caller: &Caller,
        decide: impl Fn(&Sight<'_>) -> Result<Step<T>>,
    ) -> Result<(Option<EventId>, T)> {
        let written = self.write_unsynced(caller, decide).await?;
        self.mirror.log().sync().await?;
        Ok(written)
    }

    /// Decides again whenever someone else has written to the subject first.
    async fn write_unsynced<T>(
        &self,
        caller: &Caller,
        decide: impl Fn(&Sight<'_>) -> Result<Step<T>>,
    ) -> Result<(Option<EventId>, T)> {
        let _turn = self.pen.lock().await;
        loop {
            let (draft, answer) = self.look(caller, &decide)?;
            let Some(draft) = draft else { return Ok((None, answer)) };
            if let Some(id) = self.mirror.write(draft).await? {
                return Ok((Some(id), answer));
            }
        }
    }

    async fn act<T>(
        &self,
        caller: &Caller,
        decide: impl Fn(&Sight<'_>) -> Result<Step<T>>,
    ) -> Result<T> {
        self.write(caller, decide).await.map(|it| it.1)
    }
}

impl Sight<'_> {
    pub fn find(&self, typed: &str, kind: Kind, right: Right) -> Result<Thing> {
        let fits = |thing: &Thing| {
            !matches!((kind, thing), (Kind::Task, Thing::Bug(_)) | (Kind::Bug, Thing::Task(_)))
        };
        let found = self.view.find(typed, fits, right);
        found.map_err(|denial| Refusal::denied(denial, self.caller.locale))
    }

    fn may_write(&self) -> Result<()> {
        self.view.may_write().map_err(|denial| Refusal::denied(denial, self.caller.locale))
    }

    fn may_operate(&self) -> Result<()> {
        self.view.may_operate().map_err(|denial| Refusal::denied(denial, self.caller.locale))
    }

    fn draft(&self, subject: Subject, event: Event) -> Draft {
        Draft::new(self.live, subject, event)
            .by(self.caller.person.clone())
            .because(self.caller.cause())
    }

    /// An event that belongs with a task or a bug, whoever writes it.
    fn draft_on(&self, thing: Thing, subject: Subject, event: Event) -> Option<Draft> {
        let (owner, task) = self.view.origin(thing)?;
        Some(self.draft(subject, event).under(owner, task))
    }
}
