//! The pages that check and export the log, and that explain a result.

use abaci_replay::history::Step;
use minijinja::context;
use serde::Deserialize;

use super::{PageResponse, history};
use crate::{
    server::routes::{Call, NoInput},
    service::{AuditOptions, Result},
};

/// The page has at most this many events, the last of the chain. The API has them all.
const MAX_SHOWN_EVENTS: usize = 2000;

#[derive(Deserialize)]
pub struct WhyQuery {
    #[serde(default)]
    id: String,
}

pub async fn form(call: Call<NoInput>) -> Result<PageResponse> {
    call.with_access(|access| access.may_audit())?;
    Ok(PageResponse::Page("audit.html", context! {}))
}

pub async fn run(call: Call<AuditOptions>) -> Result<PageResponse> {
    let expect = call.input.expect.clone();
    let report = call.service.audit(&call.caller, call.input).await?;
    let lost = Vec::from_iter(report.lost.iter().map(|it| it.text()));
    Ok(PageResponse::Page(
        "audit.html",
        context! { heading => report.heading(), lost, report, expect },
    ))
}

pub async fn why(call: Call<WhyQuery>) -> Result<PageResponse> {
    let mut why = call.service.why(&call.caller, &call.input.id).await?;
    let chain = std::mem::take(&mut why.chain);
    let sequences = std::collections::BTreeMap::from_iter(
        chain.iter().map(|it| (it.record.envelope.id, it.record.sequence)),
    );
    let row = |Step { json, record }: &Step| {
        let cause = record.envelope.cause.and_then(|it| sequences.get(&it).copied());
        history::row(record, json, cause, true)
    };
    let left_out = chain.len().saturating_sub(MAX_SHOWN_EVENTS);
    let events = Vec::from_iter(chain[left_out..].iter().map(row));
    Ok(PageResponse::Page(
        "why.html",
        context! { id => call.input.id.trim(), why, events, left_out },
    ))
}
