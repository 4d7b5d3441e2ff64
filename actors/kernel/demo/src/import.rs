//! Streams the tarball and the history into `git fast-import`. No file is unpacked, and the same
//! tarball and scenario give the same hashes on every host.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
    process::{ChildStdin, ChildStdout, Command, Stdio},
};

use abaci_git::{Hash, lock};
use abaci_messages::{Text, message};
use abaci_process::{Cancel, Error, ProcessGroup, Result, run, tools};
use sha2::{Digest, Sha256};

use crate::{
    Scenario,
    history::{FILLER_FILES, History},
};

/// 2023-01-02, as Unix time. Later commits follow at a fixed interval.
const FIRST_COMMIT_TIME: u64 = 1_672_617_600;
const SECONDS_BETWEEN_COMMITS: u64 = 6 * 3600;
const AUTHOR: &str = "ABACI demo <demo@localhost>";
const SPACE_NEEDED: u64 = 500 << 20;

pub struct Generated {
    /// A bare repository with the branches `upstream` and `downstream`.
    pub repo: PathBuf,
    /// The first commit of each feature.
    pub commits: BTreeMap<String, Hash>,
}

/// Creates the scenario's repository under `directory`, unless it already exists.
pub fn generate(
    scenario: &Scenario,
    tarball: &Path,
    directory: &Path,
    cancel: &Cancel,
) -> Result<Generated> {
    let size = tarball.metadata().map_err(|error| {
        let cause = message!(demo_cannot_read_tarball, tarball, error);
        Error::new(cause, message!(host_tool_missing_cure, package = "linux-source-6.1"))
    })?;
    let digest = hex::encode(Sha256::digest(format!("{} {scenario:?}", size.len())));
    fs::create_dir_all(directory).map_err(Error::file(directory))?;
    let directory = fs::canonicalize(directory).map_err(Error::file(directory))?;
    let _lock = lock(&directory.join("lock"), cancel)?;
    let (repo, commits_file) = (directory.join(format!("linux-{digest:.8}.git")), "planted");
    if !repo.exists() {
        let partial = directory.join("partial.git");
        let _ = fs::remove_dir_all(&partial);
        tools::require_space(&directory, SPACE_NEEDED, message!(demo_repository))?;
        let commits = import(scenario, tarball, &partial, cancel)?;
        let lines: String =
            commits.iter().map(|(feature, hash)| format!("{feature} {hash}\n")).collect();
        fs::write(partial.join(commits_file), lines).map_err(Error::file(&partial))?;
        fs::rename(&partial, &repo).map_err(Error::file(&repo))?;
    }
    let lines = fs::read_to_string(repo.join(commits_file)).map_err(Error::file(&repo))?;
    let entries = lines.lines().filter_map(|line| line.split_once(' '));
    let commits =
        entries.filter_map(|(feature, hash)| Some((feature.into(), hash.parse().ok()?))).collect();
    Ok(Generated { repo, commits })
}

