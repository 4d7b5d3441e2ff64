//! `abaci doctor`

use std::path::Path;

use abaci_actors::Host;
use abaci_clients::{MemoryJournal, Robot};
use abaci_demo::DEBIAN_TARBALL;
use abaci_log::{Log, ServerVersion};
use abaci_messages::message;
use abaci_process::{Arch, Cancel, Sandbox, tools};
use abaci_syzkaller::{LOGIN_TOOLS, LoginFiles};
use serde::Serialize;

use crate::{
    cli::home::Home,
    error::{Error, Result},
    output, render,
    settings::Settings,
};

/// The disk space for a first kernel build and for the demo's repositories.
const NEEDED_SPACE: u64 = 4 << 30;

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// Whether `run` needs it.
    required: bool,
    detail: String,
    cure: Option<String>,
}

#[derive(Serialize)]
struct Checks<'a> {
    ok: bool,
    checks: &'a [Check],
}

impl Check {
    fn of(name: &str, found: Result<String>) -> Self {
        let (detail, cure) = match found {
            Ok(detail) => (detail, None),
            Err(Error::Failed { cause, cure } | Error::Usage { cause, cure }) => {
                (output::sentence(&cause), Some(output::sentence(&cure)))
            }
            Err(Error::OutputClosed | Error::Verdict(_)) => Default::default(),
        };
        Self { name: name.into(), ok: cure.is_none(), required: true, detail, cure }
    }

    fn line(&self) -> String {
        let verdict = if self.ok {
            "ok"
        } else if self.required {
            "FAILED"
        } else {
            "absent"
        };
        let cure =
            self.cure.as_ref().map_or(String::new(), |cure| format!("\n{:32}cure: {cure}", ""));
        format!("{verdict:<8}{:<23} {}{cure}", self.name, self.detail)
    }
}

pub async fn run(home: &Home) -> Result<()> {
    let located = |tool: tools::Tool| {
        Check::of(
            tool.name,
            tool.locate().map(|path| path.display().to_string()).map_err(Error::from),
        )
    };
    let server = [tools::NATS, tools::FLOCK].into_iter().filter(|_| home.has_own_server());
    let needed = [tools::GIT, tools::QEMU].into_iter().chain(tools::KBUILD).chain(server);
    let mut checks: Vec<Check> = needed.map(located).collect();
    checks.push(Check::of("guest image", guest_image()));
    checks.push(Check::of("disk", disk(home)));
    // Where there is no log yet, a scratch one shows that a server can start.
    let scratch = tempfile::tempdir().map_err(abaci_process::Error::file(&std::env::temp_dir()))?;
    let connection = match home.has_log() || home.server.is_some() {
        true => home.connect().await,
        false => home.connect_to_private(scratch.path()).await,
    };
    let server = connection.as_ref().ok().map(|it| (it.log.server_version(), it.log.replicas()));
    checks.push(Check::of("log", async { log(&connection?.log).await }.await));
    let host = home.host();
    let mut optional = vec![located(tools::XZ), Check::of("demo source", demo_source())];
    optional.extend(
        [
            Arch::Arm64.gcc(),
            Arch::Arm64.qemu(),
            tools::CLANG,
            tools::PERL,
            tools::SPARSE,
            tools::SPATCH,
        ]
        .map(located),
    );
    if let Some((release, replicas)) = server {
        optional.push(Check::of("sync of each write", syncing(home, release)));
        optional.extend((replicas > 1).then(|| Check::of("cluster", cluster(release, replicas))));
    }
    let sandbox = Sandbox::require().map(|()| "bubblewrap works, so patches can be built".into());
    optional.push(Check::of("sandbox", sandbox.map_err(Error::from)));
    optional.push(Check::of("mkfs programs", mkfs_programs()));
    optional.push(Check::of("KVM", kvm(home)));
    match host {
        Ok(host) => {
            checks.push(Check::of("settings", Ok(format!("the home is {}", home.root.display()))));
            optional.push(Check::of("syzkaller", syzkaller(&host)));
            optional.push(Check::of("model", model(host).await));
            optional.extend(channels(home.settings()?));
        }
        Err(error) => checks.push(Check::of("settings", Err(error))),
    }
    checks.extend(optional.into_iter().map(|check| Check { required: false, ..check }));

    let failed = checks.iter().filter(|check| check.required && !check.ok).count();
    let lines = || checks.iter().map(Check::line).collect::<Vec<_>>().join("\n");
    home.format.print(&Checks { ok: failed == 0, checks: &checks }, lines)?;
    if failed > 0 {
        let cause = format!("{} failed", render::count(failed, "check"));
        return Err(Error::failed(
            cause,
            "apply each cure above; on Debian, deploy/install adds all the packages",
        ));
    }
    Ok(())
}

