//! `abaci split`

use std::collections::BTreeSet;

use abaci_events::{BugId, Event, Judgement, Likeness, VariantId};
use abaci_replay::State;
use abaci_rules::{CrashState, Entry};

use crate::{
    cli::{
        correction::{self, Change, Why},
        home::{self, Home},
    },
    error::{Error, Result},
};

#[derive(clap::Args)]
pub struct Split {
    /// The bug. If no crash is given, this undoes the bug's merge into another
    bug: String,
    /// Its crashes, as `abaci show` lists them. The other crashes of the same variant move too
    #[arg(value_name = "CRASH")]
    crashes: Vec<String>,
    #[command(flatten)]
    why: Why,
}

impl Split {
    pub async fn run(self, home: &Home) -> Result<()> {
        let judgement = self.why.judgement(Likeness::Different)?;
        correction::change(home, |state| self.decide(state, judgement.clone())).await
    }

    fn decide(&self, state: &State, judgement: Judgement) -> Result<Change> {
        let (registry, named) = (state.registry(), correction::pick(&self.bug, state)?);
        let see = format!(
            "`abaci show {}` lists its crash variants, each with one crash, and the bugs that were merged into it",
            named.id
        );
        let unmerge = |bug| {
            Ok(Change {
                event: Some((bug, Event::BugUnmerged { bug, judgement: judgement.clone() })),
                shown: bug,
            })
        };
        if self.crashes.is_empty() {
            let cause =
                format!("bug {} is not merged into another, and no crash is named", named.id);
            return if named.merged.is_some() {
                unmerge(named.id)
            } else {
                Err(Error::failed(cause, see))
            };
        }
        let of =
            |bug: BugId| state.shared_state().tasks().flat_map(move |task| task.crashes_of(bug));
        let all = || {
            registry.family(named.id).into_iter().flat_map(|entry| {
                of(entry.id).map(move |crash| (crash.id.to_string(), (entry, crash)))
            })
        };
        let picked: Vec<(&Entry, &CrashState)> = self
            .crashes
            .iter()
            .map(|it| home::pick_or(it, "crash of this bug", &see, all()))
            .collect::<Result<_>>()?;
        let entry = picked[0].0;
        if picked.iter().any(|(other, _)| other.id != entry.id) {
            return Err(Error::failed(
                "the crashes came from several merged bugs",
                "split the crashes of each merged bug separately",
            ));
        }
        let variant_of = |crash: &CrashState| crash.variant.or(entry.variants.first().copied());
        let chosen: BTreeSet<VariantId> =
            picked.iter().filter_map(|(_, crash)| variant_of(crash)).collect();
        let takes_all =
            of(entry.id).all(|crash| variant_of(crash).is_some_and(|it| chosen.contains(&it)));
        if takes_all && entry.merged.is_some() {
            return unmerge(entry.id);
        }
        // If the rules cannot tell these crashes from the rest, only they are moved, and not their
        // whole variants.
        let moves_only_picked =
            takes_all || picked.iter().any(|(_, crash)| crash.variant.is_none());
        let crashes: BTreeSet<_> =
            picked.iter().filter(|_| moves_only_picked).map(|(_, crash)| crash.id).collect();
        if of(entry.id).all(|crash| crashes.contains(&crash.id)) {
            return Err(Error::failed(
                format!("bug {} would be left with no crash of its own", entry.id),
                format!("name others: {see}"),
            ));
        }
        let variants: Vec<VariantId> =
            entry.variants.iter().copied().filter(|it| chosen.contains(it)).collect();
        let title = variants
            .first()
            .and_then(|it| registry.variant(entry.id, *it))
            .map(|it| it.report.title.clone())
            .unwrap_or_default();
        let into = registry.next_id(&entry.scope, &title);
        let split = abaci_events::Split {
            into,
            title,
            variants,
            crashes: Vec::from_iter(crashes),
            judgement,
        };
        Ok(Change {
            event: Some((entry.id, Event::BugSplit { bug: entry.id, split })),
            shown: into,
        })
    }
}
