//! Asks the compiler what an expression means at the end of one of the target's files.
//!
//! Questions are gathered and answered together, since each run reads all the kernel's headers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use abaci_process::{Cancel, Error, Output, Result, run};
use object::{Object, ObjectSection, ObjectSymbol};
use rayon::prelude::*;

use super::{
    dwarf::{self, CType},
    headers::Headers,
    regex,
    source::UnitId,
};

const QUESTIONS_FILE: &str = "abaci-questions";
/// The compiler lists the files that it read there, as a rule for make.
const INPUTS_FILE: &str = "inputs.d";
/// Each try drops the questions that the last one's errors were on.
const TRIES: usize = 4;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Question {
    Number(String),
    Text(String),
    Type(String),
}

enum Answer {
    Bytes(Vec<u8>),
    Type(Arc<CType>),
}

#[derive(Default)]
struct Unit {
    /// The unit that stands for the headers of all the others has none.
    file: Option<PathBuf>,
    command: Vec<String>,
    macros: Option<BTreeMap<String, String>>,
    wants_macros: bool,
    asked: BTreeSet<Question>,
    answers: BTreeMap<Question, Option<Answer>>,
}

pub(super) struct Compiler {
    objects: PathBuf,
    cancel: Cancel,
    units: Vec<Unit>,
    /// With these, the last unit is asked whatever does not depend on one file.
    headers: Option<Headers>,
    /// Every file that the compiler has read.
    pub(super) inputs: BTreeSet<PathBuf>,
    /// Why the compiler last refused a whole file.
    pub(super) refusal: Option<String>,
    /// Read after each file, before the questions.
    pub(super) preamble: String,
}

impl Compiler {
    pub(super) fn new(objects: &Path, cancel: &Cancel) -> Self {
        let (units, headers, inputs, refusal, preamble) = Default::default();
        let (objects, cancel) = (objects.into(), cancel.clone());
        Self { objects, cancel, units, headers, inputs, refusal, preamble }
    }

    /// One run then answers for all the units, since most questions are about their headers.
    pub(super) fn share(&mut self, headers: Headers) {
        self.units.push(Unit { command: self.units[0].command.clone(), ..Unit::default() });
        self.headers = Some(headers);
    }

    /// What the answers depend on, beside the files that are read.
    pub(super) fn commands(&self) -> impl Iterator<Item = (Option<&Path>, &[String])> {
        self.units.iter().map(|unit| (unit.file.as_deref(), &unit.command[..]))
    }

    /// Takes `file` as the next unit, if kbuild has saved the command that compiled it.
    pub(super) fn add_unit(&mut self, source: &Path, file: &Path) -> bool {
        let saved = format!(".{}.o.cmd", file.file_stem().unwrap_or_default().display());
        let saved = fs::read_to_string(self.objects.join(file).with_file_name(saved));
        let saved = saved.unwrap_or_default();
        let line = saved.lines().next().and_then(|line| line.split_once(" := "));
        let Some((command, _)) = line.and_then(|(_, command)| command.split_once(" -c -o ")) else {
            return false;
        };
        let Some(mut command) = shlex::split(command).filter(|it| !it.is_empty()) else {
            return false;
        };
        let unwanted =
            ["-Wp,", "-Werror", "-g", "-femit-struct-debug", "-fsanitize", "-fasan", "-flto"];
        command.retain(|word| !unwanted.iter().any(|it| word.starts_with(it)));
        // clang passes options for the sanitizers' passes in pairs.
        while let Some(at) = command.iter().position(|word| word == "-mllvm") {
            command.drain(at..command.len().min(at + 2));
        }
        self.inputs.insert(source.join(file));
        self.units.push(Unit { file: Some(source.join(file)), command, ..Unit::default() });
        true
    }

    pub(super) fn number(&mut self, unit: UnitId, expression: &str) -> Option<u64> {
        let Answer::Bytes(bytes) = self.ask(unit, Question::Number, expression)? else {
            return None;
        };
        Some(u64::from_le_bytes(bytes[..].try_into().ok()?))
    }

