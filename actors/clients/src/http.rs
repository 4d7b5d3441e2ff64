//! The one way in which ABACI makes HTTP requests.

use backon::{BackoffBuilder, ExponentialBuilder};
use std::time::Duration;

use reqwest::{Client, Url, redirect};
use secrecy::SecretString;

use crate::{Error, Result};

/// It follows no redirect, which could take a secret elsewhere.
pub fn client(patience: Duration) -> Result<Client> {
    // This fails only if the provider is installed already.
    #[allow(deprecated, reason = "the NATS client uses ring, and a process has one provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().timeout(patience).redirect(redirect::Policy::none()).build().map_err(
        |error| {
            let cause = format!("cannot set up HTTPS: {}", root_cause(&error));
            Error::new(
                cause,
                "install the CA certificates; on Debian: apt-get install ca-certificates",
            )
        },
    )
}

pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

pub fn is_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// The scheme, host and port of a URL that has nothing else.
pub fn origin(text: &str) -> Option<String> {
    let url = Url::parse(text).ok().filter(|_| is_url(text))?;
    let origin = url.origin().ascii_serialization();
    (url.as_str() == format!("{origin}/")).then_some(origin)
}

/// The value of the environment variable that the settings of `user` name.
pub(crate) fn secret(variable: &str, user: &str) -> Result<SecretString> {
    let value = std::env::var(variable).ok().filter(|it| !it.trim().is_empty());
    value.map(|it| it.trim().into()).ok_or_else(|| {
        Error::new(format!("{user} needs the variable {variable}, which is not set"), "set it")
    })
}

/// The wait before the next try. It starts at `first`, and doubles with each earlier retry up to `longest`.
pub fn backoff(first: Duration, longest: Duration, earlier_retries: u32) -> Duration {
    let waits =
        ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
    waits.build().nth(earlier_retries as usize).unwrap_or(longest)
}
