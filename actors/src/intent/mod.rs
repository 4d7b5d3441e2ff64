//! IntentActor's job: turn a request into a plan, with its revisions and its target resolved.

mod reading;
mod revisions;
mod second_reading;
mod series;
mod target;

use abaci_csource::{MovedLines, Source};
use abaci_events::{
    Campaign, Detector, EngineChoice, Goal, Language, Plan, PlanPart, Publishing, Recipe,
    RepairPolicy, Request, Tree, TreeNames,
    job::{IntentJob, Planned},
};
use abaci_messages::message;
use abaci_rules::{ResolvedRequest, intent::Intent};
use abaci_runtime::{Error, Result};
use abaci_subsystem::Target;
use abaci_syzkaller::LoginFiles;

use crate::common::{
    convert,
    job::Job,
    runner::{ActorJobs, Effect, effect},
};
use revisions::{pin, pin_relative, pin_upstream, with_names};
pub use second_reading::ModelFallback;
pub use target::{ResolvedTarget, resolve_series_target, resolve_target};

impl ActorJobs for Intent {
    type Job = IntentJob;

    /// Planning usually fails because of what the request says, so the user is told at once.
    const RETRIES_FAILED_JOBS: bool = false;

    fn prepare(&self, work: IntentJob) -> Effect {
        let IntentJob::MakePlan(work) = work;
        effect(move |job| plan(job, &work.request))
    }
}

fn plan(job: &mut Job, request: &Request) -> Result<Planned> {
    let host = job.host.clone();
    if let Some(round) = &request.options.round {
        let mut plan = round.plan.clone();
        for pinned in plan
            .tree
            .iter_mut()
            .flat_map(|tree| [&mut tree.tip].into_iter().chain(&mut tree.upstream))
        {
            *pinned = pin(job, &pinned.repo, Some(&pinned.revision))?;
        }
        plan.tree = plan.tree.map(|tree| with_names(job, tree)).transpose()?;
        return Ok(Planned { plan, question: None });
    }
    let wanted = resolve(job, request)?;
    let planned = |plan| Ok(Planned { plan, question: None });
    if let Some(tree) =
        request.options.repair_inputs.as_ref().and_then(|inputs| inputs.tree.clone())
    {
        check_host(job, request, &wanted)?;
        let other = request.revision.as_deref().map(|it| pin(job, &tree.tip.repo, Some(it)));
        let tree = match other.transpose()? {
            Some(tip) => with_names(job, Tree { tip, series: None, ..tree })?,
            None => tree,
        };
        let repair = repair_policy(job, &tree);
        return planned(Plan { tree: Some(tree), repair, ..Plan::default() });
    }
    let Some(repo) = &wanted.repo else {
        let Goal::Fuzz { .. } = request.goal else { return planned(Plan::default()) };
        return Err(Error::new(message!(plan_no_tree), message!(plan_no_tree_cure)));
    };
    let syzkaller = check_host(job, request, &wanted)?;
    let store = job.store()?;
    let revision = wanted.revision.as_deref();
    let (series, tip) = match &request.options.series {
        Some(asked) => {
            if asked.pull_request.is_some() {
                host.repair.forge(repo)?;
            }
            let branch = (revision, !wanted.defaulted.contains(&PlanPart::Branch));
            series::resolve(job, &asked.source, repo, branch).map(|it| (Some(it.0), it.1))?
        }
        None => (None, pin(job, repo, revision)?),
    };
    let commit = convert::hash(&tip.commit)?;
    let upstream = wanted.upstream.as_ref().map(|it| pin_upstream(job, it, commit)).transpose()?;
    let source = Source::of_commit(&store, commit, convert::arch(wanted.arch))?;

    let (target, campaign) = match &request.goal {
        Goal::Analyse { log, .. } if wanted.subjects.is_empty() => {
            let report = abaci_report::parse(&job.get(log)?).unwrap_or_default();
            (
                abaci_subsystem::target_defining(
                    &source,
                    &[report.frames, report.allocated, report.freed].concat(),
                )?,
                None,
            )
        }
        Goal::Fuzz { sentence, .. } => {
            let since = wanted.since.as_deref().filter(|_| series.is_none());
            let since = since.map(|it| pin_relative(job, &tip, it)).transpose()?;
            let changed =
                since.as_ref().map(|it| store.changed(convert::hash(&it.commit)?, commit));
            let cancel = job.cancel.clone();
            let fallback = host.model.as_ref().map(|model| ModelFallback {
                model,
                journal: job,
                sentence,
                cancel: &cancel,
            });
            let resolved = match &series {
                Some(series) => {
                    let base = convert::hash(&series.base.commit)?;
                    let changed = MovedLines::between(&store, base, commit)?.changed_lines();
                    resolve_series_target(&source, &wanted.subjects, &changed)?
                }
                None => {
                    let changed = changed.transpose()?;
                    resolve_target(&source, &wanted.subjects, changed.as_deref(), fallback)?
                }
            };
            let resolved = match resolved {
                Ok(resolved) => resolved,
                Err(question) => {
                    return Ok(Planned { plan: Plan::default(), question: Some(question) });
                }
            };
            let mut campaign = Campaign::default();
            (campaign.engine, campaign.since, campaign.defaulted) =
                (wanted.engine, since, wanted.defaulted.clone());
            campaign.obstacles = resolved.obstacles(&source);
            (campaign.ignored, campaign.decided_by) = (resolved.ignored, resolved.decided_by);
            campaign.syscalls = resolved.target.syscalls.clone();
            campaign.refines =
                host.model.is_some() && request.options.syzlang.is_none() && series.is_none();
            (resolved.target, Some(campaign))
        }
        _ => match resolve_target(&source, &wanted.subjects, None, None)? {
            Ok(resolved) => (resolved.target, None),
            Err(question) => {
                return Ok(Planned { plan: Plan::default(), question: Some(question) });
            }
        },
    };
    let recipe = Recipe {
        arch: wanted.arch,
        base: request.config.clone(),
        options: target.all_options(),
        coverage: target.paths.clone(),
        compiler: wanted.compiler,
        detector: wanted.detector,
        fault_injection: wanted.fault_injection,
        syzkaller,
    };
    let (Target { paths, .. }, duration_secs) =
        (target, campaign.is_some().then_some(wanted.duration_secs));
    let (series, names) = (series.map(Box::new), TreeNames::default());
    let tree = with_names(job, Tree { tip, upstream, paths, recipe, series, names })?;
    planned(Plan { repair: repair_policy(job, &tree), tree: Some(tree), duration_secs, campaign })
}

