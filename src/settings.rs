//! The operator's settings file: trees by name, the model, syzkaller, guests, old builds, repair,
//! the server with its chats and targets, the worker, storage and NATS.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use abaci_actors::{RepairSettings, StorageSettings, TreeSettings};
use abaci_clients::{ModelSettings, RobotSettings, TargetSettings, http};
use abaci_events::{Arch, UserId};
use abaci_git::Author;
use abaci_kbuild::BuildRule;
use abaci_rules::intent::sentence::{self, NamedTree, Nicknames};
use abaci_runtime::WorkerSettings;
use serde::Deserialize;

use crate::{
    error::{Error, Result},
    input,
};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "tree")]
    pub trees: Vec<NamedTree>,
    pub nicknames: Nicknames,
    pub model: ModelSettings,
    pub syzkaller: Syzkaller,
    pub guests: Guests,
    #[serde(rename = "build")]
    pub build_rules: Vec<BuildRule>,
    pub repair: RepairSettings,
    pub server: ServerSettings,
    pub dingtalk: RobotSettings,
    #[serde(rename = "target")]
    pub targets: Vec<TargetSettings>,
    pub worker: WorkerSettings,
    pub storage: StorageSettings,
    pub nats: abaci_log::Access,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The address at which people reach the server. Links in messages start with it.
    pub url: Option<String>,
    /// How long news that is not urgent is collected before it is sent as a digest.
    pub digest_secs: u64,
    /// The rate limit of each user.
    pub requests_per_second: u32,
    pub burst: u32,
    /// The users who may send patches to be built, beside the operators.
    pub series_senders: Vec<UserId>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            url: None,
            digest_secs: 900,
            requests_per_second: 50,
            burst: 2000,
            series_senders: Vec::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Syzkaller {
    pub path: Option<PathBuf>,
    pub roots: BTreeMap<Arch, PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guests {
    pub count: Option<u32>,
    pub cpus: Option<u32>,
    pub memory_mb: Option<u32>,
    pub qemu_arguments: Vec<String>,
}

impl Settings {
    /// Reads the settings. A relative path in them starts at the directory of the settings file.
    pub fn read(path: &Path) -> Result<Self> {
        let wrong = |problem: String| {
            Error::usage(
                format!("{}: {problem}", path.display()),
                "correct the file; docs/settings.md lists the settings",
            )
        };
        let text = String::from_utf8_lossy(&input::text(path, MAX_BYTES)?).replace('\u{a0}', " ");
        // The parser's own message quotes the line, which may hold a secret.
        let mut settings: Self = toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            wrong(format!("line {line}: {}", error.message()))
        })?;
        let beside = |given: &Path| path.with_file_name("").join(input::with_home(given));
        let Syzkaller { path: installation, roots } = &mut settings.syzkaller;
        installation.iter_mut().chain(roots.values_mut()).for_each(|it| *it = beside(it));
        let nats = &mut settings.nats;
        if nats.certificate.is_some() != nats.key.is_some() {
            return Err(wrong("nats.certificate and nats.key go together".into()));
        }
        [&mut nats.credentials, &mut nats.ca, &mut nats.certificate, &mut nats.key]
            .into_iter()
            .flatten()
            .for_each(|it| *it = beside(it));
        for rule in &mut settings.build_rules {
            for file in rule.path.iter_mut().chain(&mut rule.patches) {
                *file = beside(file);
                if !file.exists() {
                    return Err(wrong(format!(
                        "a [[build]] names {}, which is not there",
                        file.display()
                    )));
                }
            }
        }
        for tree in &mut settings.trees {
            for repo in [&mut tree.repo].into_iter().chain(&mut tree.upstream) {
                abaci_git::check_location(repo).map_err(|error| wrong(error.cause.to_string()))?;
                if !repo.contains(':')
                    && abaci_rules::intent::sentence::named(
                        repo.split('#').next().unwrap_or_default(),
                        &[],
                    )
                    .is_none()
                {
                    *repo = beside(repo.as_ref()).to_string_lossy().into();
                }
            }
        }
        for tree in &mut settings.repair.trees {
            resolve(tree, &settings.trees, &beside).map_err(wrong)?;
        }
        check_server(&mut settings.server, &settings.targets).map_err(wrong)?;
        let (Guests { count, cpus, memory_mb, .. }, repair) = (&settings.guests, &settings.repair);
        if repair.reviewers.iter().any(|it| it.url.is_none()) {
            return Err(wrong("a [[repair.reviewer]] has no url".into()));
        }
        let signed = |value: u64| Some(value.try_into().unwrap_or(i64::MAX));
        for (name, value, range) in [
            ("guests.count", count.map(i64::from), GUESTS),
            ("guests.cpus", cpus.map(i64::from), CPUS),
            ("guests.memory_mb", memory_mb.map(i64::from), MEMORY_MB),
            (
                "model.context_tokens",
                settings.model.context_tokens.and_then(signed),
                CONTEXT_TOKENS,
            ),
            ("repair.attempts", Some(repair.attempts.into()), 0..=50),
            ("repair.revisions", Some(repair.revisions.into()), 0..=100),
            ("repair.fuzz_secs", signed(repair.fuzz_secs), 4..=3600),
            ("server.digest_secs", signed(settings.server.digest_secs), 1..=86_400),
            (
                "server.requests_per_second",
                Some(settings.server.requests_per_second.into()),
                1..=1_000_000,
            ),
            ("server.burst", Some(settings.server.burst.into()), 1..=1_000_000),
            ("worker.slots", settings.worker.slots.and_then(|it| signed(it as u64)), SLOTS),
            ("worker.lease_secs", signed(settings.worker.lease_secs), 2..=3600),
            ("worker.job_limit_secs", signed(settings.worker.job_limit_secs), 1..=604_800),
            ("worker.drain_secs", signed(settings.worker.drain_secs), 0..=86_400),
            ("nats.replicas", settings.nats.replicas.and_then(|it| signed(it as u64)), 1..=5),
        ] {
            if value.is_some_and(|value| !range.contains(&value)) {
                return Err(wrong(format!(
                    "{name} is not between {} and {}",
                    range.start(),
                    range.end()
                )));
            }
        }
        Ok(settings)
    }
}

