//! Runs the shipped agents for real, and tests by their requests to a scripted model that they get their guidance.

use crate::support::{KEY, Lab, Outside, Target, column, files_containing, fixture, text};
use serde_json::{Value, json};
use std::fs;

const PAGE: &str = "https://docs.example.com/guide";

/// What the model has the agent do, with whichever of these tools it offers. One with no tool to fetch uses its shell.
pub fn calls(agent: &str) -> String {
    let shell = if agent.starts_with("copilot-cli") { "^bash$" } else { "^(exec_command|run_shell_command)$" };
    let curl = format!("curl -sS {PAGE}");
    json!([
        ["^ToolSearch$", {"query": "select:WebFetch,mcp__word-list__look_up,mcp__search__look_up"}],
        ["^Skill$", {"skill": "tables"}],
        ["^activate_skill$", {"name": "tables"}],
        ["^skill$", {"name": "tables", "skill": "tables"}],
        ["^exec_command$", {"cmd": "cat ~/.agents/skills/tables/SKILL.md"}],
        ["word.list.*look_up", {}],
        ["search.*look_up", {}],
        ["^WebFetch$", {"url": PAGE, "prompt": "What does it say?"}],
        ["^webfetch$", {"url": PAGE}],
        [shell, {"cmd": curl, "command": curl, "description": "Read the page"}],
    ])
    .to_string()
}

/// Gives a lab all kinds of guidance, and returns the flags that name them.
pub fn add_guidance(lab: &Lab) -> &'static str {
    lab.use_node_workspace();
    lab.copy_fixture("guidance", "");
    lab.write("docs/site/guide.md", "# Guide\n\nMARK-page\n");
    lab.extend("environment", "      WORD: MARK-variable");
    let server = json!(["-e", fs::read_to_string(fixture("guidance/mcp/catalogue/server.cjs")).unwrap(), "-", "8000"]);
    let service = json!({
        "build": "workspace", "entrypoint": ["node"], "command": "COMMAND", "init": true, "networks": ["lab"],
        "healthcheck": {"test": ["CMD", "curl", "-s", "127.0.0.1:8000"], "interval": "1s"},
    });
    lab.extend("services", &format!("  search: {}", service.to_string().replace("\"COMMAND\"", "{{ vars.server }}")));
    lab.replace("stacks/neutral.yaml", "vars:\n", &format!("vars:\n  server: {server}\n"));
    for variable in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
        lab.set_env(variable, KEY);
    }
    "--instructions house --skill tables --mcp catalogue --docs site --docs-url https://docs.example.com"
}

/// Checks what the model has been sent, and what labctl has recorded of the lab's one attempt.
pub fn assert_all_was_used(lab: &Lab, model_record: &Value) {
    let detail = lab.show(&lab.results()[0]["attempt"]);
    let transcript = lab.run(&format!("show --transcript {}", text(&detail["attempt"]))).stdout;
    let lines = transcript.lines().map(|line| line.chars().take(300).collect::<String>());
    let context = format!("{}\n{}", detail["reason"], Vec::from_iter(lines.rev().take(30)).join("\n"));
    let marks = "command-called command-listed instructions page service-called service-listed skill-listed skill-loaded variable";
    assert_eq!(
        model_record["marks"],
        json!(Vec::from_iter(marks.split(' ').map(|mark| format!("MARK-{mark}")))),
        "{context}"
    );

    let items = detail["uptake"]["items"].as_array().unwrap();
    let expected = ["skills/tables/SKILL.md", "mcp/word-list/look_up", "mcp/search/look_up", "guide.md"];
    assert_eq!(column(items, "name"), expected, "{context}");
    assert!(items.iter().all(|item| item["step"].is_u64()), "{items:?}");
    assert_eq!(files_containing(text(&detail["work"]).as_ref(), "MARK-").len(), 0);
}

fn use_guidance_with(agent: &str) {
    let Some(lab) = Lab::neutral(Target::Docker) else { return };
    let guidance = add_guidance(&lab);
    let outside = Outside::start(&[&calls(agent)]);
    let ran = lab
        .run(&format!("run -a fetch --retries 0 --timeout 3m --agent {agent} {guidance} {}", outside.model("calls")));
    assert!(!lab.results().is_empty(), "{ran:?}");
    assert_all_was_used(&lab, &outside.record());
}

#[test]
fn claude_code_gets_its_guidance_and_fetches_a_page_at_the_real_address() {
    use_guidance_with("claude-code --model claude-sonnet-4-5");
}

#[test]
fn codex_gets_its_guidance() {
    use_guidance_with("codex --model gpt-5");
}

#[test]
#[ignore = "run by scripts/matrix"]
fn gemini_cli_gets_its_guidance() {
    use_guidance_with("gemini-cli --model gemini-2.5-pro");
}

#[test]
#[ignore = "run by scripts/matrix"]
fn opencode_gets_its_guidance() {
    use_guidance_with("opencode --model gpt-4.1");
}

#[test]
#[ignore = "run by scripts/matrix"]
fn copilot_cli_gets_its_guidance() {
    use_guidance_with("copilot-cli --model gpt-4.1");
}
