//! `abaci approve`

use abaci_actors::pull_request_body;
use abaci_events::{BugId, PullRequest};
use abaci_messages::Text;
use serde::Serialize;

use crate::{
    cli::{
        client::Client,
        correction, follow,
        home::{self, Home},
        remote,
    },
    error::{Error, Result},
    service::{Approval, ApprovalOptions, PendingApproval},
};

#[derive(clap::Args)]
pub struct Approve {
    /// The bug
    bug: String,
    #[command(flatten)]
    wanted: ApprovalOptions,
}

#[derive(Serialize)]
struct Approved<'a> {
    bug: BugId,
    title: &'a str,
    body: &'a str,
    pull_request: Option<&'a str>,
    was_open: bool,
}

impl Approve {
    pub async fn run(self, home: &Home) -> Result<()> {
        let (Approval { bug, title, body, task }, opened) = match home.server {
            Some(_) => remote::approve(&Client::open(home).await?, &self.bug, self.wanted).await?,
            None => self.publish(home).await?,
        };
        if let (Some(task), None) = (task, &opened) {
            return Err(Error::failed(
                format!("task {task} opened no pull request"),
                "run the command again",
            ));
        }
        let (pull_request, was_open) =
            (opened.as_ref().map(|it| &*it.url), opened.as_ref().is_some_and(|it| it.was_open));
        home.format.print(
            &Approved { bug, title: &title, body: &body.to_string(), pull_request, was_open },
            || match pull_request {
                None => format!("{title}\n\n{body}"),
                Some(url) if was_open => format!("The forge already has this pull request: {url}"),
                Some(url) => format!("Opened {url}"),
            },
        )
    }

    async fn publish(&self, home: &Home) -> Result<(Approval, Option<PullRequest>)> {
        let (host, connection) = (home.host()?, home.connect().await?);
        let state = connection.state().await?;
        let bug = correction::pick(&self.bug, &state)?.id;
        let approving = PendingApproval::of(&state, bug, &home::user())?;
        let title = approving.proposal.title.clone();
        let body = Text::Verbatim(pull_request_body(&approving.proposal));
        if self.wanted.dry_run {
            return Ok((Approval { bug, title, body, task: None }, None));
        }
        let task = follow::start(&connection, approving.request(self.wanted)?).await?;
        follow::follow(host, &connection, task).await?.check()?;
        let state = connection.state().await?;
        let opened =
            state.shared_state().task(task).and_then(|it| it.published.values().flatten().next());
        Ok((Approval { bug, title, body, task: Some(task) }, opened.cloned()))
    }
}
