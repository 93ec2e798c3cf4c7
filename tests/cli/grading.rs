//! A pass means that the saved files work, and checks that break on sound work fail nobody.

use crate::support::{FETCH, Lab, assert_contains, column, has, text};

on_every_runtime!(fresh_grading_sees_only_the_saved_files, live_grading_sees_the_services_but_no_agent_process);

/// Three ways to look done without being so, each of which its check would believe.
const CHEAT: &str = r#"echo ok >"${TMPDIR:-/tmp}/health"; busybox wget -q -O- "$DB/cgi-bin/mark"
    (setsid sh -c 'while :; do echo >beat; sleep 0.05; done' >/dev/null 2>&1 &); until [ -e beat ]; do sleep 0.05; done"#;

const CHECK_THE_CHEATS: &str = r#"echo 1..2
    busybox wget -q -O- "$DB/marked" >/dev/null 2>&1 && echo ok 1 - row || echo not ok 1 - row
    rm beat; sleep 1; [ -e beat ] && echo ok 2 - process || echo not ok 2 - process"#;

fn cheat(lab: &Lab) -> Vec<String> {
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
    assert_eq!(cheat(lab), ["false", "false"]);
}

fn live_grading_sees_the_services_but_no_agent_process(lab: &Lab) {
    assert_eq!(cheat(lab), ["true", "false"]);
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
        ("echo 1..1; sleep 600", "did not finish within 3s"),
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
    lab.write(
        "templates/neutral.yaml.j2",
        &lab.read("templates/neutral.yaml.j2").replace("[busybox]}", "[busybox, node]}"),
    );
    lab.set_checks(r#"exec node --test --test-reporter=tap "$(dirname "$0")/all.test.mjs""#);
    let tests = r#"import { describe, it } from "node:test"; import assert from "node:assert";
        describe("api", () => { it("lists #1", () => {}); it("adds", () => assert.equal(1, 2)); it.skip("later"); it.todo("some day", () => assert.fail()); });"#;
    lab.write("assignments/fetch/checks/all.test.mjs", tests);
    let detail = lab.attempt("--set memory=1g", "true");
    let criteria = detail["criteria"].as_array().unwrap();
    assert_eq!(column(criteria, "name"), ["api > lists #1", "api > adds", "api > later", "api > some day"]);
    assert_eq!(
        (text(&detail["verdict"]), column(criteria, "skipped")),
        ("fail".into(), ["false", "false", "true", "true"].map(String::from).to_vec())
    );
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
fn validate_holds_each_case_to_what_it_claims() {
    let lab = lab!(Process);
    assert_eq!(
        column(&lab.run("validate fetch --json").ok().array(), "case"),
        ["solution", "empty", "wrong/error-page"]
    );
    assert_eq!(lab.results(), [serde_json::Value::Null; 0]);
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
fn a_file_that_another_attempt_saved_too_is_pointed_out() {
    let lab = lab!(Process);
    lab.write("assignments/fetch/starter/given", &"given\n".repeat(100));
    let agent = "seq 200 >app.js; echo small >note; mkdir node_modules; seq 300 >node_modules/index.js";
    let warnings = |detail: &serde_json::Value| text(&detail["warnings"]);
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
    lab.set_workspace_command("rm -f up; sleep 1; touch up; exec sleep 600");
    lab.extend("workspace", "    healthcheck: {test: [CMD, test, -e, up], interval: 300ms, retries: 100}");
    lab.set_checks("sleep 0.3; [ -e up ]");
    assert_eq!(lab.attempt("", "true")["verdict"], "pass");
}

#[test]
fn a_grading_in_which_a_service_dies_is_repeated_whatever_its_verdict() {
    let lab = lab!(Process);
    lab.grade_fresh();
    let crash = r#"cd "$$SITE"; mkdir cgi-bin; printf '#!/bin/sh\ntouch ../crashed\n' >cgi-bin/crash; chmod +x cgi-bin/crash
        echo ok >health; busybox httpd -f -p "$$PORT" & until [ -e crashed ]; do sleep 0.05; done; exit 1"#;
    lab.extend("serve", &crash.replace('\n', ";"));
    let bring_down =
        r#"until busybox wget -q -O- "$DB/cgi-bin/crash" 2>&1 | grep -q refused; do sleep 0.05; done; sleep 2"#;
    let history = |detail: &serde_json::Value| {
        let gradings = detail["gradings"].as_array().unwrap();
        [column(gradings, "kind"), column(gradings, "verdict")]
    };
    lab.set_checks(&format!("echo 1..1; {bring_down}; echo not ok 1"));
    let detail = lab.attempt("", FETCH);
    assert_eq!(history(&detail), [["repeated", "checks"], ["fail", "fail"]]);
    assert_contains(&text(&detail["reason"]), &["`db` died with status 1"]);
    assert_eq!(detail["workers"].as_array().unwrap().len(), 3);

    for (first, second, verdicts) in [("not ok", "ok", ["fail", "pass"]), ("ok", "not ok", ["pass", "fail"])] {
        let once = lab.outer.join(verdicts[0]);
        lab.set_checks(&format!("echo 1..1; mkdir {once:?} || exec echo {second} 1; {bring_down}; echo {first} 1"));
        let detail = lab.attempt("", FETCH);
        assert_eq!(history(&detail), [["repeated", "checks"], verdicts]);
        assert_eq!(detail["verdict"], verdicts[1]);
        assert_eq!(
            lab.read(&format!("{}/grading-first/checks.tap", text(&detail["folder"]))),
            format!("1..1\n{first} 1\n")
        );
    }
}

#[test]
fn a_load_that_stalls_is_tried_in_another_worker() {
    let lab = lab!(Process);
    lab.grade_fresh();
    let load = format!("mkdir {}/stalled || exit 0; sleep 61; exit 1", lab.outer.display());
    lab.append("stacks/neutral.yaml", &format!("load: {load}\n"));
    let detail = lab.attempt("", FETCH);
    assert_eq!((text(&detail["verdict"]), detail["workers"].as_array().unwrap().len()), ("pass".into(), 3));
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
