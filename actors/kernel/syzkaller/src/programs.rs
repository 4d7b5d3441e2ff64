//! syz programs: finding them in a log, and running them in ABACI's own guests.

use abaci_messages::{Text, message};
use std::{fs, process::Command, sync::LazyLock};

use abaci_process::{Arch, Cancel, Error, Result, run};
use abaci_vm::image::File;
use regex::Regex;

use crate::Installation;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this file are valid")
}

static CALL: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:r\d+ = )?[a-z_][\w$]*\(.*\)$"));
static HEADING: LazyLock<Regex> =
    LazyLock::new(|| regex(r"executing program \d+(?: \(id=(\d+)\))?"));
/// Matches the task name in a report, which ends in the id of the program that the task runs.
static TASK: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:Comm:|task) syz\.\d+\.(\d+)"));
static OPTION: LazyLock<Regex> = LazyLock::new(|| regex(r#"(\w+)"?:\s*"?(\w+)"#));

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

/// The options with which syzkaller runs a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecOptions {
    pub threaded: bool,
    /// How many times the program runs. Zero means for ever.
    pub times: u32,
    pub procs: u32,
    pub sandbox: String,
}

impl ExecOptions {
    pub fn once(threaded: bool) -> Self {
        Self { threaded, times: 1, procs: 1, sandbox: String::new() }
    }

    /// Parses the options comment that syz-manager and syzbot put before a reproducer.
    pub fn of(program: &str) -> Self {
        let Some(line) =
            program.lines().find(|line| line.trim_start_matches(['#', ' ']).starts_with('{'))
        else {
            return Self::once(true);
        };
        let option = |wanted: &str| {
            let mut options = OPTION.captures_iter(line);
            options.find(|it| it[1].eq_ignore_ascii_case(wanted)).map(|it| it[2].to_owned())
        };
        let is_on = |name| option(name).is_some_and(|value| value == "true");
        let sandboxes = ["none", "setuid", "namespace"];
        Self {
            threaded: is_on("threaded"),
            times: u32::from(!is_on("repeat")),
            procs: option("procs").and_then(|it| it.parse().ok()).unwrap_or(1).clamp(1, 8),
            sandbox: option("sandbox").filter(|it| sandboxes.contains(&&**it)).unwrap_or_default(),
        }
    }

    /// The text of a program, with these options in a comment on its first line.
    pub fn format_program(&self, calls: &[String]) -> String {
        let Self { threaded, times, procs, sandbox } = self;
        let options = format!(
            r#""threaded":{threaded},"repeat":{},"procs":{procs},"sandbox":"{sandbox}""#,
            *times != 1
        );
        format!("#{{{options}}}\n{}\n", calls.join("\n"))
    }

    fn flags(&self) -> [String; 3] {
        let procs = if self.times == 1 { 1 } else { self.procs };
        [
            format!("-threaded={}", self.threaded),
            format!("-repeat={}", self.times),
            format!("-procs={procs}"),
        ]
    }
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
        if !options.sandbox.is_empty() {
            command.args(["-tmpdir", &format!("-sandbox={}", options.sandbox)]);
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
        let sandbox = if options.sandbox.is_empty() { "none" } else { &options.sandbox };
        let flags = options.flags().join("\", \"");
        let launcher = format!(
            "#include <unistd.h>\nint main(void)\n{{\n\treturn execl(\"/syz-execprog\", \"syz-execprog\", \
             \"-executor=/syz-executor\", \"-enable=\", \"-sandbox={sandbox}\", \"{flags}\", \"/program.syz\", NULL);\n}}\n"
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
    fn options_are_parsed_in_both_formats_and_c_is_not_a_syz_program() {
        let options = ExecOptions { threaded: true, times: 0, procs: 4, sandbox: "none".into() };
        let written = options.format_program(&["sync()".into()]);
        assert_eq!(ExecOptions::of(&format!("# a link\n{written}")), options);
        assert_eq!(
            ExecOptions::of("# {Threaded:true Repeat:true RepeatTimes:0 Procs:4 Sandbox:none}"),
            options
        );
        assert_eq!(ExecOptions::of("#{\"sandbox\":\"x; rm\"}"), ExecOptions::once(false));
        assert!(
            is_program(&written) && !is_program("#include <a.h>\nmain()\n{\n}") && !is_program("")
        );
    }
}
