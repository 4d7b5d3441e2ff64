//! The page of tokens and subscriptions, and its forms.

use abaci_events::{Priority, Role, UserId};
use abaci_messages::message;
use minijinja::{Value, context};
use serde::Deserialize;

use super::PageResponse;
use crate::{
    render,
    server::routes::{Call, NoInput},
    service::{NewSubscription, NewToken, Refusal, Result, SubscriptionStatus},
};

const PATH: &str = "/account";

#[derive(Deserialize)]
pub struct SubscriptionForm {
    #[serde(default)]
    target: String,
    /// `types` and `subsystems` are lists with commas between their items.
    #[serde(default)]
    types: String,
    #[serde(default)]
    subsystems: String,
    priority: Option<Priority>,
}

fn subscription(status: &SubscriptionStatus) -> Value {
    context! {
        last => status.delivery.last.as_ref().map(render::receipt),
        priority_name => status.subscription.filter.priority.map(Priority::label),
        ..Value::from_serialize(status)
    }
}

pub async fn show(call: Call<NoInput>) -> Result<PageResponse> {
    let values = call.with_access(|access| {
        let view = &access.view;
        let token = |it: &abaci_replay::IssuedToken| {
            context! { role => view.role_of(&it.user), ..Value::from_serialize(it) }
        };
        context! {
            role => view.role(),
            roles => [Role::User, Role::Auditor, Role::Operator],
            priorities => [Priority::High, Priority::Normal].map(|it| (it, it.label())),
            tokens => Vec::from_iter(view.tokens().into_iter().map(token)),
            subscriptions => Vec::from_iter(access.subscriptions().iter().map(subscription)),
            targets => call.service.target_names(call.caller.user()),
        }
    });
    Ok(PageResponse::Page("account.html", values))
}

/// The answer is the only page that ever has the token.
pub async fn issue_token(mut call: Call<NewToken>) -> Result<PageResponse> {
    call.input.user = UserId(call.input.user.0.trim().into());
    let issued = call.service.issue_token(&call.caller, call.input).await?;
    Ok(PageResponse::Page("token.html", context! { issued }))
}

pub async fn ask_to_revoke(call: Call<NoInput>) -> Result<PageResponse> {
    let token = call.with_access(|access| access.revocable_token(&call.id).cloned())?;
    let question = message!(page_revoke_question, id = token.id, user = token.user);
    let paths = [format!("/tokens/{}/revoke", token.id), PATH.into()];
    Ok(PageResponse::confirmation(question, message!(page_revoke), paths))
}

pub async fn revoke_token(call: Call<NoInput>) -> Result<PageResponse> {
    call.service.revoke_token(&call.caller, &call.id).await?;
    Ok(PageResponse::Redirect(PATH.into()))
}

pub async fn ask_to_remove(call: Call<NoInput>) -> Result<PageResponse> {
    call.with_access(|access| access.view.may_operate().map_err(Refusal::from))?;
    let user = percent_encoding::utf8_percent_encode(&call.id, percent_encoding::NON_ALPHANUMERIC);
    let paths = [format!("/users/{user}/remove"), PATH.into()];
    let question = message!(page_remove_user_question, user = call.id);
    Ok(PageResponse::confirmation(question, message!(page_remove_user), paths))
}

pub async fn remove_user(call: Call<NoInput>) -> Result<PageResponse> {
    call.service.remove_user(&call.caller, UserId(call.id)).await?;
    Ok(PageResponse::Redirect(PATH.into()))
}

pub async fn subscribe(
    Call { service, caller, input, .. }: Call<SubscriptionForm>,
) -> Result<PageResponse> {
    let items = |list: &str| {
        list.split([',', '，'])
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .map(String::from)
            .collect()
    };
    let subscription = NewSubscription {
        types: items(&input.types),
        subsystems: items(&input.subsystems),
        target: input.target,
        priority: input.priority,
        language: None,
        user: None,
    };
    service.subscribe(&caller, subscription).await?;
    Ok(PageResponse::Redirect(PATH.into()))
}

pub async fn unsubscribe(call: Call<NoInput>) -> Result<PageResponse> {
    call.service.unsubscribe(&call.caller, &call.id).await?;
    Ok(PageResponse::Redirect(PATH.into()))
}
