//! Exporting and checking the whole log, and explaining its results, for auditors and operators.

use abaci_events::{Digest, TaskOrBug};
use abaci_messages::message;
use abaci_replay::history::{Question, Why};
use abaci_team::Right;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Access, Caller, IdKind, Refusal, RefusalKind, Reservation, Result, Service};
use crate::history::{self, AuditReport, HistoryFile};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditOptions {
    /// A digest that an earlier audit or export gave. The history must begin with that one.
    pub expect: Option<String>,
}

/// A copy of the log on the server's disk, which is deleted when this value is dropped.
pub struct Exported {
    pub file: HistoryFile,
    _reservation: Reservation,
}

impl Access<'_> {
    pub fn may_audit(&self) -> Result<()> {
        self.view.sees_all().then_some(()).ok_or_else(|| {
            let cure = message!(audit_for_auditors_cure);
            Refusal::new(RefusalKind::Forbidden, message!(audit_for_auditors), cure)
        })
    }

    fn question(&self, typed_id: &str) -> Result<Question> {
        if let Some(sequence) =
            self.find_event(typed_id).filter(|_| typed_id.parse::<u64>().is_ok())
        {
            return Ok(Question::Event(sequence));
        }
        match self.find(typed_id, IdKind::Either, Right::Read) {
            Ok(TaskOrBug::Task(task)) => Ok(Question::Task(task)),
            Ok(TaskOrBug::Bug(bug)) => {
                let family = self.current.state.registry().family(bug);
                Ok(Question::Bug(family.iter().map(|it| it.id).collect()))
            }
            Err(refusal) => self.find_event(typed_id).map(Question::Event).ok_or(refusal),
        }
    }
}

/// A failure to read or copy the log is the server's, and not the request's.
fn unavailable(error: crate::error::Error) -> Refusal {
    Refusal { kind: RefusalKind::Unavailable, ..error.into() }
}

impl Service {
    pub async fn export(&self, caller: &Caller) -> Result<Exported> {
        self.with_access(caller, |access| access.may_audit())?;
        let _reservation = self.exports.reserve(caller, 1).await?;
        let file = HistoryFile::of_log(self.follower.log()).await.map_err(unavailable)?;
        Ok(Exported { file, _reservation })
    }

    /// Any artifact, as it is stored. It is not checked against its digest, since an audit does that.
    pub async fn stored_artifact(&self, caller: &Caller, digest: &str) -> Result<Bytes> {
        self.with_access(caller, |access| access.may_audit())?;
        let (digest, store): (Digest, _) =
            (digest.parse().map_err(|_| Refusal::unknown_id())?, self.follower.log().artifacts());
        let artifact = store.find(digest).await?.ok_or_else(Refusal::unknown_id)?;
        let read = async { store.get_unchecked(&artifact).await?.ok_or_else(Refusal::unknown_id) };
        self.within_download_budget(caller, artifact.size, read).await
    }

    pub async fn audit(&self, caller: &Caller, options: AuditOptions) -> Result<AuditReport> {
        self.with_access(caller, |access| access.may_audit())?;
        let expected = options.expect.as_deref().map(history::parse_digest).transpose();
        let expected = expected.map_err(|_| {
            let cure = message!(audit_bad_digest_cure);
            Refusal::new(RefusalKind::Malformed, message!(audit_bad_digest), cure)
        })?;
        let exported = self.export(caller).await?;
        let check = move || {
            let audit = abaci_replay::history::audit(|| exported.file.open(), expected.as_ref());
            (audit.map_err(exported.file.unreadable()), exported)
        };
        let (events, _exported) = tokio::task::spawn_blocking(check).await?;
        let events = events.map_err(unavailable)?;
        history::audit(events, self.follower.log(), options.expect.is_some())
            .await
            .map_err(unavailable)
    }

    /// The causes of a bug's results, of a task or of an event. It names a model's transcripts, and
    /// does not hold them.
    pub async fn why(&self, caller: &Caller, typed_id: &str) -> Result<Why> {
        let question = self.with_access(caller, |access| {
            access.may_audit().and_then(|()| access.question(typed_id.trim()))
        })?;
        let exported = self.export(caller).await?;
        let search = move || (history::why(&exported.file, &question), exported);
        tokio::task::spawn_blocking(search).await?.0.map_err(unavailable)
    }
}
