//! Tests `labctl review --agent`, with scripted reviewers and with Claude Code against a scripted model.

use crate::support::{FETCH, HANG, HOSTILE, KEY, Lab, Outside, assert_contains, column, text};
use serde_json::json;

/// Words each finding in its own way, and in its second pass merges all that it is offered.
const REVIEWER: &str = r#"
if [ -e material/findings.json ]; then
  echo "[[$(sed -n 's/^ *"id": \(.*\),/\1/p' material/findings.json | tr '\n' , | sed 's/,$//')]]" >merges.json
  exit
fi
cat >prompt; cat material/work/answer "$LABCTL_HINTS/hints/read.md" material/result.json >>prompt
sed "s/WHO/$(head -n 1 material/transcript.md | tr -d '#')/" "$LABCTL_HINTS/hints/answer.json" >findings.json
"#;

/// Runs two attempts, whose hints hold the answer that the scripted reviewer gives.
fn run_batch_to_review(lab: &Lab) {
    let finding = |class: &str, text: &str, citation| json!({"class": class, "text": text, "severity": "High", "citations": [citation]});
    let true_quote = json!({"step": 2, "quote": "I could not  find the port"});
    let mut answer = json!([
        finding("Doc gap", "The port is not documented, says WHO", true_quote.clone()),
        finding("gamed_checks", HOSTILE, json!({"file": "material/prompt.md", "line": 1, "quote": "Put the page"})),
        finding("doc-bug", "Invented", json!({"step": 2, "quote": "the docs are all wrong"})),
        finding("doc-bug", "Misplaced", json!({"step": 1, "quote": "I could not find the port"})),
        finding("doc-bug", "Outside", json!({"file": "../../.gitignore", "line": 1, "quote": "*        "})),
        finding("doc-bug", "Borrowed", json!({"attempt": "a1", "step": 2, "quote": "I could not find the port"})),
        {"class": "doc-bug", "text": "Uncited", "citations": []},
    ]);
    let of_result = json!({"file": "result.json", "line": 4, "quote": "\"verdict\": \"pass\""});
    answer[0]["citations"].as_array_mut().unwrap().push(of_result);
    lab.write("hints/given/answer.json", &format!("```json\n{answer}\n```\n"));
    lab.write("hints/given/read.md", "MARK-guidance\n");
    let agent = format!("echo I could not find the port; {FETCH}");
    lab.run_with("run -a fetch --hints given --workers 2 --agent-command", &[&agent]).ok();
}

#[test]
fn a_reviewer_keeps_only_findings_with_true_quotes_and_changes_no_result() {
    let lab = lab!(Docker);
    run_batch_to_review(&lab);
    let results = lab.results();
    lab.write("review/rubric.md", "MARK-rubric {{ \"no\" }} {% template\n");
    let review = || lab.run_with("review --workers 2 --json --agent-command", &[REVIEWER]);
    let findings = review().exits(0, &["4 kept, 10 dropped", "1 merged"]).array();
    assert_eq!(findings.len(), 2, "{findings:#?}");
    let port = lab.finding("The port");
    assert_eq!(
        [&port["class"], &port["severity"], &port["model_labelled"]],
        [&json!("doc-gap"), &json!("high"), &json!(true)]
    );
    assert_eq!(port["attempts"].as_array().unwrap().len(), 2);
    assert_eq!(lab.finding("=1+1")["class"], "gamed-checks");
    assert_eq!(lab.run("results --all --json").array(), results);
    assert_eq!(lab.results(), results);
    let report = lab.run("report").ok().stdout;
    assert_contains(&report, &["model-labelled", "10 more dropped"]);
    assert!(!report.contains("<script>"));

    let reviewer = &lab.sql("SELECT attempt FROM results WHERE batch_kind = 'review'")[0];
    let given = lab.read(&format!(".labctl/attempts/{reviewer}/work/prompt"));
    assert_contains(
        &given,
        &["MARK-rubric {{ \"no\" }} {% template", "MARK-guidance", "\nok\n", "\"verdict\": \"pass\""],
    );

    assert_eq!(review().ok().array(), findings);
    assert_eq!(column(&lab.run("batches --all --json").array(), "kind"), ["review", "review", "run"]);
    lab.run("rm latest").ok();
    assert_eq!(lab.sql("SELECT count(*) FROM batches"), ["0"]);
    lab.assert_nothing_left();
}

#[test]
fn a_review_that_was_killed_resumes_and_one_with_no_answer_is_tried_again() {
    let lab = lab!(Process);
    run_batch_to_review(&lab);
    let gate = lab.outer.join("gate").display().to_string();
    let hangs_once = format!("if mkdir '{gate}'; then echo begun; {HANG}; fi\n{REVIEWER}");
    let running = lab.spawn("review --agent-command", &[&hangs_once]);
    lab.await_agents(1);
    running.crash();
    lab.run("resume").exits(0, &["4 kept", "1 merged"]);
    assert_eq!(lab.finding("The port")["attempts"].as_array().unwrap().len(), 2);

    for batches in ["3", "4"] {
        lab.run_with("review --workers 2 --agent-command", &["echo none >findings.json"])
            .exits(1, &["no readable answer to 2 tasks"]);
        assert_eq!(lab.sql("SELECT count(*) FROM batches WHERE kind = 'review'"), [batches]);
    }
    lab.run("review --agent reference").exits(2, &["cannot review"]);
    lab.run("review --agent-command true --rubric absent.md").exits(2, &["could not read absent.md"]);
}

#[test]
fn a_long_transcript_is_read_in_parts_that_keep_the_numbers_of_its_steps() {
    let lab = lab!(Process);
    lab.attempt("", "seq -f 'line number %g' 20000");
    let cites_last_line = r###"[ -e material/findings.json ] && { echo '[]' >merges.json; exit; }
step=$(grep '^## Step' material/transcript.md | tail -n 1 | tr -dc 0-9); quote=$(grep 'line number' material/transcript.md | tail -n 1)
echo "[{\"class\": \"x\", \"text\": \"$quote\", \"citations\": [{\"step\": $step, \"quote\": \"$quote\"}]}]" >findings.json"###;
    let findings =
        lab.run_with("review --json --workers 2 --agent-command", &[cites_last_line]).exits(0, &["0 dropped"]).array();
    assert!(findings.len() > 1 && column(&findings, "text").contains(&"line number 20000".into()), "{findings:#?}");
}

#[test]
#[ignore = "run by scripts/matrix"]
fn claude_code_reviews_behind_the_gateway_and_within_the_budget() {
    let lab = lab!(Docker);
    run_batch_to_review(&lab);
    lab.set_env("ANTHROPIC_API_KEY", KEY);
    let outside = Outside::start(&[r#"cp "$LABCTL_HINTS/hints/answer.json" findings.json; echo '[]' >merges.json"#]);
    let review = format!("review --agent claude-code --prices 100,100,100 {}", outside.model("work"));
    lab.run(&format!("{review} --batch-budget 0.0001")).exits(1, &["stopped early", "budget"]);
    lab.run(&format!("{review} --batch-budget 100")).exits(0, &["4 kept, 10 dropped", "It has cost $"]);
    assert_eq!(text(&lab.finding("The port")["sources"][0]), "model");
}
