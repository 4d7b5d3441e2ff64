//! The flags that choose among the fixes that a tree lacks.

use std::path::PathBuf;

use abaci_csource::Source;
use abaci_git::{MissingFix, MissingFixes, Reason, is_under};
use abaci_process::Arch;
use abaci_subsystem::Configured;
use serde::Serialize;

use super::OpenTrees;
use crate::{
    error::{Error, Result},
    input,
};

#[derive(clap::Args, Default, PartialEq)]
pub struct Filters {
    /// Keep the commits that change this file or directory; may be repeated
    #[arg(long, value_name = "PATH")]
    path: Vec<String>,
    /// Keep the commits that change a file which this whole .config builds
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep the commits that are listed for one of these reasons
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    reason: Vec<ReasonKind>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReasonKind {
    FixesTag,
    Revert,
    CcStable,
    Cve,
    Likely,
}

impl ReasonKind {
    pub fn of(reason: &Reason) -> Self {
        match reason {
            Reason::Fixes(_) => Self::FixesTag,
            Reason::Reverts(_) => Self::Revert,
            Reason::CcStable => Self::CcStable,
            Reason::Cve(_) => Self::Cve,
            Reason::Wording(_) => Self::Likely,
        }
    }
}

impl Filters {
    /// The fixes that the tree lacks and that pass the filters, with the declined ones.
    pub fn missing_fixes(&self, trees: &OpenTrees) -> Result<MissingFixes> {
        let (store, comparison) = (&trees.store, trees.comparison);
        let paths = Vec::from_iter(
            self.path.iter().map(|it| it.trim_start_matches("./").trim_end_matches('/')),
        );
        for path in &paths {
            if !store.has_path(comparison.tip, path)?
                && !store.has_path(comparison.upstream, path)?
            {
                let cause = format!("neither the tree nor upstream has {path:?}");
                return Err(Error::usage(
                    cause,
                    "give --path as it is written from the top of the repository",
                ));
            }
        }
        let mut configured = self.configured(trees)?;
        let is_wanted = |fix: &MissingFix| {
            let is_named =
                |file: &&String| paths.is_empty() || paths.iter().any(|it| is_under(file, it));
            let mut files = fix.files.iter().filter(is_named);
            let has_reason = fix.reasons.iter().any(|it| self.reason.contains(&ReasonKind::of(it)));
            (self.reason.is_empty() || has_reason)
                && (paths.is_empty() && configured.is_none()
                    || files.any(|file| configured.as_mut().is_none_or(|it| it.builds(file))))
        };
        Ok(store.missing_fixes(comparison, &trees.declined.commits()?, is_wanted)?)
    }

    fn configured<'a>(&self, trees: &'a OpenTrees) -> Result<Option<Configured<'a>>> {
        let Some(config) =
            (input::TreeFlags { config: self.config.clone(), ..Default::default() }).config()?
        else {
            return Ok(None);
        };
        let config = String::from_utf8_lossy(&config);
        // Kconfig writes these hidden options into every whole .config, and into no defconfig.
        if !config.lines().any(|line| line.starts_with("CONFIG_HAVE_")) {
            return Err(Error::usage(
                "the configuration is a defconfig or a fragment, and the options that it leaves out would hide fixes",
                "give the whole .config, as `make olddefconfig` writes it",
            ));
        }
        let source = Source::of_commit(&trees.store, trees.comparison.tip, Arch::X86_64)?;
        Ok(Some(Configured::new(source, &config)))
    }
}
