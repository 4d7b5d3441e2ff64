//! Divides the model's context window between the parts of a prompt and the answer.

use abaci_clients::{BYTES_PER_TOKEN, Model, ModelSettings};

use crate::host::Host;

/// A larger context window is used only up to this many tokens, because more would only add cost.
const MAX_WINDOW_TOKENS: u64 = 64_000;
const MAX_ANSWER_TOKENS: u64 = 8192;

/// The size of the model's context window, in tokens. A quarter of it is kept for the answer.
#[derive(Clone, Copy)]
pub struct ContextWindow(u64);

impl ContextWindow {
    pub fn new(tokens: u64) -> Self {
        Self(tokens.min(MAX_WINDOW_TOKENS))
    }

    pub fn of(host: &Host) -> Self {
        Self::new(
            host.model
                .as_ref()
                .map_or(ModelSettings::default().context_tokens, Model::context_tokens),
        )
    }

    /// The given percentage of the window, in bytes.
    pub(super) fn share(self, percent: u64) -> usize {
        (self.0 * BYTES_PER_TOKEN * percent / 100) as usize
    }

    /// How many bytes of source code a prompt may hold.
    pub fn code_bytes(self) -> usize {
        self.share(30)
    }

    pub(super) fn answer_tokens(self) -> u64 {
        MAX_ANSWER_TOKENS.min(self.0 / 4)
    }
}
