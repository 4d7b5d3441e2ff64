//! One `git fetch`, with its progress and its retries.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use abaci_messages::{Text, message};
use abaci_process::{Error, Output, Result, run_watching};
use regex::bytes::Regex;

use super::Fetcher;
use crate::store::git_with_user_config;

/// git cannot resume a download, so each attempt starts again.
const MAX_ATTEMPTS: u32 = 5;
const FIRST_REPORT_AFTER: Duration = Duration::from_secs(2);
const REPORT_PERIOD: Duration = Duration::from_secs(15);
/// git says one of these if the connection fails after the server has begun to answer.
const SIGNS_OF_A_BREAK: [&str; 9] = [
    "early EOF",
    "RPC failed",
    "unexpected disconnect",
    "hung up unexpectedly",
    "transfer closed",
    "Connection reset",
    "Empty reply",
    "are still expected",
    "expected flush",
];
/// git says one of these if the repository lacks what was asked for.
const SIGNS_OF_ABSENCE: [&str; 4] =
    ["couldn't find remote ref", "not our ref", "unadvertised object", "invalid refspec"];

static RECEIVED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:Receiving|Unpacking) objects: +(\d+)%").expect("valid"));

#[derive(Clone, Copy, Debug)]
pub struct FetchProgress {
    /// The share of the objects that have been received.
    pub percent: u32,
    /// This counts from 1.
    pub attempt: u32,
}

impl Fetcher<'_> {
    /// Fetches a refspec. The inner error is git's reason for any failure other than a broken
    /// download. The caller holds the store's lock.
    pub(super) fn download(
        &self,
        repo: &str,
        refspec: &str,
    ) -> Result<std::result::Result<(), Text>> {
        let mut attempt = 1;
        loop {
            let output = self.attempt(repo, refspec, attempt)?;
            let says = |signs: &[&str]| signs.iter().any(|sign| output.stderr.contains(sign));
            let reason = output.failure_reason();
            if output.status.success() {
                return self.store.tidy().map(Ok);
            } else if says(&SIGNS_OF_ABSENCE) || !says(&SIGNS_OF_A_BREAK) {
                return Ok(Err(reason));
            } else if attempt == MAX_ATTEMPTS {
                let cause = message!(git_download_broke, repo, attempts = attempt, reason);
                return Err(Error::new(cause, message!(git_download_broke_cure)));
            }
            std::thread::sleep(Duration::from_millis(250 << attempt));
            attempt += 1;
            (self.report)(FetchProgress { percent: 0, attempt });
        }
    }

    fn attempt(&self, repo: &str, refspec: &str, attempt: u32) -> Result<Output> {
        self.store.remove_stale_files();
        let mut git = git_with_user_config();
        git.arg("--git-dir").arg(&self.store.path);
        git.args(["fetch", "--progress", "--no-tags", "--update-shallow"]);
        git.args(refspec.contains('*').then_some("--prune"));
        git.args(["--no-recurse-submodules", "--", repo, refspec]);
        let (mut due, mut reported) = (Instant::now() + FIRST_REPORT_AFTER, None);
        let mut output = run_watching(&mut git, b"", &self.store.cancel, |stderr| {
            let last = RECEIVED.captures_iter(&stderr[stderr.len().saturating_sub(200)..]).last();
            let percent = last.and_then(|it| str::from_utf8(&it[1]).ok()?.parse().ok());
            if let Some(percent) =
                percent.filter(|it| Instant::now() >= due && reported < Some(*it))
            {
                (due, reported) = (Instant::now() + REPORT_PERIOD, Some(percent));
                (self.report)(FetchProgress { percent, attempt });
            }
        })?;
        // git redraws its progress after a carriage return, and an error may follow on that line.
        output.stderr = output.stderr.replace('\r', "\n");
        Ok(output)
    }
}
