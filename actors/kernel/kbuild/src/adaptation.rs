//! The operator's toolchains and build fixes for commits that today's tools cannot build.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use abaci_git::{Hash, Store, digest};
use abaci_process::{Cancel, Error, Result, run};
use serde::Deserialize;

/// A `[[build]]` table of the settings. It holds for the commits that meet all its conditions.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BuildRule {
    /// Kernel versions: the first that it holds for, and the first that it no longer does.
    pub since: Option<Version>,
    pub before: Option<Version>,
    /// Hashes of commits.
    pub has: Option<Digits>,
    pub lacks: Option<Digits>,
    /// A directory of programs that goes first on the path.
    pub path: Option<PathBuf>,
    /// Variables for make.
    pub make: Vec<Variable>,
    pub patches: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Version([u32; 3]);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Digits(String);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Variable(String);

impl TryFrom<String> for Version {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let numbers: Option<Vec<u32>> =
            text.trim_start_matches('v').split('.').map(|it| it.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[major, minor]) => Ok(Self([major, minor, 0])),
            Some(&[major, minor, patch]) => Ok(Self([major, minor, patch])),
            _ => Err("a version is like \"5.4\" or \"6.1.50\""),
        }
    }
}

impl TryFrom<String> for Digits {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let is_hash =
            (7..=40).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_hexdigit());
        is_hash.then_some(Self(text)).ok_or("a commit is 7 to 40 digits of its hash")
    }
}

impl TryFrom<String> for Variable {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        };
        let is_variable =
            text.split_once('=').is_some_and(|(name, _)| is_name(name) && name != "O");
        is_variable
            .then_some(Self(text))
            .ok_or("a variable for make is like \"CC=gcc-8\", and is not O")
    }
}

/// What the rules that hold for one commit come to.
#[derive(Clone, Debug, Default)]
pub struct Adaptation {
    paths: Vec<PathBuf>,
    pub(crate) make: Vec<String>,
    pub(crate) patches: Vec<Vec<u8>>,
}

pub fn adaptation(store: &Store, rules: &[BuildRule], commit: Hash) -> Result<Adaptation> {
    let mut adaptation = Adaptation::default();
    let has = |Digits(digits): &Digits| match store.named(digits.as_bytes())? {
        Some(other) => store.merge_base(other, commit).map(|base| base == Some(other)),
        None => Ok(false),
    };
    for rule in rules {
        let version = version(store, commit)?;
        if rule.since.is_none_or(|since| version >= since)
            && rule.before.is_none_or(|before| version < before)
            && rule.has.as_ref().map_or(Ok(true), has)?
            && !rule.lacks.as_ref().map_or(Ok(false), has)?
        {
            adaptation.paths.splice(..0, rule.path.clone());
            adaptation.make.extend(rule.make.iter().map(|it| it.0.clone()));
            for patch in &rule.patches {
                adaptation.patches.push(read_patch(patch)?);
            }
        }
    }
    Ok(adaptation)
}

fn version(store: &Store, commit: Hash) -> Result<Version> {
    let makefile = store.attempt(&["cat-file", "blob", &format!("{commit}:Makefile")])?.text();
    Ok(Version(["VERSION", "PATCHLEVEL", "SUBLEVEL"].map(|name| {
        let values =
            makefile.lines().filter_map(|line| line.strip_prefix(name)?.trim().strip_prefix('='));
        values.filter_map(|value| value.trim().parse().ok()).next().unwrap_or(0)
    })))
}

/// One that went through Windows has CRLF on its headings too, which no patch of a CRLF file has.
fn read_patch(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).map_err(Error::file(path))?;
    let text = abaci_csource::text(&bytes);
    if !text.lines().any(|line| line.starts_with("@@ ")) {
        let cure = "name a unified diff or the output of `git format-patch` under `patches` in the settings";
        return Err(Error::new(format!("{} is not a patch", path.display()), cure));
    }
    let is_converted = bytes
        .split(|byte| *byte == b'\n')
        .any(|line| line.starts_with(b"+++ ") && line.ends_with(b"\r"));
    Ok(if is_converted { text.into_bytes() } else { bytes })
}

