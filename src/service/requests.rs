//! What a user may ask a server to test, and the checks of such a request.

use abaci_events::{
    Arch, Artifact, Compiler, Conversation, Detector, EngineChoice, Goal, Options, RemoteRevision,
    Request, RoundSchedule, SeriesRequest, SeriesSource,
};
use abaci_messages::message;
use abaci_rules::{
    ResolvedRequest, TaskState,
    intent::sentence::{self, NamedTree},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Refusal, RefusalKind, Result, redacted};
use crate::request_checks::{check_urls, misread, with_series};

const MAX_TARGETS: usize = 32;

/// A request to start a fuzzing task. The other fields override what the sentence says.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    pub sentence: String,
    /// A repository that the operator has listed. If neither this field nor the sentence names one,
    /// the first listed repository is used.
    pub repo: Option<String>,
    pub branch: Option<String>,
    pub upstream: Option<RemoteRevision>,
    pub duration_secs: Option<u64>,
    #[serde(default)]
    pub targets: Vec<String>,
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detector: Option<Detector>,
    pub engine: Option<EngineChoice>,
    #[serde(default)]
    pub fault_injection: bool,
    /// Never corrupt the images of file systems.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub valid_images: bool,
    #[serde(default)]
    pub fresh: bool,
    #[serde(default)]
    pub no_analysis: bool,
    /// Make the plan, and wait until it is confirmed.
    #[serde(default)]
    pub confirm: bool,
    /// Follow the branch in rounds. Without a duration, this goes on until the task is cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub following: Option<RoundSchedule>,
    /// A series to test, as `git format-patch` or b4 writes it. It is applied to `branch`. Only users
    /// whom the operator allows may send one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mailbox: Option<String>,
    /// Test the commits that `branch` has and this revision lacks, as a series.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The pull request that gets the verdict on the series. Only users who may send one may give it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<u64>,
}

/// The answer to a task's question. All that it leaves out is taken from that task.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Answer {
    /// The paths or names of the code to test.
    pub targets: Vec<String>,
    /// A clearer sentence.
    pub sentence: Option<String>,
}

impl Answer {
    /// The request of the task that asked, with this answer.
    pub fn request(self, asked: &TaskState) -> Result<Request> {
        if self.targets.len() > MAX_TARGETS || self.targets.is_empty() && self.sentence.is_none() {
            let cure = message!(refusal_empty_answer_cure, limit = MAX_TARGETS);
            return Err(Refusal::new(RefusalKind::Malformed, message!(refusal_empty_answer), cure));
        }
        let mut request = asked.request.clone();
        if let (Goal::Fuzz { sentence, .. }, Some(clearer)) = (&mut request.goal, self.sentence) {
            check_urls(&clearer)?;
            *sentence = redacted(clearer.trim());
        }
        (request.options.targets, request.options.answers) = (self.targets, Some(asked.id));
        Ok(request)
    }
}

impl NewTask {
    pub(super) fn request(self, caller: &Caller, mails: Option<Artifact>) -> Result<Request> {
        let source = match (mails, self.base) {
            (Some(_), Some(_)) => {
                let (cause, cure) =
                    (message!(series_given_twice), message!(series_given_twice_cure));
                return Err(Refusal::new(RefusalKind::Malformed, cause, cure));
            }
            (Some(mails), None) => Some(SeriesSource::Mailbox { mails }),
            (None, base) => base.map(|base| SeriesSource::Commits { base }),
        };
        check_urls(&self.sentence)?;
        let max_secs = sentence::MAX_DURATION_SECS;
        if self.duration_secs.is_some_and(|it| !(1..=max_secs).contains(&it))
            || self.targets.len() > MAX_TARGETS
        {
            return Err(Refusal::new(
                RefusalKind::Malformed,
                message!(refusal_task_out_of_range),
                message!(refusal_task_out_of_range_cure, max_secs, limit = MAX_TARGETS),
            ));
        }
        let options = Options {
            following: self.following.map(crate::request_checks::checked).transpose()?,
            arch: self.arch,
            compiler: self.compiler,
            detector: self.detector,
            engine: self.engine,
            fault_injection: self.fault_injection,
            targets: self.targets,
            valid_images: self.valid_images,
            fresh: self.fresh,
            no_analysis: self.no_analysis,
            confirm: self.confirm,
            series: source.map(|source| SeriesRequest { source, pull_request: None }),
            conversation: caller
                .chat
                .clone()
                .map(|(channel, _)| Conversation { channel, locale: caller.locale }),
            ..Options::default()
        };
        let goal = Goal::Fuzz {
            sentence: redacted(self.sentence.trim()),
            duration_secs: self.duration_secs,
        };
        Ok(Request {
            goal,
            repo: self.repo,
            revision: self.branch,
            upstream: self.upstream,
            config: None,
            options,
        })
    }
}