    pub(super) fn text(&mut self, unit: UnitId, expression: &str) -> Option<String> {
        let Answer::Bytes(bytes) = self.ask(unit, Question::Text, expression)? else {
            return None;
        };
        Some(String::from_utf8_lossy(bytes).trim_end_matches('\0').into())
    }

    pub(super) fn ty(&mut self, unit: UnitId, name: &str) -> Option<Arc<CType>> {
        let Answer::Type(ty) = self.ask(unit, Question::Type, name)? else { return None };
        Some(ty.clone())
    }

    /// What a macro without parameters stands for.
    pub(super) fn expansion(&mut self, unit: UnitId, name: &str) -> Option<&str> {
        self.units[unit].wants_macros = true;
        self.units[unit].macros.as_ref()?.get(name).map(String::as_str)
    }

    fn ask(&mut self, unit: UnitId, kind: fn(String) -> Question, text: &str) -> Option<&Answer> {
        let (unit, question) = match self.headers.as_ref().and_then(|it| it.translate(unit, text)) {
            Some(shared) => (self.units.last_mut()?, kind(one_line(&shared))),
            None => (&mut self.units[unit], kind(one_line(text))),
        };
        if !unit.answers.contains_key(&question) {
            unit.asked.insert(question);
            return None;
        }
        unit.answers[&question].as_ref()
    }

    /// Says whether anything had been asked. Each file is compiled by itself, so all the cores work.
    pub(super) fn answer(&mut self) -> Result<bool> {
        let is_due =
            |it: &&mut Unit| !it.asked.is_empty() || it.wants_macros && it.macros.is_none();
        let mut due: Vec<&mut Unit> = self.units.iter_mut().filter(is_due).collect();
        let sittings = due.iter_mut().map(|unit| Sitting {
            directory: &self.objects,
            preamble: match (&unit.file, &self.headers) {
                (None, Some(headers)) => &headers.includes,
                _ => &self.preamble,
            },
            cancel: &self.cancel,
            command: unit.command.clone(),
            file: unit.file.clone(),
            wants_macros: unit.wants_macros && unit.macros.is_none(),
            questions: Vec::from_iter(std::mem::take(&mut unit.asked)),
        });
        let sittings: Vec<Sitting<'_>> = sittings.collect();
        let heard: Vec<Heard> = sittings.par_iter().map(Sitting::hold).collect::<Result<_>>()?;
        let (was_asked, mut clash) = (!heard.is_empty(), false);
        for ((unit, sitting), heard) in due.into_iter().zip(sittings).zip(heard) {
            self.inputs.extend(heard.inputs);
            unit.macros = unit.macros.take().or(heard.macros);
            let mut answers = heard.object.as_deref().map(answers).unwrap_or_default();
            for (at, question) in sitting.questions.into_iter().enumerate() {
                unit.answers.insert(question, answers.remove(&symbol(at)));
            }
            match unit.file {
                Some(_) => self.refusal = heard.object.err().or(self.refusal.take()),
                None => clash = heard.object.is_err(),
            }
        }
        // Headers that were never meant to meet may clash, and then each file answers for itself.
        self.headers.take_if(|_| clash);
        Ok(was_asked)
    }
}

/// What one file is asked in one round.
struct Sitting<'a> {
    directory: &'a Path,
    preamble: &'a str,
    cancel: &'a Cancel,
    command: Vec<String>,
    file: Option<PathBuf>,
    wants_macros: bool,
    questions: Vec<Question>,
}

struct Heard {
    inputs: Vec<PathBuf>,
    macros: Option<BTreeMap<String, String>>,
    /// It has a symbol for each question that compiles. Otherwise, why the file was refused.
    object: std::result::Result<Vec<u8>, String>,
}

