//! Reads the files and the names of repositories that users give.

use abaci_messages::message;
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use abaci_csource::Source;
use abaci_events::{Language, RemoteRevision};
use abaci_git::check_location;
use abaci_kbuild::KernelSpec;
use abaci_process::{Arch, Cancel};
use abaci_report::Report;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

use crate::error::{Error, Result};

pub const MAX_LOG_BYTES: u64 = 64 << 20;
/// The size limit of a configuration or a reproducer.
pub const MAX_TEXT_BYTES: u64 = 8 << 20;

/// Opens a file, or standard input for `-`. A gzip or xz file is unpacked as it is read.
pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    match path == Path::new("-") {
        true => unpacking(io::stdin().lock()),
        false => unpacking(BufReader::new(File::open(path)?)),
    }
}

const GZIP: [u8; 2] = [0x1f, 0x8b];
const XZ: &[u8] = b"\xfd7zXZ\0";
/// The memory that unpacking an xz file may take, in KB. It is enough for `xz -9`.
const MAX_XZ_MEMORY_KB: u32 = 66 << 10;

/// The most that these bytes can unpack to. Deflate packs no more than 1,032 bytes into one.
pub fn max_unpacked_bytes(bytes: &[u8]) -> usize {
    match bytes {
        _ if bytes.starts_with(&GZIP) => bytes.len().saturating_mul(1032),
        _ if bytes.starts_with(XZ) => usize::MAX,
        _ => bytes.len(),
    }
}

fn unpacking<'a>(mut file: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let start = file.fill_buf()?;
    Ok(match (start.starts_with(&GZIP), start.starts_with(XZ)) {
        (true, _) => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        (_, true) => {
            Box::new(BufReader::new(XzReader::new_mem_limit(file, true, MAX_XZ_MEMORY_KB)))
        }
        _ => Box::new(file),
    })
}

/// Reads the whole file, or returns `None` if it has more than `limit` bytes.
fn within(file: impl Read, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let size = file.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((size as u64 <= limit).then_some(bytes))
}

pub fn unpacked(bytes: &[u8], limit: u64) -> io::Result<Option<Vec<u8>>> {
    within(unpacking(bytes)?, limit)
}

pub fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        let cause = format!("cannot read {}: {error}", path.display());
        Error::failed(cause, "check the path, and that it is a whole file that you may read")
    }
}

/// The reports in a log of any length. The one that matters most comes first.
pub fn reports(path: &Path) -> Result<Vec<Report>> {
    open(path).and_then(abaci_report::read).map_err(unreadable(path))
}

/// The report of a log that matters most.
pub fn report(path: &Path) -> Result<Report> {
    reports(path)?.into_iter().next().ok_or_else(|| no_crash(path))
}

/// A person's log, as one log for each of its reports.
pub struct SplitLog {
    /// The whole log, with the report that matters most in the first place.
    pub main: Vec<u8>,
    pub others: Vec<Vec<u8>>,
}

pub fn split_log(path: &Path, log: Vec<u8>) -> Result<SplitLog> {
    let mut logs = abaci_report::split(log).into_iter().map(|it| it.1);
    Ok(SplitLog { main: logs.next().ok_or_else(|| no_crash(path))?, others: logs.collect() })
}

pub fn no_crash(path: &Path) -> Error {
    let cause = format!("{} holds no crash report", path.display());
    Error::failed(cause, "give the console output, with the whole of the kernel's report")
}

/// Opens a kernel tree, or part of one, for the architecture that `report` comes from.
pub fn source(root: &Path, report: &Report) -> abaci_process::Result<Source<'static>> {
    let arch = if report.text.contains("Call trace:") { Arch::Arm64 } else { Arch::X86_64 };
    Source::without_listing(root, arch, &Cancel::default())
}

pub fn bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    open(path).and_then(|file| within(file, limit)).map_err(unreadable(path))?.ok_or_else(|| {
        let cause = format!("{} is larger than {} MB", path.display(), limit >> 20);
        Error::failed(cause, "check that it is the right file, or cut it down")
    })
}

pub fn text(path: &Path, limit: u64) -> Result<Vec<u8>> {
    bytes(path, limit).map(plain)
}

/// Adds the mails or the diff of one file to a mailbox.
pub fn append_mails(mailbox: &mut Vec<u8>, text: &[u8]) {
    let text = text.trim_ascii_start();
    // Only this line tells git where a saved mail or a plain diff begins.
    if !text.starts_with(b"From ") {
        mailbox.extend(b"From mailbox Thu Jan  1 00:00:00 1970\n");
    }
    mailbox.extend([text, b"\n"].concat());
}

