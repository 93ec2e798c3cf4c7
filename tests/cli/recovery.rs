//! Whatever dies, each trial ends with one final attempt and nothing is left.

use crate::support::{FETCH, Lab, assert_contains, column, docker, is_running, text, unique_sleep, wait_for};
use nix::sys::signal::Signal;

on_every_runtime!(
    a_killed_run_stops_its_agents_and_resumes_from_its_inputs,
    a_finished_agent_is_not_run_again,
    a_workspace_that_the_work_ends_is_graded
);

fn gated() -> String {
    format!("echo half >note; echo begun; until [ -e go ]; do sleep 0.1; done; {FETCH}")
}

fn a_killed_run_stops_its_agents_and_resumes_from_its_inputs(lab: &Lab) {
    let spender = unique_sleep();
    let running =
        lab.spawn("run -a fetch --agent-command", &[&format!("setsid {spender} >/dev/null 2>&1 & {}", gated())]);
    lab.await_agents(1);
    wait_for("the spender to start", || is_running(&spender));
    running.crash();
    wait_for("the agent to stop by itself", || !is_running(&spender));

    lab.set_checks("exit 1");
    let resumed = lab.spawn("resume", &[]);
    resumed.await_text("working");
    lab.release(1);
    resumed.finish().ok();
    let results = lab.results();
    assert_eq!(
        [column(&results, "cause"), column(&results, "final")],
        [["interrupted", "completed"], ["false", "true"]]
    );
    assert_eq!((&results[1]["retry_of"], &results[1]["verdict"]), (&results[0]["attempt"], &"pass".into()));
    assert_eq!(lab.read(&format!("{}/note", text(&results[0]["work"]))), "half\n");
    lab.assert_nothing_left();
    lab.run("resume").exits(0, &["No trials are left"]);
}

fn a_finished_agent_is_not_run_again(lab: &Lab) {
    lab.grade_fresh();
    lab.set_checks("echo 1..1; until [ -e go ]; do sleep 0.1; done; [ -s answer ] && echo ok 1");
    let grader_other_than = |earlier: &str| {
        let is_ready = |worker: &&serde_json::Value| {
            worker["role"] == "grader" && worker["work"].is_string() && worker["id"] != earlier
        };
        let mut found = None;
        wait_for("a grader", || {
            found = lab.workers().iter().find(is_ready).map(|worker| text(&worker["id"]));
            found.is_some()
        });
        found.unwrap()
    };
    let running = lab.spawn("run -a fetch --agent-command", &[&format!("{FETCH}; echo $PASSWORD | tr a-f A-F >once")]);
    let first = grader_other_than("");
    running.crash();
    let resumed = lab.spawn("resume", &[]);
    lab.run(&format!("exec {} -- touch go", grader_other_than(&first)));
    resumed.finish().ok();

    let results = lab.results();
    assert_eq!(column(&results, "verdict"), ["none", "pass"]);
    assert_eq!(
        lab.read(&format!("{}/once", text(&results[0]["work"]))),
        lab.read(&format!("{}/once", text(&results[1]["work"])))
    );
    assert_eq!(lab.sql("SELECT count(*) FROM workers WHERE role = 'agent'"), ["1"]);
    lab.assert_nothing_left();
}

#[test]
fn clean_up_spares_live_runs_held_workers_and_strangers() {
    let lab = lab!(Docker);
    let stranger =
        docker("run --detach --label labctl.worker=w0 --label labctl.lab=l0 bench/busybox:local sleep 600").ok().stdout;
    lab.up("");
    let live = lab.spawn("run -a fetch --agent-command", &[&gated()]);
    lab.await_agents(1);
    for (line, left) in [("gc", &["held", "working"][..]), ("up --stack neutral", &["held", "working", "held"])] {
        let doomed = lab.spawn("run -a fetch --agent-command", &[&gated()]);
        lab.await_agents(2);
        doomed.crash();
        lab.run(line).ok();
        // The live run may have been the quicker, and still be at it.
        wait_for("only the dead run's worker to go", || column(&lab.workers(), "state") == left);
    }
    lab.run("down").exits(0, &["leaving 1 worker of a running batch"]);
    lab.release(2);
    live.finish().ok();
    lab.assert_nothing_left();
    assert_eq!(docker(&format!("kill {stranger}")).ok().stdout, stranger);
    docker(&format!("rm {stranger}")).ok();
}

