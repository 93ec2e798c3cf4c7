//! Tests how findings are curated, kept and exported, and how batches are named and found.

use crate::support::{FETCH, HOSTILE, Lab, assert_contains, column, text};
use serde_json::{Value, json};

/// Runs the batch `name`, in which the variant `today` meets two errors and fails, and `patched` meets one and passes.
fn run_night(lab: &Lab, name: &str) {
    let both = "echo \"Error: flaky socket $$\"";
    let variants = json!({
        "today": {"agent-command": format!("{both}; echo \"Error: no such table t$$\"")},
        "patched": {"agent-command": format!("{both}; {FETCH}")},
    });
    lab.write("plans/night.yaml", &json!({"assignments": "fetch", "workers": 2, "variants": variants}).to_string());
    lab.run(&format!("run night --name {name}")).ok();
    lab.run("review").ok();
}

fn id_of(lab: &Lab, words: &str) -> String {
    text(&lab.finding(words)["id"])
}

#[test]
fn decisions_hold_in_later_batches_and_a_fixed_finding_that_returns_is_flagged() {
    let lab = lab!(Process);
    run_night(&lab, "monday");
    let [flaky, table] = ["flaky", "no such table"].map(|words| id_of(&lab, words));
    lab.run(&format!("findings reject {flaky}")).exits(2, &["--reason"]);
    lab.run(&format!("findings fixed {flaky} --by today patched")).exits(0, &["`patched` still shows", "2 attempts"]);
    lab.run(&format!("findings reject {} --reason harmless", &flaky[..6])).ok();
    lab.run(&format!("findings fixed {table} --by today absent")).exits(2, &["no variant `absent`"]);
    lab.run(&format!("findings fixed {table} --by today patched")).ok();
    lab.run("findings confirm f-none").exits(2, &["there is no finding"]);

    run_night(&lab, "tuesday");
    let states = || ["flaky", "no such table"].map(|words| text(&lab.finding(words)["state"]));
    assert_eq!(states(), ["rejected", "fixed"]);
    assert_eq!(column(lab.finding("no such table")["rates"].as_array().unwrap(), "hits"), ["2", "0", "2", "0"]);
    assert!(!lab.run("report").stdout.contains("flaky") && !lab.run("findings export").stdout.contains("flaky"));

    lab.attempt("", "echo 'Error: no such table t0'");
    let returned = &lab.run("review --json").ok().array()[0];
    assert_eq!([&returned["id"], &returned["state"]], [&table, "returned"]);

    let before = lab.run("findings --json").json();
    for name in ["ledger.db", "ledger.db-wal", "ledger.db-shm", "ledger-backup.db"] {
        let _ = std::fs::remove_file(lab.root.join(".labctl").join(name));
    }
    lab.run("repair").ok();
    assert_eq!(lab.run("findings --json").json(), before);
    lab.run("export --batch latest --format lab --out ../exported-lab").ok();
    let shared = rusqlite::Connection::open(lab.outer.join("exported-lab/.labctl/ledger.db")).unwrap();
    assert_eq!(
        shared.query_row("SELECT group_concat(finding) FROM curation", [], |row| row.get::<_, String>(0)).unwrap(),
        table
    );
}

