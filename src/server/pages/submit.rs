//! The forms that start a task: from a sentence, from a console log, and from a patch series.

use abaci_events::{TaskId, TaskOrBug};
use abaci_messages::message;
use bytes::Bytes;
use minijinja::{Value, context};
use serde::{Deserialize, Serialize};

use super::PageResponse;
use crate::{
    input,
    server::routes::{Call, NoInput},
    service::{NewAnalysis, NewTask, Refusal, RefusalKind, Result},
};

#[derive(Deserialize)]
pub struct SentenceForm {
    #[serde(default)]
    sentence: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct UploadForm {
    /// The log or the series, if it was pasted.
    text: Option<String>,
    repo: Option<String>,
    revision: Option<String>,
    sentence: Option<String>,
}

/// `entered` has `log` or `series`, with the fields of that form.
fn values<I>(call: &Call<I>, entered: Value) -> Result<Value> {
    call.with_access(|access| {
        access.view.may_write()?;
        let series_refusal = call.service.may_send_series(access).err();
        Ok(context! { trees => call.service.tree_names(), series_refusal, ..entered })
    })
}

pub async fn forms(call: Call<NoInput>) -> Result<PageResponse> {
    Ok(PageResponse::Page("submit.html", values(&call, context! {})?))
}

fn to_task(task: TaskId) -> PageResponse {
    PageResponse::Redirect(TaskOrBug::Task(task).path())
}

/// A log or a patch that is pasted in place of a sentence is moved to its own form.
pub async fn sentence(mut call: Call<SentenceForm>) -> Result<PageResponse> {
    let text = std::mem::take(&mut call.input.sentence);
    let (text, is_patch, is_log) = tokio::task::spawn_blocking(move || {
        let has_lines = text.trim().contains('\n');
        let is_patch = text.contains("\n+++ ") && text.contains("\n@@ -");
        let is_log =
            has_lines && abaci_report::read(text.as_bytes()).is_ok_and(|it| !it.is_empty());
        (text, is_patch, is_log)
    })
    .await?;
    if is_patch || is_log {
        let form = UploadForm { text: Some(text), ..UploadForm::default() };
        let entered = match is_patch {
            true => context! { series => form, is_moved => true },
            false => context! { log => form, is_moved => true },
        };
        return Ok(PageResponse::Page("submit.html", values(&call, entered)?));
    }
    let task = NewTask { sentence: text, confirm: true, ..NewTask::default() };
    call.service.start(&call.caller, task).await.map(to_task)
}

/// The pasted text, or else the files.
fn content(text: &Option<String>, files: &[Bytes]) -> Result<Vec<u8>> {
    match (text.as_ref().filter(|it| !it.trim().is_empty()), files) {
        (Some(text), []) => Ok(text.clone().into_bytes()),
        (None, [only]) => Ok(only.to_vec()),
        (None, [_, ..]) => Ok(files.iter().fold(Vec::new(), |mut mailbox, file| {
            input::append_mails(&mut mailbox, &input::plain(file.to_vec()));
            mailbox
        })),
        _ => {
            let cure = message!(page_paste_or_file_cure);
            Err(Refusal::new(RefusalKind::Malformed, message!(page_paste_or_file), cure))
        }
    }
}

fn started_or_shown_again(
    call: &Call<UploadForm>,
    started: Result<TaskId>,
    entered: fn(&UploadForm, &Refusal) -> Value,
) -> Result<PageResponse> {
    started.map(to_task).or_else(|refusal| {
        let values = values(call, entered(&call.input, &refusal))?;
        Ok(PageResponse::Refused(refusal.kind, "submit.html", values))
    })
}

fn trimmed(field: &Option<String>) -> Option<String> {
    field.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(String::from)
}

pub async fn log(call: Call<UploadForm>) -> Result<PageResponse> {
    let Call { service, caller, input, files, .. } = &call;
    let (repo, commit) = (input.repo.clone(), trimmed(&input.revision));
    let analysis = NewAnalysis { repo, commit, ..NewAnalysis::default() };
    let started =
        async { service.analyse_file(caller, analysis, content(&input.text, files)?).await };
    started_or_shown_again(&call, started.await, |log, refusal| context! { log, refusal })
}

pub async fn series(call: Call<UploadForm>) -> Result<PageResponse> {
    let Call { service, caller, input, files, .. } = &call;
    let task = NewTask {
        sentence: trimmed(&input.sentence)
            .unwrap_or(message!(series_sentence).render(caller.locale)),
        repo: input.repo.clone(),
        branch: trimmed(&input.revision),
        confirm: true,
        ..NewTask::default()
    };
    let started = async {
        service.start_with_mailbox(caller, task, Some(content(&input.text, files)?)).await
    };
    started_or_shown_again(&call, started.await, |series, refusal| context! { series, refusal })
}
