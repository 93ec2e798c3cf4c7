//! Finds the skills that a variant names. A skill is a folder with a `SKILL.md`, which an agent loads when it needs it.

use super::paths;
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::guidance::{SKILL_FILE, front_matter};
use crate::lab::Lab;
use std::path::{Path, PathBuf};

/// How far below a folder its skills' files are looked for, as in `.claude/skills/NAME/SKILL.md`.
const MAX_DEPTH: usize = 4;

/// The files of each skill, in a folder that has its name. Each of `given` is a skill, or a folder of skills.
pub fn gather(lab: &Lab, given: &[String]) -> Result<FileSet> {
    let mut all = FileSet::default();
    for entry in given {
        for folder in skill_folders(lab, entry)? {
            let (name, files) = read_skill(lab, &folder)?;
            if !all.folder(&name).is_empty() {
                return Err(Error::bad_input(format!("two skills are called `{name}`")));
            }
            all.insert_all(&name, &files);
        }
    }
    Ok(all)
}

/// The folder of each of those skills, by its name.
pub fn skill_folders_by_name(lab: &Lab, given: &[String]) -> Result<Vec<(String, PathBuf)>> {
    let mut named = Vec::new();
    for entry in given {
        for folder in skill_folders(lab, entry)? {
            named.push((read_skill(lab, &folder)?.0, folder));
        }
    }
    Ok(named)
}

fn skill_folders(lab: &Lab, given: &str) -> Result<Vec<PathBuf>> {
    let Some(path) = paths::find(lab, "skills", given, &[""]) else {
        return Err(
            Error::bad_input(format!("there is no skill `{given}`")).suggesting(given, lab.subfolder_names("skills"))
        );
    };
    let walk = walkdir::WalkDir::new(&path).max_depth(MAX_DEPTH).follow_links(true).into_iter();
    let entries = walk.filter_entry(|entry| {
        entry.depth() == 0 || ![".git", "node_modules"].iter().any(|name| entry.file_name() == *name)
    });
    let skill_files = entries.flatten().filter(|entry| entry.file_name() == SKILL_FILE);
    let mut folders: Vec<PathBuf> = skill_files.filter_map(|entry| entry.path().parent().map(Path::to_owned)).collect();
    folders.sort();
    // One inside another is part of that one.
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    if folders.is_empty() {
        return Err(Error::bad_input(format!("`{given}` is no skill and holds none, since it has no {SKILL_FILE}")));
    }
    Ok(folders)
}

/// A skill's name and files. Agents pass over a skill that they cannot read without a word, so its `SKILL.md` is
/// checked, and is made UTF-8 with a `name`.
fn read_skill(lab: &Lab, folder: &Path) -> Result<(String, FileSet)> {
    let path = folder.join(SKILL_FILE);
    let shown = path.strip_prefix(lab.root()).unwrap_or(&path).display().to_string();
    if lab.root().starts_with(folder) {
        return Err(Error::bad_input(format!(
            "{shown} needs a folder of its own, or the agent would get the whole lab"
        )));
    }
    let text = FileSource::Disk { path, executable: false }.read_text(&shown)?;
    let (name, text) = checked_skill_text(&text, &folder.file_name().unwrap_or_default().to_string_lossy(), &shown)?;
    let mut files = FileSet::from_folder(folder)?;
    files.insert(SKILL_FILE, FileSource::text(text));
    Ok((name, files))
}

/// A skill's name, and the text of its `SKILL.md` as agents get it. Errors call that file `shown`.
pub fn checked_skill_text(text: &str, default_name: &str, shown: &str) -> Result<(String, String)> {
    let mut text = text.trim_start().to_owned();
    if front_matter::value(&text, "description").is_none() {
        return Err(Error::bad_input(format!("{shown} has no `description`, so no agent would load it"))
            .hint("begin it with the lines `---`, `name: NAME`, `description: WHEN TO USE IT` and `---`"));
    }
    if front_matter::value(&text, "name").is_none() {
        text = text.replacen('\n', &format!("\nname: {default_name}\n"), 1);
    }
    let name = front_matter::value(&text, "name").unwrap_or_default().to_owned();
    if !(1..=64).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err(Error::bad_input(format!("`{name}` cannot be the name of the skill in {shown}"))
            .hint("give it a `name` of up to 64 letters, digits and hyphens"));
    }
    Ok((name, text))
}
