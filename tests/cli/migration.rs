//! Tests that a lab that a released labctl wrote reads the same after an upgrade, and that its batches can go on.
//!
//! The fixture holds such a lab, with a ledger of format 1, and in `answers/` the JSON that the release printed for it.

use crate::support::{Lab, Tally, Target, assert_contains, column, fixture, text, wait_for};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::process::Command;

/// Where `scripts/make-released-lab` had the lab.
const ORIGINAL_PATH: &str = "/var/tmp/labctl-released-lab/lab";

fn released_lab() -> Option<Lab> {
    let mut lab = Lab::empty(Target::Process)?;
    let unpack =
        Command::new("tar").arg("-xzf").arg(fixture("released/format-1.tar.gz")).current_dir(&lab.outer).status();
    assert!(unpack.unwrap().success());
    lab.root = lab.outer.join("lab");
    Some(lab)
}

/// The format of the ledger, or of its backup, with this name in `.labctl/`.
fn format_of(lab: &Lab, file: &str) -> i32 {
    let ledger = rusqlite::Connection::open(lab.root.join(".labctl").join(file)).unwrap();
    ledger.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap()
}

/// Asserts that `actual` has everything that `released` has: a later labctl may add fields, and changes none.
///
/// `place` names the value in a failure. The list `rates` alone may also have gained rows.
#[track_caller]
fn assert_includes(actual: &Value, released: &Value, place: &str) {
    match (actual, released) {
        (Value::Object(actual), Value::Object(released)) => {
            for (key, value) in released {
                assert_includes(
                    actual.get(key).unwrap_or_else(|| panic!("{place} lacks {key}")),
                    value,
                    &format!("{place}.{key}"),
                );
            }
        }
        (Value::Array(actual), Value::Array(released)) if actual.len() >= released.len() && place == "rates" => {
            for (actual, released) in actual.iter().zip(released) {
                assert_includes(actual, released, "a rate");
            }
        }
        (Value::Array(actual), Value::Array(released)) if actual.len() == released.len() => {
            for (actual, released) in actual.iter().zip(released) {
                assert_includes(actual, released, place);
            }
        }
        _ => assert_eq!(actual, released, "{place}"),
    }
}

/// Runs the command that each file in `answers/` is named after, and compares the output with the file.
fn assert_reads_the_same(lab: &Lab) {
    for entry in fs::read_dir(lab.outer.join("answers")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let line = match name {
            "results" => "results --all".into(),
            "rates" => "results --all --rates".into(),
            other => other.replace('-', " "),
        };
        let released = fs::read_to_string(&path).unwrap().replace(ORIGINAL_PATH, lab.root.to_str().unwrap());
        assert_includes(
            &lab.run(&format!("{line} --json")).ok().json(),
            &serde_json::from_str(&released).unwrap(),
            name,
        );
    }
}

#[test]
fn format_1_reads_the_same_resumes_and_is_regraded_by_the_new_rules() {
    let Some(lab) = released_lab() else { return };
    lab.run("ps").exits(0, &["Upgraded the ledger", "ledger-format-1.db"]);
    assert_eq!([format_of(&lab, "ledger.db"), format_of(&lab, "ledger-format-1.db")], [2, 1]);
    assert_reads_the_same(&lab);
    assert_eq!(lab.sql("SELECT stage FROM stages ORDER BY stage"), ["grading", "working"]);
    let transcripts = crate::transcripts::export_atif(&lab);
    assert!(transcripts.iter().any(|transcript| transcript["steps"][0]["source"] == "user"));

    lab.run("resume").ok();
    assert_eq!(lab.tally(), Tally { pass: 6, fail: 2, none: 0, unfinished: 0 });
    let agent_workers = "SELECT count(*) FROM workers JOIN results USING (attempt) WHERE role = 'agent' AND variant =";
    assert_eq!(
        [lab.sql(&format!("{agent_workers} 'grading'")), lab.sql(&format!("{agent_workers} 'working'"))],
        [["2"], ["3"]]
    );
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
    // A runner counts as alive while its file is locked.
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

    let runs: Vec<_> = (0..4).map(|_| lab.spawn("results", &[])).collect();
    let messages: Vec<String> = runs.into_iter().map(|run| run.finish().ok().stderr).collect();
    assert_eq!(messages.iter().filter(|message| message.contains("Upgraded")).count(), 1);
}

/// The release took UTF-16 with no byte order mark for text, and froze such a file as it was.
#[test]
fn a_batch_that_the_release_froze_with_unmarked_utf16_resumes() {
    let Some(lab) = released_lab() else { return };
    for name in ["stacks/neutral.yaml", "assignments/fetch/assignment.md"] {
        let utf16: Vec<u8> = lab.read(name).encode_utf16().flat_map(u16::to_le_bytes).collect();
        let digest = hex::encode(Sha256::digest(&utf16));
        fs::write(lab.root.join(".labctl/store").join(&digest), utf16).unwrap();
        let changed = lab.ledger().execute("UPDATE inputs SET digest = ? WHERE path = ?", (digest, name)).unwrap();
        assert!(changed > 0, "{name} is not among the frozen inputs");
    }
    lab.run("resume").ok();
    assert_eq!(
        lab.sql("SELECT count(*) FROM trials WHERE state != 'done' OR verdict = 'none' AND variant != 'crashes'"),
        ["0"]
    );
    let last = lab.results().pop().unwrap();
    let prompt = lab.read(&format!("{}/prompt.md", text(&lab.show(&last["attempt"])["folder"])));
    assert!(prompt.starts_with("Put the page at http://"), "{prompt}");
}
