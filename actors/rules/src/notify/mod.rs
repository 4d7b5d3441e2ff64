//! NotifyActor: writes a card at each point that people care about, and has it delivered.

use abaci_events::{
    BugId, Card, CardKind, DecidedBy, Event, Fact, Finding, Goal, Part, PatchKind, Pinned,
    Publishing, Source, Subject, job::Deliver,
};
use serde::{Deserialize, Serialize};

use crate::{
    Decisions, Rules,
    state::{
        case::Case,
        pending::{IssuedCard, cards_due, is_announced, is_sent, issued_card},
        task::TaskState,
    },
};

const MOST_NAMES: usize = 24;

#[derive(Default, Serialize, Deserialize)]
pub struct Notify;

impl Rules for Notify {
    const ACTOR: Source = Source::Notify;

    fn decide(&self, out: &mut Decisions<'_>) {
        let task = out.task;
        if let Some(planned) = task.planned.filter(|_| !is_announced(task)) {
            out.because(planned);
            tell(out, task.announcement.as_ref(), task_started(task));
        }
        for case in task.busy_cases() {
            out.because(case.latest);
            for card in cards_due(task, case).filter_map(|kind| card_of_case(task, case, kind)) {
                tell(out, issued_card(case, card.kind), card);
            }
        }
    }

    fn wind_down(&self, out: &mut Decisions<'_>) {
        self.decide(out);
    }
}

fn tell(out: &mut Decisions<'_>, issued: Option<&IssuedCard>, card: Card) {
    match issued {
        None => out.publish(Subject::cards(out.task.id), Event::CardIssued { card }),
        Some((card, _)) if !is_sent(out.task, issued) => {
            out.ask(Deliver { card: card.clone() });
        }
        Some(_) => {}
    }
}

fn card_of_case(task: &TaskState, case: &Case, kind: CardKind) -> Option<Card> {
    match kind {
        CardKind::CrashFound => Some(crash_found(task, case)),
        CardKind::CauseLocated => cause_located(case),
        _ => fix_proposed(task, case),
    }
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
            facts.extend(campaign.obstacles.iter().map(|it| ("Out of reach", it.to_string())));
            facts.extend(tree.recipe.fault_injection.then(|| ("Faults", "injected".into())));
            facts.push((
                "Compiler",
                marked(Part::Compiler, lower(format!("{:?}", tree.recipe.compiler))),
            ));
            facts.push(("Engine", marked(Part::Engine, lower(format!("{:?}", campaign.engine)))));
        }
    }
    if let Some(following) = task.request.options.following {
        let every = following.every_secs.map_or(String::new(), |it| format!(", every {it} s"));
        let life = plan
            .and_then(crate::state::rounds::life_secs)
            .map_or("until it is cancelled".into(), |it| format!("for {it} s"));
        facts
            .push(("Following", format!("in rounds of {} s{every}, {life}", following.round_secs)));
    } else if let Some(seconds) = plan.and_then(|plan| plan.duration_secs) {
        facts.push(("Fuzzing", marked(Part::Duration, format!("{seconds} s"))));
    }
    let title = match &task.request.goal {
        Goal::Fuzz { sentence, .. } => sentence,
        _ if !task.given_patches().is_empty() => "test a patch",
        _ if task.errand().is_some() => "repair a bug",
        _ => "analyse a submitted crash",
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
        "{runs} runs on {} kernels; confidence {}.{}%",
        bisection.experiments.len(),
        confidence_ppm / 10_000,
        confidence_ppm / 1_000 % 10,
    );
    let mut facts = vec![("Cause", commit.to_string()), ("Evidence", evidence)];
    facts.extend(case.revert_shows().map(|shows| ("Check", shows.into())));
    Some(card(CardKind::CauseLocated, Some(case.bug), &case.title, facts))
}

fn fix_proposed(task: &TaskState, case: &Case) -> Option<Card> {
    let mut facts = Vec::new();
    if case.is_closed() {
        facts.extend(case.advice().map(|advice| ("Fix", advice)));
        facts.extend(case.warnings().map(|warning| ("Masking", warning)));
    }
    if let Some(patch) = &case.patch {
        if patch.kind == PatchKind::Revert {
            facts.push(("Stopgap", format!("revert {}", patch.of)));
            facts.extend(case.exhausted.clone().map(|reason| ("No backport", reason)));
        }
        facts.extend(case.patch_summary().map(|summary| ("Patch", summary)));
        facts.push((
            "Evidence",
            format!("no crash in {} runs on the patched kernel", patch.tally.runs),
        ));
        if task.plan.as_ref()?.repair.publishing == Publishing::OnApproval {
            facts.push(("To publish", format!("abaci approve {}", case.bug)));
        }
    }
    facts.extend(case.abandoned.clone().map(|reason| ("No patch", reason)));
    Some(card(CardKind::FixProposed, Some(case.bug), &case.title, facts))
}
