//! Parses YAML text into a JSON value, or says where its syntax is wrong.

use super::search::find_key_from;
use super::{as_written, budget};
use crate::diagnostic::{Error, SourceLocation};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use std::collections::VecDeque;

const MAX_CACHED_DOCUMENTS: usize = 16;
const MAX_CACHED_TEXT_BYTES: usize = 16 << 10;

/// The documents that were parsed most recently, newest first. A stack renders to the same text for most workers and
/// assignments, and parsing it takes three passes.
static CACHE: Mutex<VecDeque<CachedDocument>> = Mutex::new(VecDeque::new());

struct CachedDocument {
    text: String,
    value: Value,
}

/// Why a text could not be parsed.
#[derive(Debug)]
pub struct SyntaxError {
    pub message: String,
    /// The byte offset of the mistake in the text, if it is known.
    pub offset: Option<usize>,
}

impl SyntaxError {
    /// The error for the operator. `text` is that of the file `name`.
    pub fn in_file(self, name: &str, text: &str) -> Error {
        match self.offset {
            Some(offset) => Error::bad_input(self.message).at(SourceLocation::at_offset(name, text, offset)),
            None => Error::bad_input(self.message).about(name),
        }
    }
}

impl From<serde_yaml::Error> for SyntaxError {
    fn from(error: serde_yaml::Error) -> Self {
        // serde_yaml offers its message only with a line number appended. That is cut off, since it would mislead for
        // text that was rendered from a template.
        let text = error.to_string();
        let message = text.split(" at line ").next().unwrap_or(&text).to_owned();
        Self { message, offset: error.location().map(|location| location.index()) }
    }
}

/// Parses one document, applying its merge keys (`<<`). A number that would not print as it was written, such as
/// `1.10`, stays text.
pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    if let Some(cached) = lock_cache().iter().find(|cached| cached.text == text) {
        return Ok(cached.value.clone());
    }
    let value = parse_uncached(text)?;
    if text.len() <= MAX_CACHED_TEXT_BYTES {
        let mut cache = lock_cache();
        cache.truncate(MAX_CACHED_DOCUMENTS - 1);
        cache.push_front(CachedDocument { text: text.into(), value: value.clone() });
    }
    Ok(value)
}

fn lock_cache() -> MutexGuard<'static, VecDeque<CachedDocument>> {
    CACHE.lock()
}

/// Makes the three passes. The first checks the syntax and the size, the second finds the type of each value, and the
/// third builds the result.
fn parse_uncached(text: &str) -> Result<Value, SyntaxError> {
    budget::check(text).map_err(|error| explain_tab_indent(error.into(), text))?;
    let shape: serde_yaml::Value =
        serde_yaml::from_str(text).map_err(|error| point_at_duplicate_key(error.into(), text))?;
    if shape.is_null() {
        return Ok(Value::Null);
    }
    Ok(as_written::convert(text, &shape)?)
}

/// Replaces the parser's message by a plainer one if the faulty line is indented with a tab.
fn explain_tab_indent(mut error: SyntaxError, text: &str) -> SyntaxError {
    if let Some(offset) = error.offset
        && let Some(line) = line_at(text, offset)
        && line.trim_start_matches(' ').starts_with('\t')
    {
        error.message = "a tab is used for indenting, and YAML takes only spaces".into();
    }
    error
}

/// The line of `text` that holds the byte at `offset`.
fn line_at(text: &str, offset: usize) -> Option<&str> {
    let line_start = text.get(..offset)?.rfind('\n').map_or(0, |newline| newline + 1);
    text[line_start..].lines().next()
}

/// Moves an error about a duplicate key to the key's second occurrence. The parser points at the start of the mapping,
/// which may be pages away.
fn point_at_duplicate_key(mut error: SyntaxError, text: &str) -> SyntaxError {
    // serde_yaml's errors have no kinds or fields, so only the message tells which key it is.
    let Some((_, quoted_key)) = error.message.split_once("duplicate entry with key \"") else { return error };
    let key = quoted_key.trim_end_matches('"');
    let mapping_start = error.offset.unwrap_or(0);
    if let Some(first) = find_key_from(text, mapping_start, key)
        && let Some(second) = find_key_from(text, first + key.len(), key)
    {
        error.offset = Some(second);
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn values_stay_as_written() {
        let value = parse("{a: 1.10, b: no, c: 2026-02-11, d: 0x10, e: 3, f: 1.5, g: true, h: ~, 7: 1e3}").unwrap();
        let expected = json!({"a": "1.10", "b": "no", "c": "2026-02-11", "d": "0x10", "e": 3, "f": 1.5, "g": true, "h": null, "7": "1e3"});
        assert_eq!(value, expected);
    }

    #[test]
    fn merges_chain_and_the_nearer_key_wins() {
        let value = parse("a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2}\nc: {z: 3, <<: [*b, {y: 9, w: 4}]}").unwrap();
        assert_eq!(value["c"], json!({"x": 1, "y": 2, "z": 3, "w": 4}));
    }

    #[test]
    fn a_repeated_key_is_an_error() {
        assert!(parse("a: 1\na: 2").unwrap_err().message.contains("duplicate"));
    }
}
