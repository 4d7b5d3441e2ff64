//! Kills a private server that is running but not working, so that its supervisor restarts it.
//!
//! After a write fails on a full disk, nats-server either hangs for good or turns JetStream off.
//! Killing it loses nothing, because everything that it has acknowledged is in its files.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use async_nats::jetstream::{self, Context, ErrorCode, response::Response};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::de::IgnoredAny;
use tokio::net::TcpStream;

use crate::{
    Server,
    space::{Write, check_room},
    store::{ARTIFACT_STREAM, EVENT_STREAM},
};

const PERIOD: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// One or two missed answers may only mean that this process was busy or suspended.
const MIN_MISSES: u32 = 3;
/// How long a server may be unresponsive, since a busy host can be slow. This does not apply once
/// the disk has been full.
const HANG_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn watch(client: async_nats::Client, server: Server, directory: PathBuf) {
    let mut context = jetstream::new(client);
    context.set_timeout(REQUEST_TIMEOUT);
    let (mut misses, mut last_answer, mut was_full) = (0, Instant::now(), false);
    loop {
        tokio::time::sleep(PERIOD).await;
        was_full |= check_room(&directory, Write::Event, 0).is_err();
        // A server that is not listening yet is still reading its store, which may take long.
        let address = (server.addresses[0].host(), server.addresses[0].port());
        if is_working(&context).await || TcpStream::connect(address).await.is_err() {
            (misses, last_answer) = (0, Instant::now());
            continue;
        }
        misses += 1;
        if misses >= MIN_MISSES && (was_full || last_answer.elapsed() > HANG_TIMEOUT) {
            kill_server(&directory);
            (misses, last_answer, was_full) = (0, Instant::now(), false);
        }
    }
}

async fn is_working(context: &Context) -> bool {
    for stream in [EVENT_STREAM, ARTIFACT_STREAM] {
        let info = context.request(format!("STREAM.INFO.{stream}"), &());
        match tokio::time::timeout(REQUEST_TIMEOUT, info).await {
            Ok(Ok(Response::Ok(IgnoredAny))) => {}
            Ok(Ok(Response::Err { error }))
                if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {}
            _ => return false,
        }
    }
    true
}

/// The PID file may be from before a reboot, so the process is killed only if its working directory
/// is `directory`.
pub(crate) fn kill_server(directory: &Path) -> Option<()> {
    let pid: i32 = fs::read_to_string(directory.join("server.pid")).ok()?.trim().parse().ok()?;
    let is_ours =
        fs::read_link(format!("/proc/{pid}/cwd")).ok()? == directory.canonicalize().ok()?;
    is_ours.then(|| kill(Pid::from_raw(pid), Signal::SIGKILL))?.ok()
}
