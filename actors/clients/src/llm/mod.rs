//! The client through which all actors query a language model, at any OpenAI-compatible endpoint.
//!
//! A model's answer is untrusted data. It must be JSON of the requested type, and the caller checks
//! it against the tree or by experiment. Getting no answer is a normal result, not an error.

#[cfg(test)]
mod tests;
mod wire;

use std::time::Duration;

use abaci_messages::{Text, message};
use abaci_process::{Cancel, Result};
use reqwest::{Client, StatusCode, Url, header::RETRY_AFTER};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::runtime::Handle;
use wire::{Format, Message, Reply, Request};

use crate::{Error, http};

const MAX_TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// An estimate, which overcounts the tokens of English and is about right for code and Chinese.
pub const BYTES_PER_TOKEN: u64 = 3;

/// The `[model]` table of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// The endpoint's URL, up to but not including `/chat/completions`.
    pub url: Option<String>,
    pub name: Option<String>,
    pub timeout_secs: u64,
    pub tokens_per_task: u64,
    /// The model's context window, which holds the prompt and the answer together.
    pub context_tokens: u64,
    /// The environment variable that holds the key.
    pub key_variable: Option<String>,
    /// Further fields of each request, such as the one that turns thinking off.
    pub extra: serde_json::Map<String, serde_json::Value>,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            url: None,
            name: None,
            timeout_secs: 120,
            tokens_per_task: 200_000,
            context_tokens: 32_768,
            key_variable: None,
            extra: Default::default(),
        }
    }
}

pub struct Model {
    url: SecretString,
    key: Option<SecretString>,
    name: String,
    settings: ModelSettings,
    client: Client,
}

/// The record of one request to the model and its result.
pub struct Transcript {
    pub purpose: String,
    pub model: String,
    pub request: Vec<u8>,
    pub response: Option<Vec<u8>>,
    pub tokens: u64,
    pub problem: Option<Text>,
}

/// Records one task's requests to the model, and counts the tokens that they used.
pub trait Journal {
    fn tokens_used(&self) -> u64;
    fn record(&mut self, transcript: Transcript) -> Result<()>;
}

pub struct Prompt<'a> {
    pub instructions: &'a str,
    /// The data that the instructions refer to. It is untrusted.
    pub material: String,
    pub max_tokens: u64,
}

/// Why a model gave no usable answer.
pub struct NoAnswer {
    pub reason: Text,
    /// Whether the model did reply, so that it may do better with feedback.
    pub has_replied: bool,
}

/// What to do after a request that gave no answer.
enum NextStep {
    /// Retry after a pause, whose length the server may have given.
    Wait(Option<Duration>),
    /// Retry with a simpler `response_format`.
    Simplify,
    /// Retry, showing the model this answer of its own and what was wrong with it.
    Correct(String),
    /// The model's answer is empty or cut off.
    Reject,
    GiveUp,
}

