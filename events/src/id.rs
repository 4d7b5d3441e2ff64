//! Identifiers: ULIDs, digests, commit hashes, artifacts and users.

use abaci_messages::{Text, message, verbatim_arguments};
use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use ulid::Ulid;

/// The error for text that cannot be parsed as the expected kind of identifier.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.text())]
pub struct InvalidId {
    text: String,
    expected: Text,
}

impl InvalidId {
    pub fn text(&self) -> Text {
        message!(event_invalid_id, text = format!("{:?}", self.text), expected = self.expected)
    }
}

macro_rules! ulid_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(#[schemars(with = "String")] Ulid);

        impl $name {
            /// Makes a new id from the current time and random bits.
            pub fn generate() -> Self {
                Self(Ulid::generate())
            }

            /// Derives an id from `parts`. Every host gets the same id, so two actors that make the
            /// same decision write to the same subject.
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

            /// The id's low 64 bits, for use as a random seed.
            pub fn bits(self) -> u64 {
                u128::from(self.0) as u64
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0.to_string())
            }
        }

        verbatim_arguments!($name);

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let bad = |_| InvalidId { text: text.to_owned(), expected: message!(event_expected_ulid) };
                text.parse().map(Self).map_err(bad)
            }
        }
    };
}

ulid_id! {
    /// Identifies an event. A crash is identified by the id of its `CrashObserved` event.
    EventId
}
ulid_id! {
    /// Identifies a task: one request from a user, and all the work that follows from it.
    TaskId
}
ulid_id! {
    /// Identifies a job, such as one build, one batch of runs or one slice of fuzzing.
    JobId
}
ulid_id! {
    /// Identifies a bug. Several tasks may hit the same bug.
    BugId
}
ulid_id! {
    /// Identifies a build site: one cache directory on one host, which builds one kernel at a time.
    SiteId
}
ulid_id! {
    /// Identifies a crash variant: those crashes of a bug whose reports no rule can tell apart.
    VariantId
}

ulid_id! {
    /// Identifies a token, so that it can be listed and revoked without its secret.
    TokenId
}
ulid_id! {
    SubscriptionId
}
ulid_id! {
    /// Identifies one message to a channel, across all attempts to send it.
    DeliveryBatchId
}

impl TaskId {
    /// The task id in the envelope of an event that belongs to no task.
    pub const NONE: Self = Self(Ulid::nil());

    /// The id of the task that `event` requests. Handling the event twice still gives only one
    /// task.
    pub fn requested_by(event: EventId) -> Self {
        Self(event.0)
    }
}

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident, $lengths:pat, $expected:expr) => {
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
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                // A fold without an early exit compiles to a few vector instructions.
                let is_hex = text.bytes().fold(true, |all, b| all & matches!(b, b'0'..=b'9' | b'a'..=b'f'));
                if is_hex && matches!(text.len(), $lengths) {
                    Ok(Self(text))
                } else {
                    Err(InvalidId { text, expected: $expected })
                }
            }
        }

        verbatim_arguments!($name);

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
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

hex_id! {
    /// A SHA-256 digest.
    Digest, 64, message!(event_expected_digest)
}
hex_id! {
    /// A git commit, by its full hash.
    CommitId, 40 | 64, message!(event_expected_commit)
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::of_parts(&[bytes])
    }

    /// The digest of the concatenation of `parts`.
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

    /// The artifacts that a stored event refers to. `ArtifactsCollected` does not count as a
    /// reference.
    pub fn referenced_by(event: &[u8]) -> Vec<Self> {
        let json = memchr::memmem::find(event, b"sha256")
            .and_then(|_| serde_json::from_slice::<serde_json::Value>(event).ok());
        json.filter(|it| it["type"] != "abaci.artifacts.collected")
            .map_or(Vec::new(), |it| Self::all_in(&it))
    }

    /// The artifacts that a JSON value refers to, at any depth.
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

/// Identifies a user.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct UserId(pub String);

impl UserId {
    pub const MAX_LEN: usize = 64;

    /// Whether a user can be enrolled or invited under this id.
    pub fn is_valid(&self) -> bool {
        let is_allowed = |c: char| c.is_alphanumeric() || "._-@".contains(c);
        self.0.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && self.0.chars().count() <= Self::MAX_LEN
            && self.0.chars().all(is_allowed)
    }
}

verbatim_arguments!(UserId);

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