/// Text with no byte order mark and with Unix line ends, whatever an editor saved it as. Bytes that
/// are not UTF-8 are kept, since they may be in a reproducer's strings.
pub fn plain(saved: Vec<u8>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(saved.len());
    let mut decoder =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&saved[..]);
    decoder.read_to_end(&mut bytes).expect("reading from memory cannot fail");
    drop(saved);
    let newline = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut text = Vec::with_capacity(bytes.len());
    for byte in bytes {
        if byte == newline {
            while text.pop_if(|last| *last == b'\r').is_some() {}
        }
        text.push(if byte == newline { b'\n' } else { byte });
    }
    text
}

pub fn reproducer(path: &Path, arch: Arch) -> Result<(Language, Vec<u8>)> {
    program(path, text(path, MAX_TEXT_BYTES)?, arch)
}

/// Checks that a reproducer is a syz program or C. C is compiled now, so that a wrong file is
/// refused before a kernel is built.
pub fn program(path: &Path, source: Vec<u8>, arch: Arch) -> Result<(Language, Vec<u8>)> {
    if abaci_syzkaller::programs::is_program(&String::from_utf8_lossy(&source)) {
        return Ok((Language::Syz, source));
    }
    abaci_vm::image::reproducer(arch, &source, &Cancel::default())?.map_err(|error| {
        let cause = message!(cli_reproducer_does_not_compile, path, error = error.0);
        Error::failed(cause, message!(cli_reproducer_does_not_compile_cure))
    })?;
    Ok((Language::C, source))
}

/// The flags that say which kernel is meant, other than its revision.
#[derive(clap::Args, Clone, Default)]
pub struct TreeFlags {
    /// The kernel repository: a path, a URL, or a name such as linux-next
    #[arg(long)]
    pub repo: Option<String>,
    /// Where to look for fixes
    #[arg(long, value_name = "URL#REF")]
    pub upstream: Option<String>,
    /// A .config or defconfig to start from
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl TreeFlags {
    pub fn repo(&self) -> Result<Option<String>> {
        self.repo.as_deref().map(location).transpose()
    }

    pub fn upstream_as_given(&self) -> Option<RemoteRevision> {
        let upstream = self.upstream.as_ref()?;
        let split = upstream.rsplit_once('#').filter(|_| !Path::new(upstream).exists());
        let (repo, revision) = split.unwrap_or((upstream, ""));
        let repo = self.repo.as_deref().filter(|_| repo.is_empty()).unwrap_or(repo);
        let revision = Some(revision.to_owned()).filter(|revision| !revision.is_empty());
        Some(RemoteRevision { repo: repo.into(), revision })
    }

    pub fn upstream(&self) -> Result<Option<RemoteRevision>> {
        self.upstream_as_given()
            .map(|it| Ok(RemoteRevision { repo: location(&it.repo)?, ..it }))
            .transpose()
    }

    pub fn config(&self) -> Result<Option<Vec<u8>>> {
        self.config.as_ref().map(|path| config(path, &text(path, MAX_TEXT_BYTES)?)).transpose()
    }
}

pub fn config(path: &Path, text: &[u8]) -> Result<Vec<u8>> {
    // Text that is copied from a web page has no-break spaces.
    let config = String::from_utf8_lossy(text).replace('\u{a0}', " ");
    if !KernelSpec::is_config(&config) {
        let cause = message!(cli_not_a_config, path);
        return Err(Error::failed(cause, message!(cli_not_a_config_cure)));
    }
    Ok(config.into())
}

/// Makes a repository's path absolute, so that it means the same wherever the task is resumed.
pub fn location(repo: &str) -> Result<String> {
    check_location(repo).map_err(Error::of_flag)?;
    let real = std::fs::canonicalize(with_home(repo.as_ref()))
        .ok()
        .and_then(|path| path.into_os_string().into_string().ok());
    Ok(real.unwrap_or(repo.into()))
}

/// Expands a leading `~`. A shell does not do that inside a sentence or a settings file.
pub fn with_home(path: &Path) -> PathBuf {
    let rest = path.strip_prefix("~").ok().zip(std::env::home_dir());
    rest.map_or(path.into(), |(rest, home)| home.join(rest))
}
