//! Asks a model whether two reports show one defect. The `same` command and TriageActor share it.

use abaci_events::{DecidedBy, Judgement, Likeness};
use abaci_report::Report;
use abaci_tree::{Result, Source, process::Cancel};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Journal, Model, Prompt};

/// In lines. Together they keep a question near 6,000 tokens.
const LONGEST_REPORT: usize = 90;
const LONGEST_FUNCTION: usize = 80;
const LONGEST_CODE: usize = 320;
const LONGEST_REASON: usize = 400;

/// The reason comes first, so that the verdict follows from it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SameDefect {
    #[schemars(length(max = 400))]
    reason: String,
    verdict: Answer,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Answer {
    Same,
    Different,
    Unsure,
}

/// What the rules could not settle.
pub struct Doubt<'a> {
    pub reports: [&'a Report; 2],
    pub reason: &'a str,
}

impl Doubt<'_> {
    /// The functions that decide the matter, the faulting ones first.
    fn functions(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for depth in 0..2 {
            for stack in self.reports.iter().flat_map(|it| [&it.frames, &it.freed, &it.allocated]) {
                names.extend(stack.get(depth).filter(|it| !names.contains(it)).cloned());
            }
        }
        names
    }

    /// Blocks, as a question to a model does. The inner error says why there is no judgement.
    pub fn ask(
        &self,
        model: &Model,
        source: Option<&Source<'_>>,
        journal: &mut dyn Journal,
        cancel: &Cancel,
    ) -> Result<std::result::Result<Judgement, String>> {
        let (names, [first, second]) = (self.functions(), self.reports.map(brief));
        let definitions = source.map(|it| it.definitions(&names)).transpose()?.unwrap_or_default();
        let code = definitions.iter().flatten().flat_map(|it| {
            let heading = format!("/* {}:{} */", it.file, it.lines.start());
            [heading].into_iter().chain(it.text.lines().take(LONGEST_FUNCTION).map(Into::into))
        });
        let code = Vec::from_iter(code.take(LONGEST_CODE)).join("\n");
        let material = format!(
            "Doubt: {}\n\nFirst report:\n{first}\n\nSecond report:\n{second}\n\nSource:\n{code}",
            self.reason
        );
        let prompt = Prompt {
            instructions: include_str!("../prompts/same.txt"),
            material,
            most_tokens: 600,
        };
        Ok(model.ask::<SameDefect>(&prompt, journal, cancel)?.and_then(|answer| {
            if !names.iter().any(|name| answer.reason.contains(name)) {
                return Err("its reason names no function of the reports".into());
            }
            let verdict = match answer.verdict {
                Answer::Same => Likeness::Same,
                Answer::Different => Likeness::Different,
                Answer::Unsure => Likeness::Unsure,
            };
            Ok(Judgement {
                verdict,
                reason: one_line(&answer.reason),
                decided_by: DecidedBy::Model,
            })
        }))
    }
}

/// A model's reason, made fit to show.
pub(crate) fn one_line(reason: &str) -> String {
    reason.replace(char::is_control, " ").chars().take(LONGEST_REASON).collect()
}

/// Without registers, dumps of memory and the unwinder's guesses.
pub(crate) fn brief(report: &Report) -> String {
    let is_dump = |line: &str| {
        let digits = line.chars().filter(char::is_ascii_hexdigit).count();
        line.starts_with(['?', '^'])
            || line.is_empty()
            || !line.contains("+0x") && 5 * digits > 3 * line.len()
    };
    let lines = report.text.lines().filter(|line| !is_dump(line)).take(LONGEST_REPORT);
    Vec::from_iter(lines.map(|line| line.chars().take(200).collect::<String>())).join("\n")
}
