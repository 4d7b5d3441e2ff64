//! How commands work when `--server` is given.

use std::{pin::pin, time::Duration};

use abaci_events::{ActorName, BugId, Record, Sequence, SeriesVerdict, TaskId};
use abaci_messages::Text;
use abaci_replay::{State, TaskStatus};
use abaci_rules::{Ending, TaskState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    cli::{
        client::{ApiRequest, Client, segment},
        follow,
        progress::Progress,
    },
    error::{Error, Result},
    output::{self, Format},
    render,
    service::{Approval, ApprovalOptions, EventQuery, RefusalKind},
};

const PAGE: usize = 1000;
const POLL: Duration = Duration::from_millis(500);
/// A command gives up after this many polls in a row could not reach the server.
const MAX_FAILED_POLLS: u32 = 120;
/// After this many polls without an event, the server is asked whether the task is stuck.
const POLLS_BEFORE_ASKING_WHY: u32 = 6;

#[derive(Deserialize)]
struct Named {
    id: TaskId,
}

#[derive(Deserialize)]
struct Events {
    events: Vec<Value>,
    next: Option<String>,
}

/// Polls the server for the events that match a query, from the first one on.
struct Feed<'a> {
    client: &'a Client,
    query: EventQuery,
    is_caught_up: bool,
}

impl<'a> Feed<'a> {
    fn new(client: &'a Client, filter: EventQuery) -> Self {
        let query = EventQuery { limit: Some(PAGE), stored: Some(true), ..filter };
        Self { client, query, is_caught_up: false }
    }

    /// The next page of events. Once it has caught up, it pauses between polls and keeps trying
    /// while the server restarts.
    async fn next(&mut self) -> Result<Vec<Value>> {
        let mut misses = 0;
        let Events { events, next } = loop {
            if self.is_caught_up {
                tokio::time::sleep(POLL).await;
            }
            match self.client.json(&ApiRequest::get("/events").query(&self.query)).await {
                Err(why)
                    if self.is_caught_up
                        && misses < MAX_FAILED_POLLS
                        && matches!(
                            why.kind,
                            RefusalKind::Unavailable | RefusalKind::TooFrequent
                        ) =>
                {
                    misses += 1
                }
                page => break page?,
            }
        };
        let last = events.last().and_then(|it| Sequence::deserialize(&it["sequence"]).ok());
        (self.query.after, self.is_caught_up) =
            (last.map(|it| it.0).or(self.query.after), next.is_none());
        Ok(events)
    }
}

pub async fn events(client: &Client, filter: EventQuery, follows: bool) -> Result<()> {
    let (mut feed, mut interruption) = (Feed::new(client, filter), pin!(follow::interruption()));
    while follows || !feed.is_caught_up {
        tokio::select! {
            events = feed.next() => events?.iter().try_for_each(|it| output::event_line(&it.to_string()))?,
            () = &mut interruption => break,
        }
    }
    Ok(())
}

/// Fetches every page of `tasks` or `bugs`, each with the request that gave it.
async fn pages(
    client: &Client,
    things: &str,
    filter: &impl Serialize,
) -> Result<Vec<(ApiRequest, Vec<Value>)>> {
    #[derive(Serialize)]
    struct Query {
        limit: usize,
        after: Option<String>,
    }
    let (mut query, mut pages) = (Query { limit: PAGE, after: None }, Vec::new());
    loop {
        let ask = ApiRequest::get(format!("/{things}")).query(&query).query(filter);
        let page: Value = client.json(&ask).await?;
        pages.push((ask, page[things].as_array().cloned().unwrap_or_default()));
        let Some(next) = page["next"].as_str() else { return Ok(pages) };
        query.after = Some(next.into());
    }
}

pub async fn list(client: &Client, things: &str, filter: &impl Serialize) -> Result<()> {
    let pages = pages(client, things, filter).await?;
    if client.format == Format::Json {
        return output::line(
            &json!({things: Vec::from_iter(pages.into_iter().flat_map(|it| it.1))}).to_string(),
        );
    }
    for (ask, _) in &pages {
        client.print(ask).await?;
    }
    Ok(())
}

/// How a task on a server ended, read from its events.
pub struct RemoteEnding {
    state: State,
    id: TaskId,
}

async fn follow(client: &Client, id: TaskId) -> Result<RemoteEnding> {
    follow_until(client, id, TaskState::is_over).await
}

/// Starts a task whose plan waits to be confirmed, and prints it once it has that plan.
pub async fn plan(client: &Client, ask: &ApiRequest) -> Result<()> {
    let id = client.json::<Named>(ask).await?.id;
    let planned =
        follow_until(client, id, |it| it.is_over() || it.proposed_plan().is_some()).await?;
    client.print(&ApiRequest::get(format!("/tasks/{id}"))).await?;
    if planned.task().is_some_and(TaskState::is_over) { planned.check() } else { Ok(()) }
}

