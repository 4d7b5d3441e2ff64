//! The list of bugs, and the page of one bug.

use abaci_actors::{bug_conclusion, bug_status_label, status_label, suggested_fix};
use abaci_events::{PatchKind, Priority, TaskOrBug};
use abaci_replay::{ArtifactFile, Bug, BugStatus};
use minijinja::{Value, context};

use super::{PageResponse, charts, discussion};
use crate::{
    server::routes::{Call, NoInput},
    service::{BugQuery, Result, Service},
};

/// A file above this size is only linked, and not shown in the page.
const MAX_INLINE_BYTES: u64 = 256 << 10;

pub fn row(bug: &Bug) -> Value {
    context! {
        status_name => bug_status_label(bug),
        priority_name => bug.priority.label(),
        damage_name => bug.details.damage.label(),
        ..Value::from_serialize(bug)
    }
}

pub async fn list(call: Call<BugQuery>) -> Result<PageResponse> {
    let page = call.with_access(|access| access.bugs(&call.input, true))?;
    let next = page.next.map(|after| {
        serde_urlencoded::to_string(BugQuery { after: Some(after), ..call.input.clone() }).ok()
    });
    let values = context! {
        bugs => Vec::from_iter(page.items.iter().map(row)),
        statuses => BugStatus::ALL.map(|it| (it, status_label(it))),
        priorities => [Priority::High, Priority::Normal, Priority::Low].map(|it| (it, it.label())),
        query => call.input,
        next,
    };
    Ok(PageResponse::Page("bugs.html", values))
}

async fn inline_text(service: &Service, file: Option<&ArtifactFile>) -> Result<Option<String>> {
    let Some(file) = file.filter(|it| it.artifact.size <= MAX_INLINE_BYTES) else {
        return Ok(None);
    };
    match service.follower.log().artifacts().get(&file.artifact).await {
        // The file's link explains why it is missing, and the rest of the page is still useful.
        Err(error) if error.kind == abaci_log::ErrorKind::Missing => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes?).into())),
    }
}

/// The report of a bug that has not been located in a tree, without the rest of its console log.
async fn report_in_log(call: &Call<NoInput>, bug: &Bug) -> Result<Option<String>> {
    let (Some(log), store) = (&bug.details.log, call.service.follower.log().artifacts()) else {
        return Ok(None);
    };
    if !store.has(&log.artifact).await? {
        return Ok(None);
    }
    let (log, title) =
        (call.service.download(&call.caller, &log.artifact).await?, bug.title.clone());
    let cut = move || {
        let reports = abaci_report::read(&log[..]).ok()?;
        Some(reports.iter().find(|it| it.title == title).or(reports.first())?.text.clone())
    };
    Ok(tokio::task::spawn_blocking(cut).await?)
}

/// Pairs each line of a patch with the CSS class that colours it.
fn highlight_diff(mail: &str) -> Vec<(&'static str, &str)> {
    let mut is_diff = false;
    let class = |line: &str| {
        let is_heading =
            ["diff --git ", "index ", "--- a/", "--- /dev/null", "+++ b/", "+++ /dev/null"]
                .iter()
                .any(|it| line.starts_with(it));
        is_diff = (is_diff || is_heading) && line != "-- " && !line.starts_with("From ");
        match line.as_bytes().first().filter(|_| is_diff) {
            Some(_) if is_heading => "file",
            Some(b'@') => "hunk",
            Some(b'+') => "added",
            Some(b'-') => "removed",
            _ => "same",
        }
    };
    mail.lines().map(class).zip(mail.lines()).collect()
}

pub async fn one(call: Call<NoInput>) -> Result<PageResponse> {
    let bug = call.with_access(|access| access.bug(&call.id))?;
    let report = match inline_text(&call.service, bug.details.report.as_ref()).await? {
        None => report_in_log(&call, &bug).await?,
        located => located,
    };
    let reproducer = inline_text(&call.service, bug.reproducer.as_ref()).await?;
    let mail = inline_text(&call.service, bug.patch.as_ref()).await?;
    let values = call.with_access(|access| {
        context! {
            bug => row(&bug),
            tree => bug.details.tree.as_ref().map(|it| it.text()),
            upstream => bug.details.tree.as_ref().and_then(|it| Some(it.upstream.as_ref()?.text())),
            conclusion => bug_conclusion(&bug),
            suggestion => suggested_fix(&bug, false),
            searches => charts::searches(&access.view, &bug),
            may_approve => access.pending_approval(&call.id).is_ok_and(|it| it.has_forge()),
            patch_name => bug.patch_kind.map(PatchKind::label),
            diff => mail.as_deref().map(highlight_diff),
            discussion => discussion(access, TaskOrBug::Bug(bug.id)),
            report,
            reproducer,
        }
    });
    Ok(PageResponse::Page("bug.html", values))
}
