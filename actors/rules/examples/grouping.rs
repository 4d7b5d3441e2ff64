//! Measures how long the rules take for one more crash, as a task's crashes and bugs accumulate.
//!
//! Every event is folded, and after each one all eight actors decide. Jobs finish at once, and
//! nothing is stored. The baseline compares a crash with the first report of every bug.

use std::{hint::black_box, time::Instant};

use abaci_events::{job::*, *};
use abaci_rules::{
    Decision, SharedState, bisect, build, decide, fixmatch, fuzz, identity, intent, notify, repair,
    triage,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

const CRASHES: u32 = 100_000;
const ROWS: u32 = 5;

/// A use-after-free report. Many defects share its faulting function, so only the free stack tells
/// them apart.
fn report(defect: u32, variant: u32) -> Report {
    let stack = |names: [String; 2]| names.into_iter().chain(["dev_ioctl".into()]).collect();
    let user = format!("dev_use{}", (defect + variant) % 200);
    Report {
        title: format!("KASAN: use-after-free Read in {user}"),
        kind: "KASAN: use-after-free".into(),
        frames: stack([user, "dev_run".into()]),
        allocated: stack(["dev_new".into(), "dev_add".into()]),
        freed: stack(["dev_put".into(), format!("dev_cancel{defect}")]),
        corrupted: false,
        clues: Clues { damage: Damage::UseAfterFree, ..Clues::default() }.into(),
    }
}

struct Actors {
    shared_state: SharedState,
    triage: triage::Triage,
    /// The template for every event. Only the id and the subject of its envelope change.
    template: Record,
}

impl Actors {
    fn append(&mut self, subject: Subject, event: Event) {
        let mut record = self.template.clone();
        (record.sequence.0, record.event) = (self.shared_state.position.0 + 1, Some(event));
        (record.envelope.id, record.envelope.subject) = (EventId::generate(), subject);
        self.shared_state.evolve(&record);
        abaci_rules::Rules::evolve(&mut self.triage, &record);
    }

    /// Decides and answers jobs until nothing is due.
    fn settle(&mut self, report: &Report) -> Option<()> {
        loop {
            let task = self.shared_state.task(self.template.envelope.task)?;
            let due = [
                decide(&intent::Intent, task),
                decide(&build::Build::default(), task),
                decide(&fuzz::Fuzz::default(), task),
                decide(&self.triage, task),
                decide(&bisect::Bisect, task),
                decide(&fixmatch::FixMatch, task),
                decide(&repair::Repair::default(), task),
                decide(&notify::Notify, task),
            ];
            let Decision { subject, event, .. } = due.into_iter().flatten().next()?;
            self.append(subject.clone(), event.clone());
            if let Event::JobRequested { job, work } = event {
                let outcome = match work {
                    Work::ReadReport(_) => ReportRead { report: Some(report.clone()) }.into(),
                    Work::Judge(_) => Judged { judgement: None }.into(),
                    _ => Delivered::NoWebhook.into(),
                };
                self.append(subject, Event::JobFinished { job, outcome });
            }
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (task, owner) = (TaskId::generate(), UserId("user".into()));
    let origin =
        Origin { source: Source::Cli, task, owner, cause: None, basis: None, rules_version: 0 };
    let template = Record::decode(
        Sequence(0),
        &Sealed::new(origin, Subject::task(task), None, &Event::TaskFinished {}).json,
    )?;
    let mut actors = Actors {
        shared_state: SharedState::default(),
        triage: triage::Triage::default(),
        template,
    };
    let goal = Goal::Fuzz { sentence: String::new(), duration_secs: None };
    let options = Options { no_analysis: true, ..Options::default() };
    let request =
        Request { goal, repo: None, revision: None, upstream: None, config: None, options };
    actors.append(Subject::task(task), Event::TaskRequested { request });
    actors.append(
        Subject::task(task),
        Event::TaskPlanned { plan: Plan { duration_secs: Some(1), ..Plan::default() } },
    );

    let (mut rng, mut defects) = (StdRng::seed_from_u64(1), 0);
    println!("| Crashes | Defects | Bugs | µs a crash | Baseline |\n|---|---|---|---|---|");
    for row in 1..=ROWS {
        let start = Instant::now();
        for _ in 0..CRASHES / ROWS {
            // One crash in ten is of a new defect, and each defect has three variants.
            let is_new = defects == 0 || rng.random_ratio(1, 10);
            defects += u32::from(is_new);
            let report = report(
                if is_new { defects } else { rng.random_range(1..=defects) },
                rng.random_range(0..3),
            );
            let crash = Crash::new(Artifact::of(&rng.random::<u64>().to_le_bytes()), None);
            actors.append(Subject::task(task), Event::CrashObserved { crash });
            actors.settle(&report);
        }
        let each = start.elapsed().as_micros() / u128::from(CRASHES / ROWS);
        let (known, new) = (Vec::from_iter((1..=defects).map(|it| report(it, 0))), report(0, 0));
        let start = Instant::now();
        black_box(
            known.iter().position(|it| identity::compare(it, &new).verdict == Likeness::Same),
        );
        let bugs = actors.shared_state.task(task).map_or(0, |task| task.cases.len());
        println!(
            "| {} | {defects} | {bugs} | {each} | {} |",
            row * CRASHES / ROWS,
            start.elapsed().as_micros()
        );
    }
    Ok(())
}
