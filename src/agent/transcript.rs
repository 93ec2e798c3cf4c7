//! Reads an attempt's transcript from the files in its folder, as numbered steps.
//!
//! The steps come from the agent's log if labctl knows its format. If not, they come from the model's traffic, and the
//! log follows as plain output. With neither, they are the prompt and the plain output.

use super::entry::{Addition, Entry, EntryKind};
use super::output_reader::{MAX_LINE_BYTES, OutputReader};
use super::output_times::{OutputMark, TIMES_FILE};
use super::step::{Step, StepBuilder};
use super::traffic::{self, TRAFFIC_FILE};
use crate::model::TranscriptFormat;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::iter::Peekable;
use std::path::Path;

/// The name of the agent's log in an attempt's folder. It has the output of every round.
pub const OUTPUT_FILE: &str = "agent.log";

/// The name of the first round's prompt, both in the worker and in the attempt's folder.
pub const PROMPT_FILE: &str = "prompt.md";

/// The steps of one attempt, in order. It reads a line at a time, since a log may be large.
pub struct Transcript {
    traffic: Lines,
    output: Lines,
    reader: OutputReader,
    marks: Peekable<Box<dyn Iterator<Item = OutputMark>>>,
    /// The latest mark at or before the line that is being read.
    mark: Option<OutputMark>,
    /// Whether the prompts are steps already, as they are in the model's traffic.
    has_prompts: bool,
    steps: StepBuilder,
}

/// The lines of a file, which has none if it is missing.
struct Lines {
    file: Option<BufReader<File>>,
    /// Where the next line begins.
    offset: u64,
}

impl Transcript {
    /// `None` if the folder has neither a prompt nor anything from an agent.
    pub fn open(folder: &Path, format: TranscriptFormat) -> io::Result<Option<Self>> {
        let traffic = Lines::open(&folder.join(TRAFFIC_FILE))?;
        let output = Lines::open(&folder.join(OUTPUT_FILE))?;
        let prompt = Lines::open(&folder.join(PROMPT_FILE))?.file;
        if traffic.file.is_none() && output.file.is_none() && prompt.is_none() {
            return Ok(None);
        }
        let mut times = Lines::open(&folder.join(TIMES_FILE))?;
        let lines = std::iter::from_fn(move || times.next().ok().flatten());
        let marks: Box<dyn Iterator<Item = _>> = Box::new(lines.filter_map(|line| serde_json::from_str(&line).ok()));
        let mut transcript = Self {
            has_prompts: traffic.file.is_some(),
            traffic,
            output,
            reader: OutputReader::new(format, None),
            marks: marks.peekable(),
            mark: None,
            steps: StepBuilder::default(),
        };
        if let Some(file) = prompt {
            let mut text = Vec::new();
            file.take(MAX_LINE_BYTES as u64).read_to_end(&mut text)?;
            transcript.mark = transcript.marks.next_if(|mark| mark.offset == 0 && mark.prompt.is_none());
            transcript.add_prompt(&String::from_utf8_lossy(&text));
        }
        Ok(Some(transcript))
    }

    /// Adds the next line of the traffic or of the log to the steps. Returns false if there is none.
    fn read_line(&mut self) -> io::Result<bool> {
        let offset = self.traffic.offset;
        if let Some(line) = self.traffic.next()? {
            self.steps.add(traffic::read_line(&line, offset).unwrap_or_default());
            return Ok(true);
        }
        while let Some(mut mark) = self.marks.next_if(|mark| mark.offset <= self.output.offset) {
            let prompt = mark.prompt.take();
            self.mark = Some(mark);
            if let Some(prompt) = prompt {
                self.add_prompt(&prompt);
            }
        }
        let Some(line) = self.output.next()? else { return Ok(false) };
        let addition = self.reader.read_line(&line);
        self.add_at_mark(addition);
        Ok(true)
    }

    fn add_prompt(&mut self, text: &str) {
        if !self.has_prompts {
            self.add_at_mark(Entry::new(EntryKind::Prompt, text).into());
        }
    }

    fn add_at_mark(&mut self, addition: Addition) {
        self.steps.add(Addition { at: self.mark.as_ref().map(|mark| mark.at), ..addition });
    }
}

impl Iterator for Transcript {
    type Item = io::Result<Step>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(step) = self.steps.take_closed() {
                return Some(Ok(step));
            }
            match self.read_line() {
                Ok(true) => {}
                Ok(false) => return self.steps.take_any().map(Ok),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

impl Lines {
    /// A link counts as missing, since the lab may have come from someone else.
    fn open(path: &Path) -> io::Result<Self> {
        let is_file = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
        let file = if is_file { Some(BufReader::new(File::open(path)?)) } else { None };
        Ok(Self { file, offset: 0 })
    }

    /// The next line. Of one that is too long, only the start is returned.
    fn next(&mut self) -> io::Result<Option<String>> {
        let Some(file) = &mut self.file else { return Ok(None) };
        let mut line = Vec::new();
        let mut length = file.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
        if length == 0 {
            // A file that is still being written is read only as far as it had got.
            self.file = None;
            return Ok(None);
        }
        if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            length += file.skip_until(b'\n')?;
        }
        self.offset += length as u64;
        Ok(Some(String::from_utf8_lossy(&line).into_owned()))
    }
}

#[cfg(test)]
#[path = "transcript_tests.rs"]
mod tests;
