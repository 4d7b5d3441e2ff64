//! Code that is read as a whole. Each network subsystem is a part of its own, because they use the
//! same names for different things. All other code of a target is one part.

use std::{collections::BTreeMap, fs, path::Path};

use abaci_process::{Cancel, Result};
use abaci_subsystem::is_network;

use super::{
    c_files, companions,
    compiler::Compiler,
    ethtool, files,
    headers::Headers,
    ioctl, mounts, netlink, rings, sockets,
    source::{Source, Unit},
    syscalls, traffic,
    types::{Writer, Written},
    write,
};

/// An answer may raise a question: a command has a type, whose fields have constants.
const MOST_ROUNDS_OF_QUESTIONS: usize = 6;

pub(super) struct Part {
    paths: Vec<String>,
    /// Those that are compiled, in the order of the compiler's units.
    files: Vec<String>,
    pub(super) compiler: Compiler,
}

impl Part {
    /// Those that have compiled code.
    pub(super) fn all(
        source: &Path,
        objects: &Path,
        paths: &[String],
        cancel: &Cancel,
    ) -> Vec<Self> {
        let mut grouped: BTreeMap<Option<&str>, Vec<String>> = BTreeMap::new();
        for path in paths {
            let file = path.rsplit_once('/').filter(|_| path.ends_with(".c"));
            let subsystem = is_network(path).then(|| file.map_or(&**path, |it| it.0));
            grouped.entry(subsystem).or_default().push(path.clone());
        }
        let part = |paths: Vec<String>| {
            let (mut compiler, mut files) =
                (Compiler::new(objects, cancel), c_files(source, &paths));
            files.retain(|it| source.join(it).is_file() && compiler.add_unit(source, it.as_ref()));
            (!files.is_empty()).then_some(Self { paths, files, compiler })
        };
        grouped.into_values().filter_map(part).collect()
    }

    fn is_network(&self) -> bool {
        is_network(&self.paths[0])
    }

    /// Reads the code, and asks the compiler until nothing is left to ask.
    pub(super) fn study(
        mut self,
        source: &Path,
        cancel: &Cancel,
        tell: &(dyn Fn(&str) + Sync),
    ) -> Result<(Self, Source)> {
        let more = if self.paths.len() > 1 { " and the rest of its module" } else { "" };
        let name = format!("{}{more}", self.paths[0]);
        tell(&format!("Reading the {} C files of {name}", self.files.len()));
        let (mut units, mut headers) = (Vec::new(), Headers::default());
        for file in self.files.iter().map(|file| source.join(file)) {
            cancel.check()?;
            let text = fs::read(&file).map_err(abaci_process::Error::file(&file))?;
            let text = String::from_utf8_lossy(&text).replace("\r\n", "\n");
            units.push(Unit::parse(&text, units.len()));
            headers.add_unit(&file, &text);
        }
        if self.is_network() {
            self.compiler.share(headers);
        }
        let code = Source::new(units);
        for round in 1..=MOST_ROUNDS_OF_QUESTIONS {
            self.derive(&code, &mut Written::default());
            if !self.compiler.answer()? {
                break;
            }
            tell(&format!("The compiler has answered round {round} of the questions about {name}"));
        }
        Ok((self, code))
    }

    /// Leaves out whatever the compiler has not yet answered, and notes the question.
    pub(super) fn derive(&mut self, source: &Source, written: &mut Written) {
        let is_network = self.is_network();
        let mut writer = Writer::new(source, &mut self.compiler, written);
        writer.is_network = is_network;
        let files = files::find(source, writer.compiler);
        for file in &files {
            file.describe(&mut writer);
            write::describe(file, &mut writer);
        }
        ioctl::describe(&files, &mut writer);
        syscalls::describe(&files, &mut writer);
        rings::describe(&files, &mut writer);
        sockets::describe(&mut writer);
        netlink::describe(&mut writer);
        ethtool::describe(&mut writer);
        mounts::describe(&mut writer);
        traffic::proc_files(&mut writer);
        // Packets are a way in to a whole subsystem. Single files are better served by its calls.
        if is_network && (writer.has_calls() || !self.paths[0].ends_with(".c")) {
            traffic::describe(&mut writer);
        }
        if writer.has_calls() {
            companions::describe(&mut writer);
        }
    }
}
