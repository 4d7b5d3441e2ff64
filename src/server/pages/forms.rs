//! What the pages' forms do.

use abaci_events::{Invitee, Thing};
use serde::Deserialize;

use super::Shown;
use crate::{
    server::{
        Invited,
        api::Withdrawn,
        routes::{Call, Nothing},
    },
    service::{ApprovalWanted, Kind, Result, TaskWanted},
};

#[derive(Deserialize)]
pub struct Start {
    #[serde(default)]
    sentence: String,
    /// The paths of a candidate that was picked, one a line.
    #[serde(default)]
    targets: String,
}

#[derive(Deserialize)]
pub struct Written {
    #[serde(default)]
    text: String,
}

fn to_discussion(thing: Thing) -> Shown {
    Shown::Then(format!("{}#discussion", thing.path()))
}

pub async fn start(Call { service, caller, input, .. }: Call<Start>) -> Result<Shown> {
    let targets = input.targets.lines().map(str::to_owned).collect();
    let wanted =
        TaskWanted { sentence: input.sentence, targets, confirm: true, ..TaskWanted::default() };
    Ok(Shown::Then(Thing::Task(service.start(&caller, wanted).await?).path()))
}

pub async fn confirm(call: Call<Nothing>) -> Result<Shown> {
    Ok(Shown::Then(Thing::Task(call.service.confirm(&call.caller, &call.id).await?).path()))
}

pub async fn retry(call: Call<Nothing>) -> Result<Shown> {
    Ok(Shown::Then(Thing::Task(call.service.retry(&call.caller, &call.id).await?).path()))
}

pub async fn cancel(call: Call<Nothing>) -> Result<Shown> {
    Ok(Shown::Then(Thing::Task(call.service.cancel(&call.caller, &call.id).await?).path()))
}

pub async fn approve(call: Call<ApprovalWanted>) -> Result<Shown> {
    let approval = call.service.approve(&call.caller, &call.id, call.input).await?;
    Ok(Shown::Then(approval.task.map_or(Thing::Bug(approval.bug), Thing::Task).path()))
}

pub async fn comment(call: Call<Written>, kind: Kind) -> Result<Shown> {
    Ok(to_discussion(call.service.comment(&call.caller, &call.id, kind, &call.input.text).await?.1))
}

pub async fn invite(call: Call<Invited>, kind: Kind) -> Result<Shown> {
    let user = abaci_events::UserId(call.input.user.0.trim().into());
    call.service.invite(&call.caller, &call.id, kind, Invitee::User(user)).await.map(to_discussion)
}

pub async fn withdraw(call: Call<Withdrawn>, kind: Kind) -> Result<Shown> {
    call.service
        .withdraw(&call.caller, &call.id, kind, call.input.invitee()?)
        .await
        .map(to_discussion)
}
