//! Reads single lines of the Test Anything Protocol (TAP), and those that `prove` prints around it.

use super::{names, truncate_evidence};
use crate::model::Criterion;
use regex::Regex;
use std::sync::LazyLock;

/// How tap, vitest and bats add a test's time to its result.
static TIME_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r" # (time=[\d.]+ ?m?s|in \d+ ?m?s|timeout after \d+s)$"));

/// A result of `bats --timing`, which has no dash before the name. The groups are the line without its time.
static TIMED_BATS_RESULT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^((?:not )?ok \d+ [^-].*) in \d+(?:ms|sec)( # .*)?$"));

/// What `prove --verbose` prints before a file's TAP, such as `t/a.t .. `.
static PROVE_FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\[[\d:]+\] )?\S+ \.{2,}$"));

/// What it prints after a file that has passed: `ok`, and with `--timer` the time.
static PROVE_PASSED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ok( +<?[\d.]+ m?s( \(.*)?)?$"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

pub fn is_prove_file_heading(line: &str) -> bool {
    line.ends_with("..") && PROVE_FILE.is_match(line)
}

pub fn is_prove_verdict(line: &str) -> bool {
    PROVE_PASSED.is_match(line)
}

/// Whether every result in `text` ends with a time in the way of `bats --timing`. A single name may end so by itself.
pub fn has_bats_timing(text: &str) -> bool {
    let mut results = text.lines().filter(|line| line.starts_with("ok ") || line.starts_with("not ok ")).peekable();
    results.peek().is_some() && results.all(|line| line.contains(" # skip") || TIMED_BATS_RESULT.is_match(line))
}

pub fn without_bats_timing(line: &str) -> String {
    TIMED_BATS_RESULT.replace(line, "$1$2").into_owned()
}

/// Whether a result has the number 1.
pub fn is_first_result(text: &str) -> bool {
    text.trim_start_matches("not ").split_whitespace().nth(1) == Some("1")
}

/// Reads the count from a line such as `1..3 # comment`.
pub fn parse_plan(text: &str) -> Option<usize> {
    text.strip_prefix("1..")?.split('#').next()?.trim_end().parse().ok()
}

/// Reads a line such as `not ok 2 - name # SKIP reason`, of which all but the `ok` or `not ok` is optional.
pub fn parse_result(text: &str) -> Option<Criterion> {
    let passed = !text.starts_with("not ok");
    let rest = text.strip_prefix(if passed { "ok" } else { "not ok" })?;
    // `go test` prints `ok`, spaces and a tab before the name of each package that has passed.
    if (!rest.is_empty() && !rest.starts_with(' ')) || rest.trim_start_matches(' ').starts_with('\t') {
        return None;
    }
    let rest = TIME_COMMENT.replace(rest, "");
    let mut characters = strip_number_and_dash(rest.trim_start()).chars();
    let mut name = String::new();
    let mut directive = None;
    while let Some(character) = characters.next() {
        let ahead = characters.as_str();
        match character {
            // A backslash escapes a backslash or a `#`.
            '\\' if ahead.starts_with(['\\', '#']) => name.extend(characters.next()),
            '#' if (name.is_empty() || name.ends_with(' ')) && is_directive(ahead.trim_start()) => {
                directive = Some(ahead.trim());
                break;
            }
            _ => name.push(character),
        }
    }
    Some(Criterion {
        name: names::truncate(&name),
        passed,
        skipped: directive.is_some(),
        evidence: truncate_evidence(directive.unwrap_or_default()),
    })
}

/// Turns `2 - name` into `name`. Either the number or the dash may be missing.
fn strip_number_and_dash(text: &str) -> &str {
    let (first_word, after) = text.split_once(' ').unwrap_or((text, ""));
    let is_number = first_word.bytes().all(|byte| byte.is_ascii_digit());
    let rest = if is_number { after.trim_start() } else { text };
    if rest == "-" { "" } else { rest.strip_prefix("- ").unwrap_or(rest) }
}

/// Whether the text after a `#` marks a test as skipped or still to do.
fn is_directive(text: &str) -> bool {
    let ends_word = |rest: &str| !rest.starts_with(char::is_alphanumeric);
    ["skipped", "skip", "todo"].iter().any(|word| strip_ignoring_case(text, word).is_some_and(ends_word))
}

pub fn strip_ignoring_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}