fn import(
    scenario: &Scenario,
    tarball: &Path,
    repo: &Path,
    cancel: &Cancel,
) -> Result<BTreeMap<String, Hash>> {
    let git = || {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").arg("--git-dir").arg(repo);
        git
    };
    run(git().args(["init", "--quiet", "--bare", "--template=", "-b", "downstream"]), b"", cancel)?;
    let mut command = git();
    command.args(["-c", "pack.compression=1", "fast-import", "--quiet", "--done", "--depth=0"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = ProcessGroup::spawn(&mut command, cancel)?;
    let (Some(input), Some(output)) = (group.child.stdin.take(), group.child.stdout.take()) else {
        return Err(Error::cancelled());
    };
    let mut importer = Importer {
        input: BufWriter::new(input),
        output: BufReader::new(output),
        marks: BTreeMap::new(),
    };
    let imported = (|| {
        let (base, originals) = importer.base(scenario, tarball, cancel)?;
        let commits = History { scenario, originals }.play(&mut importer, base)?;
        writeln!(importer.input, "done").map_err(io_failed)?;
        Ok(commits)
    })();
    drop(importer);
    let mut stderr = String::new();
    group.child.stderr.take().map(|mut pipe| pipe.read_to_string(&mut stderr));
    let succeeded = group.child.wait().is_ok_and(|status| status.success());
    cancel.check()?;
    match (Error::from_tool_output(&stderr), imported) {
        (Some(error), _) | (_, Err(error)) => Err(error),
        (None, Ok(commits)) if succeeded => Ok(commits),
        (None, Ok(_)) => Err(import_failed(Text::verbatim(stderr))),
    }
}

fn io_failed(error: io::Error) -> Error {
    import_failed(Text::verbatim(error))
}

fn import_failed(reason: Text) -> Error {
    Error::new(message!(demo_cannot_import, reason), message!(demo_cannot_import_cure))
}

pub(crate) struct Importer {
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
    /// The `git fast-import` mark of each commit. Until the import ends, a commit must be referred
    /// to by its mark and not by its hash.
    marks: BTreeMap<Hash, u64>,
}

impl Importer {
    /// Commits the tarball's contents. Returns the commit's hash, and the contents of the files
    /// that the history will change.
    fn base(
        &mut self,
        scenario: &Scenario,
        tarball: &Path,
        cancel: &Cancel,
    ) -> Result<(Hash, BTreeMap<String, String>)> {
        let mut xz = Command::new("xz");
        xz.args(["--decompress", "--stdout", "--"]).arg(tarball);
        let mut xz = ProcessGroup::spawn(
            xz.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()),
            cancel,
        )?;
        let stream = xz.child.stdout.take().ok_or_else(Error::cancelled)?;
        let mut originals = BTreeMap::new();
        let copy = || {
            self.begin("upstream", "Import Linux from a source tarball", &[])?;
            for entry in tar::Archive::new(BufReader::new(stream)).entries()? {
                let mut entry = entry?;
                let path =
                    entry.path()?.components().skip(1).collect::<PathBuf>().display().to_string();
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                if entry.header().entry_type().is_symlink() {
                    self.file("120000", &path, &entry.link_name_bytes().unwrap_or_default())?;
                } else if entry.header().entry_type().is_file() {
                    self.file(
                        if entry.header().mode()? & 0o100 == 0 { "644" } else { "755" },
                        &path,
                        &content,
                    )?;
                }
                if scenario.files.contains_key(&path) || FILLER_FILES.contains(&path.as_str()) {
                    originals.insert(path, String::from_utf8_lossy(&content).into_owned());
                }
            }
            if !xz.child.wait()?.success() || originals.is_empty() {
                return Ok(None);
            }
            self.end().map(Some)
        };
        let base =
            copy().map_err(io_failed)?.ok_or_else(|| import_failed(message!(demo_bad_tarball)))?;
        Ok((base, originals))
    }

    pub(crate) fn commit(
        &mut self,
        branch: &str,
        message: &str,
        parents: &[Hash],
        files: &BTreeMap<String, String>,
    ) -> Result<Hash> {
        let mut write = || {
            self.begin(branch, message, parents)?;
            for (path, text) in files {
                self.file("644", path, text.as_bytes())?;
            }
            self.end()
        };
        write().map_err(io_failed)
    }

    pub(crate) fn tag(&mut self, name: &str, commit: Hash) -> Result<()> {
        let signature = self.signature();
        let written =
            writeln!(self.input, "tag {name}\nfrom :{}\ntagger {signature}", self.marks[&commit]);
        written.and_then(|()| self.data(format!("Release {name}\n").as_bytes())).map_err(io_failed)
    }

    fn next_mark(&self) -> u64 {
        self.marks.len() as u64 + 1
    }

    fn signature(&self) -> String {
        format!("{AUTHOR} {} +0000", FIRST_COMMIT_TIME + self.next_mark() * SECONDS_BETWEEN_COMMITS)
    }

    fn begin(&mut self, branch: &str, message: &str, parents: &[Hash]) -> io::Result<()> {
        let (mark, signature) = (self.next_mark(), self.signature());
        writeln!(self.input, "commit refs/heads/{branch}\nmark :{mark}\ncommitter {signature}")?;
        self.data(format!("{message}\n").as_bytes())?;
        let mut parents = ["from", "merge"].iter().zip(parents);
        parents.try_for_each(|(keyword, parent)| {
            writeln!(self.input, "{keyword} :{}", self.marks[parent])
        })
    }

    fn file(&mut self, mode: &str, path: &str, content: &[u8]) -> io::Result<()> {
        writeln!(self.input, "M {mode} inline {path}")?;
        self.data(content)
    }

    fn data(&mut self, bytes: &[u8]) -> io::Result<()> {
        writeln!(self.input, "data {}", bytes.len())?;
        self.input.write_all(bytes)?;
        writeln!(self.input)
    }

    fn end(&mut self) -> io::Result<Hash> {
        let mark = self.next_mark();
        writeln!(self.input, "\nget-mark :{mark}")?;
        self.input.flush()?;
        let mut hash = String::new();
        self.output.read_line(&mut hash)?;
        let hash = hash.trim().parse().map_err(io::Error::other)?;
        self.marks.insert(hash, mark);
        Ok(hash)
    }
}
