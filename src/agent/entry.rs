//! The smallest part of a transcript: a message, a tool call, its result, or a line of output.

use crate::model::{Time, TokenCounts};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The most of one entry's text that a transcript holds. Of a longer one it has the start and the end.
const MAX_TEXT_BYTES: usize = 64 << 10;

/// The same for the name of a tool or a model, and for the id of a call.
const MAX_NAME_CHARS: usize = 200;

/// One thing that was said or done, in the same form whichever agent it is from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub kind: EntryKind,
    /// What a person reads. For a tool call, that is the tool's name and its command or arguments.
    pub text: String,
    /// The id that ties a result to its tool call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The name of the tool that is called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Map<String, Value>>,
    /// Whether a result says that its tool failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EntryKind {
    /// The instructions that the agent's program gave its model.
    System,
    /// What the agent was asked.
    Prompt,
    /// Something that the agent said.
    Agent,
    /// What the model thought before it answered, where the provider shows that.
    Reasoning,
    /// A call of a tool.
    Tool,
    /// What a tool answered.
    Result,
    /// An error that the agent's program or its provider reported.
    Error,
    /// A line that is not a JSON event, or any line of an agent that prints plain text.
    Output,
}

/// What one line of a log adds to a transcript.
#[derive(Debug, Default)]
pub struct Addition {
    pub entries: Vec<Entry>,
    /// The id of the model's answer that it belongs to. Additions with the same id make one step.
    pub answer: Option<String>,
    pub at: Option<Time>,
    pub model: Option<String>,
    /// The answer's usage so far.
    pub tokens: Option<TokenCounts>,
    /// In dollars.
    pub cost: Option<f64>,
}

impl Entry {
    pub fn new(kind: EntryKind, text: &str) -> Self {
        Self { kind, text: shorten(text), call: None, tool: None, arguments: None, is_error: false }
    }

    /// An entry that shows a part of a JSON event.
    pub(super) fn from_json(kind: EntryKind, content: &Value) -> Self {
        Self::new(kind, &readable_text(content))
    }

    /// A call of `tool`. An `input` that is not an object, or is too long, becomes the one argument `input`.
    pub(super) fn tool_call(call: Option<&str>, tool: &str, input: &Value) -> Self {
        let tool = short_name(tool);
        let shown = readable_text(input.get("command").unwrap_or(input));
        let whole = readable_text(input);
        let arguments = match input {
            Value::Object(arguments) if whole.len() <= MAX_TEXT_BYTES => arguments.clone(),
            _ => Map::from_iter([("input".to_owned(), json!(shorten(&whole)))]),
        };
        let entry = Self::new(EntryKind::Tool, &format!("{tool}: {shown}"));
        Self { call: call_id(call), tool: Some(tool), arguments: Some(arguments), ..entry }
    }

    pub(super) fn result(call: Option<&str>, text: &str, is_error: bool) -> Self {
        Self { call: call_id(call), is_error, ..Self::new(EntryKind::Result, text) }
    }
}

impl From<Entry> for Addition {
    fn from(entry: Entry) -> Self {
        Self { entries: vec![entry], ..Self::default() }
    }
}

/// The text of a string or of a list of `{"text": …}` blocks. Anything else is given as JSON.
pub fn readable_text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) if blocks.iter().all(|block| block["text"].is_string()) => {
            blocks.iter().filter_map(|block| block["text"].as_str()).collect()
        }
        other => other.to_string(),
    }
}

pub fn short_name(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARS).collect()
}

fn call_id(call: Option<&str>) -> Option<String> {
    call.filter(|call| !call.is_empty()).map(short_name)
}

fn shorten(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.into();
    }
    let boundary_before = |index: usize| (0..=index).rev().find(|index| text.is_char_boundary(*index)).unwrap_or(0);
    let start = boundary_before(MAX_TEXT_BYTES / 2);
    let end = boundary_before(text.len() - MAX_TEXT_BYTES / 2);
    format!("{}\n[{} bytes are left out]\n{}", &text[..start], end - start, &text[end..])
}
