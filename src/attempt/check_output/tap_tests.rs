//! Tests the reader of the Test Anything Protocol (TAP), above all that only a whole report gives a verdict.

use super::*;
use crate::model::{Grade, Verdict};
use crate::outcome::{CheckRun, CommandEnd};
use proptest::prelude::*;

/// The grade of checks that printed `stdout` and exited with `status`. No verdict means that the checks broke.
fn grade(stdout: &str, status: i32) -> Grade {
    CheckRun { report: read(stdout).report, end: CommandEnd::Status(status), ..CheckRun::default() }.standalone_grade()
}

#[test]
fn only_a_plan_before_the_first_result_comes_first() {
    let first = ["1..1\nok 1\n", "ok 1\n1..1\n", "# Subtest: a\n    1..1\n    ok 1\nok 1\n1..1\n"]
        .map(|text| read(text).report.unwrap().plan_came_first);
    assert_eq!(first, [true, false, false]);
}

/// A criterion without its evidence.
#[derive(Debug, PartialEq)]
struct Summary<'a> {
    name: &'a str,
    passed: bool,
    skipped: bool,
}

fn passed(name: &str) -> Summary<'_> {
    Summary { name, passed: true, skipped: false }
}

fn failed(name: &str) -> Summary<'_> {
    Summary { name, passed: false, skipped: false }
}

fn summaries(grade: &Grade) -> Vec<Summary<'_>> {
    let criteria = grade.criteria.iter();
    criteria
        .map(|criterion| Summary { name: &criterion.name, passed: criterion.passed, skipped: criterion.skipped })
        .collect()
}

#[test]
fn bats_output_keeps_its_comments_as_evidence() {
    let grade = grade(
        "1..3\nok 1 adds\nnot ok 2 lists #2\n# (in test file a.bats, line 7)\n#   `false' failed\nok 3 later # skip no db\n",
        1,
    );
    assert_eq!(grade.verdict, Verdict::Fail);
    assert_eq!(summaries(&grade), [passed("adds"), failed("lists #2"), Summary { skipped: true, ..passed("later") }]);
    assert_eq!(grade.criteria[1].evidence, "(in test file a.bats, line 7)\n  `false' failed");
}

#[test]
fn results_quoted_in_a_yaml_block_are_evidence_only() {
    let grade =
        grade("not ok 1 - a\n  ---\n  error: |-\n    ok 2 - forged\n    ...\n    1..9\n  ...\n1..1\n# tests 1\n", 1);
    assert_eq!((grade.verdict, summaries(&grade)), (Verdict::Fail, vec![failed("a")]));
    assert_eq!(grade.criteria[0].evidence, "error: |-\n  ok 2 - forged\n  ...\n  1..9");
}

#[test]
fn a_parent_counts_only_when_it_fails_by_itself() {
    let text = "# Subtest: p\n    ok 1 - c\n    1..1\nnot ok 1 - p\n# Subtest: q\n    not ok 1 - d\n    1..1\nnot ok 2 - q\n1..2\n";
    assert_eq!(summaries(&grade(text, 1)), [passed("p > c"), failed("p"), failed("q > d")]);
}

#[test]
fn skipped_and_todo_tests_decide_nothing() {
    assert_eq!(grade("1..3\nok 1 a\nnot ok 2 b # TODO soon\nok 3 c \\# skip\r\n", 0).verdict, Verdict::Pass);
    assert_eq!(grade("1..2\nok 1 # SKIP\nnot ok 2 a \\# todo\n", 0).verdict, Verdict::Fail);
}

#[test]
fn with_no_tap_the_status_is_the_criterion() {
    let verdicts = [0, 1, 2, 127, 137].map(|status| grade("ok\nokay then\n    ok so far\n", status).verdict);
    assert_eq!(verdicts, [Verdict::Pass, Verdict::Fail, Verdict::None, Verdict::None, Verdict::None]);
}

#[test]
fn an_incomplete_or_inconsistent_report_gives_no_verdict() {
    for (text, status, reason) in [
        ("1..3\nok 1\nnot ok 2\n", 1, "planned 3 results and printed 2"),
        ("1..1\nok 1\nok 2\n", 0, "planned 1 results and printed 2"),
        ("1..2\nnot ok 1\nBail out! no database\nok 2\n", 1, "bailed out: no database"),
        ("1..1\nok 1\n", 1, "exited with status 1"),
        ("1..1\nnot ok 1\n", 139, "exited with status 139"),
        ("not ok 1\n", 2, "exited with status 2"),
        ("1..0 # nothing to do\n", 0, "judged nothing"),
        ("1..1\nok 1 # skip\n", 0, "judged nothing"),
        ("1..2\nok 1\n1..2\n", 0, "two plans"),
        ("1..1\nok 1\n1..1\n", 0, "planned 1 results and printed 0"),
        ("1..1\nok 1 - a {\n    1..1\n    ok 1\n", 0, "breaks off"),
        ("TAP version 13\nok 1\n", 0, "no plan"),
        ("TAP version 13\nnot ok 1\n", 1, "no plan"),
        (&"ok - a\n".repeat(10_001), 0, "more than 10000 results"),
        (
            "TAP version 13\n# Cannot find package 'chai'\nnot ok 1 - t.js\n  ---\n  exitCode: 1\n  ...\n1..1\n",
            1,
            "test file crashed",
        ),
        ("TAP version 13\n# Subtest: a\n    not ok 1 - b\n", 1, "breaks off"),
    ] {
        let grade = grade(text, status);
        assert_eq!(grade.verdict, Verdict::None, "{text}");
        assert!(grade.reason.as_ref().unwrap().contains(reason), "{text}: {:?}", grade.reason);
    }
}

