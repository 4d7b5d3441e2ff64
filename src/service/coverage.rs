//! What a task's fuzzing has covered, by file, by function and by source line.

use std::collections::BTreeSet;

use abaci_events::Artifact;
use abaci_fuzzer::{BlockMap, Covered, LineState, ReachedBlocks, SourceFile, SourceLines};
use abaci_messages::message;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Caller, Refusal, RefusalKind, Result, Service};

#[derive(Clone, Default, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CoverageQuery {
    /// Give the lines of this source file, and which of them ran
    #[arg(long, value_name = "PATH")]
    pub file: Option<String>,
    /// Give the lines that the task's series changes, and which of them ran
    #[arg(long)]
    pub changed: bool,
}

/// Coverage, counted in basic blocks.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CoverageReport {
    pub covered: u32,
    pub blocks: u32,
    /// The files, in the order of their names.
    pub files: Vec<Covered>,
    /// The lines that the query asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sources: Option<Vec<CoveredSource>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CoveredSource {
    pub file: String,
    pub lines: Vec<CoveredLine>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CoveredLine {
    pub number: u32,
    pub text: String,
    /// It is null for a line that holds no statement.
    pub state: Option<LineState>,
    /// Whether the task's series changes the line.
    pub is_changed: bool,
    /// The function that starts on the line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
}

/// Files or functions, with those first that have the most blocks that were not reached.
pub fn least_reached_first(all: &[Covered]) -> Vec<&Covered> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|it| std::cmp::Reverse(it.blocks - it.covered));
    all
}

impl Service {
    pub async fn coverage(
        &self,
        caller: &Caller,
        typed_id: &str,
        query: CoverageQuery,
    ) -> Result<CoverageReport> {
        let task = self.with_access(caller, |access| access.task(typed_id))?;
        let coverage =
            task.campaign.coverage.filter(|it| !it.reached.is_empty()).ok_or_else(|| {
                let cause = message!(coverage_none_yet, task = task.id);
                Refusal::new(RefusalKind::Conflict, cause, message!(coverage_none_yet_cure))
            })?;
        let mut reached = BTreeSet::new();
        for blocks in &coverage.reached {
            reached.extend(parse::<Vec<u32>>(&self.download(caller, blocks).await?)?);
        }
        let map = self.download(caller, &coverage.map).await?;
        let map: BlockMap = tokio::task::spawn_blocking(move || parse(&map)).await??;
        let lines = match query.file.is_some() || query.changed {
            true => Some(self.source_lines(caller, coverage.lines).await?),
            false => None,
        };
        let report = move || {
            let files = map.covered(&reached);
            let sources = lines.map(|it| sources(&parse(&it)?, (&map, &reached), &query));
            let (covered, blocks) =
                (files.iter().map(|it| it.covered).sum(), files.iter().map(|it| it.blocks).sum());
            Ok(CoverageReport { covered, blocks, files, sources: sources.transpose()? })
        };
        tokio::task::spawn_blocking(report).await?
    }

    async fn source_lines(&self, caller: &Caller, lines: Option<Artifact>) -> Result<Bytes> {
        match lines {
            Some(it) if self.follower.log().artifacts().has(&it).await? => {
                self.download(caller, &it).await
            }
            _ => {
                let cure = message!(coverage_no_source_cure);
                Err(Refusal::new(RefusalKind::Conflict, message!(coverage_no_source), cure))
            }
        }
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        let cause = message!(coverage_unreadable, error);
        Refusal::new(RefusalKind::Unavailable, cause, message!(coverage_unreadable_cure))
    })
}

fn sources(
    all: &SourceLines,
    (map, blocks): (&BlockMap, &BTreeSet<u32>),
    query: &CoverageQuery,
) -> Result<Vec<CoveredSource>> {
    let wanted = query.file.as_deref().map(|it| it.trim().trim_start_matches("./"));
    if let Some(file) = wanted.filter(|it| !all.files.contains_key(*it)) {
        let cause = message!(coverage_unknown_file, file);
        return Err(Refusal::new(
            RefusalKind::Unknown,
            cause,
            message!(coverage_unknown_file_cure),
        ));
    }
    let reached = all.reached(map, blocks);
    let files = all.files.iter().filter(|(name, file)| {
        wanted.is_none_or(|it| it == *name) && !(query.changed && file.changed.is_empty())
    });
    let source = |(name, file): (&String, &SourceFile)| CoveredSource {
        file: name.clone(),
        lines: lines(file, &reached).filter(|it| it.is_changed || !query.changed).collect(),
    };
    Ok(files.map(source).collect())
}

fn lines(file: &SourceFile, reached: &ReachedBlocks) -> impl Iterator<Item = CoveredLine> {
    let starts = file.functions().map(|(name, lines)| (*lines.start(), name));
    let (states, mut starts) =
        (file.states(reached), std::collections::BTreeMap::from_iter(starts));
    (1..).zip(file.text.lines()).map(move |(number, text)| CoveredLine {
        number,
        text: text.into(),
        state: states.get(&number).copied(),
        is_changed: file.changed.contains(&number),
        function: starts.remove(&number),
    })
}
