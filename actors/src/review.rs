//! Reads an upstream commit beside the crash that it is thought to fix.

use abaci_events::{DecidedBy, Effect, Masking, Opinion, Review, job::ReviewFix};
use abaci_report::Report;
use abaci_tree::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    convert,
    job::Job,
    judge::{brief, one_line},
    model::Prompt,
};

/// In lines. With the report they keep a question near 6,000 tokens.
const LONGEST_MESSAGE: usize = 60;
const LONGEST_DIFF: usize = 300;
const MOST_FOLLOW_UPS: usize = 16;

/// The reason comes first, so that the verdict follows from it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FixReview {
    #[schemars(length(max = 400))]
    reason: String,
    effect: Answer,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Answer {
    Fixes,
    Masks,
    Unrelated,
    Unsure,
}

pub(crate) fn review(job: &mut Job, work: &ReviewFix) -> Result<Review> {
    let ((_, tip), (store, upstream)) =
        (job.fetch_pinned(&work.tip)?, job.fetch_pinned(&work.upstream)?);
    let (commit, report) = (
        convert::hash(&work.commit)?,
        abaci_report::parse(&job.get(&work.log)?).unwrap_or_default(),
    );
    let opinion = opinion(job, &report, || Ok([store.message(commit)?, store.diff(commit, 8)?]))?;
    let by_rules =
        store.masking(commit, &report.frames)?.map(|why| (why.to_owned(), DecidedBy::Rules));
    let by_model = opinion
        .iter()
        .find(|it| it.effect == Effect::Masks)
        .map(|it| (it.reason.clone(), DecidedBy::Model));
    let masking = by_rules.or(by_model).map(|(reason, decided_by)| Masking { reason, decided_by });
    let chain = store.fixes(commit, tip, upstream)?.chain;
    let follow_ups = chain
        .iter()
        .filter(|it| !it.applied)
        .take(MOST_FOLLOW_UPS)
        .map(convert::tagged)
        .collect::<Result<_>>()?;
    Ok(Review { commit: convert::commit(&store, commit)?, masking, opinion, follow_ups })
}

fn opinion(
    job: &mut Job,
    report: &Report,
    commit: impl FnOnce() -> Result<[String; 2]>,
) -> Result<Option<Opinion>> {
    let (host, cancel) = (job.host.clone(), job.cancel.clone());
    let Some(model) = &host.model else { return Ok(None) };
    let [message, diff] = commit()?;
    let cut = |text: &str, lines| {
        String::from_iter(
            text.lines().take(lines).flat_map(|line| line.chars().take(200).chain(['\n'])),
        )
    };
    let material = format!(
        "Report:\n{}\n\nCommit:\n{}\n{}",
        brief(report),
        cut(&message, LONGEST_MESSAGE),
        cut(&diff, LONGEST_DIFF)
    );
    let prompt =
        Prompt { instructions: include_str!("../prompts/review.txt"), material, most_tokens: 600 };
    let files = diff.lines().filter_map(|line| line.strip_prefix("+++ b/")?.rsplit('/').next());
    let headings = diff
        .lines()
        .filter_map(|line| line.strip_prefix("@@")?.split_once('(')?.0.rsplit([' ', '*']).next());
    let stacks = [&report.frames, &report.freed, &report.allocated]
        .into_iter()
        .flatten()
        .map(String::as_str);
    let names = Vec::from_iter(stacks.chain(files).chain(headings).filter(|it| !it.is_empty()));
    let answer = model.ask::<FixReview>(&prompt, job, &cancel)?.ok();
    Ok(answer.filter(|it| names.iter().any(|name| it.reason.contains(name))).map(|answer| {
        let effect = match answer.effect {
            Answer::Fixes => Effect::Fixes,
            Answer::Masks => Effect::Masks,
            Answer::Unrelated => Effect::Unrelated,
            Answer::Unsure => Effect::Unsure,
        };
        Opinion { effect, reason: one_line(&answer.reason) }
    }))
}
