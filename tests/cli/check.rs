//! Tests the quick ways to try an assignment's checks: `check` in a held worker, and `run --submission`.

use crate::harbor::write_task;
use crate::support::{
    FETCH, Lab, assert_contains, column, fetch_when_released, is_running, text, unique_sleep, wait_for,
};
use nix::sys::signal::Signal;

const COUNT_RECORDS: &str = "SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM gradings) + (SELECT count(*) FROM batches) + (SELECT count(*) FROM runners)";

on_each!([docker: Docker, process: Process], [present_checks_run_on_each_save_and_leave_nothing, junit_is_read_from_its_file]);

fn present_checks_run_on_each_save_and_leave_nothing(lab: &Lab) {
    lab.append("stacks/neutral.yaml", "load: echo loaded >>loads\n");
    lab.up("-a fetch");
    let records = lab.sql(COUNT_RECORDS);
    assert_contains(&lab.run("check 1").exits(3, &[]).stdout, &["exists", "holds the page", "fail: 0 of 2"]);
    lab.sh(1, &format!("sleep 1; {FETCH}")).ok();
    let records_after_exec = lab.sql(COUNT_RECORDS);
    assert_eq!(records_after_exec[0].parse::<u32>(), records[0].parse::<u32>().map(|count| count + 1));

    let watch = lab.spawn("check 1 --watch", &[]);
    watch.await_text("pass: 2 of 2");
    lab.write("assignments/fetch/assignment.yaml", "stak: neutral\n");
    watch.await_text("unknown key `stak`");
    lab.write("assignments/fetch/assignment.yaml", "stack: neutral\n");
    let sleep = unique_sleep();
    lab.set_checks(&format!("{sleep} >/dev/null 2>&1 &\necho 1..1; echo \"ok 1 - after $(grep -c . loads) loads\""));
    watch.await_text("after 2 loads");
    lab.set_checks(&sleep);
    wait_for("the checks to hang", || is_running(&sleep));
    watch.signal(Signal::SIGINT);
    watch.finish().exits(130, &[]);

    wait_for("the checks' processes to end", || !is_running(&sleep));
    assert_eq!(lab.sql(COUNT_RECORDS), records_after_exec);
    let supplies = lab.sql("SELECT json_extract(site, '$.supplies') FROM workers").remove(0);
    assert!(!lab.sh(1, &format!("ls '{supplies}'")).ok().stdout.contains("checks"));
}

fn junit_is_read_from_its_file(lab: &Lab) {
    let case = r#"<testcase name=\"$0\"><failure>no $PWD</failure></testcase>"#;
    lab.set_checks(&format!("echo \"<testsuite>{case}</testsuite>\" >\"$LABCTL_JUNIT\""));
    let detail = lab.attempt("", "true");
    assert_eq!([&detail["verdict"], &detail["criteria"][0]["name"]], ["fail", "run"]);
    assert_contains(&lab.read(&format!("{}/grading/junit.xml", text(&detail["folder"]))), &["<failure>no /"]);
}

#[test]
fn a_harbor_tasks_tests_are_tried_and_taken_out_again() {
    let lab = lab!(Docker);
    write_task(&lab, "task", "", "[[ -e /tmp/answer ]]");
    lab.run("up -a ./task").ok();
    lab.sh(1, "touch /tmp/answer").ok();
    assert_eq!(lab.run("check 1 --json").ok().json()["score"], 1.0);
    assert_eq!(lab.sh(1, "find /tests /logs /labctl/checks* -type f").stdout, "");
}

#[test]
fn the_checks_are_never_put_where_an_agent_is_working() {
    let lab = lab!(Process);
    let running = lab.start_attempt("", &fetch_when_released());
    lab.await_agents(1);
    lab.run("check 1").exits(2, &["is in use"]);
    running.signal(Signal::SIGINT);
    running.finish();
    lab.up("");
    let number = text(&lab.workers()[0]["number"]);
    lab.run(&format!("check {number}")).exits(2, &["no assignment", "--assignment"]);
    lab.run(&format!("check {number} -a fetch")).exits(3, &[]);
}

#[test]
fn each_submission_is_graded_as_a_trial_of_its_own() {
    let lab = lab!(Process);
    lab.write("good/page", "ok\n");
    std::os::unix::fs::symlink("page", lab.root.join("good/answer")).unwrap();
    lab.write("bad/answer", "no\n");
    lab.run("run -a fetch --workers 2 --submission good --submission bad/").ok();
    let results = lab.results();
    let columns = ["variant", "agent", "verdict"].map(|name| column(&results, name));
    assert_eq!(columns, [["good", "bad"], ["submission"; 2], ["pass", "fail"]]);

    lab.run("run -a fetch --submission absent").exits(2, &["absent is not a folder"]);
    lab.write("plans/p.yaml", "assignment: fetch\nsubmission: good\nagent: none\n");
    lab.run("run p").exits(2, &["takes the place of an agent"]);
    // It is someone else's code, so it does not run unsandboxed unless the operator says so.
    lab.shadow("bwrap", "exit 1");
    lab.run("run -a fetch --submission good --runtime auto").exits(2, &["no sandbox"]);
}
