//! A nats-server that belongs to one ABACI home directory, and runs while any command uses that
//! home.
//!
//! Each command holds a shared lock on `users.lock`. A small supervisor script restarts the server
//! if it dies, and stops it when the lock is free. The kernel releases the lock even after a
//! SIGKILL. The server listens on loopback and requires a token that only the home's owner can
//! read.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io,
    net::{Ipv4Addr, TcpListener},
    os::unix::{
        fs::{DirBuilderExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use abaci_messages::{Text, message};
use serde::{Deserialize, Serialize};
use tokio::task::AbortHandle;

use crate::{
    Error, Result, Server, ServerVersion,
    mark::Mark,
    space::{Write, check_room},
    watchdog,
};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for the server to stop. Its supervisor kills it sooner than this.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The server's configuration file, for which JSON is a valid syntax.
#[derive(Serialize, Deserialize)]
struct Config {
    host: Ipv4Addr,
    port: u16,
    pid_file: PathBuf,
    authorization: Authorization,
    jetstream: JetStream,
}

#[derive(Serialize, Deserialize)]
struct Authorization {
    token: String,
    /// The authentication timeout in seconds. The default is too short for a host that is busy
    /// building.
    timeout: u32,
}

#[derive(Serialize, Deserialize)]
struct JetStream {
    store_dir: PathBuf,
    /// By default this limit depends on the free space at start, and the server then refuses a
    /// store that is larger than the limit.
    max_file_store: u64,
    /// Omitted for versions that cannot sync every write, because they reject the field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sync_interval: Option<String>,
}

/// A handle that keeps the home's server running. The server stops when the last handle is dropped.
pub struct PrivateServer {
    directory: PathBuf,
    users: File,
    server: Server,
    watchdog: Option<AbortHandle>,
}

impl PrivateServer {
    /// Whether a server has ever kept a log in `directory`.
    pub fn has_log(directory: &Path) -> bool {
        directory.join("store").exists() || Mark::path(directory).exists()
    }

    /// Joins the server whose state is in `directory`, starting `program` if none runs.
    pub async fn join(directory: &Path, program: &Path) -> Result<Self> {
        let (start, mut claimed) = (Instant::now(), None);
        loop {
            // Claim again on each try: `server.lock` may have been held by a supervisor or a
            // command that was exiting, in which case no server was started.
            let claim = Self::claim(directory, program).map_err(Error::file(directory));
            // The new claim is made before the old one is dropped, so the server is not stopped.
            let _old = std::mem::replace(&mut claimed, claim?);
            let why = match claimed.take() {
                Some(mut own) => match own.server.connect().await {
                    Ok(client) => {
                        let watching =
                            watchdog::watch(client, own.server.clone(), directory.into());
                        own.watchdog = Some(tokio::spawn(watching).abort_handle());
                        return Ok(own);
                    }
                    Err(error) => {
                        claimed = Some(own);
                        check_room(directory, Write::Event, 0)?;
                        fatal_line(directory).map_or(Ok(error.cause), Err)
                    }
                },
                None => {
                    if start.elapsed() > STOP_TIMEOUT {
                        watchdog::kill_server(directory);
                    }
                    Ok(message!(store_users_lock_held))
                }
            };
            match why {
                Ok(_) if start.elapsed() < START_TIMEOUT => tokio::time::sleep(POLL_INTERVAL).await,
                Ok(why) | Err(why) => {
                    return Err(Error::new(
                        message!(store_private_server_failed, reason = why),
                        message!(store_see_server_log, directory),
                    ));
                }
            }
        }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Stops every command from using the server in `directory` until the returned file is closed.
    pub fn lock_exclusively(directory: &Path) -> Result<File> {
        let running = lock_file(directory, "server.lock").map_err(Error::file(directory))?;
        let users = lock_file(directory, "users.lock").map_err(Error::file(directory))?;
        let is_free = users.try_lock().is_ok() && running.try_lock_shared().is_ok();
        is_free.then_some(users).ok_or_else(|| {
            Error::new(message!(store_home_in_use), message!(store_home_in_use_cure))
        })
    }

    /// Takes the shared lock, and starts a supervisor if none is running. Returns `None` while a
    /// supervisor is stopping its server.
    fn claim(directory: &Path, program: &Path) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        fs::set_permissions(directory, fs::Permissions::from_mode(0o700))?;
        let users = lock_file(directory, "users.lock")?;
        match users.try_lock_shared() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let starting = lock_file(directory, "start.lock")?;
        starting.lock()?;

        let running = lock_file(directory, "server.lock")?;
        let config_path = directory.join("server.conf");
        if running.try_lock().is_ok() {
            fs::write(&config_path, serde_json::to_vec_pretty(&Config::fresh(program)?)?)?;
            let log = File::create(directory.join("server.log"))?;
            let mut supervisor = Command::new("sh")
                .args(["-c", include_str!("supervise.sh"), "supervise"])
                .arg(program)
                .current_dir(directory)
                // A terminal's Ctrl-C must not stop the server before its clients have finished.
                .process_group(0)
                .stdin(running)
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()?;
            std::thread::spawn(move || supervisor.wait());
        }
        let config: Config = serde_json::from_slice(&fs::read(config_path)?)?;
        let address = format!("nats://{}:{}", config.host, config.port).parse()?;
        let server = Server {
            addresses: vec![address],
            token: Some(config.authorization.token),
            access: Default::default(),
            directory: Some(directory.into()),
        };
        Ok(Some(Self { directory: directory.to_owned(), users, server, watchdog: None }))
    }

    /// Waits until the server has stopped, unless another command is using it.
    fn leave(&self) -> io::Result<()> {
        self.users.unlock()?;
        let running = lock_file(&self.directory, "server.lock")?;
        let deadline = Instant::now() + STOP_TIMEOUT;
        while running.try_lock_shared().is_err() {
            if self.users.try_lock().is_ok() {
                self.users.unlock()?;
            } else if self.users.try_lock_shared().is_ok() {
                return self.users.unlock();
            }
            // Nobody uses the server, and it has not stopped: its supervisor was killed.
            if Instant::now() > deadline {
                watchdog::kill_server(&self.directory);
                break;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        self.watchdog.iter().for_each(AbortHandle::abort);
        // The supervisor stops the server whether or not this wait succeeds.
        let _ = self.leave();
    }
}

impl Config {
    fn fresh(program: &Path) -> io::Result<Self> {
        let version = Command::new(program).arg("--version").stdin(Stdio::null()).output()?.stdout;
        let syncs =
            ServerVersion::parse(&String::from_utf8_lossy(&version)) >= ServerVersion::MIN_FOR_SYNC;
        let host = Ipv4Addr::LOCALHOST;
        let token = hex::encode(rand::random::<[u8; 32]>());
        Ok(Self {
            host,
            port: TcpListener::bind((host, 0))?.local_addr()?.port(),
            pid_file: "server.pid".into(),
            authorization: Authorization { token, timeout: 10 },
            jetstream: JetStream {
                store_dir: "store".into(),
                max_file_store: 1 << 50,
                sync_interval: syncs.then(|| "always".into()),
            },
        })
    }
}

/// The last fatal error that the server or its supervisor logged.
fn fatal_line(directory: &Path) -> Option<Text> {
    let log = fs::read_to_string(directory.join("server.log")).ok()?;
    log.lines().rfind(|line| line.contains("[FTL]") || !line.starts_with('[')).map(Text::verbatim)
}

fn lock_file(directory: &Path, name: &str) -> io::Result<File> {
    OpenOptions::new().create(true).read(true).append(true).open(directory.join(name))
}
