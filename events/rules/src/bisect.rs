//! BisectActor: finds the commit that brought a crash, and the upstream commit that ends it.

use abaci_events::{
    Bisection, BugId, CommitId, Event, Experiment, Finding, Pinned, Reproducer, Source, Tally,
    Tree, Verdict,
    job::{HistoryListed, ListHistory, ListLandmarks, LookUp, Probe, TrialResult},
};

use crate::{
    Case, Decisions, Rules,
    identity::same_reproduction,
    odds,
    search::{Search, Side, Step},
};

/// A search gives up after this many commits that cannot be tested.
const MOST_UNTESTABLE: usize = 24;
const MOST_SUSPECTS: usize = 32;

#[derive(Default)]
pub struct Bisect;

impl Rules for Bisect {
    const ACTOR: Source = Source::Bisect;

    fn decide(&self, out: &mut Decisions<'_>) {
        out.for_open_cases(bisect);
    }
}

fn bisect<'a>(out: &mut Decisions<'a>, case: &'a Case) -> Option<()> {
    let (bug, tree, reproducer) = (case.bug, out.task.tree()?, case.reproducer.as_ref()?);
    let mut bisector = Bisector { out, bug, tree, reproducer, experiments: Vec::new() };
    let event = if case.cause.is_none() {
        let finding = bisector.find_cause(case.fixed_in.as_ref())?;
        Event::CauseBisected {
            bug,
            bisection: Bisection { finding, experiments: bisector.experiments },
        }
    } else if case.fix_bisection.is_none() {
        let finding = bisector.find_fix(case.fix_search_since.as_ref()?)?;
        Event::FixBisected {
            bug,
            bisection: Bisection { finding, experiments: bisector.experiments },
        }
    } else {
        return None;
    };
    out.on_bug(bug, event);
    Some(())
}

struct Bisector<'o, 'a> {
    out: &'o mut Decisions<'a>,
    bug: BugId,
    tree: &'a Tree,
    reproducer: &'a Reproducer,
    experiments: Vec<Experiment>,
}

fn unknown(reason: impl Into<String>) -> Option<Finding> {
    Some(Finding::Unknown { reason: reason.into(), suspects: Vec::new() })
}

impl Bisector<'_, '_> {
    fn find_cause(&mut self, fixed_in: Option<&CommitId>) -> Option<Finding> {
        let tip = &self.tree.tip;
        // Kernels from before its fix have a regression's crash too, from the first cause.
        if let Some(fix) = fixed_in.filter(|fix| **fix != tip.commit)
            && self.test(tip, fix)? == Verdict::Clean
        {
            let range = self.range(&tip.commit, fix, Some(fix));
            return self.search(tip, range, Verdict::Crashes);
        }
        let upstream = self.tree.upstream.clone();
        let landmarks = &self.out.ask(ListLandmarks { tip: tip.clone(), upstream })?.commits;
        // Steps double, so that an old defect costs few builds, and the oldest landmark is always
        // tried. If the old ones cannot be tested, those that were stepped over are next.
        let last = landmarks.len().saturating_sub(1);
        let (first, rest): (Vec<usize>, Vec<usize>) =
            (0..landmarks.len()).partition(|at| (at + 1).is_power_of_two() || *at == last);
        let (mut crashing, mut oldest_crash) = (&tip.commit, None);
        for at in first.into_iter().chain(rest) {
            if Some(at) < oldest_crash
                || self.with_verdict(Verdict::Untestable).count() >= MOST_UNTESTABLE
            {
                continue;
            }
            match self.test(tip, &landmarks[at])? {
                Verdict::Crashes => (crashing, oldest_crash) = (&landmarks[at], Some(at)),
                Verdict::Untestable => {}
                Verdict::Clean => {
                    let range = self.range(crashing, &landmarks[at], None);
                    return self.search(tip, range, Verdict::Crashes);
                }
            }
        }
        let which = match landmarks.last().is_none_or(|oldest| oldest == crashing) {
            true => "where the history starts",
            false => "and the older releases that were tried cannot be tested",
        };
        unknown(format!("the defect is already in {}, {which}", crashing.short()))
    }

