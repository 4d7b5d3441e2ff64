//! Which files a `.config` builds, by the Makefiles alone.

use std::collections::{BTreeMap, BTreeSet};

use abaci_csource::Source;
use abaci_git::split;
use abaci_kbuild::{Makefile, read_makefile};

pub struct Configured<'a> {
    source: Source<'a>,
    enabled: BTreeSet<String>,
    makefiles: BTreeMap<String, Makefile>,
}

impl<'a> Configured<'a> {
    /// `config` must be a whole `.config`. An option that it does not set counts as off.
    pub fn new(source: Source<'a>, config: &str) -> Self {
        let enabled = config.lines().filter_map(|line| {
            let (name, value) = line.trim().strip_prefix("CONFIG_")?.split_once('=')?;
            matches!(value, "y" | "m").then(|| name.to_owned())
        });
        // The Makefile reader gives this option to whatever is listed under `obj-m`.
        let enabled = enabled.chain(["MODULES".into()]).collect();
        Self { source, enabled, makefiles: BTreeMap::new() }
    }

    /// Whether the file may be part of the kernel. In doubt the answer is yes, so that no fix is
    /// hidden. Any file other than a C file counts if its directory is built.
    pub fn builds(&mut self, path: &str) -> bool {
        let symbol = match path.strip_prefix("arch/").and_then(|it| it.split_once('/')) {
            Some(("powerpc", _)) => Some("PPC".into()),
            Some(("sh", _)) => Some("SUPERH".into()),
            Some(("um", _)) => Some("UML".into()),
            other => other.map(|(arch, _)| arch.to_uppercase()),
        };
        let member = match path.strip_suffix(".c") {
            Some(stem) => format!("{stem}.o"),
            None => format!("{}/", split(path).0),
        };
        symbol.is_none_or(|it| self.enabled.contains(&it))
            && !["Documentation/", "tools/"].iter().any(|it| path.starts_with(it))
            && self.is_linked(&member)
    }

    /// `member` is an object or a directory, as a Makefile at the top of the tree would name it. A
    /// Makefile in any directory above it may list it, and under several options.
    fn is_linked(&mut self, member: &str) -> bool {
        let (parent, mut is_listed) = (split(member.trim_end_matches('/')).0, false);
        let mut directory = member.trim_end_matches('/');
        while !directory.is_empty() {
            directory = split(directory).0;
            let makefile = self
                .makefiles
                .entry(directory.into())
                .or_insert_with(|| read_makefile(&self.source, directory));
            let relative = member[directory.len()..].trim_start_matches('/');
            let is_on = makefile.builds(relative, &|option| self.enabled.contains(option));
            if is_on == Some(true)
                && (directory.is_empty() || self.is_linked(&format!("{directory}/")))
            {
                return true;
            }
            is_listed |= is_on.is_some();
        }
        !is_listed && (parent.is_empty() || self.is_linked(&format!("{parent}/")))
    }
}