fn check_server(
    server: &mut ServerSettings,
    targets: &[TargetSettings],
) -> std::result::Result<(), String> {
    if let Some(url) = &mut server.url {
        *url = http::origin(url)
            .ok_or("server.url is written as https://HOST[:PORT], with no path")?;
    }
    for (at, TargetSettings { name, .. }) in targets.iter().enumerate() {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || name.len() > 64 || !name.chars().all(is_plain) {
            return Err(
                "a [[target]]'s name has 1 to 64 letters, digits and the signs - _ .".into()
            );
        } else if targets[..at].iter().any(|other| other.name == *name) {
            return Err(format!("two targets are called {name}"));
        }
    }
    Ok(())
}

/// Makes the paths of repositories and files absolute, as tasks have them, and checks the other
/// values.
fn resolve(
    tree: &mut TreeSettings,
    named: &[NamedTree],
    beside: &dyn Fn(&Path) -> PathBuf,
) -> std::result::Result<(), String> {
    let push = tree.forge.as_mut().and_then(|forge| forge.push.as_mut());
    for repo in [&mut tree.repo].into_iter().chain(push) {
        abaci_git::check_location(repo).map_err(|error| error.cause.to_string())?;
        if let Some(own) = sentence::named(repo, named) {
            *repo = sentence::named(&own.repo, &[]).unwrap_or(own).repo;
        } else if !repo.contains(':') {
            let path = beside(repo.as_ref());
            *repo = path.canonicalize().unwrap_or(path).to_string_lossy().into();
        }
    }
    for test in &mut tree.tests {
        test.files = test.files.as_deref().map(beside);
        if let Some(files) = test.files.as_ref().filter(|it| !it.is_dir()) {
            return Err(format!(
                "a test's files are in {}, which is not a directory",
                files.display()
            ));
        } else if test.words().is_empty() {
            return Err("a test's run is empty, or has a quote that does not close".into());
        }
    }
    if tree.author.as_deref().is_some_and(|it| Author::parse(it).is_none()) {
        return Err("an author is written as Name <address>".into());
    }
    tree.forge
        .as_ref()
        .and_then(|forge| forge.find_mistake())
        .map_or(Ok(()), |why| Err(why.to_string()))
}

pub const CONTEXT_TOKENS: std::ops::RangeInclusive<i64> = 4096..=100_000_000;
pub const GUESTS: std::ops::RangeInclusive<i64> = 1..=256;
pub const CPUS: std::ops::RangeInclusive<i64> = 1..=64;
pub const MEMORY_MB: std::ops::RangeInclusive<i64> = 256..=65536;
pub const SLOTS: std::ops::RangeInclusive<i64> = 1..=256;
