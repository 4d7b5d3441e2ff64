//! `abaci audit`

use abaci_events::Digest;
use abaci_replay::history::{Salvage, Stretch};

use crate::{
    cli::{history::HistorySource, home::Home},
    error::{Error, Result},
    history::{self, AuditReport, AuditedArtifacts, parse_digest},
    output::sentence,
    render::{self, count},
};

/// The text output lists at most this many items of each kind. The JSON has them all.
const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Audit {
    #[command(flatten)]
    source: HistorySource,
    /// A digest that an earlier audit or export printed; the history must begin with that one
    #[arg(long, value_name = "DIGEST", value_parser = parse_digest)]
    expect: Option<Digest>,
}

impl Audit {
    pub async fn run(self, home: &Home) -> Result<()> {
        let history = self.source.open(home).await?;
        let events = abaci_replay::history::audit(|| history.file.open(), self.expect.as_ref())
            .map_err(history.file.unreadable())?;
        let report = history::audit(events, &history, self.expect.is_some()).await?;
        home.format.print(&report, || text(&report))?;
        let cure = "compare it with a copy that was kept elsewhere; docs/audit.md says what each finding means";
        report.findings.first().map_or(Ok(()), |fault| Err(Error::failed(fault, cure)))
    }
}

fn listed(items: &[impl ToString]) -> impl Iterator<Item = String> {
    let more = items
        .len()
        .checked_sub(MAX_LISTED + 1)
        .map(|it| format!("and {} more, which --json lists", it + 1));
    items.iter().take(MAX_LISTED).map(ToString::to_string).chain(more)
}

fn text(report: &AuditReport) -> String {
    let AuditedArtifacts { checked, collected, lost, unchecked, changed } = &report.artifacts;
    let findings = Vec::from_iter(report.findings.iter().map(sentence));
    let lost_events = Vec::from_iter(report.lost.iter().map(|it| sentence(&it.text())));
    let sequences = |all: &[u64]| (!all.is_empty()).then(|| Vec::from_iter(listed(all)).join(", "));
    let mut facts = Vec::from_iter(render::fact_lines("Findings", listed(&findings)));
    facts.extend([
        ("Diverges", report.divergence.as_ref().map(|it| sentence(&it.text()))),
        ("Events", Some(report.events.to_string())),
        ("Decisions", Some(format!("{} recomputed, with the same result", report.decisions))),
    ]);
    facts.extend(render::fact_lines("Lost", listed(&lost_events)));
    facts.extend(report.salvages.iter().map(|Salvage { sequence, by, finding }| {
        ("Salvaged", Some(format!("by {by} at event {sequence}, after {finding}")))
    }));
    facts.extend(report.stretches_not_recomputed.iter().map(|stretch| {
        let Stretch { rules, decisions, first, last, release } = stretch;
        let release = release
            .map_or("A later release".into(), |it| format!("The release at commit {it:.12}"));
        let what = format!("{decisions} decisions of rules {rules}, in events {first} to {last}");
        ("Not recomputed", Some(format!("{what}. {release} can recompute them.")))
    }));
    facts.extend([
        ("No events", sequences(&report.unreadable)),
        ("Unknown", sequences(&report.unknown)),
        (
            "Unfiled",
            (report.unfiled_crashes > 0)
                .then(|| format!("{} of the crashes", report.unfiled_crashes)),
        ),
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
        report
            .expected_at
            .map(|it| format!("it is the digest of the first {}", count(it as usize, "event"))),
    ));
    facts.push(("Digest", report.ok.then(|| report.digest.to_string())));
    render::block(sentence(&report.heading()), facts)
}
