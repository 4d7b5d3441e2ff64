//! IntentActor's job: turn a request into a plan whose every name has been looked up.

use abaci_events::{
    Arch, Goal, Pinned, Plan, Recipe, Request, Tree,
    job::{Planned, Work},
};
use abaci_rules::{intent::Intent, sentence};
use abaci_tree::{Error, Hash, Result, Store, Target, tools};

use crate::{
    convert,
    job::Job,
    runtime::{Effect, Role, Runtime, effect},
};

const DEFAULT_DURATION_SECS: u64 = 600;

pub(crate) type IntentActor = Runtime<Intent>;

impl Role for Intent {
    fn prepare(&self, work: Work) -> Option<Effect> {
        let Work::MakePlan(work) = work else { return None };
        effect(move |job| Ok(Planned { plan: plan(job, &work.request)? }))
    }
}

fn plan(job: &Job, request: &Request) -> Result<Plan> {
    match &request.goal {
        Goal::Fuzz { sentence, duration_secs } => {
            let read = sentence::read(sentence).map_err(|it| Error::new(it.cause, it.cure))?;
            let repo = request.repo.as_ref().or(read.repo.as_ref()).ok_or_else(|| {
                Error::new(
                    "the sentence names no kernel tree",
                    "add --repo with a path or URL, or name a tree such as linux-next or mainline",
                )
            })?;
            let revision = request.revision.as_deref().or(read.revision.as_deref());
            let find = |store: &Store, tip| store.target_named(tip, &read.targets);
            Ok(Plan {
                tree: Some(tree(job, request, repo, revision, find)?),
                duration_secs: duration_secs.or(read.duration_secs).or(Some(DEFAULT_DURATION_SECS)),
            })
        }
        Goal::Analyse { log, .. } => {
            let report = abaci_report::parse(&job.get(log)?).unwrap_or_default();
            let functions = [report.frames, report.allocated, report.freed].concat();
            let find = |store: &Store, tip| store.target_defining(tip, &functions);
            let tree = |repo| tree(job, request, repo, request.revision.as_deref(), find);
            Ok(Plan { tree: request.repo.as_deref().map(tree).transpose()?, duration_secs: None })
        }
    }
}

fn tree(
    job: &Job,
    request: &Request,
    repo: &str,
    revision: Option<&str>,
    find: impl Fn(&Store, Hash) -> Result<Target>,
) -> Result<Tree> {
    // Guests come after a fetch and a build, which is too late to learn that QEMU is missing.
    if !matches!(request.goal, Goal::Analyse { reproducer: None, .. }) {
        tools::QEMU.locate()?;
    }
    let store = job.store()?;
    let tip = pin(&store, repo, revision)?;
    let upstream = request.upstream.as_ref();
    let upstream = upstream.map(|it| pin(&store, &it.repo, it.revision.as_deref())).transpose()?;
    let Target { paths, options } = find(&store, convert::hash(&tip.commit)?)?;
    let (base, coverage) = (request.config.clone(), paths.clone());
    let recipe = Recipe { arch: Arch::X86_64, base, options, coverage };
    Ok(Tree { tip, upstream, paths, recipe })
}

fn pin(store: &Store, repo: &str, revision: Option<&str>) -> Result<Pinned> {
    let revision = revision.unwrap_or("HEAD");
    let commit = convert::commit_id(store.pin(repo, revision)?)?;
    Ok(Pinned { repo: repo.into(), revision: revision.into(), commit })
}
