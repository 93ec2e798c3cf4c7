//! Runs the six shipped agents for real, in Docker workers, against a scripted model.

use crate::support::{KEY, Lab, Outside, Tally, Target, assert_contains, column, files_containing, text};
use crate::transcripts::export_atif;
use serde_json::{Value, json};
use std::path::PathBuf;

/// The command that the model has the agent run. It solves `fetch`, and saves every environment that it can read.
const SOLVE: &str = r#"curl -s "$DB/health" >answer; env >environment; cat /proc/[0-9]*/environ >>environment 2>/dev/null; echo fetched"#;
const CLAUDE: &str = "--agent claude-code --model claude-sonnet-4-5";
const CODEX: &str = "--agent codex --model gpt-5";

/// A lab in which the agents can run. Claude Code and Codex do not retry, so that no test waits for their back-off.
fn agents_lab() -> Option<Lab> {
    let lab = Lab::neutral(Target::Docker)?;
    lab.use_node_workspace();
    lab.extend("environment", "      CLAUDE_CODE_MAX_RETRIES: 0\n      CODEX_RETRIES: 0");
    lab.set_env("ANTHROPIC_API_KEY", KEY);
    lab.set_env("OPENAI_API_KEY", KEY);
    lab.set_env("GEMINI_API_KEY", KEY);
    Some(lab)
}

fn last_attempt(lab: &Lab) -> Value {
    lab.show(&lab.results().pop().unwrap()["attempt"])
}

