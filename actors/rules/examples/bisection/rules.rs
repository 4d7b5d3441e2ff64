//! Runs the bisect actor's real rules on events, with a fake history answering their jobs.

use std::convert::Infallible;

use abaci_events::{job::*, *};
use abaci_messages::Text;
use abaci_rules::{
    Decision, SharedState,
    bisect::{Bisect, search::Listing},
    decide, needs_another_run,
};

use crate::fake_history::{COMMITS, FakeHistory, Run};

pub fn id(commit: usize) -> CommitId {
    format!("{commit:040x}").parse().expect("40 digits")
}

pub fn number(commit: &CommitId) -> usize {
    usize::from_str_radix(commit.as_str(), 16).expect("made by `id`")
}

/// An artifact that stands for a number.
fn fake_artifact(number: usize) -> Artifact {
    Artifact { size: number as u64, ..Artifact::of(b"") }
}

fn report(function: &str) -> Report {
    let (title, kind) = (format!("WARNING in {function}"), "WARNING".into());
    Report { title, kind, frames: vec![function.into()], ..Report::default() }
}

struct Log {
    shared_state: SharedState,
    /// The template for every event. Only the id and the subject of its envelope change.
    template: Record,
}

impl Log {
    fn append(&mut self, subject: Subject, event: Event) -> EventId {
        let (mut record, id) = (self.template.clone(), EventId::generate());
        (record.sequence.0, record.event) = (self.shared_state.position.0 + 1, Some(event));
        (record.envelope.id, record.envelope.subject) = (id, subject);
        self.shared_state.evolve(&record);
        id
    }

    /// A log in which triage has filed one bug and found a reproducer with this tally.
    fn with_bug(task: TaskId, bug: BugId, tally: Tally) -> Self {
        let owner = UserId("user".into());
        let origin =
            Origin { source: Source::Cli, task, owner, cause: None, basis: None, rules_version: 0 };
        let sealed = Sealed::new(origin, Subject::task(task), None, &Event::TaskFinished {});
        let template = Record::decode(Sequence(0), &sealed.json).expect("just sealed");
        let mut log = Self { shared_state: SharedState::default(), template };
        let mut append = |event| log.append(Subject::task(task), event);

        let goal = Goal::Fuzz { sentence: String::new(), duration_secs: None };
        let (repo, revision, upstream, config, options) = Default::default();
        append(Event::TaskRequested {
            request: Request { goal, repo, revision, upstream, config, options },
        });
        let tip =
            PinnedRevision { repo: String::new(), revision: String::new(), commit: id(COMMITS) };
        let tree = Some(Tree {
            tip,
            upstream: None,
            paths: Vec::new(),
            recipe: Recipe::default(),
            series: None,
            names: Default::default(),
        });
        append(Event::TaskPlanned {
            plan: Plan { tree, duration_secs: Some(1), ..Plan::default() },
        });
        let crash = append(Event::CrashObserved { crash: Crash::new(fake_artifact(0), None) });
        append(Event::CrashFiled { bug, crash, title: String::new(), filing: None });
        let (stack, guilty, own, language, syz) = Default::default();
        append(Event::BugLocated {
            bug,
            location: Location {
                log: fake_artifact(0),
                report: fake_artifact(0),
                stack,
                guilty,
                own,
            },
        });
        let (source, report) = (fake_artifact(0), report("defect"));
        let reproducer = Reproducer {
            source,
            tally,
            slowest_ms: 300,
            report,
            log: fake_artifact(0),
            language,
            syz,
            corrupts_image: false,
        };
        append(Event::BugReproduced { bug, reproducer, from: None });
        log
    }
}

/// Returns the cause, or else the suspects. The list is empty if the rules name no commit.
pub fn abaci(fake: &mut FakeHistory) -> Vec<usize> {
    let (mut tally, mut others) = (Tally::default(), 0);
    while needs_another_run(tally, others, true) {
        let run = fake.run(COMMITS, None);
        tally = tally + Tally { runs: 1, crashes: (run == Run::Crashed).into() };
        others += u32::from(run == Run::Unrelated);
    }
    let (task, bug) = (TaskId::generate(), BugId::generate());
    let (mut log, listing) = (Log::with_bug(task, bug, tally), listing(fake));
    while let Some(state) = log.shared_state.task(task).filter(|_| tally.crashes > 0) {
        let Some(Decision { subject, event, .. }) = decide(&Bisect, state).pop() else { break };
        log.append(subject.clone(), event.clone());
        match event {
            Event::JobRequested { job, work } => {
                log.append(
                    subject,
                    Event::JobFinished { job, outcome: perform(fake, &listing, work) },
                );
            }
            Event::CauseBisected { bisection, .. } => {
                return match &bisection.finding {
                    Finding::Commit { commit, .. } => vec![number(&commit.commit)],
                    Finding::Unknown { suspects, .. } => suspects.iter().map(number).collect(),
                };
            }
            _ => {}
        }
    }
    Vec::new()
}

fn listing(fake: &FakeHistory) -> Listing {
    let mut listing = Listing::starting_at(id(0));
    for at in 1..=COMMITS {
        let hint = if fake.hinted.contains(&at) { Hint::Function } else { Hint::None };
        listing.push(id(at), fake.parents[at].clone(), None, hint);
    }
    listing
}

fn perform(fake: &mut FakeHistory, listing: &Listing, work: Work) -> Outcome {
    match work {
        Work::Build(work) if fake.build(number(&work.spec.commit), work.spec.patch.is_some()) => {
            let (image, config) = (
                fake_artifact(number(&work.spec.commit)),
                work.spec.patch.unwrap_or(fake_artifact(0)),
            );
            let (arch, protocol, blind_spots, blocks) = Default::default();
            let kernel = Kernel {
                detector: Default::default(),
                arch,
                image,
                initramfs: fake_artifact(0),
                config,
                protocol,
                blind_spots,
                blocks,
            };
            Built::Kernel { kernel, toolchain: String::new(), reused: false }.into()
        }
        Work::Build(_) => Built::Unusable(Unusable {
            step: UnusableStep::Compile,
            reason: Text::default(),
            log: None,
        })
        .into(),
        Work::Probe(work) => Probed(probe(fake, &work.0)).into(),
        Work::KeepSymbols(_) => SymbolsKept::default().into(),
        Work::ListLandmarks(_) => Landmarks { commits: vec![id(0)] }.into(),
        Work::ListHistory(_) => {
            HistoryListed::Listed { commits: COMMITS as u32, listing: Some(fake_artifact(0)) }
                .into()
        }
        Work::ChooseStep(work) => {
            let Ok(step) = listing.step(&work.search, |_| Ok::<_, Infallible>(Vec::new()));
            step.into()
        }
        Work::LookUp(work) => {
            LookedUp(Commit { commit: work.commit, subject: String::new() }).into()
        }
        Work::MakePatch(work) => {
            PatchMade::Mail { mail: fake_artifact(number(&work.of)), prerequisites: Vec::new() }
                .into()
        }
        _ => Judged { judgement: None }.into(),
    }
}

fn probe(fake: &mut FakeHistory, trial: &Trial) -> TrialResult {
    let (commit, reverted) = (trial.kernel.image.size as usize, trial.kernel.config.size as usize);
    for runs in 1..=trial.runs {
        let function = match fake.run(commit, Some(reverted)) {
            Run::Passed => continue,
            Run::Crashed => "defect",
            Run::Unrelated => "other",
        };
        return TrialResult::Crashed {
            runs,
            report: report(function),
            log: fake_artifact(fake.runs as usize),
        };
    }
    TrialResult::Clean { runs: trial.runs }
}
