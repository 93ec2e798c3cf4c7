//! Finds the files of the guidance that the operator has named for a variant.

mod mcp;
mod paths;
mod skills;
mod withheld;

pub use skills::checked_skill_text;
pub(super) use skills::skill_folders_by_name;
pub(super) use withheld::WithheldFolders;

use super::Lab;
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::guidance::{INSTRUCTIONS_FILE, MCP_FOLDER, SKILLS_FOLDER, site};
use serde_json::Value;
use std::path::PathBuf;

/// A variant's folder of guidance, from the instructions, skills and MCP servers as the operator has named them.
pub(super) fn own_folder(
    lab: &Lab,
    instructions: &[String],
    skills: &[String],
    mcp: Option<&Value>,
) -> Result<FileSet> {
    let mut files = FileSet::default();
    if !instructions.is_empty() {
        let texts = instructions.iter().map(|given| instructions_text(lab, given)).collect::<Result<Vec<_>>>()?;
        files.insert(INSTRUCTIONS_FILE, FileSource::text(texts.join("\n")));
    }
    files.insert_all(SKILLS_FOLDER, &skills::gather(lab, skills)?);
    if let Some(given) = mcp {
        files.insert_all(MCP_FOLDER, &mcp::gather(lab, given)?);
    }
    Ok(files)
}

/// The lab's `docs/GIVEN`, or else the folder at the path `given`.
pub fn docs_folder(lab: &Lab, given: &str) -> Result<PathBuf> {
    paths::find(lab, "docs", given, &[""]).filter(|path| path.is_dir()).ok_or_else(|| no_docs(lab, given))
}

pub fn docs_files(lab: &Lab, given: &str) -> Result<FileSet> {
    // The assignments hold hidden checks and solutions.
    let files = site::list_folder(&docs_folder(lab, given)?, lab.root().join("assignments"))?;
    if files.is_empty() { Err(no_docs(lab, given).note("it holds no file that would be served")) } else { Ok(files) }
}

fn no_docs(lab: &Lab, given: &str) -> Error {
    let error = Error::bad_input(format!("there is no folder of documentation `{given}`"));
    error.suggesting(given, lab.subfolder_names("docs").iter().filter(|name| *name != given))
}

/// The files in the lab's `hints/NAME`.
pub(super) fn hints_files(lab: &Lab, name: &str) -> Result<FileSet> {
    let known = lab.subfolder_names("hints");
    if !known.contains(name) {
        return Err(Error::bad_input(format!("there is no folder hints/{name} in the lab")).suggesting(name, known));
    }
    lab.files(&format!("hints/{name}"))
}

/// The lab's `instructions/GIVEN.md`, or else the file at the path `given`.
pub(super) fn instructions_path(lab: &Lab, given: &str) -> Result<PathBuf> {
    paths::find(lab, "instructions", given, &[".md", ""]).filter(|path| path.is_file()).ok_or_else(|| {
        Error::bad_input(format!("there is no file of instructions `{given}`"))
            .hint("give the path of a Markdown file, or the NAME of the lab's instructions/NAME.md")
    })
}

fn instructions_text(lab: &Lab, given: &str) -> Result<String> {
    let text = FileSource::Disk { path: instructions_path(lab, given)?, executable: false }.read_text(given)?;
    if text.trim().is_empty() {
        return Err(Error::bad_input(format!("the instructions `{given}` are empty")));
    }
    Ok(text)
}
