//! The API's response types, and their plain-text forms.

use abaci_events::{Invitee, Role, Subscription, UserId};
use abaci_messages::Locale;
use abaci_replay::{Bug, Comment, IssuedToken, Sample, Task, history::Why};
use abaci_team::Load;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    history::AuditReport,
    render::{self, count, time},
    server::routes::JsonResponse,
    service::{
        Approval, CoverageReport, CrashAccepted, ShownInvitation, SubscriptionStatus, TokenIssued,
        TokenRevoked, UserRemoved,
    },
};

#[derive(Serialize, JsonSchema)]
pub struct Tasks {
    pub tasks: Vec<Task>,
    /// The value of `after` that gets the next page, or null on the last page.
    pub next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Bugs {
    pub bugs: Vec<Bug>,
    /// The value of `after` that gets the next page, or null on the last page.
    pub next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Events {
    /// CloudEvents, as `schema.json` describes them.
    pub events: Vec<Document>,
    /// The value of `after` that gets the next page, or null on the last page.
    pub next: Option<String>,
}

/// A JSON document whose schema is published separately.
#[derive(Serialize, JsonSchema)]
pub struct Document(pub Value);

#[derive(Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(with = "Task")]
pub struct TaskWithBugs {
    pub task: Task,
    #[serde(skip)]
    pub bugs: Vec<Bug>,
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
    pub invitations: Vec<ShownInvitation>,
}

#[derive(Serialize, JsonSchema)]
pub struct Tokens {
    pub tokens: Vec<IssuedToken>,
}

#[derive(Serialize, JsonSchema)]
pub struct Subscriptions {
    pub subscriptions: Vec<SubscriptionStatus>,
}

#[derive(Serialize, JsonSchema)]
pub struct Me {
    pub user: UserId,
    pub role: Role,
    pub trees: Vec<String>,
    pub targets: Vec<String>,
}

impl JsonResponse for Approval {}
impl JsonResponse for CrashAccepted {}
impl JsonResponse for AuditReport {}
impl JsonResponse for Why {}
impl JsonResponse for Me {}
impl JsonResponse for Samples {}

impl JsonResponse for Load {
    fn text(&self, _: Locale) -> String {
        render::load(self)
    }
}

impl JsonResponse for CoverageReport {
    fn text(&self, _: Locale) -> String {
        render::coverage(self, false)
    }
}

/// A document is sent unchanged. An event is already in the format that the caller asked for.
impl JsonResponse for Document {
    fn json(&self, _: Locale) -> Value {
        self.0.clone()
    }
}

impl JsonResponse for Events {
    fn json(&self, _: Locale) -> Value {
        json!(self)
    }
}

impl JsonResponse for Tasks {
    fn text(&self, _: Locale) -> String {
        render::task_list(&self.tasks)
    }
}

impl JsonResponse for TaskWithBugs {
    fn text(&self, locale: Locale) -> String {
        render::summary(&self.task, &self.bugs, locale)
    }
}

impl JsonResponse for Bugs {
    fn text(&self, _: Locale) -> String {
        render::bug_list(&self.bugs)
    }
}

impl JsonResponse for Bug {
    fn text(&self, _: Locale) -> String {
        render::bug(self)
    }
}

impl JsonResponse for Comment {
    fn text(&self, _: Locale) -> String {
        format!("{} at {}:\n  {}", self.author, time(self.time), self.text.replace('\n', "\n  "))
    }
}

#[derive(Serialize, serde::Deserialize, JsonSchema)]
pub struct AddedComment {
    #[serde(flatten)]
    pub comment: Comment,
    /// The task that writes a new version of the bug's patch, if the comment has started one.
    pub revision: Option<abaci_events::TaskId>,
}

impl JsonResponse for AddedComment {
    fn text(&self, locale: Locale) -> String {
        let started =
            self.revision.map(|it| format!("\nTask {it} writes a new version of the patch."));
        self.comment.text(locale) + &started.unwrap_or_default()
    }
}

impl JsonResponse for Comments {
    fn text(&self, locale: Locale) -> String {
        let texts = Vec::from_iter(self.comments.iter().map(|it| it.text(locale)));
        if texts.is_empty() { "No comments.".into() } else { texts.join("\n\n") }
    }
}

impl JsonResponse for Invitations {
    fn text(&self, locale: Locale) -> String {
        let row = |ShownInvitation { invitation: it, warning }: &ShownInvitation| {
            let warning =
                warning.as_ref().map_or(String::new(), |it| format!("; {}", it.render(locale)));
            match &it.invitee {
                Invitee::User(user) => [time(it.time), format!("{user}, by {}{warning}", it.by)],
                _ => [time(it.time), format!("a chat group, by {}", it.by)],
            }
        };
        render::table(["SINCE", "INVITED"], self.invitations.iter().map(row), "Nobody is invited.")
    }
}

impl JsonResponse for TokenIssued {
    fn text(&self, _: Locale) -> String {
        self.token.clone()
    }
}

impl JsonResponse for TokenRevoked {
    fn text(&self, _: Locale) -> String {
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

impl JsonResponse for UserRemoved {
    fn text(&self, _: Locale) -> String {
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

impl JsonResponse for Tokens {
    fn text(&self, _: Locale) -> String {
        let row = |it: &IssuedToken| [it.id.to_string(), time(it.issued), it.user.to_string()];
        render::table(["TOKEN", "ISSUED", "USER"], self.tokens.iter().map(row), "No tokens.")
    }
}

impl JsonResponse for SubscriptionStatus {
    fn text(&self, locale: Locale) -> String {
        subscription_table(std::slice::from_ref(self), locale)
    }
}

impl JsonResponse for Subscriptions {
    fn text(&self, locale: Locale) -> String {
        subscription_table(&self.subscriptions, locale)
    }
}

fn subscription_table(all: &[SubscriptionStatus], locale: Locale) -> String {
    let row = |SubscriptionStatus { subscription, delivery }: &SubscriptionStatus| {
        let Subscription { id, user, target, filter, .. } = subscription;
        let types = Some(filter.types.join(", ")).filter(|it| !it.is_empty());
        let mut parts =
            vec![format!("{user}: {}", types.unwrap_or("crashes, causes and fixes".into()))];
        parts.extend(
            filter.priority.map(|it| format!("priority {} or above", render::json_name(it))),
        );
        parts.extend(
            (!filter.subsystems.is_empty()).then(|| format!("in {}", filter.subsystems.join(", "))),
        );
        let last = delivery.last.as_ref().filter(|_| delivery.is_failing);
        parts.extend(last.map(|it| render::receipt(it).render(locale)));
        let state = match delivery.last {
            _ if delivery.is_failing => "FAILING",
            Some(_) => "ok",
            None => "unused",
        };
        [
            id.to_string(),
            target.clone(),
            state.into(),
            delivery.waiting.to_string(),
            parts.join("; "),
        ]
    };
    let headings = ["SUBSCRIPTION", "TARGET", "DELIVERY", "WAITING", "WHOSE, AND OF WHAT"];
    render::table(headings, all.iter().map(row), "No subscriptions.")
}
