//! Where the NATS servers are, and what lets one in.

use std::{path::PathBuf, time::Duration};

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::{Error, Result};

/// A server that misses a few of these in a row is left for another.
const PING: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Server {
    pub(crate) addresses: Vec<ServerAddr>,
    pub(crate) token: Option<String>,
    pub(crate) access: Access,
    /// Where its files are, if it is the private one.
    pub(crate) directory: Option<PathBuf>,
}

/// What a URL cannot say.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// What signed the servers' certificates, in PEM. With it, TLS is required.
    pub ca: Option<PathBuf>,
    /// The client's own, for servers that ask for one.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Of streams that are yet to be made: by default 3 in a cluster.
    pub replicas: Option<usize>,
}

/// The version of a nats-server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32, pub u32);

impl Release {
    pub const OLDEST: Self = Self(2, 9, 10);
    /// The first that can sync each write.
    pub const SYNCING: Self = Self(2, 10, 0);
    pub const FOR_CLUSTERS: Self = Self(2, 11, 0);

    /// From the first three numbers in the text.
    pub(crate) fn read(text: &str) -> Self {
        let mut numbers =
            text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
        let [major, minor, patch] = [(); 3].map(|()| numbers.next().unwrap_or(0));
        Self(major, minor, patch)
    }
}

impl std::fmt::Display for Release {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl Server {
    /// The servers at `nats://[USER:PASSWORD@ | TOKEN@]HOST[:PORT]` or `tls://…`, with commas between them.
    pub fn at(urls: &str) -> Result<Self> {
        let address = |url: &str| {
            url.trim().parse().map_err(|error| {
                let cure = "write it as nats://HOST:PORT, with commas between those of a cluster; in a password, write / ? # % , as %2F %3F %23 %25 %2C";
                Error::new(format!("the NATS URL is not valid: {error}"), cure)
            })
        };
        // A password may have a comma.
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
        let mut options = ConnectOptions::new().name("abaci").ping_interval(PING);
        let login = self.addresses.iter().find_map(|it| Some((it.username()?, it.password())));
        // Reading a URL escapes signs such as `=`, whether or not the user did.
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
            // The client's parser wants a line feed after each line, which an editor may have dropped.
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
                format!("cannot connect to NATS at {}: {error}", Vec::from_iter(places).join(", ")),
                "check the address, the credentials and for TLS `ca` under [nats] in the settings, or leave out --nats to use a private server",
            )
        })
    }
}

fn unusable(file: &std::path::Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| {
        Error::new(format!("cannot use {}: {error}", file.display()), "mend [nats] in the settings")
    }
}
