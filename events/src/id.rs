//! Names for things: ULIDs, digests, commits and artifacts.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use ulid::Ulid;

/// Text that is not the kind of name it was read as.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct BadName {
    text: String,
    expected: &'static str,
}

macro_rules! ulid_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(#[schemars(with = "String")] Ulid);

        impl $name {
            /// A new id, from the clock and chance.
            pub fn generate() -> Self {
                Self(Ulid::generate())
            }

            /// The id that every host computes from these parts, so that two deciders who reach
            /// one conclusion write to one subject.
            pub fn derive(parts: &[&str]) -> Self {
                let mut hasher = Sha256::new();
                for part in parts {
                    hasher.update((part.len() as u64).to_be_bytes());
                    hasher.update(part);
                }
                let mut bytes = [0; 16];
                bytes.copy_from_slice(&hasher.finalize()[..16]);
                Self(Ulid::from_bytes(bytes))
            }

            pub fn to_bytes(self) -> [u8; 16] {
                self.0.to_bytes()
            }

            pub fn from_bytes(bytes: [u8; 16]) -> Self {
                Self(Ulid::from_bytes(bytes))
            }

            /// The id's low bits, as a seed.
            pub fn bits(self) -> u64 {
                u128::from(self.0) as u64
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0.to_string())
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                let bad = |_| BadName { text: text.to_owned(), expected: "a ULID" };
                text.parse().map(Self).map_err(bad)
            }
        }
    };
}

ulid_id! {
    /// One event. A crash is known by the id of the event that observed it.
    EventId
}
ulid_id! {
    /// One request from a user, and all the work that follows from it.
    TaskId
}
ulid_id! {
    /// One build, batch of runs or slice of fuzzing.
    JobId
}
ulid_id! {
    /// One defect, which several tasks may meet.
    BugId
}
ulid_id! {
    /// One host's cache, which builds one kernel at a time.
    SiteId
}
ulid_id! {
    /// One way in which a defect shows: the crashes whose reports no rule can tell apart.
    VariantId
}

ulid_id! {
    /// One token, by which it is listed and revoked.
    TokenId
}
ulid_id! {
    SubscriptionId
}
ulid_id! {
    /// One message to a channel, however often it is tried.
    ParcelId
}

impl TaskId {
    /// Stands in the envelope of an event that belongs to no task.
    pub const NONE: Self = Self(Ulid::nil());

    /// The task that an event asks for. However often the event is acted on, it gives one task.
    pub fn asked_by(event: EventId) -> Self {
        Self(event.0)
    }
}

macro_rules! hex_name {
    ($(#[$doc:meta])* $name:ident, $lengths:pat, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// The first twelve digits.
            pub fn short(&self) -> &str {
                &self.0[..12]
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadName;

            fn try_from(text: String) -> Result<Self, BadName> {
                // With no early end, this compiles to a few vector instructions.
                let is_hex = text.bytes().fold(true, |all, b| all & matches!(b, b'0'..=b'9' | b'a'..=b'f'));
                if is_hex && matches!(text.len(), $lengths) {
                    Ok(Self(text))
                } else {
                    Err(BadName { text, expected: $expected })
                }
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

hex_name! {
    /// A SHA-256 digest.
    Digest, 64, "a SHA-256 digest"
}
hex_name! {
    /// A git commit, by its full hash.
    CommitId, 40 | 64, "a full commit hash"
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::of_parts(&[bytes])
    }

    /// Of the parts, one after another.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let sum = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
        let mut digits = vec![0; 2 * sum.len()];
        let _ = hex::encode_to_slice(sum, &mut digits);
        Self(String::from_utf8(digits).unwrap_or_default())
    }
}

/// Something too large for an event, kept in the artifact store under its digest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Artifact {
    pub sha256: Digest,
    pub size: u64,
}

impl Artifact {
    pub fn of(bytes: &[u8]) -> Self {
        Self { sha256: Digest::of(bytes), size: bytes.len() as u64 }
    }

    /// All that a stored event names, other than as collected.
    pub fn named_by(event: &[u8]) -> Vec<Self> {
        let json = memchr::memmem::find(event, b"sha256")
            .and_then(|_| serde_json::from_slice::<serde_json::Value>(event).ok());
        json.filter(|it| it["type"] != "abaci.artifacts.collected")
            .map_or(Vec::new(), |it| Self::all_in(&it))
    }

    /// All that a value names, wherever in it they stand.
    pub fn all_in(json: &serde_json::Value) -> Vec<Self> {
        match json {
            serde_json::Value::Object(fields) if fields.contains_key("sha256") => {
                Vec::from_iter(Self::deserialize(json).ok())
            }
            serde_json::Value::Object(fields) => fields.values().flat_map(Self::all_in).collect(),
            serde_json::Value::Array(items) => items.iter().flat_map(Self::all_in).collect(),
            _ => Vec::new(),
        }
    }
}

/// The user whom a task belongs to.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct UserId(pub String);

impl UserId {
    pub const LONGEST: usize = 64;

    /// Whether a user can be enrolled or invited under this id.
    pub fn is_valid(&self) -> bool {
        let is_allowed = |c: char| c.is_alphanumeric() || "._-@".contains(c);
        self.0.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && self.0.chars().count() <= Self::LONGEST
            && self.0.chars().all(is_allowed)
    }
}

impl fmt::Display for UserId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_ids_depend_on_where_the_parts_end() {
        assert_eq!(JobId::derive(&["a", "bc"]), JobId::derive(&["a", "bc"]));
        assert_ne!(JobId::derive(&["a", "bc"]), JobId::derive(&["ab", "c"]));
    }

    #[test]
    fn a_digest_cannot_be_a_path_and_a_commit_cannot_be_an_option() {
        assert!(serde_json::from_str::<Digest>("\"../../etc/passwd\"").is_err());
        assert!(format!("--{}", "a".repeat(38)).parse::<CommitId>().is_err());
        assert!("a".repeat(40).parse::<CommitId>().is_ok());
    }
}