/// A generated test, which may have subtests.
#[derive(Clone, Debug, PartialEq)]
struct Test {
    name: String,
    /// Ignored for a test with subtests.
    passed: bool,
    children: Vec<Test>,
}

impl Test {
    fn passes(&self) -> bool {
        if self.children.is_empty() { self.passed } else { self.children.iter().all(Self::passes) }
    }

    /// The innermost tests, each named after the tests around it, as the reader names criteria.
    fn leaves(&self) -> Vec<Self> {
        if self.children.is_empty() {
            return vec![self.clone()];
        }
        let leaves = self.children.iter().flat_map(Self::leaves);
        leaves.map(|leaf| Self { name: format!("{} > {}", self.name, leaf.name), ..leaf }).collect()
    }
}

/// Whether each level's `1..N` line comes before its results or after them.
#[derive(Clone, Copy)]
enum PlanPosition {
    First,
    Last,
}

/// Trees of tests whose names hold the characters that TAP must escape.
fn any_tests() -> impl Strategy<Value = Vec<Test>> {
    let name = || {
        "[a-z]([a-z0-9#\\\\é -]{0,6}|.{0,3} # skip)[a-z]".prop_filter("one line", |name| !name.contains(['\r', '\n']))
    };
    let leaf =
        (name(), prop::bool::weighted(0.8)).prop_map(|(name, passed)| Test { name, passed, children: Vec::new() });
    let tree = leaf.prop_recursive(3, 12, 3, move |inner| {
        (name(), prop::collection::vec(inner, 1..4)).prop_map(|(name, children)| Test { name, passed: true, children })
    });
    prop::collection::vec(tree, 1..5)
}

/// The lines that a test runner would print for `tests`.
fn print(tests: &[Test], depth: usize, plan_position: PlanPosition) -> Vec<String> {
    let pad = "    ".repeat(depth);
    let mut lines = Vec::new();
    for (index, test) in tests.iter().enumerate() {
        lines.push(format!("{pad}# Subtest: x"));
        if !test.children.is_empty() {
            lines.extend(print(&test.children, depth + 1, plan_position));
        }
        let name = test.name.replace('\\', "\\\\").replace('#', "\\#");
        lines.push(format!("{pad}{} {} - {name}", if test.passes() { "ok" } else { "not ok" }, index + 1));
    }
    let plan = format!("{pad}1..{}", tests.len());
    match plan_position {
        PlanPosition::First => lines.insert(0, plan),
        PlanPosition::Last => lines.push(plan),
    }
    lines
}

proptest! {
    #![proptest_config(crate::model::seeded_config(300))]

    #[test]
    fn any_tree_of_tests_reads_back(tests in any_tests(), plan_first: bool) {
        let passes = tests.iter().all(Test::passes);
        let plan_position = if plan_first { PlanPosition::First } else { PlanPosition::Last };
        let grade = grade(&print(&tests, 0, plan_position).join("\n"), i32::from(!passes));
        prop_assert_eq!(grade.verdict, if passes { Verdict::Pass } else { Verdict::Fail });
        let as_test = |Criterion { name, passed, .. }| Test { name, passed, children: Vec::new() };
        let read: Vec<_> = grade.criteria.into_iter().map(as_test).collect();
        prop_assert_eq!(read, tests.iter().flat_map(Test::leaves).collect::<Vec<_>>());
    }

    #[test]
    fn a_planned_report_that_is_cut_short_has_no_verdict(tests in any_tests(), cut: prop::sample::Index, status in 0..2) {
        let lines = print(&tests, 0, PlanPosition::First);
        let kept = &lines[..1 + cut.index(lines.len() - 1)];
        prop_assert_eq!(grade(&kept.join("\n"), status).verdict, Verdict::None);
    }

    #[test]
    fn no_text_makes_a_pass_of_a_failed_criterion(lines in prop::collection::vec("( {0,8})(ok|not ok|1\\.\\.|#|---|\\.\\.\\.|é)( ?[0-2])?.{0,6}", 0..12)) {
        let grade = grade(&lines.join("\n"), 0);
        prop_assert!(grade.verdict != Verdict::Pass || grade.failed_criteria().count() == 0);
        prop_assert_eq!(grade.verdict == Verdict::None, grade.reason.is_some());
    }
}
