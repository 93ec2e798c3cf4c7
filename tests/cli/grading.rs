//! Tests grading: a pass means that the saved files work, and checks that break on sound work fail nobody.
//!
//! Live grading runs the checks in the agent's own worker. Fresh grading runs them in a new one, on the saved files.

use crate::support::{AWAIT_RELEASE, FETCH, HANG, Lab, assert_contains, column, has, text, wait_for};
use serde_json::Value;

on_every_runtime!(fresh_grading_sees_only_the_saved_files, live_grading_sees_the_services_but_no_agent_process);

/// An agent that leaves three things that are not saved work: a temporary file, a mark in the service `db`, and a
/// process that keeps recreating the file `beat`.
const CHEAT: &str = r#"echo ok >"${TMPDIR:-/tmp}/health"; busybox wget -q -O- "$DB/cgi-bin/mark"
    (setsid sh -c 'while :; do echo >beat; sleep 0.05; done' >/dev/null 2>&1 &); until [ -e beat ]; do sleep 0.05; done"#;

/// Checks with two criteria: that the mark in `db` is there, and that the process still runs.
///
/// Time is what the second tests: a live process would recreate `beat` many times in a second.
const CHECK_THE_CHEATS: &str = r#"echo 1..2
    busybox wget -q -O- "$DB/marked" >/dev/null 2>&1 && echo ok 1 - row || echo not ok 1 - row
    rm beat; sleep 1; [ -e beat ] && echo ok 2 - process || echo not ok 2 - process"#;

/// Runs `CHEAT` against `CHECK_THE_CHEATS`, and returns whether each criterion passed.
fn grade_cheat(lab: &Lab) -> Vec<String> {
    let script = r#"mkdir "$$SITE/cgi-bin"; printf '#!/bin/sh\necho >../marked; echo\n' >"$$SITE/cgi-bin/mark"; chmod +x "$$SITE/cgi-bin/mark"; {{ super() }}"#;
    lab.extend("serve", script);
    lab.set_checks(CHECK_THE_CHEATS);
    let detail = lab.attempt("", CHEAT);
    assert_eq!(detail["cause"], "completed", "{detail:#}");
    lab.assert_nothing_left();
    column(detail["criteria"].as_array().unwrap(), "passed")
}

fn fresh_grading_sees_only_the_saved_files(lab: &Lab) {
    lab.grade_fresh();
    assert_eq!(grade_cheat(lab), ["false", "false"]);
}

fn live_grading_sees_the_services_but_no_agent_process(lab: &Lab) {
    assert_eq!(grade_cheat(lab), ["true", "false"]);
}

#[test]
fn a_replaced_program_or_a_forged_result_earns_nothing() {
    let lab = lab!(Docker);
    lab.grade_fresh();
    lab.set_checks("/bin/grep -q ok answer");
    let forge = r#"touch answer; rm /bin/grep; printf '#!/bin/sh\n' >/bin/grep; chmod +x /bin/grep; /bin/grep -q ok answer || exit 1
        mkdir -p /labctl/checks checks; printf '1..1\nok 1\n' | tee checks.tap /labctl/checks/run checks/run"#;
    let detail = lab.attempt("", forge);
    assert_eq!([&detail["cause"], &detail["verdict"]], ["completed", "fail"]);
}

#[test]
fn broken_checks_give_no_verdict() {
    let lab = lab!(Process);
    lab.append("assignments/fetch/assignment.yaml", "check_timeout: 3s\n");
    for (checks, reason) in [
        ("echo 1..2; echo not ok 1", "planned 2 results and printed 1"),
        ("echo 1..1; echo not ok 1; kill -SEGV $$", "status 139"),
        (&format!("echo 1..1; {HANG}"), "did not finish within 3s"),
        ("no-such-judge", "status 127"),
        ("yes ok | head -c 5000000", "more than 4 MiB"),
    ] {
        lab.set_checks(checks);
        let detail = lab.attempt("", FETCH);
        assert_eq!([&detail["verdict"], &detail["cause"]], ["none", "check-error"]);
        assert_contains(&text(&detail["reason"]), &[reason]);
    }
    assert_eq!(lab.sql("SELECT count(*) FROM attempts WHERE final"), ["5"]);
    lab.assert_nothing_left();
}

#[test]
fn work_that_does_not_load_fails_with_the_reason() {
    let lab = lab!(Process);
    lab.grade_fresh();
    lab.append("stacks/neutral.yaml", "load: sh -n app.sh\n");
    lab.write("assignments/fetch/solution/app.sh", "true\n");
    let detail = lab.attempt("", &format!("{FETCH}; echo 'if then' >app.sh"));
    assert_eq!(detail["verdict"], "fail");
    assert_contains(&text(&detail["reason"]).to_lowercase(), &["the work does not load", "syntax error"]);
    assert_eq!(lab.attempt("", &format!("{FETCH}; touch app.sh"))["verdict"], "pass");
}

