//! Tests that nothing leaves a worker but what was allowed.
//!
//! A worker's only way out is its gateway: a proxy that also adds the model's key and serves documentation.

use crate::support::{KEY, Lab, Outside, assert_contains, column, docker, text};

/// An attempt's recorded requests through `via` (`proxy`, `model` or `docs`), each as "target status allowed".
fn requests(detail: &serde_json::Value, via: &str) -> Vec<String> {
    let all = detail["requests"].as_array().unwrap().iter().filter(|request| request["via"] == via);
    all.map(|request| format!("{} {} {}", text(&request["target"]), request["status"], request["allowed"])).collect()
}

/// The HTTP status that curl gets in a worker, or `000` if it gets none.
fn status_of(lab: &Lab, worker: u32, flags_and_url: &str) -> String {
    lab.sh(worker, &format!("curl -s -m 5 -o /dev/null -w '%{{http_code}}' {flags_and_url}")).stdout
}

#[test]
fn only_allowed_hosts_pass_and_every_request_is_recorded() {
    let lab = lab!(Docker);
    let outside = Outside::start(&[]);
    let port = outside.port;
    let public = &outside.public_address;
    lab.use_node_workspace();
    let names = ["a.good.test", "good.test", "evilgood.test", "registry.test", "other.test"]
        .map(|name| format!("{name}: {public}"))
        .join(", ");
    lab.append("stacks/neutral.yaml", &format!("hosts: {{{names}, loop.good.test: 127.0.0.1}}\nallow: ['*.good.test:{port}', 'host.docker.internal:{port}']\n"));
    let workers = lab.up(&format!("--allow registry.test:{port}"));
    lab.up(&format!(
        "--allow-private host.docker.internal:{port} --allow '*:7000' --allow-private 'labctl-{}-workspace-1:7000'",
        text(&workers[0]["id"])
    ));

    for (url, status) in [
        (format!("http://a.good.test:{port}/"), "200"),
        (format!("--proxytunnel http://a.good.test:{port}/"), "200"),
        (format!("http://a.good.test:{}/", port + 1), "403"),
        (format!("http://good.test:{port}/"), "403"),
        (format!("http://evilgood.test:{port}/"), "403"),
        (format!("http://{public}:{port}/"), "403"),
        (format!("http://loop.good.test:{port}/"), "403"),
        (format!("http://host.docker.internal:{port}/"), "403"),
        (format!("--proxytunnel http://other.test:{port}/"), "000"),
        (format!("--noproxy '*' http://{public}:{port}/"), "000"),
        ("$DB/health".into(), "200"),
    ] {
        assert_eq!(status_of(&lab, 1, &url), status, "{url}");
    }
    assert_eq!(status_of(&lab, 2, &format!("http://host.docker.internal:{port}/")), "200");
    lab.sh(1, &format!("npm install --no-audit --no-update-notifier --registry http://registry.test:{port} tiny && test -e node_modules/tiny/package.json")).ok();

    // Worker 2 cannot reach a server in worker 1, although its rules allow the name and the port.
    lab.sh(1, r#"node -e 'require("http").createServer((_, r) => r.end()).listen(7000)' >/dev/null 2>&1 & until curl -s localhost:7000; do sleep 0.1; done"#).ok();
    let container = format!("labctl-{}-workspace-1", text(&workers[0]["id"]));
    let address = docker(&format!("exec {container} hostname -i")).ok().stdout;
    assert_eq!(status_of(&lab, 2, &format!("http://{}:7000/", address.trim())), "403");
    assert_ne!(status_of(&lab, 2, &format!("http://{container}:7000/")), "200");

    lab.run("down").ok();
    let recorded = requests(&lab.show(&workers[0]["attempt"]), "proxy").join("\n");
    assert_contains(
        &recorded,
        &[&format!("a.good.test:{port} 200 true"), &format!("other.test:{port} 403 false"), "registry.test"],
    );
    lab.assert_nothing_left();
}

#[test]
fn checks_that_need_an_allowed_host_fail_nobody_while_it_is_down() {
    let lab = lab!(Docker);
    let outside = Outside::start(&[]);
    lab.use_node_workspace();
    let host = format!("host.docker.internal:{}", outside.port);
    lab.set_checks(&format!("echo 1..1; curl -sf http://{host}/ >&2 && [ -e answer ] && echo ok 1 || echo not ok 1"));
    let rule = |agent| text(&lab.attempt(&format!("--allow-private {host}"), agent)["ruling"]["rule"]);
    assert_eq!(rule("true"), "criterion-failed");
    drop(outside);
    assert_eq!(rule("touch answer"), "control-failed-too");
}

#[test]
fn a_stack_that_allows_nothing_has_no_gateway() {
    let lab = lab!(Docker);
    assert_eq!(column(lab.up("")[0]["services"].as_array().unwrap(), "name"), ["db", "workspace"]);
}

#[test]
fn the_model_is_streamed_with_a_key_that_no_other_host_gets() {
    let lab = lab!(Docker);
    let outside = Outside::start(&[]);
    lab.use_node_workspace();
    // It asks the model through the gateway, then asks the same server directly with the token that it was given.
    let command = format!(
        r#"curl -sN -m 3 -d {{}} "$MODEL/messages"; curl -s -o /dev/null -w '%{{http_code}} ' -H "authorization: Bearer $TOKEN" -d {{}} http://host.docker.internal:{}/stall/messages; echo $TOKEN"#,
        outside.port
    );
    let provider = serde_json::json!({"url": "https://unused.test", "url_variable": "MODEL", "keys": {"TOKEN": "authorization: Bearer KEY"}});
    lab.write("agents/own.yaml", &serde_json::json!({"command": command, "provider": provider}).to_string());
    lab.run("run -a fetch --agent own").exits(2, &["there is no key for https://unused.test", "set TOKEN"]);
    lab.set_env("TOKEN", KEY);
    lab.run(&format!(
        "run -a fetch --agent own {} --allow-private host.docker.internal:{}",
        outside.model("stall"),
        outside.port
    ))
    .ok();
    let detail = lab.show(&lab.results()[0]["attempt"]);
    let printed = lab.read(&format!("{}/agent.log", text(&detail["folder"])));
    assert_contains(&printed, &[": the first piece", "401 the-gateway-holds-the-real-key"]);
}

#[test]
fn documentation_is_frozen_served_named_and_its_reading_recorded() {
    let lab = lab!(Docker);
    lab.write("docs/old/guide.md", "old\n");
    lab.write("patched/guide.md", "new\n");
    let agent =
        "url=$(grep -o 'http://docs[^ ]*'); wget -q -O- ${url}guide.md; wget -q -O- ${url}absent.md 2>/dev/null; true";
    lab.write(
        "plans/docs.yaml",
        &format!("assignment: fetch\nagent-command: {agent}\nvariants: {{a: {{docs: old}}, b: {{docs: patched}}}}\n"),
    );
    lab.run("run docs --until 0s").exits(1, &[]);
    lab.write("patched/guide.md", "edited since\n");
    lab.run("resume").ok();
    for (result, page) in lab.results().iter().zip(["old\n", "new\n"]) {
        let detail = lab.show(&result["attempt"]);
        assert_eq!(lab.read(&format!("{}/agent.log", text(&detail["folder"]))), page);
        assert_eq!(requests(&detail, "docs"), ["/absent.md 404 true", "/guide.md 200 true"]);
    }
    assert_eq!(lab.results().len(), 2);
}

#[test]
fn what_needs_a_gateway_or_is_unsafe_is_refused_before_anything_starts() {
    let lab = lab!(Process);
    lab.write("docs/a/page", "a");
    lab.set_env("ANTHROPIC_API_KEY", KEY);
    lab.run("run -a fetch --agent claude-code")
        .exits(2, &["cannot run a gateway", "keep a key from the agent", "--runtime docker"]);
    lab.run("run -a fetch --allow example.test").exits(2, &["cannot run a gateway"]);
    lab.run("run -a fetch --docs a").exits(2, &["cannot serve documentation"]);
    lab.run("run -a fetch --allow 'a.test; http_access allow all'").exits(2, &["is not a host to allow"]);
    lab.run("run -a fetch --agent claude-code --base-url 'http://a/;}'").exits(2, &["the base URL must be like"]);
    lab.run("run -a fetch --agent codex --budget 1").exits(2, &["the cost of `codex` is unknown", "--prices"]);
    lab.write(
        "plans/two.yaml",
        "assignment: fetch\nagent: claude-code\nvariants: {usual: , other: {base-url: 'https://other.test'}}\n",
    );
    lab.run("run two").exits(2, &["would go to both https://api.anthropic.com and https://other.test"]);
    assert!(!lab.root.join(".labctl").exists());
}
