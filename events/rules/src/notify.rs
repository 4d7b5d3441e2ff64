//! NotifyActor: writes a card at each point that people care about, and has it delivered.

use abaci_events::{
    BugId, Card, CardKind, Event, EventId, Fact, Finding, FixVia, Goal, PatchKind, Source, Subject,
    job::{Deliver, Outcome},
};

use crate::{Case, Decisions, Progress, Rules, TaskState};

#[derive(Default)]
pub struct Notify;

impl Rules for Notify {
    const ACTOR: Source = Source::Notify;

    fn decide(&self, out: &mut Decisions<'_>) {
        let task = out.task;
        for (cause, card) in cards_due(task) {
            out.because(cause);
            match task
                .cards
                .iter()
                .find(|issued| (issued.kind, issued.bug) == (card.kind, card.bug))
            {
                Some(issued) => drop(out.ask(Deliver { card: issued.clone() })),
                None => out.publish(Subject::cards(task.id), Event::CardIssued { card }),
            }
        }
    }
}

/// Whether every card that is due has had its delivery tried, so that the task may end.
pub(crate) fn all_delivered(task: &TaskState) -> bool {
    let jobs = task.jobs.values();
    let delivered =
        jobs.filter(|job| matches!(job.progress, Progress::Finished(Outcome::Deliver(_))));
    delivered.count() >= cards_due(task).len()
}

fn cards_due(task: &TaskState) -> Vec<(EventId, Card)> {
    let mut cards = Vec::from_iter(task.planned.map(|planned| (planned, task_started(task))));
    for case in &task.cases {
        let due = [Some(crash_found(task, case)), cause_located(case), fix_proposed(case)];
        cards.extend(due.into_iter().flatten().map(|card| (case.latest, card)));
    }
    cards
}

fn card(kind: CardKind, bug: Option<BugId>, title: &str, facts: Vec<(&str, String)>) -> Card {
    let facts = facts.into_iter().map(|(label, value)| Fact { label: label.into(), value });
    Card { kind, bug, title: title.into(), facts: facts.collect() }
}

fn task_started(task: &TaskState) -> Card {
    let mut facts = vec![("Task", task.id.to_string())];
    if let Some(tree) = task.tree() {
        for (label, pinned) in [("Tree", Some(&tree.tip)), ("Upstream", tree.upstream.as_ref())] {
            facts.extend(pinned.map(|pinned| {
                (label, format!("{}#{} at {}", pinned.repo, pinned.revision, pinned.commit.short()))
            }));
        }
        if !tree.paths.is_empty() {
            facts.push((
                "Target",
                format!("{} on {}", tree.paths.join(", "), tree.recipe.arch.name()),
            ));
        }
    }
    let duration = task.plan.as_ref().and_then(|plan| plan.duration_secs);
    facts.extend(duration.map(|seconds| ("Fuzzing", format!("{seconds} s"))));
    let title = match &task.request.goal {
        Goal::Fuzz { sentence, .. } => sentence,
        Goal::Analyse { .. } => "analyse a submitted crash",
    };
    card(CardKind::TaskStarted, None, title, facts)
}

fn crash_found(task: &TaskState, case: &Case) -> Card {
    let mut facts = vec![("Bug", case.bug.to_string())];
    facts.extend(task.tree().map(|tree| ("Commit", tree.tip.commit.short().to_owned())));
    card(CardKind::CrashFound, Some(case.bug), &case.title, facts)
}

fn cause_located(case: &Case) -> Option<Card> {
    let bisection = case.cause.as_ref()?;
    let Finding::Commit { commit, confidence_ppm } = &bisection.finding else { return None };
    let runs: u32 = bisection.experiments.iter().map(|experiment| experiment.tally.runs).sum();
    let evidence = format!(
        "{runs} runs on {} of the tree's commits; confidence {}.{}%",
        bisection.experiments.len(),
        confidence_ppm / 10_000,
        confidence_ppm / 1_000 % 10,
    );
    let facts = vec![("Cause", commit.to_string()), ("Evidence", evidence)];
    Some(card(CardKind::CauseLocated, Some(case.bug), &case.title, facts))
}

fn fix_proposed(case: &Case) -> Option<Card> {
    let mut facts = Vec::new();
    if let Some(fix) = case.fix().filter(|_| case.is_closed()) {
        let via = match fix.via {
            FixVia::FixesTag => "its Fixes: tag names the cause",
            FixVia::Bisect => "found by bisection",
        };
        facts.push(("Fix", format!("merge upstream commit {}; {via}", fix.commit)));
    }
    if let Some(patch) = &case.patch {
        if patch.kind == PatchKind::Revert {
            facts.push(("Stopgap", format!("revert {}", patch.of)));
            facts.extend(case.exhausted.clone().map(|reason| ("No backport", reason)));
        }
        facts.push((
            "Evidence",
            format!("no crash in {} runs on the patched kernel", patch.tally.runs),
        ));
    }
    if facts.is_empty() {
        return None;
    }
    facts.extend(case.abandoned.clone().map(|reason| ("No patch", reason)));
    Some(card(CardKind::FixProposed, Some(case.bug), &case.title, facts))
}
