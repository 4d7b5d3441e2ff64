//! A mock model server that answers with patches written by the test.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use abaci_demo::suite::{EXERCISES, Exercise};
use serde_json::{Value, json};
use wiremock::{MockServer, Request, ResponseTemplate};

use crate::support::serve;

pub const TOKENS_PER_ANSWER: u64 = 1000;

pub fn exercise(defect: &str) -> &'static Exercise {
    EXERCISES.iter().find(|it| it.defect == defect).unwrap()
}

/// Returns the driver's source with each `(old, new)` edit applied. In an edit, `xx` stands for the
/// driver's name.
#[track_caller]
pub fn edited(exercise: &Exercise, edits: &[(&str, &str)]) -> String {
    let named = |text: &str| {
        text.replace("xx", exercise.driver).replace("XX", &exercise.driver.to_uppercase())
    };
    edits.iter().fold(exercise.source(), |source, (old, new)| {
        assert_eq!(source.matches(&named(old)).count(), 1, "{old}");
        source.replace(&named(old), &named(new))
    })
}

/// Builds a model answer that holds each function of `source` that differs from the original
/// driver.
pub fn patch_answer(exercise: &Exercise, source: &str) -> String {
    let (old, items) = (exercise.source(), abaci_csource::outline(source.as_bytes()).items);
    let changed = items.iter().filter(|it| !old.contains(&source[it.span.clone()]));
    let function = |it: &abaci_csource::Item| json!({"name": it.name, "file": exercise.path(), "source": source[it.span.clone()]});
    let explanation = "The row is left in a bad state. Keep it whole.\n\nSigned-off-by: Nobody <nobody@example.org>";
    json!({"explanation": explanation, "subject": "keep the row whole", "functions": Vec::from_iter(changed.map(function)), "includes": []}).to_string()
}

#[derive(Default)]
struct Script {
    /// The queued answers, each as its content and its `finish_reason`.
    answers: VecDeque<(String, &'static str)>,
    prompts: Vec<String>,
}

pub struct ScriptedModel {
    script: Arc<Mutex<Script>>,
    server: MockServer,
}

impl ScriptedModel {
    /// Starts the mock. When no answer is queued, it returns the correct fix for the driver that
    /// the prompt names.
    pub fn start() -> Self {
        let script = Arc::<Mutex<Script>>::default();
        let shared = script.clone();
        let respond = move |request: &Request| {
            let body: Value = request.body_json().unwrap();
            let prompt = body["messages"][1]["content"].as_str().unwrap();
            let shown = EXERCISES.iter().find(|it| prompt.contains(&it.path()));
            let (content, reason) = match body["response_format"]["json_schema"]["name"].as_str().unwrap() {
                "KernelPatch" => {
                    let mut script = shared.lock().unwrap();
                    script.prompts.push(prompt.into());
                    script.answers.pop_front().or(shown.map(|it| (patch_answer(it, &it.fixed_source()), "stop"))).unwrap()
                }
                "FixReview" => (json!({"reason": format!("{}.c is whole.", shown.unwrap().driver), "effect": "fixes"}).to_string(), "stop"),
                _ => (json!({"ready": true}).to_string(), "stop"),
            };
            let choice = json!({"message": {"content": content}, "finish_reason": reason});
            ResponseTemplate::new(200).set_body_json(
                json!({"choices": [choice], "usage": {"total_tokens": TOKENS_PER_ANSWER}}),
            )
        };
        Self { script, server: serve(respond) }
    }

    /// Returns the settings for a `[model]` table that points at this mock.
    pub fn settings(&self) -> String {
        format!("url = '{}'\nname = 'scripted'\n", self.server.uri())
    }

    pub fn queue_answer(&self, content: impl Into<String>, finish_reason: &'static str) {
        self.script.lock().unwrap().answers.push_back((content.into(), finish_reason));
    }

    /// Returns the prompts that have asked for a patch since the last call.
    pub fn prompts(&self) -> Vec<String> {
        std::mem::take(&mut self.script.lock().unwrap().prompts)
    }
}
