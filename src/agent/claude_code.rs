//! Reads Claude Code's `stream-json` events.

use super::transcript::{Entry, Transcript, count, entry};
use crate::model::Tokens;
use serde_json::Value;

pub fn read(transcript: &mut Transcript, event: &Value) -> Vec<Entry> {
    if let Some(id) = event["session_id"].as_str() {
        transcript.conversation = Some(id.into());
    }
    let blocks = event["message"]["content"].as_array().into_iter().flatten();
    match event["type"].as_str() {
        // It words its own errors as messages from a model of this name.
        Some("assistant") if event["message"]["model"] != "<synthetic>" => {
            record(transcript, &event["message"]);
            blocks.filter_map(|block| read_block(transcript, block)).collect()
        }
        Some("stream_event") => {
            match event["event"]["type"].as_str() {
                Some("message_start") => record(transcript, &event["event"]["message"]),
                // Only this has the real count of output tokens.
                Some("message_delta") => {
                    let output = count(&event["event"]["usage"]["output_tokens"]);
                    transcript
                        .tokens
                        .entry(transcript.latest.clone())
                        .and_modify(|tokens| tokens.output = tokens.output.max(output));
                }
                _ => {}
            }
            Vec::new()
        }
        Some("user") => blocks
            .filter(|block| block["type"] == "tool_result")
            .map(|block| entry("result", &block["content"]))
            .collect(),
        Some("result") => read_result(transcript, event),
        _ => Vec::new(),
    }
}

/// A message is printed once for each of its blocks.
fn record(transcript: &mut Transcript, message: &Value) {
    transcript.latest = format!("message {}", message["id"]);
    if !transcript.tokens.contains_key(&transcript.latest) {
        (transcript.turns, transcript.cost) = (transcript.turns + 1, None);
    }
    let known = transcript.tokens.entry(transcript.latest.clone()).or_default();
    *known = tokens(&message["usage"]).max(*known);
}

fn read_block(transcript: &mut Transcript, block: &Value) -> Option<Entry> {
    match block["type"].as_str()? {
        "text" => {
            transcript.last_message = block["text"].as_str().map(str::to_owned);
            Some(entry("agent", &block["text"]))
        }
        "tool_use" => {
            transcript.tool_calls += 1;
            let input = entry("tool", block["input"].get("command").unwrap_or(&block["input"]));
            Some(Entry { text: format!("{}: {}", block["name"].as_str().unwrap_or_default(), input.text), ..input })
        }
        _ => None,
    }
}

fn read_result(transcript: &mut Transcript, event: &Value) -> Vec<Entry> {
    transcript.cost = event["total_cost_usd"].as_f64().filter(|cost| *cost >= 0.0);
    transcript.has_met_budget = event["subtype"] == "error_max_budget_usd";
    // The total also counts requests that it printed no message for.
    let total = tokens(&event["usage"]);
    if total != Tokens::default() {
        transcript.tokens.retain(|name, _| name.starts_with("run "));
        transcript.tokens.insert(format!("run {}", transcript.turns), total);
    }
    (event["is_error"] == true)
        .then(|| entry("error", event.get("result").unwrap_or(&event["subtype"])))
        .into_iter()
        .collect()
}

fn tokens(usage: &Value) -> Tokens {
    let input = count(&usage["input_tokens"]) + count(&usage["cache_creation_input_tokens"]);
    Tokens { input, cached: count(&usage["cache_read_input_tokens"]), output: count(&usage["output_tokens"]) }
}
