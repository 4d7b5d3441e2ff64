//! Asks a model whether two reports show one defect. The `same` command and TriageActor share it.

use abaci_clients::{Journal, Model, Prompt};
use abaci_csource::Source;
use abaci_events::{DecidedBy, Judgement, Likeness};
use abaci_process::Cancel;
use abaci_report::Report;
use abaci_runtime::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::common::model_text::{brief, one_line};

const LONGEST_FUNCTION: usize = 80;
const LONGEST_CODE: usize = 320;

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
        let prompt = Prompt { instructions: include_str!("judge.txt"), material, most_tokens: 600 };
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
