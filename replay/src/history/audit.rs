//! Checks a history's chain and structure, and then recomputes each decision of the current rules
//! from the events before it.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    ops::ControlFlow,
};

use abaci_events::{
    Artifact, Digest, Event, EventClass, EventId, JobId, Record, Sequence, Source, Subject, TaskId,
    UserId,
};
use abaci_messages::{Text, message};
use abaci_rules::{AllRules, EARLIER_RULES, RULES_VERSION};
use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::{
    Chain, Divergence, Line, authority::Authority, chain::was_altered, export::was_lost, read,
    read_strictly,
};

/// The results of an audit. If the history diverges, they cover only the part before that.
#[derive(Debug)]
pub struct Audit {
    pub events: u64,
    pub digest: Digest,
    /// If an expected digest was given, the number of events that it covers.
    pub kept_at: Option<u64>,
    pub recomputed: u64,
    /// The decisions that were made under the rules of other releases, by the version of those rules.
    pub not_recomputed: BTreeMap<u32, Stretch>,
    /// The sequences of log messages that are not events. `unknown` has those of events whose type
    /// is not known.
    pub unreadable: Vec<u64>,
    pub unknown: Vec<u64>,
    /// Every artifact that the history names, with the first event that names it.
    pub artifacts: BTreeMap<Artifact, u64>,
    pub collected: BTreeSet<Artifact>,
    pub lost: Vec<Lost>,
    pub salvages: Vec<Salvage>,
    /// The artifacts that were missing when the store was salvaged.
    pub lost_artifacts: BTreeSet<Digest>,
    /// How many crashes are neither filed under a bug nor dismissed.
    pub unfiled_crashes: u64,
    pub divergence: Option<Divergence>,
}

/// A part of the history whose decisions only another release can make again.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Stretch {
    pub rules: u32,
    pub decisions: u64,
    /// The sequences of its first and last decisions.
    pub first: u64,
    pub last: u64,
    /// The commit of the release that has those rules. It is absent if that is a later release.
    pub release: Option<&'static str>,
}

fn release_with(rules: u32) -> Option<&'static str> {
    EARLIER_RULES.iter().find(|(version, _)| *version == rules).map(|(_, commit)| *commit)
}

/// The sequences of a run of events that the store has lost.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Lost {
    pub first: u64,
    pub last: u64,
}

impl Lost {
    pub fn text(&self) -> Text {
        message!(audit_event_range, first = self.first, last = self.last)
    }
}

/// A record that a person chose to go on with a damaged log.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Salvage {
    pub sequence: u64,
    pub by: UserId,
    pub finding: Text,
}

impl Audit {
    /// Whether the log itself says that the artifact may be absent.
    pub fn excuses(&self, artifact: &Artifact) -> bool {
        self.collected.contains(artifact) || self.lost_artifacts.contains(&artifact.sha256)
    }

    /// The first fault in the events. A loss that a person has accepted by a salvage is not a
    /// fault.
    pub fn fault(&self) -> Option<Text> {
        let accepted = self.salvages.last().map_or(0, |it| it.sequence);
        let lost = self.lost.iter().find(|it| it.last > accepted);
        let lost = lost.map(|it| message!(audit_events_lost, events = it.text()));
        let diverges =
            self.divergence.as_ref().map(|it| message!(audit_diverges, place = it.text()));
        let newer = self.not_recomputed.keys().find(|rules| **rules > RULES_VERSION);
        let newer = newer.map(|rules| message!(audit_newer_rules, rules));
        let empty = (self.events == 0).then(|| message!(audit_no_events));
        lost.or(diverges).or(newer).or(empty)
    }
}

/// An event that claims to be a decision of the rules, which the audit has yet to check.
struct Claim {
    basis: Sequence,
    line: u64,
    sequence: u64,
    id: EventId,
    actor: Source,
    /// The task that decided.
    task: TaskId,
    content: Digest,
}

/// The digest by which decisions are compared. It includes the subject's previous digest, so one
/// decision cannot be claimed twice.
fn content(
    (subject, previous): (&Subject, Option<&Digest>),
    task: TaskId,
    cause: Option<EventId>,
    event: &Event,
) -> Digest {
    Digest::of(json!((subject, previous, task, cause, event)).to_string().as_bytes())
}

