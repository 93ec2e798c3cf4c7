//! Reads a single Compose file on a machine that has no Docker Compose, into the form that Compose would print.
//!
//! It handles only what needs no further file. Anything else is an error that asks for Compose.

use super::{Variables, for_each_string, remove_key, services_mut};
use crate::diagnostic::{Error, Result};
use crate::stack::interpolation::{Piece, pieces};
use crate::stack::{ComposeService, escape_dollars, literal};
use crate::yaml;
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

/// `text` is that of `files`, which are in `folder`.
pub fn resolve(folder: &Path, files: &[PathBuf], text: &str, variables: &Variables) -> Result<Value> {
    if files.len() > 1 || folder.join(".env").is_file() {
        return Err(needs_compose("an override file or a .env"));
    }
    let name = files[0].display().to_string();
    let mut document = Value::Object(yaml::read_file::<Map<String, Value>>(&name, text)?);
    if !document["services"].as_object().is_some_and(|services| services.values().all(Value::is_object)) {
        return Err(Error::bad_input(format!("{name} is not a Compose file")).hint("its `services` must be mappings"));
    }
    let mut filled = Ok(());
    for_each_string(&mut document, &mut |text| match fill_variables(text, variables) {
        Ok(new_text) => *text = new_text,
        Err(error) => filled = Err(error),
    });
    filled?;
    if let Some(key) = ["include", "secrets", "configs"].into_iter().find(|key| document.get(key).is_some()) {
        return Err(needs_compose(&format!("`{key}`")));
    }
    if let Some(services) = document["services"].as_object_mut() {
        services.retain(|_, keys| keys.get("profiles").is_none());
    }
    for (_, keys) in services_mut(&mut document) {
        to_long_forms(keys, folder)?;
    }
    Ok(document)
}

fn needs_compose(what: &str) -> Error {
    Error::bad_input(format!("reading {what} needs Docker Compose"))
        .hint("install the Docker Compose plugin, version 2.20 or later")
}

fn fill_variables(text: &str, variables: &Variables) -> Result<String> {
    let mut filled = String::new();
    for piece in pieces(text) {
        filled += match piece {
            Piece::Text(text) => text,
            Piece::Variable { name, modifier } if modifier.starts_with('+') || modifier.contains('$') => {
                return Err(needs_compose(&format!("`${{{name}:{modifier}}}`")));
            }
            Piece::Variable { name, modifier } => match variables.get(name) {
                Some(value) => value,
                None => modifier.strip_prefix('-').unwrap_or_default(),
            },
        };
    }
    Ok(escape_dollars(&filled))
}

/// Writes the keys that have several forms in the one that Compose prints, with absolute paths.
fn to_long_forms(keys: &mut Value, folder: &Path) -> Result<()> {
    if let Some(key) = ["extends", "env_file"].into_iter().find(|key| keys.get(key).is_some()) {
        return Err(needs_compose(&format!("`{key}`")));
    }
    let original = keys.clone();
    let service = ComposeService { name: "", keys: &original };
    let absolute = |path: &str| escape_dollars(&folder.join(path).components().as_path().to_string_lossy());
    if let Some(context) = service.build_context() {
        if !keys["build"].is_object() {
            keys["build"] = json!({});
        }
        keys["build"]["context"] = absolute(&context).into();
    }
    if let Some(environment) = remove_key(keys, "environment") {
        let pairs = ComposeService::pairs(&environment).into_iter();
        keys["environment"] = pairs.map(|(name, value)| (name, value.map(|text| escape_dollars(&text)))).collect();
    }
    if original["networks"].is_array() {
        keys["networks"] = service.names("networks").into_iter().map(|name| (name, Value::Null)).collect();
    }
    for (index, (entry, mount)) in service.list("volumes").into_iter().zip(service.mounts()).enumerate() {
        let short_form = literal(entry);
        let source = match short_form.split_once(':') {
            _ if entry.is_object() => &literal(&entry["source"]),
            Some((source, _)) => source,
            None => "",
        };
        if entry["type"] == "bind" || source.starts_with(['.', '/']) {
            let target = escape_dollars(&mount.target);
            keys["volumes"][index] =
                json!({"type": "bind", "source": absolute(source), "target": target, "read_only": mount.read_only});
        }
    }
    Ok(())
}
