//! Every route of the API.

mod answers;

use abaci_events::{GroupId, Invitee, TaskId, UserId};
use abaci_team::Right;
use answers::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::routes::{
    Call, File, Nothing, POST, Routes,
    Verb::{Delete, Get, Post, PostLog},
};
use crate::service::{
    AnalysisWanted, ApprovalWanted, BugQuery, Caller, EventQuery, Kind, LARGEST_CRASH, MuteWanted,
    Page, Paging, Refusal, RefusalKind, Result, Service, SubscriptionWanted, TaskWanted,
    TokenWanted, Whence,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remark {
    pub text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Invited {
    pub user: UserId,
}

/// One of the two is given.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Withdrawn {
    user: Option<UserId>,
    group: Option<GroupId>,
}

impl Withdrawn {
    pub fn invitee(&self) -> Result<Invitee> {
        match (&self.user, &self.group) {
            (Some(user), None) => Ok(Invitee::User(user.clone())),
            (None, Some(group)) => Ok(Invitee::Group(group.clone())),
            _ => Err(Refusal::new(
                RefusalKind::Malformed,
                "it is not clear whose invitation is meant",
                "give user or group",
            )),
        }
    }
}

pub fn routes() -> Routes {
    let mut routes = Routes::default();
    tasks(&mut routes);
    bugs(&mut routes);
    discussion(&mut routes, "/tasks", Kind::Task);
    discussion(&mut routes, "/bugs", Kind::Bug);
    history(&mut routes);
    people(&mut routes);
    routes
}

fn shown(service: &Service, caller: &Caller, typed: &str) -> Result<TaskShown> {
    service.look(caller, |sight| {
        sight.task(typed).map(|task| TaskShown { met: sight.view.bugs_of(task.id), task })
    })
}

fn after(service: &Service, caller: &Caller, task: TaskId) -> Result<TaskShown> {
    shown(service, caller, &task.to_string())
}

fn tasks(routes: &mut Routes) {
    routes.add(Get, "/tasks", "List tasks, oldest first", async |call: Call<Paging>| {
        let Page { items, next } = call.look(|sight| sight.tasks(&call.input, false))?;
        Ok(Tasks { tasks: items, next })
    });
    routes.add(
        POST,
        "/tasks",
        "Start a task from a sentence",
        async |Call { service, caller, input, .. }: Call<TaskWanted>| {
            after(&service, &caller, service.start(&caller, input).await?)
        },
    );
    routes.add(Get, "/tasks/{id}", "Show a task", async |call: Call<Nothing>| {
        shown(&call.service, &call.caller, &call.id)
    });
    routes.add(
        Get,
        "/tasks/{id}/progress",
        "Coverage and crashes over time",
        async |call: Call<Nothing>| {
            call.look(|sight| {
                Ok(Samples { samples: sight.samples(&sight.task(&call.id)?).to_vec() })
            })
        },
    );
    routes.add(
        POST,
        "/tasks/{id}/confirm",
        "Agree to a task's plan",
        async |Call { service, caller, id, .. }: Call<Nothing>| {
            after(&service, &caller, service.confirm(&caller, &id).await?)
        },
    );
    routes.add(
        POST,
        "/tasks/{id}/cancel",
        "End a task for good",
        async |Call { service, caller, id, .. }: Call<Nothing>| {
            after(&service, &caller, service.cancel(&caller, &id).await?)
        },
    );
    routes.add(
        POST,
        "/tasks/{id}/retry",
        "Have a task's parked jobs tried again",
        async |Call { service, caller, id, .. }: Call<Nothing>| {
            after(&service, &caller, service.retry(&caller, &id).await?)
        },
    );
    routes.add(Get, "/workers", "Workers and queues", async |call: Call<Nothing>| {
        Ok(call.look(|sight| sight.load()))
    });
}

fn bugs(routes: &mut Routes) {
    let summary = "Submit a console log; it is in the log when this answers";
    routes.add(PostLog(LARGEST_CRASH), "/crashes", summary, async |call: Call<Whence>| {
        call.service.take_crash(&call.caller, call.input, call.log).await
    });
    let summary = "Start a task that analyses one crash";
    routes.add(
        Post(LARGEST_CRASH),
        "/analyses",
        summary,
        async |Call { service, caller, input, .. }: Call<AnalysisWanted>| {
            after(&service, &caller, service.analyse(&caller, input).await?)
        },
    );
    routes.add(Get, "/bugs", "List bugs, oldest first", async |call: Call<BugQuery>| {
        let Page { items, next } = call.look(|sight| sight.bugs(&call.input, false))?;
        Ok(Bugs { bugs: items, next })
    });
    routes.add(Get, "/bugs/{id}", "Show a bug", async |call: Call<Nothing>| {
        call.look(|sight| sight.bug(&call.id))
    });
    routes.add(
        POST,
        "/bugs/{id}/approve",
        "Open the pull request for a bug's patch",
        async |call: Call<ApprovalWanted>| {
            call.service.approve(&call.caller, &call.id, call.input).await
        },
    );
    routes.add(
        POST,
        "/bugs/{id}/mute",
        "Stop analysing and telling of a bug",
        async |Call { service, caller, id, input, .. }: Call<MuteWanted>| {
            service.mute(&caller, &id, Some(input)).await?;
            service.look(&caller, |sight| sight.bug(&id))
        },
    );
    routes.add(
        Delete,
        "/bugs/{id}/mute",
        "Take that back",
        async |Call { service, caller, id, .. }: Call<Nothing>| {
            service.mute(&caller, &id, None).await?;
            service.look(&caller, |sight| sight.bug(&id))
        },
    );
    routes.add(
        Get,
        "/files/{id}/{name}",
        "Get a file of a task or a bug",
        async |call: Call<Nothing>| {
            let artifact = call.look(|sight| sight.file(&call.id, &call.name))?;
            Ok(File(call.service.download(&call.caller, &artifact).await?))
        },
    );
}

fn invitations<I>(call: &Call<I>, kind: Kind) -> Result<Invitations> {
    call.look(|sight| {
        let thing = sight.find(&call.id, kind, Right::Read)?;
        Ok(Invitations {
            invitations: sight.view.invitations(thing).into_iter().cloned().collect(),
        })
    })
}

fn discussion(routes: &mut Routes, things: &str, kind: Kind) {
    let path = &format!("{things}/{{id}}/comments");
    routes.add(Get, path, "List the comments", move |call: Call<Nothing>| async move {
        call.look(|sight| {
            let thing = sight.find(&call.id, kind, Right::Read)?;
            Ok(Comments { comments: sight.view.comments(thing).into_iter().cloned().collect() })
        })
    });
    routes.add(POST, path, "Add a comment", move |call: Call<Remark>| async move {
        let (id, thing) =
            call.service.comment(&call.caller, &call.id, kind, &call.input.text).await?;
        let made = call.look(|sight| {
            sight.view.comments(thing).into_iter().rfind(|it| Some(it.id) == id).cloned()
        });
        made.ok_or_else(|| Refusal::unknown(call.caller.locale))
    });
    let path = &format!("{things}/{{id}}/invitations");
    routes.add(Get, path, "List who is invited", move |call: Call<Nothing>| async move {
        invitations(&call, kind)
    });
    routes.add(POST, path, "Invite a colleague", move |call: Call<Invited>| async move {
        call.service
            .invite(&call.caller, &call.id, kind, Invitee::User(call.input.user.clone()))
            .await?;
        invitations(&call, kind)
    });
    routes.add(Delete, path, "Withdraw an invitation", move |call: Call<Withdrawn>| async move {
        call.service.withdraw(&call.caller, &call.id, kind, call.input.invitee()?).await?;
        invitations(&call, kind)
    });
}

fn history(routes: &mut Routes) {
    routes.add(Get, "/events", "List events, oldest first", async |call: Call<EventQuery>| {
        let Page { items, next } = call.service.events(&call.caller, &call.input).await?;
        Ok(Events { events: items.into_iter().map(|it| Document(it.json)).collect(), next })
    });
    routes.add(
        Get,
        "/events/{id}",
        "Show an event, by its id or sequence",
        async |call: Call<Nothing>| {
            Ok(Document(call.service.event(&call.caller, &call.id).await?.json))
        },
    );
    let summary = "What led to an event, the nearest first";
    routes.add(
        Get,
        "/events/{id}/causes",
        summary,
        async |Call { service, caller, id, .. }: Call<Nothing>| {
            let causes = service.causes(&caller, &service.event(&caller, &id).await?).await?;
            Ok(Events {
                events: causes.into_iter().map(|it| Document(it.json)).collect(),
                next: None,
            })
        },
    );
    let summary = "Get an artifact that an event names, by its SHA-256";
    routes.add(Get, "/events/{id}/artifacts/{name}", summary, async |call: Call<Nothing>| {
        let artifact = call.service.artifact(&call.caller, &call.id, &call.name).await?;
        Ok(File(call.service.download(&call.caller, &artifact).await?))
    });
    routes.add(Get, "/schema.json", "The JSON Schema of events", async |_: Call<Nothing>| {
        Ok(Document(abaci_events::schema().into()))
    });
    routes.add(Get, "/openapi.json", "This description", async |_: Call<Nothing>| {
        Ok(Document(super::description()))
    });
}

fn people(routes: &mut Routes) {
    routes.add(
        Get,
        "/me",
        "Whose the token is, and what they may name",
        async |call: Call<Nothing>| {
            let (user, service) = (call.caller.user().clone(), &call.service);
            let targets = service
                .targets
                .iter()
                .filter(|it| it.lets(&user))
                .map(|it| it.name.clone())
                .collect();
            Ok(Me {
                user,
                role: call.look(|sight| sight.view.role()),
                trees: service.tree_names(),
                targets,
            })
        },
    );
    routes.add(
        Get,
        "/tokens",
        "List the tokens that are not revoked",
        async |call: Call<Nothing>| {
            Ok(Tokens {
                tokens: call.look(|sight| sight.view.tokens().into_iter().cloned().collect()),
            })
        },
    );
    routes.add(POST, "/tokens", "Issue a token; for operators", async |call: Call<TokenWanted>| {
        call.service.issue_token(&call.caller, call.input).await
    });
    routes.add(Delete, "/tokens/{id}", "Revoke a token", async |call: Call<Nothing>| {
        call.service.revoke_token(&call.caller, &call.id).await
    });
    let summary = "End a user's tokens, chat, subscriptions and invitations; for operators";
    routes.add(Delete, "/users/{id}", summary, async |call: Call<Nothing>| {
        call.service.remove_user(&call.caller, UserId(call.id.clone())).await
    });
    routes.add(Get, "/subscriptions", "List subscriptions", async |call: Call<Nothing>| {
        Ok(Subscriptions {
            subscriptions: call
                .look(|sight| sight.view.subscriptions().into_iter().cloned().collect()),
        })
    });
    routes.add(
        POST,
        "/subscriptions",
        "Subscribe one of the operator's targets",
        async |call: Call<SubscriptionWanted>| {
            call.service.subscribe(&call.caller, call.input).await
        },
    );
    routes.add(Delete, "/subscriptions/{id}", "End a subscription", async |call: Call<Nothing>| {
        call.service.unsubscribe(&call.caller, &call.id).await
    });
}