impl Adaptation {
    pub(crate) fn path(&self) -> OsString {
        let usual = std::env::var_os("PATH").unwrap_or_default();
        std::env::join_paths(self.paths.iter().cloned().chain(std::env::split_paths(&usual)))
            .unwrap_or(usual)
    }

    /// Tells its directory of objects from those of other toolchains. Empty for the host's own.
    pub(crate) fn suffix(&self) -> String {
        let is_usual = self.paths.is_empty() && self.make.is_empty();
        if is_usual {
            String::new()
        } else {
            format!("-{:.12}", digest(format!("{:?} {:?}", self.paths, self.make).as_bytes()))
        }
    }

    /// What it adds to the name of a kernel's toolchain. `usual` is the compiler if it names none.
    pub fn describe(&self, usual: &str, cancel: &Cancel) -> Result<String> {
        let mut text = String::new();
        if !self.suffix().is_empty() {
            let named = self.make.iter().rev().find_map(|it| it.strip_prefix("CC="));
            let mut words = named.unwrap_or(usual).split_whitespace();
            let mut compiler = Command::new(words.next().unwrap_or(usual));
            let version =
                run(compiler.args(words).arg("--version").env("PATH", self.path()), b"", cancel)
                    .map_err(|error| {
                        Error::new(
                            error.cause,
                            "install it, or mend the [[build]] table of the settings that names it",
                        )
                    })?;
            text = format!(
                "; instead {} {}",
                version.text().lines().next().unwrap_or_default(),
                self.make.join(" ")
            );
        }
        text.extend(self.patches.iter().map(|patch| format!("; build fix {:.12}", digest(patch))));
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use abaci_git::testing::Sample;

    use super::*;
    use crate::{Slot, Wanted};

    #[test]
    fn a_rule_gives_its_toolchain_and_fixes_to_its_own_range_alone() {
        let sample = Sample::new();
        let makefile = |level| {
            format!(
                "VERSION = 5\nPATCHLEVEL = {level}\nallnoconfig:\n\tcp $(KCONFIG_ALLCONFIG) $(O)/.config\nbzImage:\n\
                 \tmkdir -p $(O)/arch/x86/boot\n\techo $(CC) `cat code` > $(O)/arch/x86/boot/bzImage\n"
            )
        };
        let old = sample.commit("old", &[("Makefile", &makefile(4)), ("code", "broken\n")]);
        let middle = sample.commit("middle", &[("Makefile", &makefile(10))]);
        let new = sample.commit("new", &[("code", "new\n")]);
        let patch = sample.directory.path().join("fix.patch");
        fs::write(&patch, "--- a/code\r\n+++ b/code\r\n@@ -1 +1 @@\r\n-broken\r\n+mended\r\n")
            .unwrap();
        let rules = [
            BuildRule {
                before: Some(Version([5, 10, 0])),
                make: vec![Variable("CC=true".into())],
                ..BuildRule::default()
            },
            BuildRule {
                has: Some(Digits(middle.to_string())),
                patches: vec![patch],
                ..BuildRule::default()
            },
        ];
        let built = [old, middle, new].map(|commit| {
            let wanted = Wanted {
                adaptation: crate::adaptation(&sample.store, &rules, commit).unwrap(),
                ..Wanted::default()
            };
            assert!(!wanted.adaptation.describe("gcc", &Cancel::default()).unwrap().is_empty());
            let slot = Slot::take(&sample.store.cache, &sample.store, &wanted).unwrap();
            String::from_utf8(slot.build(commit, None).unwrap().unwrap().kernel).unwrap()
        });
        assert_eq!(built, ["true broken\n", "cc mended\n", "cc new\n"]);
    }
}
