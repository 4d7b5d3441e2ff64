//! An external nats-server, for tests that do not use the home's private one.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use crate::support::{Home, Running};

/// Returns the path of nats-server. Set `ABACI_TEST_NATS` to test with a different binary than the
/// installed one.
pub fn program() -> PathBuf {
    std::env::var_os("ABACI_TEST_NATS")
        .map_or_else(|| abaci_process::tools::NATS.locate().unwrap(), PathBuf::from)
}

/// Creates a CA certificate `ca.pem`, and a loopback certificate `node.pem` with its key
/// `node.key`. Both servers and clients can use the latter.
pub fn create_certificates(home: &Home) {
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
    /// Starts the server, and points the home's later commands at it.
    pub fn start(home: &mut Home) -> Self {
        Self::with_flags(home, &[])
    }

    pub fn with_flags(home: &mut Home, flags: &[&str]) -> Self {
        let mut nats = Command::new(program());
        nats.current_dir(home.path("")).args(flags);
        nats.args(["-js", "-a", "127.0.0.1", "-p", "-1", "-sd"]).arg(home.path("nats"));
        let mut server = Running(nats.stderr(Stdio::piped()).spawn().unwrap());
        let mut printed =
            BufReader::new(server.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = printed
            .find_map(|it| Some(format!("nats://{}", it.split_once("client connections on ")?.1)))
            .unwrap();
        std::thread::spawn(move || printed.count());
        home.environment.push(("ABACI_NATS", url.clone()));
        Self { url, _server: server }
    }

    /// Publishes raw bytes to JetStream, as a program other than ABACI might.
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
