//! Tests that each source of a transcript gives the same kind of steps.

use super::*;
use serde_json::{Value, json};

fn steps_of(format: TranscriptFormat, files: &[(&str, String)]) -> Vec<Step> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    Transcript::open(folder.path(), format).unwrap().unwrap().map(Result::unwrap).collect()
}

/// Each step as its entries, such as "tool Bash: ls | result a".
fn outline(steps: &[Step]) -> Vec<String> {
    assert!(steps.iter().zip(1..).all(|(step, number)| step.number == number));
    let describe = |entry: &Entry| format!("{} {}", <&str>::from(entry.kind), entry.text);
    steps.iter().map(|step| step.entries.iter().map(describe).collect::<Vec<_>>().join(" | ")).collect()
}

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

#[test]
fn claude_codes_results_join_their_calls_although_subagents_interleave() {
    let said = |id: &str, block: Value| json!({"type": "assistant", "message": {"id": id, "model": "m", "content": [block], "usage": {"input_tokens": 5, "cache_creation_input_tokens": 2}}});
    let call =
        |id: &str, command: &str| json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}});
    let result = |id: &str| json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": id, "content": id, "is_error": id == "c2"}]}});
    let log = lines(&[
        said("a", json!({"type": "text", "text": "Looking."})),
        said("a", call("c1", "ls")),
        json!({"type": "stream_event", "event": {"type": "message_delta", "usage": {"output_tokens": 9}}}),
        said("b", call("c2", "pwd")),
        result("c2"),
        result("c1"),
        result("unknown"),
    ]);
    let steps = steps_of(TranscriptFormat::ClaudeCode, &[(PROMPT_FILE, "Do it.".into()), (OUTPUT_FILE, log)]);
    assert_eq!(
        outline(&steps),
        ["prompt Do it.", "agent Looking. | tool Bash: ls | result c1", "tool Bash: pwd | result c2", "result unknown"]
    );
    let tokens = steps[1].usage.tokens.unwrap();
    assert_eq!((tokens.input, tokens.cache_writes, tokens.output), (5, 2, 9));
    assert_eq!([steps[1].entries[2].is_error, steps[2].entries[1].is_error], [false, true]);
}

#[test]
fn codexs_rounds_stay_apart_and_a_command_that_never_ended_is_shown() {
    let item = |event: &str, command: &str, output: &str| json!({"type": event, "item": {"id": "item_0", "type": "command_execution", "command": command, "aggregated_output": output}});
    let start = json!({"type": "thread.started", "thread_id": "t"});
    let first = lines(&[
        start.clone(),
        item("item.started", "ls", ""),
        item("item.completed", "ls", "a"),
        json!({"type": "turn.completed", "usage": {"input_tokens": 30, "cached_input_tokens": 10}}),
    ]);
    let marks = lines(&[
        json!({"offset": 0, "at": "2026-01-01T00:00:00Z"}),
        json!({"offset": first.len(), "at": "2026-01-01T00:00:09Z", "prompt": "Mend it."}),
    ]);
    let log = first + &lines(&[start, item("item.started", "sleep 999", "")]);
    let steps = steps_of(TranscriptFormat::Codex, &[(OUTPUT_FILE, log), (TIMES_FILE, marks)]);
    assert_eq!(outline(&steps), ["tool ls | result a", "prompt Mend it.", "tool sleep 999"]);
    assert_eq!(steps[0].usage.tokens.map(|tokens| (tokens.input, tokens.cached)), Some((20, 10)));
    assert_eq!(steps[2].at.unwrap().seconds_after(steps[0].at.unwrap()), 9.0);
}

#[test]
fn the_models_traffic_comes_before_plain_output() {
    let line = |from: &str, entries: Value| json!({"at": "2026-01-01T00:00:00Z", "from": from, "entries": entries});
    let traffic = lines(&[
        line("agent", json!([{"kind": "system", "text": "Be brief."}, {"kind": "prompt", "text": "Do it."}])),
        line("model", json!([{"kind": "tool", "tool": "sh", "call": "", "text": r#"{"command": "ls"}"#}])),
        line("agent", json!([{"kind": "result", "call": "made-up", "text": "a"}])),
        json!("damaged"),
        line("model", json!([{"kind": "agent", "text": "Done."}])),
    ]);
    assert_eq!(traffic::last_message(&traffic).as_deref(), Some("Done."));
    let files = [(PROMPT_FILE, "Do it.".into()), (TRAFFIC_FILE, traffic), (OUTPUT_FILE, "one\ntwo".into())];
    assert_eq!(
        outline(&steps_of(TranscriptFormat::Text, &files)),
        ["system Be brief.", "prompt Do it.", "tool sh: ls | result a", "agent Done.", "output one | output two"]
    );
}

#[test]
fn long_output_is_capped_and_split_into_steps() {
    let log = format!("{}\nafter\n{}", "é".repeat(MAX_LINE_BYTES), "a line\n".repeat(10_000));
    let steps = steps_of(TranscriptFormat::Text, &[(OUTPUT_FILE, log)]);
    assert!(steps[0].text_bytes() < 66_000 && steps[0].entries[0].text.contains("bytes are left out]"));
    assert_eq!((steps.len(), steps[1].entries[0].text.as_str()), (6, "after"));
}
