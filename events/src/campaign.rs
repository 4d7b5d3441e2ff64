//! How a target is fuzzed: the engine, the guests, the coverage, and the requests made to a model.

use abaci_messages::{Text, message};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Arch, Artifact, Compiler, Conversation, Detector, PinnedRevision, RepairInputs, Round,
    RoundSchedule, SeriesRequest, TaskId, is_default,
};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    #[default]
    Builtin,
    Syzkaller,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EngineChoice {
    /// Use the built-in engine. Use syzkaller beside it in a long run or with a corpus of
    /// syzkaller's, and in its place if the built-in engine does not reach the target.
    #[default]
    Auto,
    Builtin,
    Syzkaller,
    Both,
}

/// The flags of a request, other than those that select the tree. A flag overrides what the
/// request's sentence says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    pub arch: Option<Arch>,
    pub compiler: Option<Compiler>,
    #[serde(skip_serializing_if = "is_default")]
    pub detector: Option<Detector>,
    pub engine: Option<EngineChoice>,
    pub fault_injection: bool,
    /// Never corrupt the images of file systems.
    #[serde(skip_serializing_if = "is_default")]
    pub valid_images: bool,
    /// The paths or names of the code to test.
    pub targets: Vec<String>,
    /// A JSON list of [`SyzlangFile`], which the built-in engine uses in place of the descriptions
    /// derived from the source.
    pub syzlang: Option<Artifact>,
    /// The `corpus.db` of a syzkaller workdir.
    pub syzkaller_corpus: Option<Artifact>,
    pub guests: GuestOptions,
    /// Start with no corpus from earlier tasks.
    pub fresh: bool,
    /// Group the crashes, and reproduce none.
    pub no_analysis: bool,
    #[serde(rename = "errand", skip_serializing_if = "is_default")]
    pub repair_inputs: Option<Box<RepairInputs>>,
    /// Once the plan is made, wait for a person to confirm it.
    #[serde(skip_serializing_if = "is_default")]
    pub confirm: bool,
    /// Accept further submitted crashes until the task is closed.
    #[serde(rename = "collects", skip_serializing_if = "is_default")]
    pub collects_crashes: bool,
    /// The repository that a server found for the name in the request. Submitted crashes are filed
    /// under it, and the verdict on a series goes to its forge, even if the plan fails.
    #[serde(skip_serializing_if = "is_default")]
    pub resolved_repo: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub conversation: Option<Conversation>,
    /// Fuzz in rounds, each on the branch's newest commit, for the requested duration or
    /// indefinitely.
    #[serde(skip_serializing_if = "is_default")]
    pub following: Option<RoundSchedule>,
    #[serde(skip_serializing_if = "is_default")]
    pub round: Option<Box<Round>>,
    #[serde(skip_serializing_if = "is_default")]
    pub series: Option<SeriesRequest>,
    /// The task whose question this request answers.
    #[serde(skip_serializing_if = "is_default")]
    pub answers: Option<TaskId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SyzlangFile {
    pub name: String,
    pub text: String,
    /// Whether all calls in this file are enabled. From other files, only the target's calls are
    /// used.
    pub is_named: bool,
}

/// The requested number and size of guests. A value that is not given is chosen to suit the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GuestOptions {
    pub count: Option<u32>,
    pub cpus: Option<u32>,
    pub memory_mb: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Guests {
    pub count: u32,
    pub cpus: u32,
    pub memory_mb: u32,
    /// How many extra guests the built-in engine runs. Each has one CPU and `memory_mb / cpus` of
    /// memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub small: u32,
}

