//! The addresses of the NATS servers, and the credentials for them.

use abaci_messages::message;
use std::{path::PathBuf, time::Duration};

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::{Error, Result};

/// The client moves to another server after a few pings in a row go unanswered.
const PING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Server {
    pub(crate) addresses: Vec<ServerAddr>,
    pub(crate) token: Option<String>,
    pub(crate) access: Access,
    /// The directory of the server's files, if it is the private server.
    pub(crate) directory: Option<PathBuf>,
}

/// The connection settings that do not fit in a URL.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// The PEM certificate of the CA that signed the servers' certificates. Setting it requires
    /// TLS.
    pub ca: Option<PathBuf>,
    /// The client certificate, for servers that ask for one.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The number of replicas for streams that do not exist yet. In a cluster, the default is 3.
    pub replicas: Option<usize>,
}

/// The version of a nats-server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerVersion(pub u32, pub u32, pub u32);

impl ServerVersion {
    pub const MIN_SUPPORTED: Self = Self(2, 9, 10);
    /// The first version that can sync every write.
    pub const MIN_FOR_SYNC: Self = Self(2, 10, 0);
    pub const MIN_FOR_CLUSTERS: Self = Self(2, 11, 0);

    /// Parses the first three numbers in the text.
    pub(crate) fn parse(text: &str) -> Self {
        let mut numbers =
            text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
        let [major, minor, patch] = [(); 3].map(|()| numbers.next().unwrap_or(0));
        Self(major, minor, patch)
    }
}

impl std::fmt::Display for ServerVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl Server {
    /// Parses a comma-separated list of `nats://[USER:PASSWORD@ | TOKEN@]HOST[:PORT]` or `tls://…`.
    pub fn at(urls: &str) -> Result<Self> {
        let address = |url: &str| {
            url.trim().parse::<ServerAddr>().map_err(|error| {
                Error::new(message!(store_bad_url, error), message!(store_bad_url_cure))
            })
        };
        // A password may contain a comma, so first try the text as a single URL.
        let whole = address(urls)
            .ok()
            .filter(|it: &ServerAddr| it.password().is_some() && urls.matches("://").count() < 2);
        let addresses =
            whole.map_or_else(|| urls.split(',').map(address).collect(), |it| Ok(vec![it]))?;
        Ok(Self { addresses, token: None, access: Access::default(), directory: None })
    }

    pub fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub(crate) async fn connect(&self) -> Result<async_nats::Client> {
        let mut options = ConnectOptions::new().name("abaci").ping_interval(PING_INTERVAL);
        let login = self.addresses.iter().find_map(|it| Some((it.username()?, it.password())));
        // The URL parser percent-encodes characters such as `=`, even if the user did not.
        let plain = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match (&self.token, login) {
            (Some(token), _) => options.token(token.clone()),
            (_, Some((user, Some(password)))) => {
                options.user_and_password(plain(user), plain(password))
            }
            (_, Some((token, None))) => options.token(plain(token)),
            _ => options,
        };
        let Access { credentials, ca, certificate, key, .. } = &self.access;
        for file in [ca, certificate, key].into_iter().flatten() {
            std::fs::File::open(file).map_err(unusable(file))?;
        }
        if let Some(file) = credentials {
            // The NATS client needs a line feed after the last line, which an editor may have
            // dropped.
            let text = std::fs::read_to_string(file).map_err(unusable(file))? + "\n";
            options = options.credentials(&text).map_err(unusable(file))?;
        }
        if let Some(ca) = ca {
            options = options.add_root_certificates(ca.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = certificate.clone().zip(key.clone()) {
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        options.connect(&self.addresses[..]).await.map_err(|error| {
            let places = self.addresses.iter().map(|it| format!("{}:{}", it.host(), it.port()));
            Error::new(
                message!(
                    store_cannot_connect,
                    addresses = Vec::from_iter(places),
                    error = error.to_string()
                ),
                message!(store_cannot_connect_cure),
            )
        })
    }
}

fn unusable(file: &std::path::Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| {
        Error::new(
            message!(store_cannot_use_path, path = file, error),
            message!(store_nats_settings_cure),
        )
    }
}
