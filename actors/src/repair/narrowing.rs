//! Chooses the next set of hunks to test inside a big commit.

use abaci_events::{
    Artifact, ChangedPlace, PartFound, PatchKind,
    job::{ChoosePart, PartChosen},
};
use abaci_git::Change;
use abaci_narrow::{Leads, Narrowing, Outcome, Place, Step};
use abaci_runtime::Result;

use crate::common::job::Job;

/// This limit keeps the result small enough for an event and a card.
const MAX_PLACES: usize = 12;

pub(super) fn choose(job: &Job, work: &ChoosePart) -> Result<PartChosen> {
    let ((_, onto), (store, of)) =
        (job.fetch_pinned(&work.onto)?, job.fetch(&work.repo, &work.of)?);
    if !store.has_hunks(of, work.min_hunks as usize)? {
        return Ok(PartChosen::SmallCommit);
    }
    let text = |artifact| job.get(artifact).map(|it| String::from_utf8_lossy(&it).into_owned());
    let mut outcomes = Vec::new();
    for tried in &work.tried {
        let outcome = match &tried.failed_build {
            Some(log) => Outcome::DoesNotBuild(text(log)?),
            None if tried.is_clean => Outcome::Clean,
            None => Outcome::NotClean,
        };
        outcomes.push((&tried.mail, outcome));
    }
    let outcome_of = |mail: &[u8]| {
        let mail = Artifact::of(mail);
        outcomes.iter().find(|it| *it.0 == mail).map(|it| it.1.clone())
    };
    let leads = Leads {
        title: &work.title,
        functions: &work.leads.functions,
        files: &work.leads.files,
        paths: &work.paths,
        compiled: &work.leads.sources.as_ref().map(text).transpose()?.unwrap_or_default(),
    };
    let change = match work.kind {
        PatchKind::Revert => Change::Revert(of, &work.title),
        _ => Change::Backport(of),
    };
    let narrowing = Narrowing::new(&store, change, onto, &leads)?;
    let found = match narrowing.step(outcome_of, work.may_build)? {
        Step::Try(mail) => return Ok(PartChosen::Try { mail: job.put(mail)? }),
        Step::NotFound => None,
        Step::Found { mail, hunks, places } => {
            let place = |Place { file, definition }| ChangedPlace { file, definition };
            let places = places.into_iter().take(MAX_PLACES).map(place).collect();
            Some(PartFound { mail: job.put(mail)?, hunks: hunks as u32, places })
        }
    };
    Ok(PartChosen::End { hunks: narrowing.hunks() as u32, found })
}
