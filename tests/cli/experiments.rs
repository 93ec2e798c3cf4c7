//! Tests batches that stop themselves or are extended, the other measures, tests of single assignments, and ablation.

use crate::support::{Lab, assert_contains, column, text};
use serde_json::{Value, json};

/// Passes an assignment if a hint names it.
const FOLLOWER: &str =
    r#"if cat "$LABCTL_HINTS"/* | grep -qx "$(head -n 1 "$LABCTL_SUPPLIES/prompt.md")"; then echo ok >answer; fi"#;

/// Writes the agent `follower`, an assignment for each of `names`, and the plan `trial` with these further keys.
fn write_plan(lab: &Lab, names: &[&str], keys: &str) {
    lab.write("agents/follower.yaml", &json!({"command": FOLLOWER}).to_string());
    lab.write("hints/nothing/read.md", "nothing\n");
    for name in names {
        lab.copy_fixture("neutral/assignments/fetch", &format!("assignments/{name}"));
        lab.write(&format!("assignments/{name}/assignment.md"), &format!("{name}\n"));
        lab.write(&format!("hints/{name}/read.md"), &format!("{name}\n"));
    }
    lab.write("plans/trial.yaml", &format!("assignments: {names:?}\nagent: follower\nworkers: 2\nwarm: 0\n{keys}\n"));
}

const ONE_HELPS: &str = "variants: {plain: {hints: nothing}, helped: {hints: one}}";

fn count_of(lab: &Lab, state: &str, variant: &str) -> u32 {
    lab.sql(&format!("SELECT count(*) FROM trials WHERE state = '{state}' AND variant = '{variant}'"))[0]
        .parse()
        .unwrap()
}

#[test]
fn a_batch_stops_when_it_is_clear_also_across_a_kill_and_is_judged_by_the_same_rule() {
    let lab = lab!(Process);
    write_plan(&lab, &["one"], ONE_HELPS);
    let estimate = lab.run("run trial --until-clear --repeat 30 --dry-run").exits(0, &["unknown until"]).stdout;
    assert_contains(&estimate, &["If one side always wins: 16 trials", "At the cap: 60 trials"]);

    let running = lab.spawn("run trial --until-clear --repeat 30", &[]);
    lab.await_row("SELECT 1 FROM trials WHERE state = 'done' AND repeat = 3");
    running.crash();
    let resumed = lab.run("resume").ok().stdout;
    assert_contains(&resumed, &["trials skipped; helped: better", "`helped` passes more often", "Sequential test of"]);
    assert!((8..=12).contains(&count_of(&lab, "done", "helped")));
    assert_eq!(count_of(&lab, "done", "plain") + count_of(&lab, "skipped", "plain"), 30);
    assert_eq!(
        lab.sql("SELECT count(*) FROM attempts JOIN trials ON trials.id = trial WHERE state = 'skipped'"),
        ["0"]
    );

    let compared = lab.run("compare plain helped --json").ok().json();
    let won = compared["pairs"]["won"].as_f64().unwrap();
    assert!((compared["p_value"].as_f64().unwrap() - (won + 1.0) / won.exp2()).abs() < 1e-9, "{compared:#}");
    assert_eq!([&compared["conclusion"], &compared["a"]["bounds"]], [&json!("better"), &Value::Null]);
    assert_eq!(lab.run("report --json").json()["comparisons"][0]["p_value"], compared["p_value"]);
    assert_contains(&lab.run("report").ok().stdout, &["Sequential test of", "more skipped"]);
    lab.run("results --variant helped --min-pass-rate 100%").ok();
    assert!(!lab.run("export --format junit").ok().stdout.contains("#30"));
    lab.run("resume latest --add-repeats 5").exits(0, &["clear already"]);

    let estimate = lab.run("run trial --until-clear --repeat 30 --dry-run").exits(0, &["from earlier trials"]).stdout;
    assert_contains(&estimate, &["If the variants pass as they have before: 16 trials, about "]);
    assert!(lab.run("run trial --dry-run --json").array()[0]["expected_seconds"].as_f64().unwrap() > 0.0);

    std::fs::remove_file(lab.root.join(".labctl/ledger.db")).unwrap();
    lab.run("repair");
    lab.run("resume").exits(0, &["No trials are left"]);
    lab.assert_nothing_left();
}

