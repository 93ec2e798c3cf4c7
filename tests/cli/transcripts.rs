//! Tests the transcript of agents that need no gateway, and its export for other tools.

use crate::support::{HOSTILE, Lab, assert_contains, column, text};
use serde_json::{Value, json};
use std::path::Path;

/// Exports every attempt of the lab as ATIF, and returns each document, with the attempt's id as its `session_id`.
///
/// Where `scripts/matrix` has installed Harbor, that project's own validator judges each file.
pub fn export_atif(lab: &Lab) -> Vec<Value> {
    lab.run("export --all --format atif --out atif").ok();
    let mut documents = Vec::new();
    for result in lab.run("results --all --json").json().as_array().unwrap() {
        let file = lab.root.join(format!("atif/{}.json", text(&result["attempt"])));
        validate_with_harbor(&file);
        let document: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let steps = document["steps"].as_array().unwrap();
        assert!(!steps.is_empty() && steps.iter().zip(1..).all(|(step, number)| step["step_id"] == number));
        assert_eq!(document["session_id"], result["attempt"]);
        documents.push(document);
    }
    documents
}

fn validate_with_harbor(file: &Path) {
    let Some(python) = std::env::var_os("LABCTL_TEST_HARBOR_PYTHON") else { return };
    let output =
        std::process::Command::new(python).args(["-m", "harbor.utils.trajectory_validator"]).arg(file).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

#[test]
fn an_agent_with_no_reader_and_no_gateway_has_its_prompts_and_its_output_as_steps() {
    let lab = lab!(Process);
    let detail = lab.attempt("--rounds 2", r#"echo "the password is $PASSWORD"; printf 'not \377 text\n'"#);
    let printed = lab.run(&format!("show --transcript --json {}", text(&detail["attempt"]))).ok().stdout;
    let entries: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(column(&entries, "kind"), ["prompt", "output", "output", "prompt", "output", "output"]);
    assert_eq!(column(&entries, "step"), ["1", "2", "2", "3", "4", "4"]);
    assert_eq!(entries[1]["text"], "the password is [secret]");
    assert_contains(&text(&entries[3]["text"]), &["Your work failed these checks"]);
    let times = column(&entries, "at");
    assert!(times.is_sorted() && times[0] < times[5], "{times:?}");

    let steps = export_atif(&lab).remove(0)["steps"].take();
    assert_eq!(column(steps.as_array().unwrap(), "source"), ["user", "agent", "user", "agent"]);
    lab.run("export --format atif").exits(2, &["exported to a folder", "--out"]);
}

#[test]
fn whatever_an_agent_prints_exports_as_valid_steps() {
    let lab = lab!(Process);
    let call = |id: Value, input: Value| json!({"type": "tool_use", "id": id, "name": "Bash", "input": input});
    let result = |id: Value| json!({"type": "tool_result", "tool_use_id": id, "content": HOSTILE, "is_error": true});
    let usage =
        json!({"input_tokens": 5, "cache_read_input_tokens": 7, "cache_creation_input_tokens": 1, "output_tokens": 2});
    let calls = [call(json!("c"), json!({"command": "ls"})), call(Value::Null, json!("no object"))];
    let events = [
        json!({"type": "assistant", "message": {"id": "m", "model": "big", "content": calls, "usage": usage}}),
        json!({"type": "user", "message": {"content": [result(json!("c")), result(Value::Null), result(json!("stray"))]}}),
        json!({"type": "result", "is_error": true, "result": "gave up", "total_cost_usd": 0.5}),
    ];
    let command = format!("cat <<'EVENTS'\n{}\nEVENTS", events.map(|event| event.to_string()).join("\n"));
    lab.write("agents/odd.yaml", &json!({"format": "claude-code", "command": command}).to_string());
    lab.run("run -a fetch --agent odd").ok();

    let document = export_atif(&lab).remove(0);
    let steps = document["steps"].as_array().unwrap();
    assert_eq!(column(steps, "source"), ["user", "agent", "system", "system"]);
    assert_eq!(
        column(steps[1]["observation"]["results"].as_array().unwrap(), "source_call_id"),
        ["c", "step-2-call-2"]
    );
    assert_eq!(steps[1]["tool_calls"][1]["arguments"], json!({"input": "no object"}));
    assert_eq!([&steps[1]["metrics"]["prompt_tokens"], &steps[1]["metrics"]["cached_tokens"]], [13, 7]);
    assert_eq!(steps[2]["observation"]["results"], json!([{"content": HOSTILE, "extra": {"is_error": true}}]));
    assert_eq!(document["final_metrics"]["total_cost_usd"], 0.5);

    std::fs::remove_dir_all(text(&lab.show(&document["session_id"])["folder"])).unwrap();
    assert_contains(&export_atif(&lab)[0].to_string(), &["There is no transcript"]);
}
