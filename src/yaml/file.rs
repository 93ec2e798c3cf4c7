//! Reads one of the operator's YAML files into a Rust type, reporting each mistaken key at its line.

use super::parser::{SyntaxError, parse};
use super::pasted::{find_look_alike_on_line, find_paste_mistake};
use super::search::{find_key, find_key_from};
use crate::diagnostic::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Reads `text`, which errors call `name`. An empty file is an empty mapping, and a key without a value counts as
/// absent.
pub fn read_file<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    match find_paste_mistake(text) {
        Some(mistake) => Err(mistake.in_file(name, text)),
        None => read_accepted_file(name, text),
    }
}

/// Like [`read_file`], but looks for no mistakes of pasting. It is for a batch's stored inputs, which an earlier
/// release may have accepted with such a mistake.
pub fn read_accepted_file<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    let file = SourceFile { name, text };
    let mut entries = file.parse_mapping()?;
    entries.retain(|_, value| !value.is_null());

    // Each key is checked alone, because serde stops at the first mistake and would hide the others.
    let mut errors = Vec::new();
    for (key, value) in &mut entries {
        let Some(mismatch) = check_entry::<T>(key, value) else { continue };
        if let Some(converted) = other_reading(value)
            && check_entry::<T>(key, &converted).is_none()
        {
            *value = converted;
        } else {
            errors.push(file.explain(key, mismatch));
        }
    }
    if !errors.is_empty() {
        return Err(Error::all(errors));
    }
    T::deserialize(&entries).map_err(|error| file.error(error.to_string(), None))
}

/// Deserialises a `T` from one entry alone, and returns what is wrong with that entry, if anything.
fn check_entry<T: DeserializeOwned>(key: &str, value: &Value) -> Option<Mismatch> {
    let entry = Map::from_iter([(key.to_owned(), value.clone())]);
    let error = T::deserialize(&entry).err()?;
    Mismatch::from_serde(&error)
}

/// What else a value that does not fit can mean: `"3"` can mean `3`, `3` can mean `"3"`, and a mapping can mean itself
/// without its blank keys.
fn other_reading(value: &Value) -> Option<Value> {
    match value {
        Value::Object(entries) => Some(without_blank_keys(entries)),
        Value::String(text) => text.parse().ok().map(Value::Number),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

fn without_blank_keys(entries: &Map<String, Value>) -> Value {
    let mut kept = Map::new();
    for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
        kept.insert(key.clone(), value.as_object().map_or_else(|| value.clone(), without_blank_keys));
    }
    kept.into()
}

/// How an entry of the file fails to fit the type that is being read.
enum Mismatch {
    /// The entry's key, or a key nested in its value, is no field of the type.
    UnknownKey { found: String, expected: Vec<String> },
    /// A value is no variant of its enum.
    UnknownVariant { found: String, expected: Vec<String> },
    /// Anything else, in serde's words.
    Other(String),
}

impl Mismatch {
    /// Classifies an error. `None` for a missing field, which is to be expected of an entry that is read alone.
    ///
    /// serde_json keeps these details only in its message, such as "unknown field `a`, expected `b` or `c`".
    fn from_serde(error: &serde_json::Error) -> Option<Self> {
        let message = error.to_string();
        if message.starts_with("missing field") {
            return None;
        }
        let mut quoted_names = message.split('`').skip(1).step_by(2).map(str::to_owned);
        if let Some(found) = quoted_names.next() {
            let expected = quoted_names.collect();
            if message.starts_with("unknown field") {
                return Some(Self::UnknownKey { found, expected });
            }
            if message.starts_with("unknown variant") {
                return Some(Self::UnknownVariant { found, expected });
            }
        }
        Some(Self::Other(message))
    }
}

/// The file that is being read.
struct SourceFile<'a> {
    name: &'a str,
    text: &'a str,
}

impl SourceFile<'_> {
    fn parse_mapping(&self) -> Result<Map<String, Value>> {
        match parse(self.text).map_err(|error| self.error(error.message, error.offset))? {
            Value::Object(entries) => Ok(entries),
            Value::Null => Ok(Map::new()),
            _ => Err(self.error("the file must be made of `key: value` lines".into(), Some(0))),
        }
    }

    /// The error for a mismatch in the top-level entry `key`.
    fn explain(&self, key: &str, mismatch: Mismatch) -> Error {
        let key_offset = find_key(self.text, key);
        match mismatch {
            Mismatch::UnknownKey { found, expected } => {
                let offset = key_offset.and_then(|start| find_key_from(self.text, start, &found));
                self.error(format!("unknown key `{found}`"), offset.or(key_offset)).suggesting(&found, expected)
            }
            Mismatch::UnknownVariant { found, expected } => {
                self.error(format!("`{key}` cannot be `{found}`"), key_offset).suggesting(&found, expected)
            }
            Mismatch::Other(message) => self.error(format!("`{key}`: {message}"), key_offset),
        }
    }

    /// An error that points at a byte offset in the file, or names only the file if there is no offset.
    fn error(&self, message: String, offset: Option<usize>) -> Error {
        let error = SyntaxError { message, offset }.in_file(self.name, self.text);
        match offset.and_then(|offset| find_look_alike_on_line(self.text, offset)) {
            Some(look_alike) => error.note(look_alike.message),
            None => error,
        }
    }
}
