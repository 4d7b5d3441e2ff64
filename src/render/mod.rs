//! Tasks, bugs and cards as text for people.

mod attribution;
mod bug;
mod event;
mod repair;

use abaci_events::{Card, Dropped, Engine, FuzzStats, Guests, Reach, job::Work};
use abaci_replay::{Bug, Purpose, Saved, Task};
use abaci_rules::notify::abridged;
pub use attribution::percent;
pub use bug::{bug, guilty, judgement, listed};
pub use event::{gist, receipt};
pub use repair::attempt;
use serde::Serialize;

const MOST_DROPPED: usize = 8;

pub fn count(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with('x') || noun.ends_with("sh") || noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

/// The name that a value has in JSON, so that people and scripts use one vocabulary.
pub fn name(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

pub fn time(time: chrono::DateTime<chrono::Utc>) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

pub type Fact = (&'static str, Option<String>);

pub fn block<'a>(
    heading: String,
    facts: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> String {
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!("  {label:<13}{}", value?.replace('\n', " ")))
    };
    let lines = facts.into_iter().filter_map(line);
    [heading.replace('\n', " ")].into_iter().chain(lines).collect::<Vec<_>>().join("\n")
}

fn path(saved: &Option<Saved>) -> Option<String> {
    saved.as_ref().map(|saved| saved.path.display().to_string())
}

pub fn card(card: &Card) -> String {
    let facts = card.facts.iter().map(|fact| (fact.label.as_str(), Some(fact.value.clone())));
    block(format!("{}: {}", card.kind.heading(), card.title), facts)
}

pub fn summary(task: &Task, bugs: &[Bug]) -> String {
    let bugs = bugs.iter().map(|bug| block(bug.title.clone(), bug::facts(bug)));
    [self::task(task)].into_iter().chain(bugs).collect::<Vec<_>>().join("\n\n")
}

fn fuzzing(engine: Engine, stats: &FuzzStats) -> String {
    let (seconds, runs, blocks) = (stats.elapsed_ms / 1000, stats.executions, stats.blocks);
    let (crashes, hangs) =
        (count(stats.crashes as usize, "crash"), count(stats.hangs as usize, "hang"));
    let coverage =
        if blocks > 0 { format!("{blocks} blocks") } else { format!("{} edges", stats.edges) };
    format!("{}: {seconds} s, {runs} executions, {coverage}, {crashes}, {hangs}", name(engine))
}

pub fn reach(reach: &Reach) -> [Fact; 2] {
    let share = format!("{}% of the target's {} blocks", reach.percent(), reach.blocks);
    [
        ("Covered", Some(share)),
        ("Not reached", Some(reach.unreached_list()).filter(|it| !it.is_empty())),
    ]
}

/// The first few, which are the target's own.
pub fn dropped(options: &[Dropped]) -> impl Iterator<Item = String> {
    let more = options.len().checked_sub(MOST_DROPPED).filter(|more| *more > 0);
    let first = options.iter().take(MOST_DROPPED).map(|it| format!("{}: {}", it.option, it.reason));
    first.chain(more.map(|more| format!("{more} more, which `abaci show --json` lists")))
}

fn task(task: &Task) -> String {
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
        ("Target", Some(abridged(&task.paths)).filter(|paths| !paths.is_empty())),
        (
            "Rounds",
            task.following.map(|_| {
                let next = task
                    .next_round
                    .map_or(String::new(), |it| format!("; the next is at {}", time(it)));
                format!("{}{next}", task.rounds)
            }),
        ),
        ("", task.round_failure.as_ref().map(|it| format!("in the last, {it}; {}", it.cure))),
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
        ("Guests", guests),
    ];
    facts.extend(
        campaign.engines.iter().map(|(engine, stats)| ("Fuzzing", Some(fuzzing(*engine, stats)))),
    );
    facts.extend(campaign.reach.iter().flat_map(reach));
    facts.extend(campaign.obstacles.iter().map(|it| ("Out of reach", Some(it.to_string()))));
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
    facts.extend(dropped(&campaign.dropped_options).map(|line| ("Dropped", Some(line))));
    facts.extend(campaign.notes.iter().map(|note| ("Note", Some(note.clone()))));
    facts.extend(
        task.parked
            .iter()
            .map(|it| ("Parked", Some(format!("{}; {}", it.failure, it.failure.cure)))),
    );
    facts.push(("", (!task.parked.is_empty()).then(|| format!("then: abaci retry {}", task.id))));
    let unfiled = task.unfiled_crashes;
    facts.push(("Unfiled", (unfiled > 0).then(|| format!("{unfiled} of its crashes"))));
    facts.push(("Failure", task.failure.as_ref().map(|failure| failure.to_string())));
    facts.push(("Output", path(&task.failure_log)));
    block(
        format!("Task {}: {}, with {}", task.id, name(task.status), count(task.bugs.len(), "bug")),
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
        let status = if task.parked.is_empty() { name(task.status) } else { "parked".into() };
        [task.id.to_string(), time(task.started), status, task.bugs.len().to_string(), request]
    };
    table(["TASK", "STARTED", "STATUS", "BUGS", "REQUEST"], tasks.iter().map(row), "No tasks.")
}

pub fn bug_list(bugs: &[Bug]) -> String {
    let row = |bug: &Bug| {
        [
            bug.id.to_string(),
            name(bug.status) + if bug.details.muted.is_some() { ", muted" } else { "" },
            format!("{} {}", name(bug.priority), bug.details.priority_score),
            bug.crashes.to_string(),
            bug.title.clone(),
        ]
    };
    table(["BUG", "STATUS", "PRIORITY", "CRASHES", "TITLE"], bugs.iter().map(row), "No bugs.")
}

/// Only the last column may hold text that is not ASCII.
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

/// What a job does, in a few words.
pub fn activity(work: &Work) -> String {
    match work {
        Work::MakePlan(_) => "plan (fetching)".into(),
        Work::Build(build) if build.spec.patch.is_some() => "build (patched)".into(),
        Work::Build(build) => format!("build {}", build.spec.commit.short()),
        Work::Describe(_) => "build (descriptions)".into(),
        Work::KeepSymbols(_) => "build (symbols)".into(),
        Work::Survey(_) => "fuzz (proving coverage)".into(),
        Work::Refine(_) => "fuzz (trying the model's descriptions)".into(),
        Work::SyzkallerSlice(_) => "fuzz (syzkaller)".into(),
        Work::Recheck(_) => "reproduce (an open bug)".into(),
        Work::Inspect(_) => "build (static checks)".into(),
        Work::WritePatch(_) => "repair (asking the model)".into(),
        Work::RecordBaseline(_) => "repair (recording programs)".into(),
        Work::Verify(_) => "repair (reproducer)".into(),
        Work::Regress(_) => "repair (regression)".into(),
        other => other.stage().name().into(),
    }
}
