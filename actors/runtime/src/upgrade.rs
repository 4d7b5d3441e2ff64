//! Records in the log that a release with newer rules has taken it over.

use abaci_events::{Event, Origin, Sealed, Sequence, Source, Subject, TaskId, UserId};
use abaci_log::{Log, Result};
use abaci_rules::RULES_VERSION;

/// Call this before any actor decides. It writes nothing if the log already uses this release's
/// rules.
pub(crate) async fn record_upgrade(log: &Log) -> Result<()> {
    let last_upgrade = log.last(&Subject::upgrades()).await?;
    let head = last_upgrade.as_ref().map(|upgrade| upgrade.head());
    let earlier = match last_upgrade {
        None if log.end().await? == Sequence(0) => None,
        None => log.entry(Sequence(1)).await?.record().ok(),
        upgrade => upgrade,
    };
    let Some(earlier) = earlier.map(|it| it.envelope).filter(|it| it.rules_version < RULES_VERSION)
    else {
        return Ok(());
    };
    let (source, task, owner) = (Source::Intent, TaskId::NONE, UserId(String::new()));
    let origin =
        Origin { source, task, owner, cause: None, basis: None, rules_version: RULES_VERSION };
    let event = Event::LogUpgraded { from_rules: earlier.rules_version, to_rules: RULES_VERSION };
    // A conflict means that another process has recorded the upgrade.
    log.append(&Sealed::new(origin, Subject::upgrades(), head.as_ref(), &event)).await.map(drop)
}
