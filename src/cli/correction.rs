//! The code that `merge`, `split` and `fixed` share.

use abaci_events::{BugId, DecidedBy, Event, Judgement, Likeness};
use abaci_messages::{Text, message};
use abaci_replay::State;
use abaci_rules::Entry;

use crate::{
    cli::home::{self, Home},
    error::{Error, Result},
    render,
};

const MAX_REASON_CHARS: usize = 2000;

#[derive(clap::Args)]
pub struct Why {
    /// The reason, which is recorded in the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Why {
    pub fn judgement(&self, verdict: Likeness) -> Result<Judgement> {
        let (user, said) =
            (home::user().0, self.reason.as_deref().map(str::trim).filter(|it| !it.is_empty()));
        if said.is_some_and(|it| it.chars().count() > MAX_REASON_CHARS) {
            return Err(Error::usage(
                format!("the reason is longer than {MAX_REASON_CHARS} characters"),
                "shorten it",
            ));
        }
        let reason = said.map_or(message!(cli_person_says_so, user), |said| {
            Text::Verbatim(format!("{user}: {said}"))
        });
        Ok(Judgement { verdict, reason, decided_by: DecidedBy::Person })
    }
}

/// Finds the bug with this id or prefix, even if it is merged into another.
pub fn pick<'a>(typed: &str, state: &'a State) -> Result<&'a Entry> {
    home::pick(typed, "bug", state.registry().entries().map(|entry| (entry.id.to_string(), entry)))
}

/// The event to append and the bug to show afterwards. There is no event if the bug is already as
/// the user asked.
pub struct Change {
    pub event: Option<(BugId, Event)>,
    pub shown: BugId,
}

/// Appends the change, deciding it again if an actor wrote to the bug meanwhile.
pub async fn change(home: &Home, decide: impl Fn(&State) -> Result<Change>) -> Result<()> {
    let connection = home.connect().await?;
    let shown = loop {
        let state = connection.state().await?;
        match decide(&state)? {
            Change { event: Some((bug, event)), .. }
                if !connection.append_to_bug(&state, bug, &event).await? => {}
            Change { shown, .. } => break shown,
        }
    };
    let lost = || Error::failed(format!("bug {shown} has no crashes"), "see `abaci bugs`");
    let bug = connection.state().await?.bug(shown).ok_or_else(lost)?;
    connection.save(bug.files()).await?;
    home.format.print(&bug, || render::bug(&bug))
}
