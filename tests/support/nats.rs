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
        .map_or_else(|| abaci_process::tools::NATS.locate().unwrap(), PathBuf::from)
}

/// Makes `ca.pem`, and `node.pem` with `node.key`, which serve a server or a client on loopback.
pub fn certify(home: &Home) {
    let openssl = |arguments: &str| {
        let key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes".split(' ');
        let made = Command::new("openssl")
            .current_dir(home.path(""))
            .args(key)
            .args(arguments.split(' '))
            .output()
            .unwrap();
        assert!(made.status.success(), "{made:?}");
    };
    openssl("-subj /CN=authority -keyout ca.key -out ca.pem");
    openssl(
        "-subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
}

pub struct Nats {
    pub url: String,
    _server: Running,
}

impl Nats {
    /// The home's commands use it from now on.
    pub fn start(home: &mut Home) -> Self {
        Self::with_flags(home, &[])
    }

    pub fn with_flags(home: &mut Home, flags: &[&str]) -> Self {
        let mut nats = Command::new(program());
        nats.current_dir(home.path("")).args(flags);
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
