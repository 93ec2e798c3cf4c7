//! Reads one mount of a Compose service from any of the forms in which Compose accepts it.

use super::scalar::{is_true, literal};
use serde_json::Value;

/// One entry of a service's `volumes` or `tmpfs`.
#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub kind: MountKind,
    /// The path in the container.
    pub target: String,
    pub read_only: bool,
}

/// What is mounted.
#[derive(Clone, Debug, PartialEq)]
pub enum MountKind {
    /// A volume, by name. `None` is an anonymous volume, which belongs to this service alone.
    Volume(Option<String>),
    /// A path on the host.
    Host(String),
    /// The worker's own copy of this file or folder below `templates/`. Its source is written `./PATH`.
    Copy(String),
    /// A folder in memory, with its options, such as `noexec` or `size=1m`.
    Tmpfs(Vec<String>),
}

impl MountKind {
    fn of_path(source: &str) -> Self {
        match source.strip_prefix("./").map(|path| path.trim_end_matches('/')) {
            Some(path) if !path.is_empty() => Self::Copy(path.into()),
            _ => Self::Host(source.into()),
        }
    }
}

impl Mount {
    /// Reads an entry of `volumes`.
    pub(super) fn from_volumes_entry(entry: &Value) -> Self {
        if entry.is_object() { Self::from_long_syntax(entry) } else { Self::from_short_syntax(&literal(entry)) }
    }

    /// Reads an entry of `tmpfs`, which is `TARGET[:OPTIONS]`.
    pub(super) fn from_tmpfs_entry(entry: &Value) -> Self {
        let entry = literal(entry);
        let (target, options) = entry.split_once(':').unwrap_or((&entry, ""));
        let options = options.split(',').filter(|option| !option.is_empty()).map(str::to_owned).collect();
        Self { kind: MountKind::Tmpfs(options), target: target.into(), read_only: false }
    }

    /// Reads `TARGET` or `SOURCE:TARGET[:OPTIONS]`.
    fn from_short_syntax(entry: &str) -> Self {
        let parts: Vec<&str> = entry.split(':').collect();
        let kind = match parts[..] {
            [source, _, ..] if source.starts_with(['/', '.', '~', '$']) => MountKind::of_path(source),
            [source, _, ..] => MountKind::Volume(Some(source.into())),
            _ => MountKind::Volume(None),
        };
        let read_only = parts.get(2).is_some_and(|options| options.split(',').any(|option| option == "ro"));
        Self { kind, target: parts.get(1).copied().unwrap_or(entry).into(), read_only }
    }

    /// Reads a mapping with keys such as `type`, `source` and `target`.
    fn from_long_syntax(entry: &Value) -> Self {
        let source = entry.get("source").map(literal);
        let kind = match entry["type"].as_str() {
            Some("volume") => MountKind::Volume(source),
            Some("tmpfs") => match entry["tmpfs"].get("size") {
                Some(size) => MountKind::Tmpfs(vec![format!("size={}", literal(size))]),
                None => MountKind::Tmpfs(Vec::new()),
            },
            _ => MountKind::of_path(&source.unwrap_or_default()),
        };
        Self { kind, target: literal(&entry["target"]), read_only: is_true(&entry["read_only"]) }
    }
}
