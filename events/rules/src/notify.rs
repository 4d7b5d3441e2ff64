//! NotifyActor: writes a card at each point that people care about, and has it delivered.

use abaci_events::{
    BugId, Card, CardKind, DecidedBy, Event, EventId, Fact, Finding, FixVia, Goal, Part, PatchKind,
    Pinned, Source, Subject,
    job::{Deliver, Outcome},
};

use crate::{Case, Decisions, Progress, Rules, TaskState};

const MOST_NAMES: usize = 24;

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

/// A list for people, who need not see hundreds of names.
pub fn abridged(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMES).filter(|(_, rest)| !rest.is_empty()) {
        Some((first, rest)) => format!("{} and {} more", first.join(", "), rest.len()),
        None => names.join(", "),
    }
}

fn task_started(task: &TaskState) -> Card {
    let mut facts = vec![("Task", task.id.to_string())];
    let plan = task.plan.as_ref();
    let campaign = plan.and_then(|plan| plan.campaign.as_ref());
    let marked = |part, text: String| match campaign.is_some_and(|it| it.defaulted.contains(&part))
    {
        true => format!("{text} (default)"),
        false => text,
    };
    let pinned = |it: &Pinned| format!("{}#{} at {}", it.repo, it.revision, it.commit.short());
    if let Some(tree) = task.tree() {
        facts.push(("Tree", marked(Part::Branch, pinned(&tree.tip))));
        facts.extend(tree.upstream.as_ref().map(|upstream| ("Upstream", pinned(upstream))));
        if !tree.paths.is_empty() {
            let arch = marked(Part::Arch, tree.recipe.arch.name().into());
            facts.push(("Target", format!("{} on {arch}", abridged(&tree.paths))));
        }
        if let Some(campaign) = campaign {
            let lower = |name: String| name.to_lowercase();
            let lists = [
                ("Options", &tree.recipe.options),
                ("Calls", &campaign.syscalls),
                ("Ignored", &campaign.ignored),
            ];
            facts.extend(campaign.since.as_ref().map(|since| ("Since", pinned(since))));
            facts.extend(
                (campaign.decided_by == DecidedBy::Model).then(|| ("Found by", "the model".into())),
            );
            facts.extend(
                lists.into_iter().filter(|it| !it.1.is_empty()).map(|it| (it.0, abridged(it.1))),
            );
            facts.extend(tree.recipe.fault_injection.then(|| ("Faults", "injected".into())));
            facts.push((
                "Compiler",
                marked(Part::Compiler, lower(format!("{:?}", tree.recipe.compiler))),
            ));
            facts.push(("Engine", marked(Part::Engine, lower(format!("{:?}", campaign.engine)))));
        }
    }
    let duration = plan.and_then(|plan| plan.duration_secs);
    facts.extend(
        duration.map(|seconds| ("Fuzzing", marked(Part::Duration, format!("{seconds} s")))),
    );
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
