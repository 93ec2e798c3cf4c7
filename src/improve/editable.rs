//! The guidance as the editor sees it: the operator's own text files, under `docs/`, `hints/`, `skills/NAME/` and
//! `instructions/`.

use super::Improvement;
use super::patch::Patch;
use crate::diagnostic::{ErrorContext, Result};
use crate::files::{FileSet, FileSource, plain_text};
use crate::guidance::site::{is_served, without_ending};
use crate::guidance::{INSTRUCTIONS_FILE, SKILL_FILE, SKILLS_FOLDER};
use crate::lab::Selection;
use crate::lab::guidance::checked_skill_text;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::PathBuf;

/// Where an improvement's inputs have the operator's own copies of the files that labctl rewrites for an agent.
const ORIGINALS_FOLDER: &str = "originals";
const INSTRUCTIONS_FOLDER: &str = "instructions/";

/// A larger file is not offered to the editor.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct EditableGuidance {
    /// The exact text of each file that is UTF-8. A patch can change no other.
    pub texts: BTreeMap<String, String>,
    /// The names of all the files, and of the folders that a new one may go in.
    names: BTreeSet<String>,
    folders: Vec<String>,
}

/// Adds the operator's own instructions and `SKILL.md` files to an improvement's inputs.
pub fn add_originals(files: &mut FileSet, sources: &BTreeMap<String, PathBuf>) {
    for (name, path) in sources {
        let (name, path) = match name {
            _ if name.starts_with(SKILLS_FOLDER) => (format!("{name}/{SKILL_FILE}"), path.join(SKILL_FILE)),
            _ if name.starts_with(INSTRUCTIONS_FOLDER) => (name.clone(), path.clone()),
            _ => continue,
        };
        files.insert(format!("{ORIGINALS_FOLDER}/{name}"), FileSource::Disk { path, executable: false });
    }
}

impl EditableGuidance {
    pub fn of(improvement: &Improvement) -> Result<Self> {
        let inputs = &improvement.draft.files;
        let current = improvement.current();
        let mut files = FileSet::default();
        files.insert_all("docs", &inputs.folder(&current.docs_folder()));
        files.insert_all("hints", &current.hints_among(inputs).unwrap_or_default());
        files.insert_all(SKILLS_FOLDER, &inputs.folder(&current.guidance_folder()).folder(SKILLS_FOLDER));
        files.insert_all("", &inputs.folder(ORIGINALS_FOLDER));

        let mut texts = BTreeMap::new();
        for (name, source) in files.iter() {
            let mut bytes = Vec::new();
            let read = source.open().and_then(|reader| reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
            if read.doing(format!("read {name}"))? as u64 <= MAX_FILE_BYTES
                && let Some(text) = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
            {
                texts.insert(name.to_owned(), text);
            }
        }
        let folders = improvement.terms.sources.keys().filter(|name| !name.starts_with(INSTRUCTIONS_FOLDER));
        Ok(Self {
            texts,
            names: files.iter().map(|(name, _)| name.to_owned()).collect(),
            folders: folders.map(|name| format!("{name}/")).collect(),
        })
    }

    /// The files for the editor, each with Unix line ends and no byte order mark.
    pub fn plain_files(&self) -> FileSet {
        let mut files = FileSet::default();
        self.texts.iter().for_each(|(name, text)| files.insert(name, FileSource::text(plain_text(text))));
        files
    }

    /// Whether a patch may add a file of this name.
    pub fn may_add(&self, name: &str) -> bool {
        let is_page = is_served(name) && (without_ending(name) != name || name.ends_with(".txt"));
        let is_below = |outer: &str, inner: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        (is_page || name == "docs/_redirects")
            && name.chars().all(|c| c.is_alphanumeric() || "/._- ".contains(c))
            && self.folders.iter().any(|folder| name.starts_with(folder))
            && !self.names.iter().any(|old| old == name || is_below(old, name) || is_below(name, old))
    }
}

impl Improvement {
    /// The variant `name`, which has the current guidance with `patch` applied. Adds that guidance to `files`.
    pub(super) fn patched_variant(&self, name: &str, patch: &Patch, files: &mut FileSet) -> Result<Selection> {
        let inputs = &self.draft.files;
        let current = self.current();
        let mut docs = inputs.folder(&current.docs_folder());
        let mut hints = current.hints_among(inputs).unwrap_or_default();
        let mut guidance = inputs.folder(&current.guidance_folder());
        let mut originals = inputs.folder(ORIGINALS_FOLDER);
        let mut variant = Selection { variant: name.into(), ..current.clone() };
        for (file, change) in &patch.files {
            let source = FileSource::text(change.new.clone());
            match file.split('/').collect::<Vec<_>>()[..] {
                ["docs", ..] => docs.insert(&file["docs/".len()..], source),
                ["hints", ..] => {
                    hints.insert(&file["hints/".len()..], source);
                    variant.hints = current.hints.as_ref().map(|hints| format!("{hints}-{name}"));
                }
                [SKILLS_FOLDER, skill, SKILL_FILE] => {
                    let (_, text) = checked_skill_text(&plain_text(&change.new), skill, file)?;
                    guidance.insert(file, FileSource::text(text));
                }
                [SKILLS_FOLDER, ..] => guidance.insert(file, source),
                _ => {
                    originals.insert(file, source);
                    let text = |number| originals.text(&format!("{INSTRUCTIONS_FOLDER}{number}.md"));
                    let texts = (1..=current.instructions.len()).map(text).collect::<Result<Vec<_>>>()?;
                    guidance.insert(
                        INSTRUCTIONS_FILE,
                        FileSource::text(Vec::from_iter(texts.into_iter().flatten()).join("\n")),
                    );
                }
            }
        }
        files.insert_all(&variant.docs_folder(), &docs);
        files.insert_all(&variant.guidance_folder(), &guidance);
        variant.hints.iter().for_each(|name| files.insert_all(&format!("hints/{name}"), &hints));
        Ok(variant)
    }

    /// Its inputs with no guidance and no assignment.
    pub(super) fn common_files(&self) -> FileSet {
        let own_folders = ["assignments", "docs", "hints", "guidance", ORIGINALS_FOLDER];
        own_folders.into_iter().fold(self.draft.files.clone(), FileSet::without)
    }
}
