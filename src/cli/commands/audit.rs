//! `abaci audit`

use std::collections::BTreeMap;

use abaci_events::{Artifact, Digest};
use abaci_replay::history::{self, Divergence, Lost, Salvage, Stretch};
use serde::Serialize;

use crate::{
    cli::{history::HistorySource, home::Home},
    error::{Error, Result},
    render::{self, count},
};

/// The text output lists at most this many items of each kind. The JSON has them all.
const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Audit {
    #[command(flatten)]
    source: HistorySource,
    /// A digest that an earlier audit or export printed; the history must begin with that one
    #[arg(long, value_name = "DIGEST", value_parser = digest)]
    expect: Option<Digest>,
}

fn digest(typed: &str) -> std::result::Result<Digest, abaci_events::InvalidId> {
    typed.trim().trim_end_matches('.').to_lowercase().parse()
}

#[derive(Serialize)]
struct Verdict {
    ok: bool,
    events: u64,
    digest: Digest,
    /// How many events the expected digest covers.
    expected_at: Option<u64>,
    decisions: u64,
    /// How many decisions were not recomputed, by the version of their rules.
    decisions_not_recomputed: BTreeMap<u32, u64>,
    stretches_not_recomputed: Vec<Stretch>,
    unreadable: Vec<u64>,
    unknown: Vec<u64>,
    lost: Vec<Lost>,
    salvages: Vec<Salvage>,
    unfiled_crashes: u64,
    /// Every reason why the audit fails.
    findings: Vec<String>,
    artifacts: Artifacts,
    divergence: Option<Divergence>,
}

#[derive(Default, Serialize)]
struct Artifacts {
    checked: usize,
    /// How many are absent because the log says that they were collected.
    collected: usize,
    /// How many were missing when the store was salvaged.
    lost: usize,
    /// The artifacts that could not be found. If any artifacts were given, these make the audit
    /// fail.
    unchecked: Vec<Digest>,
    changed: Vec<Digest>,
}

impl Audit {
    pub async fn run(self, home: &Home) -> Result<()> {
        let history = self.source.open(home).await?;
        let audit = history::audit(|| history.open(), self.expect.as_ref())
            .map_err(history.unreadable())?;
        let (mut artifacts, mut faults) = (Artifacts::default(), Vec::from_iter(audit.fault()));
        for (artifact, sequence) in &audit.artifacts {
            match history.artifact(artifact).await? {
                Some(bytes) if Artifact::of(&bytes) == *artifact => artifacts.checked += 1,
                Some(_) => {
                    faults.push(format!(
                        "the artifact {}, which event {sequence} names, was changed",
                        artifact.sha256
                    ));
                    artifacts.changed.push(artifact.sha256.clone());
                }
                None if audit.collected.contains(artifact) => artifacts.collected += 1,
                None if audit.excuses(artifact) => artifacts.lost += 1,
                None => artifacts.unchecked.push(artifact.sha256.clone()),
            }
        }
        if let (missing @ 1.., true) = (artifacts.unchecked.len(), history.has_artifacts()) {
            faults.push(format!(
                "the events name {} that cannot be found",
                count(missing, "artifact")
            ));
        }
        faults.extend(history.damage());
        if self.expect.is_some() && audit.kept_at.is_none() {
            faults.push("no prefix of this history has the expected digest, so the history was rewritten or truncated, or it is a different one".into());
        }
        let verdict = Verdict {
            ok: faults.is_empty(),
            events: audit.events,
            digest: audit.digest,
            expected_at: audit.kept_at,
            decisions: audit.recomputed,
            decisions_not_recomputed: audit
                .not_recomputed
                .values()
                .map(|it| (it.rules, it.decisions))
                .collect(),
            stretches_not_recomputed: audit.not_recomputed.into_values().collect(),
            unreadable: audit.unreadable,
            unknown: audit.unknown,
            lost: audit.lost,
            salvages: audit.salvages,
            unfiled_crashes: audit.unfiled_crashes,
            findings: faults,
            artifacts,
            divergence: audit.divergence,
        };
        home.format.print(&verdict, || verdict.text())?;
        let cure = "compare it with a copy that was kept elsewhere; docs/audit.md says what each finding means";
        verdict.findings.first().map_or(Ok(()), |fault| Err(Error::failed(fault.as_str(), cure)))
    }
}

fn listed(items: &[impl ToString]) -> impl Iterator<Item = String> {
    let more = items
        .len()
        .checked_sub(MAX_LISTED + 1)
        .map(|it| format!("and {} more, which --json lists", it + 1));
    items.iter().take(MAX_LISTED).map(ToString::to_string).chain(more)
}

impl Verdict {
    fn text(&self) -> String {
        let Artifacts { checked, collected, lost, unchecked, changed } = &self.artifacts;
        let sequences =
            |all: &[u64]| (!all.is_empty()).then(|| Vec::from_iter(listed(all)).join(", "));
        let mut facts = Vec::from_iter(render::fact_lines("Findings", listed(&self.findings)));
        facts.extend([
            ("Diverges", self.divergence.as_ref().map(ToString::to_string)),
            ("Events", Some(self.events.to_string())),
            ("Decisions", Some(format!("{} recomputed, with the same result", self.decisions))),
        ]);
        facts.extend(render::fact_lines("Lost", listed(&self.lost)));
        facts.extend(self.salvages.iter().map(|Salvage { sequence, by, finding }| {
            ("Salvaged", Some(format!("by {by} at event {sequence}, after {finding}")))
        }));
        facts.extend(self.stretches_not_recomputed.iter().map(|stretch| {
            let Stretch { rules, decisions, first, last, release } = stretch;
            let release = release
                .map_or("A later release".into(), |it| format!("The release at commit {it:.12}"));
            let what =
                format!("{decisions} decisions of rules {rules}, in events {first} to {last}");
            ("Not recomputed", Some(format!("{what}. {release} can recompute them.")))
        }));
        facts.extend([
            ("No events", sequences(&self.unreadable)),
            ("Unknown", sequences(&self.unknown)),
            ("Unfiled", (self.unfiled_crashes > 0).then(|| format!("{} of the crashes", self.unfiled_crashes))),
            (
                "Artifacts",
                Some(format!(
                    "{checked} checked, {collected} collected, {lost} lost, {} changed, {} not found",
                    changed.len(),
                    unchecked.len()
                )),
            ),
        ]);
        facts.extend(
            render::fact_lines("Changed", listed(changed))
                .chain(render::fact_lines("Not checked", listed(unchecked))),
        );
        facts.push((
            "Expected",
            self.expected_at
                .map(|it| format!("it is the digest of the first {}", count(it as usize, "event"))),
        ));
        facts.push(("Digest", self.ok.then(|| self.digest.to_string())));
        let scope = if !self.salvages.is_empty() {
            " for what is left of the history"
        } else if !self.stretches_not_recomputed.is_empty() {
            ", but the decisions of an earlier release were not recomputed"
        } else if !unchecked.is_empty() {
            " for the events; no artifacts were given"
        } else {
            ""
        };
        let heading = match self.ok {
            true => {
                format!("The audit passes{scope}. Keep the digest elsewhere, for a later --expect.")
            }
            false => "The audit fails.".into(),
        };
        render::block(heading, facts)
    }
}
