//! `abaci bisect`

use std::{ffi::OsString, path::PathBuf};

use abaci_actors::{convert::hash, list_range};
use abaci_events::{
    CommitId, Experiment, Overlay, OverlayKind, Verdict,
    job::{Obstacle, SearchEnd, Tried},
};
use abaci_git::{CommitRange, HintInputs, Store};
use abaci_process::Cancel;
use abaci_rules::bisect::{LONGEST_RANGE, search::MAX_PENDING};
use serde::Serialize;

use crate::{
    cli::{bisector::Bisector, follow, home::Home},
    error::{Error, Result},
    render,
};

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
    /// Look before those at the commits that change or call this function there; may be repeated
    #[arg(long, value_name = "NAME", requires = "hint")]
    function: Vec<String>,
    /// Test this many revisions at once, each in a work tree of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=MAX_PENDING as i64))]
    jobs: u8,
    /// Run in a work tree; it exits with 0 to pass, 125 to skip, and 1 to 127 to fail
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Default, Serialize)]
struct Bisected {
    commit: Option<CommitId>,
    confidence: Option<f64>,
    revisions: usize,
    runs: u32,
    subject: Option<String>,
    /// A commit before the answer where the command passes, although it fails at an even older one.
    clean_between: Option<CommitId>,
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
        let mut searching = tokio::task::spawn_blocking(move || self.search(&store));
        let ended = tokio::select! {
            ended = &mut searching => ended,
            () = follow::interruption() => {
                cancel.cancel();
                searching.await
            }
        };
        let bisected =
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))?;
        home.format.print(&bisected, || text(&bisected))
    }

    fn search(&self, store: &Store) -> Result<Bisected> {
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
        let limit = LONGEST_RANGE as usize;
        let range = CommitRange { newest: bad, without: good, descending_from: None, limit };
        let files = Vec::from_iter(
            self.hint.iter().map(|it| it.trim_start_matches("./").trim_end_matches('/').to_owned()),
        );
        let leads =
            HintInputs { files: &files, functions: &self.function, ..HintInputs::default() };
        let listing = list_range(store, &range, &leads)?.map_err(|it| {
            let cause = format!("the range has {} commits; the limit is {limit}", it.commits);
            Error::usage(cause, "give a later --good")
        })?;
        let mut bisector = Bisector::new(store, &self.command, &listing);
        let end = bisector.run(self.jobs.into())?;

        let (tried, runs) = (bisector.search.tried, bisector.runs);
        let experiments = Vec::from_iter(tried.into_iter().map(|it| self.experiment(it)));
        let effort =
            Bisected { revisions: experiments.len(), runs, experiments, ..Bisected::default() };
        match end {
            SearchEnd::Outside => Err(Error::failed(
                format!(
                    "the command also fails at {:.12}, where the range starts",
                    start.to_string()
                ),
                "give an older --good, or check that the command tests what you mean",
            )),
            SearchEnd::Found { commit, confidence_ppm, clean_between } => Ok(Bisected {
                subject: Some(store.subject(hash(&commit)?)?),
                commit: Some(commit),
                confidence: Some(f64::from(confidence_ppm) / 1e6),
                clean_between,
                ..effort
            }),
            SearchEnd::Remaining { count, suspects, obstacle, .. } => {
                let why = match obstacle {
                    Obstacle::Untestable => "the commits that would tell them apart were skipped",
                    Obstacle::BrokenStretch => {
                        "so many of them in a row were skipped that the others were not tried"
                    }
                    Obstacle::Limit => {
                        "the limit of runs was reached before they could be told apart"
                    }
                };
                Ok(Bisected {
                    reason: Some(format!("{count} commits remain, and {why}")),
                    suspects,
                    ..effort
                })
            }
        }
    }

    fn experiment(&self, Tried { revision, tally }: Tried) -> Experiment {
        let verdict = match tally {
            None => Verdict::Untestable,
            Some(tally) if tally.crashes > 0 => Verdict::Crashes,
            Some(_) => Verdict::Clean,
        };
        let merge = |commit| Overlay {
            kind: OverlayKind::Merge,
            repo: self.repo.display().to_string(),
            commit,
        };
        Experiment {
            commit: revision.commit,
            verdict,
            tally: tally.unwrap_or_default(),
            overlay: revision.merged_with.map(merge),
            void_runs: 0,
            notes: Vec::new(),
        }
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
            let earlier = it.clean_between.as_ref().map(|clean| {
                format!(
                    "\nThe command also fails at older commits, but that failure is gone in {}.",
                    clean.short()
                )
            });
            format!(
                "{commit} (\"{subject}\") is the first bad commit\nConfidence {}, from {effort}{}",
                render::percent(confidence),
                earlier.unwrap_or_default()
            )
        }
        _ => {
            let suspects = String::from_iter(it.suspects.iter().map(|it| format!("\n  {it}")));
            format!("After {effort}, {}:{suspects}", it.reason.as_deref().unwrap_or_default())
        }
    }
}
