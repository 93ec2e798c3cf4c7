//! Tests that tokens, cost and budgets come from the gateway, whatever an agent prints.

use crate::providers::{Variant, provider_lab, write_plan};
use crate::support::{assert_contains, column, text};
use serde_json::{Value, json};

/// At these prices, one answer of the scripted model costs a dollar.
const DOLLAR_EACH: &str = "--prices 1000,0,0";

#[test]
fn an_agent_that_prints_plain_text_is_metered_on_all_four_apis() {
    let Some((lab, outside)) = provider_lab() else { return };
    lab.replace("agents/asks.yaml", r#""claude-code""#, r#""text""#);
    lab.write("prices.yaml", "\u{feff}small*:\r\n  input: $2\r\n  cached: 1\r\n  output: 20\r\n");
    let agent = r#"for stream in true false; do for route in v1/messages responses chat/completions; do
        curl -s -d '{"model": "big", "stream": '$stream', "messages": [{"role": "user", "content": "'$PASSWORD'"}]}' "$MODEL/$route"
        done; done >/dev/null
        for call in generateContent streamGenerateContent; do curl -s -d {} "$MODEL/models/small-1:$call" >/dev/null; done
        echo finished"#;
    write_plan(&lab, &outside, &[Variant { name: "all", answers: "cache,work", agent }]);
    lab.run("run all --prices 10,1,100").ok();

    let detail = lab.show(&lab.results()[0]["attempt"]);
    let report = &detail["report"];
    assert_eq!(report["tokens"], json!({"input": 8400, "cached": 1600, "output": 400}), "{detail:#}");
    assert_eq!(
        [&report["cache_writes"], &report["turns"], &report["last_message"]],
        [&json!(400), &json!(8), &json!("All done.")]
    );
    let cost = (6.0 * (10_000.0 + 200.0 + 5000.0) + 400.0 * 12.5 + 2.0 * (2000.0 + 200.0 + 1000.0)) / 1e6;
    assert!((report["cost"].as_f64().unwrap() - cost).abs() < 1e-9 && report["cost_metered"] == true, "{report}");
    let requests = detail["model_requests"].as_array().unwrap();
    assert_eq!(column(requests, "api")[4..], ["responses", "chat", "gemini", "gemini"]);
    assert!(requests.iter().all(|request| request["status"] == 200 && request["first_byte_seconds"].is_number()));

    let attempt = text(&detail["attempt"]);
    assert_contains(&lab.run(&format!("show {attempt}")).ok().stdout, &["CACHE WRITES", "small-1"]);
    let transcript = lab.run(&format!("show --transcript {attempt}")).ok().stdout;
    assert_contains(&transcript, &["prompt | [secret]", "agent | All done.", "output | finished", "1400 input"]);
}

#[test]
fn the_gateway_holds_a_budget_over_rounds_and_a_printed_cost_stops_no_batch() {
    let Some((lab, outside)) = provider_lab() else { return };
    let claims = r#"echo '{"type": "result", "total_cost_usd": 1e9, "usage": {"input_tokens": 4000000000}}'; ask; sleep 2; echo ok >answer"#;
    let variants = [
        Variant { name: "claims", answers: "work", agent: claims },
        Variant { name: "rounds", answers: "work", agent: "ask; ask; true" },
    ];
    write_plan(&lab, &outside, &variants);
    lab.run(&format!("run all --workers 2 --rounds 3 {DOLLAR_EACH} --budget 3 --batch-budget 5")).ok();

    let results = lab.results();
    assert_eq!([column(&results, "cause"), column(&results, "verdict")], [["completed", "budget"], ["pass", "fail"]]);
    let costs: Vec<&Value> = results.iter().map(|result| &result["report"]["cost"]).collect();
    assert_eq!(costs, [1.0, 3.0]);
    assert_eq!(results[0]["report"]["reported"]["cost"], 1e9);
    assert_contains(&text(&results[0]["warnings"]), &["reported 4000000000 tokens", "the metered cost is $1.00"]);
    assert_eq!(outside.record()["input"], 4000, "the fourth request of `rounds` was not passed on");
}

#[test]
#[ignore = "run by scripts/matrix"]
fn what_was_spent_is_recorded_although_labctl_is_killed() {
    let Some((lab, outside)) = provider_lab() else { return };
    let agent = format!("ask; ask; echo begun; {}", crate::support::HANG);
    let line = format!("run -a fetch --agent asks {DOLLAR_EACH} {} --model", outside.model("work"));
    let running = lab.spawn(&line, &[&agent]);
    lab.await_agents(1);
    running.crash();
    lab.run("gc").ok();
    assert_eq!(lab.sql("SELECT cost FROM reports UNION ALL SELECT count(*) FROM model_requests"), ["2.0", "2"]);
}

#[test]
fn mistakes_in_prices_and_budgets_that_cannot_be_kept_are_named() {
    let lab = lab!(Process);
    lab.set_env("OPENAI_API_KEY", "a-key");
    lab.run("run -a fetch --agent opencode").exits(2, &["has no default model", "--model"]);
    lab.run("run -a fetch --agent-command true --budget 1 --prices 1,1,1").exits(2, &["a `provider` or a `format`"]);
    lab.write("prices.yml", "small: {input: 1, cached: 0, output: 2}\n");
    lab.run("run -a fetch --agent opencode --model big --budget 1").exits(2, &["is unknown", "prices.yaml"]);
    for (prices, expected) in [
        ("small: [1, 0, 2]", "{input: 3, cached: 0.30, output: 15}"),
        ("small: {input: 1, output: 2}", "cached"),
        ("small: {input: 1, cached: 0, ouput: 2}", "output"),
        ("small: {input: -1, cached: 0, output: 2}", "not an amount of dollars"),
        ("a*b: {input: 1, cached: 0, output: 2}", "not at its end"),
    ] {
        lab.write("prices.yml", prices);
        lab.run("run -a fetch --agent opencode --model small").exits(2, &["prices.yaml", expected]);
    }
    assert_contains(&lab.run("lint").exits(2, &[]).stdout, &["not at its end"]);
}