    fn find_fix(&mut self, since: &CommitId) -> Option<Finding> {
        let upstream = self.tree.upstream.as_ref()?;
        match self.test(upstream, &upstream.commit)? {
            Verdict::Crashes => return unknown("upstream still has the defect"),
            Verdict::Untestable => return unknown("upstream's tip cannot be tested"),
            Verdict::Clean => {}
        }
        // Without this check, a defect that needs the downstream tree would be "fixed" by the
        // first upstream commit tested.
        if self.test(upstream, since)? != Verdict::Crashes {
            return unknown(format!("upstream was not seen to crash at {}", since.short()));
        }
        let range = self.range(&upstream.commit, &self.tree.tip.commit, Some(since));
        self.search(upstream, range, Verdict::Clean)
    }

    fn range(&self, newest: &CommitId, without: &CommitId, from: Option<&CommitId>) -> ListHistory {
        ListHistory {
            repos: [&self.tree.tip].into_iter().chain(&self.tree.upstream).cloned().collect(),
            newest: newest.clone(),
            without: without.clone(),
            descending_from: from.cloned(),
            paths: self.tree.paths.clone(),
        }
    }

    /// Finds the first commit of the range whose verdict is `changed`.
    fn search(&mut self, repo: &Pinned, range: ListHistory, changed: Verdict) -> Option<Finding> {
        let history = match self.out.ask_with_state(range)? {
            (HistoryListed::Listed { .. }, job) => &job.history,
            (HistoryListed::TooLong { commits, limit }, _) => {
                return unknown(format!("the range has {commits} commits; the limit is {limit}"));
            }
        };
        let Some(mut search) = Search::new(history) else {
            return unknown("upstream has no later commit that this tree lacks");
        };
        while self.with_verdict(Verdict::Untestable).count() < MOST_UNTESTABLE {
            match search.step() {
                Step::Test(at) => {
                    let side = match self.test(repo, &history[at].commit)? {
                        Verdict::Untestable => Side::Unknown,
                        verdict if verdict == changed => Side::After,
                        _ => Side::Before,
                    };
                    search.record(at, side);
                }
                Step::Found(at) => {
                    let wanted =
                        LookUp { repo: repo.repo.clone(), commit: history[at].commit.clone() };
                    let commit = self.out.ask(wanted)?.0.clone();
                    return Some(Finding::Commit { commit, confidence_ppm: self.confidence() });
                }
                Step::Hidden(suspects) => {
                    let reason =
                        format!("{} commits remain, and no test tells them apart", suspects.len());
                    let suspects = suspects.iter().rev().take(MOST_SUSPECTS);
                    let suspects = suspects.map(|&at| history[at].commit.clone()).collect();
                    return Some(Finding::Unknown { reason, suspects });
                }
            }
        }
        unknown(format!("{MOST_UNTESTABLE} commits of the range could not be tested"))
    }

    fn test(&mut self, repo: &Pinned, commit: &CommitId) -> Option<Verdict> {
        let (verdict, runs) = match self.out.build(self.tree.build_of(repo, commit))? {
            Err(_) => (Verdict::Untestable, 0),
            Ok(kernel) => {
                match &self.out.ask(Probe(odds::trial(self.bug, kernel, self.reproducer)))?.0 {
                    TrialResult::Clean { runs } => (Verdict::Clean, *runs),
                    TrialResult::Crashed { runs, report, .. }
                        if same_reproduction(report, &self.reproducer.report) =>
                    {
                        (Verdict::Crashes, *runs)
                    }
                    TrialResult::Crashed { runs, .. } | TrialResult::Hung { runs, .. } => {
                        (Verdict::Untestable, *runs)
                    }
                    TrialResult::Unusable(_) => (Verdict::Untestable, 0),
                }
            }
        };
        let tally = Tally { runs, crashes: u32::from(verdict == Verdict::Crashes) };
        self.experiments.push(Experiment { commit: commit.clone(), verdict, tally });
        Some(verdict)
    }

    fn with_verdict(&self, verdict: Verdict) -> impl Iterator<Item = &Experiment> {
        self.experiments.iter().filter(move |experiment| experiment.verdict == verdict)
    }

    fn confidence(&self) -> u32 {
        let sure = self.with_verdict(Verdict::Clean).fold(odds::CERTAIN, |sure, clean| {
            let miss = odds::miss(self.reproducer.tally, clean.tally.runs);
            sure * (odds::CERTAIN - miss) / odds::CERTAIN
        });
        sure as u32
    }
}
