//! Checks of a request that hold whether it comes from the command line or through a server.

use abaci_events::Following;
use abaci_git::check_location;
use abaci_rules::intent::sentence::{self, Misread};

use crate::error::{Error, Result};

pub fn checked(following: Following) -> Result<Following> {
    let (shortest, longest) = (Following::SHORTEST_ROUND_SECS, sentence::LONGEST_DURATION);
    let (cause, cure) = match following.every_secs.unwrap_or(following.round_secs) {
        _ if following.round_secs < shortest => {
            ("a round is too short", format!("give it at least {shortest} s"))
        }
        every if every > longest => {
            ("the rounds are too far apart", "start one at least every 7 days".into())
        }
        every if every < following.round_secs => (
            "a round is longer than the time between rounds",
            "shorten --round, or lengthen --every".into(),
        ),
        _ => return Ok(following),
    };
    Err(Error::usage(cause, cure))
}

pub fn misread(misread: Misread) -> Error {
    Error::usage(misread.cause, misread.cure)
}

/// A sentence goes into the log as it is, so no URL in it may hold a secret.
pub fn check_urls(sentence: &str) -> Result<()> {
    let narrowed = sentence::narrowed(sentence);
    let urls = narrowed.split_whitespace().filter(|word| word.contains("://"));
    urls.map(|word| word.trim_start_matches(|c: char| !c.is_ascii_alphabetic()))
        .try_for_each(|url| check_location(url).map_err(Error::of_flag))
}
