//! The one way in which the actors make HTTP requests.

use std::time::Duration;

use abaci_tree::{Error, Result};
use reqwest::{Client, redirect};

/// It follows no redirect, which could take a secret elsewhere.
pub(crate) fn client(patience: Duration) -> Result<Client> {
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

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