/// The history is read twice, and `open` must give it from its start each time. `kept` is a digest
/// that an earlier audit printed.
pub fn audit<R: Read>(
    open: impl Fn() -> io::Result<R>,
    kept: Option<&Digest>,
) -> io::Result<Audit> {
    let (mut chain, mut structure) = (Chain::default(), StructureCheck::default());
    let (not_recomputed, unreadable, unknown, artifacts, collected) = Default::default();
    let (digest, kept_at) =
        (chain.digest().clone(), kept.filter(|it| *it == chain.digest()).map(|_| 0));
    let mut audit = Audit {
        events: 0,
        digest,
        kept_at,
        recomputed: 0,
        not_recomputed,
        unreadable,
        unknown,
        artifacts,
        collected,
        lost: Vec::new(),
        salvages: Vec::new(),
        lost_artifacts: BTreeSet::new(),
        unfiled_crashes: 0,
        divergence: None,
    };
    let broken = read_strictly(open()?, |line| {
        let before = chain.count();
        let checked = chain.add(line).and_then(|record| {
            let found = match record {
                Some(record) => structure.add(line, record, &mut audit),
                None if chain.count() == before => Ok(()),
                None if was_altered(line) => Err(message!(audit_changed_in_store)),
                None if was_lost(line) => {
                    match audit.lost.last_mut().filter(|it| it.last == before) {
                        Some(lost) => lost.last += 1,
                        None => audit.lost.push(Lost { first: before + 1, last: before + 1 }),
                    }
                    Ok(())
                }
                None => {
                    audit.unreadable.push(chain.count());
                    Ok(())
                }
            };
            found.map_err(|reason| Divergence::at(line, reason))
        });
        audit.kept_at = audit.kept_at.or((kept == Some(chain.digest())).then(|| chain.count()));
        checked.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    })
    .or_else(as_end)?;
    (audit.events, audit.digest) = (chain.count(), chain.digest().clone());
    audit.divergence = broken.or(chain.finish().err());
    let claims = std::mem::take(&mut structure.claims);
    drop(structure);
    recompute(open()?, claims, &mut audit)?;
    Ok(audit)
}

/// Checks the structure of the events. These checks do not depend on the version of the rules.
#[derive(Default)]
struct StructureCheck {
    heads: FxHashMap<Subject, Digest>,
    /// The highest version of the rules that an event has had.
    version: u32,
    authority: Authority,
    ids: FxHashSet<EventId>,
    owners: FxHashMap<TaskId, UserId>,
    open_jobs: FxHashSet<JobId>,
    claims: Vec<Claim>,
}

impl StructureCheck {
    fn add(&mut self, line: &Line<'_>, record: &Record, audit: &mut Audit) -> Result<(), Text> {
        let (envelope, sequence) = (&record.envelope, record.sequence.0);
        let require =
            |holds: bool, otherwise: fn() -> Text| holds.then_some(()).ok_or_else(otherwise);
        require(
            self.heads.insert(envelope.subject.clone(), record.digest.clone()) == envelope.previous,
            || message!(audit_previous_changed),
        )?;
        self.check_version(record)?;
        require(envelope.cause.is_none_or(|it| self.ids.contains(&it)), || {
            message!(audit_cause_unknown)
        })?;
        require(self.ids.insert(envelope.id), || message!(audit_id_repeated))?;
        let owner = self.owners.entry(envelope.task).or_insert_with(|| envelope.owner.clone());
        require(envelope.task == TaskId::NONE || *owner == envelope.owner, || {
            message!(audit_wrong_owner)
        })?;
        let Some(event) = &record.event else {
            audit.unknown.push(sequence);
            return Ok(());
        };
        self.authority.add(record, event, &line.text)?;
        match event {
            Event::ArtifactsCollected { artifacts } => {
                audit.collected.extend(artifacts.iter().cloned())
            }
            Event::LogSalvaged { finding, lost_artifacts } => {
                let (by, finding) = (envelope.owner.clone(), finding.clone());
                audit.salvages.push(Salvage { sequence, by, finding });
                audit.lost_artifacts.extend(lost_artifacts.iter().cloned());
            }
            Event::CrashObserved { .. } => audit.unfiled_crashes += 1,
            Event::CrashFiled { .. } | Event::CrashDismissed { .. } => {
                audit.unfiled_crashes = audit.unfiled_crashes.saturating_sub(1)
            }
            _ => {}
        }
        for artifact in Artifact::referenced_by(line.text.as_bytes()) {
            audit.artifacts.entry(artifact).or_insert(sequence);
        }
        match (envelope.subject.as_job(), event) {
            (Some(job), Event::JobRequested { .. }) => {
                require(envelope.previous.is_none() && self.open_jobs.insert(job), || {
                    message!(audit_job_repeated)
                })?
            }
            (
                Some(job),
                Event::JobFinished { .. } | Event::JobFailed { .. } | Event::JobAbandoned { .. },
            ) => {
                require(self.open_jobs.remove(&job), || message!(audit_second_outcome))?;
            }
            (Some(job), _) => {
                require(self.open_jobs.contains(&job), || message!(audit_job_not_open))?
            }
            (None, _) => {}
        }
        let Some(basis) = envelope.basis else {
            return require(needs_no_rule(record, event), || message!(audit_no_basis));
        };
        require(basis < record.sequence, || message!(audit_later_basis))?;
        if envelope.rules_version != RULES_VERSION {
            let (rules, release) = (envelope.rules_version, release_with(envelope.rules_version));
            let first = Stretch { rules, decisions: 0, first: sequence, last: sequence, release };
            let stretch = audit.not_recomputed.entry(rules).or_insert(first);
            (stretch.decisions, stretch.last) = (stretch.decisions + 1, sequence);
            return Ok(());
        }
        let task = match event {
            Event::TaskRequested { request } => {
                request.options.round.as_ref().map_or(envelope.task, |round| round.of)
            }
            _ => envelope.task,
        };
        let place = (&envelope.subject, envelope.previous.as_ref());
        let content = content(place, envelope.task, envelope.cause, event);
        let (id, actor) = (envelope.id, envelope.source);
        self.claims.push(Claim { basis, line: line.number, sequence, id, actor, task, content });
        Ok(())
    }

