//! The file in an attempt's folder that has all that its agent printed, and the marks that say when it was printed.

use super::journal::Journal;
use crate::agent::{OUTPUT_FILE, OutputMark, TIMES_FILE};
use crate::diagnostic::{ErrorContext, Result, last_lines};
use crate::model::Time;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// The least time between two marks, and so the precision of the times in a transcript.
const MARK_INTERVAL_SECONDS: f64 = 0.25;

/// Appends to the log. What cannot be written is kept in memory, so that a full disk does not end the agent's turn.
pub struct AgentLog {
    file: File,
    unwritten: Vec<u8>,
    folder: PathBuf,
    /// The log's length, with what is still in memory.
    length: u64,
    last_mark: Time,
}

impl AgentLog {
    pub fn open(journal: &Journal) -> Result<Self> {
        let folder = journal.folder();
        let path = folder.join(OUTPUT_FILE);
        let open = || File::options().create(true).append(true).open(&path).doing_in_lab("create the agent's log");
        let file = journal.context.when_there_is_room(open)?;
        let length = length_of_log(&folder);
        let mut log = Self { file, unwritten: Vec::new(), folder, length, last_mark: Time::default() };
        log.mark_if_due();
        Ok(log)
    }

    /// Writes whatever is still in memory, waiting for room if the disk is full.
    pub fn finish(mut self, journal: &Journal) -> Result<()> {
        journal.context.when_there_is_room(|| self.catch_up().doing_in_lab("write the agent's log"))
    }

    fn catch_up(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let count = self.file.write(&self.unwritten)?;
            self.unwritten.drain(..count);
        }
        Ok(())
    }

    fn mark_if_due(&mut self) {
        let now = Time::now();
        if now.seconds_after(self.last_mark).abs() >= MARK_INTERVAL_SECONDS {
            self.last_mark = now;
            add_mark(&self.folder, &OutputMark { offset: self.length, at: now, prompt: None });
        }
    }
}

impl Write for AgentLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.mark_if_due();
        self.length += bytes.len() as u64;
        self.unwritten.extend(bytes);
        // `finish` reports a failure that lasts.
        let _ = self.catch_up();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Marks the end of the log as the start of a further round, in which the agent is told `prompt`.
pub fn mark_round(folder: &Path, prompt: &str) {
    add_mark(folder, &OutputMark { offset: length_of_log(folder), at: Time::now(), prompt: Some(prompt.into()) });
}

/// A mark that cannot be written is left out, which only makes a time in the transcript less exact.
fn add_mark(folder: &Path, mark: &OutputMark) {
    if let Ok(mut file) = File::options().create(true).append(true).open(folder.join(TIMES_FILE)) {
        let _ = file.write_all(format!("{}\n", serde_json::json!(mark)).as_bytes());
    }
}

fn length_of_log(folder: &Path) -> u64 {
    folder.join(OUTPUT_FILE).metadata().map_or(0, |metadata| metadata.len())
}

/// The last few lines of the log.
pub fn last_output(journal: &Journal) -> io::Result<String> {
    const MAX_BYTES: u64 = 8 << 10;
    let mut log = File::open(journal.folder().join(OUTPUT_FILE))?;
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(MAX_BYTES)))?;
    let mut end = Vec::new();
    log.read_to_end(&mut end)?;
    Ok(last_lines(&String::from_utf8_lossy(&end), 8))
}
