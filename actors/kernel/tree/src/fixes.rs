//! Finds the upstream commits that say they fix a given one.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Hash, Result, Store, history::hashes};

static FIXES_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?im)^\s*fixes\s*:?\s*(?:commit\s+)?[(<\[']?([0-9a-f]{7,40})\b").expect("valid")
});

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fixes {
    /// The cause as upstream knows it: itself, or the commit that it is a backport of.
    pub origin: Option<Hash>,
    /// The commits whose `Fixes:` tag names it and that the tip lacks, oldest first.
    pub tagged: Vec<Hash>,
}

impl Store {
    pub fn fixes(&self, cause: Hash, tip: Hash, upstream: Hash) -> Result<Fixes> {
        let Some(origin) = self.origin(cause, tip, upstream)? else { return Ok(Fixes::default()) };
        let name = origin.to_string();
        let mut tagged = Vec::new();
        for commit in self.mentioning(&name[..7], tip, upstream)? {
            let message = self.message(commit)?;
            let mut tags = FIXES_TAG.captures_iter(&message);
            if tags.any(|tag| name.starts_with(&tag[1].to_lowercase()))
                && self.marked_backport(commit, tip, upstream)?.is_none()
            {
                tagged.push(commit);
            }
        }
        Ok(Fixes { origin: Some(origin), tagged })
    }

    /// The commits of `without..newest` whose message holds `text`, oldest first.
    pub(crate) fn mentioning(&self, text: &str, without: Hash, newest: Hash) -> Result<Vec<Hash>> {
        let (grep, span) = (format!("--grep={text}"), format!("{without}..{newest}"));
        let options = ["rev-list", "--topo-order", "--reverse", "--no-merges", "-F", "-i"];
        Ok(hashes(&self.read(&[&options[..], &[&grep, &span]].concat())?).collect())
    }

    pub(crate) fn message(&self, commit: Hash) -> Result<String> {
        self.read(&["log", "-1", "--format=%B", &commit.to_string()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sample;

    #[test]
    fn tags_are_followed_through_backports_and_mere_mentions_are_not() {
        let sample = Sample::new();
        let root = sample.commit("root", &[]);
        let cause = sample.commit("cause", &[("a", "1")]);
        let short = &cause.to_string()[..12];
        sample.commit(&format!("tidy\n\nSince commit {short} this is simple."), &[]);
        let applied = sample.commit(&format!("one\n\nFixes: {short} (\"cause\")"), &[]);
        let wanted = sample.commit(&format!("two\n\nfixes: commit {}", short.to_uppercase()), &[]);

        sample.git(&["checkout", "-q", "-b", "down", &root.to_string()]);
        let own = sample.commit("own", &[("b", "1")]);
        let marked = sample.commit(&format!("port\n\n[ Upstream commit {cause} ]"), &[]);
        sample.git(&["cherry-pick", short]);
        let unmarked = sample.head();
        let tip = sample.commit(&format!("one\n\ncommit {applied} upstream."), &[]);

        for backport in [marked, unmarked] {
            let fixes = sample.store.fixes(backport, tip, wanted).unwrap();
            assert_eq!(fixes, Fixes { origin: Some(cause), tagged: vec![wanted] });
        }
        assert_eq!(sample.store.fixes(own, tip, wanted).unwrap(), Fixes::default());
    }
}