/// A pull request for a fix would publish the unmerged patches under it too.
fn repair_policy(job: &Job, tree: &Tree) -> RepairPolicy {
    let policy = job.host.repair.policy(&tree.tip.repo);
    match tree.series {
        Some(_) => RepairPolicy { publishing: Publishing::Never, ..policy },
        None => policy,
    }
}

/// Resolves the request. A submitted report gets the detector that wrote it, because a kernel with
/// another one would wrongly look clean.
fn resolve(job: &Job, request: &Request) -> Result<ResolvedRequest> {
    let mut resolved = ResolvedRequest::of(request, &job.host.trees, &job.host.nicknames);
    if let (Goal::Analyse { log, .. }, None) = (&request.goal, request.options.detector)
        && let Some(report) = abaci_report::parse(&job.get(log)?)
        && let Some(needed) = Detector::needed_for(&report.kind)
    {
        resolved = resolved.and_then(|it| it.with_detector(needed));
    }
    resolved.map_err(|it| Error::new(it.cause, it.cure))
}

/// Checks that this host has what the guests will need, so that a missing tool is reported before
/// the fetch and the build. Returns whether to configure the kernel for syzkaller.
fn check_host(job: &Job, request: &Request, wanted: &ResolvedRequest) -> Result<bool> {
    let arch = convert::arch(wanted.arch);
    // A worker that only plans need not be able to run guests.
    let qemu =
        || if job.host.guests_run_elsewhere { Ok(()) } else { arch.qemu().locate().map(drop) };
    let (is_needed, logs_in) = match &request.goal {
        Goal::Analyse { reproducer: None, .. } | Goal::Publish { .. } => return Ok(false),
        Goal::Analyse { language: Language::C, .. }
        | Goal::Provoke { language: Language::C, .. } => {
            return Ok(qemu().map(|()| false)?);
        }
        Goal::Analyse { .. } | Goal::Provoke { .. } => (true, false),
        Goal::Fuzz { .. } => {
            (matches!(wanted.engine, EngineChoice::Syzkaller | EngineChoice::Both), true)
        }
    };
    qemu()?;
    let usable = job.host.syzkaller().and_then(|installation| {
        installation.guest_program("syz-executor", arch)?;
        logs_in.then(|| Ok(LoginFiles::gather(&job.host.root(wanted.arch), arch)?)).transpose()
    });
    match usable {
        Err(error) if is_needed => Err(error),
        usable => Ok(usable.is_ok()),
    }
}
