//! Reads the events of `codex exec --json`, and the usage lines of its own record.

use super::transcript::{Entry, Transcript, count, entry};
use crate::model::Tokens;
use serde_json::Value;

pub fn read(transcript: &mut Transcript, event: &Value) -> Vec<Entry> {
    let item = &event["item"];
    match (event["type"].as_str().unwrap_or_default(), item["type"].as_str().unwrap_or_default()) {
        ("thread.started", _) => transcript.conversation = event["thread_id"].as_str().map(str::to_owned),
        ("item.completed", "agent_message") => {
            transcript.turns += 1;
            transcript.last_message = item["text"].as_str().map(str::to_owned);
            return vec![entry("agent", &item["text"])];
        }
        ("item.completed", "error") => return vec![entry("error", &item["message"])],
        ("item.completed", "reasoning" | "todo_list") => {}
        ("item.completed", _) => {
            (transcript.turns, transcript.tool_calls) = (transcript.turns + 1, transcript.tool_calls + 1);
            let output = item.get("aggregated_output").map(|output| entry("result", output));
            return [entry("tool", item.get("command").unwrap_or(item))].into_iter().chain(output).collect();
        }
        ("turn.completed", _) => record(transcript, &event["usage"]),
        ("turn.failed", _) => return vec![entry("error", &event["error"]["message"])],
        _ => record(transcript, &event["payload"]["info"]["total_token_usage"]),
    }
    Vec::new()
}

/// Its counts are running totals, and its input includes what was cached.
fn record(transcript: &mut Transcript, usage: &Value) {
    if usage.is_object() {
        let cached = count(&usage["cached_input_tokens"]);
        let seen = Tokens {
            input: count(&usage["input_tokens"]).saturating_sub(cached),
            cached,
            output: count(&usage["output_tokens"]),
        };
        let total = transcript.tokens.entry(String::new()).or_default();
        *total = seen.max(*total);
    }
}
