//! `abaci score`

use abaci_messages::Text;
use std::{path::PathBuf, time::Instant};

use abaci_actors::convert::commit_id;
use abaci_demo::{
    DEBIAN_TARBALL, Generated,
    suite::{self, Exercise},
};
use abaci_events::{
    Bisection, BugId, Commit, Finding, Goal, Language, Options, PatchKind, RepairInputs, Request,
    TaskId,
};
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use super::{demo, doctor};
use crate::{
    cli::{connection::Connection, home::Home, repair_task},
    error::{Error, Result},
    output, render,
};

#[derive(clap::Args)]
pub struct Score {
    /// Only this defect; may be repeated
    #[arg(long, value_name = "DEFECT", value_parser = PossibleValuesParser::new(suite::EXERCISES.map(|it| it.defect)))]
    only: Vec<String>,
    /// The source of Linux 6.1, as a .tar.xz
    #[arg(long, value_name = "FILE", default_value = DEBIAN_TARBALL)]
    tarball: PathBuf,
}

#[derive(Serialize)]
struct Scored {
    model: String,
    /// How many defects got a verified patch. The fields after this are totals too.
    verified: usize,
    attempts: usize,
    tokens: u64,
    seconds: u64,
    defects: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    defect: &'static str,
    task: TaskId,
    bug: BugId,
    verified: bool,
    attempts: usize,
    tokens: u64,
    seconds: u64,
    /// Why the defect has no verified patch.
    reason: Option<Text>,
}

impl Score {
    pub async fn run(self, home: &Home) -> Result<()> {
        let host = home.host()?;
        let no_model =
            || Error::usage("there is no model to score", "give --model-url and --model");
        let model = host.model.as_ref().ok_or_else(no_model)?.name().to_owned();
        doctor::model(host).await?;
        let generated = demo::generate(home, suite::scenario, self.tarball)
            .await
            .map_err(|error| error.in_stage("set-up"))?;
        let (connection, mut defects) = (home.connect_or_create().await?, Vec::new());
        for exercise in suite::EXERCISES
            .iter()
            .filter(|it| self.only.is_empty() || self.only.iter().any(|name| name == it.defect))
        {
            output::note(&format!("Defect {}: {}", defects.len() + 1, exercise.defect));
            defects.push(try_one(home, &connection, &generated, exercise).await?);
        }
        let (verified, attempts) = (
            defects.iter().filter(|it| it.verified).count(),
            defects.iter().map(|it| it.attempts).sum(),
        );
        let (tokens, seconds) =
            (defects.iter().map(|it| it.tokens).sum(), defects.iter().map(|it| it.seconds).sum());
        let scored = Scored { model, verified, attempts, tokens, seconds, defects };
        home.format.print(&scored, || scored.text())
    }
}

/// Repairs one defect. The task is told the cause, so that only the repair is timed.
async fn try_one(
    home: &Home,
    connection: &Connection,
    generated: &Generated,
    exercise: &Exercise,
) -> Result<Row> {
    let commit = Commit {
        commit: commit_id(generated.commits[exercise.driver])?,
        subject: exercise.subject(),
    };
    let finding = Finding::Commit { commit, confidence_ppm: 1_000_000 };
    let (mut repair_inputs, mut options) = (RepairInputs::default(), Options::default());
    repair_inputs.cause = Some(Bisection {
        finding,
        experiments: Vec::new(),
        overlay: None,
        revert: None,
        older_than: None,
    });
    (options.repair_inputs, options.targets) = (Some(repair_inputs.into()), vec![exercise.path()]);
    let goal = Goal::Provoke {
        reproducer: connection.put_one(exercise.reproducer().as_bytes()).await?,
        language: Language::C,
    };
    let (repo, start) = (Some(generated.repo.display().to_string()), Instant::now());
    let (ended, bug) = repair_task::run(
        home,
        connection,
        Request { goal, repo, revision: None, upstream: None, config: None, options },
    )
    .await?;
    let attempts = Vec::from_iter(
        bug.details.repair.attempts.iter().filter(|it| it.kind == PatchKind::Written),
    );
    let verified = attempts.iter().any(|it| it.verified);
    let reason = attempts
        .last()
        .map_or(Some(Text::clauses(bug.details.notes.clone())), |it| it.reason.clone());
    let (task, tokens, seconds) =
        (ended.task.id, ended.task.campaign.model_tokens, start.elapsed().as_secs());
    Ok(Row {
        defect: exercise.defect,
        task,
        bug: bug.id,
        verified,
        attempts: attempts.len(),
        tokens,
        seconds,
        reason,
    })
}

impl Scored {
    fn text(&self) -> String {
        let row = |it: &Row| {
            let verdict = if it.verified { "yes" } else { "no" };
            [
                it.defect.into(),
                verdict.into(),
                it.attempts.to_string(),
                it.tokens.to_string(),
                it.seconds.to_string(),
                it.bug.to_string(),
                it.reason.clone().unwrap_or_default().to_string(),
            ]
        };
        let table = render::table(
            ["DEFECT", "VERIFIED", "ATTEMPTS", "TOKENS", "SECONDS", "BUG", "WHY NOT"],
            self.defects.iter().map(row),
            "",
        );
        let Self { model, verified, attempts, tokens, seconds, defects } = self;
        format!(
            "{table}\n\n{model}: {verified} of {} verified, with {}, {tokens} tokens and {seconds} s",
            defects.len(),
            render::count(*attempts, "attempt")
        )
    }
}
