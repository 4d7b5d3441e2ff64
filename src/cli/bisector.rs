//! Runs the bisection search for `abaci bisect`, with a user's command and in temporary work trees.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
};

use abaci_actors::convert::hash;
use abaci_events::{
    CommitId, Tally,
    job::{Revision, SearchEnd, SearchState, StepChosen},
};
use abaci_git::{Store, WorkTree};
use abaci_process::{Cancel, ProcessGroup};
use abaci_rules::bisect::search::{Listing, Overlap, command};

use crate::{
    error::{Error, Result},
    output, render,
};

/// This many runs give a first measure of the failure rate, if any of them fails.
const ENOUGH_RUNS: u32 = 30;
/// The command must fail at the bad revision within this many runs.
const MAX_RUNS: u32 = 100;
const SKIP: i32 = 125;

pub struct Bisector<'a> {
    pub search: SearchState,
    /// How many times the command was run, including runs that skipped their revision.
    pub runs: u32,
    overlaps: BTreeMap<CommitId, Vec<(CommitId, Overlap)>>,
    tester: Tester<'a>,
}

#[derive(Clone, Copy)]
struct Tester<'a> {
    store: &'a Store,
    cancel: &'a Cancel,
    command: &'a [OsString],
    listing: &'a Listing,
}

/// The result of a batch of runs on one revision. If the revision was skipped, the run that skipped
/// it is counted.
struct BatchResult {
    tally: Tally,
    is_skipped: bool,
}

impl<'a> Bisector<'a> {
    pub fn new(store: &'a Store, command: &'a [OsString], listing: &'a Listing) -> Self {
        let tester = Tester { store, cancel: &store.cancel, command, listing };
        Self { search: command::new_search(), runs: 0, overlaps: BTreeMap::new(), tester }
    }

    pub fn run(&mut self, jobs: usize) -> Result<SearchEnd> {
        let (tester, (sender, results)) = (self.tester, mpsc::channel());
        let mut idle = vec![WorkTree::new(tester.store)?];
        self.measure(&idle[0])?;
        std::thread::scope(|scope| {
            let mut search = || loop {
                match if self.search.pending.len() < jobs { self.step()? } else { StepChosen::Wait }
                {
                    StepChosen::Run { revision, runs, .. } => {
                        let tree = idle.pop().map_or_else(|| WorkTree::new(tester.store), Ok)?;
                        let sender = sender.clone();
                        let limit = command::batch_limit(&self.search, &revision, runs);
                        self.search.pending.push(revision.clone());
                        scope.spawn(move || {
                            let _ = sender.send((
                                tester.batch(&tree, &revision, limit),
                                revision,
                                tree,
                            ));
                        });
                    }
                    StepChosen::Wait => {
                        let (ran, revision, tree) =
                            results.recv().map_err(|_| abaci_process::Error::cancelled())?;
                        self.search.pending.retain(|it| *it != revision);
                        idle.push(tree);
                        self.record(&revision, &ran?);
                    }
                    StepChosen::End { end, .. } => return Ok(end),
                }
            };
            search().inspect_err(|_| tester.cancel.cancel())
        })
    }

    fn step(&mut self) -> Result<StepChosen> {
        let (Tester { store, listing, .. }, started) = (self.tester, std::time::Instant::now());
        let step = listing.step(&self.search, |commit| {
            if !self.overlaps.contains_key(commit) {
                let found = abaci_actors::overlaps(store, commit, listing.newest())?;
                self.overlaps.insert(commit.clone(), found);
            }
            Ok(self.overlaps[commit].clone())
        });
        tracing::debug!(target: "cost", step_ms = started.elapsed().as_millis());
        step
    }

