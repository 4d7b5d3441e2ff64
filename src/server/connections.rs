//! Accepts connections, and keeps those that only sit there from using up the process's files.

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

const MOST_CONNECTIONS: u64 = 1024;
/// A connection that has not sent the head of its next request by then is closed.
const IDLE: Duration = Duration::from_secs(30);
/// For the request line and the headers.
const LARGEST_HEAD: usize = 64 << 10;

/// Half of the files that the process may open are left for the log and the jobs.
pub(super) fn most_connections() -> usize {
    let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    MOST_CONNECTIONS.min(files / 2) as usize
}

/// How a connection is used. Each of its requests carries this.
#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<Usage>>);

#[derive(Clone, Copy)]
struct Usage {
    /// Whether a request with a token is being answered, and whether one ever was.
    is_busy: bool,
    has_had_token: bool,
    since: Instant,
}

/// While this lives, its connection is not closed to make room for another.
pub(super) struct Busy(Activity);

impl Activity {
    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn answer_user(&self) -> Busy {
        *self.usage() = Usage { is_busy: true, has_had_token: true, since: Instant::now() };
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *self.0.usage() = Usage { is_busy: false, has_had_token: true, since: Instant::now() };
    }
}

/// When all places are taken, a new connection gets that of an idle one.
pub async fn serve(listener: TcpListener, router: Router) -> Infallible {
    let (most, mut tasks, mut open) = (most_connections(), JoinSet::new(), Vec::new());
    loop {
        let accepted = listener.accept().await;
        while tasks.try_join_next().is_some() {}
        open.retain(|(_, task): &(Activity, AbortHandle)| !task.is_finished());
        let Ok((socket, _)) = accepted else {
            // The process has no file left.
            close_idlest(&mut open);
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        if open.len() < most || close_idlest(&mut open) {
            let usage = Usage { is_busy: false, has_had_token: false, since: Instant::now() };
            let activity = Activity(Arc::new(Mutex::new(usage)));
            open.push((activity.clone(), tasks.spawn(converse(socket, router.clone(), activity))));
        }
        // The new connection reads its request, and the closed one frees its file.
        tokio::task::yield_now().await;
    }
}

/// Says whether there was one. If many have never shown a token, it is one of those.
fn close_idlest(open: &mut Vec<(Activity, AbortHandle)>) -> bool {
    let usages = Vec::from_iter(open.iter().map(|(activity, _)| *activity.usage()));
    let spares_users = usages.iter().filter(|it| !it.has_had_token).count() > usages.len() / 4;
    let idle = usages.iter().enumerate().filter(|(_, it)| !it.is_busy);
    let idlest = idle.min_by_key(|(_, it)| (spares_users && it.has_had_token, it.since));
    idlest.map(|(at, _)| open.swap_remove(at).1.abort()).is_some()
}

async fn converse(socket: TcpStream, router: Router, activity: Activity) {
    let _ = socket.set_nodelay(true);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(activity.clone());
        router.clone().oneshot(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LARGEST_HEAD);
    // An error is the client's, which has gone or has sent no HTTP.
    let _ = http.serve_connection(TokioIo::new(socket), service).await;
}
