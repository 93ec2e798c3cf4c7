//! Writes YAML in which no reader can mistake a string for another type.
//!
//! serde_yaml is not used, because it leaves `2026-02-11` and `1_000` unquoted, which Compose reads as a date and
//! a number.

use serde_json::Value;
use std::fmt::Write;

/// The words that some YAML readers take for a boolean or for null.
const RESERVED_WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// Writes a mapping or a list in block style, with one entry on each line.
pub fn to_string(value: &Value) -> String {
    let mut text = String::new();
    write_block(&mut text, value, 0);
    text
}

/// Appends the entries of a mapping or a list, indented by `depth` levels.
fn write_block(text: &mut String, value: &Value, depth: usize) {
    match value {
        Value::Object(map) => {
            for (key, value) in map {
                write_entry(text, &format!("{}:", quote_if_needed(key)), value, depth);
            }
        }
        Value::Array(items) => {
            for item in items {
                write_entry(text, "-", item, depth);
            }
        }
        _ => {}
    }
}

/// Appends one entry. `prefix` is `key:` in a mapping, and `-` in a list.
fn write_entry(text: &mut String, prefix: &str, value: &Value, depth: usize) {
    text.push_str(&"  ".repeat(depth));
    text.push_str(prefix);
    match inline_form(value) {
        Some(inline) => text.extend([" ", &inline, "\n"]),
        // A list item's first line follows its dash.
        None if prefix == "-" => {
            let mut block = String::new();
            write_block(&mut block, value, depth + 1);
            text.extend([" ", block.trim_start()]);
        }
        None => {
            text.push('\n');
            write_block(text, value, depth + 1);
        }
    }
}

/// The text of a scalar or an empty collection. `None` for a value that needs lines of its own.
fn inline_form(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(quote_if_needed(text)),
        Value::Object(map) if !map.is_empty() => None,
        Value::Array(items) if !items.is_empty() => None,
        other => Some(other.to_string()),
    }
}

/// Leaves a simple word or path as it is, and puts any other text in double quotes.
fn quote_if_needed(text: &str) -> String {
    let is_simple = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !RESERVED_WORDS.contains(&text.to_lowercase().as_str());
    if is_simple { text.to_owned() } else { double_quote(text) }
}

fn double_quote(text: &str) -> String {
    let mut escaped = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => escaped.extend(['\\', character]),
            '\n' => escaped.push_str("\\n"),
            // YAML takes some of these as line breaks and refuses the others.
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                let _ = write!(escaped, "\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped + "\""
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn text_that_looks_like_something_else_is_quoted() {
        let text = to_string(&json!({"a": ["no", "2026-02-11", "1_000", "word", 3, {"on": []}]}));
        assert_eq!(text, "a:\n  - \"no\"\n  - \"2026-02-11\"\n  - \"1_000\"\n  - word\n  - 3\n  - \"on\": []\n");
    }

    proptest::proptest! {
        #![proptest_config(crate::model::seeded_config(256))]

        #[test]
        fn any_text_reads_back(key in "[^<]{0,12}", characters in proptest::prelude::any::<Vec<char>>()) {
            let value = json!({key: [characters.into_iter().collect::<String>()]});
            proptest::prop_assert_eq!(crate::yaml::parse(&to_string(&value)).unwrap(), value);
        }
    }
}
