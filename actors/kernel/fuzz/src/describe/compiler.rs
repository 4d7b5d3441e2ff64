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
}

impl Compiler {
    pub(super) fn new(objects: &Path, cancel: &Cancel) -> Self {
        Self { objects: objects.into(), cancel: cancel.clone(), units: Vec::new(), refusal: None }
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

    pub(super) fn answer(&mut self) -> Result<()> {
        for id in 0..self.units.len() {
            if self.units[id].wants_macros && self.units[id].macros.is_none() {
                let listed = self.compile(&self.units[id], "", &["-E", "-dM"])?.text();
                let defines =
                    listed.lines().filter_map(|it| it.strip_prefix("#define ")?.split_once(' '));
                self.units[id].macros = Some(defines.map(|(a, b)| (a.into(), b.into())).collect());
            }
            let questions = Vec::from_iter(std::mem::take(&mut self.units[id].asked));
            if !questions.is_empty() {
                let mut answers = self.put(id, &questions)?;
                for (at, question) in questions.into_iter().enumerate() {
                    self.units[id].answers.insert(question, answers.remove(&symbol(at)));
                }
            }
        }
        Ok(())
    }

    /// Gives the answers by their symbols. A question that does not compile has none.
    fn put(&mut self, unit: UnitId, questions: &[Question]) -> Result<BTreeMap<String, Answer>> {
        let line = |(at, question): (usize, &Question)| match question {
            Question::Number(it) => format!("const unsigned long long {} = ({it});", symbol(at)),
            Question::Text(it) => format!("const char {}[] = {it};", symbol(at)),
            Question::Type(it) => format!("__typeof__({it}) *{};", symbol(at)),
        };
        let mut lines: Vec<String> = questions.iter().enumerate().map(line).collect();
        let directory = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
        let object = directory.path().join("answers.o");
        let error = regex(&format!(r"(?m)^{QUESTIONS_FILE}:(\d+):\d+: error"));
        for _ in 0..TRIES {
            let options =
                ["-c", "-gdwarf-4", "-ftrack-macro-expansion=0", "-o", &object.to_string_lossy()];
            let output = self.compile(&self.units[unit], &lines.join("\n"), &options)?;
            if output.status.success() {
                return Ok(answers(&fs::read(&object).map_err(Error::file(&object))?));
            }
            let numbers = error.captures_iter(&output.stderr).filter_map(|it| it[1].parse().ok());
            let faulty: BTreeSet<usize> = numbers.collect();
            if faulty.is_empty() {
                self.refusal = Some(output.complaint().into());
                break;
            }
            (1..)
                .zip(&mut lines)
                .filter(|(at, _)| faulty.contains(at))
                .for_each(|(_, it)| it.clear());
        }
        Ok(BTreeMap::new())
    }

    fn compile(&self, unit: &Unit, questions: &str, options: &[&str]) -> Result<Output> {
        let mut command = Command::new(&unit.command[0]);
        command.current_dir(&self.objects).args(&unit.command[1..]).arg("-include").arg(&unit.file);
        command.args(options).args(["-w", "-xc", "-"]);
        let text = format!("#include <asm/unistd.h>\n#line 1 \"{QUESTIONS_FILE}\"\n{questions}\n");
        run(&mut command, text.as_bytes(), &self.cancel)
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
