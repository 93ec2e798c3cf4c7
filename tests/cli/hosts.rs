//! Tests one batch on several Docker hosts, which the lab lists in `hosts.yaml`.

use crate::support::{
    Background, CommandOutput, FETCH, Lab, assert_contains, column, docker, fetch_when_released, has, text, wait_for,
};
use std::process::Command;

/// A Docker engine of the test's own, which starts with no images. It is stopped when dropped.
struct SecondEngine {
    home: tempfile::TempDir,
    endpoint: String,
}

impl SecondEngine {
    fn start() -> Self {
        let mut engine = Self { home: tempfile::tempdir().unwrap(), endpoint: String::new() };
        engine.endpoint = engine.script("bare").stdout.trim().into();
        engine
    }

    /// Runs `scripts/engine` on this engine. The verb `bare` starts it, and `stop` stops it.
    fn script(&self, verb: &str) -> CommandOutput {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/engine"));
        command.arg(verb).arg(self.home.path());
        Background::start(command).finish().ok()
    }

    fn docker(&self, line: &str) -> String {
        docker(&format!("--host {} {line}", self.endpoint)).ok().stdout
    }
}

impl Drop for SecondEngine {
    fn drop(&mut self) {
        self.script("stop");
    }
}

/// The host of each worker whose agent is working, sorted.
fn working_hosts(lab: &Lab) -> Vec<String> {
    let working = lab.workers().into_iter().filter(|worker| worker["state"] == "working");
    let mut hosts: Vec<String> = working.map(|worker| text(&worker["host"])).collect();
    hosts.sort();
    hosts
}

#[test]
fn a_batch_goes_on_without_a_dead_host_and_gc_cleans_it_when_it_returns() {
    let lab = lab!(Docker);
    if !has("private-engine") {
        return;
    }
    let first = std::env::var("DOCKER_HOST").unwrap();
    let second = SecondEngine::start();
    lab.write(
        "hosts.yaml",
        &format!("one: {{endpoint: '{first}', slots: 1}}\ntwo: {{endpoint: '{}', slots: 1}}\n", second.endpoint),
    );
    let agent = format!("echo half >note; {}", fetch_when_released());
    let running = lab.spawn("run -a fetch --repeat 3 --retries 0 --agent-command", &[&agent]);
    lab.await_agents(2);
    assert_contains(&running.output(), &["copying the image sha256:", "to `two`", "2 at a time"]);
    assert_eq!(working_hosts(&lab), ["one", "two"]);
    assert_eq!(lab.workers().len(), 2);
    lab.run("up --stack neutral").exits(1, &["every host's slots are full"]);

    second.script("stop");
    lab.await_row("SELECT 1 FROM attempts WHERE host = 'two' AND ended_at NOT NULL AND NOT final");
    for done in 1..=3 {
        wait_for("an agent on the first host", || working_hosts(&lab) == ["one"]);
        lab.release_only_agent();
        wait_for("its verdict", || {
            lab.sql("SELECT count(*) FROM results WHERE verdict = 'pass'") == [done.to_string()]
        });
    }
    running.finish().exits(0, &["to be retried", "the host `two` is not answering, so what is on it is unknown"]);
    assert_eq!(
        lab.sql("SELECT host || ' ' || ending || ' ' || used_retry FROM attempts WHERE host NOT NULL ORDER BY host")
            [2..],
        ["one completed 0", "two infrastructure 0"]
    );
    assert_eq!(column(&lab.workers(), "state"), ["unreachable"]);
    lab.run("gc").exits(1, &["`two` is not answering"]);
    assert_contains(
        &lab.run("doctor --stack neutral").stdout,
        &["the host `two` is not answering", "1 on the hosts that answer"],
    );

    second.script("bare");
    assert_eq!(second.docker("ps --all --quiet").lines().count(), 2);
    lab.run("gc").ok();
    assert_eq!(second.docker("ps --all --quiet") + &second.docker("volume ls --quiet"), "");
    let lost = &lab.sql("SELECT id FROM attempts WHERE host = 'two'")[0];
    assert_eq!(lab.read(&format!(".labctl/attempts/{lost}/work/note")), "half\n");
    lab.assert_nothing_left();
}

#[test]
fn an_engine_outage_uses_no_retry_and_a_deadline_ends_the_wait_for_it() {
    let lab = lab!(Docker);
    if !has("private-engine") {
        return;
    }
    let engine = SecondEngine::start();
    let image = lab.outer.join("image.tar");
    docker(&format!("save --output {} bench/busybox:local", image.display())).ok();
    engine.docker(&format!("load --input {}", image.display()));
    lab.set_env("DOCKER_HOST", &engine.endpoint);
    let agent = fetch_when_released();
    // Time is what is tested: the deadline passes while the engine is down.
    let running = lab.spawn("run -a fetch --retries 0 --until 25s --agent-command", &[&agent]);
    lab.await_agents(1);
    engine.script("stop");
    lab.await_row("SELECT 1 FROM events WHERE kind = 'pause'");
    running.finish();
    assert_eq!(lab.tally().unfinished, 1);

    engine.script("bare");
    let resumed = lab.spawn("resume", &[]);
    lab.await_retry();
    lab.release_only_agent();
    resumed.finish().ok();
    let results = lab.results();
    assert_eq!(
        [column(&results, "cause"), column(&results, "verdict")],
        [["infrastructure", "completed"], ["none", "pass"]]
    );
    assert_eq!(lab.show(&results[0]["attempt"])["ruling"]["rule"], "engine-outage");
    assert_eq!(engine.docker("ps --all --quiet"), "");
}

