//! `abaci serve`

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use abaci_actors::{LogFollower, OutboxSender};
use abaci_clients::{Robot, RobotMode};
use abaci_events::{ACTORS, Source};
use abaci_log::Log;
use axum::Router;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};

use crate::{
    chat::Chat,
    cli::{
        follow::{self, StopSignal},
        home::Home,
        request::ArchName,
    },
    error::{Error, Result},
    output,
    server::{App, connections, startup_probe},
    service::Service,
    settings::{self, Settings},
};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";

#[derive(clap::Args)]
pub struct Serve {
    /// Some of intent, build, fuzz, triage, bisect, fixmatch, repair and notify, or none [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = actor)]
    actors: Option<Vec<Option<Source>>>,
    /// Where the API and the pages are served [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The architectures whose kernels it builds and runs [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    arch: Vec<ArchName>,
    /// How many jobs of each stage it does at once [default: 1, and 2 for fuzzing]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(settings::SLOTS))]
    slots: Option<u16>,
}

fn actor(typed: &str) -> std::result::Result<Option<Source>, String> {
    let typed = typed.trim().to_lowercase().replace(['-', '_'], "");
    let found = ACTORS.iter().copied().find(|it| it.name() == typed.trim_end_matches("actor"));
    match found {
        None if typed != "none" => Err(format!(
            "the actors are {}",
            Vec::from_iter(ACTORS.iter().map(|it| it.name())).join(", ")
        )),
        found => Ok(found),
    }
}

impl Serve {
    /// Binds the HTTP address. If the default address is taken and only some actors run here, the
    /// worker goes on without HTTP.
    async fn bind(&self) -> Result<Option<TcpListener>> {
        let address = self.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
        match TcpListener::bind(address).await {
            Ok(listener) => Ok(Some(listener)),
            Err(error) if self.listen.is_none() && self.actors.is_some() => {
                output::note(&format!(
                    "warning: no API or pages are served, since {address} cannot be bound: {error}"
                ));
                Ok(None)
            }
            Err(error) => Err(Error::failed(
                format!("cannot listen on {address}: {error}"),
                "give a free HOST:PORT with --listen",
            )),
        }
    }

    pub async fn run(self, home: &Home) -> Result<()> {
        let actors = self
            .actors
            .as_ref()
            .map_or(ACTORS.into(), |it| Vec::from_iter(it.iter().flatten().copied()));
        let notifies = actors.contains(&Source::Notify);
        let (mut host, Settings { server, dingtalk, targets, .. }) =
            (home.host()?, home.settings()?);
        host.worker.slots = self.slots.map(usize::from).or(host.worker.slots);
        if !self.arch.is_empty() {
            host.worker.architectures = self.arch.iter().map(|it| it.arch()).collect();
        }
        let robot = if notifies {
            Robot::new(dingtalk).map_err(Error::of_flag)?.map(Arc::new)
        } else {
            None
        };
        let (listener, connection) = (self.bind().await?, home.connect_or_create().await?);
        let address = listener.as_ref().and_then(|it| it.local_addr().ok());
        let url = address.map(|it| format!("http://{it}"));
        let (startup_probe, open) = startup_probe(connection.log.clone());
        let mut answering = JoinSet::new();
        answering.spawn(answer(listener, startup_probe));

        let follower = LogFollower::open(connection.log.clone(), home.results()).await?;
        let base =
            server.url.clone().or(url.clone()).unwrap_or(format!("http://{DEFAULT_ADDRESS}"));
        let digest = Duration::from_secs(server.digest_secs);
        let receivers = Vec::from_iter(targets.iter().chain(&host.webhook).cloned());
        let sender = notifies
            .then(|| OutboxSender::new(follower.clone(), &receivers, robot.clone(), base, digest));
        let sender = sender.transpose().map_err(Error::of_flag)?;
        let service = Arc::new(Service::new(follower, home.settings()?));
        let chat = robot.map(|robot| Arc::new(Chat::new(robot, service.clone())));
        let mut supervisor =
            abaci_actors::start_for_all_tasks(connection.log.clone(), host, &actors).await?;
        if let Some(sender) = sender {
            supervisor.spawn(sender.run(supervisor.context().clone()));
        }
        if address.is_some_and(|it| !it.ip().is_loopback())
            && !server.url.as_ref().is_some_and(|it| it.starts_with("https:"))
        {
            output::note(
                "warning: tokens reach this address unencrypted; put TLS in front of it, and set server.url",
            );
        }
        let (names, interruption) =
            (Vec::from_iter(actors.iter().copied().map(Source::name)), follow::next_signal());
        let announce = async {
            home.format.print(&json!({"url": url, "actors": names}), || match &url {
                Some(url) => {
                    format!("Serving {url}. Sign in with a token from `abaci token USER`.")
                }
                None => format!("Running {}.", names.join(", ")),
            })?;
            pending().await
        };
        let app =
            App::new(service.clone(), chat.clone(), &server).ready_when(supervisor.readiness());
        open.send_replace(Some(app.router()));
        // The server goes on answering HTTP requests while it drains.
        let work = async {
            if interruption.await == StopSignal::Terminate {
                tokio::select! {
                    () = supervisor.drain() => {}
                    () = follow::interruption() => {}
                }
            }
        };
        let ended = tokio::select! {
            // The signals are caught before anybody is told that the server is up.
            biased;
            () = work => Ok(()),
            Err::<Infallible, _>(error) = announce => Err(error),
            error = find_damage(&connection.log) => Err(error.into()),
            never = keep_running(|| service.close_idle_collecting_tasks()) => match never {},
            never = converse(chat.as_deref()) => match never {},
            _ = answering.join_next() => Ok(()),
        };
        drop(answering);
        follow::stop(supervisor).await;
        ended
    }
}

/// Reads the whole log once to check it, and then waits. It returns when any part of the server
/// finds the store damaged.
async fn find_damage(log: &Log) -> abaci_log::Error {
    let scrubbing = async {
        while log.scrub().await.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        pending().await
    };
    tokio::select! {
        error = log.damaged() => error,
        error = scrubbing => error,
    }
}

/// Runs a part of the server, and starts it again whenever it fails because the log was
/// unreachable.
async fn keep_running<T, E: Into<Error>, F: Future<Output = std::result::Result<T, E>>>(
    part: impl Fn() -> F,
) -> Infallible {
    loop {
        if let Err(Error::Failed { cause, .. } | Error::Usage { cause, .. }) =
            part().await.map_err(Into::into)
        {
            output::note(&format!("warning: {cause}"));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn answer(listener: Option<TcpListener>, router: Router) {
    let Some(listener) = listener else { return pending().await };
    match connections::serve(listener, router).await {}
}

async fn converse(chat: Option<&Chat>) -> Infallible {
    let Some(chat) = chat else { return pending().await };
    let warn = |text: &str| output::note(&format!("warning: {text}"));
    let take = async |inbound| {
        let stored = chat.store(inbound).await;
        stored
            .map_err(|why| warn(&format!("a chat message was not accepted: {}", why.cause)))
            .is_ok()
    };
    tokio::select! {
        never = chat.robot.listen(take, warn), if chat.robot.mode() == RobotMode::Stream => never,
        never = keep_running(|| chat.answer_all()) => never,
    }
}