#[test]
fn several_processes_drain_one_batch() {
    let lab = lab!(Process);
    let first = lab.spawn("run -a fetch --repeat 3 --warm 0 --agent-command", &[&gated()]);
    lab.await_agents(1);
    let helpers = [lab.spawn("resume", &[]), lab.spawn("resume", &[])];
    lab.await_agents(3);
    (1..=3).for_each(|worker| lab.release(worker));
    for runner in helpers.into_iter().chain([first]) {
        assert_contains(&runner.finish().ok().stdout, &["3 passed"]);
    }
    assert_eq!(lab.sql("SELECT count(*) || ' by ' || count(DISTINCT runner) FROM attempts"), ["3 by 3"]);
}

#[test]
fn a_frozen_runner_loses_its_trial_and_its_late_result_is_refused() {
    let lab = lab!(Process);
    lab.set_env("LABCTL_LEASE", "3s");
    let frozen = lab.spawn("run -a fetch --agent-command", &[&gated()]);
    lab.await_agents(1);
    // Holding the write lock proves that the runner does not, when it freezes.
    let ledger = lab.ledger();
    ledger.execute_batch("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").unwrap();
    frozen.signal(Signal::SIGSTOP);
    lab.workers();
    drop(ledger);

    lab.set_env("LABCTL_LEASE", "60s");
    let other = lab.spawn("resume", &[]);
    other.await_text("working");
    // The frozen runner's worker is removed meanwhile, so the new one may have either number.
    lab.release(lab.sql("SELECT number FROM workers ORDER BY created_at DESC LIMIT 1")[0].parse().unwrap());
    other.finish().ok();
    let before = lab.results();
    frozen.signal(Signal::SIGCONT);
    frozen.finish().exits(0, &["has taken over the attempt"]);
    assert_eq!(lab.results(), before);
    assert_eq!(column(&before, "cause"), ["interrupted", "completed"]);
    lab.assert_nothing_left();
}

#[test]
fn faults_pause_the_batch_until_a_probe_passes() {
    let lab = lab!(Process);
    let broken = lab.outer.join("broken");
    // Spelled from `/dev`, since a path that begins with `/tmp` would be moved into the worker.
    lab.extend("serve", &format!("test ! -e /dev/..{} || exit 7; {{{{ super() }}}}", broken.display()));
    let agent = format!("[ -e {0}.once ] || touch {0} {0}.once; {FETCH}", broken.display());
    let running = lab.spawn("run -a fetch --repeat 8 --warm 0 --agent-command", &[&agent]);
    running.await_text("probe of `neutral`: failed");
    assert_eq!(lab.sql("SELECT count(*) FROM attempts WHERE ending = 'infrastructure'"), ["3"]);
    std::fs::remove_file(&broken).unwrap();
    running.finish().exits(0, &["paused: 3 or more attempts in a row", "going on"]);
    assert_eq!(lab.sql("SELECT count(*) FROM results WHERE final AND verdict = 'pass'"), ["8"]);
    assert_eq!(lab.sql("SELECT count(*) FROM attempts WHERE retry_of NOT NULL"), ["3"]);
}

#[test]
fn retries_run_out_and_a_stack_that_never_starts_stops_the_batch() {
    let lab = lab!(Process);
    lab.extend("serve", "exit 7");
    lab.run("run -a fetch --retries 1").exits(1, &["to be retried"]);
    assert_eq!(column(&lab.results(), "final"), ["false", "true"]);
    assert_eq!(
        lab.sql(
            "SELECT unixepoch(max(started_at), 'subsec') - unixepoch(min(ended_at), 'subsec') >= 0.99 FROM attempts"
        ),
        ["1"]
    );

    assert_contains(
        &lab.run("run -a fetch --repeat 50").exits(1, &[]).stdout,
        &["no worker of the batch has ever started", "50 trials left"],
    );
    assert_eq!(lab.results().len(), 3);
    lab.assert_nothing_left();
}