#[test]
fn notes_are_findings_that_can_be_merged_edited_and_exported_and_gc_keeps_what_is_open() {
    let lab = lab!(Process);
    run_night(&lab, "monday");
    let attempts = column(&lab.run("results --variant patched --json").array(), "attempt");
    lab.run(&format!("note {} --class doc_gap Ports", attempts[0])).ok();
    lab.run_with(&format!("note {} ports --class", attempts[1]), &["Doc gap"]).ok();
    let note = lab.finding("Ports");
    assert_eq!([&note["class"], &note["attempts"]], [&json!("doc-gap"), &json!(attempts)]);
    assert_eq!(column(lab.run("report --json").json()["finding_classes"].as_array().unwrap(), "count"), ["2"]);

    let [ports, flaky, table] = ["Ports", "flaky", "no such table"].map(|words| id_of(&lab, words));
    let merged = lab.run(&format!("findings merge {table} {ports} --json")).ok().array().remove(0);
    assert_eq!((merged["attempts"].as_array().unwrap().len(), &merged["merged"]), (4, &json!([ports])));
    lab.run(&format!("findings merge {ports} {table}")).exits(2, &["into itself"]);
    lab.run(&format!("findings split {ports}")).ok();
    assert_eq!(lab.finding("Ports"), note);

    let edit =
        format!("findings edit {table} --class API_behavior --severity low --ticket https://tickets.example/7 --text");
    lab.run_with(&edit, &[HOSTILE]).ok();
    lab.run(&format!("findings edit {table}")).exits(2, &["required"]);
    assert_eq!(column(&lab.run("findings --class api-behaviour --json").array(), "id"), [table.as_str()]);
    let exported = lab.run("findings export").ok().stdout;
    assert_contains(
        &exported,
        &[
            "## Writers of the documentation\n\n### Ports",
            "## Developers of the product",
            "<https://tickets.example/7>",
            "step 2:\n\n```text\nError: no such table",
        ],
    );
    assert!(!exported.contains("<script>") && !exported.contains('\x1b'), "{exported}");
    assert_contains(&lab.run(&format!("findings show {table}")).ok().stdout, &["of low severity", "2 of 2", "step 2"]);

    let gc = || {
        let counts = lab.run("gc --older-than 0s --json").ok().json();
        [counts["freed"].clone(), counts["kept"].clone()]
    };
    assert_eq!(gc(), [0, 4]);
    lab.run(&format!("findings known {flaky} {ports} --ticket DOC-1")).ok();
    assert_eq!(gc(), [2, 2]);
    lab.run("review").ok();
    assert_eq!(lab.finding("flaky")["attempts"].as_array().unwrap().len(), 4);
}

#[test]
fn looking_into_a_night_does_not_displace_it() {
    let lab = lab!(Process);
    lab.run("run -a fetch --name latest").exits(2, &["cannot be the name"]);
    run_night(&lab, "monday");
    let first = lab.results().remove(0);
    let compared = lab.run("compare today patched --json").ok().json();
    lab.run(&format!("up --from {}", text(&first["attempt"]))).ok();
    lab.run("down").ok();
    assert_eq!(lab.run("report --json").ok().json()["batch"], first["batch"]);
    lab.run("review").exits(0, &["Reviewed 4 attempts"]);

    lab.run("run -a fetch").ok();
    assert_eq!(lab.run("compare today patched --json").ok().json(), compared);
    assert_eq!(lab.run("results --variant patched --json").array().len(), 2);
    lab.run("batches name latest tuesday").ok();
    let batches = lab.run("batches --json").ok().array();
    assert_eq!(Value::from_iter(batches.iter().map(|batch| batch["name"].clone())), json!(["tuesday", null, "monday"]));
    assert_eq!(lab.run("show monday --json").ok().json()["batch"], first["batch"]);
    lab.run("compare monday/today tuesday").ok();
}

#[test]
fn a_side_that_mixes_variants_shows_the_inputs_in_which_they_differ() {
    let lab = lab!(Process);
    lab.write("hints/tips/tip.md", "A tip.\n");
    for (name, one, other) in [("mixed", json!("tips"), Value::Null), ("swapped", Value::Null, json!("tips"))] {
        let plan = json!({"name": name, "assignments": "fetch", "variants": {"one": {"hints": one}, "other": {"hints": other}}});
        lab.write("plans/night.yaml", &plan.to_string());
        lab.run("run night").ok();
    }
    lab.run("run -a fetch --hints tips --name hinted").ok();
    for other in ["hinted", "swapped"] {
        let inputs = lab.run(&format!("compare mixed {other} --json")).ok().json()["inputs"].take();
        assert_eq!(column(inputs.as_array().unwrap(), "input"), ["hints"]);
        assert_contains(&text(&inputs[0]["a"]), &["none (other)", "(one)"]);
    }
}
