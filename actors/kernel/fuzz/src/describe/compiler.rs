//! Asks the compiler what an expression means at the end of one of the target's files.
//!
//! Questions are gathered and answered together, since each run reads all the kernel's headers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
    rc::Rc,
};

use abaci_tree::{
    Error, Result,
    process::{Cancel, Output, run},
};
use object::{Object, ObjectSection, ObjectSymbol};
use rayon::prelude::*;

use super::{dwarf, dwarf::CType, regex, source::UnitId};

const QUESTIONS_FILE: &str = "abaci-questions";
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
    Type(Rc<CType>),
}

struct Unit {
    file: PathBuf,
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
    /// Why the compiler last refused a whole file.
    pub(super) refusal: Option<String>,
    /// Read after each file, before the questions.
    pub(super) preamble: String,
}

impl Compiler {
    pub(super) fn new(objects: &Path, cancel: &Cancel) -> Self {
        let (units, refusal, preamble) = Default::default();
        Self { objects: objects.into(), cancel: cancel.clone(), units, refusal, preamble }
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
        let (file, asked, answers) = (source.join(file), BTreeSet::new(), BTreeMap::new());
        self.units.push(Unit { file, command, macros: None, wants_macros: false, asked, answers });
        true
    }

    pub(super) fn number(&mut self, unit: UnitId, expression: &str) -> Option<u64> {
        let Answer::Bytes(bytes) = self.ask(unit, Question::Number(one_line(expression)))? else {
            return None;
        };
        Some(u64::from_le_bytes(bytes[..].try_into().ok()?))
    }

    pub(super) fn text(&mut self, unit: UnitId, expression: &str) -> Option<String> {
        let Answer::Bytes(bytes) = self.ask(unit, Question::Text(one_line(expression)))? else {
            return None;
        };
        Some(String::from_utf8_lossy(bytes).trim_end_matches('\0').into())
    }

    pub(super) fn ty(&mut self, unit: UnitId, name: &str) -> Option<Rc<CType>> {
        let Answer::Type(ty) = self.ask(unit, Question::Type(one_line(name)))? else { return None };
        Some(ty.clone())
    }

    /// What a macro without parameters stands for.
    pub(super) fn expansion(&mut self, unit: UnitId, name: &str) -> Option<&str> {
        self.units[unit].wants_macros = true;
        self.units[unit].macros.as_ref()?.get(name).map(String::as_str)
    }

    fn ask(&mut self, unit: UnitId, question: Question) -> Option<&Answer> {
        let unit = &mut self.units[unit];
        if !unit.answers.contains_key(&question) {
            unit.asked.insert(question);
            return None;
        }
        unit.answers[&question].as_ref()
    }

    /// Each file is compiled by itself, so all the cores work.
    pub(super) fn answer(&mut self) -> Result<()> {
        let is_due =
            |it: &&mut Unit| !it.asked.is_empty() || it.wants_macros && it.macros.is_none();
        let mut due: Vec<&mut Unit> = self.units.iter_mut().filter(is_due).collect();
        let sittings = due.iter_mut().map(|unit| Sitting {
            directory: &self.objects,
            preamble: &self.preamble,
            cancel: &self.cancel,
            command: unit.command.clone(),
            file: unit.file.clone(),
            wants_macros: unit.wants_macros && unit.macros.is_none(),
            questions: Vec::from_iter(std::mem::take(&mut unit.asked)),
        });
        let sittings: Vec<Sitting<'_>> = sittings.collect();
        let heard: Vec<Heard> = sittings.par_iter().map(Sitting::hold).collect::<Result<_>>()?;
        for ((unit, sitting), heard) in due.into_iter().zip(sittings).zip(heard) {
            unit.macros = unit.macros.take().or(heard.macros);
            let mut answers = heard.object.as_deref().map(answers).unwrap_or_default();
            for (at, question) in sitting.questions.into_iter().enumerate() {
                unit.answers.insert(question, answers.remove(&symbol(at)));
            }
            self.refusal = heard.object.err().or(self.refusal.take());
        }
        Ok(())
    }
}

/// What one file is asked in one round.
struct Sitting<'a> {
    directory: &'a Path,
    preamble: &'a str,
    cancel: &'a Cancel,
    command: Vec<String>,
    file: PathBuf,
    wants_macros: bool,
    questions: Vec<Question>,
}

struct Heard {
    macros: Option<BTreeMap<String, String>>,
    /// It has a symbol for each question that compiles. Otherwise, why the file was refused.
    object: std::result::Result<Vec<u8>, String>,
}

impl Sitting<'_> {
    fn hold(&self) -> Result<Heard> {
        let listed = self.wants_macros.then(|| self.compile("", &["-E", "-dM"])).transpose()?;
        let macros = listed.map(|listed| {
            let listed = listed.text();
            let defines =
                listed.lines().filter_map(|it| it.strip_prefix("#define ")?.split_once(' '));
            defines.map(|(name, value)| (name.into(), value.into())).collect()
        });
        let object = if self.questions.is_empty() { Ok(Vec::new()) } else { self.put()? };
        Ok(Heard { macros, object })
    }

    fn put(&self) -> Result<std::result::Result<Vec<u8>, String>> {
        let line = |(at, question): (usize, &Question)| match question {
            Question::Number(it) => format!("const unsigned long long {} = ({it});", symbol(at)),
            Question::Text(it) => format!("const char {}[] = {it};", symbol(at)),
            Question::Type(it) => format!("__typeof__({it}) *{};", symbol(at)),
        };
        let mut lines: Vec<String> = self.questions.iter().enumerate().map(line).collect();
        let directory = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let object = directory.path().join("answers.o");
        let error = regex(&format!(r"(?m)^{QUESTIONS_FILE}:(\d+):\d+: error"));
        // Each error must be reported, and on the question's own line.
        let is_clang = self.command.iter().take(2).any(|word| word.contains("clang"));
        let own = if is_clang { "-ferror-limit=0" } else { "-ftrack-macro-expansion=0" };
        let mut complaint = String::new();
        for _ in 0..TRIES {
            let options = ["-c", "-gdwarf-4", own, "-o", &object.to_string_lossy()];
            let output = self.compile(&lines.join("\n"), &options)?;
            if output.status.success() {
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

    fn compile(&self, questions: &str, options: &[&str]) -> Result<Output> {
        let mut command = Command::new(&self.command[0]);
        command
            .current_dir(self.directory)
            .args(&self.command[1..])
            .arg("-include")
            .arg(&self.file);
        command.args(options).args(["-w", "-xc", "-"]);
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
    data.chain(types.into_iter().map(|(name, ty)| (name, Answer::Type(Rc::new(ty))))).collect()
}
