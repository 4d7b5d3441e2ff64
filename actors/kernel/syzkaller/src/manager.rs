//! One run of syz-manager: its configuration, its process, and its statistics and coverage.

use abaci_messages::message;
use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use abaci_process::{Arch, Cancel, Error, ProcessGroup, Result, run};
use abaci_vm::Machine;
use serde::{Deserialize, Serialize};

use crate::{Installation, LOGIN_TOOLS, LoginFiles};

const HTTP_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_PAGE_SIZE: u64 = 64 << 20;
/// With fewer guests than this, syz-manager would stop fuzzing to reproduce a crash, so ABACI
/// reproduces crashes instead.
const MIN_GUESTS_TO_REPRODUCE: u32 = 3;

pub struct Setup<'a> {
    pub installation: &'a Installation,
    pub login: LoginFiles,
    pub machine: &'a Machine,
    pub guests: u32,
    pub vmlinux: &'a Path,
    pub calls: &'a [String],
    /// The content of a `corpus.db` to start from.
    pub corpus: Option<&'a [u8]>,
}

/// syz-manager's configuration. It has only long-established fields, because syz-manager rejects
/// unknown ones.
#[derive(Serialize)]
struct Config<'a> {
    target: String,
    http: SocketAddr,
    rpc: &'a str,
    workdir: PathBuf,
    kernel_obj: PathBuf,
    image: PathBuf,
    sshkey: PathBuf,
    syzkaller: &'a Path,
    executor_bin_on_target: &'a str,
    procs: u32,
    sandbox: &'a str,
    reproduce: bool,
    fuzzing_vms: u32,
    enable_syscalls: &'a [String],
    disable_syscalls: Vec<String>,
    #[serde(rename = "type")]
    kind: &'a str,
    vm: Guests<'a>,
}

#[derive(Serialize)]
struct Guests<'a> {
    count: u32,
    cpu: u32,
    mem: u32,
    kernel: &'a Path,
    initrd: PathBuf,
    cmdline: String,
    qemu_args: String,
    network_device: &'a str,
}

/// Statistics since the manager started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub executions: u64,
    pub corpus: u64,
    /// The edges that any program took ("max signal"), as of the last full minute. syz-manager's
    /// "coverage" figure counts only the programs that it has finished minimising.
    pub edges: u64,
    /// Whether the manager has finished its machine check.
    pub is_fuzzing: bool,
}

/// A running syz-manager. Dropping this kills the manager and its guests, and removes its files.
pub struct Manager {
    group: ProcessGroup,
    directory: tempfile::TempDir,
    address: SocketAddr,
    arch: Arch,
}

impl Manager {
    pub fn start(setup: Setup<'_>, cancel: &Cancel) -> Result<Self> {
        let Setup { installation, login, machine, guests, vmlinux, calls, corpus } = setup;
        LOGIN_TOOLS.into_iter().try_for_each(|tool| tool.locate().map(drop))?;
        let directory = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let at = |name: &str| directory.path().join(name);
        let write =
            |name: &str, bytes: &[u8]| fs::write(at(name), bytes).map_err(Error::file(&at(name)));
        let read = |path: &Path| fs::read(path).map_err(Error::file(path));

        run(
            Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(at("key")),
            b"",
            cancel,
        )?;
        let executor = installation.guest_program("syz-executor", machine.arch)?;
        let added = login.archive(read(&at("key.pub"))?, executor)?;
        write("initramfs", &[read(&machine.initramfs)?, added].concat())?;
        // syz-manager requires a disk image, but treats an empty file as no image.
        write("image", b"")?;
        fs::create_dir(at("workdir")).map_err(Error::file(&at("workdir")))?;
        corpus.map(|corpus| write("workdir/corpus.db", corpus)).transpose()?;
        std::os::unix::fs::symlink(vmlinux, at("vmlinux")).map_err(Error::file(vmlinux))?;

        let address = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
        let address = address.map_err(|error| {
            Error::new(
                message!(syzkaller_no_free_port, error),
                message!(syzkaller_no_free_port_cure),
            )
        })?;
        let config = Config {
            target: format!("linux/{}", machine.arch.debian_name()),
            http: address,
            rpc: "127.0.0.1:0",
            workdir: at("workdir"),
            kernel_obj: at(""),
            image: at("image"),
            sshkey: at("key"),
            syzkaller: installation.root(),
            executor_bin_on_target: "/syz-executor",
            procs: 2 * machine.cpus.min(16),
            sandbox: "none",
            reproduce: guests >= MIN_GUESTS_TO_REPRODUCE,
            fuzzing_vms: guests / 2,
            enable_syscalls: calls,
            disable_syscalls: installation.unwanted_variants(calls, machine.arch)?,
            kind: "qemu",
            vm: Guests {
                count: guests,
                cpu: machine.cpus,
                mem: machine.memory_mb,
                kernel: &machine.kernel,
                initrd: at("initramfs"),
                cmdline: format!("{} panic=86400", machine.command_line()),
                qemu_args: machine.hardware().join(" "),
                network_device: "virtio-net-pci,romfile=",
            },
        };
        write(
            "manager.json",
            &serde_json::to_vec_pretty(&config).map_err(|it| Error::file(&at(""))(it.into()))?,
        )?;
        let log = File::create(at("manager.log")).and_then(|log| Ok((log.try_clone()?, log)));
        let (stdout, stderr) = log.map_err(Error::file(&at("manager.log")))?;
        let mut manager = Command::new(installation.manager());
        manager.arg("-config").arg(at("manager.json")).arg("-bench").arg(at("bench.json"));
        manager.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        Ok(Self {
            group: ProcessGroup::spawn(&mut manager, cancel)?,
            directory,
            address,
            arch: machine.arch,
        })
    }

