//! IntentActor's job: turn a request into a plan whose every name has been looked up.

pub mod target;

use abaci_csource::Source;
use abaci_events::{
    Campaign, EngineChoice, Goal, Language, Pinned, Plan, Recipe, Request, Tree,
    job::{IntentJob, Planned},
};
use abaci_git::Store;
use abaci_rules::{Wishes, intent::Intent};
use abaci_runtime::{Error, Result};
use abaci_subsystem::Target;
use abaci_syzkaller::Login;
use target::aim;

use crate::{
    common::{
        convert,
        job::Job,
        runner::{ActorJobs, Effect, effect},
    },
    intent::target::Adviser,
};

impl ActorJobs for Intent {
    type Job = IntentJob;

    /// A plan fails because of what it was asked for, so another try would not help.
    const RETRIES_FAILED_JOBS: bool = false;

    fn prepare(&self, work: IntentJob) -> Effect {
        let IntentJob::MakePlan(work) = work;
        effect(move |job| plan(job, &work.request))
    }
}

fn plan(job: &mut Job, request: &Request) -> Result<Planned> {
    let host = job.host.clone();
    if let Some(round) = &request.options.round {
        let (store, mut plan) = (job.store()?, round.plan.clone());
        for pinned in plan
            .tree
            .iter_mut()
            .flat_map(|tree| [&mut tree.tip].into_iter().chain(&mut tree.upstream))
        {
            *pinned = pin(&store, &pinned.repo, Some(&pinned.revision))?;
        }
        return Ok(Planned { plan, question: None });
    }
    let wishes = Wishes::of(request, &host.trees).map_err(|it| Error::new(it.cause, it.cure))?;
    let planned = |plan| Ok(Planned { plan, question: None });
    if let Some(tree) = request.options.errand.as_ref().and_then(|errand| errand.tree.clone()) {
        check_host(job, request, &wishes)?;
        let other =
            request.revision.as_deref().map(|it| pin(&job.store()?, &tree.tip.repo, Some(it)));
        let tree = Tree { tip: other.transpose()?.unwrap_or(tree.tip), ..tree };
        let repair = host.repair.policy(&tree.tip.repo);
        return planned(Plan { tree: Some(tree), repair, ..Plan::default() });
    }
    let Some(repo) = &wishes.repo else {
        let Goal::Fuzz { .. } = request.goal else { return planned(Plan::default()) };
        return Err(Error::new(
            "the sentence names no kernel tree",
            "add --repo with a path or URL, or name a tree such as linux-next or mainline",
        ));
    };
    let syzkaller = check_host(job, request, &wishes)?;
    let store = job.store()?;
    let tip = pin(&store, repo, wishes.revision.as_deref())?;
    let upstream = wishes.upstream.as_ref();
    let upstream = upstream.map(|it| pin(&store, &it.repo, it.revision.as_deref())).transpose()?;
    let commit = convert::hash(&tip.commit)?;
    let source = Source::of_commit(&store, commit, convert::arch(wishes.arch))?;

    let (target, campaign) = match &request.goal {
        Goal::Analyse { log, .. } if wishes.subjects.is_empty() => {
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
            let since =
                wishes.since.as_deref().map(|revision| match store.behind(commit, revision)? {
                    Some(old) => Ok(Pinned {
                        revision: revision.into(),
                        commit: convert::commit_id(old)?,
                        ..tip.clone()
                    }),
                    None => pin(&store, repo, Some(revision)),
                });
            let since = since.transpose()?;
            let changed =
                since.as_ref().map(|it| store.changed(convert::hash(&it.commit)?, commit));
            let cancel = job.cancel.clone();
            let adviser = host.model.as_ref().map(|model| Adviser {
                model,
                journal: job,
                sentence,
                cancel: &cancel,
            });
            let aim =
                match aim(&source, &wishes.subjects, changed.transpose()?.as_deref(), adviser)? {
                    Ok(aim) => aim,
                    Err(question) => {
                        return Ok(Planned { plan: Plan::default(), question: Some(question) });
                    }
                };
            let mut campaign = Campaign::default();
            (campaign.engine, campaign.since, campaign.defaulted) =
                (wishes.engine, since, wishes.defaulted.clone());
            campaign.obstacles = aim.obstacles(&source);
            (campaign.ignored, campaign.decided_by) = (aim.ignored, aim.decided_by);
            campaign.syscalls = aim.target.syscalls.clone();
            campaign.refines = host.model.is_some() && request.options.syzlang.is_none();
            (aim.target, Some(campaign))
        }
        _ => match aim(&source, &wishes.subjects, None, None)? {
            Ok(aim) => (aim.target, None),
            Err(question) => {
                return Ok(Planned { plan: Plan::default(), question: Some(question) });
            }
        },
    };
    let recipe = Recipe {
        arch: wishes.arch,
        base: request.config.clone(),
        options: target.all_options(),
        coverage: target.paths.clone(),
        compiler: wishes.compiler,
        fault_injection: wishes.fault_injection,
        syzkaller,
    };
    let (Target { paths, .. }, duration_secs) =
        (target, campaign.is_some().then_some(wishes.duration_secs));
    let repair = host.repair.policy(&tip.repo);
    planned(Plan {
        tree: Some(Tree { tip, upstream, paths, recipe }),
        duration_secs,
        campaign,
        repair,
    })
}

/// Guests come after a fetch and a build, which is too late to learn that something is missing.
/// Says whether the kernel is to suit syzkaller.
fn check_host(job: &Job, request: &Request, wishes: &Wishes) -> Result<bool> {
    let arch = convert::arch(wishes.arch);
    // A worker that only plans need not be able to run guests.
    let qemu = || if job.host.plans_for_others { Ok(()) } else { arch.qemu().locate().map(drop) };
    let (is_needed, logs_in) = match &request.goal {
        Goal::Analyse { reproducer: None, .. } | Goal::Publish { .. } => return Ok(false),
        Goal::Analyse { language: Language::C, .. }
        | Goal::Provoke { language: Language::C, .. } => {
            return Ok(qemu().map(|()| false)?);
        }
        Goal::Analyse { .. } | Goal::Provoke { .. } => (true, false),
        Goal::Fuzz { .. } => {
            (matches!(wishes.engine, EngineChoice::Syzkaller | EngineChoice::Both), true)
        }
    };
    qemu()?;
    let usable = job.host.syzkaller().and_then(|installation| {
        installation.guest_program("syz-executor", arch)?;
        logs_in.then(|| Ok(Login::gather(&job.host.root(arch), arch)?)).transpose()
    });
    match usable {
        Err(error) if is_needed => Err(error),
        usable => Ok(usable.is_ok()),
    }
}

fn pin(store: &Store, repo: &str, revision: Option<&str>) -> Result<Pinned> {
    let revision = revision.unwrap_or("HEAD");
    let commit = convert::commit_id(store.pin(repo, revision)?)?;
    Ok(Pinned { repo: repo.into(), revision: revision.into(), commit })
}
