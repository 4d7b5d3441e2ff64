//! Kills a private server that runs and does not work, so that its supervisor starts it again.
//!
//! After a write has failed on a full disk, nats-server either hangs for good or turns JetStream off.
//! Killing it loses nothing: all that it has answered for is in its files.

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
const ANSWER: Duration = Duration::from_secs(2);
/// One or two misses may be this process's own doing, if it was busy or suspended.
const FEWEST_MISSES: u32 = 3;
/// A server on a busy host may be slow. Once the disk has been full, it is not waited for.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) async fn watch(client: async_nats::Client, server: Server, directory: PathBuf) {
    let mut context = jetstream::new(client);
    context.set_timeout(ANSWER);
    let (mut misses, mut last_answer, mut was_full) = (0, Instant::now(), false);
    loop {
        tokio::time::sleep(PERIOD).await;
        was_full |= check_room(&directory, Write::Event, 0).is_err();
        // A server listens only once it has read its store, which may take long.
        let address = (server.addresses[0].host(), server.addresses[0].port());
        if is_working(&context).await || TcpStream::connect(address).await.is_err() {
            (misses, last_answer) = (0, Instant::now());
            continue;
        }
        misses += 1;
        if misses >= FEWEST_MISSES && (was_full || last_answer.elapsed() > PATIENCE) {
            kill_server(&directory);
            (misses, last_answer, was_full) = (0, Instant::now(), false);
        }
    }
}

async fn is_working(context: &Context) -> bool {
    for stream in [EVENT_STREAM, ARTIFACT_STREAM] {
        let info = context.request(format!("STREAM.INFO.{stream}"), &());
        match tokio::time::timeout(ANSWER, info).await {
            Ok(Ok(Response::Ok(IgnoredAny))) => {}
            Ok(Ok(Response::Err { error }))
                if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {}
            _ => return false,
        }
    }
    true
}

/// The file with its id may be from before a reboot, so the process must also be working in `directory`.
pub(crate) fn kill_server(directory: &Path) -> Option<()> {
    let pid: i32 = fs::read_to_string(directory.join("server.pid")).ok()?.trim().parse().ok()?;
    let is_ours =
        fs::read_link(format!("/proc/{pid}/cwd")).ok()? == directory.canonicalize().ok()?;
    is_ours.then(|| kill(Pid::from_raw(pid), Signal::SIGKILL))?.ok()
}
