//! The adapter for Codex, which prints one JSON event a line with `codex exec --json`.
//!
//! Those events give usage only at the end of each round. An agent's `meter` script may also print usage lines from
//! Codex's own session file while it works, and they are read here too.

use super::entry::{Addition, Entry, EntryKind, readable_text};
use super::totals::{OutputTotals, TokenScope, token_count};
use crate::model::TokenCounts;
use serde_json::{Value, json};

/// Adds one event to `totals`, and returns what it adds to the transcript.
pub fn read_event(totals: &mut OutputTotals, event: &Value) -> Addition {
    let item = &event["item"];
    match event["type"].as_str() {
        Some("thread.started") => totals.runs += 1,
        // A command that never ends has only this event.
        Some("item.started") if item["type"] == "command_execution" => {
            return as_answer(totals, item, vec![tool_call(totals, item)]);
        }
        Some("item.completed") => return read_item(totals, item),
        Some("turn.completed") => return read_end_of_run(totals, &event["usage"]),
        Some("turn.failed") => return Entry::from_json(EntryKind::Error, &event["error"]["message"]).into(),
        // Anything else may be a line of the session file.
        _ => count_usage(totals, &event["payload"]["info"]["total_token_usage"]),
    }
    Addition::default()
}

pub fn starts_conversation(event: &Value) -> bool {
    event["type"] == "thread.started"
}

/// The id by which a conversation can be continued, from the event that starts it.
pub fn conversation_id(event: &Value) -> Option<&str> {
    event["thread_id"].as_str()
}

/// Reads one finished item of Codex's work. An item of any type that is not named here is a tool call.
fn read_item(totals: &mut OutputTotals, item: &Value) -> Addition {
    let entries = match item["type"].as_str() {
        Some("agent_message") => {
            totals.turns += 1;
            totals.last_message = item["text"].as_str().map(str::to_owned);
            vec![Entry::from_json(EntryKind::Agent, &item["text"])]
        }
        Some("error") => return Entry::from_json(EntryKind::Error, &item["message"]).into(),
        Some("reasoning") => vec![Entry::from_json(EntryKind::Reasoning, &item["text"])],
        Some("todo_list") => return Addition::default(),
        _ => {
            let call = tool_call(totals, item);
            let result = item
                .get("aggregated_output")
                .or(item["result"].get("content"))
                .map(|output| Entry::result(call.call.as_deref(), &readable_text(output), item["status"] == "failed"));
            let addition = as_answer(totals, item, std::iter::once(call).chain(result).collect());
            totals.turns += 1;
            totals.tool_calls += 1;
            return addition;
        }
    };
    as_answer(totals, item, entries)
}

fn tool_call(totals: &OutputTotals, item: &Value) -> Entry {
    let id = item_id(totals, item);
    let tool = item["type"].as_str().unwrap_or_default();
    let input = item.get("command").map_or_else(|| item.clone(), |command| json!({"command": command}));
    // The type is no tool's name, so people are shown the command alone.
    let shown = Entry::from_json(EntryKind::Tool, item.get("command").unwrap_or(item));
    Entry { text: shown.text, ..Entry::tool_call(Some(&id), tool, &input) }
}

/// Makes an item a step of its own, since Codex does not say which items came in one answer.
fn as_answer(totals: &mut OutputTotals, item: &Value, entries: Vec<Entry>) -> Addition {
    totals.current_answer = Some(item_id(totals, item));
    Addition { entries, answer: totals.current_answer.clone(), ..Addition::default() }
}

/// Codex numbers its items afresh in each run.
fn item_id(totals: &OutputTotals, item: &Value) -> String {
    let id = item["id"].as_str().map_or_else(|| format!("turn_{}", totals.turns), str::to_owned);
    format!("{}-{id}", totals.runs)
}

/// Counts the usage at the end of a run, and gives all that the run has used to its last step.
fn read_end_of_run(totals: &mut OutputTotals, usage: &Value) -> Addition {
    let before = totals.total_tokens().unwrap_or_default();
    count_usage(totals, usage);
    let tokens = totals.total_tokens().map(|tokens| tokens.minus(before));
    Addition { answer: totals.current_answer.take(), tokens, ..Addition::default() }
}

/// Records a usage object. Codex's counts are running totals, and its count of input includes what was cached.
fn count_usage(totals: &mut OutputTotals, usage: &Value) {
    if !usage.is_object() {
        return;
    }
    let cached = token_count(&usage["cached_input_tokens"]);
    let input = token_count(&usage["input_tokens"]).saturating_sub(cached);
    let output = token_count(&usage["output_tokens"]);
    totals.raise_tokens_to(TokenScope::Conversation, TokenCounts { input, cached, output, ..TokenCounts::default() });
}