    /// Measures how often the command fails at the bad revision.
    fn measure(&mut self, tree: &WorkTree<'_>) -> Result<()> {
        let bad = Revision { commit: self.tester.listing.newest().clone(), merged_with: None };
        let mut tally = Tally::default();
        while let Some(left @ 1..) =
            (if tally.crashes == 0 { MAX_RUNS } else { ENOUGH_RUNS }).checked_sub(tally.runs)
            && tally.crashes < command::FIRST_FAILURES
        {
            let ran = self.tester.batch(tree, &bad, Tally { runs: left, crashes: 1 })?;
            self.record(&bad, &ran);
            if ran.is_skipped {
                let cause = "the command exits with 125 at the bad revision, which skips it";
                return Err(Error::failed(cause, "give a --bad where the command can be run"));
            }
            tally = tally + ran.tally;
        }
        if tally.crashes > 0 {
            return Ok(());
        }
        let cause = format!("the command passed all of {MAX_RUNS} runs at the bad revision");
        Err(Error::failed(
            cause,
            "check --bad, and that the command exits with 1 to 127, except 125, when it fails",
        ))
    }

    fn record(&mut self, revision: &Revision, BatchResult { tally, is_skipped }: &BatchResult) {
        self.runs += tally.runs;
        let total = command::record(&mut self.search, revision, (!is_skipped).then_some(*tally));
        let result = total.map_or("skipped".into(), |it| {
            format!("failed {} of {}", it.crashes, render::count(it.runs as usize, "run"))
        });
        let merged =
            revision.merged_with.as_ref().map(|it| format!(", with {} merged", it.short()));
        output::note(&format!(
            "{}  {result}{}",
            revision.commit.short(),
            merged.unwrap_or_default()
        ));
    }
}

impl Tester<'_> {
    fn batch(self, tree: &WorkTree<'_>, revision: &Revision, limit: Tally) -> Result<BatchResult> {
        let (mut tally, mut commit) = (Tally::default(), hash(&revision.commit)?);
        if let Some(other) = &revision.merged_with {
            tree.check_out(commit)?;
            match tree.merge(hash(other)?)? {
                Some(merge) => commit = merge,
                None => return Ok(BatchResult { tally, is_skipped: true }),
            }
        }
        while tally.runs < limit.runs && tally.crashes < limit.crashes {
            // The last run may have changed tracked files.
            tree.check_out(commit)?;
            tally.runs += 1;
            match self.exit_code(tree.path(), &revision.commit)? {
                0 => {}
                SKIP => return Ok(BatchResult { tally, is_skipped: true }),
                _ => tally.crashes += 1,
            }
        }
        Ok(BatchResult { tally, is_skipped: false })
    }

    fn exit_code(self, tree: &Path, commit: &CommitId) -> Result<i32> {
        let (given, is_bad_end) = (Path::new(&self.command[0]), self.listing.newest() == commit);
        // A script that git does not track is in the user's directory and not in the work tree.
        let places = [tree.join(given), std::path::absolute(given).unwrap_or_default()];
        let program = places.into_iter().find(|it| given.components().count() > 1 && it.exists());
        let mut command = Command::new(program.as_deref().unwrap_or(given));
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            command.env_remove(name);
        }
        command.args(&self.command[1..]).current_dir(tree).env("PWD", tree);
        let started = ProcessGroup::spawn(
            command.stdin(Stdio::null()).stdout(std::io::stderr()),
            self.cancel,
        );
        let status = started.map(|mut group| group.child.wait());
        self.cancel.check()?;
        let status = match status {
            Ok(status) => status.map_err(abaci_process::Error::file(given))?,
            // Older revisions may lack a script that the bad one has.
            Err(_) if !is_bad_end => return Ok(SKIP),
            Err(error) => {
                return Err(Error::failed(
                    error.cause,
                    "give a program that is on the path, or the path of an executable file",
                ));
            }
        };
        status.code().filter(|code| *code < 128).ok_or_else(|| {
            let cure = "that stops a bisection, as in git; to count it as a failure, run it as sh -c '... || exit 1'";
            Error::failed(format!("at {} the command ended with {status}", commit.short()), cure)
        })
    }
}
