//! Tests `labctl review` with no model.

use crate::support::{FETCH, Lab, Target, assert_contains, column, fixture, text};
use serde_json::{Value, json};

/// Every kind of struggle, each spelt with the attempt's own number, and some text that only looks like one.
const STRUGGLES: &str = r#"
step "curl -s $LABCTL_DOCS/errors"
step "echo 'Error: only in a file' >notes; exit 0"; step 'cat notes'
step "curl -s $LABCTL_DOCS/guide.html"
step "node -e \"require('./lib$own/$(one_of a.js b.cjs)')\""
step "node -e \"require('left-pad')\""
step "curl -sSf $LABCTL_DOCS/roles$(one_of '' .md /)"
step "curl -sS https://packages.example.invalid/$own"
mkdir -p node_modules/orm; echo 'throw new Error("Error: in the source")' >node_modules/orm/index.js
for reader in cat head tail; do step "$reader node_modules/orm/index.js"; done
for size in 1 2 3 4; do step "echo $size >config.yaml"; done
for try in 1 2 3; do step "test -e ready$own"; step "echo $try"; done
step "echo 'Error: seen once in $(echo $own | tr 0-9 a-j)'"
[ "$LABCTL_MODEL" = fails ] || step 'curl -s -o answer $DB/health'
"#;

#[test]
fn each_kind_of_struggle_is_one_finding_with_quotes_that_are_there() {
    let lab = lab!(Docker);
    lab.use_node_workspace();
    lab.write("docs/site/guide.md", "# Guide\n");
    lab.write("docs/site/errors.md", "You may see:\n\nTypeError: only in the docs\n");
    lab.write_stepping_agent(STRUGGLES);
    lab.set_checks(r#"echo 1..2; for n in 1 2; do [ -s answer ] || printf 'not '; echo "ok $n - step $n"; done"#);
    let variants = json!({"passes": {"model": "passes"}, "fails": {"model": "fails"}});
    let plan = json!({"assignments": "fetch", "agent": "stepping", "docs": "site", "allow": "other.invalid", "variants": variants});
    lab.write("plans/night.yaml", &plan.to_string());
    lab.run("run night --workers 2").ok();

    let findings = lab.run("review --json").ok().array();
    let texts = column(&findings, "text");
    let expected = [
        "Cannot find module './lib",
        "Cannot find module 'left-pad'",
        "Missing page: /roles",
        "Denied host: packages.example.invalid",
        "source of the package orm",
        "Edited again and again: config.yaml",
        "Run again and again: test -e ready",
    ];
    for words in expected {
        let finding = lab.finding(words);
        assert_eq!([&finding["out_of"], &finding["passed"]], [4, 2], "{finding}");
        assert_eq!(finding["attempts"].as_array().unwrap().len(), 4, "{finding}");
        assert!(finding["citations"][0]["step"].is_u64() && finding["tokens"].as_u64() >= Some(800), "{finding}");
    }
    assert_eq!(texts[expected.len()..], ["First criterion to fail: step 1 (fetch)"], "{texts:#?}");
    assert_eq!(lab.finding("left-pad")["page"], "guide.md");
    assert_eq!(column(lab.finding("First criterion")["rates"].as_array().unwrap(), "hits"), ["0", "2"]);
    lab.assert_quotes_are_there(&findings);

    assert_eq!(lab.run("review --json").ok().array(), findings);
    assert_eq!(lab.run("findings --json").ok().array(), findings);
    for format in ["html", "markdown"] {
        assert_contains(
            &lab.run(&format!("report --format {format}")).ok().stdout,
            &["Missing page: /roles", "Bash: curl -sSf", ", step 8"],
        );
    }
}

#[test]
fn plain_output_and_the_logs_of_services_are_reviewed_too() {
    let lab = lab!(Process);
    lab.run("review").exits(2, &["no batch to review"]);
    lab.replace(
        "templates/neutral.yaml.j2",
        "sleep {{ vars.boot }}",
        "echo \"[error] pool $$PORT is empty\" && sleep {{ vars.boot }}",
    );
    let agent = format!("echo \"Error: no row $$ at $DB\"; echo \"Error: no column $$\"; {FETCH}");
    lab.run_with("run -a fetch --workers 2 --agent-command", &[&agent]).ok();
    let findings = lab.run("review latest --json").ok().array();
    assert_eq!(findings.len(), 3, "{findings:#?}");
    // What the agent never saw comes last.
    assert_eq!(findings[2], lab.finding("is empty"));
    assert_eq!(findings[2]["citations"][0]["file"], "logs/db.log");
    lab.assert_quotes_are_there(&findings);
    lab.run("review --variant default").exits(2, &["need --agent"]);
    lab.run("review --budget 1").exits(2, &["--agent"]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn five_struggles_planted_in_forty_attempts_on_harper_are_among_the_first_eight_findings() {
    let Some(lab) = Lab::empty(Target::Docker) else { return };
    lab.write("assignments/crud/assignment.yaml", "grading: live\n");
    lab.copy_in(&fixture("assignments/crud/solution"), "hints/solution");
    lab.write("docs/site/schemas.md", "# Schemas\n");
    lab.write("docs/site/errors.md", "# Errors\n\nError: Must login\n");
    lab.write_stepping_agent(include_str!("../../fixtures/review/harper.sh"));
    let scripts = [
        "true",
        "bad_schema",
        "bad_import missing_page",
        "denied_host",
        "forbidden_table bad_schema",
        "missing_page gives_up",
        "denied_host forbidden_table gives_up",
        "bad_import",
    ];
    let variants: serde_json::Map<String, Value> =
        (1..).zip(scripts).map(|(n, script)| (format!("v{n}"), json!({"model": script}))).collect();
    let plan = json!({"agent": "stepping", "docs": "site", "hints": "solution", "allow": "other.invalid", "repeat": 5, "variants": variants});
    lab.write("plans/night.yaml", &plan.to_string());
    let night = lab.spawn("run night --workers 3 --warm 0", &[]);
    // No one wait may take long.
    (1..=40)
        .for_each(|count| lab.await_row(&format!("SELECT 1 FROM results WHERE final LIMIT 1 OFFSET {}", count - 1)));
    night.finish().ok();

    let findings = lab.run("review --json").ok().array();
    println!("{}", lab.run("review").stdout);
    for words in
        ["Syntax Error", "Cannot find module", "/reference/roles", "packages.example.invalid", "not authorized"]
    {
        let found = findings[..8].iter().find(|finding| text(&finding["text"]).contains(words));
        assert_eq!(found.map(|finding| finding["attempts"].as_array().unwrap().len()), Some(10), "{words}");
    }
    lab.assert_quotes_are_there(&findings);
}
