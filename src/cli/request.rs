//! The sentence and the flags of `run` and `plan`, and the request that they make.

use std::path::{Path, PathBuf};

use abaci_actors::Host;
use abaci_events::{
    Arch, Compiler, Detector, EngineChoice, Goal, Options, Request, RoundSchedule, SyzlangFile,
};
use abaci_rules::intent::sentence::{self};
use clap::ValueEnum;

use crate::{
    error::{Error, Result},
    input::{self, TreeFlags},
    request_checks::{check_urls, checked, misread},
};

/// The size limit of all syzlang files together. syzkaller's own files are 3 MB.
const MAX_SYZLANG_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, ValueEnum)]
pub enum ArchName {
    #[value(name = "x86_64", aliases = ["amd64", "x86"])]
    X86_64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl ArchName {
    pub fn arch(self) -> Arch {
        match self {
            Self::X86_64 => Arch::X86_64,
            Self::Arm64 => Arch::Arm64,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CompilerName {
    Gcc,
    Clang,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DetectorName {
    Kasan,
    Kcsan,
    Kmsan,
    Kmemleak,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum EngineName {
    Auto,
    #[value(alias = "built-in")]
    Builtin,
    Syzkaller,
    Both,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct PlatformFlags {
    /// [default: x86_64]
    #[arg(long)]
    arch: Option<ArchName>,
    /// What builds the kernel [default: gcc]
    #[arg(long)]
    compiler: Option<CompilerName>,
    /// What finds the defects [default: the one that wrote the given log, or else kasan]
    #[arg(long)]
    detector: Option<DetectorName>,
}

impl PlatformFlags {
    pub fn options(self) -> Options {
        let compiler = self.compiler.map(|compiler| match compiler {
            CompilerName::Gcc => Compiler::Gcc,
            CompilerName::Clang => Compiler::Clang,
        });
        let detector = self.detector.map(|detector| match detector {
            DetectorName::Kasan => Detector::Kasan,
            DetectorName::Kcsan => Detector::Kcsan,
            DetectorName::Kmsan => Detector::Kmsan,
            DetectorName::Kmemleak => Detector::Kmemleak,
        });
        Options { arch: self.arch.map(ArchName::arch), compiler, detector, ..Options::default() }
    }
}

/// Each flag overrides the sentence.
#[derive(clap::Args, Clone, Default)]
pub struct SentenceArguments {
    /// What to test, in English or Chinese: "test io_uring on the latest linux-next"
    pub sentence: Vec<String>,
    #[command(flatten)]
    pub tree: TreeFlags,
    /// A branch, tag or commit [default: the tree's usual branch, or its HEAD]
    #[arg(long)]
    pub branch: Option<String>,
    /// How long to fuzz: 90s, 10m, 1h30m [default: 10m]
    #[arg(long = "for", value_name = "TIME")]
    pub duration: Option<String>,
    /// What to test, as a path or a name; may be repeated
    #[arg(long = "target", value_name = "PATH")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub platform: PlatformFlags,
    /// [default: auto, which is the built-in engine, with an installed syzkaller beside it in long runs]
    #[arg(long)]
    pub engine: Option<EngineName>,
    /// Make the kernel's allocations fail too
    #[arg(long)]
    pub fault_injection: bool,
}

#[derive(clap::Args, Default)]
pub struct FollowFlags {
    /// Fuzz in rounds, each on the branch's newest commit, until cancelled or --for has passed
    #[arg(long)]
    follow: bool,
    /// Follow, and start a round this often: 6h, 1d
    #[arg(long, value_name = "TIME")]
    every: Option<String>,
    /// Follow, and fuzz this long in each round [default: 10m]
    #[arg(long, value_name = "TIME")]
    round: Option<String>,
}

impl FollowFlags {
    pub fn following(&self) -> Result<Option<RoundSchedule>> {
        let [every_secs, round_secs] = [&self.every, &self.round]
            .map(|it| it.as_deref().map(sentence::duration).transpose().map_err(misread));
        let (every_secs, round_secs) = (every_secs?, round_secs?);
        let usual = RoundSchedule::DEFAULT_ROUND_SECS.min(every_secs.unwrap_or(u64::MAX));
        let is_wanted = self.follow || every_secs.or(round_secs).is_some();
        is_wanted
            .then(|| checked(RoundSchedule { round_secs: round_secs.unwrap_or(usual), every_secs }))
            .transpose()
    }
}

impl SentenceArguments {
    /// The request, without the configuration, descriptions and corpus, which must be stored as
    /// artifacts first.
    pub fn request(&self, host: &Host) -> Result<Request> {
        let sentence = self.sentence.join(" ");
        check_urls(&sentence)?;
        let said = sentence::read_with(&sentence, &host.trees).map_err(misread)?.repo;
        let goal = Goal::Fuzz { sentence, duration_secs: self.duration_secs()? };
        // A relative path in the sentence is resolved here, since a worker has another working
        // directory.
        let said = said.filter(|repo| repo.starts_with(['~', '.']));
        let repo =
            self.tree.repo()?.map(Ok).or(said.map(|repo| input::location(&repo))).transpose()?;
        let (revision, upstream) = (self.branch.clone(), self.tree.upstream()?);
        Ok(Request { goal, repo, revision, upstream, config: None, options: self.options() })
    }

    pub fn duration_secs(&self) -> Result<Option<u64>> {
        self.duration.as_deref().map(sentence::duration).transpose().map_err(misread)
    }

    pub fn options(&self) -> Options {
        let mut options = self.platform.options();
        options.engine = self.engine.map(|engine| match engine {
            EngineName::Auto => EngineChoice::Auto,
            EngineName::Builtin => EngineChoice::Builtin,
            EngineName::Syzkaller => EngineChoice::Syzkaller,
            EngineName::Both => EngineChoice::Both,
        });
        (options.fault_injection, options.targets) = (self.fault_injection, self.targets.clone());
        options
    }
}

/// Reads and checks the user's syzlang. Each file's `.const` file is read too. If a file lies in a
/// syzkaller checkout, so are the files beside it.
pub fn syzlang(paths: &[PathBuf]) -> Result<Vec<SyzlangFile>> {
    let (mut shared, mut named) = (Vec::new(), Vec::new());
    for path in paths {
        if path.is_dir() {
            let inner = Some(path.join("sys/linux")).filter(|inner| inner.is_dir());
            shared.extend(abaci_syzkaller::description_files(inner.as_ref().unwrap_or(path))?);
            continue;
        } else if path.with_file_name("sys.txt").exists() {
            shared.extend(abaci_syzkaller::description_files(
                &Path::new(".").join(path).with_file_name(""),
            )?);
        }
        let constants = PathBuf::from(format!("{}.const", path.display()));
        named.extend([path.clone()].into_iter().chain(constants.exists().then_some(constants)));
    }
    shared.sort();
    shared.dedup();
    let (mut files, mut size) = (Vec::new(), 0);
    for (path, is_named) in
        shared.iter().map(|it| (it, false)).chain(named.iter().map(|it| (it, true)))
    {
        let text = String::from_utf8_lossy(&input::text(path, MAX_SYZLANG_BYTES)?).into_owned();
        size += text.len() as u64;
        if size > MAX_SYZLANG_BYTES {
            let cause = format!("the descriptions are larger than {} MB", MAX_SYZLANG_BYTES >> 20);
            return Err(Error::failed(cause, "give only those of the target"));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        files.push(SyzlangFile { name, text, is_named });
    }
    abaci_actors::check_syzlang(&files)?;
    Ok(files)
}

/// Reads a flag's value as the word that JSON has for it. The error lists the words.
pub fn by_json_name<T: serde::de::DeserializeOwned>(typed: &str) -> serde_json::Result<T> {
    serde_json::from_value(typed.trim().to_lowercase().into())
}