#[test]
fn an_undecided_variant_goes_on_to_the_cap_while_a_decided_one_is_skipped() {
    let lab = lab!(Process);
    write_plan(&lab, &["one"], "variants: {plain: {hints: nothing}, helped: {hints: one}, bare: }");
    let ran = lab.run("run trial --until-clear --repeat 13").exits(0, &["reached its cap undecided"]);
    assert_contains(&ran.stdout, &["helped: better; bare: too-few"]);
    assert_eq!(["plain", "bare"].map(|variant| count_of(&lab, "done", variant)), [13, 13]);
    // With two comparisons, eight wins are too few.
    assert!((9..13).contains(&count_of(&lab, "done", "helped")));

    let added = lab.run("resume --add-repeats 1").ok();
    assert!(!added.stderr.contains("not covered"));
    assert_eq!(count_of(&lab, "done", "bare"), 14);
    assert!(count_of(&lab, "done", "helped") < 13);
}

#[test]
fn added_repeats_use_the_frozen_inputs_and_change_the_test() {
    let lab = lab!(Process);
    write_plan(&lab, &["one"], ONE_HELPS);
    lab.run("run trial --repeat 4").ok();
    assert_eq!(lab.run("compare plain helped --json").json()["conclusion"], "better");
    lab.write("hints/one/read.md", "edited\n");
    lab.run("resume latest --add-repeats 2").exits(0, &["the earlier look at its results is not covered"]);
    let compared = lab.run("compare plain helped --json").exits(0, &["not covered"]).json();
    assert_eq!([&compared["conclusion"], &compared["pairs"]["won"]], [&json!("too-few"), &json!(6)]);
    lab.run("resume latest --add-repeats 100000").exits(2, &["a batch has from 1 to 100000"]);
    lab.run("run -a one --until-clear").exits(2, &["only one variant"]);
    lab.run("run trial --until-clear --measure cost").exits(2, &["`follower` cannot be compared by cost"]);
    lab.run("compare plain helped --measure tokens").exits(2, &["none of its passes has"]);
}

#[test]
fn a_gain_in_one_assignment_does_not_hide_a_loss_in_another() {
    let lab = lab!(Process);
    write_plan(&lab, &["one", "two"], "variants: {before: {hints: one}, after: {hints: two}}");
    lab.run("run trial --repeat 6").ok();
    let compared = lab.run("compare before after --fail-on-regression").exits(3, &[]).stdout;
    assert!(compared.starts_with("`after` breaks `one`"), "{compared}");
    let compared = lab.run("compare before after --json").ok().json();
    let assignments = compared["assignments"].as_array().unwrap();
    assert_eq!(column(assignments, "conclusion"), ["worse", "better"]);
    // Fisher's test of 6/6 against 0/6, doubled for the two assignments.
    assert!((assignments[0]["p_value"].as_f64().unwrap() - 4.0 / 924.0).abs() < 1e-9);
    for format in ["html", "markdown"] {
        assert_contains(&lab.run(&format!("report --format {format}")).ok().stdout, &["after breaks one"]);
    }
    lab.run("compare before after -a two --fail-on-regression").ok();
}

