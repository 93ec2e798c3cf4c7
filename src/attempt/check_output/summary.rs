//! Recognises the line in which a test tool, printing its own format, says that something has failed.
//!
//! Checks can lose a tool's exit status, as in `pytest | tee log`, and some tools have an unusual one for a failed
//! test. The tests themselves are not read, since the work can add its own to them.

use regex::RegexSet;
use std::sync::LazyLock;

const MAX_LINE_LENGTH: usize = 200;

static FAILURE_LINES: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = [
        // bats, with --pretty
        r"^\d+ tests?, [1-9]\d* failures?\b",
        // cargo test, and cargo nextest
        r"^test result: FAILED\.",
        r"^error: could not compile `",
        r"^ +Summary \[.*\] .* [1-9]\d* failed\b",
        // go test, also with -json
        r"^FAIL(\t.*)?$",
        r"^--- FAIL: ",
        r#"^\{"Time":"[^"]*","Action":"fail""#,
        // jest; and jest and vitest with JSON
        r"^Test( Suite)?s: +[1-9]\d* failed\b",
        r#"^\{.*"numFailedTest(Suite)?s":[1-9]"#,
        // make. A shell gives 126 and more for a program that it cannot run, or that was killed.
        r"^g?make(\[\d+\])?: \*\*\* \[.*\] Error (\d\d?|1[01]\d|12[0-5])$",
        // mocha, also with the reporter json
        r"^ +[1-9]\d* failing$",
        r#"^    "failures": [1-9]\d*,$"#,
        // node --test, with the reporters spec and dot
        r"^ℹ (fail|cancelled) [1-9]\d*$",
        r"^Failed tests:$",
        // prove
        r"^Result: FAIL$",
        // pytest, and Python's unittest
        r"^(=+ )?(\d+ \w+, )*[1-9]\d* (failed|errors?)(, .*)? in \d[\d.]*(s| seconds)\b",
        r"^FAILED \((failures|errors)=[1-9]",
        // tap, with a reporter other than TAP
        r"^Suites: +\d+ pass +[1-9]\d* fail\b",
        // vitest
        r"^ +(Test Files|Tests) +[1-9]\d* failed\b",
        r"^ +Errors +[1-9]\d* errors?$",
    ];
    RegexSet::new(patterns).expect("the patterns are valid")
});

/// The first of `lines` that reports a failure. They must have no colour codes.
pub fn find_failure<'a>(mut lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let line = lines.find(|line| FAILURE_LINES.is_match(line.trim_end()))?;
    Some(line.trim_matches([' ', '=']).replace('\t', " ").chars().take(MAX_LINE_LENGTH).collect())
}