impl Sitting<'_> {
    fn hold(&self) -> Result<Heard> {
        let directory = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let directory = directory.path();
        let listed = self.wants_macros.then(|| self.compile("", &["-E", "-dM"], directory));
        let listed = listed.transpose()?;
        let macros = listed.map(|listed| {
            let listed = listed.text();
            let defines =
                listed.lines().filter_map(|it| it.strip_prefix("#define ")?.split_once(' '));
            defines.map(|(name, value)| (name.into(), value.into())).collect()
        });
        let object = if self.questions.is_empty() { Ok(Vec::new()) } else { self.put(directory)? };
        let rule = fs::read_to_string(directory.join(INPUTS_FILE)).unwrap_or_default();
        let inputs =
            shlex::split(&rule.replace("\\\n", "")).unwrap_or_default().into_iter().skip(1);
        Ok(Heard { inputs: inputs.map(|it| self.directory.join(it)).collect(), macros, object })
    }

    fn put(&self, directory: &Path) -> Result<std::result::Result<Vec<u8>, String>> {
        let line = |(at, question): (usize, &Question)| match question {
            Question::Number(it) => format!("const unsigned long long {} = ({it});", symbol(at)),
            Question::Text(it) => format!("const char {}[] = {it};", symbol(at)),
            Question::Type(it) => format!("__typeof__({it}) *{};", symbol(at)),
        };
        let mut lines: Vec<String> = self.questions.iter().enumerate().map(line).collect();
        let object = directory.join("answers.o");
        let error = regex(&format!(r"(?m)^{QUESTIONS_FILE}:(\d+):\d+: error"));
        // Each error must be reported, and on the question's own line.
        let is_clang = self.command.iter().take(2).any(|word| word.contains("clang"));
        let own = if is_clang { "-ferror-limit=0" } else { "-ftrack-macro-expansion=0" };
        let mut complaint = String::new();
        for _ in 0..TRIES {
            let options = ["-c", "-gdwarf-4", own, "-o", &object.to_string_lossy()];
            let output = self.compile(&lines.join("\n"), &options, directory)?;
            if self.file.is_none() && output.stderr.contains(" redefined") {
                return Ok(Err(output.stderr));
            } else if output.status.success() {
                return fs::read(&object).map(Ok).map_err(Error::file(&object));
            }
            complaint = output.complaint().into();
            let numbers = error.captures_iter(&output.stderr).filter_map(|it| it[1].parse().ok());
            let faulty: BTreeSet<usize> = numbers.collect();
            if faulty.is_empty() {
                break;
            }
            (1..)
                .zip(&mut lines)
                .filter(|(at, _)| faulty.contains(at))
                .for_each(|(_, it)| it.clear());
        }
        Ok(Err(complaint))
    }

    fn compile(&self, questions: &str, options: &[&str], directory: &Path) -> Result<Output> {
        let mut command = Command::new(&self.command[0]);
        command.current_dir(self.directory).args(&self.command[1..]);
        if let Some(file) = &self.file {
            command.arg("-w").arg("-include").arg(file);
        }
        command.args(["-MD", "-MF"]).arg(directory.join(INPUTS_FILE));
        command.args(options).args(["-xc", "-"]);
        let preamble = self.preamble;
        let text = format!(
            "#include <asm/unistd.h>\n{preamble}#line 1 \"{QUESTIONS_FILE}\"\n{questions}\n"
        );
        run(&mut command, text.as_bytes(), self.cancel)
    }
}

fn symbol(question: usize) -> String {
    format!("{}{question}", dwarf::ANSWER_PREFIX)
}

fn one_line(expression: &str) -> String {
    expression.replace(['\n', '\r'], " ")
}

fn answers(object: &[u8]) -> BTreeMap<String, Answer> {
    let Ok(file) = object::File::parse(object) else { return BTreeMap::new() };
    let data = file.symbols().filter_map(|symbol| {
        let name = symbol.name().ok().filter(|name| name.starts_with(dwarf::ANSWER_PREFIX))?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let bytes = section.data_range(symbol.address(), symbol.size()).ok()??;
        Some((name.to_owned(), Answer::Bytes(bytes.to_vec())))
    });
    let types = dwarf::pointees(&file).unwrap_or_default();
    data.chain(types.into_iter().map(|(name, ty)| (name, Answer::Type(Arc::new(ty))))).collect()
}