    pub fn workdir(&self) -> PathBuf {
        self.directory.path().join("workdir")
    }

    /// The manager's configuration, followed by all of its output.
    pub fn log(&self) -> String {
        let read = |name| fs::read(self.directory.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&[read("manager.json"), read("manager.log")].join(&b'\n'))
            .into_owned()
    }

    /// Once the manager has exited, its exit status and its fatal error or last line of output.
    pub fn exit_message(&mut self) -> Option<String> {
        let status = self.group.child.try_wait().ok()??;
        let log = self.log();
        let fatal = log.lines().rfind(|line| line.contains("FATAL") || line.starts_with("panic:"));
        let last = fatal.or(log.lines().rfind(|line| !line.trim().is_empty()));
        Some(format!("{status}: {}", last.unwrap_or_default()))
    }

    pub fn progress(&self) -> Progress {
        progress(
            &self.log(),
            &fs::read(self.directory.path().join("bench.json")).unwrap_or_default(),
        )
    }

    /// The low 32 bits of the addresses that the manager's corpus covers, as KCOV reported them.
    pub fn blocks(&self) -> Option<BTreeSet<u32>> {
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
        let agent: ureq::Agent = config.timeout_global(Some(HTTP_TIMEOUT)).build().into();
        let mut page = agent.get(format!("http://{}/rawcover", self.address)).call().ok()?;
        let page = page.body_mut().with_config().limit(MAX_PAGE_SIZE).read_to_string().ok()?;
        // syz-manager moves each address back to the call instruction, so that is undone here.
        let call_size = self.arch.either(5, 4);
        let addresses =
            page.lines().filter_map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
        Some(addresses.map(|address| (address as u32).wrapping_add(call_size)).collect())
    }
}

#[derive(Deserialize)]
struct BenchRecord {
    #[serde(default, rename = "max signal")]
    edges: u64,
}

/// Parses the log's last statistics line, such as `corpus=9 coverage=80 exec total=700 (12/sec)`.
fn progress(log: &str, bench: &[u8]) -> Progress {
    let minutes = serde_json::Deserializer::from_slice(bench).into_iter::<BenchRecord>();
    let line = log.lines().rfind(|line| line.contains("exec total=")).unwrap_or_default();
    let number = |name: &str| {
        let digits = line.split_once(name)?.1.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok()
    };
    Progress {
        executions: number("exec total=").unwrap_or(0),
        corpus: number("corpus=").unwrap_or(0),
        edges: minutes.map_while(|minute| minute.ok()).last().map_or(0, |minute| minute.edges),
        is_fuzzing: log.contains("machine check:"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_that_of_the_last_line_of_statistics() {
        let log = "10:00 machine check:\n10:01 corpus=1 exec total=5 (30/min)\n\
                   10:02 candidates=0 corpus=12 coverage=99 exec total=700 (12/sec)\n10:03 VM 0: crash: x\n";
        assert_eq!(
            progress(log, br#"{"max signal": 5} {"max signal": 9} {"max"#),
            Progress { executions: 700, corpus: 12, edges: 9, is_fuzzing: true }
        );
        assert_eq!(progress("serving http on", b""), Progress::default());
    }
}
