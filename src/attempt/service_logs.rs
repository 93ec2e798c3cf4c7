//! Saves the logs of a worker's services, so that even a long one has both its start and its end.
//!
//! A runtime limits a log by deleting its oldest lines. So labctl copies the start of each log while that still exists.
//! The copies are files, since another labctl process may be the one that saves the logs.

use crate::diagnostic::{ErrorContext, Result};
use crate::files;
use crate::model::Size;
use crate::process::StartAndEnd;
use crate::runtime::{LogRequest, WorkerHandle};
use crate::stack::Secrets;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// The most that is copied of a log's start while its service runs.
const MAX_START_BYTES: usize = 64 << 10;

/// The most that is saved from each end of what the runtime has of a log.
const SAVED_PART_SIZE: Size = Size::mebibytes(32);

/// The line that follows the copy of a log's start, if the runtime has deleted that start.
const GAP_LINE: &str = "[the runtime dropped output here, to keep the log within its limit]";

/// The logs of one worker. Secrets are redacted from everything that this writes.
pub struct ServiceLogs<'a> {
    pub handle: Box<dyn WorkerHandle + 'a>,
    pub secrets: &'a Secrets,
    /// The folder for the copy of each log's start.
    pub starts_folder: PathBuf,
}

/// Whether the copy of a log's start can still get longer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartCopy {
    MayGrow,
    /// It has reached its size, or the runtime has deleted the start.
    Final,
}

impl ServiceLogs<'_> {
    /// Brings the copy of a log's start up to date. A failure leaves the copy as it was.
    pub fn copy_start(&self, service: &str) -> StartCopy {
        let mut buffer = vec![0; MAX_START_BYTES];
        let mut unfilled = buffer.as_mut_slice();
        // A full buffer ends the reading with an error. After any error, what was read is still the log's start.
        let _ = self.read(service, &mut unfilled);
        let length = MAX_START_BYTES - unfilled.len();
        let whole_lines = memchr::memrchr(b'\n', &buffer[..length]).map_or(0, |position| position + 1);
        let start = &buffer[..whole_lines];

        let copied = self.copied_start(service);
        if copied.iter().zip(start).any(|(before, now)| before != now) {
            return StartCopy::Final;
        }
        if start.len() > copied.len() {
            // Only this last folder is created, so that nothing is written where a lab has been moved away from.
            let _ = fs::create_dir(&self.starts_folder);
            let _ = fs::write(self.starts_folder.join(service), start);
        }
        if length == MAX_START_BYTES { StartCopy::Final } else { StartCopy::MayGrow }
    }

    /// Deletes the copies, once the worker's logs can no longer be saved.
    pub fn delete_starts(&self) {
        let _ = files::remove_tree(&self.starts_folder);
    }

    /// Saves each service's log in `folder`, and returns the names of the services whose logs lack their middle.
    /// A log replaces an earlier file only once it is completely written.
    pub fn save_all(&self, folder: &Path) -> Result<Vec<String>> {
        let action = format!("save logs in {}", folder.display());
        files::create_folders(folder).doing(&action)?;
        let mut shortened = Vec::new();
        for service in self.handle.services()? {
            let mut file = NamedTempFile::new_in(folder).doing(&action)?;
            let mut sink = StartAndEnd::new(&mut file, SAVED_PART_SIZE, folder);
            self.read(&service.name, &mut sink)?;
            let dropped = sink.finish().doing(&action)?;

            let start = self.copied_start(&service.name);
            let has_start = begins_with(file.as_file(), &start).doing(&action)?;
            if !has_start {
                file = with_start_restored(file.as_file(), &start, folder).doing(&action)?;
            }
            file.persist(folder.join(format!("{}.log", service.name))).doing(&action)?;
            if dropped.0 > 0 || !has_start {
                shortened.push(service.name);
            }
        }
        Ok(shortened)
    }

    /// Writes all that the runtime has of a log to `sink`.
    fn read(&self, service: &str, sink: impl Write) -> Result<()> {
        self.handle.logs(&LogRequest { service, ..LogRequest::default() }, &mut self.secrets.redacting(sink))
    }

    /// The copy of a log's start. Empty if there is none.
    fn copied_start(&self, service: &str) -> Vec<u8> {
        fs::read(self.starts_folder.join(service)).unwrap_or_default()
    }
}

fn begins_with(mut log: &File, start: &[u8]) -> io::Result<bool> {
    let mut first_bytes = Vec::new();
    log.rewind()?;
    log.take(start.len() as u64).read_to_end(&mut first_bytes)?;
    Ok(first_bytes == start)
}

/// A new file in `folder` that has `start`, a line that marks the gap, and then `log`.
fn with_start_restored(mut log: &File, start: &[u8], folder: &Path) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(start)?;
    writeln!(file, "{GAP_LINE}")?;
    log.rewind()?;
    io::copy(&mut log, &mut file)?;
    Ok(file)
}
