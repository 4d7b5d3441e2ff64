//! Answers health probes while the server reads its event log, which is slow without a snapshot.

use abaci_log::Log;
use axum::{Router, extract::Request, response::IntoResponse};
use tokio::sync::watch;
use tower::ServiceExt;

use crate::server::{add_security_headers, log_health, not_ready};

/// Returns a router, and a channel for sending it the real router, to which it forwards requests.
/// Until the real router arrives, health probes are answered and all other requests wait.
pub fn startup_probe(log: Log) -> (Router, watch::Sender<Option<Router>>) {
    let (ready, inner) = watch::channel(None::<Router>);
    let answer = move |request: Request| async move {
        let mut inner = inner;
        let is_ready = inner.borrow().is_some();
        match request.uri().path() {
            "/healthz" if !is_ready => {
                return add_security_headers(
                    log_health(&log, serde_json::json!({"status": "ok"})).await,
                )
                .await;
            }
            "/healthz/ready" if !is_ready => return add_security_headers(not_ready()).await,
            _ => {}
        }
        let router = inner.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        match router {
            Some(router) => router.oneshot(request).await.into_response(),
            None => not_ready(),
        }
    };
    (Router::new().fallback(answer), ready)
}

#[cfg(test)]
mod tests {
    use abaci_log::PrivateServer;
    use axum::{body::Body, http::StatusCode};
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn during_startup_probes_are_answered_and_other_requests_wait() {
        let (home, program) =
            (tempfile::tempdir().unwrap(), abaci_process::tools::NATS.locate().unwrap());
        let nats = PrivateServer::join(&home.path().join("nats"), &program).await.unwrap();
        let (startup_probe, ready) =
            startup_probe(Log::open(nats.server(), home.path().into()).await.unwrap());
        let get = |path| {
            let request = Request::get(path).body(Body::empty()).unwrap();
            startup_probe.clone().oneshot(request).map(|it| it.unwrap().status()).boxed()
        };
        assert_eq!(get("/healthz").await, StatusCode::OK);
        assert_eq!(get("/healthz/ready").await, StatusCode::SERVICE_UNAVAILABLE);
        let mut early = get("/tasks");
        assert_eq!((&mut early).now_or_never(), None);
        ready.send_replace(Some(Router::new().fallback(async || StatusCode::ACCEPTED)));
        assert_eq!([early.await, get("/healthz/ready").await], [StatusCode::ACCEPTED; 2]);
    }
}
