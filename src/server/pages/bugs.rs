//! The list of bugs, and a bug's whole story.

use abaci_actors::notify::cards::{cards, words};
use abaci_events::Thing;
use abaci_messages::Locale;
use abaci_replay::{Bug, BugStatus, Saved};
use minijinja::{Value, context};

use super::{Shown, discussion, pictures};
use crate::{
    server::routes::{Call, Nothing},
    service::{BugQuery, Result, Service},
};

/// A larger file is linked and not shown.
const LARGEST_SHOWN: u64 = 256 << 10;

pub fn row(bug: &Bug, locale: Locale) -> Value {
    context! {
        status_name => words::bug_status(bug.status, locale),
        priority_name => words::priority(bug.priority, locale),
        damage_name => words::damage(bug.details.damage, locale),
        ..Value::from_serialize(bug)
    }
}

pub async fn list(call: Call<BugQuery>) -> Result<Shown> {
    let (page, locale) = (call.look(|sight| sight.bugs(&call.input, true))?, call.caller.locale);
    let next = page.next.map(|after| {
        serde_urlencoded::to_string(BugQuery { after: Some(after), ..call.input.clone() }).ok()
    });
    let filling = context! {
        bugs => Vec::from_iter(page.items.iter().map(|bug| row(bug, locale))),
        statuses => BugStatus::ALL.map(|it| (it, words::bug_status(it, locale))),
        query => call.input,
        next,
    };
    Ok(Shown::Page("bugs.html", filling))
}

async fn text(service: &Service, file: Option<&Saved>) -> Result<Option<String>> {
    let Some(file) = file.filter(|it| it.artifact.size <= LARGEST_SHOWN) else { return Ok(None) };
    match service.mirror.log().artifacts().get(&file.artifact).await {
        // Its link says why it is gone, and the rest of the page is still of use.
        Err(error) if error.kind == abaci_log::ErrorKind::Missing => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes?).into())),
    }
}

/// Each line of a patch, after its class in the style sheet.
fn coloured(mail: &str) -> Vec<(&'static str, &str)> {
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

pub async fn one(call: Call<Nothing>) -> Result<Shown> {
    let (bug, locale) = (call.look(|sight| sight.bug(&call.id))?, call.caller.locale);
    let report = match text(&call.service, bug.details.report.as_ref()).await? {
        None => text(&call.service, bug.details.log.as_ref()).await?,
        located => located,
    };
    let reproducer = text(&call.service, bug.reproducer.as_ref()).await?;
    let mail = text(&call.service, bug.patch.as_ref()).await?;
    let filling = call.look(|sight| {
        context! {
            bug => row(&bug, locale),
            conclusion => cards::conclusion(&bug, locale),
            suggestion => cards::fix(&bug, false, locale),
            searches => pictures::searches(&sight.view, &bug),
            may_approve => sight.approving(&call.id).is_ok_and(|it| it.has_forge()),
            patch_name => bug.patch_kind.map(|it| words::patch_kind(it, locale)),
            diff => mail.as_deref().map(coloured),
            talk => discussion(sight, Thing::Bug(bug.id)),
            report,
            reproducer,
        }
    });
    Ok(Shown::Page("bug.html", filling))
}