/// The part of a plan that is about fuzzing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Campaign {
    pub engine: EngineChoice,
    /// The system calls that the target defines.
    pub syscalls: Vec<String>,
    /// If set, the target is the code that changed after this revision.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<PinnedRevision>,
    /// The parts of the plan that the request did not specify, and that have default values.
    pub defaulted: Vec<PlanPart>,
    /// The words of the request's sentence that matched nothing.
    pub ignored: Vec<String>,
    /// Who or what identified the target.
    pub decided_by: DecidedBy,
    /// Whether a model is asked to improve the syzlang descriptions.
    pub refines: bool,
    /// The parts of the target that, judging by their source, the built-in engine can hardly reach.
    #[serde(skip_serializing_if = "is_default")]
    pub obstacles: Vec<Obstacle>,
}

/// Why fuzzing cannot reach some of a target's code, and what would make it reachable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    pub cause: Text,
    pub cure: Text,
}

impl Obstacle {
    pub fn text(&self) -> Text {
        Text::clauses([self.cause.clone(), self.cure.clone()])
    }
}

display_as_text!(Obstacle);

/// How much of a target the programs of one engine have run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetCoverage {
    /// How many of the target's basic blocks have run. `blocks` is their total number.
    pub covered: u32,
    pub blocks: u32,
    /// The files with the most uncovered blocks, in descending order.
    pub unreached: Vec<UnreachedFile>,
    /// One entry for each directory in which almost nothing has run.
    pub obstacles: Vec<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnreachedFile {
    pub file: String,
    /// How many of the file's basic blocks have not run.
    pub blocks: u32,
}

impl TargetCoverage {
    /// The percentage of blocks that have run, rounded down.
    pub fn percent(&self) -> u64 {
        100 * u64::from(self.covered) / u64::from(self.blocks.max(1))
    }

    /// Lists the files with their counts of uncovered blocks, such as `a/b.c (700), a/c.c (300)`.
    pub fn unreached_list(&self) -> String {
        let files = self.unreached.iter().map(|it| format!("{} ({})", it.file, it.blocks));
        Vec::from_iter(files).join(", ")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanPart {
    Repo,
    Branch,
    Arch,
    Compiler,
    Duration,
    Engine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DecidedBy {
    #[default]
    Rules,
    Model,
    Experiment,
    Person,
}

/// A question about the target, which the user must answer before a plan can be made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub text: Text,
    /// The possible targets, most likely first.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub paths: Vec<String>,
    /// The tree's own name for these paths, such as a title in MAINTAINERS.
    pub about: Option<String>,
}

impl Candidate {
    pub fn text(&self) -> Text {
        let paths = match self.paths.as_slice() {
            [] => Text::default(),
            [only] => Text::verbatim(only),
            [first, others @ ..] => message!(and_more, names = first, count = others.len()),
        };
        match &self.about {
            Some(about) => message!(event_candidate_with_title, paths, title = about),
            None => paths,
        }
    }
}

display_as_text!(Candidate);

impl Question {
    /// Tells the user how to answer the question.
    pub fn cure(&self) -> Text {
        match self.candidates.is_empty() {
            true => message!(event_question_name_target),
            false => message!(event_question_choose_target, candidates = self.candidate_lines()),
        }
    }

    /// Lists the candidates, each on a new, indented line.
    pub fn candidate_lines(&self) -> Text {
        message!(event_indented_lines, lines = self.candidates)
    }
}

/// A Kconfig option that was requested but is missing from the kernel's final configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DroppedOption {
    /// The option's name, or a label for a group of options.
    pub option: Text,
    pub reason: Text,
}

/// Syzlang descriptions, ready to be copied into `sys/linux` of a syzkaller checkout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SyzkallerExport {
    /// The name of the descriptions file. The constants file has this name with `.const` appended.
    pub file_name: String,
    pub descriptions: Artifact,
    pub constants: Artifact,
}

/// One request to a model, and its result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ModelExchange {
    /// The name of the schema that the answer was to follow.
    pub purpose: String,
    pub model: String,
    /// The HTTP request body. Only the two bodies are stored, never headers or the URL.
    pub request: Artifact,
    pub response: Option<Artifact>,
    pub tokens: u64,
    /// Why the model's answer could not be used.
    pub problem: Option<Text>,
}
