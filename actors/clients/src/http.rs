//! The HTTP client that all of ABACI's requests use, and helpers for it.

use std::time::Duration;

use abaci_messages::{Text, message};
use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::{Client, Url, redirect};
use secrecy::SecretString;

use crate::{Error, Result};

/// Builds a client that follows no redirects, because a redirect could send a secret to another
/// host.
pub fn client(timeout: Duration) -> Result<Client> {
    // Installing the TLS provider fails only if one is installed already, which is fine.
    #[allow(deprecated, reason = "the NATS client uses ring, and a process has one provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().timeout(timeout).redirect(redirect::Policy::none()).build().map_err(|error| {
        let cause = message!(delivery_https_setup_failed, error = root_cause(&error));
        Error::new(cause, message!(delivery_https_setup_cure))
    })
}

pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

pub fn is_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// Returns the scheme, host and port of a URL, or `None` if the URL has any other part.
pub fn origin(text: &str) -> Option<String> {
    let url = Url::parse(text).ok().filter(|_| is_url(text))?;
    let origin = url.origin().ascii_serialization();
    (url.as_str() == format!("{origin}/")).then_some(origin)
}

/// Reads a secret from an environment variable. `needed_by` names its user in the error.
pub(crate) fn secret(variable: &str, needed_by: &Text) -> Result<SecretString> {
    let value = std::env::var(variable).ok().filter(|it| !it.trim().is_empty());
    value.map(|it| it.trim().into()).ok_or_else(|| {
        Error::new(
            message!(delivery_variable_unset, needed_by, variable),
            message!(delivery_variable_unset_cure),
        )
    })
}

/// The delay before the next try. It starts at `first`, and doubles with each retry up to
/// `longest`.
pub fn backoff(first: Duration, longest: Duration, earlier_retries: u32) -> Duration {
    let waits =
        ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
    waits.build().nth(earlier_retries as usize).unwrap_or(longest)
}
