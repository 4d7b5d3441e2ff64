//! `abaci merge`

use abaci_events::{Event, Likeness};

use crate::{
    cli::{
        correction::{self, Change, Why},
        home::Home,
    },
    error::{Error, Result},
};

#[derive(clap::Args)]
pub struct Merge {
    /// The duplicate
    bug: String,
    /// The bug that stays
    into: String,
    #[command(flatten)]
    why: Why,
}

impl Merge {
    pub async fn run(self, home: &Home) -> Result<()> {
        let judgement = self.why.judgement(Likeness::Same)?;
        correction::change(home, |state| {
            let (own, other) =
                (correction::pick(&self.bug, state)?, correction::pick(&self.into, state)?);
            if own.id == other.id {
                return Err(Error::failed(
                    "a bug cannot be merged into itself",
                    "name two bugs from `abaci bugs`",
                ));
            } else if own.scope.0 != other.scope.0 {
                return Err(Error::failed(
                    "the two bugs have different owners",
                    "merge only the bugs of one owner",
                ));
            }
            let [bug, into] = [own, other].map(|entry| state.registry().root(entry.id));
            let event = (bug != into)
                .then(|| (bug, Event::BugMerged { bug, into, judgement: judgement.clone() }));
            Ok(Change { event, shown: into })
        })
        .await
    }
}
