//! Writes an attempt's transcript in ATIF 1.8, the Agent Trajectory Interchange Format of Harbor, another harness.

use super::WRITE_ACTION;
use crate::agent::{Agent, Entry, EntryKind, Step, Transcript};
use crate::diagnostic::{ErrorContext, Result};
use crate::ledger::{AttemptResult, Ledger};
use crate::model::{PinKey, Size};
use serde_json::{Value, json};
use std::io::Write;

/// The most text that one file holds. The steps after that are left out, and its `notes` say so.
const MAX_TEXT: Size = Size::mebibytes(64);

/// Writes one attempt as a JSON document, a step at a time.
pub fn write(ledger: &Ledger, result: &AttemptResult, out: &mut dyn Write) -> Result<()> {
    let action = format!("read the transcript of {}", result.attempt);
    let format = result.report.as_ref().map(|report| report.format).unwrap_or_default();
    let transcript = Transcript::open(&ledger.attempt_folder(&result.attempt), format).doing(&action)?;

    let head = json!({"schema_version": "ATIF-v1.8", "session_id": result.attempt, "agent": agent(ledger, result)?});
    write!(out, "{{{},\"steps\":[", members(&head)).doing(WRITE_ACTION)?;
    let mut count = 0;
    let mut text_bytes = 0;
    let mut notes = None;
    for step in transcript.into_iter().flatten() {
        let step = step.doing(&action)?;
        text_bytes += step.text_bytes() as u64;
        if text_bytes > MAX_TEXT.0 {
            notes = Some(format!("The steps after the first {MAX_TEXT} of text are left out."));
            break;
        }
        let separator = if count == 0 { "" } else { "," };
        write!(out, "{separator}\n{}", step_json(&step)).doing(WRITE_ACTION)?;
        count += 1;
    }
    if count == 0 {
        // The format asks for at least one step.
        let message = "There is no transcript: no agent ran, or the attempt's files have been deleted.";
        write!(out, "\n{}", json!({"step_id": 1, "source": "system", "message": message})).doing(WRITE_ACTION)?;
        count = 1;
    }
    let tail = json!({"notes": notes, "final_metrics": final_metrics(result, count), "extra": outcome(result)});
    writeln!(out, "\n],{}}}", members(&without_nulls(tail))).doing(WRITE_ACTION)
}

/// The JSON of an object, without its braces.
fn members(object: &Value) -> String {
    let text = object.to_string();
    text[1..text.len() - 1].into()
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}

fn agent(ledger: &Ledger, result: &AttemptResult) -> Result<Value> {
    let pins = ledger.pins(&result.batch)?;
    let keys = [Some(result.variant.clone()), None].map(|variant| PinKey::Agent { variant });
    let version =
        keys.iter().find_map(|key| pins.get(key)).map_or("unknown", |version| Agent::program_in_version(version));
    Ok(without_nulls(json!({"name": result.agent, "version": version, "model_name": result.model})))
}

fn step_json(step: &Step) -> Value {
    let of_kind = |kind: EntryKind| step.entries.iter().filter(move |entry| entry.kind == kind);
    let text_of = |kinds: &[EntryKind]| {
        let texts: Vec<&str> =
            step.entries.iter().filter(|entry| kinds.contains(&entry.kind)).map(|entry| entry.text.as_str()).collect();
        (!texts.is_empty()).then(|| texts.join("\n"))
    };
    let error = text_of(&[EntryKind::Error]);
    let message = text_of(&[EntryKind::System, EntryKind::Prompt, EntryKind::Agent, EntryKind::Output]);
    let source = match step.entries[0].kind {
        EntryKind::Prompt => "user",
        EntryKind::System | EntryKind::Result => "system",
        EntryKind::Error if step.usage.tokens.is_none() => "system",
        _ => "agent",
    };
    let calls: Vec<&Entry> = of_kind(EntryKind::Tool).collect();
    let mut json = json!({
        "step_id": step.number,
        "timestamp": step.at,
        "source": source,
        "message": message.as_ref().or(error.as_ref()).map_or("", String::as_str),
        "observation": observation(step.number, &calls, of_kind(EntryKind::Result)),
        "extra": error.map(|error| json!({"error": error})),
    });
    // The format allows these only in an agent's step.
    if source == "agent" {
        let tool_calls: Vec<Value> = calls.iter().enumerate().map(|(index, call)| {
            json!({"tool_call_id": call_id(step.number, index, call), "function_name": call.tool, "arguments": call.arguments})
        }).collect();
        json["model_name"] = json!(step.usage.model);
        json["reasoning_content"] = json!(text_of(&[EntryKind::Reasoning]));
        json["tool_calls"] = if tool_calls.is_empty() { Value::Null } else { tool_calls.into() };
        json["metrics"] = metrics(step);
    }
    without_nulls(json)
}

/// A call's own id, or one that is made from its place.
fn call_id(step: u32, index: usize, call: &Entry) -> String {
    call.call.clone().unwrap_or_else(|| format!("step-{step}-call-{}", index + 1))
}

/// A step's results. Each names the first of `calls` that has its id and no result yet, if there is one.
fn observation<'a>(step: u32, calls: &[&Entry], results: impl Iterator<Item = &'a Entry>) -> Option<Value> {
    let mut unanswered: Vec<(usize, &Entry)> = calls.iter().copied().enumerate().collect();
    let mut observed = Vec::new();
    for result in results {
        let position = unanswered.iter().position(|(_, call)| call.call == result.call);
        let source =
            position.map(|position| unanswered.remove(position)).map(|(index, call)| call_id(step, index, call));
        let extra = result.is_error.then(|| json!({"is_error": true}));
        observed.push(without_nulls(json!({"source_call_id": source, "content": result.text, "extra": extra})));
    }
    (!observed.is_empty()).then(|| json!({"results": observed}))
}

/// In this format, the count of the prompt includes what was cached.
fn metrics(step: &Step) -> Value {
    let Some(counts) = step.usage.tokens else { return Value::Null };
    let tokens = counts.summed();
    without_nulls(json!({
        "prompt_tokens": tokens.input.saturating_add(tokens.cached),
        "completion_tokens": tokens.output,
        "cached_tokens": tokens.cached,
        "cost_usd": step.usage.cost,
        "extra": {"cache_creation_input_tokens": counts.all_cache_writes()},
    }))
}

fn final_metrics(result: &AttemptResult, steps: u32) -> Value {
    let report = result.report.as_ref();
    let tokens = report.and_then(|report| report.tokens);
    without_nulls(json!({
        "total_prompt_tokens": tokens.map(|tokens| tokens.input.saturating_add(tokens.cached)),
        "total_completion_tokens": tokens.map(|tokens| tokens.output),
        "total_cached_tokens": tokens.map(|tokens| tokens.cached),
        "total_cost_usd": result.cost(),
        "total_steps": steps,
        "extra": report.map(|report| json!({"tokens_metered": report.tokens_metered, "cost_metered": report.cost_metered})),
    }))
}

/// What labctl knows of the attempt and the format has no field for.
fn outcome(result: &AttemptResult) -> Value {
    json!({
        "batch": result.batch,
        "trial": result.trial,
        "assignment": result.assignment,
        "variant": result.variant,
        "final": result.is_final,
        "verdict": result.verdict,
        "cause": result.cause,
    })
}
