//! Resolves a request without looking at any kernel tree. Flags override the sentence, and the
//! sentence overrides the defaults.

use abaci_events::{
    Arch, Compiler, Detector, EngineChoice, PlanPart, RemoteRevision, Request, Series, SeriesSource,
};
use abaci_messages::message;

use crate::intent::sentence::{
    self, NamedTree, Nicknames, ParsedSentence, SentenceError, SeriesWords, Stance, Subject,
};

const DEFAULT_DURATION_SECS: u64 = 600;
/// Somebody waits for the verdict on a series, and its builds and its bisection take time too.
const DEFAULT_SERIES_SECS: u64 = 180;

#[derive(Debug)]
pub struct ResolvedRequest {
    /// A URL or a path.
    pub repo: Option<String>,
    /// `None` means the repository's `HEAD`.
    pub revision: Option<String>,
    pub since: Option<String>,
    /// How the sentence speaks of a series. Commits are only a range of changes if they are too many,
    /// their branch is followed, or crashes are not to be analysed.
    pub series: Option<SeriesWords>,
    pub upstream: Option<RemoteRevision>,
    pub duration_secs: u64,
    pub arch: Arch,
    pub compiler: Compiler,
    pub detector: Detector,
    pub engine: EngineChoice,
    pub fault_injection: bool,
    pub subjects: Vec<Subject>,
    /// The parts of the plan that neither a flag nor the sentence gave.
    pub defaulted: Vec<PlanPart>,
}

impl ResolvedRequest {
    /// `trees` are the trees that the operator has named. A submitted crash has no sentence, so
    /// only its flags count.
    pub fn of(
        request: &Request,
        trees: &[NamedTree],
        nicknames: &Nicknames,
    ) -> Result<Self, SentenceError> {
        let (read, duration_secs) = match &request.goal {
            abaci_events::Goal::Fuzz { sentence, duration_secs } => (
                sentence::read_with(&sentence::without_nicknames(sentence, nicknames), trees)?,
                *duration_secs,
            ),
            _ => (ParsedSentence::default(), None),
        };
        if let (Some(words), None) = (&read.unknown_tree, &request.repo) {
            let cause = message!(sentence_unknown_tree, words = format!("{words:?}"));
            return Err(SentenceError { cause, cure: message!(sentence_cure_unknown_tree) });
        }
        let excludes = read.subjects.iter().any(|it| it.stance == Stance::Excluded);
        let names_nothing = read.subjects.iter().all(Subject::is_left_out)
            && read.since.is_none()
            && request.options.series.is_none();
        if excludes && names_nothing && request.options.targets.is_empty() {
            let cause = message!(sentence_only_exclusions);
            return Err(SentenceError { cause, cure: message!(sentence_cure_only_exclusions) });
        }
        // With `--repo`, ignore the tree in the sentence, since the other repository may lack that
        // tree's default branch.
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
            (PlanPart::Repo, repo.is_some() || tree.is_none()),
            (PlanPart::Branch, revision.is_some()),
            (PlanPart::Arch, arch.is_some()),
            (PlanPart::Compiler, compiler.is_some()),
            (PlanPart::Duration, duration_secs.is_some()),
            (PlanPart::Engine, engine.is_some()),
        ];
        let upstream = tree.as_ref().and_then(|tree| tree.upstream.as_ref()).map(|upstream| {
            let (repo, revision) = upstream.rsplit_once('#').unwrap_or((upstream, ""));
            RemoteRevision {
                repo: repo.into(),
                revision: Some(revision.to_owned()).filter(|it| !it.is_empty()),
            }
        });
        let upstream = request.upstream.clone().or(upstream).map(|upstream| {
            let Some(tree) = sentence::named(&upstream.repo, trees) else { return upstream };
            RemoteRevision { repo: tree.repo, revision: upstream.revision.or(tree.branch) }
        });
        // Only the built-in engine uses syzlang descriptions that the user gives.
        let default_engine =
            if options.syzlang.is_some() { EngineChoice::Builtin } else { EngineChoice::Auto };
        let named = options
            .targets
            .iter()
            .flat_map(|name| nicknames.get(name).map_or(std::slice::from_ref(name), Vec::as_slice))
            .map(|name| Subject::named(name));
        let is_series = |words: &SeriesWords| match *words {
            SeriesWords::LastCommits { count, .. } => {
                let is_short = count as usize <= Series::MAX_PATCHES;
                is_short && options.following.is_none() && !options.no_analysis
            }
            _ => true,
        };
        let series = read.series.filter(is_series);
        let default_secs = match series.is_some() || options.series.is_some() {
            true => DEFAULT_SERIES_SECS,
            false => DEFAULT_DURATION_SECS,
        };
        let stable_branch =
            tree.as_ref().zip(read.since.as_ref()).and_then(|(tree, it)| tree.series_of(it));
        let resolved = Self {
            revision: revision
                .or(stable_branch)
                .or(tree.as_ref().and_then(|tree| tree.branch.clone())),
            // The `repo` of an operator's tree may itself be the name of a built-in tree.
            repo: tree.map(|tree| sentence::named(&tree.repo, &[]).unwrap_or(tree).repo).or(repo),
            since: read.since,
            series,
            upstream,
            duration_secs: duration_secs.unwrap_or(default_secs),
            arch: arch.unwrap_or_default(),
            compiler: compiler.unwrap_or_default(),
            detector: Detector::default(),
            engine: engine.unwrap_or(default_engine),
            fault_injection: options.fault_injection || read.fault_injection,
            subjects: if options.targets.is_empty() { read.subjects } else { named.collect() },
            defaulted: given.into_iter().filter(|(_, is_given)| !is_given).map(|it| it.0).collect(),
        };
        resolved.with_detector(options.detector.or(read.detector).unwrap_or_default())
    }

    /// The series that the sentence names, if that needs nothing but the repository.
    pub fn series_source(&self) -> Result<Option<SeriesSource>, SentenceError> {
        match self.series {
            None => Ok(None),
            Some(SeriesWords::LastCommits { count, .. }) => {
                Ok(Some(SeriesSource::Commits { base: format!("HEAD~{count}") }))
            }
            Some(_) => Err(SentenceError {
                cause: message!(series_not_given),
                cure: message!(series_not_given_cure),
            }),
        }
    }

    /// Sets the detector. Only clang has KMSAN, so clang then becomes the default compiler.
    pub fn with_detector(mut self, detector: Detector) -> Result<Self, SentenceError> {
        self.detector = detector;
        if detector != Detector::Kmsan {
            return Ok(self);
        } else if self.defaulted.contains(&PlanPart::Compiler) {
            self.compiler = Compiler::Clang;
        }
        match (self.arch, self.compiler) {
            (Arch::X86_64, Compiler::Clang) => Ok(self),
            _ => Err(SentenceError {
                cause: message!(sentence_kmsan_unavailable),
                cure: message!(sentence_cure_kmsan_unavailable),
            }),
        }
    }
}
