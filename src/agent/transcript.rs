//! Follows what an agent prints, line by line, so that a run that is killed has its figures too.

use super::{claude_code, codex};
use crate::model::{Prices, Report, Tokens};
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;

/// A longer line is a tool's output, and holds no figures.
const LONGEST_LINE: usize = 4 << 20;
const LONGEST_MESSAGE: usize = 8 << 10;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    #[default]
    Text,
    ClaudeCode,
    Codex,
}

/// One step of a readable transcript.
#[derive(Debug, PartialEq, serde::Serialize)]
pub struct Entry {
    /// `agent`, `tool`, `result`, `error` or `output`.
    pub kind: &'static str,
    pub text: String,
}

#[derive(Default)]
pub struct Transcript {
    format: Format,
    prices: Option<Prices>,
    pending: Vec<u8>,
    pub(super) turns: u32,
    pub(super) tool_calls: u32,
    /// The latest count for each message or conversation.
    pub(super) tokens: HashMap<String, Tokens>,
    /// The name in `tokens` of the message that is being written.
    pub(super) latest: String,
    /// What the agent says that everything so far has cost. More messages outdate it.
    pub(super) cost: Option<f64>,
    pub(super) last_message: Option<String>,
    /// What the agent calls this conversation, for continuing it.
    pub conversation: Option<String>,
    pub has_met_budget: bool,
}

impl Transcript {
    pub fn new(format: Format, prices: Option<Prices>) -> Self {
        Self { format, prices, ..Self::default() }
    }

    /// For a saved log, whose format its report names.
    pub fn for_reading(report: Option<&Report>) -> Self {
        Self::new(report.and_then(|report| report.format.parse().ok()).unwrap_or_default(), None)
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        if self.format == Format::Text {
            return;
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.pending.len() < LONGEST_LINE {
                self.pending.extend(piece);
            }
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.pending);
                self.read_line(&String::from_utf8_lossy(&line));
            }
        }
    }

    /// Takes in one line, and returns what a person would want to read of it.
    pub fn read_line(&mut self, line: &str) -> Vec<Entry> {
        match (self.format, serde_json::from_str::<Value>(line).ok().filter(Value::is_object)) {
            (Format::ClaudeCode, Some(event)) => claude_code::read(self, &event),
            (Format::Codex, Some(event)) => codex::read(self, &event),
            _ => vec![Entry { kind: "output", text: line.trim_end().into() }],
        }
    }

    pub fn begin_round(&mut self) {
        self.has_met_budget = false;
    }

    /// `None` for an agent whose output labctl cannot read.
    pub fn report(&self) -> Option<Report> {
        let tokens = self.tokens.values().copied().reduce(Tokens::plus);
        (self.format != Format::Text).then(|| Report {
            format: self.format.to_string(),
            turns: self.turns,
            tool_calls: self.tool_calls,
            tokens,
            // The operator's prices win: an agent that talks to another provider has the wrong ones.
            cost: self.prices.zip(tokens).map(|(prices, tokens)| prices.of(tokens)).or(self.cost),
            last_message: self.last_message.as_ref().map(|text| text.chars().take(LONGEST_MESSAGE).collect()),
        })
    }
}

pub(super) fn entry(kind: &'static str, text: &Value) -> Entry {
    let text = match text {
        Value::String(text) => text.clone(),
        Value::Array(blocks) if blocks.iter().all(|block| block["text"].is_string()) => {
            blocks.iter().filter_map(|block| block["text"].as_str()).collect()
        }
        other => other.to_string(),
    };
    Entry { kind, text }
}

pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: &str = r#"{"type":"assistant","message":{"id":"m1","content":[{"type":"text","text":"hi"}],"usage":{"input_tokens":1000,"cache_read_input_tokens":200,"output_tokens":N}}}"#;

    #[test]
    fn a_killed_run_has_its_tokens_and_a_cost_only_if_there_are_prices() {
        let printed =
            format!("{}\nnoise\n{}\n{{\"type\":\"assis", MESSAGE.replace('N', "1"), MESSAGE.replace('N', "50"));
        for (prices, cost) in [(None, None), (Some("10,1,100".parse().unwrap()), Some(0.0152))] {
            let mut transcript = Transcript::new(Format::ClaudeCode, prices);
            printed.as_bytes().chunks(7).for_each(|chunk| transcript.feed(chunk));
            let report = transcript.report().unwrap();
            assert_eq!(
                (report.turns, report.tokens, report.cost),
                (1, Some(Tokens { input: 1000, cached: 200, output: 50 }), cost)
            );
        }
    }

    #[test]
    fn a_run_that_printed_nothing_has_no_tokens_rather_than_none_used() {
        let report = Transcript::new(Format::Codex, "1,1,1".parse().ok()).report().unwrap();
        assert_eq!((report.tokens, report.cost), (None, None));
    }
}
