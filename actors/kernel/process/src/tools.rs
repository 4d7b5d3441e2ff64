//! The programs and headers that ABACI needs on a host, and the Debian packages that have them.

use std::{
    env, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    Error, Platform, Result,
    child::{Cancel, run},
};

#[derive(Clone, Copy, Debug)]
pub struct Tool {
    /// A program, or a header if it ends in `.h`.
    pub name: &'static str,
    pub package: &'static str,
}

pub const fn tool(name: &'static str, package: &'static str) -> Tool {
    Tool { name, package }
}

pub const GIT: Tool = tool("git", "git");
pub const GCC: Tool = tool("gcc", "build-essential");
pub const QEMU: Tool = tool("qemu-system-x86_64", "qemu-system-x86");
pub const GCC_X86: Tool = tool("x86_64-linux-gnu-gcc", "crossbuild-essential-amd64");
pub const GCC_ARM64: Tool = tool("aarch64-linux-gnu-gcc", "crossbuild-essential-arm64");
pub const QEMU_ARM64: Tool = tool("qemu-system-aarch64", "qemu-system-arm");
pub const CLANG: Tool = tool("clang", "clang");
pub const NATS: Tool = tool("nats-server", "nats-server");
pub const FLOCK: Tool = tool("flock", "util-linux");
pub const XZ: Tool = tool("xz", "xz-utils");
pub const PERL: Tool = tool("perl", "perl");
pub const SPARSE: Tool = tool("sparse", "sparse");
pub const SPATCH: Tool = tool("spatch", "coccinelle");
pub const KBUILD: [Tool; 9] = [
    GCC,
    tool("ld", "build-essential"),
    tool("make", "build-essential"),
    tool("flex", "flex"),
    tool("bison", "bison"),
    tool("bc", "bc"),
    tool("lz4", "lz4"),
    tool("gelf.h", "libelf-dev"),
    tool("openssl/bio.h", "libssl-dev"),
];

impl Tool {
    pub fn locate(self) -> Result<PathBuf> {
        let found = if self.name.ends_with(".h") { header(self.name) } else { program(self.name) };
        found.ok_or_else(|| Error::new(format!("{} is not installed", self.name), self.cure()))
    }

    fn cure(self) -> String {
        format!("install it; on Debian: apt-get install {}", self.package)
    }
}

fn program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian keeps servers in /usr/sbin, which is not on an ordinary user's PATH.
    let mut files = env::split_paths(&path).chain(["/usr/sbin".into()]).map(|dir| dir.join(name));
    let is_program = |file: &PathBuf| {
        file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    files.find(is_program).and_then(|file| std::path::absolute(file).ok())
}

/// Asks the compiler, which knows where it looks.
fn header(name: &str) -> Option<PathBuf> {
    let source = format!("#include <{name}>\n");
    let mut gcc = Command::new(GCC.name);
    let found = run(gcc.args(["-M", "-xc", "-"]), source.as_bytes(), &Cancel::default()).ok()?;
    found.text().split_whitespace().find(|file| file.ends_with(name)).map(PathBuf::from)
}

pub(crate) fn cannot_start(program: &str, error: &io::Error) -> Error {
    let name = Path::new(program).file_name().unwrap_or_default();
    let known = KBUILD
        .into_iter()
        .chain([GIT, QEMU, XZ, GCC_X86, GCC_ARM64, QEMU_ARM64, CLANG])
        .find(|tool| name == tool.name);
    match known.filter(|_| error.kind() == io::ErrorKind::NotFound) {
        Some(tool) => Error::new(format!("{} is not installed", tool.name), tool.cure()),
        None => Error::new(format!("cannot run {program}: {error}"), "run `abaci doctor`"),
    }
}

/// The versions of gcc and its linker, for x86_64.
pub fn toolchain(cancel: &Cancel) -> Result<String> {
    Platform::default().toolchain(cancel)
}

/// The bytes that can still be written to the disk that holds, or would hold, `path`.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = path.ancestors().find_map(|path| nix::sys::statvfs::statvfs(path).ok())?;
    Some(disk.blocks_available() * disk.fragment_size())
}

/// Fails early if there is clearly too little room under `path`.
pub fn require_space(path: &Path, bytes: u64, purpose: &str) -> Result<()> {
    match free_space(path).filter(|free| *free < bytes) {
        None => Ok(()),
        Some(free) => Err(Error::disk_full(format!(
            "{purpose} needs {} MB under {}, and {} MB are free",
            bytes >> 20,
            path.display(),
            free >> 20
        ))),
    }
}