/// Checks the settings of chats and webhooks, which only a server needs. Nothing is sent.
fn channels(Settings { targets, dingtalk, .. }: Settings) -> Vec<Check> {
    let check = |name: &str, checked: abaci_clients::Result<()>| {
        Check::of(
            name,
            checked.map(|()| "its address and secret are set".into()).map_err(Error::from),
        )
    };
    let targets = targets.iter().map(|it| check(&format!("target {}", it.name), it.check()));
    let robot = Robot::new(dingtalk).transpose().map(|it| check("DingTalk", it.map(drop)));
    targets.chain(robot).collect()
}

fn guest_image() -> Result<String> {
    abaci_vm::image::initramfs(&Cancel::default())?;
    Ok("the executor compiles".into())
}

/// Checks the programs that make disk images. Each is needed only to fuzz its own file system.
fn mkfs_programs() -> Result<String> {
    let all = abaci_describe::mkfs::programs();
    let missing = all.iter().filter(|program| program.locate().is_err());
    let (names, packages): (Vec<_>, Vec<_>) = missing.map(|it| (it.name, it.package)).unzip();
    if names.is_empty() {
        return Ok(format!("all {} are installed", all.len()));
    }
    Err(Error::failed(
        format!("not installed: {}; each is needed only to fuzz its file system", names.join(", ")),
        format!("on Debian: apt-get install {}", packages.join(" ")),
    ))
}

fn kvm(home: &Home) -> Result<String> {
    match abaci_vm::kvm_works(&home.cache) {
        Some(true) => Ok("a guest has booted with it".into()),
        None => Ok("it opens, and is used if the first guest boots with it".into()),
        Some(false) => Err(Error::failed(
            "no guest boots with it, so guests are emulated",
            "for speed, turn virtualisation on and join the group that owns /dev/kvm",
        )),
    }
}

fn syzkaller(host: &Host) -> Result<String> {
    let (installation, arch) = (host.syzkaller()?, Arch::default());
    installation.guest_program("syz-executor", arch)?;
    LOGIN_TOOLS.into_iter().try_for_each(|tool| tool.locate().map(drop))?;
    LoginFiles::gather(&host.root(Default::default()), arch)?;
    Ok(installation.root().display().to_string())
}

pub async fn model(host: Host) -> Result<String> {
    let checking = tokio::task::spawn_blocking(move || {
        let Some(model) = &host.model else {
            return Err(Error::failed(
                "none is set, so only the rules are used",
                "give --model-url and --model",
            ));
        };
        let checked = model.check(&mut MemoryJournal::default())?;
        checked.map_err(|why| {
            let cure = why.cure();
            Error::failed(why.reason(), cure)
        })?;
        Ok(format!("{} answers in the expected format, and calls tools", model.name()))
    });
    checking.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn disk(home: &Home) -> Result<String> {
    tools::require_space(&home.cache, NEEDED_SPACE, message!(cli_first_run))?;
    let free = tools::free_space(&home.cache).unwrap_or(0) >> 30;
    Ok(format!("{free} GB free under {}", home.cache.display()))
}

async fn log(log: &Log) -> Result<String> {
    log.check_room_for_work(0)?;
    log.scrub().await?;
    let (release, events) =
        (log.server_version(), render::count(log.end().await?.0 as usize, "event"));
    if release < ServerVersion::MIN_SUPPORTED {
        return Err(Error::failed(
            format!("nats-server {release} is too old"),
            format!("install {} or later", ServerVersion::MIN_SUPPORTED),
        ));
    }
    Ok(format!("JetStream answers, and holds {events}; nats-server {release}"))
}

fn syncing(home: &Home, release: ServerVersion) -> Result<String> {
    let risk = "a power cut or a crash of the host may lose the last two minutes of events";
    match (release >= ServerVersion::MIN_FOR_SYNC, home.has_own_server()) {
        (_, true) => Ok("ABACI syncs the private server's files before it answers".into()),
        (true, false) => Ok("the server can, and does not tell clients if it does: check for `sync_interval: always` in its jetstream block".into()),
        (false, false) => Err(Error::failed(format!("nats-server {release} cannot sync before it answers: {risk}"), format!("install {} or later", ServerVersion::MIN_FOR_SYNC))),
    }
}

fn cluster(release: ServerVersion, replicas: usize) -> Result<String> {
    let cause =
        format!("{replicas} replicas on nats-server {release}, whose clusters have known faults");
    let found =
        (release >= ServerVersion::MIN_FOR_CLUSTERS).then(|| format!("{replicas} replicas"));
    found.ok_or_else(|| {
        Error::failed(cause, format!("install {} or later", ServerVersion::MIN_FOR_CLUSTERS))
    })
}

fn demo_source() -> Result<String> {
    if Path::new(DEBIAN_TARBALL).exists() {
        return Ok(DEBIAN_TARBALL.into());
    }
    let cure = "on Debian: apt-get install linux-source-6.1; or give `abaci demo` a --tarball";
    Err(Error::failed(format!("{DEBIAN_TARBALL} is not there; only the demo needs it"), cure))
}
