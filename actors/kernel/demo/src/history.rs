//! Turns a scenario's steps into commits.

use std::collections::{BTreeMap, BTreeSet};

use abaci_git::Hash;
use abaci_messages::message;
use abaci_process::Result;

use crate::{Scenario, import::Importer, scenario::invalid, template::render};

/// The files that filler commits add a comment to. Only the first four are compiled into a minimal
/// kernel.
pub(crate) const FILLER_FILES: [&str; 12] = [
    "lib/sort.c",
    "kernel/range.c",
    "lib/bsearch.c",
    "fs/anon_inodes.c",
    "fs/ext4/bitmap.c",
    "fs/fat/cache.c",
    "net/ipv4/tcp_bic.c",
    "net/core/stream.c",
    "drivers/usb/core/file.c",
    "drivers/rtc/lib.c",
    "sound/core/memory.c",
    "crypto/md4.c",
];

/// A branch's tip, and the features and filler commits that it contains. After a merge, it contains
/// those of both sides.
#[derive(Clone)]
struct Branch<'a> {
    tip: Hash,
    features: BTreeSet<&'a str>,
    fillers: BTreeSet<usize>,
}

pub(crate) struct History<'a> {
    pub(crate) scenario: &'a Scenario,
    /// The original contents of the files that the history changes, by path.
    pub(crate) originals: BTreeMap<String, String>,
}

impl<'a> History<'a> {
    /// Creates the commits of every step on top of `base`. Returns the first commit of each
    /// feature.
    pub(crate) fn play(&self, git: &mut Importer, base: Hash) -> Result<BTreeMap<String, Hash>> {
        let start = Branch { tip: base, features: BTreeSet::new(), fillers: BTreeSet::new() };
        let mut branches = BTreeMap::from([("upstream", start)]);
        let mut made: BTreeMap<&str, (Hash, &str)> = BTreeMap::new();
        let mut fillers = 0..;
        for step in &self.scenario.steps {
            let find = |name: &str| {
                branches
                    .get(name)
                    .cloned()
                    .ok_or_else(|| invalid(message!(demo_unknown_branch, name)))
            };
            let mut branch = find(step.from.as_ref().unwrap_or(&step.branch))?;
            let mut commit =
                |message: &str, merged: Option<Hash>, change: &dyn Fn(&mut Branch<'a>)| {
                    let before = self.files(&branch);
                    change(&mut branch);
                    let mut changed = self.files(&branch);
                    changed.retain(|path, text| before.get(path) != Some(text));
                    let parents = Vec::from_iter([branch.tip].into_iter().chain(merged));
                    branch.tip = git.commit(&step.branch, message, &parents, &changed)?;
                    Ok::<_, abaci_process::Error>(branch.tip)
                };
            for number in fillers.by_ref().take(step.filler) {
                let file = filler_file(number).trim_end_matches(".c");
                let message =
                    format!("{file}: add note {number}\n\nA generated change with no effect.");
                commit(&message, None, &|branch| branch.fillers.extend([number]))?;
            }
            if let Some(feature) = &step.feature {
                let mut message = step.message.trim().to_owned();
                if let Some(cause) = &step.fixes {
                    let unknown = || invalid(message!(demo_unknown_feature, name = cause));
                    let (hash, cause) = made.get(cause.as_str()).ok_or_else(unknown)?;
                    let subject = cause.lines().next().unwrap_or_default();
                    message += &format!("\n\nFixes: {:.12} (\"{subject}\")", hash.to_string());
                }
                if let Some((hash, original)) = made.get(feature.as_str()) {
                    message = format!("{original}\n\n(cherry picked from commit {hash})");
                }
                let hash =
                    commit(&message, None, &|branch| branch.features.extend([feature.as_str()]))?;
                made.entry(feature).or_insert((hash, step.message.trim()));
            }
            if let Some(name) = &step.merge {
                let other = find(name)?;
                commit(&format!("Merge branch '{name}'"), Some(other.tip), &|branch| {
                    branch.features.extend(&other.features);
                    branch.fillers.extend(&other.fillers);
                })?;
            }
            if let Some(tag) = &step.tag {
                git.tag(tag, branch.tip)?;
            }
            branches.insert(&step.branch, branch);
        }
        Ok(made.into_iter().map(|(feature, (hash, _))| (feature.to_owned(), hash)).collect())
    }

    fn files(&self, branch: &Branch<'_>) -> BTreeMap<String, String> {
        let mut files = self.originals.clone();
        for (path, template) in &self.scenario.files {
            files.entry(path.clone()).or_default().push_str(&render(template, &branch.features));
        }
        for number in &branch.fillers {
            let note = format!("/* Note {number}. */\n");
            files.entry(filler_file(*number).into()).or_default().push_str(&note);
        }
        files
    }
}

fn filler_file(number: usize) -> &'static str {
    FILLER_FILES[number * 5 % FILLER_FILES.len()]
}
