//! A nats-server that is not a home's own.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use crate::support::{Home, Running};

/// `ABACI_TEST_NATS` names another release than the one that is installed.
pub fn program() -> PathBuf {
    std::env::var_os("ABACI_TEST_NATS")
        .map_or_else(|| abaci_tree::tools::NATS.locate().unwrap(), PathBuf::from)
}

pub struct Nats {
    pub url: String,
    _server: Running,
}

impl Nats {
    /// The home's commands use it from now on.
    pub fn start(home: &mut Home) -> Self {
        let mut nats = Command::new(program());
        nats.args(["-js", "-a", "127.0.0.1", "-p", "-1", "-sd"]).arg(home.path("nats"));
        let mut server = Running(nats.stderr(Stdio::piped()).spawn().unwrap());
        let mut said =
            BufReader::new(server.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = said
            .find_map(|it| Some(format!("nats://{}", it.split_once("client connections on ")?.1)))
            .unwrap();
        std::thread::spawn(move || said.count());
        home.environment.push(("ABACI_NATS", url.clone()));
        Self { url, _server: server }
    }

    /// As a program that is not ABACI might.
    pub fn publish(&self, subject: &str, message: impl Into<Vec<u8>>) {
        crate::support::block_on(async {
            let context = async_nats::jetstream::new(async_nats::connect(&self.url).await.unwrap());
            context
                .publish(subject.to_owned(), message.into().into())
                .await
                .unwrap()
                .await
                .unwrap();
        });
    }
}
