//! `abaci report`

use std::collections::BTreeSet;

use abaci_actors::convert;
use abaci_events::CommitId;
use abaci_fuzzer::BlockMap;
use abaci_git::{Hash, Store};
use abaci_process::Cancel;
use abaci_replay::{Bug, PendingDecision, ReleaseReport, State, TestedTarget};
use abaci_rules::{abridged, intent::sentence};
use serde::Serialize;

use crate::{
    cli::home::Home,
    error::{Error, Result},
    input,
    render::{self, count},
};

#[derive(clap::Args)]
pub struct Report {
    /// The repository [default: that of the latest task]
    #[arg(long)]
    repo: Option<String>,
    /// The release's branch, tag or commit [default: the commit that was tested last]
    #[arg(long, value_name = "REVISION", visible_alias = "branch")]
    release: Option<String>,
    /// The previous release [default: the newest tag in its history]
    #[arg(long, value_name = "REVISION")]
    since: Option<String>,
}

#[derive(Serialize)]
struct Release {
    revision: String,
    commit: CommitId,
}

#[derive(Serialize)]
struct Summary {
    repo: String,
    release: Release,
    since: Option<Release>,
    #[serde(flatten)]
    release_report: ReleaseReport,
}

impl Report {
    pub async fn run(self, home: &Home) -> Result<()> {
        let (trees, connection) = (home.settings()?.trees, home.connect().await?);
        let named = |repo: &str| {
            sentence::named(repo, &trees)
                .map(|it| sentence::named(&it.repo, &[]).unwrap_or(it).repo)
        };
        let repo = self
            .repo
            .as_deref()
            .map(|it| named(it).map_or_else(|| input::location(it), Ok))
            .transpose()?;
        let mut summary = self.summary(home, &connection.state().await?, repo)?;
        for tested in &mut summary.release_report.coverage {
            let Some(last) = &tested.last else { continue };
            let map = connection
                .log
                .artifacts()
                .get_unchecked(&last.map)
                .await?
                .and_then(|it| serde_json::from_slice::<BlockMap>(&it).ok());
            tested.all_blocks =
                map.map(|it| it.covered(&BTreeSet::new()).iter().map(|file| file.blocks).sum());
        }
        connection.save(summary.bugs().flat_map(Bug::files)).await?;
        home.format.print(&summary, || summary.text())
    }

    fn summary(&self, home: &Home, state: &State, repo: Option<String>) -> Result<Summary> {
        let mut tips =
            state.shared_state().tasks().rev().filter_map(|task| Some(&task.tree()?.tip));
        let tip = tips.find(|tip| repo.as_ref().is_none_or(|repo| *repo == tip.repo)).ok_or_else(
            || {
                let cause = format!("no task has tested {}", repo.as_deref().unwrap_or("a tree"));
                Error::failed(
                    cause,
                    "start one with `abaci run`, or give --repo as `abaci show TASK` has it",
                )
            },
        )?;
        let (store, repo) = (Store::open(&home.cache, &Cancel::default())?, &tip.repo);
        let pin = |revision: &Option<String>| {
            revision
                .as_ref()
                .map(|it| store.pin(repo, it).map(|commit| (it.clone(), commit)))
                .transpose()
        };
        let release = pin(&self.release)?
            .map_or_else(|| convert::hash(&tip.commit).map(|it| (tip.revision.clone(), it)), Ok)?;
        abaci_git::Fetcher { store: &store, report: &|_| {} }.ensure_history(repo, release.1)?;
        let since = pin(&self.since)?
            .map_or_else(|| store.previous_tag(repo, release.1), |it| Ok(Some(it)))?;
        let base = since.as_ref().map(|it| it.1);
        let (within, before) = (
            store.between(base, release.1)?,
            base.map(|it| store.between(None, it)).transpose()?.unwrap_or_default(),
        );
        let has = |commits: &std::collections::HashSet<Hash>, commit: &CommitId| {
            convert::hash(commit).is_ok_and(|it| commits.contains(&it))
        };
        let release_report =
            state.release_report(repo, |it| has(&within, it), |it| has(&before, it));
        let named = |(revision, commit): (String, Hash)| {
            convert::commit_id(commit).map(|commit| Release { revision, commit })
        };
        Ok(Summary {
            repo: repo.clone(),
            release: named(release)?,
            since: since.map(named).transpose()?,
            release_report,
        })
    }
}

impl Summary {
    fn bugs(&self) -> impl Iterator<Item = &Bug> {
        self.release_report.new_bugs.iter().chain(&self.release_report.older_bugs)
    }

    fn text(&self) -> String {
        let (release_report, name) = (&self.release_report, |it: &Release| {
            format!("{} at {}", it.revision, it.commit.short())
        });
        let facts = [
            ("Release", Some(name(&self.release))),
            (
                "Since",
                Some(self.since.as_ref().map_or(
                    "the first commit, because the history has no earlier tag".into(),
                    name,
                )),
            ),
            (
                "Tested",
                Some(format!(
                    "{} in {}",
                    count(release_report.commits_tested, "commit"),
                    count(release_report.tasks.len(), "task")
                )),
            ),
        ];
        let tested = |TestedTarget { paths, arch, fuzzing, all_blocks, .. }: &TestedTarget| {
            let of = all_blocks.map_or(String::new(), |it| format!(" of {it}"));
            let (time, blocks) =
                (format!("{} s", fuzzing.elapsed_ms / 1000), format!("{}{of}", fuzzing.blocks));
            [
                time,
                fuzzing.executions.to_string(),
                blocks,
                fuzzing.crashes.to_string(),
                format!("{} on {}", abridged(paths), arch.name()),
            ]
        };
        let unreproduced = Vec::from_iter(
            self.bugs().filter(|it| release_report.unreproduced.contains(&it.id)).cloned(),
        );
        let waiting = |PendingDecision { on, title, decision, .. }: &PendingDecision| {
            [on.to_string(), format!("{title}: {decision}")]
        };
        let sections = [
            (
                "Coverage",
                render::table(
                    ["FUZZED", "EXECUTIONS", "BLOCKS", "CRASHES", "TARGET"],
                    release_report.coverage.iter().map(tested),
                    "Nothing was fuzzed.",
                ),
            ),
            (
                "Bugs that are new since the previous release",
                render::bug_list(&release_report.new_bugs),
            ),
            ("Older bugs", render::bug_list(&release_report.older_bugs)),
            ("Crashes that were not reproduced", render::bug_list(&unreproduced)),
            (
                "Decisions that wait for a person",
                render::table(
                    ["ON", "DECISION"],
                    release_report.waiting.iter().map(waiting),
                    "None.",
                ),
            ),
        ];
        let sections = sections
            .map(|(heading, table)| format!("\n\n{heading}\n  {}", table.replace('\n', "\n  ")));
        render::block(format!("The test cycle of {}", self.repo), facts) + &sections.concat()
    }
}
