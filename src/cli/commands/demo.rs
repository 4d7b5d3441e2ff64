//! `abaci demo`

use std::path::PathBuf;

use abaci_demo::{DEBIAN_TARBALL, Generated, Scenario};
use abaci_process::{Cancel, tools};
use abaci_replay::Bug;

use super::run::Run;
use crate::{
    cli::{follow, home::Home, request::SentenceArguments},
    error::{Error, Result},
    input::TreeFlags,
    output,
};

#[derive(clap::Args)]
pub struct Demo {
    /// The source of Linux 6.1, as a .tar.xz
    #[arg(long, value_name = "FILE", default_value = DEBIAN_TARBALL)]
    tarball: PathBuf,
}

impl Demo {
    pub async fn run(self, home: &Home) -> Result<()> {
        let (scenario, mut host) = (abaci_demo::pigeonhole()?, home.host()?);
        output::note(
            "This demo adds a small driver to Linux, with a generated history and planted defects:",
        );
        scenario
            .defects
            .iter()
            .for_each(|defect| output::note(&format!("  - {}", defect.description)));
        let generated = generate(home, abaci_demo::pigeonhole, self.tarball)
            .await
            .map_err(|error| error.in_stage("set-up"))?;

        let (repo, sentence) = (generated.repo.display().to_string(), &scenario.sentence);
        let upstream = format!("{repo}#upstream");
        output::note(&format!(
            "ABACI is told none of that, only this:\n  abaci run {sentence:?} --repo {repo} --upstream {upstream}\n"
        ));
        let tree = TreeFlags { repo: Some(repo), upstream: Some(upstream), config: None };
        let run = Run::of(SentenceArguments {
            sentence: vec![sentence.clone()],
            tree,
            ..SentenceArguments::default()
        });
        // syzkaller does not know the driver, and a kernel that suits it takes longer to build.
        host.syzkaller = None;
        let ended = run.follow(home, host).await?;
        ended.print(home)?;
        output::note(&score(&scenario, &generated, &ended.bugs));
        Ok(())
    }
}

/// Makes a scenario's repository in the home, unless it is there.
pub async fn generate(
    home: &Home,
    scenario: fn() -> abaci_process::Result<Scenario>,
    tarball: PathBuf,
) -> Result<Generated> {
    let own_server = home.has_own_server().then_some(tools::NATS);
    for tool in
        [tools::GIT, tools::XZ, tools::QEMU].into_iter().chain(tools::KBUILD).chain(own_server)
    {
        tool.locate()?;
    }
    home.create()?;
    let (directory, cancel) = (home.root.join("demo"), Cancel::default());
    if !directory.exists() {
        output::note("Making its repository, which takes about a minute.");
    }
    let cancelled = cancel.clone();
    let generating = tokio::task::spawn_blocking(move || {
        abaci_demo::generate(&scenario()?, &tarball, &directory, &cancelled)
    });
    tokio::select! {
        Ok(generated) = generating => Ok(generated?),
        () = follow::interruption() => {
            cancel.cancel();
            Err(Error::failed("it was interrupted", "run the command again"))
        }
    }
}

/// Compares the answers with what was planted, once they are all in.
fn score(scenario: &Scenario, generated: &Generated, bugs: &[Bug]) -> String {
    let planted = |feature: &String| generated.commits.get(feature).map(|hash| hash.to_string());
    let lines = scenario.defects.iter().map(|defect| {
        let found = bugs
            .iter()
            .find(|bug| bug.cause.as_ref().map(|it| it.to_string()) == planted(&defect.cause));
        let fix = found.and_then(|bug| Some(bug.fix.as_ref()?.commit.to_string()));
        let verdict = match (found, defect.fix.as_ref().and_then(planted)) {
            (None, _) => "MISSED",
            (Some(_), planted) if planted != fix => "right cause, WRONG FIX",
            (Some(_), Some(_)) => "right cause, right fix",
            (Some(_), None) => "right cause",
        };
        format!("\n  - {}: {verdict}", defect.description)
    });
    format!("\nAgainst what was planted:{}", lines.collect::<String>())
}
