//! Reads a YAML file of settings, such as a stack or an assignment, from a lab's files.

use crate::diagnostic::Result;
use crate::files::FileSet;
use crate::yaml;
use serde::de::DeserializeOwned;

/// Reads the file `name`. A missing one is read as an empty one.
pub fn read_settings<T: DeserializeOwned>(files: &FileSet, name: &str) -> Result<T> {
    let text = files.text(name)?.unwrap_or_default();
    if files.is_frozen(name) { yaml::read_accepted_file(name, &text) } else { yaml::read_file(name, &text) }
}
