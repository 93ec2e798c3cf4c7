//! Tests which verdict and criteria follow from output in the shapes that real test tools print.
//!
//! `tests/cli/test_tools.rs` runs the tools themselves.

use super::*;
use crate::model::{Grade, Verdict};
use crate::outcome::{CheckRun, CommandEnd};

fn grade_as(format: CheckFormat, output: CheckOutput, status: i32) -> Grade {
    let ReadOutput { report, reported_failure } = read(format, output);
    CheckRun { report, reported_failure, end: CommandEnd::Status(status), ..CheckRun::default() }.standalone_grade()
}

fn grade(stdout: &str, status: i32) -> Grade {
    grade_as(CheckFormat::Auto, CheckOutput { stdout, ..CheckOutput::default() }, status)
}

/// Each criterion's name after `+` if it passed, `-` if it failed and `~` if it decides nothing.
fn listing(grade: &Grade) -> Vec<String> {
    let mark = |passed, skipped| {
        if skipped {
            '~'
        } else if passed {
            '+'
        } else {
            '-'
        }
    };
    grade.criteria.iter().map(|found| format!("{}{}", mark(found.passed, found.skipped), found.name)).collect()
}

#[test]
fn each_dialect_of_tap_gives_names_that_do_not_change() {
    for (stdout, status, expected) in [
        (
            "1..1\nnot ok 1 - f # time=9.0ms {\n    1..2\n    ok 1 - a # time=1ms\n    not ok 2 - b\n}\n",
            1,
            "+f > a|-f > b",
        ),
        ("1..2\nok 1 - reads {\nok 2 - b\n", 0, "+reads {|+b"),
        ("1..3\nok 1 a in 20ms\nnot ok 2 b in 5ms\nok 3 c in 0ms # skip no\n", 1, "+a|-b|~c"),
        ("1..2\nok 1 answers in 20ms\nok 2 b\n", 0, "+answers in 20ms|+b"),
        ("x.t .. \nok 1 - a\n1..1\nok\ny.t .. \n1..1\nok 1 - b\nok     14 ms ( 0.00 usr)\nResult: PASS\n", 0, "+a|+b"),
        ("TAP version 13\nok 1 - a\n1..1\nTAP version 13\nnot ok 1 - b\n1..1\n", 0, "+a|-b"),
        ("1..1\nok 1 - a\n1..1\nok 1 - b (3 ms)\n", 0, "+a|+b"),
        ("\x1b[32mok\x1b[0m 1 - /labctl/checks-0123456789abcdef/t/a.js\n1..1\n", 0, "+t/a.js"),
        ("x.t .. \n1..1\nok 1 - a\nDubious, test returned 1\nResult: FAIL\n", 0, "+a|-checks/run"),
    ] {
        let grade = grade(stdout, status);
        assert_eq!(listing(&grade).join("|"), expected, "{stdout}");
        let has_failure = expected.split('|').any(|name| name.starts_with('-'));
        assert_eq!(grade.verdict, if has_failure { Verdict::Fail } else { Verdict::Pass }, "{stdout}");
    }
}

#[test]
fn the_first_of_several_plans_does_not_show_that_the_checks_ran_to_their_end() {
    for stdout in ["1..1\nok 1\n1..1\nok 1\n", "x.t .. \n1..1\nok 1\nok\n"] {
        let output = CheckOutput { stdout, ..CheckOutput::default() };
        assert!(!read(CheckFormat::Auto, output).report.unwrap().plan_came_first, "{stdout}");
    }
}

#[test]
fn a_crash_in_the_work_fails_it_and_one_in_the_checks_breaks_them() {
    let checks = "/labctl/checks-0123456789abcdef";
    for (comments, expected) in [
        (format!("# /work/a.js:1\n# SyntaxError: no\n#     at {checks}/t.js:1:9"), Verdict::Fail),
        (format!("# Error: Cannot find module '/work/a.js' imported from {checks}/t.js"), Verdict::Fail),
        (format!("# file://{checks}/t.js:3\n# SyntaxError: no"), Verdict::None),
        ("# Error: Cannot find module 'chai'".into(), Verdict::None),
    ] {
        let stdout = format!("TAP version 13\n{comments}\nnot ok 1 - t.js\n  ---\n  exitCode: 1\n  ...\n1..1\n");
        assert_eq!(grade(&stdout, 1).verdict, expected, "{comments}");
    }
}

