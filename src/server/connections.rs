//! Accepts connections, and closes idle ones so that they cannot use up the file descriptors.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{Router, extract::Request};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
};
use tower::ServiceExt;

const MAX_CONNECTIONS: u64 = 1024;
/// A connection is closed if its next request's headers do not arrive within this time.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The size limit of the request line and the headers together.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Connections get at most half of the process's file descriptors. The event log and the jobs need
/// the rest.
pub(super) fn max_connections() -> usize {
    let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    MAX_CONNECTIONS.min(files / 2) as usize
}

/// Tracks how one connection is used. Each request on the connection has it as an extension.
#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<Usage>>);

#[derive(Clone, Copy)]
struct Usage {
    /// Whether an authenticated request is being handled now.
    is_busy: bool,
    has_authenticated: bool,
    since: Instant,
}

/// While this guard exists, its connection is not closed to make room for another.
pub(super) struct Busy(Activity);

impl Activity {
    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn mark_busy(&self) -> Busy {
        *self.usage() = Usage { is_busy: true, has_authenticated: true, since: Instant::now() };
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *self.0.usage() = Usage { is_busy: false, has_authenticated: true, since: Instant::now() };
    }
}

/// Serves HTTP forever. At the connection limit, an idle connection is closed to admit a new one.
pub async fn serve(listener: TcpListener, router: Router) -> Infallible {
    let (limit, mut tasks, mut open) = (max_connections(), JoinSet::new(), Vec::new());
    loop {
        let accepted = listener.accept().await;
        while tasks.try_join_next().is_some() {}
        open.retain(|(_, task): &(Activity, AbortHandle)| !task.is_finished());
        let Ok((socket, _)) = accepted else {
            // The process has run out of file descriptors.
            close_idlest(&mut open);
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        if open.len() < limit || close_idlest(&mut open) {
            let usage = Usage { is_busy: false, has_authenticated: false, since: Instant::now() };
            let activity = Activity(Arc::new(Mutex::new(usage)));
            open.push((
                activity.clone(),
                tasks.spawn(serve_connection(socket, router.clone(), activity)),
            ));
        }
        // Let the new connection read its request, and the closed one free its file descriptor.
        tokio::task::yield_now().await;
    }
}

/// Closes the connection that has been idle longest, and returns whether there was one. If more
/// than a quarter of the connections have never authenticated, one of those is closed first.
fn close_idlest(open: &mut Vec<(Activity, AbortHandle)>) -> bool {
    let usages = Vec::from_iter(open.iter().map(|(activity, _)| *activity.usage()));
    let prefers_anonymous =
        usages.iter().filter(|it| !it.has_authenticated).count() > usages.len() / 4;
    let idle = usages.iter().enumerate().filter(|(_, it)| !it.is_busy);
    let idlest = idle.min_by_key(|(_, it)| (prefers_anonymous && it.has_authenticated, it.since));
    idlest.map(|(at, _)| open.swap_remove(at).1.abort()).is_some()
}

async fn serve_connection(socket: TcpStream, router: Router, activity: Activity) {
    let _ = socket.set_nodelay(true);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(activity.clone());
        router.clone().oneshot(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    // An error means that the client has disconnected or has not sent valid HTTP.
    let _ = http.serve_connection(TokioIo::new(socket), service).await;
}
