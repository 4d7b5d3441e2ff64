//! The handlers of the pages' forms.

use abaci_events::{Invitee, TaskOrBug};
use serde::Deserialize;

use super::PageResponse;
use crate::{
    server::{
        NewInvitation,
        api::InviteeQuery,
        routes::{Call, NoInput},
    },
    service::{Answer, ApprovalOptions, IdKind, MuteOptions, Result},
};

#[derive(Deserialize)]
pub struct AnswerForm {
    sentence: Option<String>,
    /// The paths of the candidate target that the user picked, one per line.
    #[serde(default)]
    targets: String,
}

#[derive(Deserialize)]
pub struct CommentForm {
    #[serde(default)]
    text: String,
}

fn to_discussion(item: TaskOrBug) -> PageResponse {
    PageResponse::Redirect(format!("{}#discussion", item.path()))
}

pub async fn answer(
    Call { service, caller, id, input, .. }: Call<AnswerForm>,
) -> Result<PageResponse> {
    let targets = input.targets.lines().map(str::to_owned).collect();
    let task = service.answer(&caller, &id, Answer { targets, sentence: input.sentence }).await?;
    Ok(PageResponse::Redirect(TaskOrBug::Task(task).path()))
}

pub async fn mute(call: Call<MuteOptions>) -> Result<PageResponse> {
    call.service.mute(&call.caller, &call.id, Some(call.input)).await.map(to_bug)
}

pub async fn unmute(call: Call<NoInput>) -> Result<PageResponse> {
    call.service.mute(&call.caller, &call.id, None).await.map(to_bug)
}

fn to_bug(bug: TaskOrBug) -> PageResponse {
    PageResponse::Redirect(bug.path())
}

pub async fn confirm(call: Call<NoInput>) -> Result<PageResponse> {
    Ok(PageResponse::Redirect(
        TaskOrBug::Task(call.service.confirm(&call.caller, &call.id).await?).path(),
    ))
}

pub async fn retry(call: Call<NoInput>) -> Result<PageResponse> {
    Ok(PageResponse::Redirect(
        TaskOrBug::Task(call.service.retry(&call.caller, &call.id).await?).path(),
    ))
}

pub async fn cancel(call: Call<NoInput>) -> Result<PageResponse> {
    Ok(PageResponse::Redirect(
        TaskOrBug::Task(call.service.cancel(&call.caller, &call.id).await?).path(),
    ))
}

pub async fn approve(call: Call<ApprovalOptions>) -> Result<PageResponse> {
    let approval = call.service.approve(&call.caller, &call.id, call.input).await?;
    Ok(PageResponse::Redirect(
        approval.task.map_or(TaskOrBug::Bug(approval.bug), TaskOrBug::Task).path(),
    ))
}

pub async fn comment(call: Call<CommentForm>, kind: IdKind) -> Result<PageResponse> {
    Ok(to_discussion(
        call.service.comment(&call.caller, &call.id, kind, &call.input.text).await?.on,
    ))
}

pub async fn invite(call: Call<NewInvitation>, kind: IdKind) -> Result<PageResponse> {
    let user = abaci_events::UserId(call.input.user.0.trim().into());
    call.service.invite(&call.caller, &call.id, kind, Invitee::User(user)).await.map(to_discussion)
}

pub async fn withdraw(call: Call<InviteeQuery>, kind: IdKind) -> Result<PageResponse> {
    call.service
        .withdraw(&call.caller, &call.id, kind, call.input.invitee()?)
        .await
        .map(to_discussion)
}