#[test]
fn a_host_that_cannot_start_workers_is_avoided() {
    let lab = lab!(Docker);
    if !has("private-engine") {
        return;
    }
    let first = std::env::var("DOCKER_HOST").unwrap();
    let second = SecondEngine::start();
    second.docker("network create --subnet 10.77.0.0/24 greedy");
    lab.set_env("LABCTL_SUBNET_POOL", "10.77.0.0/24");
    // The second host has no subnet left, but always has more free slots, so labctl tries it first.
    let hosts = format!("one: {{endpoint: '{first}', slots: 1}}\ntwo: {{endpoint: '{}', slots: 9}}\n", second.endpoint);
    lab.write("hosts.yaml", &hosts);
    lab.run("run -a fetch --workers 1 --retries 1").exits(0, &["no subnet is free"]);
    assert_eq!(column(&lab.results(), "cause"), ["infrastructure", "completed"]);
    lab.assert_nothing_left();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_batch_ends_although_held_workers_leave_it_one_slot() {
    let lab = lab!(Docker);
    let cpus: usize = docker("info --format {{.NCPU}}").ok().stdout.trim().parse().unwrap();
    let endpoint = std::env::var("DOCKER_HOST").unwrap();
    lab.write("hosts.yaml", &format!("one: {{endpoint: '{endpoint}', slots: {}}}\n", cpus.max(2) + 1));
    lab.append("stacks/neutral.yaml", "stagger: true\n");
    lab.up(&format!("--workers {}", cpus.max(2)));

    // Warm workers compete for the slot with the one that has been given a trial.
    let running = lab.spawn("run -a fetch --workers 1 --warm 2 --repeat 5 --agent-command", &[&fetch_when_released()]);
    running.await_text("waits for a slot on a host");
    for done in 0..5 {
        wait_for("the earlier trials to end", || lab.results().len() == done);
        lab.await_agents(1);
        if done < 4 {
            lab.await_row("SELECT 1 FROM workers WHERE role = 'agent' AND attempt IS NULL AND removed_at IS NULL");
        }
        lab.release_only_agent();
    }
    running.finish().ok();
    assert_eq!(column(&lab.results(), "verdict"), ["pass"; 5]);
    // An attempt with rounds keeps the slot until its grader has started, past all those that wait.
    lab.grade_fresh();
    let trials = cpus + 1;
    lab.run_with(&format!("run -a fetch --warm 0 --rounds 2 --repeat {trials} --agent-command"), &[FETCH])
        .exits(0, &["waits for a slot on a host"]);
    assert_eq!(column(&lab.results(), "verdict"), vec!["pass"; trials]);
    lab.run("down").ok();
    lab.assert_nothing_left();
}

/// `scripts/matrix` offers the private engine over SSH and TLS, and lists both as hosts in `LABCTL_TEST_HOSTS`.
#[test]
#[ignore = "run by scripts/matrix"]
fn remote_hosts_run_a_batch() {
    let lab = lab!(Docker);
    lab.write("hosts.yaml", &std::env::var("LABCTL_TEST_HOSTS").unwrap());
    lab.grade_fresh();
    lab.run("run compare --repeat 2").ok();
    assert_eq!(column(&lab.results(), "verdict"), ["pass", "fail", "fail", "pass"]);
    assert_eq!(lab.sql("SELECT DISTINCT host FROM attempts ORDER BY host"), ["ssh", "tls"]);
    assert_eq!(lab.workers().len(), 0);
}

#[test]
fn a_context_names_a_host_and_one_engine_cannot_be_two() {
    let lab = lab!(Docker);
    let endpoint = std::env::var("DOCKER_HOST").unwrap();
    let context = format!("test-{}", getrandom::u32().unwrap());
    docker(&format!("context create {context} --docker host={endpoint}")).ok();
    lab.write("hosts.yaml", &format!("named: {{context: {context}, slots: 2}}\n"));
    assert_eq!(lab.attempt("--repeat 1", FETCH)["host"], "named");
    lab.append("hosts.yaml", &format!("again: {{endpoint: '{endpoint}', slots: 1}}\n"));
    lab.run("run -a fetch").exits(2, &["`again` and `named` are the same engine"]);
    docker(&format!("context rm {context}")).ok();
}

#[test]
fn a_bad_list_of_hosts_is_an_error_and_never_ignored() {
    let lab = lab!(Auto);
    for (entry, message) in [
        ("{slots: 1}", "needs either a context or an endpoint"),
        ("{endpoint: 'ftp://a', slots: 1}", "begins with unix://"),
        ("{endpoint: 'tcp://127.0.0.1:9', slots: 1}", "needs certificates"),
        ("{endpoint: 'tcp://127.0.0.1:9', certificates: absent, slots: 1}", "needs ca.pem"),
        ("{context: a, slots: 0}", "at least one slot"),
        ("{context: a, slot: 1}", "slot"),
    ] {
        lab.write("hosts.yaml", &format!("big: {entry}\n"));
        lab.run("run -a fetch").exits(2, &[message, "hosts.yaml:1"]);
        assert_contains(&lab.run("lint --json").exits(2, &[]).stdout, &[message]);
    }
    lab.write("hosts.yaml", &format!("big: {{endpoint: 'unix://{}/absent', slots: 1}}\n", lab.outer.display()));
    lab.run("run -a fetch").exits(1, &["no host of hosts.yaml is answering"]);
}
