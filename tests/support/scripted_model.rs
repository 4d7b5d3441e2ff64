//! A stand-in for a model's server, whose patches a test has written.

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

/// The driver's source with pieces replaced, in which `xx` stands for its name.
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

/// An answer with the functions in which `source` differs from the driver.
pub fn rewriting(exercise: &Exercise, source: &str) -> String {
    let (old, items) = (exercise.source(), abaci_csource::outline(source.as_bytes()).items);
    let changed = items.iter().filter(|it| !old.contains(&source[it.span.clone()]));
    let function = |it: &abaci_csource::Item| json!({"name": it.name, "file": exercise.path(), "source": source[it.span.clone()]});
    let explanation = "The row is left in a bad state. Keep it whole.\n\nSigned-off-by: Nobody <nobody@example.org>";
    json!({"explanation": explanation, "subject": "keep the row whole", "functions": Vec::from_iter(changed.map(function)), "includes": []}).to_string()
}

#[derive(Default)]
struct Script {
    /// Each is a content and its `finish_reason`.
    answers: VecDeque<(String, &'static str)>,
    prompts: Vec<String>,
}

pub struct Scripted {
    script: Arc<Mutex<Script>>,
    server: MockServer,
}

impl Scripted {
    /// Once its answers have run out, it mends whichever driver it is shown.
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
                    script.answers.pop_front().or(shown.map(|it| (rewriting(it, &it.mended()), "stop"))).unwrap()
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

    /// The body of a `[model]` table.
    pub fn settings(&self) -> String {
        format!("url = '{}'\nname = 'scripted'\n", self.server.uri())
    }

    pub fn say(&self, content: impl Into<String>, finish_reason: &'static str) {
        self.script.lock().unwrap().answers.push_back((content.into(), finish_reason));
    }

    /// Those that asked for a patch, since the last call.
    pub fn prompts(&self) -> Vec<String> {
        std::mem::take(&mut self.script.lock().unwrap().prompts)
    }
}
