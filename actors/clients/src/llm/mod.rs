//! The client that every actor asks a language model through: any OpenAI-compatible endpoint.
//!
//! An answer is data. It must be JSON of the type that was asked for, and its caller checks it
//! against the tree or by experiment. No answer at all is never an error.

#[cfg(test)]
mod tests;
mod wire;

use std::time::Duration;

use abaci_process::{Cancel, Result};
use reqwest::{Client, StatusCode, Url, header::RETRY_AFTER};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::runtime::Handle;
use wire::{Format, Message, Reply, Request};

use crate::{Error, http};

const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LARGEST_RESPONSE: usize = 4 << 20;
/// A guess that is high for English and about right for code and Chinese.
pub const BYTES_PER_TOKEN: u64 = 3;

/// The `[model]` table of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// Up to `/chat/completions`.
    pub url: Option<String>,
    pub name: Option<String>,
    pub timeout_secs: u64,
    pub tokens_per_task: u64,
    /// The model's window, for a question and its answer together.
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

/// One request and its end, for the record.
pub struct Transcript {
    pub purpose: String,
    pub model: String,
    pub request: Vec<u8>,
    pub response: Option<Vec<u8>>,
    pub tokens: u64,
    pub problem: Option<String>,
}

/// Where one task's exchanges go, and what they have used.
pub trait Journal {
    fn tokens_used(&self) -> u64;
    fn record(&mut self, transcript: Transcript) -> Result<()>;
}

pub struct Prompt<'a> {
    pub instructions: &'a str,
    /// What they are about. It may come from anyone.
    pub material: String,
    pub most_tokens: u64,
}

/// Why there is no answer.
pub struct NoAnswer {
    pub reason: String,
    /// Whether the model said something, so that it may do better when it is told.
    pub has_spoken: bool,
}

/// What to do after a request that gave no answer.
enum Next {
    /// Again after a pause, which the server may have named.
    Wait(Option<Duration>),
    /// Again with a plainer `response_format`.
    Simplify,
    /// Again, telling the model what it said and what was wrong.
    Correct(String),
    /// The model's answer is empty or cut off.
    Reject,
    GiveUp,
}

