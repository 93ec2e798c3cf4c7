//! Gives the dashboard safe access to the files in one attempt's folder.
//!
//! The folder holds the attempt's prompt and logs, and the agent's saved work under `work/`. The agent wrote the work
//! and a browser chooses what to ask for, so no path may lead out of the folder and no symbolic link is followed.

use crate::diagnostic::{Error, ErrorContext, Result};
use crate::ledger::{AttemptResult, Ledger};
use crate::model::AttemptId;
use serde::Serialize;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

/// The most files in each part of a [`FileListing`].
const MAX_LISTED_FILES: usize = 1000;
/// How many lines are shown on each side of one that is cited, and how much of each.
const CONTEXT_LINES: u32 = 100;
const MAX_LINE_CHARS: usize = 4000;
const WORK_FOLDER: &str = "work";
/// How the name begins of a folder into which work is still being saved.
const PARTIAL_WORK_PREFIX: &str = "saving-";

/// The folder of an attempt that the ledger knows.
pub struct AttemptFolder(PathBuf);

/// The files in an attempt's folder, sorted by path.
#[derive(Serialize)]
pub struct FileListing {
    /// The agent's saved work.
    pub work: Vec<ListedFile>,
    /// The prompt and the logs.
    pub others: Vec<ListedFile>,
    /// Whether the work has more files than are listed.
    pub is_cut: bool,
}

#[derive(Serialize)]
pub struct ListedFile {
    /// Relative to the attempt's folder.
    pub path: String,
    pub bytes: u64,
    /// Where it points, if it is a symbolic link.
    pub link: Option<String>,
}

/// The end of a file, or all of a short one.
#[derive(Serialize)]
pub struct FileTail {
    /// The size of the whole file.
    pub bytes: u64,
    /// How much of the file comes before `text`.
    pub skipped_bytes: u64,
    /// `None` if the file is not text.
    pub text: Option<String>,
}

impl AttemptFolder {
    /// Fails unless the ledger knows `attempt`, so that an id made up in a request never becomes part of a path.
    pub fn find(ledger: &Ledger, attempt: &AttemptId) -> Result<Self> {
        if ledger.phases(attempt)?.is_empty() {
            return Err(Error::not_found(format!("there is no attempt `{attempt}`")));
        }
        Ok(Self(ledger.attempt_folder(attempt)))
    }

    pub fn of_outcome(ledger: &Ledger, outcome: &AttemptResult) -> Self {
        Self(ledger.attempt_folder(&outcome.attempt))
    }

    /// Opens the regular file at the relative path `name`. A path through `..` or a link counts as missing.
    pub fn open(&self, name: &str) -> Result<File> {
        let missing = || Error::not_found(format!("the attempt has no file `{name}`"));
        let mut path = self.0.clone();
        for component in Path::new(name).components() {
            let Component::Normal(part) = component else { return Err(missing()) };
            path.push(name_on_disk(&path, part));
            if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir() || metadata.is_file()) {
                return Err(missing());
            }
        }
        if !path.is_file() {
            return Err(missing());
        }
        File::open(&path).map_err(|_| missing())
    }

    /// Reads up to `max_bytes` from the end of the file `name`.
    pub fn read_tail(&self, name: &str, max_bytes: u64) -> Result<FileTail> {
        let action = format!("read {name}");
        let mut file = self.open(name)?;
        let bytes = file.metadata().doing(&action)?.len();
        let offset = bytes.saturating_sub(max_bytes);
        file.seek(SeekFrom::Start(offset)).doing(&action)?;
        let mut content = Vec::new();
        file.take(max_bytes).read_to_end(&mut content).doing(&action)?;

        // If the file's start was skipped, the first line may be only part of one, so it is skipped too.
        let start = if offset > 0 { memchr::memchr(b'\n', &content).map_or(0, |newline| newline + 1) } else { 0 };
        let is_text = name.ends_with(".log") || !content.contains(&0);
        let text = is_text.then(|| String::from_utf8_lossy(&content[start..]).into_owned());
        Ok(FileTail { bytes, skipped_bytes: offset + start as u64, text })
    }

    /// The lines of the file `name` that are near `line`, with their numbers.
    pub fn lines_around(&self, name: &str, line: u32) -> Result<Vec<(u32, String)>> {
        let numbered = (1..=line.saturating_add(CONTEXT_LINES)).zip(BufReader::new(self.open(name)?).split(b'\n'));
        let mut lines = Vec::new();
        for (number, bytes) in numbered.filter(|(number, _)| number.abs_diff(line) <= CONTEXT_LINES) {
            let bytes = bytes.doing(format!("read {name}"))?;
            lines.push((number, String::from_utf8_lossy(&bytes).chars().take(MAX_LINE_CHARS).collect()));
        }
        Ok(lines)
    }

    pub fn list(&self) -> FileListing {
        let mut work = self.files_under(WORK_FOLDER);
        let mut others = self.files_under("");
        let is_cut = work.len() > MAX_LISTED_FILES;
        work.truncate(MAX_LISTED_FILES);
        others.truncate(MAX_LISTED_FILES);
        FileListing { work, others, is_cut }
    }

    /// Lists the files under `top`, without entering the folders of saved work on the way. What cannot be read is left
    /// out. It stops at one more than [`MAX_LISTED_FILES`], so that the caller can tell that there are too many.
    ///
    /// The search is breadth-first, so that a deep tree of packages cannot crowd out the agent's own files.
    fn files_under(&self, top: &str) -> Vec<ListedFile> {
        let limit = MAX_LISTED_FILES + 1;
        let mut files = Vec::new();
        let mut folders = VecDeque::from([PathBuf::from(top)]);
        while files.len() < limit
            && let Some(folder) = folders.pop_front()
        {
            let Ok(entries) = std::fs::read_dir(self.0.join(&folder)) else { continue };
            for entry in entries.flatten().take(limit) {
                let Ok(metadata) = entry.metadata() else { continue };
                let path = folder.join(entry.file_name());
                let path_text = path.to_string_lossy().into_owned();
                if !metadata.is_dir() {
                    let link = entry.path().read_link().ok().map(|target| target.to_string_lossy().into_owned());
                    files.push(ListedFile { path: path_text, bytes: metadata.len(), link });
                } else if path_text != WORK_FOLDER && !path_text.starts_with(PARTIAL_WORK_PREFIX) {
                    folders.push_back(path);
                }
            }
        }
        files.truncate(limit);
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files
    }
}

/// The real name of the entry in `folder` that a listing shows as `listed`.
///
/// The two differ if the name is not UTF-8. Such a name is listed, and so asked for, with replacement characters.
fn name_on_disk(folder: &Path, listed: &OsStr) -> OsString {
    if listed.to_string_lossy().contains(char::REPLACEMENT_CHARACTER)
        && let Ok(entries) = folder.read_dir()
    {
        for entry in entries.flatten() {
            let name = entry.file_name();
            if *listed == *name.to_string_lossy() {
                return name;
            }
        }
    }
    listed.into()
}
