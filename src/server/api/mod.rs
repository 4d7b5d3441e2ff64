//! Every route of the API.

mod export_file;
mod responses;

use abaci_events::{GroupId, Invitee, TaskId, UserId};
use abaci_messages::message;
use abaci_team::Right;
use export_file::ExportFile;
pub use responses::AddedComment;
use responses::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::routes::{
    Call, File, NoInput, POST, Routes,
    Verb::{Delete, Get, Post, PostLog},
};
use crate::request_checks::MAX_SERIES_BYTES;
use crate::service::{
    Answer, ApprovalOptions, AuditOptions, BugQuery, Caller, CoverageQuery, CrashOrigin,
    EventFormat, EventQuery, IdKind, MAX_CRASH_BYTES, MuteOptions, NewAnalysis, NewSubscription,
    NewTask, NewToken, Page, Paging, Refusal, RefusalKind, Result, Service,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewComment {
    pub text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvitation {
    pub user: UserId,
}

/// Names an invitee. Exactly one of `user` and `group` must be given.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InviteeQuery {
    user: Option<UserId>,
    group: Option<GroupId>,
}

impl InviteeQuery {
    pub fn invitee(&self) -> Result<Invitee> {
        match (&self.user, &self.group) {
            (Some(user), None) => Ok(Invitee::User(user.clone())),
            (None, Some(group)) => Ok(Invitee::Group(group.clone())),
            _ => Err(Refusal::new(
                RefusalKind::Malformed,
                message!(api_unclear_invitee),
                message!(api_unclear_invitee_cure),
            )),
        }
    }
}

pub fn routes() -> Routes {
    let mut routes = Routes::default();
    tasks(&mut routes);
    bugs(&mut routes);
    discussion(&mut routes, "/tasks", IdKind::Task);
    discussion(&mut routes, "/bugs", IdKind::Bug);
    history(&mut routes);
    auditing(&mut routes);
    accounts(&mut routes);
    routes
}

fn show_task(service: &Service, caller: &Caller, typed_id: &str) -> Result<TaskWithBugs> {
    service.with_access(caller, |access| {
        access.task(typed_id).map(|task| TaskWithBugs { bugs: access.view.bugs_of(task.id), task })
    })
}

fn show_changed_task(service: &Service, caller: &Caller, task: TaskId) -> Result<TaskWithBugs> {
    show_task(service, caller, &task.to_string())
}

fn tasks(routes: &mut Routes) {
    routes.add(Get, "/tasks", "List tasks, oldest first", async |call: Call<Paging>| {
        let Page { items, next } = call.with_access(|access| access.tasks(&call.input))?;
        Ok(Tasks { tasks: items, next })
    });
    routes.add(
        Post(MAX_SERIES_BYTES),
        "/tasks",
        "Start a task from a sentence, which may come with a patch series",
        async |Call { service, caller, input, .. }: Call<NewTask>| {
            show_changed_task(&service, &caller, service.start(&caller, input).await?)
        },
    );
    routes.add(Get, "/tasks/{id}", "Show a task", async |call: Call<NoInput>| {
        show_task(&call.service, &call.caller, &call.id)
    });
    routes.add(
        Get,
        "/tasks/{id}/progress",
        "Coverage and crashes over time",
        async |call: Call<NoInput>| {
            call.with_access(|access| {
                Ok(Samples { samples: access.samples(&access.task(&call.id)?).to_vec() })
            })
        },
    );
    routes.add(
        POST,
        "/tasks/{id}/confirm",
        "Confirm a task's plan",
        async |Call { service, caller, id, .. }: Call<NoInput>| {
            show_changed_task(&service, &caller, service.confirm(&caller, &id).await?)
        },
    );
    routes.add(
        POST,
        "/tasks/{id}/cancel",
        "Cancel a task",
        async |Call { service, caller, id, .. }: Call<NoInput>| {
            show_changed_task(&service, &caller, service.cancel(&caller, &id).await?)
        },
    );
    routes.add(
        POST,
        "/tasks/{id}/retry",
        "Retry a task's parked jobs",
        async |Call { service, caller, id, .. }: Call<NoInput>| {
            show_changed_task(&service, &caller, service.retry(&caller, &id).await?)
        },
    );
    routes.add(
        POST,
        "/tasks/{id}/answer",
        "Answer a task's question, which starts a new task",
        async |Call { service, caller, id, input, .. }: Call<Answer>| {
            show_changed_task(&service, &caller, service.answer(&caller, &id, input).await?)
        },
    );
    let summary = "Coverage by file, function and source line";
    routes.add(Get, "/tasks/{id}/coverage", summary, async |call: Call<CoverageQuery>| {
        call.service.coverage(&call.caller, &call.id, call.input).await
    });
    routes.add(Get, "/workers", "Actors, workers and queues", async |call: Call<NoInput>| {
        call.service.workers.settled().await;
        Ok(call.with_access(|access| access.load()))
    });
}

fn bugs(routes: &mut Routes) {
    let summary = "Submit a console log; the crash is stored durably before the response";
    routes.add(PostLog(MAX_CRASH_BYTES), "/crashes", summary, async |call: Call<CrashOrigin>| {
        let log = call.files.into_iter().next().unwrap_or_default();
        call.service.accept_crash(&call.caller, call.input, log.into()).await
    });
    let summary = "Start a task that analyses one crash";
    routes.add(
        Post(MAX_CRASH_BYTES),
        "/analyses",
        summary,
        async |Call { service, caller, input, .. }: Call<NewAnalysis>| {
            show_changed_task(&service, &caller, service.analyse(&caller, input).await?)
        },
    );
    routes.add(Get, "/bugs", "List bugs, oldest first", async |call: Call<BugQuery>| {
        let Page { items, next } = call.with_access(|access| access.bugs(&call.input, false))?;
        Ok(Bugs { bugs: items, next })
    });
    routes.add(Get, "/bugs/{id}", "Show a bug", async |call: Call<NoInput>| {
        call.with_access(|access| access.bug(&call.id))
    });
    routes.add(
        POST,
        "/bugs/{id}/approve",
        "Open the pull request for a bug's patch",
        async |call: Call<ApprovalOptions>| {
            call.service.approve(&call.caller, &call.id, call.input).await
        },
    );
    routes.add(
        POST,
        "/bugs/{id}/mute",
        "Mute a bug: stop its analysis and its notifications",
        async |Call { service, caller, id, input, .. }: Call<MuteOptions>| {
            service.mute(&caller, &id, Some(input)).await?;
            service.with_access(&caller, |access| access.bug(&id))
        },
    );
    routes.add(
        Delete,
        "/bugs/{id}/mute",
        "Unmute a bug",
        async |Call { service, caller, id, .. }: Call<NoInput>| {
            service.mute(&caller, &id, None).await?;
            service.with_access(&caller, |access| access.bug(&id))
        },
    );
    routes.add(
        Get,
        "/files/{id}/{name}",
        "Get a file of a task or a bug",
        async |call: Call<NoInput>| {
            let artifact = call.with_access(|access| access.file(&call.id, &call.name))?;
            Ok(File(call.service.download(&call.caller, &artifact).await?))
        },
    );
}

fn invitations<I>(call: &Call<I>, kind: IdKind) -> Result<Invitations> {
    call.with_access(|access| {
        let item = access.find(&call.id, kind, Right::Read)?;
        Ok(Invitations { invitations: access.invitations(item) })
    })
}

fn discussion(routes: &mut Routes, collection: &str, kind: IdKind) {
    let path = &format!("{collection}/{{id}}/comments");
    routes.add(Get, path, "List the comments", move |call: Call<NoInput>| async move {
        call.with_access(|access| {
            let item = access.find(&call.id, kind, Right::Read)?;
            Ok(Comments { comments: access.view.comments(item).into_iter().cloned().collect() })
        })
    });
    routes.add(POST, path, "Add a comment", move |call: Call<NewComment>| async move {
        let added = call.service.comment(&call.caller, &call.id, kind, &call.input.text).await?;
        let comment = call.with_access(|access| {
            access.view.comments(added.on).into_iter().rfind(|it| it.id == added.id).cloned()
        });
        Ok(AddedComment {
            comment: comment.ok_or_else(Refusal::unknown_id)?,
            revision: added.revision,
        })
    });
    let path = &format!("{collection}/{{id}}/invitations");
    routes.add(Get, path, "List who is invited", move |call: Call<NoInput>| async move {
        invitations(&call, kind)
    });
    routes.add(POST, path, "Invite a colleague", move |call: Call<NewInvitation>| async move {
        call.service
            .invite(&call.caller, &call.id, kind, Invitee::User(call.input.user.clone()))
            .await?;
        invitations(&call, kind)
    });
    routes.add(
        Delete,
        path,
        "Withdraw an invitation",
        move |call: Call<InviteeQuery>| async move {
            call.service.withdraw(&call.caller, &call.id, kind, call.input.invitee()?).await?;
            invitations(&call, kind)
        },
    );
}

fn history(routes: &mut Routes) {
    routes.add(Get, "/events", "List events", async |call: Call<EventQuery>| {
        let Page { items, next } = call.service.events(&call.caller, &call.input).await?;
        Ok(Events { events: items.into_iter().map(|it| Document(it.json)).collect(), next })
    });
    routes.add(
        Get,
        "/events/{id}",
        "Show an event, by its id or sequence",
        async |call: Call<EventFormat>| {
            Ok(Document(call.service.event(&call.caller, &call.id, call.input).await?.json))
        },
    );
    let summary = "List the events that caused an event, the nearest first; if `next` is set, its own causes follow";
    routes.add(
        Get,
        "/events/{id}/causes",
        summary,
        async |Call { service, caller, id, input, .. }: Call<EventFormat>| {
            let event = service.event(&caller, &id, input).await?;
            let Page { items, next } = service.causes(&caller, &event, input).await?;
            Ok(Events { events: items.into_iter().map(|it| Document(it.json)).collect(), next })
        },
    );
    let summary = "Get an artifact that an event refers to, by its SHA-256";
    routes.add(Get, "/events/{id}/artifacts/{name}", summary, async |call: Call<NoInput>| {
        let artifact = call.service.artifact(&call.caller, &call.id, &call.name).await?;
        Ok(File(call.service.download(&call.caller, &artifact).await?))
    });
    routes.add(Get, "/schema.json", "The JSON Schema of events", async |_: Call<NoInput>| {
        Ok(Document(abaci_events::schema().into()))
    });
    routes.add(Get, "/openapi.json", "This description", async |_: Call<NoInput>| {
        Ok(Document(super::description()))
    });
}

/// These are for auditors and operators.
fn auditing(routes: &mut Routes) {
    routes.add(Get, "/export", "The whole log, with a seal", async |call: Call<NoInput>| {
        ExportFile::open(call.service.export(&call.caller).await?).await
    });
    let summary = "Get any artifact by its SHA-256, as it is stored";
    routes.add(Get, "/artifacts/{id}", summary, async |call: Call<NoInput>| {
        call.service.stored_artifact(&call.caller, &call.id).await.map(File)
    });
    let summary = "Check the log and its artifacts, and recompute its decisions";
    routes.add(POST, "/audit", summary, async |call: Call<AuditOptions>| {
        call.service.audit(&call.caller, call.input).await
    });
    let summary = "Show the causes of a bug's results, a task or an event";
    routes.add(Get, "/why/{id}", summary, async |call: Call<NoInput>| {
        call.service.why(&call.caller, &call.id).await
    });
}

fn accounts(routes: &mut Routes) {
    routes.add(
        Get,
        "/me",
        "Show the token's user, and the trees and targets that they may use",
        async |call: Call<NoInput>| {
            let (user, service) = (call.caller.user().clone(), &call.service);
            let targets = service.target_names(&user);
            Ok(Me {
                user,
                role: call.with_access(|access| access.view.role()),
                trees: service.tree_names(),
                targets,
            })
        },
    );
    routes.add(
        Get,
        "/tokens",
        "List the tokens that are not revoked",
        async |call: Call<NoInput>| {
            Ok(Tokens {
                tokens: call
                    .with_access(|access| access.view.tokens().into_iter().cloned().collect()),
            })
        },
    );
    routes.add(POST, "/tokens", "Issue a token; for operators", async |call: Call<NewToken>| {
        call.service.issue_token(&call.caller, call.input).await
    });
    routes.add(Delete, "/tokens/{id}", "Revoke a token", async |call: Call<NoInput>| {
        call.service.revoke_token(&call.caller, &call.id).await
    });
    let summary = "End a user's tokens, chat, subscriptions and invitations; for operators";
    routes.add(Delete, "/users/{id}", summary, async |call: Call<NoInput>| {
        call.service.remove_user(&call.caller, UserId(call.id.clone())).await
    });
    routes.add(
        Get,
        "/subscriptions",
        "List subscriptions, and whether their deliveries get through",
        async |call: Call<NoInput>| {
            Ok(Subscriptions { subscriptions: call.with_access(|access| access.subscriptions()) })
        },
    );
    routes.add(
        POST,
        "/subscriptions",
        "Send events or cards to a target that the operator has configured",
        async |Call { service, caller, input, .. }: Call<NewSubscription>| {
            let subscription = service.subscribe(&caller, input).await?;
            Ok(service.with_access(&caller, |access| access.status_of(subscription)))
        },
    );
    routes.add(Delete, "/subscriptions/{id}", "End a subscription", async |call: Call<NoInput>| {
        let subscription = call.service.unsubscribe(&call.caller, &call.id).await?;
        Ok(call.with_access(|access| access.status_of(subscription)))
    });
}
