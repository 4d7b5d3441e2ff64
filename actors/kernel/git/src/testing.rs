//! A real repository and a store, for tests.

use std::{fs, process::Command};

use abaci_process::Cancel;

use crate::{Hash, Store};

pub struct Sample {
    pub directory: tempfile::TempDir,
    pub store: Store,
}

impl Default for Sample {
    fn default() -> Self {
        Self::new()
    }
}

impl Sample {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(&directory.path().join("cache"), &Cancel::default()).unwrap();
        let sample = Self { directory, store };
        fs::create_dir(sample.repo()).unwrap();
        sample.git(&["init", "-q", "-b", "main"]);
        sample
    }

    pub fn repo(&self) -> String {
        self.directory.path().join("repo").display().to_string()
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.repo()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=测试", "-c", "user.email=test@example.org"]);
        let output = git.args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn commit(&self, message: &str, files: &[(&str, &str)]) -> Hash {
        for (path, content) in files {
            let path = std::path::Path::new(&self.repo()).join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", message]);
        self.head()
    }

    pub fn head(&self) -> Hash {
        self.store.pin(&self.repo(), "HEAD").unwrap()
    }
}
