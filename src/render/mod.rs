//! Formats tasks, bugs and cards for the terminal, and summarises events for the pages too.

mod attribution;
mod bug;
mod coverage;
mod event;
mod repair;
mod workers;

use abaci_events::{
    ActorName, Card, DroppedOption, Engine, Failure, FuzzStats, Guests, Plan, TargetCoverage,
};
use abaci_messages::{Locale, Text, message};
use abaci_replay::{ArtifactFile, Bug, Purpose, Task, TestedTree};
use abaci_rules::abridged;
pub use attribution::percent;
pub use bug::{bug, fact_lines, guilty_facts, judgement};
pub use coverage::coverage;
pub use event::{activity, event_summary, receipt};
pub use repair::attempt;
use serde::Serialize;
pub use workers::load;

const MAX_DROPPED_OPTIONS: usize = 8;
const LABEL_WIDTH: usize = 12;

/// Writes a number with its English noun, such as "1 crash" or "2 crashes".
pub fn count(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with('x') || noun.ends_with("sh") || noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

/// The name of an enum's variant in JSON, so that people and scripts see the same word.
pub fn json_name(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

pub fn time(time: chrono::DateTime<chrono::Utc>) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

/// A label and its value. A fact without a value is not printed.
pub type Fact = (&'static str, Option<String>);

/// Formats a heading, and then one indented line for each label and value. A label whose value is
/// `None` is left out.
pub fn block<'a>(
    heading: String,
    facts: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> String {
    let line = |(label, value): (&str, Option<String>)| {
        // A Chinese character takes two columns of a terminal.
        let width = LABEL_WIDTH.saturating_sub(label.chars().filter(|c| !c.is_ascii()).count());
        Some(format!("  {label:<width$} {}", value?.replace('\n', " ")))
    };
    let lines = facts.into_iter().filter_map(line);
    [heading.replace('\n', " ")].into_iter().chain(lines).collect::<Vec<_>>().join("\n")
}

fn path(saved: &Option<ArtifactFile>) -> Option<String> {
    saved.as_ref().map(|saved| saved.path.display().to_string())
}

fn card_heading(card: &Card) -> Text {
    message!(show_labelled, label = card.kind.heading(), value = card.title)
}

pub fn card(card: &Card, locale: Locale) -> String {
    let labels = Vec::from_iter(card.facts.iter().map(|fact| fact.label.render(locale)));
    let values = card.facts.iter().map(|fact| Some(fact.value.render(locale)));
    block(card_heading(card).render(locale), labels.iter().map(String::as_str).zip(values))
}

/// Formats a task and its bugs. The task's failures, obstacles and notes are shown in `locale`.
pub fn summary(task: &Task, bugs: &[Bug], locale: Locale) -> String {
    let bugs = bugs.iter().map(|bug| block(bug.title.clone(), bug::facts(bug)));
    let verdict = task.verdict.as_ref().map(|it| {
        let heading =
            message!(show_labelled, label = message!(series_verdict), value = it).render(locale);
        let details = it
            .details()
            .into_iter()
            .map(|line| format!("\n  {}", line.render(locale).replace('\n', " ")));
        heading + &String::from_iter(details)
    });
    [self::task(task, locale)]
        .into_iter()
        .chain(bugs)
        .chain(verdict)
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// The tree's name and the kernel's version, as far as they are known.
fn kernel(tree: &TestedTree) -> Option<String> {
    let known = Vec::from_iter([&tree.tip.name, &tree.version].into_iter().flatten().cloned());
    (!known.is_empty()).then(|| known.join(", "))
}

/// Why a task cannot go on, and what an operator can do about it.
pub fn missing_actors(actors: Option<&[ActorName]>) -> Option<Text> {
    let names = Vec::from_iter(actors?.iter().map(|it| it.name()));
    (!names.is_empty()).then(|| message!(show_missing_actors, names, flag = names.join(",")))
}

fn plan_to_confirm(task: &Task, plan: &Plan, locale: Locale) -> String {
    let paths = abridged(plan.tree.as_ref().map_or(&[][..], |it| &it.paths)).render(locale);
    let time = plan.duration_secs.map_or(String::new(), |it| format!(" for {it} s"));
    format!("fuzz {paths}{time}; `abaci confirm {}` starts it", task.id)
}

fn fuzzing(engine: Engine, stats: &FuzzStats) -> String {
    let (seconds, runs, blocks) = (stats.elapsed_ms / 1000, stats.executions, stats.blocks);
    let (crashes, hangs) =
        (count(stats.crashes as usize, "crash"), count(stats.hangs as usize, "hang"));
    let coverage =
        if blocks > 0 { format!("{blocks} blocks") } else { format!("{} edges", stats.edges) };
    format!("{}: {seconds} s, {runs} executions, {coverage}, {crashes}, {hangs}", json_name(engine))
}

pub fn coverage_facts(reach: &TargetCoverage) -> [Fact; 2] {
    let share = format!("{}% of the target's {} blocks", reach.percent(), reach.blocks);
    [
        ("Covered", Some(share)),
        ("Not reached", Some(reach.unreached_list()).filter(|it| !it.is_empty())),
    ]
}

/// Lists the first few dropped Kconfig options. The target's own options come first.
pub fn dropped_options(options: &[DroppedOption]) -> impl Iterator<Item = String> {
    let more = options.len().checked_sub(MAX_DROPPED_OPTIONS).filter(|more| *more > 0);
    let first =
        options.iter().take(MAX_DROPPED_OPTIONS).map(|it| format!("{}: {}", it.option, it.reason));
    first.chain(more.map(|more| format!("{more} more, which `abaci show --json` lists")))
}

fn task(task: &Task, locale: Locale) -> String {
    let with_cure = |it: &Failure| Text::clauses([it.text(), it.cure.clone()]);
    let campaign = &task.campaign;
    let tree = task.repo.as_ref().zip(task.commit.as_ref());
    let (built, reused) = (task.builds, task.reused_builds);
    let guests = campaign.guests.map(|Guests { count: guests, cpus, memory_mb, small }| {
        let how = if campaign.kvm == Some(true) { "KVM" } else { "emulated" };
        let arch = campaign.arch.unwrap_or_default().name();
        let more = if small > 0 { format!(", and {small} with 1 CPU") } else { String::new() };
        format!(
            "{guests} with {} and {memory_mb} MB{more}, {arch}, {how}",
            count(cpus as usize, "CPU")
        )
    });
    let for_syzkaller = campaign.syzkaller_descriptions.first().map(|saved| {
        format!("{} and its .const go in syzkaller's sys/linux", saved.path.display())
    });
    let mut facts = vec![
        ("Request", task.sentence.clone()),
        ("Tree", tree.map(|(repo, commit)| format!("{repo} at {}", commit.short()))),
        ("Kernel", task.tree.as_ref().and_then(kernel)),
        (
            "Upstream",
            task.tree.as_ref().and_then(|it| Some(it.upstream.as_ref()?.text().render(locale))),
        ),
        (
            "Series",
            task.series.as_ref().map(|it| {
                message!(series_on_base, count = it.patches.len(), base = it.base).render(locale)
            }),
        ),
        ("Target", Some(abridged(&task.paths).render(locale)).filter(|paths| !paths.is_empty())),
        (
            "Rounds",
            task.following.map(|_| {
                let next = task
                    .next_round
                    .map_or(String::new(), |it| format!("; the next is at {}", time(it)));
                format!("{}{next}", task.rounds)
            }),
        ),
        (
            "",
            task.round_failure
                .as_ref()
                .map(|it| message!(show_last_round_failed, failure = with_cure(it)).render(locale)),
        ),
        ("Round of", task.round_of.map(|it| it.to_string())),
        (
            "Queued",
            (!task.queued.is_empty()).then(|| {
                format!(
                    "for a worker: {}",
                    Vec::from_iter(task.queued.iter().map(|it| it.name())).join(", ")
                )
            }),
        ),
        ("Stuck", missing_actors(task.missing_actors.as_deref()).map(|it| it.render(locale))),
        ("Plan", task.proposed_plan.as_ref().map(|it| plan_to_confirm(task, it, locale))),
        ("Answer", task.answered_by.map(|it| format!("task {it}"))),
        ("Guests", guests),
    ];
    facts.extend(
        campaign.engines.iter().map(|(engine, stats)| ("Fuzzing", Some(fuzzing(*engine, stats)))),
    );
    facts.extend(campaign.reach.iter().flat_map(coverage_facts));
    facts.extend(
        campaign.obstacles.iter().map(|it| ("Out of reach", Some(it.text().render(locale)))),
    );
    facts.extend([
        (
            "Coverage",
            campaign
                .coverage
                .as_ref()
                .filter(|it| !it.reached.is_empty())
                .map(|_| format!("abaci coverage {}", task.id)),
        ),
        ("Syzlang", path(&task.descriptions)),
        ("", for_syzkaller),
        ("Kernels", (built + reused > 0).then(|| format!("{built} built, {reused} reused"))),
        ("Model", (campaign.model_tokens > 0).then(|| format!("{} tokens", campaign.model_tokens))),
    ]);
    facts.extend(dropped_options(&campaign.dropped_options).map(|line| ("Dropped", Some(line))));
    facts.extend(campaign.notes.iter().map(|note| ("Note", Some(note.render(locale)))));
    facts.extend(
        task.parked.iter().map(|it| ("Parked", Some(with_cure(&it.failure).render(locale)))),
    );
    facts.push(("", (!task.parked.is_empty()).then(|| format!("then: abaci retry {}", task.id))));
    let unfiled = task.unfiled_crashes;
    facts.push(("Unfiled", (unfiled > 0).then(|| format!("{unfiled} of its crashes"))));
    facts.push(("Failure", task.failure.as_ref().map(|failure| failure.text().render(locale))));
    facts.push(("Output", path(&task.failure_log)));
    block(
        format!(
            "Task {}: {}, with {}",
            task.id,
            json_name(task.status),
            count(task.bugs.len(), "bug")
        ),
        facts,
    )
}

pub fn task_list(tasks: &[Task]) -> String {
    let row = |task: &Task| {
        let request = match task.purpose {
            Purpose::Repair => "(a repair)",
            Purpose::TestPatch => "(a test of patches)",
            Purpose::Publish => "(a pull request)",
            _ => task.sentence.as_deref().unwrap_or("(a submitted crash)"),
        };
        let request = request.into();
        let status = match task {
            Task { answered_by: Some(_), .. } => "answered".into(),
            Task { question: Some(_), .. } => "question".into(),
            _ if task.is_stuck() => "stuck".into(),
            _ if !task.parked.is_empty() => "parked".into(),
            _ => json_name(task.status),
        };
        [task.id.to_string(), time(task.started), status, task.bugs.len().to_string(), request]
    };
    table(["TASK", "STARTED", "STATUS", "BUGS", "REQUEST"], tasks.iter().map(row), "No tasks.")
}

pub fn bug_list(bugs: &[Bug]) -> String {
    let row = |bug: &Bug| {
        [
            bug.id.to_string(),
            json_name(bug.status) + if bug.details.muted.is_some() { ", muted" } else { "" },
            format!("{} {}", json_name(bug.priority), bug.details.priority_score),
            bug.crashes.to_string(),
            bug.title.clone(),
        ]
    };
    table(["BUG", "STATUS", "PRIORITY", "CRASHES", "TITLE"], bugs.iter().map(row), "No bugs.")
}

/// Formats a table, or returns `empty` if it has no rows. Widths are counted in bytes, so only the
/// last column may hold text that is not ASCII.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    empty: &str,
) -> String {
    let rows: Vec<[String; N]> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}  ")).collect();
        cells.trim_end().replace('\n', " ")
    };
    if rows.len() == 1 {
        empty.into()
    } else {
        rows.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

pub fn fetch_progress(percent: u32, attempt: u32) -> String {
    match attempt {
        1 => format!("The fetch has received {percent}% of its objects"),
        _ => {
            format!("The download broke. Attempt {attempt} has received {percent}% of the objects")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::block;

    #[test]
    fn values_line_up_and_a_long_label_is_still_apart_from_its_value() {
        let facts = ["Events", "事件", "Not recomputed"].map(|label| (label, Some("2".to_owned())));
        let expected = "Audit\n  Events       2\n  事件         2\n  Not recomputed 2";
        assert_eq!(block("Audit".into(), facts), expected);
    }
}
