//! Reads inside one attempt's folder, never following a link.

use crate::diagnostic::{Context, Error, Result};
use serde::Serialize;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

const MOST_LISTED: usize = 1000;

pub struct Folder(pub PathBuf);

#[derive(Serialize)]
pub struct Listed {
    pub path: String,
    pub bytes: u64,
    /// Where it points, if it is a link.
    pub link: Option<String>,
}

#[derive(Serialize)]
pub struct Listing {
    pub work: Vec<Listed>,
    pub others: Vec<Listed>,
    pub is_cut: bool,
}

/// The end of a file.
#[derive(Serialize)]
pub struct Excerpt {
    pub bytes: u64,
    pub skipped_bytes: u64,
    /// `None` for what is not text.
    pub text: Option<String>,
}

impl Folder {
    pub fn open(&self, name: &str) -> Result<File> {
        let (mut path, missing) = (self.0.clone(), || Error::bad_input(format!("the attempt has no file `{name}`")));
        for part in Path::new(name).components() {
            let Component::Normal(part) = part else { return Err(missing()) };
            path.push(real_name(&path, part));
            if !path.symlink_metadata().is_ok_and(|found| found.is_dir() || found.is_file()) {
                return Err(missing());
            }
        }
        File::open(&path).ok().filter(|_| path.is_file()).ok_or_else(missing)
    }

    pub fn excerpt(&self, name: &str, most: u64) -> Result<Excerpt> {
        let (mut file, mut content) = (self.open(name)?, Vec::new());
        let mut read = || {
            let bytes = file.metadata()?.len();
            file.seek(SeekFrom::Start(bytes.saturating_sub(most)))?;
            (&file).take(most).read_to_end(&mut content).map(|_| bytes)
        };
        let bytes = read().doing(format!("read {name}"))?;
        // It begins with a whole line.
        let start = memchr::memchr(b'\n', &content).filter(|_| bytes > most).map_or(0, |end| end + 1);
        let is_text = name.ends_with(".log") || !content.contains(&0);
        let text = is_text.then(|| String::from_utf8_lossy(&content[start..]).into_owned());
        Ok(Excerpt { bytes, skipped_bytes: bytes.saturating_sub(most) + start as u64, text })
    }

    pub fn list(&self) -> Listing {
        let (mut work, mut others) = (self.below("work"), self.below(""));
        let is_cut = work.len() > MOST_LISTED;
        [&mut work, &mut others].into_iter().for_each(|files| files.truncate(MOST_LISTED));
        Listing { work, others, is_cut }
    }

    /// Shallow files come first, so that a deep tree of packages cannot crowd out the agent's own.
    fn below(&self, top: &str) -> Vec<Listed> {
        let (mut found, mut folders) = (Vec::new(), std::collections::VecDeque::from([PathBuf::from(top)]));
        while let Some(folder) = folders.pop_front().filter(|_| found.len() <= MOST_LISTED) {
            for entry in std::fs::read_dir(self.0.join(&folder)).into_iter().flatten().flatten().take(MOST_LISTED + 1) {
                let (path, Ok(metadata)) = (folder.join(entry.file_name()), entry.metadata()) else { continue };
                let name = path.to_string_lossy().into_owned();
                if !metadata.is_dir() {
                    let link = entry.path().read_link().ok().map(|target| target.to_string_lossy().into_owned());
                    found.push(Listed { path: name, bytes: metadata.len(), link });
                } else if name != "work" && !name.starts_with("saving-") {
                    folders.push_back(path);
                }
            }
        }
        found.truncate(MOST_LISTED + 1);
        found.sort_by(|a, b| a.path.cmp(&b.path));
        found
    }
}

/// A name that is not UTF-8 is listed, and so asked for, with replacement characters.
fn real_name(folder: &Path, listed: &OsStr) -> OsString {
    let is_lossy = listed.to_string_lossy().contains(char::REPLACEMENT_CHARACTER);
    let entries = is_lossy.then(|| folder.read_dir().ok()).flatten().into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name())
        .find(|name| *listed == *name.to_string_lossy())
        .unwrap_or_else(|| listed.into())
}
