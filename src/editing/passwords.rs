//! Finds what looks like a password in an imported Compose project.
//!
//! The lab's files are often shared, and every batch stores a copy of them. So the operator is told where each such
//! value now is, though never the value.

use super::template_text::has_variable;
use crate::files::FileSet;
use crate::yaml;
use regex::Regex;
use serde_json::{Map, Value};
use std::sync::LazyLock;

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)passw(or)?d|(^|_)(pass|pwd?|key|auth)$|secret|token($|_)|api_?key|credential")
        .expect("the pattern is valid")
});

/// A password in a URL, or after a command's option for one.
static EMBEDDED_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)://[^/@\s]*:[^/@\s\x{e000}]+@|--(require)?pass(word)?[ =][^\s\x{e000}]")
        .expect("the pattern is valid")
});

static SECRET_FILE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(^|/)(\.env|id_\w+|[^/]*(passw(or)?d|secret)[^/]*|[^/]*\.(key|p12|pfx))$")
        .expect("the pattern is valid")
});

/// The most files that are named.
const MAX_FILES: usize = 10;

/// A sentence on all that is found in the project, the stack's `vars` and the copied `files`, if anything is.
pub fn describe(document: &Value, vars: &Map<String, Value>, files: &FileSet) -> Option<String> {
    let mut places: Vec<String> = vars
        .iter()
        .filter(|(name, value)| is_password(name, value))
        .map(|(name, _)| format!("the variable `{name}`"))
        .collect();
    for (service, keys) in document["services"].as_object().into_iter().flatten() {
        let entries = [&keys["environment"], &keys["build"]["args"]].into_iter().filter_map(Value::as_object).flatten();
        for (name, _) in entries.filter(|(name, value)| is_password(name, value)) {
            places.push(format!("`{name}` of `{service}`"));
        }
        let words: Vec<String> = keys["command"].as_array().into_iter().flatten().map(yaml::text_of).collect();
        if EMBEDDED_PASSWORD.is_match(&words.join(" ")) {
            places.push(format!("the command of `{service}`"));
        }
        for mount in keys["volumes"].as_array().into_iter().flatten() {
            if mount["target"].as_str().is_some_and(|target| target.starts_with("/run/secrets/")) {
                places.push(format!("templates/{}", yaml::text_of(&mount["source"]).trim_start_matches("./")));
            }
        }
    }
    for (name, _) in files.iter().filter(|(name, _)| SECRET_FILE.is_match(name)).take(MAX_FILES) {
        places.push(format!("templates/{name}"));
    }
    places.sort();
    places.dedup();
    (!places.is_empty()).then(|| {
        format!(
            "these look like passwords, and are now plain text in the lab and in each batch: {}. In `environment`, \
             {{{{ secret(\"name\") }}}} makes a new one for each worker",
            places.join(", ")
        )
    })
}

fn is_password(name: &str, value: &Value) -> bool {
    let text = yaml::text_of(value);
    let is_setting = ["", "null", "true", "false", "yes", "no"].contains(&text.as_str()) || name.ends_with("_FILE");
    EMBEDDED_PASSWORD.is_match(&text) || (SECRET_NAME.is_match(name) && !is_setting && !has_variable(&text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn passwords_are_named_by_place_and_settings_are_not() {
        let environment = json!({
            "DB_PASS": "hunter2", "URL": "postgres://me:hunter2@db/shop", "PASSWORD_FILE": "/run/x",
            "ALLOW_EMPTY_PASSWORD": "yes", "MAX_TOKENS": "5", "SITE": "http://web:80/a@b",
        });
        let document =
            json!({"services": {"db": {"environment": environment, "command": ["--requirepass", "hunter2"]}}});
        let text =
            describe(&document, json!({"API_KEY": "hunter2"}).as_object().unwrap(), &FileSet::default()).unwrap();
        let places = "`DB_PASS` of `db`, `URL` of `db`, the command of `db`, the variable `API_KEY`.";
        assert!(text.contains(&format!(": {places}")) && !text.contains("hunter2"), "{text}");
    }
}
