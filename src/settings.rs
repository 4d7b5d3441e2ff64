//! The operator's settings file: trees by name, the model, syzkaller, guests and old builds.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use abaci_actors::ModelSettings;
use abaci_events::Arch;
use abaci_rules::sentence::NamedTree;
use abaci_tree::BuildRule;
use serde::Deserialize;

use crate::{
    error::{Error, Result},
    input,
};

const LARGEST: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "tree")]
    pub trees: Vec<NamedTree>,
    pub model: ModelSettings,
    pub syzkaller: Syzkaller,
    pub guests: Guests,
    #[serde(rename = "build")]
    pub build_rules: Vec<BuildRule>,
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
    /// A path in it that is not absolute starts at the file's own directory.
    pub fn read(path: &Path) -> Result<Self> {
        let wrong = |problem: String| {
            Error::usage(
                format!("{}: {problem}", path.display()),
                "mend it; docs/settings.md lists the settings",
            )
        };
        let text = String::from_utf8_lossy(&input::text(path, LARGEST)?).replace('\u{a0}', " ");
        // The parser's own message quotes the line, which may hold a secret.
        let mut settings: Self = toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            wrong(format!("line {line}: {}", error.message()))
        })?;
        let beside = |given: &Path| path.with_file_name("").join(input::with_home(given));
        let Syzkaller { path: installation, roots } = &mut settings.syzkaller;
        installation.iter_mut().chain(roots.values_mut()).for_each(|it| *it = beside(it));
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
                abaci_tree::check_location(repo).map_err(|error| wrong(error.cause))?;
                if !repo.contains(':')
                    && abaci_rules::sentence::named(repo.split('#').next().unwrap_or_default(), &[])
                        .is_none()
                {
                    *repo = beside(repo.as_ref()).to_string_lossy().into();
                }
            }
        }
        let Guests { count, cpus, memory_mb, .. } = settings.guests;
        for (name, value, range) in
            [("count", count, GUESTS), ("cpus", cpus, CPUS), ("memory_mb", memory_mb, MEMORY_MB)]
        {
            if value.is_some_and(|value| !range.contains(&value.into())) {
                return Err(wrong(format!(
                    "guests.{name} is not between {} and {}",
                    range.start(),
                    range.end()
                )));
            }
        }
        Ok(settings)
    }
}

pub const GUESTS: std::ops::RangeInclusive<i64> = 1..=256;
pub const CPUS: std::ops::RangeInclusive<i64> = 1..=64;
pub const MEMORY_MB: std::ops::RangeInclusive<i64> = 256..=65536;
