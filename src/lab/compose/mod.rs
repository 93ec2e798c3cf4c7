//! Turns Compose files that were written for one machine into a project that many workers can run at once.
//!
//! `init --from` and Harbor tasks both use this. A [`ComposeSource`] has Compose merge and resolve the files, and an
//! [`Adapter`] then changes what a worker cannot have, and lists each change. The project is a JSON value in the form
//! that `docker compose config` prints, in whose strings a dollar sign is `$$`.

mod adapter;
mod carry_over;
mod host_files;
mod mounts;
mod names;
mod source;
mod without_compose;

pub use adapter::Adapter;
pub use host_files::Origin;
pub use names::add_alias;
pub use source::ComposeSource;

use serde_json::Value;
use std::collections::BTreeMap;

/// Values for Compose's variables, by name.
pub type Variables = BTreeMap<String, String>;

/// Removes `key` from a mapping, keeping the order of the other keys, and returns its value.
pub fn remove_key(mapping: &mut Value, key: &str) -> Option<Value> {
    mapping.as_object_mut()?.shift_remove(key)
}

/// The mapping of each of a project's services, with its name.
pub fn services_mut(document: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    document["services"].as_object_mut().into_iter().flatten()
}

/// Calls `change` on every string in `value`, at any depth.
pub fn for_each_string(value: &mut Value, change: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_string(item, change)),
        Value::Object(entries) => entries.values_mut().for_each(|item| for_each_string(item, change)),
        _ => {}
    }
}

/// Adds `item` to the list `keys[key]`, which is made if it is missing.
pub fn push_to(keys: &mut Value, key: &str, item: Value) {
    match &mut keys[key] {
        Value::Array(items) => items.push(item),
        missing => *missing = Value::Array(vec![item]),
    }
}
