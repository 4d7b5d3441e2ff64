//! Reads the crashes in a syz-manager workdir, whether or not the manager is still running.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    time::SystemTime,
};

use abaci_process::{Error, Result};

const MAX_FILE_SIZE: u64 = 64 << 20;

/// One crash log: a `logN`, or a `repro.log` with its reproducers in the same directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// The modification time. The path alone is not unique, because syz-manager reuses log names.
    pub written: SystemTime,
    pub path: PathBuf,
}

pub struct Crash {
    /// What the kernel printed.
    pub console: Vec<u8>,
    pub trigger: Option<Trigger>,
}

pub enum Trigger {
    C(Vec<u8>),
    Syz(Vec<u8>),
    /// A log with the programs that ran.
    Log(Vec<u8>),
}

/// All crash logs in a workdir, oldest first.
pub fn entries(workdir: &Path) -> Vec<Entry> {
    let list = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
    let files = list(workdir.join("crashes")).flat_map(|crash| list(crash.path()));
    let is_log = |name: &str| {
        name == "repro.log" || name.strip_prefix("log").is_some_and(|it| it.parse::<u32>().is_ok())
    };
    let logs = files.filter(|file| is_log(&file.file_name().to_string_lossy()));
    let entry = |file: fs::DirEntry| {
        Some(Entry { written: file.metadata().ok()?.modified().ok()?, path: file.path() })
    };
    let mut entries: Vec<Entry> = logs.filter_map(entry).collect();
    entries.sort();
    entries
}

/// For each crash title, the entry with a reproducer, or else the newest entry that has a report.
pub fn best_entries(workdir: &Path) -> Vec<Entry> {
    let mut entries = entries(workdir);
    entries.sort_by_key(|it| {
        (it.path.parent().map(Path::to_owned), it.path.ends_with("repro.log"), it.written)
    });
    entries.reverse();
    let has_report =
        |entry: &&Entry| read(&entry.path).is_ok_and(|log| abaci_report::parse(&log).is_some());
    let titles = entries.chunk_by(|a, b| a.path.parent() == b.path.parent());
    let mut best: Vec<Entry> =
        titles.map(|it| it.iter().find(has_report).unwrap_or(&it[0]).clone()).collect();
    best.sort();
    best
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(Error::file(path))
}

impl Entry {
    /// Reads the crash. Returns `None` if the kernel printed no report, as with a lost connection.
    pub fn crash(&self) -> Result<Option<Crash>> {
        let log = read(&self.path)?;
        // Keep a log that syzkaller wrote a report for, even if our parser does not know that kind.
        let name =
            self.path.file_name().unwrap_or_default().to_string_lossy().replace("log", "report");
        if abaci_report::parse(&log).is_none() && !self.path.with_file_name(name).exists() {
            return Ok(None);
        }
        let beside = |name| {
            read(&self.path.with_file_name(name)).ok().filter(|_| self.path.ends_with("repro.log"))
        };
        let has_programs = !crate::programs::in_log(&String::from_utf8_lossy(&log)).is_empty();
        let trigger = beside("repro.cprog")
            .map(Trigger::C)
            .or_else(|| beside("repro.prog").map(Trigger::Syz));
        let trigger = trigger.or_else(|| has_programs.then(|| Trigger::Log(log.clone())));
        let text = String::from_utf8_lossy(&log);
        let console =
            text.split_once("kernel console output").and_then(|(_, rest)| rest.split_once('\n'));
        Ok(Some(Crash {
            console: console.map_or(&*text, |it| it.1).replace('\r', "").into(),
            trigger,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_title_gives_its_best_trigger_and_a_lost_connection_gives_none() {
        let workdir = tempfile::tempdir().unwrap();
        let log = "1s ago: executing program 0 (id=1):\nclose(0x3)\n\nkernel console output:\nkernel BUG at a.c:1!\n";
        let files = [
            ("a/log0", log),
            ("b/repro.log", log),
            ("b/repro.prog", "close(0x3)"),
            ("b/log0", log),
            ("c/log0", "lost connection"),
            ("c/log.txt", log),
        ];
        for (name, text) in files {
            let path = workdir.path().join("crashes").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(entries(workdir.path()).len(), 4);
        let mut best = best_entries(workdir.path());
        best.sort_by_key(|entry| entry.path.clone());
        let crashes: Vec<_> = best.iter().map(|entry| entry.crash().unwrap()).collect();
        let [Some(a), Some(b), None] = &crashes[..] else { panic!() };
        assert!(matches!((&a.trigger, &b.trigger), (Some(Trigger::Log(_)), Some(Trigger::Syz(_)))));
        assert_eq!(a.console, b"kernel BUG at a.c:1!\n");
    }
}
