//! Muting a known bug.

use abaci_events::{Event, Subject, TaskOrBug};
use abaci_messages::message;
use abaci_team::Right;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, IdKind, Refusal, RefusalKind, Result, Service, redacted};

/// The length limit of the reason, in characters.
const MAX_REASON_LEN: usize = 2000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MuteOptions {
    pub reason: Option<String>,
}

impl Service {
    /// Mutes a bug, or unmutes it if `options` is `None`.
    pub async fn mute(
        &self,
        caller: &Caller,
        typed_id: &str,
        options: Option<MuteOptions>,
    ) -> Result<TaskOrBug> {
        let user = caller.user();
        let given = options
            .as_ref()
            .and_then(|it| it.reason.as_deref())
            .map(str::trim)
            .filter(|it| !it.is_empty());
        if given.is_some_and(|it| it.chars().count() > MAX_REASON_LEN) {
            let cause = message!(refusal_reason_too_long, limit = MAX_REASON_LEN);
            return Err(Refusal::new(
                RefusalKind::TooLarge,
                cause,
                message!(refusal_reason_too_long_cure),
            ));
        }
        let reason = options.as_ref().map(|_| match given {
            Some(given) => message!(show_labelled, label = user, value = redacted(given)),
            None => message!(cli_person_says_so, user),
        });
        self.write(caller, |access| {
            let item @ TaskOrBug::Bug(bug) = access.find(typed_id, IdKind::Bug, Right::Control)?
            else {
                return Err(Refusal::unknown_id());
            };
            let is_changed = access.current.state.registry().muted(bug) != reason.as_ref();
            let event = reason
                .clone()
                .map_or(Event::BugUnmuted { bug }, |reason| Event::BugMuted { bug, reason });
            Ok((access.draft_on(item, Subject::bug(bug), event).filter(|_| is_changed), item))
        })
        .await
    }
}
