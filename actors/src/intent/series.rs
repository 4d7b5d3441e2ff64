//! Turns the series that a request gives into commits on a base.

use abaci_events::{Artifact, PinnedRevision, Series, SeriesSource};
use abaci_git::{ChangeError, Hash, MailedSeries, Store};
use abaci_messages::{Text, message};
use abaci_runtime::{Error, Result};

use super::revisions::{pin, pin_relative};
use crate::common::{convert, job::Job};

/// A thread has replies and earlier versions beside its patches.
const MAX_MAILS: usize = 1000;

/// Returns the series and its tip. `revision` is the branch that is tested, and `is_chosen` says
/// whether the user has named it.
pub(super) fn resolve(
    job: &Job,
    source: &SeriesSource,
    repo: &str,
    (revision, is_chosen): (Option<&str>, bool),
) -> Result<(Series, PinnedRevision)> {
    let store = job.store()?;
    let (base, tip, pack) = match source {
        SeriesSource::Commits { base } => {
            let tip = pin(job, repo, revision)?;
            let base = pin_relative(job, &tip, base)?;
            (convert::hash(&base.commit)?, convert::hash(&tip.commit)?, None)
        }
        SeriesSource::Mailbox { mails: text } | SeriesSource::Uncommitted { diff: text } => {
            let mailed = read(job, &store, text)?;
            // A series from a mailing list names a commit that a downstream tree may well lack.
            let stated = mailed.base.filter(|_| !is_chosen).map(|it| it.to_string());
            let base = match stated.and_then(|it| pin(job, repo, Some(&it)).ok()) {
                Some(stated) => stated,
                None => pin(job, repo, revision)?,
            };
            let base = convert::hash(&base.commit)?;
            let tip = apply(&store, &mailed, base)?;
            (base, tip, Some(job.put(store.pack(base, tip)?)?))
        }
    };
    let (base, patches) = store.commits_since(base, tip, Series::MAX_PATCHES)?;
    let series = Series {
        base: convert::commit(&store, base)?,
        patches: patches
            .into_iter()
            .map(|it| convert::commit(&store, it))
            .collect::<Result<_>>()?,
        pack,
        is_untrusted: matches!(source, SeriesSource::Mailbox { .. }),
    };
    // The tip is no branch's, so the bugs of the series must not count as those of a branch.
    let commit = convert::commit_id(tip)?;
    Ok((series, PinnedRevision { repo: repo.into(), revision: commit.to_string(), commit }))
}

fn read(job: &Job, store: &Store, text: &Artifact) -> Result<MailedSeries> {
    let mailed = store.read_mails(&job.get(text)?, MAX_MAILS)?.and_then(MailedSeries::of);
    mailed.map_err(|ChangeError(reason)| {
        Error::new(message!(series_bad_mailbox, reason), message!(series_bad_mailbox_cure))
    })
}

fn apply(store: &Store, mailed: &MailedSeries, base: Hash) -> Result<Hash> {
    let (patches, onto) = (&mailed.patches, convert::commit(store, base)?);
    store.apply_mails(patches, "Changes that are not committed", base)?.map_err(|(at, reason)| {
        let subject = Text::verbatim(patches[at].subject.as_deref().unwrap_or_default());
        let patch = message!(series_patch, number = at + 1, of = patches.len(), subject);
        let cause = message!(series_does_not_apply, patch, onto, reason);
        Error::new(cause, message!(series_does_not_apply_cure))
    })
}
