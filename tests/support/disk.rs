//! A small loop-mounted ext4 file system, on which a test can simulate a full disk or a power cut.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::{Home, run, wait_until};

pub struct Disk {
    image: PathBuf,
    directory: PathBuf,
}

/// Builds a command that runs as root, which mounting requires.
fn as_root(program: &str) -> Command {
    let mut command = Command::new(if nix::unistd::geteuid().is_root() { "env" } else { "sudo" });
    command.arg(program);
    command
}

impl Disk {
    /// Creates the file system and mounts it as the ABACI home directory.
    pub fn mount(home: &Home, megabytes: u64) -> Self {
        let disk = Self { image: home.path("disk.img"), directory: home.path("home") };
        fs::File::create(&disk.image).unwrap().set_len(megabytes << 20).unwrap();
        fs::create_dir(&disk.directory).unwrap();
        let owner = format!("root_owner={}:{}", nix::unistd::geteuid(), nix::unistd::getegid());
        run(as_root("mkfs.ext4")
            .args(["-q", "-m", "0", "-b", "4096", "-E", &owner])
            .arg(&disk.image));
        disk.attach();
        disk
    }

    fn attach(&self) {
        run(as_root("mount").args(["-o", "loop"]).args([&self.image, &self.directory]));
    }

    /// Simulates a power cut. Data that the kernel had not yet written to the device is lost.
    pub fn cut_power(&self, home: &Home) {
        home.kill_all();
        run(as_root("xfs_io").args(["-x", "-c", "shutdown"]).arg(&self.directory));
        wait_until(|| as_root("umount").arg(&self.directory).output().unwrap().status.success());
        self.attach();
    }

    /// Allocates every free block of the file system.
    pub fn fill(&self) {
        let file = fs::File::options()
            .create(true)
            .append(true)
            .open(self.directory.join("ballast"))
            .unwrap();
        let mut size = file.metadata().unwrap().len() as i64;
        for step in [16 << 20, 1 << 20, 64 << 10, 4 << 10] {
            while nix::fcntl::posix_fallocate(&file, size, step).is_ok() {
                size += step;
            }
        }
    }

    pub fn free(&self) {
        fs::remove_file(self.directory.join("ballast")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = as_root("umount").arg("--lazy").arg(&self.directory).status();
    }
}

/// Finds the first occurrence of `text` in a stream of the home's private NATS server. Returns the
/// block file and the offset in it.
pub fn find_in_store(home: &Home, stream: &str, text: &str) -> (PathBuf, usize) {
    let messages = home.path(&format!("home/nats/store/jetstream/$G/streams/{stream}/msgs"));
    let blocks = (1..).map(|number| messages.join(format!("{number}.blk")));
    let find = |path: PathBuf| {
        let at = fs::read(&path).unwrap().windows(text.len()).position(|it| it == text.as_bytes());
        at.map(|at| (path, at))
    };
    blocks.take_while(|it| it.exists()).find_map(find).unwrap()
}

pub fn change_file(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}
