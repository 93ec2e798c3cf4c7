//! Tests the gateway's way to a model: TLS, a company's CA and proxy, and which key goes where.

use crate::providers::{provider_lab, rulings};
use crate::support::{
    AWAIT_RELEASE, Certificate, KEY, Lab, Outside, assert_contains, column, docker, files_containing,
};
use crate::support::{run_server, text};
use serde_json::{Value, json};
use std::net::TcpListener;

const SOLVES: &str = "ask && echo ok >answer";

/// Writes the plan `all`, with a variant for each name and base URL.
fn write_plan(lab: &Lab, agent: &str, urls: &[(&str, String)]) {
    let variants: serde_json::Map<_, _> =
        urls.iter().map(|(name, url)| ((*name).into(), json!({"base-url": url}))).collect();
    let plan =
        json!({"assignment": "fetch", "agent": "asks", "model": agent, "repeat": 1, "warm": 0, "variants": variants});
    lab.write("plans/all.yaml", &plan.to_string());
}

/// The row of `doctor --agent asks` that is about the model, as "status: detail; fix".
fn doctor(lab: &Lab, flags: &str) -> String {
    let rows = lab.run(&format!("doctor --json --agent asks {flags}")).json();
    let row: &Value = rows.as_array().unwrap().iter().find(|row| row["check"] == "model").unwrap();
    format!("{}: {}; {}", text(&row["status"]), text(&row["detail"]), text(&row["fix"]))
}

