//! Child processes that never outlive us, and the means to stop them early.

use std::{
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::{Error, Result, tools};

/// Stops a piece of work from another thread, by killing whatever it runs.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Mutex<Running>>);

#[derive(Default)]
struct Running {
    cancelled: bool,
    groups: Vec<Pid>,
}

impl Cancel {
    pub fn cancel(&self) {
        let mut running = self.running();
        running.cancelled = true;
        for group in &running.groups {
            let _ = killpg(*group, Signal::SIGKILL);
        }
    }

    pub fn check(&self) -> Result<()> {
        if self.running().cancelled { Err(Error::cancelled()) } else { Ok(()) }
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A process and all that it starts. Dropping this kills them.
///
/// The group's leader is a shell that waits on a pipe from us and kills the group when the pipe
/// closes. That also happens when we die of SIGKILL, so there are never orphans to sweep up.
pub struct Group {
    pub child: Child,
    leader: Child,
    cancel: Cancel,
}

impl Group {
    pub fn spawn(command: &mut Command, cancel: &Cancel) -> Result<Self> {
        cancel.check()?;
        let mut leader = Command::new("/bin/sh")
            .args(["-c", "read _; kill -KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| tools::cannot_start("sh", &error))?;
        let id = leader.id() as i32;
        let child = match command.process_group(id).spawn() {
            Ok(child) => child,
            Err(error) => {
                let _ = leader.wait();
                return Err(tools::cannot_start(&command.get_program().to_string_lossy(), &error));
            }
        };
        cancel.running().groups.push(Pid::from_raw(id));
        let group = Self { child, leader, cancel: cancel.clone() };
        cancel.check()?;
        Ok(group)
    }

    fn kill(&self) {
        let _ = killpg(self.id(), Signal::SIGKILL);
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.leader.id() as i32)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The id is forgotten before the leader is reaped, after which another process may get it.
        self.cancel.running().groups.retain(|group| *group != self.id());
        self.kill();
        let _ = self.child.wait();
        let _ = self.leader.wait();
    }
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Output {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// The line of standard error that best says why the command failed.
    pub fn complaint(&self) -> &str {
        let marks = ["error:", "fatal:", "undefined reference", "ERROR", "***"];
        let lines = || self.stderr.lines().map(str::trim).filter(|line| !line.is_empty());
        let marked = marks.iter().find_map(|mark| lines().find(|line| line.contains(mark)));
        let line = marked.or(lines().next_back()).unwrap_or("it printed no reason");
        // make's own line names only the recipe. Kconfig has no mark, and gives a file and a line.
        let is_placed = |it: &&str| {
            let number = it.split(':').nth(1).is_some_and(|it| it.parse::<u32>().is_ok());
            number && !["warning:", "note:", "included from"].iter().any(|aside| it.contains(aside))
        };
        let placed = lines().take_while(|it| *it != line).find(is_placed);
        placed.filter(|_| line.contains("*** [") && line.contains("] Error")).unwrap_or(line)
    }
}

/// Runs `command` to its end with `input` as standard input. A failure that is the host's fault,
/// such as a full disk, is an error; any other is in the status.
pub fn run(command: &mut Command, input: &[u8], cancel: &Cancel) -> Result<Output> {
    command.env("LC_ALL", "C").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = Group::spawn(command, cancel)?;
    let child = &mut group.child;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (status, stdout, stderr) = thread::scope(|scope| {
        scope.spawn(move || stdin.map(|mut stdin| stdin.write_all(input)));
        let (stdout, stderr) = (scope.spawn(|| drain(stdout)), scope.spawn(|| drain(stderr)));
        let status = group.child.wait();
        // A process that it left behind would hold the pipes open.
        group.kill();
        (status, stdout.join().unwrap_or_default(), stderr.join().unwrap_or_default())
    });
    cancel.check()?;
    let program = command.get_program().to_string_lossy();
    let status = status.map_err(|error| tools::cannot_start(&program, &error))?;
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    if status.code().is_none() {
        let cause = format!("{program} was ended by {status}");
        return Err(Error::new(cause, "check that the host has memory to spare, and run again"));
    }
    match Error::of_host(&stderr).filter(|_| !status.success()) {
        Some(error) => Err(error),
        None => Ok(Output { status, stdout, stderr }),
    }
}

fn drain(pipe: Option<impl Read>) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        let _ = pipe.read_to_end(&mut bytes);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn cancelling_kills_grandchildren() {
        let cancel = Cancel::default();
        let mut command = shell("sleep 600 & echo started; wait");
        let mut group = Group::spawn(command.stdout(Stdio::piped()), &cancel).unwrap();
        let mut lines = BufReader::new(group.child.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "started");
        cancel.cancel();
        // The pipe ends only when the sleep, which shares it, is dead too.
        assert!(lines.next().is_none());
        assert!(run(&mut shell("true"), b"", &cancel).is_err());
    }

    #[test]
    fn a_full_disk_and_a_missing_tool_are_errors_but_a_failure_is_not() {
        let cancel = Cancel::default();
        let full = run(&mut shell("cat > /dev/full"), b"x", &cancel).err().unwrap();
        assert!(full.cause.starts_with("the disk is full"), "{full}");
        let missing = run(&mut Command::new("/nowhere/bison"), b"", &cancel).err().unwrap();
        assert!(missing.cure.contains("apt-get install bison"), "{}", missing.cure);
        let failed =
            run(&mut shell("echo a.c:1: error: no >&2; echo end >&2; exit 2"), b"", &cancel);
        assert_eq!(failed.unwrap().complaint(), "a.c:1: error: no");
    }

    #[test]
    fn a_tools_own_words_are_preferred_to_makes() {
        let (make, rule) =
            ("make: *** [Makefile:9: all] Error 1", "make: *** No rule to make target");
        for (stderr, wanted) in [
            (["Kconfig:3: cannot open file", "Kconfig:5:warning: odd", make], 0),
            (["a remark", rule, make], 1),
            (["a.c:1: warning: odd", "  | ^~~", make], 2),
            (["In file included from a.c:1:", "a.h:2:3: note: here", make], 2),
            (["a.c:1: a remark", "make: *** [Makefile:9: all] Killed", make], 1),
        ] {
            let output =
                run(&mut shell("cat >&2"), stderr.join("\n").as_bytes(), &Cancel::default());
            assert_eq!(output.unwrap().complaint(), stderr[wanted]);
        }
    }
}
