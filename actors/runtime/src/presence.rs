//! Announces build sites to a task. Their number decides how many commits a bisection builds at
//! once.
//!
//! A worker that is killed never announces that it has left. The only cost is that some builds are
//! requested earlier than they would have been.

use abaci_events::{Event, Origin, Sealed, Source, Subject, TaskId};
use abaci_rules::RULES_VERSION;

use crate::context::ActorContext;

pub(crate) async fn announce(
    context: &ActorContext,
    actor: Source,
    task: TaskId,
    is_present: bool,
) -> abaci_log::Result<()> {
    let site = context.identity.site;
    let subject = Subject::worker(task, site);
    let (Some(latest), last) =
        (context.log.last(&Subject::task(task)).await?, context.log.last(&subject).await?)
    else {
        return Ok(());
    };
    let has_ended = matches!(
        latest.event,
        Some(Event::TaskFinished {} | Event::TaskFailed { .. } | Event::TaskCancelled {})
    );
    let was_present =
        last.as_ref().is_some_and(|it| matches!(it.event, Some(Event::WorkerJoined { .. })));
    if has_ended || was_present == is_present {
        return Ok(());
    }
    let event = match is_present {
        true => Event::WorkerJoined { site, worker: context.identity.name.clone() },
        false => Event::WorkerLeft { site },
    };
    let (owner, cause) = (latest.envelope.owner, Some(latest.envelope.id));
    let origin =
        Origin { source: actor, task, owner, cause, basis: None, rules_version: RULES_VERSION };
    let head = last.map(|it| it.head());
    context.log.append(&Sealed::new(origin, subject, head.as_ref(), &event)).await.map(drop)
}
