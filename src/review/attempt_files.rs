//! Reads what a review may quote from an attempt's folder: its transcript, its logs and its work.

use crate::agent::{Step, Transcript};
use crate::diagnostic::{ErrorContext, Result};
use crate::ledger::{AttemptResult, Ledger};
use crate::model::{AttemptId, TranscriptFormat};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

pub struct AttemptFiles {
    pub attempt: AttemptId,
    /// A canonical path.
    pub folder: PathBuf,
    format: TranscriptFormat,
}

impl AttemptFiles {
    /// `None` if the attempt's folder has been deleted.
    pub fn of(ledger: &Ledger, result: &AttemptResult) -> Option<Self> {
        Some(Self {
            attempt: result.attempt.clone(),
            folder: ledger.attempt_folder(&result.attempt).canonicalize().ok()?,
            format: result.report.as_ref().map(|report| report.format).unwrap_or_default(),
        })
    }

    pub fn for_each_step(&self, mut visit: impl FnMut(&Step)) -> Result<()> {
        let action = format!("read the transcript of {}", self.attempt);
        for step in Transcript::open(&self.folder, self.format).doing(&action)?.into_iter().flatten() {
            visit(&step.doing(&action)?);
        }
        Ok(())
    }

    /// The path of the regular file `name`. `None` if there is none, or the way to it has a link or a `..`.
    pub fn path_of(&self, name: &str) -> Option<PathBuf> {
        let path = self.folder.join(name);
        (path.starts_with(&self.folder) && path.canonicalize().ok()? == path && path.is_file()).then_some(path)
    }

    /// The lines of the file `name` with their numbers. There are none if it cannot be read.
    pub fn lines(&self, name: &str) -> impl Iterator<Item = (u32, String)> + use<> {
        let file = self.path_of(name).and_then(|path| File::open(path).ok());
        let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n')).map_while(std::io::Result::ok);
        (1..).zip(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
    }

    /// The logs of the worker's services, such as `logs/harper.log`.
    pub fn service_logs(&self) -> Vec<String> {
        self.names_in("logs")
    }

    /// What `load` and the checks printed, in the first grading and in each regrade.
    pub fn check_logs(&self) -> Vec<String> {
        let folders = self.names_in(".").into_iter().filter_map(|name| Some(name.strip_prefix("./")?.to_owned()));
        let names = folders.filter(|name| name.starts_with("grading")).flat_map(|folder| self.names_in(&folder));
        names.filter(|name| self.path_of(name).is_some()).collect()
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = self.folder.join(folder).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| format!("{folder}/{}", entry.file_name().display())).collect();
        names.sort();
        names
    }
}
