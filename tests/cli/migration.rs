//! A lab that a released labctl wrote reads the same, and its work goes on.

use crate::support::{Lab, Target, assert_contains, column, fixture, text, wait_for};
use serde_json::Value;
use std::fs::{self, File};
use std::process::Command;

/// Where `scripts/make-released-lab` had the lab.
const FIRST_PLACE: &str = "/var/tmp/labctl-released-lab/lab";

fn released_lab() -> Option<Lab> {
    let mut lab = Lab::empty(Target::Process)?;
    let unpack =
        Command::new("tar").arg("-xzf").arg(fixture("released/format-1.tar.gz")).current_dir(&lab.outer).status();
    assert!(unpack.unwrap().success());
    lab.root = lab.outer.join("lab");
    Some(lab)
}

fn format_of(lab: &Lab, file: &str) -> i32 {
    let ledger = rusqlite::Connection::open(lab.root.join(".labctl").join(file)).unwrap();
    ledger.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap()
}

/// A later labctl may add fields, and changes none.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, value) in then {
                assert_holds(
                    now.get(key).unwrap_or_else(|| panic!("{place} lacks {key}")),
                    value,
                    &format!("{place}.{key}"),
                );
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() >= then.len() && place == "rates" => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, "a rate"));
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, place));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn assert_reads_the_same(lab: &Lab) {
    for entry in fs::read_dir(lab.outer.join("answers")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let line = match name {
            "results" => "results --all".into(),
            "rates" => "results --all --rates".into(),
            other => other.replace('-', " "),
        };
        let then = fs::read_to_string(&path).unwrap().replace(FIRST_PLACE, lab.root.to_str().unwrap());
        assert_holds(&lab.run(&format!("{line} --json")).ok().json(), &serde_json::from_str(&then).unwrap(), name);
    }
}

#[test]
fn format_1_reads_the_same_resumes_and_is_regraded_by_the_new_rules() {
    let Some(lab) = released_lab() else { return };
    lab.run("ps").exits(0, &["Upgraded the ledger", "ledger-format-1.db"]);
    assert_eq!([format_of(&lab, "ledger.db"), format_of(&lab, "ledger-format-1.db")], [2, 1]);
    assert_reads_the_same(&lab);
    assert_eq!(lab.sql("SELECT stage FROM stages ORDER BY stage"), ["grading", "working"]);

    assert_contains(&lab.run("resume").ok().stdout, &["6 passed, 2 failed, 0 with no verdict"]);
    let turns = "SELECT count(*) FROM workers JOIN results USING (attempt) WHERE role = 'agent' AND variant =";
    assert_eq!([lab.sql(&format!("{turns} 'grading'")), lab.sql(&format!("{turns} 'working'"))], [["2"], ["3"]]);
    assert_eq!(lab.sql("SELECT count(*) FROM stages"), ["0"]);

    let crashed = lab.run("results --all --variant crashes --json").array().remove(0);
    assert_eq!([&crashed["verdict"], &crashed["cause"]], ["none", "check-error"]);
    lab.run(&format!("regrade {}", text(&crashed["attempt"]))).ok();
    let detail = lab.show(&crashed["attempt"]);
    assert_eq!(column(detail["gradings"].as_array().unwrap(), "verdict"), ["none", "fail"]);
    assert_eq!(detail["ruling"]["rule"], "work-broke-checks");
    lab.assert_nothing_left();
}

#[test]
fn under_a_live_runner_of_format_1_the_ledger_is_only_read() {
    let Some(lab) = released_lab() else { return };
    let runner = &lab.sql("SELECT id FROM runners WHERE ended_at IS NULL")[0];
    let lock = File::open(lab.root.join(".labctl/runners").join(runner)).unwrap();
    lock.lock().unwrap();
    assert_reads_the_same(&lab);
    for line in ["resume", "run -a fetch", "gc", "down", "regrade"] {
        lab.run(line).exits(1, &["an older labctl (pid ", "cannot be upgraded yet"]);
    }
    assert_eq!(format_of(&lab, "ledger.db"), 1);

    drop(lock);
    wait_for("the upgrade", || lab.run("results").status == 0 && format_of(&lab, "ledger.db") == 2);
    // This is how format 1 records a runner, which may have opened the ledger a moment ago.
    let old_runner =
        "INSERT INTO runners (id, pid, started_at, heartbeat_at, lease_ends_at) VALUES ('r', 1, '', '', '')";
    assert_contains(&lab.ledger().execute(old_runner, []).unwrap_err().to_string(), &["a newer labctl has upgraded"]);
}

#[test]
fn a_migration_that_fails_changes_nothing() {
    let Some(lab) = released_lab() else { return };
    let tables = || lab.sql("SELECT name FROM sqlite_schema ORDER BY name");
    let before = tables();
    fs::create_dir_all(lab.root.join(".labctl/ledger-format-1.db/in-the-way")).unwrap();
    lab.run("results").exits(1, &["could not back up the ledger", "has not been changed"]);
    fs::remove_dir_all(lab.root.join(".labctl/ledger-format-1.db")).unwrap();

    // The script fails at this table, after it has made two others.
    lab.ledger().execute_batch("CREATE TABLE controls (mine)").unwrap();
    lab.run("results").exits(1, &["controls already exists"]);
    lab.ledger().execute_batch("DROP TABLE controls").unwrap();
    assert_eq!((tables(), format_of(&lab, "ledger.db")), (before, 1));

    let racers: Vec<_> = (0..4).map(|_| lab.spawn("results", &[])).collect();
    let told = racers.into_iter().filter_map(|racer| racer.finish().ok().stderr.find("Upgraded"));
    assert_eq!(told.count(), 1);
}
