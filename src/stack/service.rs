//! A typed view of one service in a Compose file.
//!
//! Compose accepts many keys in several forms, such as a list or a mapping. These methods read any of them.

use super::Mount;
use super::scalar::{self, is_true, literal};
use crate::model::{Limits, Size};
use serde_json::Value;
use std::collections::BTreeMap;

/// One entry of a Compose file's `services`.
#[derive(Clone, Copy)]
pub struct ComposeService<'a> {
    pub name: &'a str,
    /// The service's mapping: `image`, `volumes` and so on.
    pub keys: &'a Value,
}

impl<'a> ComposeService<'a> {
    /// Whether `key` is present and not null.
    pub fn has(&self, key: &str) -> bool {
        !self.keys[key].is_null()
    }

    /// The value of `key` as the text that the service will see.
    pub fn text(&self, key: &str) -> Option<String> {
        self.has(key).then(|| literal(&self.keys[key]))
    }

    /// Whether `key` is set to one of Compose's spellings of true.
    pub fn is_enabled(&self, key: &str) -> bool {
        is_true(&self.keys[key])
    }

    /// Each of the service's keys with its value.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.keys.as_object().into_iter().flatten()
    }

    /// The values of a key that takes one value or a list of them.
    pub fn list(&self, key: &str) -> Vec<&'a Value> {
        match &self.keys[key] {
            Value::Null => Vec::new(),
            Value::Array(items) => items.iter().collect(),
            value => vec![value],
        }
    }

    /// The names in a key that takes a list or a mapping, such as `networks`.
    pub fn names(&self, key: &str) -> Vec<String> {
        match &self.keys[key] {
            Value::Object(map) => map.keys().cloned().collect(),
            _ => self.list(key).into_iter().map(literal).collect(),
        }
    }

    /// Reads a mapping, or a list of `NAME=value` items. A name that is given without a value maps to `None`.
    pub fn pairs(entries: &Value) -> BTreeMap<String, Option<String>> {
        match entries {
            Value::Object(map) => {
                map.iter().map(|(name, value)| (name.clone(), (!value.is_null()).then(|| literal(value)))).collect()
            }
            Value::Array(items) => {
                let split = |item: String| match item.split_once('=') {
                    Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
                    None => (item, None),
                };
                items.iter().map(literal).map(split).collect()
            }
            _ => BTreeMap::new(),
        }
    }

    /// The variables in `environment` that are given a value.
    pub fn environment(&self) -> BTreeMap<String, String> {
        Self::pairs(&self.keys["environment"]).into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// The entries of `extra_hosts`, each as `(host name, address)`.
    pub fn extra_hosts(&self) -> Vec<(String, String)> {
        let split = |text: String| text.split_once(['=', ':']).map(|(name, address)| (name.into(), address.into()));
        match &self.keys["extra_hosts"] {
            Value::Object(map) => map.iter().map(|(name, address)| (name.clone(), literal(address))).collect(),
            _ => self.list("extra_hosts").into_iter().map(literal).filter_map(split).collect(),
        }
    }

    /// The names besides its own by which other services reach it: its `hostname` and its aliases.
    pub fn other_names(&self) -> Vec<String> {
        let networks = self.keys["networks"].as_object().into_iter().flat_map(|networks| networks.values());
        let aliases = networks.filter_map(|network| network["aliases"].as_array()).flatten().map(literal);
        self.text("hostname").into_iter().chain(aliases).collect()
    }

    /// The folder below `templates/` that the image is built from. `None` if the service has no `build`.
    pub fn build_context(&self) -> Option<String> {
        let context = match &self.keys["build"] {
            Value::Null => return None,
            Value::Object(keys) => keys.get("context").map_or_else(String::new, literal),
            context => literal(context),
        };
        Some(context.trim_start_matches("./").trim_end_matches('/').to_owned())
    }

    /// The files below `templates/` that `security_opt` names as seccomp profiles.
    pub fn seccomp_profiles(&self) -> Vec<String> {
        self.list("security_opt").into_iter().filter_map(|option| seccomp_profile_file(&literal(option))).collect()
    }

    /// The service's resource limits. A CPU, memory or process limit of zero counts as no limit.
    pub fn limits(&self) -> Limits {
        // Such a limit is either a key of the service or a key of `deploy.resources.limits`.
        let limit = |key: &str, deploy_key: &str| {
            if self.has(key) { &self.keys[key] } else { &self.keys["deploy"]["resources"]["limits"][deploy_key] }
        };
        let open_files = &self.keys["ulimits"]["nofile"];
        Limits {
            cpus: scalar::parse(limit("cpus", "cpus")).filter(|cpus| *cpus > 0.0),
            memory: scalar::parse::<Size>(limit("mem_limit", "memory")).map(|size| size.0).filter(|bytes| *bytes > 0),
            pids: scalar::parse(limit("pids_limit", "pids")).filter(|pids| *pids > 0),
            open_files: scalar::parse(open_files.get("hard").unwrap_or(open_files)),
            memory_is_per_process: false,
        }
    }

    /// The mounts in `volumes`, in their order, followed by those in `tmpfs`.
    pub fn mounts(&self) -> Vec<Mount> {
        let volumes = self.list("volumes").into_iter().map(Mount::from_volumes_entry);
        let tmpfs = self.list("tmpfs").into_iter().map(Mount::from_tmpfs_entry);
        volumes.chain(tmpfs).collect()
    }
}

/// The relative path in a security option such as `seccomp=./strict.json`. `None` for any other option.
fn seccomp_profile_file(option: &str) -> Option<String> {
    let profile = option.strip_prefix("seccomp")?.strip_prefix(['=', ':'])?.trim_start_matches("./");
    let is_relative_path = !["unconfined", "builtin"].contains(&profile) && !profile.starts_with('/');
    is_relative_path.then(|| profile.to_owned())
}