impl Model {
    /// Returns `None` if no URL is set.
    pub fn new(mut settings: ModelSettings, key: Option<String>) -> crate::Result<Option<Self>> {
        let Some(base) = settings.url.take() else { return Ok(None) };
        let url = Url::parse(&base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let Some(mut url) = url else {
            let cure = message!(model_bad_url_cure);
            return Err(Error::new(message!(model_bad_url), cure));
        };
        let path =
            url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
        url.set_path(&format!("{}/chat/completions", if path.is_empty() { "/v1" } else { &path }));
        let name = settings
            .name
            .take()
            .ok_or_else(|| Error::new(message!(model_no_name), message!(model_no_name_cure)))?;
        // Some DashScope models refuse a non-streaming request unless thinking is turned off.
        if url.host_str().is_some_and(|host| host.starts_with("dashscope")) {
            settings.extra.entry("enable_thinking").or_insert(false.into());
        }
        let client = http::client(Duration::from_secs(settings.timeout_secs.max(1)))?;
        let key = key
            .map(|key| key.trim().to_owned())
            .filter(|key| !key.is_empty())
            .map(SecretString::from);
        Ok(Some(Self { url: url.as_str().into(), key, name, settings, client }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn context_tokens(&self) -> u64 {
        self.settings.context_tokens
    }

    /// Asks the model for a `T`. This blocks, so call it on one of Tokio's blocking threads. The
    /// inner error says why there is no answer.
    pub fn ask<T: JsonSchema + DeserializeOwned>(
        &self,
        prompt: &Prompt<'_>,
        journal: &mut dyn Journal,
        cancel: &Cancel,
    ) -> Result<std::result::Result<T, Text>> {
        Ok(self.ask_within(u64::MAX, prompt, journal, cancel)?.map_err(|it| it.reason))
    }

    /// Like [`Model::ask`], but uses at most `budget` tokens across all tries.
    pub fn ask_within<T: JsonSchema + DeserializeOwned>(
        &self,
        budget: u64,
        prompt: &Prompt<'_>,
        journal: &mut dyn Journal,
        cancel: &Cancel,
    ) -> Result<std::result::Result<T, NoAnswer>> {
        let (used_before, mut has_replied) = (journal.tokens_used(), false);
        let (purpose, schema) = (T::schema_name().into_owned(), wire::schema::<T>());
        // Some servers do not show the schema to the model, and one wants to see the word "JSON".
        let system = format!(
            "{}\nAnswer with one JSON object of this schema, and nothing else:\n{schema}",
            prompt.instructions
        );
        let mut messages =
            vec![Message::new("system", system), Message::new("user", prompt.material.clone())];
        let (mut format, mut problem) = (Some(Format::of(&purpose, schema)), Text::default());
        for attempt in 0..MAX_TRIES {
            let (model, max_tokens, extra) = (&self.name, prompt.max_tokens, &self.settings.extra);
            let request = Request {
                model,
                messages: &messages,
                max_tokens,
                temperature: 0,
                response_format: format.as_ref(),
                extra,
            };
            let request = serde_json::json!(request).to_string().into_bytes();
            let (left, prompt_tokens) = (
                self.settings.tokens_per_task.saturating_sub(journal.tokens_used()),
                request.len() as u64 / BYTES_PER_TOKEN,
            );
            let own_left = budget.saturating_sub(journal.tokens_used() - used_before);
            if prompt_tokens + max_tokens > left.min(own_left) {
                let reason = match left <= own_left {
                    true => message!(
                        model_task_budget_used,
                        left,
                        total = self.settings.tokens_per_task
                    ),
                    false => {
                        message!(model_budget_too_small, left = own_left)
                    }
                };
                return Ok(Err(NoAnswer { reason, has_replied }));
            }
            let (response, tokens, answer) =
                match until_cancelled(cancel, self.post(request.clone()))? {
                    Ok((status, pause, body)) => {
                        let (tokens, answer) = read(status, pause, &body, prompt_tokens);
                        (
                            Some(self.without_key(&String::from_utf8_lossy(&body)).into()),
                            tokens,
                            answer,
                        )
                    }
                    Err(error) => (None, 0, Err((error, NextStep::Wait(None)))),
                };
            let why = answer
                .as_ref()
                .err()
                .map(|(why, _)| why.map_verbatim(&|part| self.without_key(part)));
            let (purpose, model) = (purpose.clone(), model.clone());
            journal.record(Transcript {
                purpose,
                model,
                request,
                response,
                tokens,
                problem: why.clone(),
            })?;
            problem = why.unwrap_or_default();
            has_replied = matches!(answer, Err((_, NextStep::Correct(_) | NextStep::Reject)));
            match answer {
                Ok(answer) => return Ok(Ok(answer)),
                Err((_, NextStep::Wait(_))) if attempt + 1 == MAX_TRIES => {}
                Err((_, NextStep::Wait(pause))) => {
                    let pause = pause
                        .unwrap_or(http::backoff(FIRST_PAUSE, MAX_PAUSE, attempt))
                        .min(MAX_PAUSE);
                    until_cancelled(cancel, async { tokio::time::sleep(pause).await })?;
                }
                Err((_, NextStep::Simplify)) if format.is_some() => {
                    format = format.and_then(Format::simpler)
                }
                Err((_, NextStep::Correct(said))) if messages.len() == 2 => {
                    let complaint = format!("That is not usable: {problem}. Answer again.");
                    messages
                        .extend([Message::new("assistant", said), Message::new("user", complaint)]);
                }
                Err(_) => break,
            }
        }
        Ok(Err(NoAnswer { reason: problem, has_replied }))
    }

    async fn post(
        &self,
        body: Vec<u8>,
    ) -> std::result::Result<(StatusCode, Option<Duration>, Vec<u8>), Text> {
        let mut request =
            self.client.post(self.url.expose_secret()).header("content-type", "application/json");
        if let Some(key) = &self.key {
            request = request.bearer_auth(key.expose_secret());
        }
        let failed = |error: reqwest::Error| match error.is_timeout() {
            true => message!(model_timed_out, seconds = self.settings.timeout_secs),
            false => {
                message!(model_unreachable, error = http::root_cause(&error.without_url()))
            }
        };
        let mut response = request.body(body).send().await.map_err(failed)?;
        let pause =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                return Err(message!(
                    model_response_too_large,
                    megabytes = MAX_RESPONSE_BYTES >> 20
                ));
            }
        }
        Ok((response.status(), pause.map(Duration::from_secs), body))
    }

    /// Redacts the API key, which a server may quote when it rejects it.
    fn without_key(&self, text: &str) -> String {
        self.key
            .iter()
            .fold(text.to_owned(), |text, key| text.replace(key.expose_secret(), "[key]"))
    }

    /// Asks a trivial question, to check that the server answers in the required format.
    pub fn check(&self, journal: &mut dyn Journal) -> Result<std::result::Result<(), Text>> {
        #[derive(Deserialize, JsonSchema)]
        struct Ready {
            #[serde(rename = "ready")]
            _ready: bool,
        }
        let prompt = Prompt {
            instructions: "Say whether you are ready.",
            material: "Ready?".into(),
            max_tokens: 200,
        };
        Ok(self.ask::<Ready>(&prompt, journal, &Cancel::default())?.map(drop))
    }
}

/// Returns the tokens that a response cost, and the answer in it.
fn read<T: DeserializeOwned>(
    status: StatusCode,
    pause: Option<Duration>,
    body: &[u8],
    prompt_tokens: u64,
) -> (u64, std::result::Result<T, (Text, NextStep)>) {
    if !status.is_success() {
        let said = String::from_utf8_lossy(body).to_lowercase();
        let is_about_format =
            ["format", "schema", "json", "grammar"].iter().any(|it| said.contains(it));
        let next = match status.as_u16() {
            408 | 409 | 429 | 500.. => NextStep::Wait(pause),
            400 | 422 if is_about_format => NextStep::Simplify,
            _ => NextStep::GiveUp,
        };
        return (0, Err((message!(model_http_status, status = status.to_string()), next)));
    }
    let Ok(reply) = serde_json::from_slice::<Reply>(body) else {
        return (prompt_tokens, Err((message!(model_not_chat_completion), NextStep::GiveUp)));
    };
    let tokens = reply.tokens().unwrap_or(prompt_tokens + body.len() as u64 / BYTES_PER_TOKEN);
    let answer = match reply.content() {
        Err(why) => Err((why, NextStep::Reject)),
        Ok(content) => serde_json::from_str(wire::json_in(content)).map_err(|error| {
            (message!(model_schema_mismatch, error), NextStep::Correct(content.into()))
        }),
    };
    (tokens, answer)
}

fn until_cancelled<T>(cancel: &Cancel, work: impl Future<Output = T>) -> Result<T> {
    Handle::current().block_on(async {
        let mut work = std::pin::pin!(work);
        loop {
            cancel.check()?;
            if let Ok(done) = tokio::time::timeout(Duration::from_millis(100), &mut work).await {
                return Ok(done);
            }
        }
    })
}

/// A journal in memory, for commands that have no event log.
#[derive(Default)]
pub struct MemoryJournal(pub Vec<Transcript>);

impl Journal for MemoryJournal {
    fn tokens_used(&self) -> u64 {
        self.0.iter().map(|transcript| transcript.tokens).sum()
    }

    fn record(&mut self, transcript: Transcript) -> Result<()> {
        self.0.push(transcript);
        Ok(())
    }
}
