//! Which bug a crash belongs to.

use abaci_events::{
    BugId, CommitId, Event, Familiarity, Filing, FirstOfGuise, Judgement, Likeness, Report,
    job::{FindFix, Judge, ReadReport},
};

use super::{Triage, scope};
use crate::{
    Decisions, identity,
    state::crash::CrashState,
    triage::registry::{CrashVariant, Registry, Standing},
};

/// How many crashes' logs are read at a time, with the one that is being filed.
const READ_AHEAD: usize = 4;
/// How many of the bugs that the rules are unsure of are put to the model.
const MOST_QUESTIONS: usize = 2;

enum Match {
    /// There is no judgement if the guise is known.
    Known(BugId, Option<Judgement>),
    /// There is one if some bug is like it.
    New(Option<Judgement>),
}

/// Whether a bug had been fixed in the tree that has now crashed.
enum Fixed {
    No,
    By(CommitId),
    /// It was called so, by no commit that the tree has.
    Reportedly,
    /// Only the commit that crashed can tell, and the plan has not named it yet.
    NotKnownYet,
}

/// How far the filing of a crash has got, unless it waits for a job of its own.
#[derive(PartialEq)]
enum Step {
    Decided,
    WaitsForPlan,
}

/// Crashes are filed one at a time and in order, since the bug that one opens may be the next one's
/// too. A crash that waits for a parked job or for the plan lets the others pass.
pub(super) fn file_next(triage: &Triage, out: &mut Decisions<'_>) {
    let (mut reading, has_parked) = (0, out.task.parked().next().is_some());
    for crash in out.task.untriaged() {
        let read = ReadReport { log: crash.crash.log.clone() };
        if reading == READ_AHEAD {
            break;
        } else if has_parked && out.is_out_of_reach(read.clone()) {
            continue;
        }
        out.because(crash.id);
        let read = out.ask(read).filter(|_| reading == 0);
        let step = read.and_then(|read| file(triage, out, crash, read.report.as_ref()));
        reading += usize::from(step != Some(Step::WaitsForPlan));
    }
}

fn file(
    triage @ Triage { registry, ledger }: &Triage,
    out: &mut Decisions<'_>,
    crash: &CrashState,
    report: Option<&Report>,
) -> Option<Step> {
    let Some(report) = report else {
        out.on_task(Event::CrashDismissed { crash: crash.id });
        return Some(Step::Decided);
    };
    let (task, scope, guise) = (out.task, scope(out.task), identity::guise(report));
    let open = |out: &mut Decisions<'_>, judgement, regression_of| {
        let (bug, repo) = (registry.next_id(&scope, &report.title), scope.1.clone());
        out.on_bug(
            bug,
            Event::BugOpened { bug, repo, report: report.clone(), judgement, regression_of },
        );
        Some(Step::Decided)
    };
    let found = match registry.exact(&scope, guise) {
        Some(bug) => Match::Known(bug, None),
        None => search(registry, out, crash, report)?,
    };
    let (mut bug, judgement) = match found {
        Match::Known(bug, judgement) => (bug, judgement),
        Match::New(judgement) => return open(out, judgement, None),
    };
    // People can merge bugs and their regressions into a ring.
    let (mut fixed_in, mut passed) = (None, Vec::new());
    // What an old kernel does says nothing of a fix in this one.
    let is_elsewhere = crash.crash.met_on.is_some();
    while !is_elsewhere && !passed.contains(&registry.root(bug)) {
        passed.push(registry.root(bug));
        fixed_in = match fixed(triage, out, bug)? {
            Fixed::No => break,
            Fixed::By(commit) => Some(commit),
            Fixed::Reportedly => None,
            Fixed::NotKnownYet => return Some(Step::WaitsForPlan),
        };
        match registry.standing(bug).returned_as {
            Some(later) => bug = registry.holder(later, guise),
            None => return open(out, None, Some(registry.root(bug))),
        }
    }
    // A regression in a guise of its own is found without passing the bug that was fixed.
    if let Some(old) = registry.entry(bug)?.regression_of
        && fixed_in.is_none()
        && !is_elsewhere
        && task.case(bug).is_none()
    {
        match fixed(triage, out, old)? {
            Fixed::By(commit) => fixed_in = Some(commit),
            Fixed::NotKnownYet => return Some(Step::WaitsForPlan),
            Fixed::No | Fixed::Reportedly => {}
        }
    }
    let known = registry.guise(bug, guise);
    let first = known.is_none_or(|it| it.first.is_none()).then(|| FirstOfGuise {
        report: report.clone(),
        log: crash.crash.log.clone(),
        judgement: judgement.filter(|_| known.is_none()),
    });
    let mut cases = registry.family(bug).into_iter().filter_map(|entry| task.case(entry.id));
    let analysed_as = cases
        .find(|case| case.analysed_as.is_none() && case.unreproduced.is_none())
        .map(|case| case.bug)
        .filter(|it| *it != bug);
    let title = registry
        .guises_of(registry.entry(bug)?)
        .next()
        .map_or(report, |it| &it.report)
        .title
        .clone();
    // Whoever sends a task on an errand wants it done.
    let familiarity = match registry.muted(bug).filter(|_| task.errand().is_none()) {
        Some(_) => Familiarity::Muted,
        None => ledger.familiarity(task, &registry.family(bug)),
    };
    let filing = Some(Filing { guise, first, analysed_as, fixed_in, is_elsewhere, familiarity });
    out.on_bug(bug, Event::CrashFiled { bug, crash: crash.id, title, filing });
    Some(Step::Decided)
}