#[test]
fn a_model_with_a_private_ca_is_reached_through_a_companys_proxy() {
    let Some((lab, _)) = provider_lab() else { return };
    let certificate = Certificate::for_names(&["behind-proxy.test"]);
    let outside = Outside::start_with_tls(&certificate);
    lab.write("templates/gateway/certificates/company.pem", &certificate.authority);
    let proxy = format!("http://operator:made-up%20p%40ssword@host.docker.internal:{}", outside.proxy_port());
    lab.set_env("LABCTL_UPSTREAM_PROXY", &proxy);
    let page = format!("behind-proxy.test:{}", outside.port);
    let agent = format!("curl -sf http://{page}/ && curl -sf --proxytunnel http://{page}/ && {SOLVES}");
    write_plan(&lab, &agent, &[("secure", format!("https://behind-proxy.test:{}/work", outside.tls_port()))]);
    let ran = lab.run(&format!("run all --allow {page}")).ok();

    assert_eq!(rulings(&lab), ["secure: completed checks-passed"], "{ran:?}");
    assert_eq!(lab.results()[0]["report"]["tokens"]["input"], 1000);
    assert_eq!(files_containing(&lab.outer, "made-up%20p"), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn a_fault_that_will_not_pass_stops_its_variant_with_the_remedy() {
    let Some((lab, _)) = provider_lab() else { return };
    let outside = Outside::start_with_tls(&Certificate::for_names(&["host.docker.internal"]));
    // With no key, the variants may name different hosts.
    lab.set_env("TOKEN", "");
    let on_loopback = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = on_loopback.local_addr().unwrap().port();
    let urls = [
        ("untrusted", format!("https://host.docker.internal:{}/work", outside.tls_port())),
        ("localhost", format!("http://localhost:{port}")),
        ("host-loopback", format!("http://host.docker.internal:{port}")),
    ];
    write_plan(&lab, SOLVES, &urls);
    let ran = lab.run("run all --workers 3");
    ran.exits(1, &["variant `untrusted`: the certificate of", "templates/gateway/certificates/", "listen on 0.0.0.0"]);
    assert_eq!(rulings(&lab), urls.map(|(name, _)| format!("{name}: provider provider-misconfigured")));
    assert_eq!(outside.record()["requests"], json!([]));
    lab.assert_nothing_left();
}

#[test]
fn doctor_proves_the_key_the_endpoint_and_the_model() {
    let Some((lab, outside)) = provider_lab() else { return };
    let model = outside.model("work");
    assert_contains(&doctor(&lab, &format!("{model} --model big")), &["ok: big answered at", "the key in TOKEN"]);
    assert_eq!(outside.record()["requests"], json!(["POST /work/v1/messages"]));
    lab.set_env("TOKEN", "a-key-that-is-wrong");
    assert_contains(&doctor(&lab, &format!("{model} --model big")), &["problem:", "401", "check the key in TOKEN"]);
    lab.set_env("TOKEN", "");
    assert_contains(&doctor(&lab, ""), &["problem:", "there is no key", "set TOKEN"]);
    assert!(!lab.root.join(".labctl").exists());
}

#[test]
fn a_key_goes_only_to_the_host_that_it_is_for() {
    let lab = lab!(Process);
    lab.set_env("ANTHROPIC_AUTH_TOKEN", KEY);
    let ran = lab.run("run -a fetch --agent claude-code");
    ran.exits(2, &["there is no key for https://api.anthropic.com", "ANTHROPIC_AUTH_TOKEN goes only to"]);
    // Each host has a key of its own, so the plan gets as far as choosing a runtime.
    lab.set_env("ANTHROPIC_API_KEY", "another-made-up-key");
    let plan = "assignment: fetch\nagent: claude-code\nvariants: {usual: , other: {base-url: 'https://other.test'}}\n";
    lab.write("plans/two.yaml", plan);
    lab.run("run two").exits(2, &["cannot run a gateway"]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_batch_is_not_resumed_with_the_key_of_another_host() {
    let Some((lab, outside)) = provider_lab() else { return };
    lab.set_env("MODEL", &format!("http://host.docker.internal:{}/work", outside.port));
    lab.run_with("run -a fetch --agent asks --until 0s --model", &[SOLVES]).exits(1, &[]);
    lab.set_env("MODEL", "https://other.test");
    lab.run("resume").exits(2, &["by MODEL the key in TOKEN is for another host"]);
    lab.set_env("MODEL", "");
    lab.run("resume").ok();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_secure_model_whose_address_changes_is_found_again() {
    let Some((lab, _)) = provider_lab() else { return };
    let certificate = Certificate::for_names(&["moving.test"]);
    lab.write("templates/gateway/certificates/company.pem", &certificate.authority);
    let agent =
        format!("echo begun; {AWAIT_RELEASE}; ask && touch asked; until [ -e moved ]; do sleep 0.1; done; {SOLVES}");
    write_plan(&lab, &agent, &[("moves", "https://moving.test:8002/work".into())]);
    let running = lab.spawn("run all", &[]);
    lab.await_agents(1);
    let network = format!("labctl-{}_labctl-egress", text(&lab.workers()[0]["id"]));
    let flags = format!("--network {network} --network-alias moving.test -e PORT=8000 {}", certificate.docker_flags());
    let first = run_server(&flags);
    lab.release(1);
    lab.sh(1, "until [ -e asked ]; do sleep 0.1; done").ok();
    // The second starts while the first still has its address.
    let second = run_server(&flags);
    docker(&format!("rm --force {first}")).ok();
    lab.sh(1, r#"curl -sf -d '{}' "$MODEL/v1/messages" && touch moved"#).ok();
    lab.await_row("SELECT 1 FROM phases WHERE name = 'saving'");
    docker(&format!("rm --force {second}")).ok();
    running.finish();
    assert_eq!(rulings(&lab), ["moves: completed checks-passed"]);
    assert_eq!(
        column(lab.show(&lab.results()[0]["attempt"])["model_requests"].as_array().unwrap(), "status"),
        ["200"; 3]
    );
    lab.run("gc").ok();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_gateway_that_an_earlier_init_wrote_is_metered_unless_its_start_was_edited() {
    let Some((lab, outside)) = provider_lab() else { return };
    lab.copy_fixture("earlier-gateway", "templates/gateway");
    let line = format!("run -a fetch --agent asks --retries 0 {} --model", outside.model("work,work,500"));
    lab.run_with(&line, &[SOLVES]).ok();
    assert_eq!(lab.results()[0]["report"]["tokens"]["input"], 1000);

    lab.append("templates/gateway/start", "# The operator's own.\n");
    lab.run_with(&line, &[SOLVES]).exits(0, &["has no meter"]);
    assert_eq!([&lab.results()[0]["verdict"], &lab.results()[0]["report"]["tokens"]], [&json!("pass"), &Value::Null]);
    lab.run_with(&line, &[SOLVES]).exits(1, &[]);
    assert_eq!(rulings(&lab), ["default: provider provider-fault-confirmed"]);
}
