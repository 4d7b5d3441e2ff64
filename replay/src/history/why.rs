//! Finds the chain of events that led to a result, for `abaci why`.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    ops::ControlFlow,
};

use abaci_events::{
    Artifact, BugId, Event, EventId, Goal, Interface, JobId, ModelExchange, Overlay, Record,
    Sequence, TaskId, UserId,
    job::{Built, Outcome, Work},
};
use abaci_messages::{Text, message};
use chrono::{DateTime, Utc};
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Line, read};

pub enum Question {
    /// A bug, together with the bugs that are merged into it.
    Bug(Vec<BugId>),
    Task(TaskId),
    Event(Sequence),
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Why {
    pub asked: Vec<Act>,
    /// Plans that were confirmed, and pull requests that were asked for.
    pub approved: Vec<Act>,
    pub builds: Vec<Experiment>,
    pub runs: Vec<Experiment>,
    pub model: Vec<ModelTranscript>,
    /// The events that led to the result, oldest first.
    pub chain: Vec<Step>,
}

/// What a person did.
#[derive(Serialize, JsonSchema)]
pub struct Act {
    pub sequence: u64,
    pub time: DateTime<Utc>,
    pub user: UserId,
    pub door: Interface,
    pub what: Text,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WhyExperiment")]
pub struct Experiment {
    pub sequence: u64,
    /// The commit that was built, with any patch or commit that was applied on top.
    pub kernel: Option<Text>,
    pub result: Text,
}

/// One request to a model and its reply. The texts are absent if their artifacts are.
#[derive(Serialize, JsonSchema)]
pub struct ModelTranscript {
    pub sequence: u64,
    #[serde(flatten)]
    pub exchange: ModelExchange,
    pub saw: Option<String>,
    pub said: Option<String>,
}

/// One event of the chain. It serialises as the stored CloudEvent.
#[derive(Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(with = "Value")]
pub struct Step {
    pub json: Value,
    #[serde(skip)]
    pub record: Record,
}

/// The parts of an event that the search for causes needs.
struct Link {
    id: EventId,
    cause: Option<EventId>,
    task: TaskId,
    job: Option<JobId>,
    /// The bug that the event is a finding about. A repeated crash is not a finding.
    bug: Option<BugId>,
    is_asked: bool,
    /// Whether the event is part of the start of its task: the request, the plan or its
    /// confirmation.
    is_start: bool,
}

/// The history is read twice, and `open` must give it from its start each time.
pub fn why<R: Read>(open: impl Fn() -> io::Result<R>, question: &Question) -> io::Result<Why> {
    let names = if let Question::Bug(bugs) = question {
        Vec::from_iter(bugs.iter().map(BugId::to_string))
    } else {
        Vec::new()
    };
    let mut links = Vec::new();
    each_record(open()?, |line, record| {
        let (envelope, event) = (&record.envelope, record.event.as_ref());
        let is_repeat = matches!(
            event,
            Some(Event::CrashFiled { filing: Some(filing), .. }) if filing.first.is_none()
        );
        let is_asked = match (question, event) {
            (Question::Event(sequence), _) => record.sequence == *sequence,
            (Question::Task(task), _) => envelope.subject.as_task() == Some(*task),
            _ if is_repeat => false,
            (
                _,
                Some(
                    Event::CardIssued { .. }
                    | Event::RechecksListed { .. }
                    | Event::JobRequested { work: Work::Deliver(_), .. },
                ),
            ) => false,
            _ => envelope.task != TaskId::NONE && names.iter().any(|name| line.text.contains(name)),
        };
        let is_start = matches!(
            event,
            Some(
                Event::TaskRequested { .. }
                    | Event::TaskConfirmed {}
                    | Event::TaskPlanned { .. }
                    | Event::JobRequested { work: Work::MakePlan(_), .. }
            )
        );
        links.push(Link {
            id: envelope.id,
            cause: envelope.cause,
            task: envelope.task,
            job: envelope.subject.as_job(),
            bug: envelope.subject.as_bug().filter(|_| !is_repeat),
            is_asked,
            is_start,
        });
    })?;
    let (mut wanted, mut tasks, mut jobs) = <(FxHashSet<_>, FxHashSet<_>, FxHashSet<_>)>::default();
    // An event names only one cause, but a finding depends on all that its task had already found
    // about the bug.
    let mut case = None;
    for link in links.iter().rev() {
        let own = link.bug.map(|bug| (link.task, bug));
        if link.is_asked && matches!(question, Question::Event(_)) {
            case = own;
        }
        let is_earlier =
            own.is_some() && own == case || link.is_start && tasks.contains(&link.task);
        if link.is_asked || is_earlier || wanted.contains(&link.id) {
            wanted.extend([link.id].into_iter().chain(link.cause));
            tasks.insert(link.task);
            jobs.extend(link.job);
        }
    }
    drop(links);
    let mut builder = WhyBuilder::default();
    each_record(open()?, |line, record| {
        // A fuzzing job has many progress and crash events. Only those that are causes belong in
        // the chain.
        let is_aside = matches!(
            record.event,
            Some(
                Event::FuzzProgressed { .. }
                    | Event::CrashObserved { .. }
                    | Event::HistoryListed { .. }
            )
        );
        if wanted.contains(&record.envelope.id)
            || !is_aside && record.envelope.subject.as_job().is_some_and(|it| jobs.contains(&it))
        {
            builder.add(Step {
                json: serde_json::from_str(&line.text).unwrap_or_default(),
                record: record.clone(),
            });
        }
    })?;
    Ok(builder.why)
}

fn each_record(file: impl Read, mut each: impl FnMut(&Line<'_>, &Record)) -> io::Result<()> {
    read(file, |line| {
        line.record.iter().for_each(|record| each(line, record));
        ControlFlow::<()>::Continue(())
    })
    .map(drop)
}

#[derive(Default)]
struct WhyBuilder {
    why: Why,
    works: BTreeMap<JobId, Work>,
    /// A description of each kernel that was built, by its image.
    kernels: BTreeMap<Artifact, Text>,
}

impl WhyBuilder {
    fn add(&mut self, step: Step) {
        let (envelope, sequence) = (&step.record.envelope, step.record.sequence.0);
        let act = |what: Text| Act {
            sequence,
            time: envelope.time,
            user: step.json["person"]
                .as_str()
                .map_or(envelope.owner.clone(), |it| UserId(it.into())),
            door: serde_json::from_value(step.json["door"].clone()).unwrap_or(Interface::Cli),
            what,
        };
        match &step.record.event {
            Some(Event::TaskRequested { request }) if request.options.round.is_none() => {
                match &request.goal {
                    Goal::Publish { proposal } => self
                        .why
                        .approved
                        .push(act(message!(why_pull_request, title = proposal.title))),
                    Goal::Fuzz { sentence, .. } => {
                        self.why.asked.push(act(Text::verbatim(sentence)))
                    }
                    _ if request.options.repair_inputs.is_some() => {
                        self.why.asked.push(act(message!(why_repair)))
                    }
                    _ => self.why.asked.push(act(message!(why_analysis))),
                }
            }
            Some(Event::TaskConfirmed {}) => {
                self.why.approved.push(act(message!(why_plan, task = envelope.task)))
            }
            Some(Event::ModelExchanged { exchange, .. }) => {
                self.why.model.push(ModelTranscript {
                    sequence,
                    exchange: exchange.clone(),
                    saw: None,
                    said: None,
                });
            }
            Some(Event::JobRequested { job, work }) => drop(self.works.insert(*job, work.clone())),
            Some(Event::JobFinished { job, outcome }) => {
                self.works.remove(job).and_then(|work| self.finish(sequence, &work, outcome));
            }
            _ => {}
        }
        self.why.chain.push(step);
    }

    fn finish(&mut self, sequence: u64, work: &Work, outcome: &Outcome) -> Option<()> {
        if let (Work::Build(build), Outcome::Build(built)) = (work, outcome) {
            let overlay = build.spec.overlay.as_ref().map(Overlay::text);
            let patch = build.spec.patch.as_ref();
            let patch = patch.map(|it| message!(why_with_patch, digest = it.sha256.short()));
            let changed = |kernel, change| message!(why_changed_kernel, kernel, change);
            let name =
                overlay.into_iter().chain(patch).fold(Text::verbatim(&build.spec.commit), changed);
            if let Built::Kernel { kernel, .. } = &**built {
                self.kernels.insert(kernel.image.clone(), name.clone());
            }
            self.why.builds.push(Experiment {
                sequence,
                kernel: Some(name),
                result: outcome.text(),
            });
            return Some(());
        }
        let kernel = match work {
            Work::Probe(work) => &work.0.kernel,
            Work::Verify(work) => &work.0.kernel,
            Work::CrossCheck(work) => &work.0.kernel,
            Work::Recheck(work) => &work.0.kernel,
            Work::Provoke(work) => &work.kernel,
            Work::Reproduce(work) => &work.kernel,
            Work::Retest(work) => &work.0.kernel,
            Work::TryOnBase(work) => &work.kernel,
            _ => return None,
        };
        self.why.runs.push(Experiment {
            sequence,
            kernel: self.kernels.get(&kernel.image).cloned(),
            result: outcome.text(),
        });
        Some(())
    }
}
