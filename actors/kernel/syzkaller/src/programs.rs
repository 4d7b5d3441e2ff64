//! syz programs: finding them in a log, and running them in ABACI's own guests.

use abaci_messages::{Text, message};
use std::{fs, process::Command, sync::LazyLock};

use abaci_process::{Arch, Cancel, Error, Result, run};
use abaci_vm::image::File;
use regex::Regex;

use crate::Installation;
pub use crate::options::ExecOptions;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this file are valid")
}

static CALL: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:r\d+ = )?[a-z_][\w$]*\(.*\)$"));
static HEADING: LazyLock<Regex> =
    LazyLock::new(|| regex(r"executing program \d+(?: \(id=(\d+)\))?"));
/// Matches the task name in a report, which ends in the id of the program that the task runs.
static TASK: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:Comm:|task) syz\.\d+\.(\d+)"));

/// The calls of one program.
pub fn calls(program: &str) -> Vec<String> {
    program.lines().map(str::trim).filter(|line| CALL.is_match(line)).map(str::to_owned).collect()
}

/// Whether a reproducer is a syz program, and not C.
pub fn is_program(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.all(|line| CALL.is_match(line) || line.starts_with('#') && !line.starts_with("#include"))
        && !calls(text).is_empty()
}

/// The programs in a syz-manager log, oldest first. The program that the crash report names is
/// moved to the end.
pub fn in_log(log: &str) -> Vec<Vec<String>> {
    let mut programs: Vec<(Option<&str>, Vec<String>)> = Vec::new();
    for line in log.lines().map(str::trim) {
        if let Some(heading) = HEADING.captures(line) {
            programs.push((heading.get(1).map(|id| id.as_str()), Vec::new()));
        } else if let Some((_, calls)) = programs.last_mut().filter(|_| CALL.is_match(line)) {
            calls.push(line.into());
        }
    }
    let report = log.lines().skip_while(|line| !abaci_report::starts_report(line));
    let culprit =
        report.filter_map(|line| TASK.captures(line)?.get(1)).map(|id| id.as_str()).next();
    programs.sort_by_key(|(id, _)| id.is_some() && *id == culprit);
    programs.into_iter().map(|(_, calls)| calls).filter(|calls| !calls.is_empty()).collect()
}

impl Installation {
    /// Converts a syz program to C with `syz-prog2c`. The inner error says why that failed.
    pub fn to_c(
        &self,
        program: &str,
        options: &ExecOptions,
        arch: Arch,
        cancel: &Cancel,
    ) -> Result<std::result::Result<Vec<u8>, Text>> {
        let tool = self.root().join("bin/syz-prog2c");
        if !tool.exists() {
            return Ok(Err(message!(syzkaller_tool_not_built, path = tool)));
        }
        let file = tempfile::NamedTempFile::new().map_err(Error::file(&std::env::temp_dir()))?;
        fs::write(&file, program).map_err(Error::file(file.path()))?;
        let mut command = Command::new(tool);
        command
            .args(["-os=linux", "-segv", &format!("-arch={}", arch.debian_name())])
            .args(options.flags());
        if let Some(sandbox) = options.sandbox {
            command.args(["-tmpdir", &format!("-sandbox={sandbox}")]);
        }
        let output = run(command.arg("-prog").arg(file.path()), b"", cancel)?;
        Ok(if output.status.success() { Ok(output.stdout) } else { Err(output.failure_reason()) })
    }

    /// Returns the guest files that run a program under `syz-execprog`, and the C source of a
    /// launcher for it. This is for a program that crashes only under syzkaller's own executor.
    pub fn execprog_launcher(&self, program: &str, arch: Arch) -> Result<(Vec<File>, String)> {
        let mut files = vec![("program.syz".to_owned(), program.into())];
        for name in ["syz-execprog", "syz-executor"] {
            files.push((name.into(), self.guest_program(name, arch)?));
        }
        let options = ExecOptions::of(program);
        let sandbox = options.sandbox.unwrap_or("none");
        let flags = options.flags().join("\", \"");
        let launcher = format!(
            "#include <unistd.h>\nint main(void)\n{{\n\treturn execl(\"/syz-execprog\", \"syz-execprog\", \
             \"-executor=/syz-executor\", \"-sandbox={sandbox}\", \"{flags}\", \"/program.syz\", NULL);\n}}\n"
        );
        Ok((files, launcher))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_that_the_report_names_comes_last() {
        let log = "2s ago: executing program 0 (id=7):\r\nr0 = openat$a(0x0)\r\nclose(r0) (async)\r\n\r\n\
                   1s ago: executing program 1 (id=8):\nsync()\n\n[ 1.000001] syz.1.8 said a(b)\n\
                   kernel BUG at a.c:1!\nCPU: 0 Comm: syz.0.7 Not tainted\n";
        assert_eq!(in_log(log), [vec!["sync()"], vec!["r0 = openat$a(0x0)", "close(r0) (async)"]]);
    }

    #[test]
    fn c_is_not_a_syz_program() {
        let written = ExecOptions::once(true).format_program(&["sync()".into()]);
        assert!(
            is_program(&written) && !is_program("#include <a.h>\nmain()\n{\n}") && !is_program("")
        );
    }
}