#[test]
fn cheaper_passes_win_and_cheap_failures_lose() {
    let lab = lab!(Process);
    let mut variants = serde_json::Map::new();
    for (name, tokens, work) in
        [("usual", 4000, "echo ok >answer"), ("thrifty", 1000, "echo ok >answer"), ("quitter", 10, ":")]
    {
        let result = json!({"type": "result", "total_cost_usd": f64::from(tokens) / 1000.0, "usage": {"input_tokens": tokens, "output_tokens": 0}});
        let agent = json!({"format": "claude-code", "command": format!("{work}; echo '{result}'")});
        lab.write(&format!("agents/{name}.yaml"), &agent.to_string());
        variants.insert(name.into(), json!({"agent": name}));
    }
    lab.write(
        "plans/trial.yaml",
        &json!({"assignments": "fetch", "workers": 2, "warm": 0, "variants": variants}).to_string(),
    );
    lab.run("run trial --repeat 5").ok();
    for measure in ["tokens", "cost"] {
        let compared = lab.run(&format!("compare usual thrifty --measure {measure} --json")).ok().json();
        assert_eq!(compared["conclusion"], "better");
        assert!((compared["effect"]["high"].as_f64().unwrap() - 0.25).abs() < 1e-6, "{compared:#}");
    }
    for measure in ["time", "tokens", "cost"] {
        lab.run(&format!("compare usual quitter --measure {measure} --fail-on-regression")).exits(3, &[]);
    }
    let ran = lab.run("run trial --until-clear --measure cost --repeat 30").ok().stdout;
    assert_contains(
        &ran,
        &["thrifty: better; quitter: worse", "`thrifty` costs less than `usual`, about 0.25 times as much"],
    );
    assert_eq!(lab.run("compare usual thrifty --json").json()["measure"], "cost");
}

#[test]
fn first_rounds_and_todo_criteria_show_what_equal_pass_rates_hide() {
    let lab = lab!(Process);
    lab.set_checks("echo 1..2; test -f answer || printf 'not '; echo ok 1 - exists; test -f idiom || printf 'not '; echo 'ok 2 - uses the idiom # TODO'");
    let variants = json!({
        "slow": {"agent-command": "test -f tried && touch answer; touch tried"},
        "quick": {"agent-command": "touch answer idiom"},
    });
    lab.write(
        "plans/trial.yaml",
        &json!({"assignments": "fetch", "workers": 2, "rounds": 2, "variants": variants}).to_string(),
    );
    let ran = lab.run("run trial --repeat 4").ok().stdout;
    assert_contains(&ran, &["8 passed", "Criteria marked TODO", "uses the idiom"]);
    let compared = lab.run("compare slow quick --json").ok().json();
    assert_eq!([&compared["conclusion"], &compared["first_round"]["conclusion"]], ["too-few", "better"]);
    assert_eq!([&compared["todo"][0]["a"]["pass"], &compared["todo"][0]["b"]["pass"]], [0, 4]);
    assert_contains(&lab.run("results").ok().stdout, &["uses the idiom", "100% (4/4"]);
    assert_contains(&lab.run("report").ok().stdout, &["uses the idiom", "Passed in the first round: 4/4"]);
}

#[test]
fn an_ablation_ranks_each_piece_with_corrected_tests() {
    let lab = lab!(Process);
    write_plan(&lab, &["one"], "hints: one\nablate: [filler, hints/read.md]");
    lab.write("hints/one/filler.md", "filler\n");
    assert_contains(&lab.run("run trial --repeat 5").ok().stdout, &["What each piece of guidance is worth"]);
    let report = lab.run("report --json").json();
    let ranking = report["ablation"].as_array().unwrap();
    assert_eq!(column(ranking, "piece"), ["hints/read.md", "filler"]);
    assert_eq!(column(ranking, "text"), ["helps", "too few trials"]);
    assert!((ranking[0]["p_value"].as_f64().unwrap() - 4.0 / 252.0).abs() < 1e-9);
    for format in ["html", "markdown"] {
        assert_contains(&lab.run(&format!("report --format {format}")).ok().stdout, &["is worth", "+100"]);
    }
    lab.run("run trial --ablate filer.md").exits(2, &["no page, hint or skill `filer.md`"]);
}

#[test]
fn an_ablated_page_or_skill_is_gone_only_from_its_own_variant() {
    let lab = lab!(Process);
    lab.write_bundle(
        ".",
        "=== docs/site/a.md\nA\n=== docs/site/guide/b.md\nB\n=== skills/s/SKILL.md\n---\ndescription: S\n---",
    );
    lab.run("run -a fetch --agent reference --skill s --ablate s").ok();
    let inputs = lab.sql("SELECT path FROM inputs WHERE path LIKE 'guidance/%'");
    assert_eq!(inputs, ["guidance/default/skills/s/SKILL.md"]);
    let rows = lab.run("run -a fetch --docs site --ablate /guide/b --dry-run --json").array();
    assert_eq!(text(&rows[1]["variant"]), "without-guide/b");
}
