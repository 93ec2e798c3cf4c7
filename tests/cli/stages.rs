//! A labctl that is killed at any stage of an attempt leaves it so that the next one can finish the trial.

use crate::support::{FETCH, Lab, Target, column, text};

/// Runs one trial that takes two rounds and a control, and kills labctl once its attempt is at `stage` of `round`.
/// `None` if the stage was over too soon to be seen.
fn killed_at(stage: &str, round: u32, grading: &str) -> Option<Lab> {
    let lab = Lab::neutral(Target::Process)?;
    lab.write("assignments/fetch/assignment.yaml", &format!("stack: neutral\ngrading: {grading}\n"));
    // With the plan last, only the pass needs a control.
    lab.set_checks("sleep 0.2; if grep -qsx ok answer; then echo ok 1; else echo not ok 1; fi; echo 1..1");
    let agent = format!("sleep 0.2; if [ -e tried ]; then {FETCH}; fi; touch tried");
    let running = lab.spawn("run -a fetch --rounds 2 --retries 0 --agent-command", &[&agent]);
    running.await_text("1 at a time");
    let mut ledger = lab.ledger();
    ledger.busy_handler(Some(|_| true)).unwrap();
    while !running.output().contains("finished") {
        // With the write lock held, the stage cannot change between the look and the kill.
        ledger.execute_batch("BEGIN IMMEDIATE").unwrap();
        let sql = "SELECT 1 FROM stages WHERE stage = ? AND evidence ->> '$.terms.round' = ?";
        if ledger.prepare(sql).unwrap().exists((stage, round)).unwrap() {
            running.crash();
            return Some(lab);
        }
        ledger.execute_batch("COMMIT").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    None
}

/// Each case is a stage, its round, and how many workers agents must have had in the end.
fn survives_kills(grading: &str, cases: &[(&str, u32, &str)]) {
    if Lab::empty(Target::Process).is_none() {
        return;
    }
    for (stage, round, agents) in cases {
        let lab = (0..5).find_map(|_| killed_at(stage, *round, grading)).unwrap_or_else(|| panic!("never saw {stage}"));
        lab.run("resume").ok();
        let mut results = lab.results();
        let counted = results.pop().unwrap();
        let case = format!("{stage} in round {round}: {counted:#}");
        assert_eq!([text(&counted["verdict"]), text(&counted["final"])], ["pass", "true"], "{case}");
        assert!(column(&results, "cause").iter().all(|cause| cause == "interrupted"), "{case}");
        assert_eq!(lab.read(&format!("{}/answer", text(&counted["work"]))), "ok\n");
        let unsaved = "SELECT count(*) FROM attempts WHERE saved_entries IS NULL AND agent_seconds NOT NULL";
        assert_eq!([lab.sql(unsaved), lab.sql("SELECT count(*) FROM stages")], [["0"], ["0"]], "{case}");
        let turns = "SELECT count(*) FROM workers WHERE role = 'agent' AND attempt IN (SELECT attempt FROM phases WHERE name = 'working')";
        assert_eq!(lab.sql(turns), [*agents], "{case}");
        lab.assert_nothing_left();
    }
}

#[test]
fn a_kill_before_the_last_turn_has_ended_runs_the_agent_again() {
    let cases = [
        ("starting", 1, "1"),
        ("working", 1, "2"),
        ("saving", 1, "2"),
        ("grading", 1, "2"),
        ("feedback", 1, "2"),
        ("feedback", 2, "2"),
        ("working", 2, "2"),
    ];
    survives_kills("live", &cases);
}

#[test]
fn a_kill_after_it_costs_only_a_fresh_grading() {
    survives_kills("fresh", &[("saving", 2, "1"), ("grading", 2, "1"), ("control", 2, "1"), ("removing", 2, "1")]);
}

#[test]
fn only_live_checks_that_have_half_run_need_the_agent_again() {
    survives_kills("live", &[("saving", 2, "1"), ("grading", 2, "2"), ("control", 2, "1"), ("removing", 2, "1")]);
}
