//! Reads YAML without retyping what the operator wrote.

use crate::diagnostic::{Error, Place, Result};
use serde::Deserialize;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_yaml::Value as Shape;
use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

const MOST_REMEMBERED: usize = 16;
const LONGEST_REMEMBERED: usize = 16 << 10;

#[derive(Debug)]
pub struct SyntaxError {
    pub message: String,
    /// The byte at which the parser gave up.
    pub offset: Option<usize>,
}

impl From<serde_yaml::Error> for SyntaxError {
    fn from(error: serde_yaml::Error) -> Self {
        // The parser's own line numbers would mislead for rendered text.
        let text = error.to_string();
        let message = text.split(" at line ").next().unwrap_or(&text).to_owned();
        Self { message, offset: error.location().map(|location| location.index()) }
    }
}

/// Applies merge keys. A number that would not print as it was written, such as `1.10`, stays text.
pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    // A stack renders to the same text for most workers and assignments, and parsing it takes three passes.
    static RECENT: Mutex<VecDeque<(String, Value)>> = Mutex::new(VecDeque::new());
    let recent = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, value)) = recent().iter().find(|(known, _)| known == text) {
        return Ok(value.clone());
    }
    let value = parse_anew(text)?;
    if text.len() <= LONGEST_REMEMBERED {
        let mut recent = recent();
        recent.truncate(MOST_REMEMBERED - 1);
        recent.push_front((text.into(), value.clone()));
    }
    Ok(value)
}

fn parse_anew(text: &str) -> Result<Value, SyntaxError> {
    super::budget::check(text).map_err(|error| {
        let error = SyntaxError::from(error);
        let line = error
            .offset
            .and_then(|offset| text[text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1)..].lines().next());
        let is_tabbed = line.is_some_and(|line| line.trim_start_matches(' ').starts_with('\t'));
        if is_tabbed {
            SyntaxError { message: "a tab is used for indenting, and YAML takes only spaces".into(), ..error }
        } else {
            error
        }
    })?;
    // serde_yaml gives a scalar's type or its text, never both, so the first pass guides the second.
    let shape: Shape = serde_yaml::from_str(text).map_err(|error| {
        // The parser points at the mapping, which may be pages away from the key.
        let error = SyntaxError::from(error);
        let key = error.message.split_once("duplicate entry with key \"").map(|(_, key)| key.trim_end_matches('"'));
        let second = key.and_then(|key| {
            let first = error.offset.unwrap_or(0) + find_key(text.get(error.offset.unwrap_or(0)..)?, key)? + key.len();
            Some(first + find_key(&text[first..], key)?)
        });
        SyntaxError { offset: second.or(error.offset), ..error }
    })?;
    if shape.is_null() {
        return Ok(Value::Null);
    }
    Ok(AsWritten(&shape).deserialize(serde_yaml::Deserializer::from_str(text))?)
}

/// Where `key:` first stands outside a comment.
pub fn find_key(text: &str, key: &str) -> Option<usize> {
    let is_key = |start: &usize| {
        let line = text[..*start].rsplit('\n').next().unwrap_or_default();
        (line.is_empty() || line.ends_with([' ', '{', ','])) && !line.trim_start().starts_with('#')
    };
    text.match_indices(&format!("{key}:")).map(|(start, _)| start).find(is_key)
}

/// Reads one of the operator's files, called `name` in errors. An empty file is an empty mapping.
pub fn read_file<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    let located = |message: String, offset: Option<usize>| match offset {
        Some(offset) => Error::bad_input(message).at(Place::at_offset(name, text, offset)),
        None => Error::bad_input(message).about(name),
    };
    let mut keys = match parse(text).map_err(|error| located(error.message, error.offset))? {
        Value::Object(keys) => keys,
        Value::Null => Map::new(),
        _ => return Err(located("the file must be made of `key: value` lines".into(), Some(0))),
    };
    let read = |keys: &Map<String, Value>| T::deserialize(keys).map_err(|mismatch| mismatch.to_string());
    // Each key is judged alone, so that one mistake hides no other.
    let alone = |key: &String, value: &Value| {
        read(&Map::from_iter([(key.clone(), value.clone())]))
            .err()
            .filter(|message| !message.starts_with("missing field"))
    };
    let mut errors = Vec::new();
    keys.retain(|_, value| !value.is_null());
    for (key, value) in &mut keys {
        let Some(message) = alone(key, value) else { continue };
        // A number in quotes, or a name that looks like a number, can mean only one thing.
        let other = match &*value {
            Value::String(text) => text.parse().ok().map(Value::Number),
            Value::Number(number) => Some(number.to_string().into()),
            _ => None,
        };
        if let Some(other) = other.filter(|other| alone(key, other).is_none()) {
            *value = other;
            continue;
        }
        let (start, names) = (find_key(text, key), message.split('`').skip(1).step_by(2).collect::<Vec<_>>());
        errors.push(match names.split_first() {
            Some((wrong, known)) if message.starts_with("unknown field") => {
                let offset = start.and_then(|start| Some(start + find_key(&text[start..], wrong)?));
                located(format!("unknown key `{wrong}`"), offset.or(start)).suggesting(wrong, known)
            }
            Some((wrong, known)) if message.starts_with("unknown variant") => {
                located(format!("`{key}` cannot be `{wrong}`"), start).suggesting(wrong, known)
            }
            _ => located(format!("`{key}`: {message}"), start),
        });
    }
    if errors.is_empty() { read(&keys).map_err(|message| located(message, None)) } else { Err(Error::all(errors)) }
}

struct AsWritten<'a>(&'a Shape);

impl<'de> DeserializeSeed<'de> for AsWritten<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.0 {
            Shape::Sequence(_) => deserializer.deserialize_seq(self),
            Shape::Mapping(_) => deserializer.deserialize_map(self),
            Shape::Tagged(tagged) => Err(de::Error::custom(format!("the YAML tag `{}` is not supported", tagged.tag))),
            Shape::Number(_) => {
                let written = String::deserialize(deserializer)?;
                let number = written.parse::<serde_json::Number>().ok().filter(|number| number.to_string() == written);
                Ok(number.map_or(Value::String(written), Value::Number))
            }
            Shape::Null | Shape::Bool(_) | Shape::String(_) => Value::deserialize(deserializer),
        }
    }
}

impl<'de> Visitor<'de> for AsWritten<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let shapes = self.0.as_sequence().into_iter().flatten();
        shapes.filter_map(|shape| access.next_element_seed(AsWritten(shape)).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let (mut entries, mut merged) = (Map::new(), Vec::new());
        for (_, shape) in self.0.as_mapping().into_iter().flatten() {
            let Some(key) = access.next_key::<String>()? else { break };
            match (key.as_str(), access.next_value_seed(AsWritten(shape))?) {
                ("<<", Value::Array(sources)) => merged = sources,
                ("<<", source) => merged = vec![source],
                (_, value) => drop(entries.insert(key, value)),
            }
        }
        for source in merged {
            let Value::Object(source) = source else { return Err(de::Error::custom("`<<` merges only mappings")) };
            for (key, value) in source {
                entries.entry(key).or_insert(value);
            }
        }
        Ok(entries.into())
    }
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
