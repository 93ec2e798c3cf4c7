//! Finds the files of the guidance that the operator has named for a variant.

mod mcp;
mod paths;
mod skills;

use super::{Lab, Selection};
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::guidance::{INSTRUCTIONS_FILE, MCP_FOLDER, SKILLS_FOLDER, site};
use std::path::PathBuf;

/// The variant's guidance as it is on disk at this moment, laid out as among a batch's inputs.
pub(super) fn gather(lab: &Lab, selection: &Selection) -> Result<FileSet> {
    let mut files = FileSet::default();
    if let Some(given) = &selection.docs {
        files.insert_all(&selection.docs_folder(), &docs_files(lab, given)?);
    }
    if let Some(name) = &selection.hints {
        files.insert_all(&format!("hints/{name}"), &hints_files(lab, name)?);
    }
    let folder = selection.guidance_folder();
    if !selection.instructions.is_empty() {
        let texts = selection.instructions.iter().map(|given| instructions_text(lab, given));
        let text = texts.collect::<Result<Vec<_>>>()?.join("\n");
        files.insert(format!("{folder}/{INSTRUCTIONS_FILE}"), FileSource::text(text));
    }
    files.insert_all(&format!("{folder}/{SKILLS_FOLDER}"), &skills::gather(lab, &selection.skills)?);
    if let Some(given) = &selection.mcp {
        files.insert_all(&format!("{folder}/{MCP_FOLDER}"), &mcp::gather(lab, given)?);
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
fn hints_files(lab: &Lab, name: &str) -> Result<FileSet> {
    let known = lab.subfolder_names("hints");
    if !known.contains(name) {
        return Err(Error::bad_input(format!("there is no folder hints/{name} in the lab")).suggesting(name, known));
    }
    lab.files(&format!("hints/{name}"))
}

/// The lab's `instructions/GIVEN.md`, or else the file at the path `given`.
fn instructions_text(lab: &Lab, given: &str) -> Result<String> {
    let path = paths::find(lab, "instructions", given, &[".md", ""]).filter(|path| path.is_file());
    let path = path.ok_or_else(|| {
        Error::bad_input(format!("there is no file of instructions `{given}`"))
            .hint("give the path of a Markdown file, or the NAME of the lab's instructions/NAME.md")
    })?;
    let text = FileSource::Disk { path, executable: false }.read_text(given)?;
    if text.trim().is_empty() {
        return Err(Error::bad_input(format!("the instructions `{given}` are empty")));
    }
    Ok(text)
}