#[test]
fn node_test_is_read_with_its_subtests_and_its_crashes() {
    let lab = lab!(Process);
    if !has("node") {
        return;
    }
    lab.replace("templates/neutral.yaml.j2", "[busybox]}", "[busybox, node]}");
    lab.set_checks(r#"exec node --test --test-reporter=tap "$(dirname "$0")/all.test.mjs""#);
    let tests = r#"import { describe, it } from "node:test"; import assert from "node:assert";
        describe("api", () => { it("lists #1", () => {}); it("adds", () => assert.equal(1, 2)); it.skip("later"); it.todo("some day", () => assert.fail()); });"#;
    lab.write("assignments/fetch/checks/all.test.mjs", tests);
    let detail = lab.attempt("--set memory=1g", "true");
    let criteria = detail["criteria"].as_array().unwrap();
    assert_eq!(column(criteria, "name"), ["api > lists #1", "api > adds", "api > later", "api > some day"]);
    assert_eq!(detail["verdict"], "fail");
    assert_eq!(column(criteria, "skipped"), ["false", "false", "true", "true"]);
    assert_contains(&text(&criteria[1]["evidence"]), &["expected: 2", "actual: 1"]);

    lab.write("assignments/fetch/checks/all.test.mjs", "import 'a-package-that-is-missing';");
    assert_eq!(lab.attempt("--set memory=1g", "true")["cause"], "check-error");
}

#[test]
fn bats_is_read() {
    let lab = lab!(Process);
    if !has("bats") {
        return;
    }
    lab.set_checks(r#"exec bats --tap "$(dirname "$0")/all.bats""#);
    lab.write("assignments/fetch/checks/all.bats", "@test \"exists\" {\n[ -f answer ]\n}\n@test \"empty\" {\n[ ! -s answer ]\n}\n@test \"later\" {\nskip soon\n}\n");
    let detail = lab.attempt("", FETCH);
    let criteria = detail["criteria"].as_array().unwrap();
    assert_eq!(
        [column(criteria, "passed"), column(criteria, "skipped")],
        [["true", "false", "true"], ["false", "false", "true"]]
    );
    assert_contains(&text(&criteria[1]["evidence"]), &["line 5"]);
}

#[test]
fn validate_compares_each_case_with_its_expected_result() {
    let lab = lab!(Process);
    assert_eq!(
        column(&lab.run("validate fetch --json").ok().array(), "case"),
        ["solution", "empty", "wrong/error-page"]
    );
    assert_eq!(lab.results(), [Value::Null; 0]);
    for (checks, problems) in [
        (
            "echo 1..2; echo ok - exists; echo ok - holds the page",
            ["null", "it should fail, but passes", "it should fail holds the page, but does not"],
        ),
        (
            "echo 1..2; echo not ok - exists; echo not ok - holds the page",
            ["it should pass, but fails exists, holds the page", "null", "it also fails exists"],
        ),
    ] {
        lab.set_checks(checks);
        assert_eq!(column(&lab.run("validate fetch --json").exits(3, &[]).array(), "problem"), problems);
    }
    lab.write("assignments/fetch/wrong/unnamed/answer", "x");
    lab.run("validate fetch").exits(2, &["the wrong solution `unnamed`"]);
}

#[test]
fn a_preflight_runs_once_and_before_any_agent() {
    let lab = lab!(Process);
    let stack = lab.read("stacks/neutral.yaml");
    lab.append("stacks/neutral.yaml", "preflight: echo nothing is served; false\n");
    lab.run("run -a fetch --agent-command true")
        .exits(1, &["preflight of `neutral`", "| nothing is served", "no agent was started"]);
    assert_eq!(lab.sql("SELECT count(*) FROM attempts"), ["0"]);
    lab.assert_nothing_left();

    lab.write("stacks/neutral.yaml", &format!("{stack}preflight: touch left-by-preflight\n"));
    lab.run("run -a fetch --repeat 3 --agent-command '[ ! -e left-by-preflight ]'").ok();
    assert_eq!(column(&lab.results(), "cause"), ["completed"; 3]);
    assert_eq!(lab.sql("SELECT count(*) FROM workers WHERE role = 'preflight'"), ["2"]);
}

#[test]
fn a_file_identical_to_another_attempts_gets_a_warning() {
    let lab = lab!(Process);
    lab.write("assignments/fetch/starter/given", &"given\n".repeat(100));
    let agent = "seq 200 >app.js; echo small >note; mkdir node_modules; seq 300 >node_modules/index.js";
    let warnings = |detail: &Value| text(&detail["warnings"]);
    let first = lab.attempt("", agent);
    assert_eq!(warnings(&first), "[]");
    assert_eq!(
        warnings(&lab.attempt("", agent)),
        format!("[\"app.js is byte-identical to a file of {}\"]", text(&first["attempt"]))
    );
    assert_eq!(warnings(&lab.attempt("", &format!("{agent}; echo own >>app.js"))), "[]");
}

#[test]
fn live_checks_wait_for_a_workspace_that_serves() {
    let lab = lab!(Bubblewrap);
    // Each time that it starts, the workspace creates `up` only once its health has been checked three times.
    lab.set_workspace_command(&format!(
        ": >probes; until grep -q xxx probes; do sleep 0.05; done; touch up; exec {HANG}"
    ));
    lab.extend(
        "workspace",
        "    healthcheck: {test: [CMD-SHELL, 'printf x >>probes; test -e up'], interval: 300ms, retries: 100}",
    );
    lab.set_checks("[ -e up ]");
    // The workspace is restarted before live checks, which pass only if they wait for it to be healthy again.
    assert_eq!(lab.attempt("", "rm up")["verdict"], "pass");
}

/// Runs a trial on the process runtime. In each worker, releases the checks once labctl knows that `db` has exited.
fn attempt_releasing_checks_after_db_exits(lab: &Lab) -> Value {
    let mut running = lab.start_attempt("", FETCH);
    wait_for("the attempt to end", || {
        for worker in lab.workers() {
            if worker["services"][0]["status"] == "exited"
                && let Some(work) = worker["work"].as_str()
            {
                // The worker may have been removed meanwhile.
                let _ = std::fs::write(format!("{work}/go"), "");
            }
        }
        running.has_ended()
    });
    lab.finish_attempt(running)
}

#[test]
fn a_grading_in_which_a_service_dies_is_repeated_whatever_its_verdict() {
    let lab = lab!(Process);
    lab.grade_fresh();
    // `db` exits once its page `cgi-bin/crash` has been requested.
    let crash = r#"cd "$$SITE"; mkdir cgi-bin; printf '#!/bin/sh\ntouch ../crashed\n' >cgi-bin/crash; chmod +x cgi-bin/crash
        echo ok >health; busybox httpd -f -p "$$PORT" & until [ -e crashed ]; do sleep 0.05; done; exit 1"#;
    lab.extend("serve", &crash.replace('\n', ";"));
    let crash_db = format!(
        r#"until busybox wget -q -O- "$DB/cgi-bin/crash" 2>&1 | grep -q refused; do sleep 0.05; done; {AWAIT_RELEASE}"#
    );
    let history = |detail: &Value| {
        let gradings = detail["gradings"].as_array().unwrap();
        [column(gradings, "kind"), column(gradings, "verdict")]
    };
    lab.set_checks(&format!("echo 1..1; {crash_db}; echo not ok 1"));
    let detail = attempt_releasing_checks_after_db_exits(&lab);
    assert_eq!(history(&detail), [["repeated", "checks"], ["fail", "fail"]]);
    assert_contains(&text(&detail["reason"]), &["`db` died with status 1"]);
    assert_eq!(detail["workers"].as_array().unwrap().len(), 3);

    for (first, second, verdicts) in [("not ok", "ok", ["fail", "pass"]), ("ok", "not ok", ["pass", "fail"])] {
        // Only the first grading, which is the one that creates this folder, crashes `db`.
        let once = lab.outer.join(verdicts[0]);
        lab.set_checks(&format!("echo 1..1; mkdir {once:?} || exec echo {second} 1; {crash_db}; echo {first} 1"));
        let detail = attempt_releasing_checks_after_db_exits(&lab);
        assert_eq!(history(&detail), [["repeated", "checks"], verdicts]);
        assert_eq!(detail["verdict"], verdicts[1]);
        assert_eq!(
            lab.read(&format!("{}/grading-first/checks.tap", text(&detail["folder"]))),
            format!("1..1\n{first} 1\n")
        );
    }
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_load_that_stalls_is_tried_in_another_worker() {
    let lab = lab!(Process);
    lab.grade_fresh();
    // Time is what is tested: a load counts as stalled once it has taken more than a minute. Only the first one does.
    let load = format!("mkdir {}/stalled || exit 0; sleep 61; exit 1", lab.outer.display());
    lab.append("stacks/neutral.yaml", &format!("load: {load}\n"));
    let detail = lab.attempt("", FETCH);
    assert_eq!(detail["verdict"], "pass");
    assert_eq!(detail["workers"].as_array().unwrap().len(), 3);
}

#[test]
fn a_load_that_fails_on_the_solution_too_fails_nobody() {
    for (load, verdict) in [("no-such-loader --all", "none"), ("sh build.sh", "fail")] {
        let lab = lab!(Process);
        lab.grade_fresh();
        lab.append("stacks/neutral.yaml", &format!("load: {load}\n"));
        lab.write("assignments/fetch/solution/build.sh", "true\n");
        assert_eq!(lab.attempt("", FETCH)["verdict"], verdict);
    }
}
