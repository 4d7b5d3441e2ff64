//! Runs the bisection search for `abaci bisect`, with a user's command and in temporary work trees.

use std::{
    ffi::OsString,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
};

use abaci_events::{Tally, job::HistoryCommit};
use abaci_git::{Hash, Store, WorkTree};
use abaci_process::{Cancel, ProcessGroup};
use abaci_rules::{
    bisect::search::{Costs, Direction, Position, Search, Step},
    state::experiments::TestResult,
};

use crate::{
    error::{Error, Result},
    output, render,
};

/// To measure the failure rate, the bad revision is run until it has failed this many times.
/// `ENOUGH_RUNS` runs suffice if it has failed at all.
const ENOUGH_FAILURES: u32 = 3;
const ENOUGH_RUNS: u32 = 30;
/// The command must fail at the bad revision within this many runs.
const MAX_RUNS: u32 = 100;
/// The search assumes that the first run of a revision needs a build, and that later runs do not.
const COSTS: Costs = Costs { build: 100, start: 1 };
/// The prior probability that the command also fails at the revision that the user calls good.
const GOOD_END_FAILS: f64 = 0.02;
const SKIP: i32 = 125;

pub struct Bisector<'a> {
    pub search: Search<'a>,
    /// How many times the command was run, including runs that skipped their revision.
    pub runs: u32,
    /// How many revisions were tested outside the search.
    others: usize,
    tester: Tester<'a>,
}

#[derive(Clone, Copy)]
struct Tester<'a> {
    store: &'a Store,
    cancel: &'a Cancel,
    command: &'a [OsString],
    /// The commits of the range, indexed by their position in the search.
    commits: &'a [Hash],
}

/// The result of a batch of runs on one revision. If the revision was skipped, the run that skipped
/// it is counted.
struct BatchResult {
    tally: Tally,
    is_skipped: bool,
}

impl<'a> Bisector<'a> {
    pub fn new(
        store: &'a Store,
        cancel: &'a Cancel,
        command: &'a [OsString],
        commits: &'a [Hash],
        history: &'a [HistoryCommit],
    ) -> Self {
        let (measured, tried, pending) = Default::default();
        let search = Search {
            history,
            direction: Direction::Cause,
            measured,
            tried,
            pending,
            costs: COSTS,
            outside: GOOD_END_FAILS,
            trusts_hints: false,
        };
        Self { search, runs: 0, others: 0, tester: Tester { store, cancel, command, commits } }
    }

    pub fn run(&mut self, jobs: usize) -> Result<Step> {
        let (tester, (sender, results)) = (self.tester, mpsc::channel());
        let mut idle = vec![WorkTree::new(tester.store)?];
        self.measure(&idle[0])?;
        std::thread::scope(|scope| {
            let mut step = || loop {
                match if self.search.pending.len() < jobs { self.search.step() } else { Step::Wait }
                {
                    Step::Run { at, runs } => {
                        let (tree, sender) = (
                            idle.pop().map_or_else(|| WorkTree::new(tester.store), Ok)?,
                            sender.clone(),
                        );
                        self.search.pending.push(at);
                        scope.spawn(move || {
                            sender.send((at, tester.batch(&tree, tester.commits[at], runs), tree))
                        });
                    }
                    Step::Wait => {
                        let (at, ran, tree) =
                            results.recv().map_err(|_| abaci_process::Error::cancelled())?;
                        self.search.pending.retain(|it| *it != at);
                        idle.push(tree);
                        self.record(at, &ran?);
                    }
                    end => return Ok(end),
                }
            };
            step().inspect_err(|_| tester.cancel.cancel())
        })
    }

    /// Tests a commit that is outside the searched range.
    pub fn fails_at(&mut self, commit: Hash) -> Result<bool> {
        let Some(TestResult::Ran(measured)) = self.search.tried.get(&self.search.history.len())
        else {
            return Ok(false);
        };
        let runs = Search::runs_to_clear(*measured, 0.01);
        let ran = self.tester.batch(&WorkTree::new(self.tester.store)?, commit, runs)?;
        (self.runs, self.others) = (self.runs + ran.tally.runs, self.others + 1);
        Ok(ran.tally.crashes > 0)
    }

    pub fn revisions(&self) -> usize {
        self.search.tried.len() + self.others
    }

    /// Measures how often the command fails at the bad revision.
    fn measure(&mut self, tree: &WorkTree<'_>) -> Result<()> {
        let (bad, mut tally) = (self.search.history.len(), Tally::default());
        while let Some(left @ 1..) =
            (if tally.crashes == 0 { MAX_RUNS } else { ENOUGH_RUNS }).checked_sub(tally.runs)
            && tally.crashes < ENOUGH_FAILURES
        {
            let ran = self.tester.batch(tree, self.tester.commits[bad], left)?;
            self.record(bad, &ran);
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

    fn record(&mut self, at: Position, BatchResult { tally, is_skipped }: &BatchResult) {
        self.runs += tally.runs;
        let tried = self.search.tried.entry(at).or_insert(TestResult::Ran(Tally::default()));
        *tried = match *tried {
            TestResult::Ran(earlier) if !is_skipped => TestResult::Ran(earlier + *tally),
            _ => TestResult::Untestable,
        };
        let result = match *tried {
            TestResult::Ran(it) => {
                format!("failed {} of {}", it.crashes, render::count(it.runs as usize, "run"))
            }
            TestResult::Untestable => "skipped".into(),
        };
        output::note(&format!("{:.12}  {result}", self.tester.commits[at].to_string()));
    }
}

impl Tester<'_> {
    fn batch(self, tree: &WorkTree<'_>, commit: Hash, runs: u32) -> Result<BatchResult> {
        let mut tally = Tally::default();
        while tally.runs < runs && tally.crashes == 0 {
            // The last run may have changed tracked files.
            tree.check_out(commit)?;
            tally.runs += 1;
            match self.exit_code(tree.path(), commit)? {
                0 => {}
                SKIP => return Ok(BatchResult { tally, is_skipped: true }),
                _ => tally.crashes += 1,
            }
        }
        Ok(BatchResult { tally, is_skipped: false })
    }

    fn exit_code(self, tree: &Path, commit: Hash) -> Result<i32> {
        let (given, is_bad_end, commit) =
            (Path::new(&self.command[0]), self.commits.last() == Some(&commit), commit.to_string());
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
            Error::failed(format!("at {commit:.12} the command ended with {status}"), cure)
        })
    }
}