#[test]
fn a_container_that_is_killed_under_its_agent_is_retried() {
    for service in ["workspace", "db"] {
        let lab = lab!(Docker);
        let running = lab.spawn("run -a fetch --agent-command", &[&gated()]);
        lab.await_agents(1);
        docker(&format!("kill labctl-{}-{service}-1", text(&lab.workers()[0]["id"]))).ok();
        if service == "db" {
            lab.release(1);
        }
        running.await_text("to be retried");
        lab.await_agents(1);
        lab.release(1);
        running.finish().ok();
        assert_eq!(column(&lab.results(), "cause"), ["infrastructure", "completed"]);
    }
}

fn a_workspace_that_the_work_ends_is_graded(lab: &Lab) {
    lab.set_workspace_command("until [ -e begun ]; do sleep 0.05; done");
    lab.grade_fresh();
    // The grader's workspace must outlast the saved files.
    lab.append("stacks/neutral.yaml", "save: {ignore: [begun]}\n");
    assert_eq!(lab.attempt("", "touch begun; sleep 600")["verdict"], "fail");
    assert_eq!(lab.attempt("", &format!("{FETCH}; touch begun; sleep 600"))["verdict"], "pass");
}

#[test]
fn a_down_that_is_killed_while_grading_is_finished_by_the_next() {
    let lab = lab!(Process);
    lab.grade_fresh();
    lab.set_checks(&format!("mkdir {}/first && sleep 600; [ -s answer ]", lab.outer.display()));
    lab.up("--assignment fetch");
    lab.sh(1, FETCH).ok();
    let first = lab.spawn("down", &[]);
    wait_for("the checks to begin", || lab.outer.join("first").exists());
    first.crash();
    lab.run("down").ok();
    assert_eq!([column(&lab.results(), "verdict"), column(&lab.results(), "final")], [["pass"], ["true"]]);
    lab.assert_nothing_left();
}

#[test]
fn an_interrupted_attempt_that_cannot_be_saved_still_leaves_its_trial_to_resume() {
    let lab = lab!(Process);
    let running = lab.spawn(
        "run -a fetch --agent-command",
        &[&format!("mkdir {}/first && sleep 600; {FETCH}", lab.outer.display())],
    );
    wait_for("the agent to begin", || lab.outer.join("first").exists());
    lab.write(
        &format!(".labctl/attempts/{}/logs", text(&lab.workers()[0]["attempt"])),
        "a file where a folder must go",
    );
    running.crash();
    lab.run("resume").exits(0, &["the worker stays"]);
    assert_eq!(
        [column(&lab.results(), "verdict"), column(&lab.results(), "final")],
        [["none", "pass"], ["false", "true"]]
    );
}

#[test]
fn a_full_disk_loses_nothing() {
    let lab = lab!(Process);
    if !crate::support::has("mount") {
        return;
    }
    let state = lab.root.join(".labctl");
    std::fs::create_dir(&state).unwrap();
    let system = |words: &[&str]| {
        assert!(std::process::Command::new(words[0]).args(&words[1..]).arg(&state).status().unwrap().success())
    };
    system(&["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs"]);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let filler = state.join("filler");
        let agent = format!(
            "{FETCH}; [ -e {0}/filled ] || {{ touch {0}/filled; cat /dev/zero >'{1}' 2>/dev/null; }}; true",
            lab.outer.display(),
            filler.display()
        );
        let running = lab.spawn("run -a fetch --repeat 2 --agent-command", &[&agent]);
        running.await_text("is full");
        std::fs::remove_file(&filler).unwrap();
        running.finish().ok();
        assert_eq!(lab.sql("SELECT * FROM pragma_integrity_check"), ["ok"]);
        assert_eq!(lab.sql("SELECT count(*) FROM results WHERE final AND verdict = 'pass'"), ["2"]);
        lab.assert_nothing_left();
    }));
    lab.run("down --discard");
    system(&["umount", "--lazy"]);
    outcome.unwrap();
}