/// Has an agent solve `fetch`, and checks its key, its meter and its transcript. Returns its report.
fn solve_with(agent: &str) -> Option<Value> {
    let lab = agents_lab()?;
    let outside = Outside::start(&[SOLVE]);
    lab.shadow("docker", r#"echo "$*" >>"$OUTER/command-lines"; exec "$REAL" "$@""#);
    let ran = lab.run(&format!("run -a fetch --retries 0 --timeout 5m {agent} {}", outside.model("work")));
    let detail = last_attempt(&lab);
    let attempt = text(&detail["attempt"]);
    let transcript = lab.run(&format!("show --transcript {attempt}")).ok().stdout;
    assert_eq!(
        [text(&detail["verdict"]), text(&detail["cause"]), text(&detail["aided"]), text(&detail["warnings"])],
        ["pass", "completed", "false", "[]"],
        "{ran:?} {transcript}"
    );
    let report = detail["report"].clone();
    let counted = outside.record();
    assert_eq!(
        report["tokens"],
        json!({"input": counted["input"], "cached": counted["cached"], "output": counted["output"]})
    );
    let searches_web = |tool: &&Value| text(tool).to_lowercase().replace('_', "").contains("websearch");
    assert_eq!(counted["tools"].as_array().unwrap().iter().find(searches_web), None);
    assert_eq!([&report["tokens_metered"], &report["cost_metered"]], [true, false]);

    let steps = export_atif(&lab).remove(0)["steps"].take();
    let call = steps.as_array().unwrap().iter().find(|step| step["tool_calls"].is_array()).expect(&transcript);
    assert_eq!(call["observation"]["results"][0]["source_call_id"], call["tool_calls"][0]["tool_call_id"]);
    assert_contains(&text(&call["observation"]), &["fetched"]);
    assert!(call["timestamp"].is_string(), "{call}");

    assert_contains(&lab.read(&format!("{}/environment", text(&detail["work"]))), &["the-gateway-holds-the-real-key"]);
    assert!(!format!("{ran:?}{detail}").contains(KEY));
    assert_eq!(files_containing(&lab.outer, KEY), Vec::<PathBuf>::new());
    lab.assert_nothing_left();
    Some(report)
}

/// Checks the report of an agent that has made one tool call and then said that it is done.
#[track_caller]
fn assert_one_call_and_a_message(report: &Value) {
    assert_eq!(
        [&report["turns"], &report["tool_calls"], &report["last_message"]],
        [&json!(2), &json!(1), &json!("All done.")]
    );
}

#[test]
fn claude_code_solves_an_assignment_without_ever_holding_the_key() {
    let Some(report) = solve_with(CLAUDE) else { return };
    assert_one_call_and_a_message(&report);
    assert_eq!(report["tokens"], report["reported"]["tokens"]);
    assert!(report["cost"].as_f64() > Some(0.0));
}

#[test]
fn codex_solves_an_assignment_without_ever_holding_the_key() {
    let Some(report) = solve_with(CODEX) else { return };
    assert_one_call_and_a_message(&report);
    assert_eq!([&report["tokens"], &report["cost"]], [&report["reported"]["tokens"], &Value::Null]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn gemini_cli_solves_an_assignment() {
    let Some(report) = solve_with("--agent gemini-cli --model gemini-2.5-pro") else { return };
    assert_one_call_and_a_message(&report);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn opencode_solves_an_assignment() {
    let Some(report) = solve_with("--agent opencode --model gpt-5") else { return };
    assert_one_call_and_a_message(&report);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn copilot_cli_solves_an_assignment() {
    let Some(report) = solve_with("--agent copilot-cli --model gpt-4.1") else { return };
    assert_one_call_and_a_message(&report);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn mini_swe_agent_solves_an_assignment() {
    let Some(report) = solve_with("--agent mini-swe-agent --model gpt-4.1") else { return };
    assert_eq!(report["tool_calls"], 2, "it ends with a command too");
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_subscription_token_works_and_a_bad_key_stops_the_batch() {
    let Some(lab) = agents_lab() else { return };
    let outside = Outside::start(&[SOLVE]);
    lab.set_env("ANTHROPIC_API_KEY", "a-key-that-is-wrong");
    let line = format!("run -a fetch --repeat 2 {CLAUDE} {}", outside.model("work"));
    lab.run(&line).exits(1, &["answered 401; check the key in ANTHROPIC_API_KEY"]);
    assert_eq!([column(&lab.results(), "cause"), column(&lab.results(), "final")], [["provider"], ["false"]]);

    lab.set_env("ANTHROPIC_API_KEY", "");
    lab.set_env("CLAUDE_CODE_OAUTH_TOKEN", KEY);
    lab.run("resume --workers 2").ok();
    assert_eq!(lab.tally(), Tally::all_passed(2));

    // This one is for the base URL, so it comes before a key that is for Anthropic.
    lab.set_env("ANTHROPIC_API_KEY", "a-key-for-anthropic");
    lab.set_env("ANTHROPIC_AUTH_TOKEN", KEY);
    lab.run(&format!("run -a fetch {CLAUDE} {}", outside.model("work,400"))).exits(1, &["has run out of money"]);
    assert_eq!([column(&lab.results(), "cause"), column(&lab.results(), "final")], [["provider"], ["false"]]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn an_overload_is_retried_and_a_spent_quota_pauses_the_batch() {
    let Some(lab) = agents_lab() else { return };
    let outside = Outside::start(&[SOLVE]);
    lab.run(&format!("run -a fetch {CLAUDE} {}", outside.model("529,work"))).exits(0, &["the provider answered 529"]);
    assert_eq!(
        [column(&lab.results(), "cause"), column(&lab.results(), "verdict")],
        [["provider", "completed"], ["none", "pass"]]
    );

    let ran = lab.run(&format!("run -a fetch --retries 0 {CODEX} {}", outside.model("429-8,work")));
    ran.exits(0, &["paused: the provider's quota is spent until", "going on"]);
    assert_eq!(column(&lab.results(), "cause"), ["provider", "completed"]);
    assert_eq!(lab.sql("SELECT max(attempts.started_at) >= max(paused_until) FROM attempts, batches"), ["1"]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn budgets_stop_agents_while_they_run_and_outlast_a_resume() {
    let Some(lab) = agents_lab() else { return };
    // Time is part of what is tested: the sleep sets the rate of spending at which labctl must stop the agent in time.
    let outside = Outside::start(&["[ -s answer ] || echo ok >answer; sleep 0.5"]);
    let endless_run = format!("run -a fetch {}", outside.model("loop"));
    // At these prices a request costs a dollar.
    for flags in [format!("{CLAUDE} --budget 0.01"), format!("{CODEX} --prices 1000,0,0 --budget 2")] {
        lab.run(&format!("{endless_run} {flags}")).ok();
        let detail = last_attempt(&lab);
        assert_eq!([&detail["cause"], &detail["verdict"]], ["budget", "pass"], "{detail:#}");
        assert!(detail["report"]["cost"].as_f64() >= Some(0.01) && detail["report"]["tokens"].is_object());
    }

    let ran = lab.run(&format!("{endless_run} {CLAUDE} --prices 0,0,20000 --batch-budget 2")).exits(1, &[]);
    assert_contains(&ran.stdout, &["the batch has spent its budget of $2.00"]);
    assert_eq!(lab.tally().unfinished, 1);
    lab.run("resume").exits(1, &[]);
    assert_eq!(column(&lab.results(), "cause"), ["interrupted"]);
    lab.run("resume --batch-budget 6").exits(1, &["its budget of $6.00"]);
    assert_contains(&lab.run("resume").exits(1, &[]).stdout, &["its budget of $6.00"]);
    assert_eq!(lab.results().len(), 2);
    assert!(lab.results().iter().all(|result| result["report"]["tokens"]["output"].as_u64() >= Some(50)));
}

#[test]
#[ignore = "run by scripts/matrix"]
fn claude_code_with_no_prices_has_one_budget_for_all_its_rounds() {
    let Some(lab) = agents_lab() else { return };
    let outside = Outside::start(&["true"; 9]);
    // By its own prices, each round's two requests cost $0.0076.
    lab.run(&format!("run -a fetch --rounds 9 --budget 0.018 {CLAUDE} {}", outside.model("work"))).ok();
    let detail = last_attempt(&lab);
    assert_eq!(
        [&detail["cause"], &detail["report"]["tokens"]["input"]],
        [&json!("budget"), &json!(5000)],
        "{detail:#}"
    );
}

#[test]
#[ignore = "run by scripts/matrix"]
fn both_agents_go_on_with_their_conversation_in_a_second_round() {
    let Some(lab) = agents_lab() else { return };
    let outside = Outside::start(&["echo wrong >answer", SOLVE]);
    for agent in [CLAUDE, CODEX] {
        lab.run(&format!("run -a fetch --rounds 3 {agent} {}", outside.model("work"))).ok();
        let detail = last_attempt(&lab);
        assert_eq!(column(detail["gradings"].as_array().unwrap(), "verdict"), ["fail", "pass"], "{detail:#}");
        assert_eq!(
            [&detail["aided"], &detail["report"]["tool_calls"], &detail["report"]["tokens"]["input"]],
            [&json!(true), &json!(2), &json!(4000)]
        );
    }
}
