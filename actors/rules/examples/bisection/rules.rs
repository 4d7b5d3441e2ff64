//! BisectActor's own rules, fed by events. The world answers their jobs.

use abaci_events::{job::*, *};
use abaci_rules::{Board, Decision, bisect::Bisect, decide, needs_another_run};

use crate::world::{COMMITS, Run, World};

fn id(commit: usize) -> CommitId {
    format!("{commit:040x}").parse().expect("40 digits")
}

fn number(commit: &CommitId) -> usize {
    usize::from_str_radix(commit.as_str(), 16).expect("made by `id`")
}

/// An artifact that stands for a number.
fn token(number: usize) -> Artifact {
    Artifact { size: number as u64, ..Artifact::of(b"") }
}

fn report(function: &str) -> Report {
    let (title, kind) = (format!("WARNING in {function}"), "WARNING".into());
    Report { title, kind, frames: vec![function.into()], ..Report::default() }
}

struct Log {
    board: Board,
    /// The envelope of every event, less its id and subject.
    model: Record,
}

impl Log {
    fn append(&mut self, subject: Subject, event: Event) -> EventId {
        let (mut record, id) = (self.model.clone(), EventId::generate());
        (record.sequence.0, record.event) = (self.board.position.0 + 1, Some(event));
        (record.envelope.id, record.envelope.subject) = (id, subject);
        self.board.evolve(&record);
        id
    }

    /// As triage leaves it, with a reproducer that has this record.
    fn of_bug(task: TaskId, bug: BugId, tally: Tally) -> Self {
        let owner = UserId("user".into());
        let origin =
            Origin { source: Source::Cli, task, owner, cause: None, basis: None, rules_version: 0 };
        let sealed = Sealed::new(origin, Subject::task(task), None, &Event::TaskFinished {});
        let model = Record::decode(Sequence(0), &sealed.json).expect("just sealed");
        let mut log = Self { board: Board::default(), model };
        let mut append = |event| log.append(Subject::task(task), event);

        let goal = Goal::Fuzz { sentence: String::new(), duration_secs: None };
        let (repo, revision, upstream, config, options) = Default::default();
        append(Event::TaskRequested {
            request: Request { goal, repo, revision, upstream, config, options },
        });
        let tip = Pinned { repo: String::new(), revision: String::new(), commit: id(COMMITS) };
        let tree = Some(Tree { tip, upstream: None, paths: Vec::new(), recipe: Recipe::default() });
        append(Event::TaskPlanned {
            plan: Plan { tree, duration_secs: Some(1), ..Plan::default() },
        });
        let crash = append(Event::CrashObserved { crash: Crash::new(token(0), None) });
        append(Event::CrashFiled { bug, crash, title: String::new(), filing: None });
        let (stack, guilty, own, language, syz) = Default::default();
        append(Event::BugLocated {
            bug,
            location: Location { log: token(0), report: token(0), stack, guilty, own },
        });
        let (source, report) = (token(0), report("defect"));
        let reproducer =
            Reproducer { source, tally, slowest_ms: 300, report, log: token(0), language, syz };
        append(Event::BugReproduced { bug, reproducer, from: None });
        log
    }
}

/// The cause, or the suspects. Empty if the rules name none.
pub fn abaci(world: &mut World) -> Vec<usize> {
    let (mut tally, mut others) = (Tally::default(), 0);
    while needs_another_run(tally, others, true) {
        let run = world.run(COMMITS, None);
        tally = tally + Tally { runs: 1, crashes: (run == Run::Crashed).into() };
        others += u32::from(run == Run::Unrelated);
    }
    let (task, bug) = (TaskId::generate(), BugId::generate());
    let mut log = Log::of_bug(task, bug, tally);
    while let Some(state) = log.board.task(task).filter(|_| tally.crashes > 0) {
        let Some(Decision { subject, event, .. }) = decide(&Bisect, state).pop() else { break };
        log.append(subject.clone(), event.clone());
        match event {
            Event::JobRequested { job, work } => {
                if let Work::ListHistory(_) = work {
                    log.append(
                        subject.clone(),
                        Event::HistoryListed { job, commits: history(world) },
                    );
                }
                log.append(subject, Event::JobFinished { job, outcome: perform(world, work) });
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

fn history(world: &World) -> Vec<HistoryCommit> {
    let listed = |at: usize| HistoryCommit {
        commit: id(at),
        parents: world.parents[at].iter().filter_map(|it| (*it as u32).checked_sub(1)).collect(),
        touches: false,
        forks_from: None,
        hint: if world.hinted.contains(&at) { Hint::Function } else { Hint::None },
    };
    (1..=COMMITS).map(listed).collect()
}

fn perform(world: &mut World, work: Work) -> Outcome {
    match work {
        Work::Build(work) if world.build(number(&work.spec.commit), work.spec.patch.is_some()) => {
            let (image, config) =
                (token(number(&work.spec.commit)), work.spec.patch.unwrap_or(token(0)));
            let (arch, protocol, blind_spots, blocks) = Default::default();
            let kernel =
                Kernel { arch, image, initramfs: token(0), config, protocol, blind_spots, blocks };
            Built::Kernel { kernel, toolchain: String::new(), reused: false }.into()
        }
        Work::Build(_) => Built::Unusable(Unusable {
            step: UnusableStep::Compile,
            reason: String::new(),
            log: None,
        })
        .into(),
        Work::Probe(work) => Probed(probe(world, &work.0)).into(),
        Work::KeepSymbols(_) => SymbolsKept::default().into(),
        Work::ListLandmarks(_) => Landmarks { commits: vec![id(0)] }.into(),
        Work::ListHistory(_) => HistoryListed::Listed { commits: COMMITS as u32 }.into(),
        Work::LookUp(work) => {
            LookedUp(Commit { commit: work.commit, subject: String::new() }).into()
        }
        Work::MakePatch(work) => {
            PatchMade::Mail { mail: token(number(&work.of)), prerequisites: Vec::new() }.into()
        }
        _ => Judged { judgement: None }.into(),
    }
}

fn probe(world: &mut World, trial: &Trial) -> TrialResult {
    let (commit, reverted) = (trial.kernel.image.size as usize, trial.kernel.config.size as usize);
    for runs in 1..=trial.runs {
        let function = match world.run(commit, Some(reverted)) {
            Run::Passed => continue,
            Run::Crashed => "defect",
            Run::Unrelated => "other",
        };
        return TrialResult::Crashed {
            runs,
            report: report(function),
            log: token(world.runs as usize),
        };
    }
    TrialResult::Clean { runs: trial.runs }
}
