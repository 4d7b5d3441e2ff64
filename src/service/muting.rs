//! Muting a known bug.

use abaci_events::{Event, Subject, Thing, say};
use abaci_team::Right;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Kind, Refusal, RefusalKind, Result, Service, redacted};

/// In characters.
const LONGEST_REASON: usize = 2000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MuteWanted {
    pub reason: Option<String>,
}

impl Service {
    /// With nothing wanted, the bug is no longer muted.
    pub async fn mute(
        &self,
        caller: &Caller,
        typed: &str,
        wanted: Option<MuteWanted>,
    ) -> Result<()> {
        let (user, locale) = (caller.user(), caller.locale);
        let said = wanted
            .as_ref()
            .and_then(|it| it.reason.as_deref())
            .map(str::trim)
            .filter(|it| !it.is_empty());
        if said.is_some_and(|it| it.chars().count() > LONGEST_REASON) {
            let cause = say!(
                locale,
                "the reason is longer than {LONGEST_REASON} characters",
                "理由超过 {LONGEST_REASON} 个字符"
            );
            return Err(Refusal::new(
                RefusalKind::TooLarge,
                cause,
                locale.pick("shorten it", "请缩短"),
            ));
        }
        let reason = wanted.as_ref().map(|_| {
            said.map_or(format!("{user} says so"), |said| format!("{user}: {}", redacted(said)))
        });
        self.act(caller, |sight| {
            let thing @ Thing::Bug(bug) = sight.find(typed, Kind::Bug, Right::Control)? else {
                return Err(Refusal::unknown(locale));
            };
            let is_changed = sight.live.state.registry().muted(bug) != reason.as_deref();
            let event = reason
                .clone()
                .map_or(Event::BugUnmuted { bug }, |reason| Event::BugMuted { bug, reason });
            Ok((sight.draft_on(thing, Subject::bug(bug), event).filter(|_| is_changed), ()))
        })
        .await
    }
}
