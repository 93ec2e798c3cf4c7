//! Makes the files that `labctl init` adds to a lab, mostly from the examples that are built into labctl.

use super::SchemaKind;
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::lab::{Lab, shipped};
use strum::VariantArray;

/// The files of a new lab: the built-in templates and stacks, one assignment, and sample plans.
pub fn starter_lab() -> Result<FileSet> {
    let built_in = shipped::files();
    let mut files = FileSet::default();
    for folder in ["templates", "stacks", "assignments/crud"] {
        files.insert_all(folder, &built_in.folder(folder));
    }
    files.insert_all("plans", &built_in.folder("init/plans"));
    files
        .insert(".gitignore", FileSource::text("# The ledger, saved work and workers' passwords.\n/.labctl/\n".into()));
    with_schemas(files)
}

/// The files of the example for `labctl improve`.
pub fn example_lab() -> Result<FileSet> {
    with_schemas(shipped::files().folder("init/example"))
}

/// The files of a new assignment called `name`. Fails if the lab already has one of that name.
pub fn starter_assignment(lab: &Lab, name: &str) -> Result<FileSet> {
    check_name(name)?;
    if lab.assignment_names().iter().any(|taken| taken == name) {
        return Err(Error::bad_input(format!("there is already an assignment `{name}`")));
    }
    let mut files = FileSet::default();
    files.insert_all(&format!("assignments/{name}"), &shipped::files().folder("init/skeleton"));
    with_schemas(files)
}

/// Checks the name of a new assignment or stack, which becomes part of a path.
pub(super) fn check_name(name: &str) -> Result<()> {
    if name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
        return Ok(());
    }
    Err(Error::bad_input(format!("`{name}` cannot be a name")).hint("use letters, digits, - and _"))
}

/// Adds the JSON Schemas to `files`, and starts each stack, plan and assignment file with the comment by which an
/// editor finds its schema.
pub(super) fn with_schemas(files: FileSet) -> Result<FileSet> {
    let mut extended = files.clone();
    for (name, _) in files.iter() {
        let kind = match name.split('/').collect::<Vec<_>>()[..] {
            ["stacks", _] => SchemaKind::Stack,
            ["plans", _] => SchemaKind::Plan,
            ["assignments", _, "assignment.yaml"] => SchemaKind::Assignment,
            _ => continue,
        };
        let path_to_root = "../".repeat(name.matches('/').count());
        let comment = format!("# yaml-language-server: $schema={path_to_root}{}", kind.file_name());
        let text = files.text(name)?.unwrap_or_default();
        extended.insert(name, FileSource::text(format!("{comment}\n{text}")));
    }
    for kind in SchemaKind::VARIANTS {
        extended.insert(kind.file_name(), FileSource::text(format!("{:#}\n", kind.schema())));
    }
    Ok(extended)
}

/// What `write_missing` did, as the names of files in the lab.
pub struct WrittenFiles {
    pub written: Vec<String>,
    /// Those that were there already, and were left alone.
    pub kept: Vec<String>,
}

/// Writes those of `files` that the lab does not have yet.
pub fn write_missing(lab: &Lab, files: &FileSet) -> Result<WrittenFiles> {
    let exists = |name: &str| lab.root().join(name).symlink_metadata().is_ok();
    let mut missing = FileSet::default();
    let mut kept = Vec::new();
    for (name, source) in files.iter() {
        // A lab may spell `.yaml` as `.yml`.
        if exists(name) || exists(&name.replace(".yaml", ".yml")) {
            kept.push(name.to_owned());
        } else {
            missing.insert(name, source.clone());
        }
    }
    missing.write_with_marks(lab.root())?;
    let written = missing.iter().map(|(name, _)| name.to_owned()).collect();
    Ok(WrittenFiles { written, kept })
}
