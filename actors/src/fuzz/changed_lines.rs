//! Counts the changed lines of a series that have run.

use std::collections::BTreeSet;

use abaci_events::{ChangeCoverage, MissedLines, job::MeasureChange};
use abaci_fuzzer::{BlockMap, LineState, SourceLines};
use abaci_messages::message;
use abaci_runtime::Result;

use crate::common::job::Job;

const MAX_MISSED: usize = 100;

pub(super) fn measure(job: &Job, work: &MeasureChange) -> Result<ChangeCoverage> {
    let source: SourceLines = job.read(&work.lines, message!(job_artifact_coverage))?;
    let map: BlockMap = job.read(&work.blocks, message!(job_artifact_block_map))?;
    let mut blocks = BTreeSet::new();
    for reached in &work.reached {
        blocks.extend(job.read::<Vec<u32>>(reached, message!(job_artifact_coverage))?);
    }
    let (reached, mut coverage) = (source.reached(&map, &blocks), ChangeCoverage::default());
    for (path, file) in source.files.iter().filter(|it| !it.1.changed.is_empty()) {
        let mut follows_miss = false;
        for (line, state) in file.states(&reached) {
            let is_changed = file.changed.contains(&line);
            let is_missed = is_changed && state != LineState::Ran;
            coverage.lines += u32::from(is_changed);
            coverage.ran += u32::from(is_changed && !is_missed);
            match coverage.missed.last_mut() {
                _ if !is_missed => {}
                Some(stretch) if follows_miss => stretch.last = line,
                _ => coverage.missed.push(MissedLines {
                    file: path.clone(),
                    first: line,
                    last: line,
                }),
            }
            follows_miss = is_missed;
        }
    }
    coverage.missed.truncate(MAX_MISSED);
    Ok(coverage)
}
