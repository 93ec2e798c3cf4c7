//! Turns what an agent prints into the entries of a transcript, and into its own account of what it has used.
//!
//! The output is read line by line as it arrives, so that a run that is killed has its figures too. An adapter for
//! each format reads the events.

use super::entry::{Addition, Entry, EntryKind};
use super::totals::OutputTotals;
use super::{claude_code, codex};
use crate::model::{AgentReport, TokenPrices, TranscriptFormat};
use serde_json::Value;

/// A line stops being buffered at this length. A longer one is a tool's output, and holds no figures.
pub const MAX_LINE_BYTES: usize = 4 << 20;

/// How much of the agent's last message a report keeps.
const MAX_MESSAGE_CHARS: usize = 8 << 10;

/// A reader of one agent's output, over all its rounds. It keeps the figures, and not the entries.
#[derive(Default)]
pub struct OutputReader {
    format: TranscriptFormat,
    /// The model's prices, if the operator gave them.
    prices: Option<TokenPrices>,
    /// The start of a line whose end has not arrived.
    partial_line: Vec<u8>,
    totals: OutputTotals,
    /// The agent's id for this conversation, by which a later round continues it.
    pub conversation: Option<String>,
    /// Whether the agent said, in this round, that it stopped because its budget was spent.
    pub has_met_budget: bool,
}

impl OutputReader {
    pub fn new(format: TranscriptFormat, prices: Option<TokenPrices>) -> Self {
        Self { format, prices, ..Self::default() }
    }

    /// Updates the figures from the next bytes of output, which may end in the middle of a line.
    pub fn feed(&mut self, bytes: &[u8]) {
        if self.format == TranscriptFormat::Text {
            return;
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.partial_line.len() < MAX_LINE_BYTES {
                self.partial_line.extend(piece);
            }
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial_line);
                self.read_line(&String::from_utf8_lossy(&line));
            }
        }
    }

    /// Updates the figures from one whole line, and returns what it adds to the transcript.
    pub fn read_line(&mut self, line: &str) -> Addition {
        let is_json = self.format != TranscriptFormat::Text;
        let event = if is_json { serde_json::from_str::<Value>(line).ok().filter(Value::is_object) } else { None };
        match (self.format, event) {
            (TranscriptFormat::ClaudeCode, Some(event)) => self.read_claude_code_event(&event),
            (TranscriptFormat::Codex, Some(event)) => self.read_codex_event(&event),
            _ => Entry::new(EntryKind::Output, line.trim_end()).into(),
        }
    }

    fn read_claude_code_event(&mut self, event: &Value) -> Addition {
        if let Some(id) = claude_code::conversation_id(event) {
            self.conversation = Some(id.into());
        }
        if claude_code::ends_run(event) {
            self.has_met_budget = claude_code::reports_spent_budget(event);
        }
        claude_code::read_event(&mut self.totals, event)
    }

    fn read_codex_event(&mut self, event: &Value) -> Addition {
        if codex::starts_conversation(event) {
            self.conversation = codex::conversation_id(event).map(str::to_owned);
        }
        codex::read_event(&mut self.totals, event)
    }

    /// Forgets what held only for the round before. The figures go on adding up.
    pub fn begin_round(&mut self) {
        self.has_met_budget = false;
    }

    /// The agent's own figures so far, or `None` for an agent that prints plain text.
    pub fn report(&self) -> Option<AgentReport> {
        if self.format == TranscriptFormat::Text {
            return None;
        }
        Some(AgentReport {
            format: self.format,
            turns: self.totals.turns,
            tool_calls: self.totals.tool_calls,
            last_message: self.totals.last_message.as_deref().map(shorten_last_message),
            ..AgentReport::from_own_account(self.totals.total_tokens(), self.totals.cost, self.prices)
        })
    }
}

pub fn shorten_last_message(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Prices, Tokens};

    fn prices(text: &str) -> Option<TokenPrices> {
        Some(text.parse::<Prices>().unwrap().into())
    }

    /// A message from Claude Code, in which `N` stands for its count of output tokens.
    const MESSAGE: &str = r#"{"type":"assistant","message":{"id":"m1","content":[{"type":"text","text":"hi"}],"usage":{"input_tokens":1000,"cache_read_input_tokens":200,"output_tokens":N}}}"#;

    #[test]
    fn a_killed_run_has_its_tokens_and_a_cost_only_if_there_are_prices() {
        let printed =
            format!("{}\nnoise\n{}\n{{\"type\":\"assis", MESSAGE.replace('N', "1"), MESSAGE.replace('N', "50"));
        for (prices, cost) in [(None, None), (prices("10,1,100"), Some(0.0152))] {
            let mut transcript = OutputReader::new(TranscriptFormat::ClaudeCode, prices);
            for chunk in printed.as_bytes().chunks(7) {
                transcript.feed(chunk);
            }
            let report = transcript.report().unwrap();
            assert_eq!(
                (report.turns, report.tokens, report.cost),
                (1, Some(Tokens { input: 1000, cached: 200, output: 50 }), cost)
            );
        }
    }

    #[test]
    fn a_run_that_printed_nothing_has_unknown_tokens_rather_than_zero() {
        let report = OutputReader::new(TranscriptFormat::Codex, prices("1,1,1")).report().unwrap();
        assert_eq!((report.tokens, report.cost), (None, None));
    }
}
