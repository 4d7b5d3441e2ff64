//! `abaci bisect`

use std::{ffi::OsString, path::PathBuf};

use abaci_actors::convert::commit_id;
use abaci_events::{
    CommitId, Experiment, Tally, Verdict,
    job::{Hint, HistoryCommit},
};
use abaci_git::{CommitRange, Hash, HintInputs, ListedCommit, Store};
use abaci_process::Cancel;
use abaci_rules::{
    bisect::search::{MAX_PENDING, Position, Step},
    state::experiments::TestResult,
};
use serde::Serialize;

use crate::{
    cli::{bisector::Bisector, follow, home::Home},
    error::{Error, Result},
    render,
};

const MAX_SUSPECTS: usize = 64;

#[derive(clap::Args)]
pub struct Bisect {
    /// A repository on this host, which is only read
    #[arg(long, value_name = "DIR")]
    repo: PathBuf,
    /// A revision where the command passes
    #[arg(long, value_name = "REV")]
    good: String,
    /// A revision where it fails, even if only sometimes
    #[arg(long, value_name = "REV")]
    bad: String,
    /// Look first at the commits that change this file or directory; may be repeated
    #[arg(long, value_name = "PATH")]
    hint: Vec<String>,
    /// Test this many revisions at once, each in a work tree of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=MAX_PENDING as i64))]
    jobs: u8,
    /// Run in a work tree; it exits with 0 to pass, 125 to skip, and 1 to 127 to fail
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Bisected {
    commit: Option<CommitId>,
    confidence: Option<f64>,
    revisions: usize,
    runs: u32,
    subject: Option<String>,
    /// If no single commit was found, the reason. `suspects` then has the commits that remain, the
    /// likeliest first.
    reason: Option<String>,
    suspects: Vec<CommitId>,
    experiments: Vec<Experiment>,
}

impl Bisect {
    pub async fn run(self, home: &Home) -> Result<()> {
        let cancel = Cancel::default();
        let store = Store::open_in_place(&self.repo, &home.cache, &cancel)?;
        home.create()?;
        let stop = cancel.clone();
        let mut searching = tokio::task::spawn_blocking(move || self.search(&store, &cancel));
        let ended = tokio::select! {
            ended = &mut searching => ended,
            () = follow::interruption() => {
                stop.cancel();
                searching.await
            }
        };
        let bisected =
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))?;
        home.format.print(&bisected, || text(&bisected))
    }

    fn search(&self, store: &Store, cancel: &Cancel) -> Result<Bisected> {
        let (good, bad) = (store.commit(&self.good)?, store.commit(&self.bad)?);
        // The search starts at the merge base. If the good revision is on another branch, the merge
        // base itself is not known to be good.
        let start = store.merge_base(good, bad)?.filter(|base| *base != bad).ok_or_else(|| {
            let cause = format!(
                "{} has no commits that follow from the history of {}",
                self.bad, self.good
            );
            Error::usage(cause, "give a --good that is older than --bad and shares its history")
        })?;
        let listed =
            store.list(&CommitRange { newest: bad, without: good, descending_from: None })?;
        let listed = listed.map_err(|it| {
            Error::usage(
                format!("the range has {} commits; the limit is {}", it.commits, it.limit),
                "give a later --good",
            )
        })?;
        let commits = Vec::from_iter([start].into_iter().chain(listed.iter().map(|it| it.commit)));
        let history = self.history(store, &listed, &commits)?;
        let mut bisector = Bisector::new(store, cancel, &self.command, &commits, &history);
        let step = bisector.run(self.jobs.into())?;

        let id = |at: &Position| commit_id(commits[*at]);
        let (found, reason, suspects) = match step {
            Step::Found { at: 0, .. } => {
                let cause = format!(
                    "the command also fails at {:.12}, where the range starts",
                    start.to_string()
                );
                return Err(Error::failed(
                    cause,
                    "give an older --good, or check that the command tests what you mean",
                ));
            }
            Step::Found { at, confidence } => {
                if let Some(parent) = listed[at - 1].forks_from.filter(|it| *it != start)
                    && bisector.fails_at(parent)?
                {
                    let (good, parent) = (&self.good, parent.to_string());
                    let cause = format!(
                        "the failure is gone in {good}, and came back with a branch from {parent:.12}, which has it"
                    );
                    return Err(Error::failed(
                        cause,
                        format!("bisect again with --bad {parent:.12} and an older --good"),
                    ));
                }
                (Some((at, confidence)), None, Vec::new())
            }
            Step::Hidden(suspects) => {
                (None, Some("the commits that would tell them apart were skipped"), suspects)
            }
            Step::Unsettled(suspects) => (
                None,
                Some("the limit of runs was reached before they could be told apart"),
                suspects,
            ),
            Step::Run { .. } | Step::Wait => (None, None, Vec::new()),
        };
        let experiment = |(at, tried): (&Position, &TestResult)| {
            let (verdict, tally) = match *tried {
                TestResult::Untestable => (Verdict::Untestable, Tally::default()),
                TestResult::Ran(tally) => {
                    (if tally.crashes > 0 { Verdict::Crashes } else { Verdict::Clean }, tally)
                }
            };
            Ok(Experiment {
                commit: id(at)?,
                verdict,
                tally,
                overlay: None,
                void_runs: 0,
                notes: Vec::new(),
            })
        };
        Ok(Bisected {
            commit: found.map(|it| id(&it.0)).transpose()?,
            confidence: found.map(|it| (it.1 * 1e6).floor().min(999_999.0) / 1e6),
            revisions: bisector.revisions(),
            runs: bisector.runs,
            subject: found.map(|it| store.subject(commits[it.0])).transpose()?,
            reason: reason.map(|why| format!("{} commits remain, and {why}", suspects.len())),
            suspects: suspects
                .iter()
                .take(MAX_SUSPECTS)
                .map(id)
                .collect::<abaci_runtime::Result<_>>()?,
            experiments: bisector.search.tried.iter().map(experiment).collect::<Result<_>>()?,
        })
    }

    fn history(
        &self,
        store: &Store,
        listed: &[ListedCommit],
        commits: &[Hash],
    ) -> Result<Vec<HistoryCommit>> {
        let paths = Vec::from_iter(
            self.hint.iter().map(|it| it.trim_start_matches("./").trim_end_matches('/').to_owned()),
        );
        let hints = store.hints(
            if paths.is_empty() { &[] } else { commits },
            &HintInputs { paths: &paths, ..HintInputs::default() },
        )?;
        let entry = |it: &ListedCommit| {
            let hint = if hints.get(&it.commit) == Some(&abaci_git::Hint::Target) {
                Hint::File
            } else {
                Hint::None
            };
            Ok(HistoryCommit {
                commit: commit_id(it.commit)?,
                parents: it.parents.clone(),
                touches: false,
                hint,
                forks_from: None,
            })
        };
        listed.iter().map(entry).collect()
    }
}

fn text(it: &Bisected) -> String {
    let effort = format!(
        "{} on {}",
        render::count(it.runs as usize, "run"),
        render::count(it.revisions, "revision")
    );
    match (&it.commit, &it.subject, it.confidence) {
        (Some(commit), Some(subject), Some(confidence)) => {
            format!(
                "{commit} (\"{subject}\") is the first bad commit\nConfidence {}, from {effort}",
                render::percent(confidence)
            )
        }
        _ => {
            let suspects = String::from_iter(it.suspects.iter().map(|it| format!("\n  {it}")));
            format!("After {effort}, {}:{suspects}", it.reason.as_deref().unwrap_or_default())
        }
    }
}
