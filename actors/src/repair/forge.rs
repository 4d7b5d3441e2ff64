//! What opening a pull request and commenting on one have in common.

use std::time::Duration;

use abaci_clients::{FORGE_TIMEOUT, ForgeApi, ForgeError, http};
use abaci_messages::message;
use abaci_runtime::{Error, Result};
use secrecy::SecretString;

use crate::common::job::Job;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const TOKEN_VARIABLE: &str = "ABACI_FORGE_TOKEN";

/// The API of the forge that the settings give for `repo`.
pub(super) fn api<'a>(job: &'a Job, repo: &str) -> Result<ForgeApi<'a>> {
    let forge = job.host.repair.forge(repo)?;
    let variable = forge.token_variable.as_deref().unwrap_or(TOKEN_VARIABLE);
    let token = std::env::var(variable).ok().map(|it| it.trim().to_owned());
    let token = token.filter(|it| !it.is_empty()).ok_or_else(|| {
        Error::new(message!(pull_request_no_token, variable), message!(pull_request_no_token_cure))
    })?;
    let client =
        http::client(FORGE_TIMEOUT).map_err(|error| Error::new(error.cause, error.cure))?;
    Ok(ForgeApi { forge, client, token: SecretString::from(token) })
}

/// Pauses before another try, or returns the refusal if `tries` are enough for this problem.
pub(super) fn pause_or_give_up(
    job: &Job,
    api: &ForgeApi<'_>,
    problem: ForgeError,
    tries: u32,
) -> Result<Option<Error>> {
    if tries >= problem.tries {
        let variable = api.forge.token_variable.as_deref().unwrap_or(TOKEN_VARIABLE);
        let cure = message!(pull_request_forge_failed_cure, variable);
        return Ok(Some(Error::new(problem.cause, cure)));
    }
    job.cancel.check()?;
    let pause = problem.pause.unwrap_or(http::backoff(FIRST_PAUSE, FORGE_TIMEOUT, tries - 1));
    std::thread::sleep(pause.min(FORGE_TIMEOUT));
    Ok(None)
}

/// Anybody can choose a crash title or a commit subject. Inside a code block they cannot mention a
/// user or give a command to a bot, so the fence is longer than any run of backticks in them.
pub(super) fn code_block(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n")
}
