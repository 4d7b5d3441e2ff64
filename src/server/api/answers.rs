//! What the API answers, and how each answer reads as text.

use abaci_events::{Invitee, Role, Subscription, UserId};
use abaci_replay::{Bug, Comment, Invitation, IssuedToken, Sample, Task};
use abaci_team::Load;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::{
    render::{self, count, time},
    server::routes::Answer,
    service::{Approval, CrashTaken, Issued, Removed, Revoked},
};

#[derive(Serialize, JsonSchema)]
pub struct Tasks {
    pub tasks: Vec<Task>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Bugs {
    pub bugs: Vec<Bug>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Events {
    /// CloudEvents, as `schema.json` describes them.
    pub events: Vec<Document>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

/// JSON that is described elsewhere.
#[derive(Serialize, JsonSchema)]
pub struct Document(pub Value);

#[derive(Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(with = "Task")]
pub struct TaskShown {
    pub task: Task,
    #[serde(skip)]
    pub met: Vec<Bug>,
}

#[derive(Serialize, JsonSchema)]
pub struct Samples {
    pub samples: Vec<Sample>,
}

#[derive(Serialize, JsonSchema)]
pub struct Comments {
    pub comments: Vec<Comment>,
}

#[derive(Serialize, JsonSchema)]
pub struct Invitations {
    pub invitations: Vec<Invitation>,
}

#[derive(Serialize, JsonSchema)]
pub struct Tokens {
    pub tokens: Vec<IssuedToken>,
}

#[derive(Serialize, JsonSchema)]
pub struct Subscriptions {
    pub subscriptions: Vec<Subscription>,
}

#[derive(Serialize, JsonSchema)]
pub struct Me {
    pub user: UserId,
    pub role: Role,
    pub trees: Vec<String>,
    pub targets: Vec<String>,
}

impl Answer for Approval {}
impl Answer for CrashTaken {}
impl Answer for Document {}
impl Answer for Events {}
impl Answer for Load {}
impl Answer for Me {}
impl Answer for Samples {}

impl Answer for Tasks {
    fn text(&self) -> String {
        render::task_list(&self.tasks)
    }
}

impl Answer for TaskShown {
    fn text(&self) -> String {
        render::summary(&self.task, &self.met)
    }
}

impl Answer for Bugs {
    fn text(&self) -> String {
        render::bug_list(&self.bugs)
    }
}

impl Answer for Bug {
    fn text(&self) -> String {
        render::bug(self)
    }
}

impl Answer for Comment {
    fn text(&self) -> String {
        format!("{} at {}:\n  {}", self.author, time(self.time), self.text.replace('\n', "\n  "))
    }
}

impl Answer for Comments {
    fn text(&self) -> String {
        let texts = Vec::from_iter(self.comments.iter().map(Answer::text));
        if texts.is_empty() { "No comments.".into() } else { texts.join("\n\n") }
    }
}

impl Answer for Invitations {
    fn text(&self) -> String {
        let row = |it: &Invitation| match &it.invitee {
            Invitee::User(user) => [time(it.time), format!("{user}, by {}", it.by)],
            _ => [time(it.time), format!("a chat group, by {}", it.by)],
        };
        render::table(["SINCE", "INVITED"], self.invitations.iter().map(row), "Nobody is invited.")
    }
}

impl Answer for Issued {
    fn text(&self) -> String {
        self.token.clone()
    }
}

impl Answer for Revoked {
    fn text(&self) -> String {
        let revoked = format!("Token {} of {} is revoked.", self.token.id, self.token.user);
        match self.stopped_subscriptions {
            0 => revoked,
            stopped => format!(
                "{revoked} They cannot sign in now, so nothing is sent for their {} until they get a new token.",
                count(stopped, "subscription")
            ),
        }
    }
}

impl Answer for Removed {
    fn text(&self) -> String {
        let removed = format!(
            "{} is removed. That has ended {}, {}, {} and their use of the chat bot.",
            self.user,
            count(self.tokens, "token"),
            count(self.subscriptions, "subscription"),
            count(self.invitations, "invitation")
        );
        let open = self
            .open_tasks
            .iter()
            .map(|id| format!("\nTheir task {id} is still open; `abaci cancel {id}` ends it."));
        removed + &String::from_iter(open)
    }
}

impl Answer for Tokens {
    fn text(&self) -> String {
        let row = |it: &IssuedToken| [it.id.to_string(), time(it.issued), it.user.to_string()];
        render::table(["TOKEN", "ISSUED", "USER"], self.tokens.iter().map(row), "No tokens.")
    }
}

impl Answer for Subscription {
    fn text(&self) -> String {
        Subscriptions { subscriptions: vec![self.clone()] }.text()
    }
}

impl Answer for Subscriptions {
    fn text(&self) -> String {
        let row = |Subscription { id, user, target, filter, .. }: &Subscription| {
            let types = Some(filter.types.join(", ")).filter(|it| !it.is_empty());
            let mut parts =
                vec![format!("{user}: {}", types.unwrap_or("crashes, causes and fixes".into()))];
            parts.extend(
                filter.priority.map(|it| format!("priority {} or above", render::name(it))),
            );
            parts.extend(
                (!filter.subsystems.is_empty())
                    .then(|| format!("in {}", filter.subsystems.join(", "))),
            );
            [id.to_string(), target.clone(), parts.join("; ")]
        };
        render::table(
            ["SUBSCRIPTION", "TARGET", "WHOSE, AND OF WHAT"],
            self.subscriptions.iter().map(row),
            "No subscriptions.",
        )
    }
}