    /// After an upgrade, a worker of the old release may still report a job's result, but it may
    /// not make a decision.
    fn check_version(&mut self, record: &Record) -> Result<(), Text> {
        let (version, before) = (record.envelope.rules_version, self.version);
        self.version = before.max(version);
        let is_released = version >= RULES_VERSION || release_with(version).is_some();
        if version < before && (!is_released || record.envelope.basis.is_some()) {
            Err(message!(audit_rules_go_back, version, before))
        } else if !is_released {
            Err(message!(audit_rules_unreleased, version))
        } else {
            Ok(())
        }
    }
}

/// Whether the event's writer may append it with no decision behind it.
fn needs_no_rule(record: &Record, event: &Event) -> bool {
    let (is_persons, job) =
        (record.envelope.source == Source::Cli, record.envelope.subject.as_job());
    match event.class() {
        EventClass::JobFact(own) => job == Some(own),
        EventClass::Observation => is_persons || job.is_some(),
        EventClass::Fact => true,
        EventClass::UserAction => is_persons,
        EventClass::AnalysisStep(_) | EventClass::Decision | EventClass::ExportOnly => false,
    }
}

fn recompute(file: impl Read, mut claims: Vec<Claim>, audit: &mut Audit) -> io::Result<()> {
    claims.sort_by_key(|claim| (claim.basis, claim.sequence));
    let (mut claims, mut all_rules) = (claims.into_iter().peekable(), AllRules::default());
    read(file, |line| {
        // Each remaining claim comes after this line, so none of them can be an earlier divergence.
        let is_past = |number| audit.divergence.as_ref().is_some_and(|it| it.line < number);
        let (Ok(record), false) = (&line.record, is_past(line.number)) else {
            return ControlFlow::Break(());
        };
        while let Some(claim) = claims.next_if(|claim| claim.basis < record.sequence) {
            check(&all_rules, &claim, audit);
        }
        all_rules.evolve(record);
        ControlFlow::Continue(())
    })
    .or_else(as_end)
    .map(drop)
}

/// Treats a truncated gzip file as a history that ends early. The missing seal is then reported.
fn as_end<T>(error: io::Error) -> io::Result<Option<T>> {
    if error.kind() == io::ErrorKind::UnexpectedEof { Ok(None) } else { Err(error) }
}

fn check(all_rules: &AllRules, claim: &Claim, audit: &mut Audit) {
    let due = all_rules.decide(claim.actor, claim.task);
    if due.iter().any(|it| {
        let previous = all_rules.shared_state().head(&it.subject).map(|head| &head.digest);
        content((&it.subject, previous), it.task(claim.task), Some(it.cause), &it.event)
            == claim.content
    }) {
        audit.recomputed += 1;
    } else if audit.divergence.as_ref().is_none_or(|it| it.line > claim.line) {
        let kinds = BTreeSet::from_iter(
            due.iter().filter_map(|it| Some(json!(it.event)["type"].as_str()?.to_owned())),
        );
        let (basis, rules) = (claim.basis, RULES_VERSION);
        let reason = match kinds.is_empty() {
            true => message!(audit_decides_nothing, basis, rules),
            false => message!(audit_decides_another, basis, rules, kinds = Vec::from_iter(kinds)),
        };
        audit.divergence = Some(Divergence {
            line: claim.line,
            sequence: Some(claim.sequence),
            event: Some(claim.id),
            reason,
        });
    }
}