async fn follow_until(
    client: &Client,
    id: TaskId,
    until: fn(&TaskState) -> bool,
) -> Result<RemoteEnding> {
    let filter = EventQuery { task: Some(id.to_string()), ..EventQuery::default() };
    let (mut quiet_polls, mut told) = (0, None::<Text>);
    let (mut feed, mut state) = (Feed::new(client, filter), State::new(Default::default()));
    let (mut progress, mut interruption) = (Progress::new(), pin!(follow::interruption()));
    while !state.shared_state().task(id).is_some_and(until) {
        let events = tokio::select! {
            events = feed.next() => events?,
            () = &mut interruption => {
                let cause = format!("task {id} is no longer followed, and goes on");
                return Err(Error::failed(cause, format!("see it with `abaci show {id}`, or end it with `abaci cancel {id}`")));
            }
        };
        for record in events.iter().filter_map(|it| Record::from_line(&it.to_string()).ok()) {
            state.evolve(&record);
            progress.tell(&record, id);
        }
        follow::check_parked(state.shared_state().task(id).filter(|_| events.is_empty()))?;
        progress.show(&state, id);
        quiet_polls = if events.is_empty() { quiet_polls + 1 } else { 0 };
        if quiet_polls % POLLS_BEFORE_ASKING_WHY == POLLS_BEFORE_ASKING_WHY - 1 {
            let stuck = why_stuck(client, id).await;
            if let Some(stuck) = stuck.as_ref().filter(|it| told.as_ref() != Some(*it)) {
                progress.warn(stuck);
            }
            told = stuck;
        }
    }
    Ok(RemoteEnding { state, id })
}

async fn why_stuck(client: &Client, id: TaskId) -> Option<Text> {
    #[derive(Deserialize)]
    struct Waiting {
        missing_actors: Option<Vec<ActorName>>,
    }
    let task: Waiting = client.json(&ApiRequest::get(format!("/tasks/{id}"))).await.ok()?;
    render::missing_actors(task.missing_actors.as_deref())
}

/// Prints the events that caused an event, the nearest first.
pub async fn causes(client: &Client, event: &str) -> Result<()> {
    let mut of = Some(segment(event)?.to_owned());
    while let Some(event) = of {
        let ask = ApiRequest::get(format!("/events/{}/causes", segment(&event)?));
        let Events { events, next } = client.json(&ask.query([("stored", true)])).await?;
        events.iter().try_for_each(|it| output::event_line(&it.to_string()))?;
        of = next;
    }
    Ok(())
}

impl RemoteEnding {
    fn task(&self) -> Option<&TaskState> {
        self.state.shared_state().task(self.id)
    }

    pub fn verdict(&self) -> Option<&SeriesVerdict> {
        self.task()?.verdict.as_ref()
    }

    /// Fails unless the task finished.
    pub fn check(&self) -> Result<()> {
        match self.task().and_then(|it| it.ending.as_ref()) {
            Some(Ending::Failed(failure)) => Err(failure.into()),
            Some(Ending::Finished) => Ok(()),
            _ => Err(Error::failed(
                format!("task {} was cancelled", self.id),
                "run the command again for a new task",
            )),
        }
    }

    fn first_bug(&self) -> Option<BugId> {
        Some(self.task()?.cases.first()?.bug)
    }
}

async fn start(client: &Client, ask: &ApiRequest) -> Result<RemoteEnding> {
    follow(client, client.json::<Named>(ask).await?.id).await
}

/// Starts a task, follows it to its end, and prints it.
pub async fn run(client: &Client, ask: &ApiRequest) -> Result<RemoteEnding> {
    let ended = start(client, ask).await?;
    match ended.state.task(ended.id).filter(|_| client.format == Format::Json) {
        Some(task) => {
            let bugs = Vec::from_iter(
                pages(client, "bugs", &[("task", task.id)]).await?.into_iter().flat_map(|it| it.1),
            );
            let status: TaskStatus = task.status;
            let summary = json!({
                "task": task.id,
                "repo": task.repo,
                "status": status,
                "bugs": bugs,
                "reach": task.campaign.reach,
                "verdict": task.verdict,
            });
            client.format.print(&summary, String::new)?;
        }
        None => client.print(&ApiRequest::get(format!("/tasks/{}", ended.id))).await?,
    }
    Ok(ended)
}

pub async fn submit(client: &Client, ask: &ApiRequest) -> Result<()> {
    let ended = start(client, ask).await?;
    if let Some(bug) = ended.first_bug() {
        client.print(&ApiRequest::get(format!("/bugs/{bug}"))).await?;
    }
    ended.check()
}

/// Approves a pull request. Unless it is a dry run, this also waits for the pull request and
/// returns it.
pub async fn approve(
    client: &Client,
    bug: &str,
    wanted: ApprovalOptions,
) -> Result<(Approval, Option<abaci_events::PullRequest>)> {
    let approval: Approval =
        client.json(&ApiRequest::post(format!("/bugs/{}/approve", segment(bug)?), &wanted)).await?;
    let Some(task) = approval.task else { return Ok((approval, None)) };
    let ended = follow(client, task).await?;
    ended.check()?;
    let opened = ended.task().and_then(|it| it.published.values().flatten().next().cloned());
    Ok((approval, opened))
}

/// Refuses flags that name something on this host, since a server cannot use those.
pub fn refuse_flags(flags: &[(&str, bool)]) -> Result<()> {
    flags.iter().find(|it| it.1).map_or(Ok(()), |(flag, _)| {
        Err(Error::usage(
            format!("{flag} does not work through a server"),
            "leave it out, or run the command where the log is",
        ))
    })
}
