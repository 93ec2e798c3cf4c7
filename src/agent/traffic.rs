//! Reads the steps that a worker's gateway has written down from the requests to the model and its answers.
//!
//! They make the transcript of an agent whose own output labctl cannot read. `templates/gateway/model/steps.cjs`
//! writes them.

use super::entry::{Addition, Entry, EntryKind};
use super::output_reader::shorten_last_message;
use crate::model::{Time, TokenCounts};
use serde::Deserialize;
use serde_json::Value;

/// The name of their copy in an attempt's folder.
pub const TRAFFIC_FILE: &str = "model-steps.jsonl";

/// What was new in one request, or one answer.
#[derive(Deserialize)]
struct TrafficLine {
    at: Time,
    from: Sender,
    model: Option<String>,
    tokens: Option<TokenCounts>,
    cost: Option<f64>,
    entries: Vec<TrafficEntry>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Sender {
    Agent,
    Model,
}

#[derive(Deserialize)]
struct TrafficEntry {
    kind: EntryKind,
    /// For a tool call, its arguments.
    text: String,
    tool: Option<String>,
    call: Option<String>,
    #[serde(default)]
    is_error: bool,
}

/// What the line at `offset` in the file adds to the transcript. `None` if it is damaged.
pub fn read_line(line: &str, offset: u64) -> Option<Addition> {
    let TrafficLine { at, from, model, tokens, cost, entries } = serde_json::from_str(line).ok()?;
    let answer = (from == Sender::Model).then(|| format!("traffic {offset}"));
    Some(Addition {
        entries: entries.into_iter().map(Entry::from).collect(),
        answer,
        at: Some(at),
        model,
        tokens,
        cost,
    })
}

/// The last thing that the model said in these lines of the file.
pub fn last_message(lines: &str) -> Option<String> {
    let mut entries =
        lines.lines().rev().filter_map(|line| read_line(line, 0)).flat_map(|line| line.entries.into_iter().rev());
    entries.find(|entry| entry.kind == EntryKind::Agent).map(|entry| shorten_last_message(&entry.text))
}

impl From<TrafficEntry> for Entry {
    fn from(TrafficEntry { kind, text, tool, call, is_error }: TrafficEntry) -> Self {
        match kind {
            EntryKind::Tool => {
                let json = if text.is_empty() { "{}" } else { &text };
                let input = serde_json::from_str(json).unwrap_or(Value::String(text));
                Self::tool_call(call.as_deref(), &tool.unwrap_or_default(), &input)
            }
            EntryKind::Result => Self::result(call.as_deref(), &text, is_error),
            _ => Self::new(kind, &text),
        }
    }
}
