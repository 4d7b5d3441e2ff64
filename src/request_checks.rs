//! Checks of a request that hold whether it comes from the command line or through a server.

use abaci_events::{Request, RoundSchedule, SeriesRequest};
use abaci_git::check_location;
use abaci_messages::message;
use abaci_rules::{
    ResolvedRequest,
    intent::sentence::{self, SentenceError},
};

use crate::error::{Error, Result};

pub fn checked(following: RoundSchedule) -> Result<RoundSchedule> {
    let (shortest, longest) = (RoundSchedule::MIN_ROUND_SECS, sentence::MAX_DURATION_SECS);
    let (cause, cure) = match following.every_secs.unwrap_or(following.round_secs) {
        _ if following.round_secs < shortest => {
            (message!(cli_round_too_short), message!(cli_round_too_short_cure, shortest))
        }
        every if every > longest => {
            (message!(cli_rounds_too_far_apart), message!(cli_rounds_too_far_apart_cure))
        }
        every if every < following.round_secs => {
            (message!(cli_rounds_overlap), message!(cli_rounds_overlap_cure))
        }
        _ => return Ok(following),
    };
    Err(Error::usage(cause, cure))
}

/// The size limit of a series' mailbox or diff.
pub const MAX_SERIES_BYTES: usize = 16 << 20;

/// Completes a request with the series that its sentence names, and checks the options that go with a
/// series.
pub fn with_series(
    mut request: Request,
    resolved: &ResolvedRequest,
    pull_request: Option<u64>,
) -> Result<Request> {
    let options = &mut request.options;
    let source = match options.series.take() {
        Some(given) => Some(given.source),
        None => resolved.series_source().map_err(misread)?,
    };
    match source {
        None if pull_request.is_some() => {
            return Err(Error::usage(
                message!(series_none_for_pull_request),
                message!(series_not_given_cure),
            ));
        }
        None => {}
        Some(_) if options.following.is_some() || options.no_analysis => {
            return Err(Error::usage(
                message!(series_with_wrong_option),
                message!(series_with_wrong_option_cure),
            ));
        }
        Some(source) => {
            options.series = Some(SeriesRequest { source, pull_request });
            options.resolved_repo.clone_from(&resolved.repo);
        }
    }
    Ok(request)
}

pub fn misread(error: SentenceError) -> Error {
    Error::usage(error.cause, error.cure)
}

/// A sentence goes into the log as it is, so no URL in it may hold a secret.
pub fn check_urls(sentence: &str) -> Result<()> {
    let normalized = sentence::normalized(sentence);
    let urls = normalized.split_whitespace().filter(|word| word.contains("://"));
    urls.map(|word| word.trim_start_matches(|c: char| !c.is_ascii_alphabetic()))
        .try_for_each(|url| check_location(url).map_err(Error::of_flag))
}
