//! The running figures of an agent's work, which the adapter for its output format updates with each event.

use crate::model::TokenCounts;
use serde_json::Value;
use std::collections::HashMap;

/// What an agent has done and used so far, by its own account.
#[derive(Default)]
pub struct OutputTotals {
    /// How many responses the model has given, as near as the format shows that.
    pub turns: u32,
    pub tool_calls: u32,
    /// The latest count for each part of the work. The parts do not overlap, so their sum is the total.
    pub tokens: HashMap<TokenScope, TokenCounts>,
    /// How many times the agent's program has been started, where the format shows that.
    pub runs: u32,
    /// The id of the answer that the model is writing, or has last written.
    pub current_answer: Option<String>,
    /// What the agent says that everything so far has cost, in dollars. A further message resets it to `None`.
    pub cost: Option<f64>,
    /// The last thing that the agent said.
    pub last_message: Option<String>,
}

/// The part of an agent's work that a count of tokens covers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TokenScope {
    /// One message from the model, by its id.
    Message(String),
    /// One finished run of the agent's program. An agent with several rounds has several runs.
    Run { turns_at_end: u32 },
    /// The whole conversation.
    Conversation,
}

impl OutputTotals {
    /// `None` if the agent has printed no count.
    pub fn total_tokens(&self) -> Option<TokenCounts> {
        self.tokens.values().copied().reduce(TokenCounts::plus)
    }

    /// Records a count that may have been printed before, and keeps the larger one.
    pub fn raise_tokens_to(&mut self, scope: TokenScope, printed: TokenCounts) {
        let known = self.tokens.entry(scope).or_default();
        *known = printed.at_least(*known);
    }
}

/// A number of tokens in an event, or 0 if there is none. It is capped so that no agent can make a sum overflow.
pub fn token_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}
