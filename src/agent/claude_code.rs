//! The adapter for Claude Code, which prints one JSON event a line with `--output-format stream-json`.
//!
//! An `assistant` event holds a message from the model, a `user` event the results of tools, and a `stream_event` a
//! part of a message that is still being written. A `result` event ends the run and gives its totals.

use super::entry::{Addition, Entry, EntryKind, readable_text};
use super::totals::{OutputTotals, TokenScope, token_count};
use crate::model::TokenCounts;
use serde_json::Value;

/// Claude Code prints its own errors as messages from a model of this name. They are not turns.
const SYNTHETIC_MODEL: &str = "<synthetic>";

/// Adds one event to `totals`, and returns what it adds to the transcript.
pub fn read_event(totals: &mut OutputTotals, event: &Value) -> Addition {
    let message = &event["message"];
    let blocks = message["content"].as_array().into_iter().flatten();
    match event["type"].as_str() {
        Some("assistant") if message["model"] != SYNTHETIC_MODEL => {
            let addition = count_message(totals, message);
            Addition { entries: blocks.filter_map(|block| read_block(totals, block)).collect(), ..addition }
        }
        Some("stream_event") => count_partial_message(totals, &event["event"]),
        Some("user") => {
            let results = blocks.filter(|block| block["type"] == "tool_result").map(|block| {
                let text = readable_text(&block["content"]);
                Entry::result(block["tool_use_id"].as_str(), &text, block["is_error"] == true)
            });
            Addition { entries: results.collect(), ..Addition::default() }
        }
        Some("system") => {
            let failed =
                event["mcp_servers"].as_array().into_iter().flatten().filter(|server| server["status"] == "failed");
            let as_error = |server: &Value| {
                Entry::new(EntryKind::Error, &format!("the MCP server {} did not start", server["name"]))
            };
            Addition { entries: failed.map(as_error).collect(), ..Addition::default() }
        }
        Some("result") => read_end_of_run(totals, event),
        _ => Addition::default(),
    }
}

/// The id by which the conversation can be continued, if the event has it.
pub fn conversation_id(event: &Value) -> Option<&str> {
    event["session_id"].as_str()
}

pub fn ends_run(event: &Value) -> bool {
    event["type"] == "result"
}

/// Whether the event that ends a run says that Claude Code stopped itself because its budget was spent.
pub fn reports_spent_budget(event: &Value) -> bool {
    event["subtype"] == "error_max_budget_usd"
}

/// Counts a message and its tokens. It is printed once for each of its blocks, so only a new id is a new turn.
fn count_message(totals: &mut OutputTotals, message: &Value) -> Addition {
    let id = message["id"].to_string();
    let scope = TokenScope::Message(id.clone());
    if !totals.tokens.contains_key(&scope) {
        totals.turns += 1;
        totals.cost = None;
    }
    let tokens = tokens_in(&message["usage"]);
    totals.raise_tokens_to(scope, tokens);
    totals.current_answer = Some(id);
    let model = message["model"].as_str().map(str::to_owned);
    let tokens = message["usage"].is_object().then_some(tokens);
    Addition { answer: totals.current_answer.clone(), model, tokens, ..Addition::default() }
}

/// Counts the inner event of a `stream_event`.
fn count_partial_message(totals: &mut OutputTotals, event: &Value) -> Addition {
    match (event["type"].as_str(), totals.current_answer.clone()) {
        (Some("message_start"), _) => count_message(totals, &event["message"]),
        // Only this event has a message's real count of output tokens.
        (Some("message_delta"), Some(id)) => {
            let tokens =
                TokenCounts { output: token_count(&event["usage"]["output_tokens"]), ..TokenCounts::default() };
            if let Some(known) = totals.tokens.get_mut(&TokenScope::Message(id.clone())) {
                *known = known.at_least(tokens);
            }
            Addition { answer: Some(id), tokens: Some(tokens), ..Addition::default() }
        }
        _ => Addition::default(),
    }
}

/// Reads one block of a message. Only text, thinking and tool calls are entries.
fn read_block(totals: &mut OutputTotals, block: &Value) -> Option<Entry> {
    match block["type"].as_str()? {
        "text" => {
            totals.last_message = block["text"].as_str().map(str::to_owned);
            Some(Entry::from_json(EntryKind::Agent, &block["text"]))
        }
        "thinking" if block["thinking"] != "" => Some(Entry::from_json(EntryKind::Reasoning, &block["thinking"])),
        "tool_use" => {
            totals.tool_calls += 1;
            Some(Entry::tool_call(block["id"].as_str(), block["name"].as_str().unwrap_or_default(), &block["input"]))
        }
        _ => None,
    }
}

/// Takes the totals from a `result` event, and returns its error if it has one.
fn read_end_of_run(totals: &mut OutputTotals, event: &Value) -> Addition {
    totals.cost = event["total_cost_usd"].as_f64().filter(|cost| *cost >= 0.0);
    // The run's total replaces the counts of its messages, since it also covers requests that printed no message.
    let total = tokens_in(&event["usage"]);
    if total != TokenCounts::default() {
        totals.tokens.retain(|scope, _| matches!(scope, TokenScope::Run { .. }));
        totals.tokens.insert(TokenScope::Run { turns_at_end: totals.turns }, total);
    }
    if event["is_error"] == true {
        return Entry::from_json(EntryKind::Error, event.get("result").unwrap_or(&event["subtype"])).into();
    }
    Addition::default()
}

/// Reads a `usage` object.
fn tokens_in(usage: &Value) -> TokenCounts {
    let hour_cache_writes = token_count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);
    TokenCounts {
        input: token_count(&usage["input_tokens"]),
        cached: token_count(&usage["cache_read_input_tokens"]),
        cache_writes: token_count(&usage["cache_creation_input_tokens"]).saturating_sub(hour_cache_writes),
        hour_cache_writes,
        output: token_count(&usage["output_tokens"]),
    }
}
