//! The notify actor issues a card when a task starts, a crash is found, a cause is located or a fix
//! is proposed. It then requests the card's delivery.

use abaci_events::{
    BugId, Card, CardKind, DecidedBy, Detector, Event, Fact, Finding, Goal, PatchKind,
    PinnedRevision, PlanPart, Publishing, RoundSchedule, Series, Source, Subject, job::Deliver,
};
use abaci_messages::{Text, message};
use serde::{Deserialize, Serialize};

use crate::{
    Decisions, Rules, abridged,
    state::{
        case::Case,
        pending::{IssuedCard, cards_due, is_announced, is_sent, issued_card},
        rounds::total_duration_secs,
        task::TaskState,
    },
};

#[derive(Default, Serialize, Deserialize)]
pub struct Notify;

impl Rules for Notify {
    const ACTOR: Source = Source::Notify;

    fn decide(&self, out: &mut Decisions<'_>) {
        let task = out.task;
        if let Some(planned) = task.planned.filter(|_| !is_announced(task)) {
            out.because(planned);
            issue_or_deliver(out, task.announcement.as_ref(), task_started(task));
        }
        for case in task.busy_cases() {
            out.because(case.latest);
            for card in cards_due(task, case).filter_map(|kind| card_of_case(task, case, kind)) {
                issue_or_deliver(out, issued_card(case, card.kind), card);
            }
        }
    }

    fn wind_down(&self, out: &mut Decisions<'_>) {
        self.decide(out);
    }
}

