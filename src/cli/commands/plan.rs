//! `abaci plan`

use std::path::{Path, PathBuf};

use abaci_actors::{Host, ModelFallback, ResolvedTarget, convert, resolve_target};
use abaci_clients::MemoryJournal;
use abaci_csource::Source;
use abaci_events::{Arch, Compiler, DecidedBy, EngineChoice, Obstacle, PlanPart, Question};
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
pub struct Plan {
    #[command(flatten)]
    wish: SentenceArguments,
    /// A kernel tree in which to look the target up; it is only read
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

#[derive(Serialize)]
struct Shown {
    repo: Option<String>,
    branch: Option<String>,
    arch: Arch,
    duration_secs: u64,
    since: Option<String>,
    compiler: Compiler,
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
        let wishes =
            ResolvedRequest::of(&self.wish.request(&host)?, &host.trees).map_err(misread)?;
        let sentence = self.wish.sentence.join(" ");
        let planning = tokio::task::spawn_blocking(move || {
            let resolved = self.source.map(|source| look_up(&source, &sentence, &wishes, &host));
            Ok::<_, Error>(Shown::of(wishes, resolved.transpose()?))
        });
        let shown =
            planning.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        home.format.print(&shown, || shown.text())?;
        shown
            .question
            .map_or(Ok(()), |question| Err(Error::failed(&question.text, question.cure())))
    }
}

type TargetOrQuestion = std::result::Result<(ResolvedTarget, Vec<Obstacle>), Question>;

fn look_up(
    directory: &Path,
    sentence: &str,
    wishes: &ResolvedRequest,
    host: &Host,
) -> Result<TargetOrQuestion> {
    let (cancel, mut journal) = (Cancel::default(), MemoryJournal::default());
    let source = Source::of_directory(directory, convert::arch(wishes.arch), &cancel)?;
    // The default branch of a named tree may not exist in this checkout, so only a branch that the
    // user gave is used.
    let until =
        wishes.revision.as_deref().filter(|_| !wishes.defaulted.contains(&PlanPart::Branch));
    let until = until.unwrap_or("HEAD");
    let changed = wishes
        .since
        .as_ref()
        .map(|it| abaci_git::changed_in(directory, &it.replacen("HEAD", until, 1), until, &cancel));
    let fallback = host.model.as_ref().map(|model| ModelFallback {
        model,
        journal: &mut journal,
        sentence,
        cancel: &cancel,
    });
    let resolved =
        resolve_target(&source, &wishes.subjects, changed.transpose()?.as_deref(), fallback)?;
    if let Some(problem) = journal.0.pop().and_then(|last| last.problem) {
        output::note(&format!("warning: the model was no help: {problem}"));
    }
    Ok(resolved.map(|resolve_target| {
        let obstacles = resolve_target.obstacles(&source);
        (resolve_target, obstacles)
    }))
}

impl Shown {
    fn of(wishes: ResolvedRequest, resolved: Option<TargetOrQuestion>) -> Self {
        let target = |(ResolvedTarget { target, ignored, decided_by, .. }, obstacles)| Target {
            config: target.all_options().iter().map(|name| format!("CONFIG_{name}")).collect(),
            paths: target.paths,
            syscalls: target.syscalls,
            ignored,
            decided_by,
            obstacles,
        };
        let words = wishes.subjects.into_iter().flat_map(|subject| subject.words);
        Self {
            repo: wishes.repo,
            branch: wishes.revision,
            arch: wishes.arch,
            duration_secs: wishes.duration_secs,
            since: wishes.since,
            compiler: wishes.compiler,
            engine: wishes.engine,
            fault_injection: wishes.fault_injection,
            words: words.filter(|word| !word.contains(' ')).collect(),
            defaulted: wishes.defaulted,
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
