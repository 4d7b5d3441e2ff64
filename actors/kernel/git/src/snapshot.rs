//! Imports a kernel tree without git history, such as an unpacked tarball, as a single commit.

use std::{fs, path::Path};

use abaci_messages::message;
use abaci_process::{Error, Result};

use crate::{Hash, Store, store::digest};

/// The files that an in-tree build generates. They are not imported.
const BUILD_OUTPUTS: [&str; 10] = [
    "*.o",
    "*.ko",
    "*.a",
    "*.cmd",
    "*.mod.c",
    ".config*",
    "vmlinux*",
    ".tmp_*",
    "include/config",
    "*include/generated/*",
];

pub(crate) fn is_plain_tree(repo: &str) -> bool {
    let has = |name| Path::new(repo).join(name).exists();
    has("Kconfig") && has("Makefile") && !has(".git")
}

impl Store {
    /// Imports `directory` into the store. The same files always give the same commit hash.
    pub(crate) fn snapshot(&self, directory: &str, revision: &str) -> Result<Hash> {
        if revision != "HEAD" {
            return Err(Error::new(
                message!(git_no_history, directory, revision = format!("{revision:?}")),
                message!(git_no_history_cure),
            ));
        }
        let _lock = self.lock()?;
        let index = self.path.join(format!("index-{}", digest(directory.as_bytes())));
        let _ = fs::remove_file(index.with_extension("lock"));
        let git = |arguments: &[&str]| {
            let mut git = self.git();
            git.current_dir(directory).env("GIT_INDEX_FILE", &index).arg("--work-tree=.");
            for role in ["AUTHOR", "COMMITTER"] {
                git.env(format!("GIT_{role}_NAME"), "ABACI").env(format!("GIT_{role}_EMAIL"), "");
                git.env(format!("GIT_{role}_DATE"), "@0 +0000");
            }
            // One pack is much quicker to write than a file for each object.
            git.args(["-c", "core.bigFileThreshold=1", "-c", "pack.compression=1"]);
            Ok::<_, Error>(self.run_checked(git.args(arguments))?.text().trim().to_owned())
        };
        // `--force` is needed because a distribution's `.gitignore` may ignore everything.
        let unwanted = BUILD_OUTPUTS.map(|pattern| format!(":!{pattern}"));
        let unwanted = unwanted.iter().map(String::as_str);
        git(&["add", "--all", "--force", "--", "."]
            .into_iter()
            .chain(unwanted)
            .collect::<Vec<_>>())?;
        let listed = git(&["ls-files", "--stage"])?;
        if let Some((_, inner)) =
            listed.lines().find_map(|it| it.strip_prefix("160000 ")?.split_once('\t'))
        {
            return Err(Error::new(
                message!(git_nested_repository, directory, inner),
                message!(git_nested_repository_cure),
            ));
        }
        let commit =
            git(&["commit-tree", "-m", "Source without a history", &git(&["write-tree"])?])?;
        git(&["update-ref", &format!("refs/pins/{commit}"), &commit])?;
        commit.parse().map_err(|_| self.damaged(&commit))
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Sample;

    #[test]
    fn a_directory_keeps_its_commit_hash_until_its_source_changes() {
        let sample = Sample::new();
        sample.commit("tree", &[("Kconfig", ""), ("Makefile", ""), ("a/b.c", "1")]);
        let root = std::path::PathBuf::from(sample.repo());
        std::fs::remove_dir_all(root.join(".git")).unwrap();
        let with = |file: &str, text: &str| {
            std::fs::write(root.join(file), text).unwrap();
            sample.head()
        };
        let first = with(".gitignore", "/*");
        assert_eq!(with("a/b.o", "built"), first);
        assert_eq!(sample.store.changed(first, with("a/b.c", "22")).unwrap(), ["a/b.c"]);
        assert!(
            sample
                .store
                .pin(&sample.repo(), "v6.1")
                .unwrap_err()
                .cause
                .to_string()
                .contains("no git history")
        );
        assert!(!root.join(".git").exists());
    }
}
