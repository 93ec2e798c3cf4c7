//! Tests `run --replay`, which grades saved work on another stack, and the preview of a regrade.

use crate::support::{Lab, assert_contains, column, files_below, text};
use serde_json::json;

/// Makes the stack `next`, whose workspace has `EDITION=2`, and checks that run the work's `app`.
fn write_next_stack(lab: &Lab) {
    lab.set_checks("echo 1..1; sh app || printf 'not '; echo ok 1 - the app runs");
    let template = lab.read("templates/neutral.yaml.j2").replace("      DB:", "      EDITION: '2'\n      DB:");
    assert!(template.contains("EDITION"));
    lab.write("templates/next.yaml.j2", &template);
    lab.write("stacks/next.yaml", &lab.read("stacks/neutral.yaml").replace("neutral.yaml.j2", "next.yaml.j2"));
}

#[test]
fn a_replay_lists_what_the_new_stack_breaks_and_blames_it_for_nothing_else() {
    let lab = lab!(Docker);
    write_next_stack(&lab);
    let variants = json!({
        "sound": {"agent-command": "echo true >app"},
        "dated": {"agent-command": "echo 'test -z \"$EDITION\"' >app"},
        "wrong": {"agent-command": "echo false >app"},
        "unsaved": {"agent-command": "touch $HOME/state; echo 'test -f $HOME/state' >app"},
    });
    lab.write(
        "plans/night.yaml",
        &json!({"assignments": "fetch", "repeat": 1, "workers": 2, "variants": variants}).to_string(),
    );
    lab.run("run night --name night").ok();
    let before = lab.results();
    // Only the stack may differ.
    lab.set_checks("exit 1");

    let replayed = lab.run("run --replay night --stack next --workers 2").exits(1, &[]).stdout;
    assert_contains(&replayed, &["1 broke, 1 still passed, 1 got no verdict", "the app runs"]);
    let after = lab.results();
    assert_eq!(column(&after, "verdict"), ["pass", "fail", "fail", "none"]);
    assert_eq!(column(&after, "replay_of"), column(&before, "attempt"));
    assert_eq!([&after[0]["stack"], &after[0]["agent"]], ["next", "replay"]);
    assert_eq!(
        [1, 3].map(|index| text(&lab.show(&after[index]["attempt"])["ruling"]["rule"])),
        ["broke-on-new-stack", "replay-not-reproduced"]
    );
    assert_eq!(lab.run("results --batch night --json").array(), before);
    for format in ["html", "markdown"] {
        assert_contains(
            &lab.run(&format!("report --format {format}")).ok().stdout,
            &["1 broke", &text(&before[1]["attempt"])],
        );
    }
    lab.assert_nothing_left();
}

#[test]
fn a_replay_takes_no_agent_and_needs_saved_work() {
    let lab = lab!(Process);
    lab.run("run -a fetch --repeat 2").ok();
    lab.run("run --replay latest --agent none").exits(2, &["takes no agent"]);
    lab.run("run --replay latest --repeat 2").exits(2, &["takes no `repeat`"]);
    lab.run("run --replay latest --set memry=1g").exits(2, &["has no variable `memry`"]);
    lab.run("run --replay latest --stack nowhere").exits(2, &["nowhere"]);
    assert_eq!(lab.run("run --replay latest --set memory=300m --dry-run --json").array().len(), 2);
    lab.run("gc --older-than 0s").ok();
    lab.run("run --replay latest").exits(2, &["has no saved work"]);
}

#[test]
fn a_preview_of_a_regrade_changes_nothing_and_a_changed_prompt_is_pointed_out() {
    let lab = lab!(Process);
    lab.run("run -a fetch").ok();
    let state = || {
        let rows = ["batches", "gradings", "rulings", "controls", "events"]
            .map(|table| lab.sql(&format!("SELECT count(*) FROM {table}")));
        (rows, lab.results(), files_below(&lab.root.join(".labctl/attempts")))
    };
    let before = state();
    lab.set_checks("echo 1..1; echo not ok 1 - is stricter");
    let preview = lab.run("regrade --dry-run").exits(0, &["1 verdict of 1 would change"]);
    assert_contains(&preview.stdout, &["is stricter"]);
    assert!(!preview.stderr.contains("prompt"));
    assert_eq!(state(), before);

    lab.append("assignments/fetch/assignment.md", "Be stricter.\n");
    lab.run("regrade").exits(0, &["the prompt of `fetch` has changed since"]);
    assert_eq!(lab.results()[0]["verdict"], "fail");
    lab.assert_nothing_left();
}
