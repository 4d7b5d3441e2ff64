//! `abaci plan`

use std::path::{Path, PathBuf};

use abaci_actors::{
    Host, ModelFallback, ResolvedTarget, convert, resolve_series_target, resolve_target,
};
use abaci_clients::MemoryJournal;
use abaci_csource::{MovedLines, Source};
use abaci_events::{
    Arch, Compiler, DecidedBy, Detector, EngineChoice, Obstacle, PlanPart, Question, SeriesSource,
};
use abaci_git::Store;
use abaci_process::Cancel;
use abaci_rules::{ResolvedRequest, abridged};
use serde::Serialize;

use crate::{
    cli::{home::Home, request::SentenceArguments},
    error::{Error, Result},
    output, render,
    request_checks::misread,
};

#[derive(clap::Args)]
#[command(mut_arg("sentence", |it| it.required(true)))]
pub struct Plan {
    #[command(flatten)]
    arguments: SentenceArguments,
    /// A kernel tree in which to look the target up; it is only read
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

#[derive(Serialize)]
struct PlanOutput {
    repo: Option<String>,
    branch: Option<String>,
    arch: Arch,
    duration_secs: u64,
    since: Option<String>,
    compiler: Compiler,
    detector: Detector,
    engine: EngineChoice,
    fault_injection: bool,
    /// The words of the sentence that may name the target.
    words: Vec<String>,
    defaulted: Vec<PlanPart>,
    #[serde(flatten)]
    target: Option<Target>,
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<Question>,
}

#[derive(Serialize)]
struct Target {
    paths: Vec<String>,
    config: Vec<String>,
    syscalls: Vec<String>,
    ignored: Vec<String>,
    decided_by: DecidedBy,
    obstacles: Vec<Obstacle>,
}

impl Plan {
    pub async fn run(self, home: &Home) -> Result<()> {
        let host = home.host()?;
        let resolved_request =
            ResolvedRequest::of(&self.arguments.request(&host)?, &host.trees, &host.nicknames)
                .map_err(misread)?;
        let sentence = self.arguments.sentence.join(" ");
        let planning = tokio::task::spawn_blocking(move || {
            let resolved =
                self.source.map(|source| look_up(&source, &sentence, &resolved_request, &host));
            Ok::<_, Error>(PlanOutput::of(resolved_request, resolved.transpose()?))
        });
        let plan =
            planning.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        home.format.print(&plan, || plan.text())?;
        plan.question.map_or(Ok(()), |question| Err(Error::failed(&question.text, question.cure())))
    }
}

type TargetOrQuestion = std::result::Result<(ResolvedTarget, Vec<Obstacle>), Question>;

fn look_up(
    directory: &Path,
    sentence: &str,
    resolved_request: &ResolvedRequest,
    host: &Host,
) -> Result<TargetOrQuestion> {
    let (cancel, mut journal) = (Cancel::default(), MemoryJournal::default());
    let source = Source::of_directory(directory, convert::arch(resolved_request.arch), &cancel)?;
    // The default branch of a named tree may not exist in this checkout, so only a branch that the
    // user gave is used.
    let until = resolved_request
        .revision
        .as_deref()
        .filter(|_| !resolved_request.defaulted.contains(&PlanPart::Branch));
    let until = until.unwrap_or("HEAD");
    let changed = resolved_request
        .since
        .as_ref()
        .map(|it| abaci_git::changed_in(directory, &it.replacen("HEAD", until, 1), until, &cancel));
    let fallback = host.model.as_ref().map(|model| ModelFallback {
        model,
        journal: &mut journal,
        sentence,
        cancel: &cancel,
    });
    let resolved = match resolved_request.series_source().map_err(misread)? {
        Some(SeriesSource::Commits { base }) => {
            let store = Store::open_in_place(directory, &host.cache, &cancel)?;
            let (base, tip) =
                (store.commit(&base.replacen("HEAD", until, 1))?, store.commit(until)?);
            let lines = MovedLines::between(&store, base, tip)?.changed_lines();
            resolve_series_target(&source, &resolved_request.subjects, &lines)?
        }
        _ => resolve_target(
            &source,
            &resolved_request.subjects,
            changed.transpose()?.as_deref(),
            fallback,
        )?,
    };
    if let Some(problem) = journal.0.pop().and_then(|last| last.problem) {
        output::note(&format!("warning: the model was no help: {problem}"));
    }
    Ok(resolved.map(|target| {
        let obstacles = target.obstacles(&source);
        (target, obstacles)
    }))
}

impl PlanOutput {
    fn of(resolved_request: ResolvedRequest, resolved: Option<TargetOrQuestion>) -> Self {
        let target = |(ResolvedTarget { target, ignored, decided_by, .. }, obstacles)| Target {
            config: target.all_options().iter().map(|name| format!("CONFIG_{name}")).collect(),
            paths: target.paths,
            syscalls: target.syscalls,
            ignored,
            decided_by,
            obstacles,
        };
        let words = resolved_request
            .subjects
            .into_iter()
            .filter(|it| !it.is_left_out())
            .flat_map(|subject| subject.words);
        Self {
            repo: resolved_request.repo,
            branch: resolved_request.revision,
            arch: resolved_request.arch,
            duration_secs: resolved_request.duration_secs,
            since: resolved_request.since,
            compiler: resolved_request.compiler,
            detector: resolved_request.detector,
            engine: resolved_request.engine,
            fault_injection: resolved_request.fault_injection,
            words: words.filter(|word| !word.contains(' ')).collect(),
            defaulted: resolved_request.defaulted,
            question: resolved.as_ref().and_then(|resolved| resolved.as_ref().err().cloned()),
            target: resolved.and_then(|resolved| resolved.ok()).map(target),
        }
    }

    fn text(&self) -> String {
        let marked = |part, text: String| {
            Some(if self.defaulted.contains(&part) { format!("{text} (default)") } else { text })
        };
        let listed =
            |names: &[String]| (!names.is_empty()).then(|| output::sentence(&abridged(names)));
        let mut facts = vec![
            (
                "Repository",
                marked(
                    PlanPart::Repo,
                    self.repo.clone().unwrap_or("none; `run` needs --repo".into()),
                ),
            ),
            ("Branch", marked(PlanPart::Branch, self.branch.clone().unwrap_or("HEAD".into()))),
            ("Since", self.since.clone()),
            ("Architecture", marked(PlanPart::Arch, self.arch.name().into())),
            ("Compiler", marked(PlanPart::Compiler, render::json_name(self.compiler))),
            ("Detector", Some(self.detector.name().into())),
            ("Engine", marked(PlanPart::Engine, render::json_name(self.engine))),
            ("Faults", self.fault_injection.then(|| "injected".into())),
            ("Fuzzing", marked(PlanPart::Duration, format!("{} s", self.duration_secs))),
        ];
        match &self.target {
            Some(target) => facts.extend([
                ("Target", listed(&target.paths)),
                ("Found by", (target.decided_by == DecidedBy::Model).then(|| "the model".into())),
                ("Options", listed(&target.config)),
                ("Calls", listed(&target.syscalls)),
                ("Ignored", listed(&target.ignored)),
            ]),
            None if self.question.is_some() => {}
            None => facts.push((
                "Target",
                listed(&self.words).map(|it| format!("{it}; --source looks it up")),
            )),
        }
        let obstacles = self.target.iter().flat_map(|target| &target.obstacles);
        facts.extend(obstacles.map(|it| ("Out of reach", Some(output::sentence(&it.text())))));
        render::block("Plan".into(), facts)
    }
}
