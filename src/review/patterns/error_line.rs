//! Tells whether a line of output reports an error, and what its message is.

use regex::Regex;
use std::sync::LazyLock;

/// How much of a line is looked at. A longer one is data or compressed code.
const MAX_LINE_CHARS: usize = 2000;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// What programs print when something has gone wrong.
static ERROR_MARK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x)
        \b\w*(?:Error|Exception)(?:\s?\[[\w-]+\])?:\s+\S
        | (?:^|[\s\[(|])(?i:error|fatal|panic)(?:\[\w+\]|\s[A-Z]*\d+)?:\s+\S
        | (?i:\[(?:error|fatal)\]|level=(?:error|fatal)) | (?:^|\s)(?:ERROR|FATAL)\s+\S | ^(?i:error)\s+\w | ^npm\s(?:ERR!|error)
        | \bE(?:NOENT|ACCES|PERM|EXIST|ROFS|NOSPC|PIPE|NOTFOUND|CONNREFUSED|CONNRESET|TIMEDOUT|ADDRINUSE|AI_AGAIN|HOSTUNREACH)\b
        | :\s(?:command\s)?not\sfound\s*$
        | (?i:no\ssuch\sfile\sor\sdirectory|permission\sdenied|connection\srefused|read-only\sfile\ssystem|segmentation\sfault)
        | ^(?:curl:\s\(\d+\)|wget:\s) | ^(?:<\s)?HTTP/[\d.]+\s[45]\d\d\b
        | ^(?:[\w.-]+:\s)?(?:Failed\sto|Unable\sto|Cannot|Could\snot)\s"#,
    )
});

/// The message of an error in JSON.
static JSON_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#""(?:error|level"\s*:\s*"error".*"(?:msg|message))"\s*:\s*(?:\{[^{}]*?"message"\s*:\s*)?("(?:[^"\\]|\\.)+")"#,
    )
});

/// Source code, a comment or a stack frame, which may name an error without being one.
static NOT_A_REPORT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x)
        \b(?:throw|raise|except|class)\s+(?:new\s)?\w*(?:Error|Exception)\b | \bnew\s\w*Error\( | \bcatch\s*\( | \b(?:console|logger)\.\w+\(
        | ^(?://|/\*|\*\s|\#|at\s|File\s"|(?:code|errno|syscall):\s|ok\s\d) | =>
        | ^npm\s(?:ERR!|error)(?:\s*$|\s+(?:code|errno|syscall|path|A\scomplete\slog|Log\sfiles)\b)"#,
    )
});

/// What a logger or a shell puts before a message: a time, tags in brackets, a level, or the place in a script.
static LINE_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)^(?:
            \d{4}[-/]\d\d[-/]\d\d\S* | \d\d:\d\d:\d\d\S* | \[[^\]]{0,60}\]:? | (?i:error|fatal|uncaught)(?::|\s) | npm\s(?:ERR!|error)
            | \S*\b(?:ba|da|a|z)?sh:(?:\s(?:line\s)?\d+:)? | </?tool_use_error> | [<|]\s | \s+
        )+",
    )
});

/// An error that a line reports.
#[derive(Debug, PartialEq)]
pub struct ErrorLine {
    pub message: String,
    /// Where in the line to quote from.
    pub offset: usize,
}

pub fn find(line: &str) -> Option<ErrorLine> {
    let end = line.char_indices().nth(MAX_LINE_CHARS).map_or(line.len(), |(index, _)| index);
    let plain = console::strip_ansi_codes(&line[..end]);
    let plain = plain.trim();
    if let Some(found) = JSON_ERROR.captures(plain) {
        let message: String = serde_json::from_str(&found[1]).ok()?;
        let offset = line.find(&found[1]).unwrap_or(0);
        return Some(ErrorLine { message: without_prefix(message.lines().next()?), offset });
    }
    let mark = ERROR_MARK.find(plain).filter(|_| !NOT_A_REPORT.is_match(plain))?;
    Some(ErrorLine { message: without_prefix(plain), offset: line.find(mark.as_str()).unwrap_or(0) })
}

/// A line without what comes before its message.
pub fn without_prefix(line: &str) -> String {
    let line = console::strip_ansi_codes(line);
    LINE_PREFIX.replace(&line, "").trim_end_matches("</tool_use_error>").trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_of_errors_give_their_messages() {
        for (line, message) in [
            (
                "2026-01-02T03:04:05.678Z [http/1] [error]: TypeError: a.b is not a function",
                "TypeError: a.b is not a function",
            ),
            ("\x1b[31merror\x1b[0m: no such table", "no such table"),
            (r#"{"error":"Must login \"first\""}401"#, "Must login \"first\""),
            (r#"{"error": {"code": 3, "message": "Bad key"}}"#, "Bad key"),
            ("/bin/bash: line 1: jq: command not found", "jq: command not found"),
            ("npm error 404 Not Found - GET https://r.example/x", "404 Not Found - GET https://r.example/x"),
            ("< HTTP/1.1 500 Internal Server Error", "HTTP/1.1 500 Internal Server Error"),
            ("a.ts(3,1): error TS2304: Cannot find name 'x'.", "a.ts(3,1): error TS2304: Cannot find name 'x'."),
            ("Failed to bind port 80", "Failed to bind port 80"),
        ] {
            assert_eq!(find(line).map(|error| error.message).as_deref(), Some(message), "{line}");
        }
    }

    #[test]
    fn lines_that_only_mention_errors_are_not_reports() {
        for line in [
            "0 errors, 2 warnings",
            "  throw new TypeError('Error: bad');",
            "} catch (error) {",
            "    at load (/work/a.js:3:1)",
            r#"{"error":null,"errors":[]}"#,
            "## Error: handling",
            "ok 3 - gives Error: bad input",
            "npm error code E404",
            "HTTP/1.1 200 OK",
        ] {
            assert_eq!(find(line), None, "{line}");
        }
    }
}