impl Model {
    /// It is absent if no address is set.
    pub fn new(mut settings: ModelSettings, key: Option<String>) -> crate::Result<Option<Self>> {
        let Some(base) = settings.url.take() else { return Ok(None) };
        let url = Url::parse(&base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let Some(mut url) = url else {
            let cure =
                "write it as http://HOST:PORT/v1, up to where /chat/completions would follow";
            return Err(Error::new("the model's address is not an HTTP URL", cure));
        };
        let path =
            url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
        url.set_path(&format!("{}/chat/completions", if path.is_empty() { "/v1" } else { &path }));
        let name = settings.name.take().ok_or_else(|| {
            Error::new(
                "the model has an address and no name",
                "give --model, or model.name in the settings",
            )
        })?;
        // Some of its models refuse a request that is not streamed unless they are told so.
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

    /// Blocks, so it needs a thread of the runtime's for blocking work. The inner error says why
    /// there is no answer.
    pub fn ask<T: JsonSchema + DeserializeOwned>(
        &self,
        prompt: &Prompt<'_>,
        journal: &mut dyn Journal,
        cancel: &Cancel,
    ) -> Result<std::result::Result<T, String>> {
        Ok(self.ask_within(u64::MAX, prompt, journal, cancel)?.map_err(|it| it.reason))
    }

    /// The same, with at most `budget` tokens for all its tries.
    pub fn ask_within<T: JsonSchema + DeserializeOwned>(
        &self,
        budget: u64,
        prompt: &Prompt<'_>,
        journal: &mut dyn Journal,
        cancel: &Cancel,
    ) -> Result<std::result::Result<T, NoAnswer>> {
        let (used_before, mut has_spoken) = (journal.tokens_used(), false);
        let (purpose, schema) = (T::schema_name().into_owned(), wire::schema::<T>());
        // Some servers do not show the schema to the model, and one wants to see the word "JSON".
        let system = format!(
            "{}\nAnswer with one JSON object of this schema, and nothing else:\n{schema}",
            prompt.instructions
        );
        let mut messages =
            vec![Message::new("system", system), Message::new("user", prompt.material.clone())];
        let (mut format, mut problem) = (Some(Format::of(&purpose, schema)), String::new());
        for attempt in 0..TRIES {
            let (model, max_tokens, extra) = (&self.name, prompt.most_tokens, &self.settings.extra);
            let request = Request {
                model,
                messages: &messages,
                max_tokens,
                temperature: 0,
                response_format: format.as_ref(),
                extra,
            };
            let request = serde_json::json!(request).to_string().into_bytes();
            let (left, asked) = (
                self.settings.tokens_per_task.saturating_sub(journal.tokens_used()),
                request.len() as u64 / BYTES_PER_TOKEN,
            );
            let own_left = budget.saturating_sub(journal.tokens_used() - used_before);
            if asked + max_tokens > left.min(own_left) {
                let reason = match left <= own_left {
                    true => format!(
                        "the task has {left} of its {} tokens left",
                        self.settings.tokens_per_task
                    ),
                    false => {
                        format!("the {own_left} tokens that are left are too few for a question")
                    }
                };
                return Ok(Err(NoAnswer { reason, has_spoken }));
            }
            let (response, tokens, answer) =
                match until_cancelled(cancel, self.post(request.clone()))? {
                    Ok((status, pause, body)) => {
                        let (tokens, answer) = read(status, pause, &body, asked);
                        (Some(self.without_key(&body)), tokens, answer)
                    }
                    Err(error) => (None, 0, Err((error, Next::Wait(None)))),
                };
            let why = answer.as_ref().err().map(|(why, _)| {
                String::from_utf8_lossy(&self.without_key(why.as_bytes())).into_owned()
            });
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
            has_spoken = matches!(answer, Err((_, Next::Correct(_) | Next::Reject)));
            match answer {
                Ok(answer) => return Ok(Ok(answer)),
                Err((_, Next::Wait(_))) if attempt + 1 == TRIES => {}
                Err((_, Next::Wait(pause))) => {
                    let pause = pause
                        .unwrap_or(http::backoff(FIRST_PAUSE, LONGEST_PAUSE, attempt))
                        .min(LONGEST_PAUSE);
                    until_cancelled(cancel, async { tokio::time::sleep(pause).await })?;
                }
                Err((_, Next::Simplify)) if format.is_some() => {
                    format = format.and_then(Format::plainer)
                }
                Err((_, Next::Correct(said))) if messages.len() == 2 => {
                    let complaint = format!("That is not usable: {problem}. Answer again.");
                    messages
                        .extend([Message::new("assistant", said), Message::new("user", complaint)]);
                }
                Err(_) => break,
            }
        }
        Ok(Err(NoAnswer { reason: problem, has_spoken }))
    }

    async fn post(
        &self,
        body: Vec<u8>,
    ) -> std::result::Result<(StatusCode, Option<Duration>, Vec<u8>), String> {
        let mut request =
            self.client.post(self.url.expose_secret()).header("content-type", "application/json");
        if let Some(key) = &self.key {
            request = request.bearer_auth(key.expose_secret());
        }
        let failed = |error: reqwest::Error| match error.is_timeout() {
            true => format!("the model did not answer within {} s", self.settings.timeout_secs),
            false => {
                format!("the model cannot be reached: {}", http::root_cause(&error.without_url()))
            }
        };
        let mut response = request.body(body).send().await.map_err(failed)?;
        let pause =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_RESPONSE {
                return Err(format!(
                    "the model's response is larger than {} MB",
                    LARGEST_RESPONSE >> 20
                ));
            }
        }
        Ok((response.status(), pause.map(Duration::from_secs), body))
    }

    /// A server may quote the key that it refuses.
    fn without_key(&self, bytes: &[u8]) -> Vec<u8> {
        let text = String::from_utf8_lossy(bytes);
        self.key
            .iter()
            .fold(text.into_owned(), |text, key| text.replace(key.expose_secret(), "[key]"))
            .into()
    }

    /// Asks a trivial question, to see that the server answers in form.
    pub fn check(&self, journal: &mut dyn Journal) -> Result<std::result::Result<(), String>> {
        #[derive(Deserialize, JsonSchema)]
        struct Ready {
            #[serde(rename = "ready")]
            _ready: bool,
        }
        let prompt = Prompt {
            instructions: "Say whether you are ready.",
            material: "Ready?".into(),
            most_tokens: 200,
        };
        Ok(self.ask::<Ready>(&prompt, journal, &Cancel::default())?.map(drop))
    }
}

/// The tokens that a response cost, and the answer in it.
fn read<T: DeserializeOwned>(
    status: StatusCode,
    pause: Option<Duration>,
    body: &[u8],
    asked: u64,
) -> (u64, std::result::Result<T, (String, Next)>) {
    if !status.is_success() {
        let said = String::from_utf8_lossy(body).to_lowercase();
        let is_about_format =
            ["format", "schema", "json", "grammar"].iter().any(|it| said.contains(it));
        let next = match status.as_u16() {
            408 | 409 | 429 | 500.. => Next::Wait(pause),
            400 | 422 if is_about_format => Next::Simplify,
            _ => Next::GiveUp,
        };
        return (0, Err((format!("the model's server answered {status}"), next)));
    }
    let Ok(reply) = serde_json::from_slice::<Reply>(body) else {
        return (asked, Err(("the response is not a chat completion".into(), Next::GiveUp)));
    };
    let tokens = reply.tokens().unwrap_or(asked + body.len() as u64 / BYTES_PER_TOKEN);
    let answer = match reply.content() {
        Err(why) => Err((why.into(), Next::Reject)),
        Ok(content) => serde_json::from_str(wire::json_in(content)).map_err(|error| {
            (format!("the answer does not fit the schema: {error}"), Next::Correct(content.into()))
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

/// For a command that has no log.
#[derive(Default)]
pub struct Unlogged(pub Vec<Transcript>);

impl Journal for Unlogged {
    fn tokens_used(&self) -> u64 {
        self.0.iter().map(|transcript| transcript.tokens).sum()
    }

    fn record(&mut self, transcript: Transcript) -> Result<()> {
        self.0.push(transcript);
        Ok(())
    }
}
