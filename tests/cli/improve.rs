//! Tests `labctl improve`, on the example that ships and with scripted editors that go wrong in each way.

use crate::support::{HANG, Lab, Target, assert_contains, column, files_below, files_containing, text, wait_for};
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;

/// Passes an assignment if the hints have its name or `all`, and not `no` with its name. Each attempt costs a dollar.
const AGENT: &str = r#"
name=$(head -n 1 "$LABCTL_SUPPLIES/prompt.md")
if grep -qE "^(all|$name)\b" "$LABCTL_HINTS/read.md" && ! grep -q "^no $name" "$LABCTL_HINTS/read.md"; then
  echo ok >answer
else
  echo "error: the lock is shut" | tee log
  echo "error: the hinge is rusty"
  echo "error: nothing opens $name"
fi
echo "my own way of doing $name takes more than a dozen words to put down in full, as this shows" >notes
echo '{"type": "result", "usage": {"input_tokens": 1000, "output_tokens": 0}}'
"#;

/// Writes the plan `mend`, whose editor runs the Nth of `edits` in the folder of hints for candidate N.
fn write_plan(lab: &Lab, assignments: &[&str], edits: &[&str], keys: Value) {
    lab.write("agents/locksmith.yaml", &json!({"format": "claude-code", "command": AGENT}).to_string());
    lab.write("hints/keys/read.md", "# Keys\r\n\r\nold\r\n");
    for name in assignments {
        lab.copy_fixture("neutral/assignments/fetch", &format!("assignments/{name}"));
        lab.write(&format!("assignments/{name}/assignment.md"), &format!("{name}\n"));
    }
    let cases: String =
        (1..).zip(edits).map(|(number, edit)| format!("*'\"candidate\": {number},'*) {edit};;\n")).collect();
    let editor =
        format!("cp -r material given; task=$(cat material/task.json); cd guidance/hints\ncase $task in\n{cases}esac");
    let mut improve =
        json!({"editor-command": editor, "candidates": edits.len(), "screen-repeat": 1, "max-repeat": 12});
    improve.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let plan = json!({
        "assignments": assignments, "agent": "locksmith", "prices": [1000, 0, 0], "hints": "keys", "repeat": 2, "workers": 2,
        "warm": 0, "improve": improve,
    });
    lab.write("plans/mend.yaml", &plan.to_string());
}

fn fates(result: &Value) -> Vec<String> {
    column(result["candidates"].as_array().unwrap(), "fate")
}

