//! Reduces a message or a command to a signature: its words without the paths, ids, numbers and host names.
//!
//! Two errors are one finding if their signatures are equal. A finding's id is made from that, so a change here
//! separates new findings from what operators have decided about the old ones.

use regex::Regex;
use std::sync::LazyLock;

/// What stands for any run of words that differ from one attempt to the next.
const ANY: &str = "*";

/// The words after which the next is a name that varies.
const BEFORE_NAME: [&str; 7] = ["id", "host", "hostname", "enotfound", "eai_again", "econnrefused", "address"];

/// The words after which a number says what kind of error it is.
const BEFORE_CODE: [&str; 13] = [
    "http",
    "http/1.0",
    "http/1.1",
    "http/2",
    "status",
    "statuscode",
    "code",
    "error",
    "response",
    "got",
    "with",
    "returned",
    "received",
];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A word, or a sign in quotes such as the one that a parser has expected.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"['"`][^\w\s'"`/.]{1,2}['"`]|[^\s'"`()\[\]{}<>,;=]+"#));

/// A path, an address, a host, or a word with a digit in it.
static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \d | ^[/~$] | ^\.\.?/ | :// | \\ | /.*[/.] | ^localhost$ | .@
        | \.(?:com|org|net|io|dev|local|localdomain|internal|test|example|invalid|lan|svc|cloud|app|ai)$
        | \.(?:[cm]?[jt]sx?|json|ya?ml|toml|graphql|gql|py|rs|go|sh|mdx?|html|txt|log|csv|sql|conf)$",
    )
});

/// A code that names an error, such as TS2304, or the name of an encoding or a hash.
static FIXED_WORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:(?:ts|cs|e|err|ora-)\d{3,5}|utf-?\d+|sha-?\d+|base64)$"));

/// The start of an error that another one wraps.
static CAUSE: LazyLock<Regex> = LazyLock::new(|| pattern(r":\s(?:cannot|could not|failed to|unable to)\s"));
const MIN_CAUSE_WORDS: usize = 4;

/// `None` if nothing but varying words would be left.
pub fn of_error(message: &str) -> Option<String> {
    let lowercase = message.to_lowercase();
    // A program's name is what matters here, even if it has a digit.
    if let Some(program) = [": command not found", ": not found"].iter().find_map(|end| lowercase.strip_suffix(end))
        && !program.contains([' ', '/'])
    {
        return Some(format!("{program} not found"));
    }
    // A program reports one cause in several wrappings. A cause of few words may be that of different errors.
    let cause = CAUSE.find_iter(&lowercase).last().map(|found| words_of(&lowercase[found.start() + 1..]));
    let cause = cause.filter(|words| words.iter().filter(|word| *word != ANY).count() >= MIN_CAUSE_WORDS);
    let mut words = cause.unwrap_or_else(|| words_of(&lowercase));
    // One program logs `TypeError: MESSAGE` where another answers with the message alone.
    while words.len() > 3 && (words[0] == ANY || words[0].ends_with("error") || words[0].ends_with("exception")) {
        words.remove(0);
    }
    words.iter().any(|word| word != ANY).then(|| words.join(" "))
}

/// A command's signature also lacks its short flags, which the same command may have in any order.
pub fn of_command(command: &str) -> String {
    let words = command.split_whitespace().filter(|word| !word.starts_with('-') || word.starts_with("--"));
    words_of(&words.collect::<Vec<_>>().join(" ").to_lowercase()).join(" ")
}

fn words_of(text: &str) -> Vec<String> {
    let found = WORD.find_iter(text).map(|word| word.as_str().trim_end_matches(['.', ':', '!']));
    let all: Vec<&str> = found.filter(|word| !word.is_empty()).collect();
    let mut words: Vec<String> = Vec::new();
    for (index, word) in all.iter().enumerate() {
        let word = if varies(&all[..index], word, &all[index + 1..]) { ANY } else { word };
        if word != ANY || words.last().is_none_or(|last| last != ANY) {
            words.push(word.into());
        }
    }
    words
}

fn varies(before: &[&str], word: &str, after: &[&str]) -> bool {
    let previous = before.last().unwrap_or(&"");
    let is_status = word.len() == 3 && word.parse().is_ok_and(|status: u16| (400..600).contains(&status));
    // In `res.json is not a function`, the first word is no file.
    let is_code = after.starts_with(&["is", "not", "a", "function"]);
    // A package's name may have a digit or look like a host, as `sqlite3` and `socket.io` do.
    let is_package = ["module", "package", "named"].contains(previous)
        && !word.starts_with(['.', '/', '~'])
        && (word.starts_with('@') || !word.contains('/'));
    if (is_status && BEFORE_CODE.contains(previous)) || is_code || is_package || FIXED_WORD.is_match(word) {
        return false;
    }
    let is_host = before.ends_with(&["connect", "to"]) || after.first() == Some(&"port");
    let is_name = BEFORE_NAME.contains(previous) && !["is", "must", "not", "already", "was"].contains(&word);
    is_name || (is_host && !before.is_empty()) || VARYING.is_match(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each group is one error in several spellings.
    const ERRORS: [&[&str]; 22] = [
        &[
            "in async entry handler: LoadError: Failed to load module /w/a.js: Cannot find module '/w/b.js' imported from /w/a.js",
            "cause: Error [ERR_MODULE_NOT_FOUND]: Cannot find module '/w/c.js' imported from /w/a.js",
        ],
        &["settings: unable to open /a"],
        &["cache: unable to open /a"],
        &["Cannot find module '/work/a/x.js'", "Cannot find module './lib/y.mjs'", "cannot find module \"../z.js\"."],
        &["Cannot find module 'sqlite3'"],
        &["Cannot find module 'socket.io'"],
        &["Cannot find module 'chart.js'"],
        &["expected 200, got 404", "expected 201, got 404"],
        &["expected 200, got 500"],
        &["Cannot find module 'express'"],
        &["Cannot find module 'lodash'"],
        &["connect ECONNREFUSED 127.0.0.1:9926", "connect ECONNREFUSED harper:80", "connect ECONNREFUSED ::1:5"],
        &["getaddrinfo ENOTFOUND db", "getaddrinfo ENOTFOUND api.example.com"],
        &[
            "curl: (7) Failed to connect to db port 1 after 0 ms",
            "curl: (7) Failed to connect to a.b.io port 22 after 13 ms",
        ],
        &["Record 7f3a-99c1 is locked by id abc", "Record 12 is locked by id=\"xyz\""],
        &["TypeError: tables.Dog.find is not a function", "tables.Dog.find is not a function"],
        &["res.json is not a function"],
        &["HTTP/1.1 404 Failed", "HTTP/1.0 404 Failed"],
        &["HTTP/1.1 500 Failed"],
        &["python3: not found", "python3: command not found"],
        &["Expected '{' in line 3"],
        &["Expected '}' in line 4"],
    ];

    #[test]
    fn spellings_of_one_error_share_a_signature_that_no_other_error_has() {
        let mut seen = std::collections::BTreeSet::new();
        for spellings in ERRORS {
            let signature = of_error(spellings[0]).unwrap();
            for spelling in spellings {
                assert_eq!(of_error(spelling).unwrap(), signature, "{spelling}");
            }
            assert!(seen.insert(signature), "{spellings:?}");
        }
        assert_eq!(of_error("12 /a/b"), None);
        assert_eq!(of_command("curl -sS http://db:1/a"), of_command("curl  -i -s $URL/b"));
    }
}
