//! Tells a task how many sites build for it, which is how many revisions a search tests at once.
//!
//! A worker that is killed never says that it has left. That only costs builds that would not
//! otherwise have been started so early.

use abaci_events::{Event, Origin, Sealed, Source, Subject, TaskId};
use abaci_rules::RULES_VERSION;

use crate::context::ActorContext;

pub(crate) async fn announce(
    context: &ActorContext,
    actor: Source,
    task: TaskId,
    is_here: bool,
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
    let was_here =
        last.as_ref().is_some_and(|it| matches!(it.event, Some(Event::WorkerJoined { .. })));
    if has_ended || was_here == is_here {
        return Ok(());
    }
    let event = match is_here {
        true => Event::WorkerJoined { site, worker: context.identity.name.clone() },
        false => Event::WorkerLeft { site },
    };
    let (owner, cause) = (latest.envelope.owner, Some(latest.envelope.id));
    let origin =
        Origin { source: actor, task, owner, cause, basis: None, rules_version: RULES_VERSION };
    let head = last.map(|it| it.head());
    context.log.append(&Sealed::new(origin, subject, head.as_ref(), &event)).await.map(drop)
}