#[test]
fn a_tools_own_report_of_a_failure_fails_whatever_the_status() {
    for line in [
        "ok  \tshop/a\t0.01s\nFAIL\tshop/b [build failed]",
        "test result: FAILED. 1 passed; 1 failed; 0 ignored",
        "=== 2 passed, 1 error in 0.04s ===",
        "1 failed, 1 passed in 61.20s (0:01:01)",
        "Tests:       2 failed, 1 passed, 3 total",
        "\x1b[2m      Tests \x1b[22m \x1b[31m2 failed\x1b[39m | 1 passed (3)",
        "  2 failing",
        "ℹ fail 1",
        "make[1]: *** [Makefile:2: test] Error 1",
    ] {
        for status in [0, 1, 2, 101] {
            let on_stderr = CheckOutput { stderr: line, ..CheckOutput::default() };
            for grade in [grade(line, status), grade_as(CheckFormat::Auto, on_stderr, status)] {
                assert_eq!((grade.verdict, listing(&grade)), (Verdict::Fail, vec!["-checks/run".into()]), "{line}");
            }
        }
        let output = CheckOutput { stdout: line, ..CheckOutput::default() };
        assert_eq!(grade_as(CheckFormat::ExitStatus, output, 0).verdict, Verdict::Pass);
    }
}

#[test]
fn lines_that_only_resemble_a_failure_are_none() {
    for stdout in [
        "ok  \tshop/a\t0.01s\n?   \tshop/b\t[no test files]\n",
        "test result: ok. 1 passed; 0 failed; 0 ignored",
        "1 passed, 1 xfailed in 0.04s",
        "ℹ fail 0",
        "make: [Makefile:4: clean] Error 1 (ignored)",
        "1..1\nok 1 - a\n# FAIL\n  ---\n",
        "1..1\nok 1 - a\n  ---\n  log: |\n    <testsuite failures=\"1\"/>\n    2 failing\n  ...\n",
    ] {
        assert_eq!(grade(stdout, 0).verdict, Verdict::Pass, "{stdout}");
    }
    assert_eq!(grade("make: *** [Makefile:2: test] Error 127", 2).verdict, Verdict::None);
}

#[test]
fn junit_gives_a_criterion_for_each_test() {
    let stdout = r#"starting
<?xml version="1.0"?><testsuites name="all"><testsuite name="math" failures="1">
<properties><property name="a"/></properties>
<testcase classname="test" name="adds" time="0.1"><system-out>not ok 1</system-out></testcase>
<testcase classname="math" name="a &lt; b"><failure message="no"><![CDATA[1 < 2]]></failure></testcase>
<testcase classname="math later" name="math later"><skipped/></testcase>
<testcase name="soon"><skipped type="todo"/><failure/></testcase>
<testcase name="torn down"><skipped/><error>x &amp; y</error></testcase>
</testsuite></testsuites>
<testsuite name="set-up" errors="1"/>"#;
    let grade = grade(stdout, 0);
    let expected = ["+math > adds", "-math > a < b", "~math later", "~math > soon", "-math > torn down", "-set-up"];
    assert_eq!((grade.verdict, listing(&grade)), (Verdict::Fail, expected.map(String::from).into()));
    assert_eq!([&grade.criteria[1].evidence, &grade.criteria[4].evidence], ["no\n1 < 2", "x & y"]);
}

#[test]
fn a_file_of_junit_is_read_beside_what_is_printed() {
    let junit_file = Some(r#"<testsuite><testcase name="a"/></testsuite>"#);
    for (stdout, expected) in [("", "+a"), ("ok 1 - a\n1..1\n", "+a"), ("not ok 1 - b\n1..1\n", "+a|-b")] {
        let output = CheckOutput { stdout, junit_file, ..CheckOutput::default() };
        assert_eq!(listing(&grade_as(CheckFormat::Auto, output, 0)).join("|"), expected);
    }
}

#[test]
fn a_report_that_is_missing_or_not_whole_gives_no_verdict() {
    let deep = "<testsuite>".repeat(100_000);
    for (format, stdout, reason) in [
        (CheckFormat::Junit, "1..1\nok 1\n", "no JUnit XML"),
        (CheckFormat::Tap, "fine\n", "no TAP"),
        (CheckFormat::Auto, "<testsuite><testcase name=\"a\"/>", "breaks off"),
        (CheckFormat::Auto, "<testsuite></testcase>", "malformed"),
        (CheckFormat::Auto, "<testsuites/>", "judged nothing"),
        (CheckFormat::Auto, &deep, "32 levels"),
    ] {
        let grade = grade_as(format, CheckOutput { stdout, ..CheckOutput::default() }, 0);
        assert_eq!(grade.verdict, Verdict::None, "{reason}");
        assert!(grade.reason.as_ref().unwrap().contains(reason), "{:?}", grade.reason);
    }
}

#[test]
fn nothing_that_the_work_prints_hides_a_reported_failure() {
    let case = r#"<testsuite><testcase name="a"><system-out>"#;
    let end = "</system-out></testcase></testsuite>";
    for (stdout, stderr) in [
        ("ok connected\n".to_owned(), "FAILED (failures=1)\n"),
        (format!("{case}\n1..1\nnot ok 1 - b\n{end}\n"), ""),
        (format!("{case}\n1 failed in 0.1s\n{end}\n"), ""),
    ] {
        let output = CheckOutput { stdout: &stdout, stderr, ..CheckOutput::default() };
        assert_eq!(grade_as(CheckFormat::Auto, output, 0).verdict, Verdict::Fail, "{stdout}");
    }
}
