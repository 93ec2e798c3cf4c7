//! Tests how labctl tells that a model's provider has failed: from the gateway's log, never from what an agent says.

use crate::support::{AWAIT_RELEASE, HANG, KEY, Lab, Outside, Target, assert_contains, column, text, wait_for};
use serde_json::{Value, json};

/// Defines the shell function `ask [BODY]`, which sends the model one request and fails if that is refused.
///
/// The body `{"provoke": STATUS}` makes the scripted model answer that one request with that status.
const ASK: &str = r#"ask() { curl -sf -m 20 -o /dev/null -d "${1:-$EMPTY}" "$MODEL/v1/messages"; }"#;

/// A lab whose agent `asks` runs the shell script that is given as its model's name.
pub fn provider_lab() -> Option<(Lab, Outside)> {
    let lab = Lab::neutral(Target::Docker)?;
    lab.use_node_workspace();
    let agent = json!({
        "command": format!(r#"{ASK}; eval "$LABCTL_MODEL""#),
        "format": "claude-code",
        "environment": {"EMPTY": r#"{"messages": []}"#},
        "provider": {
            "url": "https://unused.test",
            "url_variable": "MODEL",
            "keys": {"TOKEN": "authorization: Bearer KEY"},
            "stall_timeout": "8s",
        },
    });
    lab.write("agents/asks.yaml", &agent.to_string());
    lab.set_env("TOKEN", KEY);
    Some((lab, Outside::start(&[])))
}

/// A variant of the plan that `write_plan` writes.
pub struct Variant<'a> {
    pub name: &'a str,
    /// What the model answers to each request in turn, as `Outside::model` takes it.
    pub answers: &'a str,
    /// The agent's shell script.
    pub agent: &'a str,
}

/// Writes the plan `all`.
pub fn write_plan(lab: &Lab, outside: &Outside, variants: &[Variant]) {
    let entry = |Variant { name, answers, agent }: &Variant| {
        let url = format!("http://host.docker.internal:{}/{answers}/{name}", outside.port);
        ((*name).to_owned(), json!({"base-url": url, "model": agent}))
    };
    let variants: serde_json::Map<String, Value> = variants.iter().map(entry).collect();
    let plan = json!({"assignment": "fetch", "agent": "asks", "repeat": 1, "warm": 0, "variants": variants});
    lab.write("plans/all.yaml", &plan.to_string());
}

/// Each attempt as "variant: cause rule".
pub fn rulings(lab: &Lab) -> Vec<String> {
    let describe = |result: &Value| {
        let rule = text(&lab.show(&result["attempt"])["ruling"]["rule"]);
        format!("{}: {} {rule}", text(&result["variant"]), text(&result["cause"]))
    };
    lab.results().iter().map(describe).collect()
}

#[test]
fn an_agent_cannot_make_up_a_providers_fault() {
    let Some((lab, outside)) = provider_lab() else { return };
    let says = r#"ask; echo '{"type": "result", "is_error": true, "api_error_status": 529, "result": "API Error: credit balance"}'; exit 1"#;
    let floods = r#"ask; curl -s -o /dev/null -d '{"provoke": 429}' "$MODEL/v1/messages?[1-120]" >/dev/null; exit 1"#;
    let provokes_in_streams =
        r#"for step in in-api_error in-insufficient_quota cut; do ask '{"provoke": "'$step'"}'; done"#;
    let variants = [
        Variant { name: "says", answers: "work", agent: says },
        Variant { name: "provokes-500", answers: "work", agent: r#"ask; ask '{"provoke": 500}'"# },
        Variant { name: "provokes-401", answers: "work", agent: r#"ask '{"provoke": 401}'"# },
        Variant { name: "provokes-stream", answers: "work", agent: provokes_in_streams },
        Variant { name: "floods", answers: "work", agent: floods },
    ];
    write_plan(&lab, &outside, &variants);
    lab.run("run all --workers 4").ok();
    assert_eq!(rulings(&lab), variants.map(|Variant { name, .. }| format!("{name}: agent-error criterion-failed")));
}

#[test]
fn a_providers_fault_is_seen_whatever_the_agent_then_does() {
    let Some((lab, outside)) = provider_lab() else { return };
    let bad_key = format!(r#"ask; curl -s "http://denied.test/[1-200]" >/dev/null; {HANG}"#);
    // It follows the provider's error with 200 other lines in the gateway's log, and an error of its own making.
    let buries_it = r#"ask; ask; curl -s "http://denied.test/[1-200]" >/dev/null; ask '{"provoke": 400}'; true"#;
    let variants = [
        Variant { name: "exits-0", answers: "429", agent: "ask; true" },
        Variant { name: "buries-it", answers: "work,503", agent: buries_it },
        Variant { name: "for-all", answers: "work,500", agent: "ask; ask" },
        Variant { name: "bad-key", answers: "401", agent: &bad_key },
    ];
    write_plan(&lab, &outside, &variants);
    let ran = lab.run("run all --workers 4 --retries 0");
    ran.exits(1, &["variant `bad-key`: http", "answered 401; check the key in TOKEN"]);
    assert_eq!(
        rulings(&lab),
        [
            "exits-0: provider rate-limited",
            "buries-it: provider provider-fault-confirmed",
            "for-all: provider provider-fault-confirmed",
            "bad-key: provider provider-refused",
        ]
    );
    assert_contains(&text(&lab.results()[3]["warnings"]), &["stopped: its provider is failing"]);
    lab.assert_nothing_left();
}

#[test]
fn errors_inside_a_stream_and_stalls_are_judged_by_the_providers_codes() {
    let Some((lab, outside)) = provider_lab() else { return };
    let responses = r#"curl -s -d '{"stream": true}' "$MODEL/responses""#;
    let variants = [
        Variant { name: "overloaded", answers: "work,in-overloaded_error", agent: "ask; ask" },
        Variant { name: "no-credit", answers: "in-insufficient_quota", agent: responses },
        Variant { name: "too-long", answers: "work", agent: r#"ask; ask '{"provoke": "in-context_length_exceeded"}'"# },
        Variant { name: "stalls", answers: "work,stall", agent: r#"ask; curl -s -m 12 -d {} "$MODEL/v1/messages""# },
    ];
    write_plan(&lab, &outside, &variants);
    lab.run("run all --workers 4 --retries 0")
        .exits(1, &["variant `no-credit`: the account at", "has run out of money"]);
    assert_eq!(
        rulings(&lab),
        [
            "overloaded: provider provider-unavailable",
            "no-credit: provider provider-refused",
            "too-long: completed criterion-failed",
            "stalls: provider provider-fault-confirmed",
        ]
    );
    assert_contains(&text(&lab.results()[0]["reason"]), &["overloaded_error, inside a stream"]);
    assert_eq!(lab.results()[3]["report"]["tokens"]["input"], 2000, "the half of an answer counts too");
}

#[test]
fn time_spent_waiting_on_a_failing_provider_counts_towards_no_limit() {
    let Some((lab, outside)) = provider_lab() else { return };
    // Time is what is tested: six refusals, three seconds apart, outlast both limits.
    let waits = "until ask; do sleep 3; done; echo ok >answer";
    write_plan(&lab, &outside, &[Variant { name: "waits", answers: "529,529,529,529,529,529,work", agent: waits }]);
    lab.run("run all --retries 0 --timeout 15s --idle-timeout 14s").ok();
    assert_eq!(rulings(&lab), ["waits: completed checks-passed"]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_spent_quota_or_an_agent_that_sends_nothing_delays_no_other_variant() {
    let Some((lab, outside)) = provider_lab() else { return };
    let variants = [
        Variant { name: "quota", answers: "429-3600", agent: "ask" },
        Variant { name: "silent", answers: "work", agent: "echo it will not start; false" },
        Variant { name: "healthy", answers: "work", agent: "ask; echo ok >answer" },
    ];
    write_plan(&lab, &outside, &variants);
    let running = lab.spawn("run all --repeat 4 --retries 0 --workers 2", &[]);
    running.await_text("paused: variant `quota`: the provider's quota is spent until");
    running.await_text("variant `silent`: 3 times in a row, the agent never sent a request");
    wait_for("the healthy trials", || lab.sql("SELECT count(*) FROM trials WHERE verdict = 'pass'") == ["4"]);
    wait_for("the pause", || lab.run("ps --json").json()["batches"][0]["state"] == "paused");
    assert_contains(&running.output(), &["| it will not start", "needs a new batch"]);
    lab.run("cancel").ok();
    running.finish();

    // Its trials are not due for an hour.
    let ran = lab.run("resume --until 8s").exits(1, &[]);
    assert_contains(&ran.stdout, &["the time given to --until has come"]);
    assert_eq!(
        lab.sql(
            "SELECT DISTINCT final + used_retry FROM attempts JOIN trials ON trials.id = trial WHERE variant = 'quota'"
        ),
        ["0"]
    );
    lab.assert_nothing_left();
}

#[test]
fn broken_checks_are_found_before_a_paid_agent_starts() {
    let Some((lab, outside)) = provider_lab() else { return };
    write_plan(&lab, &outside, &[Variant { name: "paid", answers: "work", agent: "ask; echo ok >answer" }]);
    lab.copy_fixture("neutral/assignments/fetch", "assignments/sound");
    lab.set_checks("echo the judge is missing >&2; exit 1");
    let ran = lab.run("run all -a fetch -a sound --workers 2 --repeat 2");
    ran.exits(1, &["no agent was started on `fetch`", "| the judge is missing", "labctl validate"]);
    assert_eq!([column(&lab.results(), "assignment"), column(&lab.results(), "verdict")], [["sound"; 2], ["pass"; 2]]);
    // The agents' workers booted while the controls ran.
    let first_boot = "SELECT min(created_at) FROM workers WHERE role = 'agent'";
    assert_eq!(lab.sql(&format!("SELECT ({first_boot}) < min(removed_at) FROM workers WHERE role = 'control'")), ["1"]);
    lab.assert_nothing_left();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn an_agent_that_loses_its_model_to_a_sleep_is_run_again() {
    let Some((lab, outside)) = provider_lab() else { return };
    // Only the first attempt is released with `broken`, and it then gives up as on a cut connection.
    let agent = format!("ask; echo begun; {AWAIT_RELEASE}; [ ! -e broken ] && echo ok >answer");
    let running =
        lab.spawn(&format!("run -a fetch --agent asks --retries 0 {} --model", outside.model("work")), &[&agent]);
    lab.await_agents(1);
    crate::sleep::freeze(&lab, &running);
    lab.sh(1, "touch broken").ok();
    lab.release(1);
    lab.await_retry();
    lab.release_only_agent();
    running.finish().ok();
    assert_eq!(rulings(&lab), ["default: infrastructure slept", "default: completed checks-passed"]);
}