/// Checks a request. Building a tree runs its code, so the request must resolve to a repository
/// that the operator has listed.
pub(super) fn check_request(
    mut request: Request,
    trees: &[NamedTree],
    pull_request: Option<u64>,
) -> Result<Request> {
    let mut resolved =
        ResolvedRequest::of(&request, trees, &Default::default()).map_err(misread)?;
    let fuzzes = matches!(request.goal, Goal::Fuzz { .. });
    let has_changes =
        resolved.since.is_some() || resolved.series.is_some() || request.options.series.is_some();
    if fuzzes && resolved.subjects.is_empty() && !has_changes {
        return Err(Refusal::new(
            RefusalKind::Malformed,
            message!(refusal_no_target),
            message!(refusal_no_target_cure),
        ));
    }
    let sentence_names_no_repo = |request: &Request| match &request.goal {
        Goal::Fuzz { sentence, .. } => {
            sentence::read_with(sentence, trees).is_ok_and(|it| it.repo.is_none())
        }
        _ => false,
    };
    let location = |repo: &str| {
        let tree =
            sentence::named(repo, trees).map(|it| sentence::named(&it.repo, &[]).unwrap_or(it));
        let repo = tree.map_or(repo.to_owned(), |tree| tree.repo);
        repo.trim_end_matches('/').to_owned()
    };
    let upstreams = trees
        .iter()
        .flat_map(|it| &it.upstream)
        .map(|it| it.rsplit_once('#').map_or(&**it, |it| it.0));
    let listed = Vec::from_iter(trees.iter().map(|it| &*it.repo).chain(upstreams).map(location));
    let is_listed = |repo: &String| listed.contains(&repo.trim_end_matches('/').to_owned());
    // A bare version number implies one of kernel.org's trees. If the operator has not listed that
    // tree, the first listed one is used.
    if request.repo.is_none()
        && !resolved.repo.as_ref().is_some_and(is_listed)
        && sentence_names_no_repo(&request)
    {
        request.repo = trees.first().map(|it| it.names.first().unwrap_or(&it.repo).clone());
        resolved = ResolvedRequest::of(&request, trees, &Default::default()).map_err(misread)?;
    }
    let mut repos = resolved.repo.iter().chain(resolved.upstream.iter().map(|it| &it.repo));
    if !repos.all(is_listed) || fuzzes && resolved.repo.is_none() {
        let names = Vec::from_iter(trees.iter().filter_map(|it| it.names.first()));
        return Err(Refusal::new(
            RefusalKind::Forbidden,
            message!(refusal_repo_not_listed),
            match names.is_empty() {
                true => message!(refusal_no_trees_cure),
                false => message!(refusal_repo_not_listed_cure, names),
            },
        ));
    }
    let base = request.options.series.as_ref().and_then(|it| match &it.source {
        SeriesSource::Commits { base } => Some(base),
        _ => None,
    });
    let upstream = resolved.upstream.as_ref().and_then(|it| it.revision.as_ref());
    let revisions = [resolved.revision.as_ref(), resolved.since.as_ref(), upstream, base];
    if revisions.into_iter().flatten().any(|it| !is_own_revision(it)) {
        return Err(Refusal::new(
            RefusalKind::Forbidden,
            message!(refusal_foreign_revision),
            message!(refusal_foreign_revision_cure),
        ));
    }
    request.options.resolved_repo = resolved.repo.clone().filter(|_| !fuzzes);
    Ok(with_series(request, &resolved, pull_request)?)
}

/// Rejects the refs of pull requests, which anybody can write, and revisions that hold a secret.
fn is_own_revision(revision: &str) -> bool {
    let name = revision.strip_prefix("refs/");
    let is_branch_or_tag = |name: &str| name.starts_with("heads/") || name.starts_with("tags/");
    let is_pull_request =
        ["pull/", "merge-requests/", "changes/"].iter().any(|it| revision.starts_with(it));
    name.is_none_or(is_branch_or_tag)
        && !is_pull_request
        && revision.len() <= 256
        && redacted(revision) == revision
}