fn issue_or_deliver(out: &mut Decisions<'_>, issued: Option<&IssuedCard>, card: Card) {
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

/// `facts` are pairs of a label and a value.
fn card(kind: CardKind, bug: Option<BugId>, title: Text, facts: Vec<(Text, Text)>) -> Card {
    let facts = facts.into_iter().map(|(label, value)| Fact { label, value });
    Card { kind, bug, title, facts: facts.collect() }
}

fn bug_card(kind: CardKind, case: &Case, facts: Vec<(Text, Text)>) -> Card {
    card(kind, Some(case.bug), Text::verbatim(&case.title), facts)
}

fn task_started(task: &TaskState) -> Card {
    let mut facts = vec![(message!(card_label_task), Text::verbatim(task.id))];
    let plan = task.plan.as_ref();
    let campaign = plan.and_then(|plan| plan.campaign.as_ref());
    let marked = |part, value: Text| match campaign.is_some_and(|it| it.defaulted.contains(&part)) {
        true => message!(card_default_value, value),
        false => value,
    };
    let pinned = |PinnedRevision { repo, revision, commit }: &PinnedRevision| match revision
        == commit.as_str()
    {
        true => message!(show_tree, name = repo, commit = commit.short()),
        false => message!(card_pinned_revision, repo, revision, commit = commit.short()),
    };
    if let Some(tree) = task.tree() {
        facts.push((message!(card_label_tree), marked(PlanPart::Branch, pinned(&tree.tip))));
        let kernel =
            [&tree.names.tree, &tree.names.version].into_iter().flatten().map(Text::verbatim);
        facts.extend(
            tree.names.version.as_ref().map(|_| (message!(card_label_kernel), Text::list(kernel))),
        );
        facts.extend(tree.upstream.as_ref().map(|it| (message!(card_label_upstream), pinned(it))));
        if !tree.paths.is_empty() {
            let arch = marked(PlanPart::Arch, Text::verbatim(tree.recipe.arch.name()));
            let target = message!(card_target_on_arch, paths = abridged(&tree.paths), arch);
            facts.push((message!(card_label_target), target));
        }
        if let Some(campaign) = campaign {
            facts
                .extend(campaign.since.as_ref().map(|it| (message!(card_label_since), pinned(it))));
            if let Some(Series { base, patches, .. }) = task.series() {
                let patches = message!(series_on_base, count = patches.len(), base);
                facts.push((message!(series_label), patches));
            }
            if campaign.decided_by == DecidedBy::Model {
                facts.push((message!(card_label_found_by), message!(card_found_by_model)));
            }
            let lists = [
                (message!(card_label_options), &tree.recipe.options),
                (message!(card_label_calls), &campaign.syscalls),
                (message!(card_label_ignored), &campaign.ignored),
            ];
            facts.extend(
                lists.into_iter().filter(|it| !it.1.is_empty()).map(|it| (it.0, abridged(it.1))),
            );
            for obstacle in &campaign.obstacles {
                facts.push((message!(card_label_out_of_reach), obstacle.text()));
            }
            if tree.recipe.detector != Detector::default() {
                let name = Text::verbatim(tree.recipe.detector.name());
                facts.push((message!(card_label_detector), name));
            }
            if tree.recipe.fault_injection {
                facts.push((message!(card_label_faults), message!(card_faults_injected)));
            }
            // The compiler and the engine are shown as the values of their flags.
            let [compiler, engine] =
                [format!("{:?}", tree.recipe.compiler), format!("{:?}", campaign.engine)]
                    .map(|name| Text::verbatim(name.to_lowercase()));
            facts.push((message!(card_label_compiler), marked(PlanPart::Compiler, compiler)));
            facts.push((message!(card_label_engine), marked(PlanPart::Engine, engine)));
        }
    }
    if let Some(RoundSchedule { round_secs, every_secs }) = task.request.options.following {
        let limit = match plan.and_then(total_duration_secs) {
            Some(seconds) => message!(card_for_seconds, seconds),
            None => message!(card_until_cancelled),
        };
        let rounds = match every_secs {
            Some(every_secs) => message!(card_rounds_at_intervals, round_secs, every_secs, limit),
            None => message!(card_rounds, round_secs, limit),
        };
        facts.push((message!(card_label_following), rounds));
    } else if let Some(seconds) = plan.and_then(|plan| plan.duration_secs) {
        let duration = marked(PlanPart::Duration, message!(card_seconds, seconds));
        facts.push((message!(card_label_fuzzing), duration));
    }
    let title = match &task.request.goal {
        Goal::Fuzz { sentence, .. } => Text::verbatim(sentence),
        _ if !task.given_patches().is_empty() => message!(card_title_test_patch),
        _ if task.repair_inputs().is_some() => message!(card_title_repair),
        _ => message!(card_title_analyse),
    };
    card(CardKind::TaskStarted, None, title, facts)
}

fn crash_found(task: &TaskState, case: &Case) -> Card {
    let mut facts = vec![(message!(card_label_bug), Text::verbatim(case.bug))];
    if let Some(tree) = task.tree() {
        facts.push((message!(card_label_commit), Text::verbatim(tree.tip.commit.short())));
    }
    bug_card(CardKind::CrashFound, case, facts)
}

fn cause_located(case: &Case) -> Option<Card> {
    let bisection = case.cause.as_ref()?;
    let Finding::Commit { commit, confidence_ppm } = &bisection.finding else { return None };
    let runs: u32 = bisection.experiments.iter().map(|experiment| experiment.tally.runs).sum();
    let kernels = bisection.experiments.len();
    let percent = format!("{}.{}", confidence_ppm / 10_000, confidence_ppm / 1_000 % 10);
    let mut facts = vec![
        (message!(card_label_cause), Text::verbatim(commit)),
        (message!(card_label_evidence), message!(card_bisection_evidence, runs, kernels, percent)),
    ];
    facts.extend(case.revert_result().map(|result| (message!(card_label_check), result)));
    Some(bug_card(CardKind::CauseLocated, case, facts))
}

fn fix_proposed(task: &TaskState, case: &Case) -> Option<Card> {
    let mut facts = Vec::new();
    if case.is_closed() {
        facts.extend(case.advice().map(|advice| (message!(card_label_fix), advice)));
        facts.extend(case.warnings().map(|warning| (message!(card_label_masking), warning)));
    }
    if let Some(patch) = &case.patch {
        if patch.kind == PatchKind::Revert {
            facts.push((message!(card_label_stopgap), message!(card_revert, commit = patch.of)));
            facts.extend(case.exhausted.clone().map(|why| (message!(card_label_no_backport), why)));
        }
        facts.extend(case.patch_summary().map(|summary| (message!(card_label_patch), summary)));
        let evidence = message!(card_patch_evidence, runs = patch.tally.runs);
        facts.push((message!(card_label_evidence), evidence));
        if task.plan.as_ref()?.repair.publishing == Publishing::OnApproval {
            let command = Text::verbatim(format_args!("abaci approve {}", case.bug));
            facts.push((message!(card_label_to_publish), command));
        }
    }
    facts.extend(case.abandoned.clone().map(|reason| (message!(card_label_no_patch), reason)));
    Some(bug_card(CardKind::FixProposed, case, facts))
}