fn git(folder: &Path, arguments: &[&str]) {
    let output = Command::new("git").args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn the_example_finds_its_patch_and_confirms_it() {
    let Some(lab) = Lab::empty(Target::Docker) else { return };
    lab.run("init example").ok();
    git(&lab.root.join("docs"), &["init", "--quiet"]);
    let before = lab.read("docs/cronlet/jobs.md");
    let running = lab.spawn("improve example --json", &[]);
    // It makes some sixty attempts, which can take longer than one wait allows.
    for step in ["screening", "confirmation of candidate-2", "held-out test of candidate-2"] {
        running.await_text(step);
    }
    let result = running.finish().ok().json();
    assert_eq!(result["state"], "proven");
    assert_eq!(fates(&result), ["no-gain", "accepted"]);
    assert_eq!(result["held_out_test"]["conclusion"], "better");
    assert_eq!(lab.read("docs/cronlet/jobs.md"), before);

    let page = lab.read(&text(&result["page"]));
    assert_contains(
        &page,
        &[
            "# Say that a job needs its zone",
            "the job has no zone",
            "+zone = UTC",
            "read by ",
            "95% interval",
            "candidate-1",
        ],
    );
    git(&lab.root.join("docs"), &["apply", &text(&result["patches"][0]["path"])]);
    assert_contains(&lab.read("docs/cronlet/jobs.md"), &["at = 12:30\nzone = UTC\n"]);
    lab.assert_nothing_left();
}

#[test]
fn a_patch_that_does_nothing_gives_answers_away_or_helps_only_what_it_saw_is_not_accepted() {
    let lab = lab!(Process);
    let solution = "the one true answer to this assignment has more than a dozen words in it, to be recognised";
    let edits = [
        "echo 'Mind error: the lock is shut' >>read.md",
        "true",
        "echo 'Mind error: the lock is shut' >>read.md",
        &format!("printf 'all\\n{solution}\\n' >>read.md"),
        "printf 'all\\nMy own way of doing one takes more than a dozen words to put down in full' >>read.md",
        "printf 'all\\nUse 4711\\n' >>read.md",
        "seq 200 >>read.md; echo all >>read.md",
        "rm read.md; ln -s /etc/passwd read.md",
        "echo one >>read.md",
    ];
    write_plan(&lab, &["one", "secluded"], &edits, json!({}));
    lab.write("assignments/one/solution/more", solution);
    lab.append("assignments/one/assignment.md", "Use port 4711.\n");
    lab.append("assignments/one/checks/run", "echo '# MARK-checks'\n");
    let result = lab.run("improve mend --json").ok().json();
    assert_eq!(
        fates(&result),
        [
            "no-gain",
            "no-change",
            "duplicate",
            "refused",
            "refused",
            "refused",
            "refused",
            "no-change",
            "helps-only-seen"
        ]
    );
    assert_eq!([&result["state"], &result["patches"]], [&json!("nothing-helped"), &json!([])]);
    let page = lab.read(&text(&result["page"]));
    assert_contains(
        &page,
        &[
            "Nothing helped",
            "the solution of one",
            "the work of a",
            "particulars of one: 4711",
            "helps only the assignments",
        ],
    );
    assert_eq!(files_below(Path::new(&text(&result["page"])).parent().unwrap()).len(), 1);

    let editor = lab.root.join(".labctl/attempts").join(text(&result["candidates"][0]["attempt"]));
    assert!(!files_containing(&editor, "the lock is shut").is_empty());
    for secret in ["secluded", "MARK-checks", "one true answer"] {
        assert_eq!(files_containing(&editor, secret), [] as [&Path; 0], "{secret}");
    }
    assert!(lab.run("results --all --json").array().iter().all(|result| result["agent"] == "locksmith"));
    lab.run(&format!("rm {}", text(&result["batch"]))).ok();
    assert_eq!(lab.sql("SELECT count(*) FROM batches"), ["0"]);
    lab.assert_nothing_left();
}

#[test]
fn a_patch_that_breaks_an_assignment_gives_way_to_the_next_which_has_less_of_the_five_percent() {
    let lab = lab!(Process);
    write_plan(&lab, &["one", "old"], &["printf 'all\\nno old\\n' >>read.md", "echo all >>read.md"], json!({}));
    let result = lab.run("improve mend --json").ok().json();
    assert_eq!(fates(&result), ["breaks", "accepted"]);
    assert_eq!(result["candidates"][0]["reason"], "it breaks `old`");
    assert_contains(&text(&result["text"]), &["may not carry over"]);
    // Eleven wins are the fewest that reach 6 × 20.
    assert!(result["confirmation"]["pairs"]["won"].as_u64().unwrap() >= 11);
    git(&lab.root, &["apply", &text(&result["patches"][0]["path"])]);
    assert_eq!(lab.read("hints/keys/read.md"), "# Keys\r\n\r\nold\r\nall\r\n");

    lab.write("hints/keys/read.md", "# Keys\r\n\r\nold\r\n");
    lab.run("improve mend --max-repeat 11").exits(2, &["`max-repeat` is too low"]);
}

#[test]
fn an_improvement_has_one_budget_and_carries_on_from_its_frozen_inputs_after_any_stop() {
    let lab = lab!(Process);
    write_plan(&lab, &["one"], &["echo all >>read.md"], json!({"out": "result"}));
    let stopped =
        lab.run("improve mend --workers 1 --batch-budget 7 --json --notify 'cat >>notified'").exits(1, &[]).json();
    assert_eq!([&stopped["state"], &stopped["reason"]], ["stopped", "its budget of $7.00 is spent"]);
    assert_eq!(stopped["cost"], 7.0);
    let id = text(&stopped["batch"]);
    lab.run("improve mend --workers 1").exits(1, &["Carrying on with"]);
    lab.run("resume latest --add-repeats 1").exits(2, &["no repeats can be added"]);

    lab.write("hints/keys/read.md", "edited\n");
    let running = lab.spawn("resume --batch-budget 100", &[]);
    lab.await_row("SELECT 1 FROM trials WHERE state = 'done' AND repeat = 3");
    running.crash();
    assert_eq!(lab.run(&format!("resume {id} --detach")).ok().stdout.trim(), id);
    wait_for("the improvement to end", || lab.read("notified").lines().count() == 3);
    let result: Value = serde_json::from_str(lab.read("notified").lines().last().unwrap()).unwrap();
    assert_contains(&text(&result["text"]), &["A patch is proven to help", "No assignment was held out"]);
    assert_eq!(result["patches"][0]["changed_since"], json!(["hints/keys/read.md"]));
    assert_contains(&lab.read("result/change.patch"), &["+all\r\n"]);
    assert_contains(&lab.read("result/pull-request.md"), &[" attempts, for \\$"]);
    assert_eq!(lab.sql("SELECT kind FROM batches"), ["improve", "run", "edit", "run", "run"]);
    lab.run("resume").exits(0, &["No trials are left"]);
    lab.run("improve mend").exits(2, &["is not empty"]);
}

#[test]
fn an_earlier_batch_is_the_baseline_and_what_no_guidance_can_mend_is_left_out() {
    let lab = lab!(Process);
    write_plan(&lab, &["one", "secluded"], &["true"], json!({}));
    let steps = |flags: &str| {
        column(
            lab.run(&format!("improve mend --dry-run --json {flags}")).ok().json()["steps"].as_array().unwrap(),
            "step",
        )
    };
    assert_eq!(steps(""), ["baseline", "editing", "screening", "confirmation", "held-out test"]);
    lab.run("run mend --name night").ok();
    assert_eq!(steps("--hold-out ''"), ["editing", "screening", "confirmation"]);
    assert_contains(
        &lab.run("improve mend --dry-run").ok().stdout,
        &["which had the same inputs", "18 trials, about ", "and $18.00"],
    );

    lab.run("review").ok();
    let id = |words: &str| text(&lab.finding(words)["id"]);
    lab.run(&format!("findings reject {} --reason expected", id("the lock is shut"))).ok();
    lab.run(&format!("findings edit {} --class platform-limit", id("the hinge is rusty"))).ok();
    let result = lab.run("improve mend --json").ok().json();
    let given =
        lab.read(&format!(".labctl/attempts/{}/work/given/findings.json", text(&result["candidates"][0]["attempt"])));
    assert_contains(&given, &["nothing opens one"]);
    for withheld in ["lock is shut", "hinge", "secluded"] {
        assert!(!given.contains(withheld), "{given}");
    }
    assert_eq!(lab.sql("SELECT kind FROM batches"), ["run", "improve", "edit"]);

    lab.append("hints/keys/read.md", "all\n");
    lab.run("improve mend --baseline night").exits(2, &["cannot be the baseline"]);
    assert_contains(&lab.run("improve mend").ok().stdout, &["Nothing helped", "has no finding"]);
}

#[test]
fn a_cancelled_editor_runs_again_and_editors_that_all_fail_show_nothing() {
    let lab = lab!(Process);
    let edit = format!("if mkdir '{}/gate'; then {HANG}; fi; exit 1", lab.outer.display());
    write_plan(&lab, &["one"], &[&edit], json!({}));
    let running = lab.spawn("improve mend --json", &[]);
    wait_for("the editor to begin", || lab.outer.join("gate").exists());
    lab.run("improve mend").exits(2, &["is running already"]);
    lab.run("cancel").ok();
    assert_eq!(running.finish().exits(1, &[]).json()["state"], "stopped");
    let result = lab.run("resume --json").exits(1, &[]).json();
    assert_eq!([&result["state"], &result["candidates"][0]["fate"]], ["inconclusive", "no-draft"]);
    lab.assert_nothing_left();
}

#[test]
fn a_plan_that_cannot_be_improved_is_refused_before_anything_runs() {
    let lab = lab!(Process);
    write_plan(&lab, &["one", "two"], &["true"], json!({}));
    for (flags, message) in [
        ("--hold-out '*'", "leaves no assignment"),
        ("--hold-out tow", "none of the assignments is called `tow`"),
        ("--candidates 0", "`candidates` must be from 1"),
        ("--editor nobody", "the editor"),
        ("--editor none", "cannot edit"),
        ("--out hints/keys/result", "inside the guidance"),
    ] {
        lab.run(&format!("improve mend {flags}")).exits(2, &[message]);
    }
    for (plan, message) in [
        ("assignments: one\nhints: keys", "`reference` reads no guidance"),
        ("assignments: one\nagent: locksmith", "no guidance to improve"),
        ("improve: {editr: x}", "editr"),
    ] {
        lab.write("plans/other.yaml", plan);
        lab.run("improve other").exits(2, &[message]);
    }
    assert!(!lab.root.join(".labctl/ledger.db").exists());
}
