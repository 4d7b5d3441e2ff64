//! What a request comes to before any tree is looked at: its flags, then its sentence, then defaults.

use abaci_events::{Arch, Compiler, EngineChoice, Part, Remote, Request};

use crate::intent::sentence::{self, Misread, NamedTree, Reading, Subject};

const DEFAULT_DURATION_SECS: u64 = 600;

#[derive(Debug)]
pub struct Wishes {
    /// A URL or a path.
    pub repo: Option<String>,
    /// The repository's `HEAD` if absent.
    pub revision: Option<String>,
    pub since: Option<String>,
    pub upstream: Option<Remote>,
    pub duration_secs: u64,
    pub arch: Arch,
    pub compiler: Compiler,
    pub engine: EngineChoice,
    pub fault_injection: bool,
    pub subjects: Vec<Subject>,
    pub defaulted: Vec<Part>,
}

impl Wishes {
    /// `trees` are the operator's own. A submitted crash has only its flags.
    pub fn of(request: &Request, trees: &[NamedTree]) -> Result<Self, Misread> {
        let (read, duration_secs) = match &request.goal {
            abaci_events::Goal::Fuzz { sentence, duration_secs } => {
                (sentence::read_with(sentence, trees)?, *duration_secs)
            }
            _ => (Reading::default(), None),
        };
        // Another repository need not have the branch that the sentence's tree is known for.
        let (tree, repo) = match &request.repo {
            Some(flag) => (sentence::named(flag, trees), Some(flag.clone())),
            None => (read.tree, read.repo.clone()),
        };
        let options = &request.options;
        let (revision, arch) =
            (request.revision.clone().or(read.revision), options.arch.or(read.arch));
        let (compiler, engine) =
            (options.compiler.or(read.compiler), options.engine.or(read.engine));
        let duration_secs = duration_secs.or(read.duration_secs);
        let given = [
            (Part::Repo, repo.is_some() || tree.is_none()),
            (Part::Branch, revision.is_some()),
            (Part::Arch, arch.is_some()),
            (Part::Compiler, compiler.is_some()),
            (Part::Duration, duration_secs.is_some()),
            (Part::Engine, engine.is_some()),
        ];
        let upstream = tree.as_ref().and_then(|tree| tree.upstream.as_ref()).map(|upstream| {
            let (repo, revision) = upstream.rsplit_once('#').unwrap_or((upstream, ""));
            Remote {
                repo: repo.into(),
                revision: Some(revision.to_owned()).filter(|it| !it.is_empty()),
            }
        });
        let upstream = request.upstream.clone().or(upstream).map(|upstream| {
            let Some(tree) = sentence::named(&upstream.repo, trees) else { return upstream };
            Remote { repo: tree.repo, revision: upstream.revision.or(tree.branch) }
        });
        // Descriptions of the user's own are for the built-in engine.
        let usual_engine =
            if options.syzlang.is_some() { EngineChoice::Builtin } else { EngineChoice::Auto };
        let named = options.targets.iter().map(|name| Subject::named(name));
        Ok(Self {
            revision: revision.or(tree.as_ref().and_then(|tree| tree.branch.clone())),
            // An operator's name may stand for a usual tree.
            repo: tree.map(|tree| sentence::named(&tree.repo, &[]).unwrap_or(tree).repo).or(repo),
            since: read.since,
            upstream,
            duration_secs: duration_secs.unwrap_or(DEFAULT_DURATION_SECS),
            arch: arch.unwrap_or_default(),
            compiler: compiler.unwrap_or_default(),
            engine: engine.unwrap_or(usual_engine),
            fault_injection: options.fault_injection || read.fault_injection,
            subjects: if options.targets.is_empty() { read.subjects } else { named.collect() },
            defaulted: given.into_iter().filter(|(_, is_given)| !is_given).map(|it| it.0).collect(),
        })
    }
}