fn search(
    registry: &Registry,
    out: &mut Decisions<'_>,
    crash: &CrashState,
    report: &Report,
) -> Option<Match> {
    // A reproducer shows which function loops, and no single crash does.
    for case in &out.task.cases {
        let known = case.reproducer.as_ref().map(|it| &it.report).filter(|it| it.clues.is_loop);
        let judgement = known.map(|known| identity::compare(known, report));
        if let Some(same) = judgement.filter(|it| it.verdict == Likeness::Same) {
            return Some(Match::Known(case.bug, Some(same)));
        }
    }
    let similar = registry.similar(&scope(out.task), report).into_iter();
    let judged: Vec<(BugId, &CrashVariant, Judgement)> = similar
        .map(|(bug, guise)| (bug, guise, identity::compare(&guise.report, report)))
        .collect();
    let with = |verdict| judged.iter().filter(move |it| it.2.verdict == verdict);
    let is_here = |guise: &CrashVariant| guise.report.frames.first() == report.frames.first();
    // A guise that tells little is like many defects, and must not lead one into another's bug.
    let is_ruled_out =
        |bug: BugId| with(Likeness::Different).any(|it| it.0 == bug && is_here(it.1));
    if let Some((bug, _, judgement)) = with(Likeness::Same).find(|it| !is_ruled_out(it.0)) {
        return Some(Match::Known(*bug, Some(judgement.clone())));
    }

    let mut doubtful: Vec<_> = with(Likeness::Unsure).filter(|it| !is_ruled_out(it.0)).collect();
    doubtful.sort_by_key(|it| it.1.report.title != report.title);
    let (mut asked, mut nearest) = (Vec::new(), None);
    for (bug, guise, doubt) in doubtful {
        if asked.contains(bug) {
            continue;
        }
        let answer = match &guise.first {
            Some((_, log)) if asked.len() < MOST_QUESTIONS => {
                let tree = out.task.tree();
                let question = Judge {
                    logs: [log.clone(), crash.crash.log.clone()],
                    doubt: doubt.reason.clone(),
                    tip: tree.map(|tree| tree.tip.clone()),
                    arch: tree.map(|tree| tree.recipe.arch).unwrap_or_default(),
                };
                out.ask_if_in_reach(question)?.and_then(|it| it.judgement.as_ref())
            }
            _ => None,
        };
        asked.push(*bug);
        let judgement = answer.filter(|it| it.verdict != Likeness::Unsure).unwrap_or(doubt);
        // In doubt a title decides, since that saves a bisection, and the fix puts it to the test.
        if judgement.verdict == Likeness::Same
            || judgement.verdict == Likeness::Unsure && guise.report.title == report.title
        {
            return Some(Match::Known(*bug, Some(judgement.clone())));
        }
        nearest.get_or_insert((bug, judgement));
    }
    let nearest = nearest
        .or_else(|| with(Likeness::Different).find(|it| is_here(it.1)).map(|it| (&it.0, &it.2)));
    Some(Match::New(nearest.map(|(bug, judgement)| Judgement {
        reason: format!("beside {bug}: {}", judgement.reason),
        ..judgement.clone()
    })))
}

/// A crash on a commit that is known to have the bug, or that lacks its fix, is no regression.
fn fixed(
    Triage { registry, ledger }: &Triage,
    out: &mut Decisions<'_>,
    bug: BugId,
) -> Option<Fixed> {
    let (family, tip) = (registry.family(bug), out.task.tree().map(|tree| &tree.tip));
    if tip.is_some_and(|tip| family.iter().any(|entry| entry.tips.contains(&tip.commit))) {
        return Some(Fixed::No);
    }
    let Standing { marked, fixes, .. } = registry.standing(bug);
    let has_repo = out.task.request.options.resolved_repo.is_some();
    if has_repo && out.task.awaits_plan() && (marked.is_some() || !fixes.is_empty()) {
        return Some(Fixed::NotKnownYet);
    }
    if let Some(tip) = tip {
        let mut was_searched = true;
        let named = marked.and_then(|(_, commit)| Some((commit.as_ref()?, &tip.repo)));
        let verified = fixes.iter().map(|fix| (&fix.commit.commit, &fix.repo));
        for (fix, repo) in named.into_iter().chain(verified) {
            let search = FindFix { tip: tip.clone(), repo: repo.clone(), fix: fix.clone() };
            match out.ask_if_in_reach(search)?.map(|found| &found.commit) {
                Some(Some(commit)) => return Some(Fixed::By(commit.clone())),
                Some(None) => {}
                None => was_searched = false,
            }
        }
        // A branch that is rebased loses the commit on which the bug was seen to be gone.
        if named.is_some()
            && was_searched
            && !ledger.was_gone(&out.task.owner, out.task.tree()?, &family)
        {
            return Some(Fixed::No);
        }
    }
    Some(if marked.is_some_and(|(at, _)| *at < out.task.position) {
        Fixed::Reportedly
    } else {
        Fixed::No
    })
}
