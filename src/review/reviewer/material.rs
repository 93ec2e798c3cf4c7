//! Gathers what a reviewing agent is given about one attempt: its transcript in parts, its result, its work and its logs.

use crate::agent::{EntryKind, PROMPT_FILE, Step};
use crate::diagnostic::{ErrorContext, Result};
use crate::files::{FileSet, FileSource, path_of_entry};
use crate::ledger::{AttemptResult, Ledger};
use crate::review::attempt_files::AttemptFiles;
use std::collections::VecDeque;
use std::path::Path;

/// The most of a transcript that one reviewer reads. It is about 50,000 tokens, which leaves room to look at the rest.
const MAX_PART_BYTES: usize = 200 << 10;

/// Of a transcript with more parts than this, the first and the last are reviewed.
pub const MAX_PARTS: usize = 20;

/// The most files of the work that are given, and the most bytes of those and of the logs.
const MAX_WORK_FILES: usize = 50;
const MAX_WORK_BYTES: u64 = 512 << 10;
const MAX_LOG_BYTES: usize = 256 << 10;

/// The folder of all this in the reviewer's work folder.
pub const MATERIAL_FOLDER: &str = "material";

pub struct Material {
    /// The files for the reviewer of each part. There is at least one.
    pub parts: Vec<FileSet>,
    /// Whether parts in the middle were left out.
    pub is_cut: bool,
}

/// A transcript as text, in parts.
#[derive(Default)]
struct TranscriptParts {
    parts: VecDeque<String>,
    is_cut: bool,
    /// The step whose heading the last part has last.
    open_step: u32,
}

impl Material {
    /// Writes what is not on disk yet into the folder `scratch`, where it must stay until the batch has frozen it.
    pub fn of(ledger: &Ledger, result: &AttemptResult, files: &AttemptFiles, scratch: &Path) -> Result<Self> {
        let mut written = 0;
        let mut on_disk = |text: String| -> Result<FileSource> {
            written += 1;
            let path = scratch.join(format!("{}-{written}", result.attempt));
            std::fs::write(&path, text).doing("write the material for a reviewer")?;
            Ok(FileSource::Disk { path, executable: false })
        };
        let mut common = work_files(files);
        if let Some(path) = files.path_of(PROMPT_FILE) {
            common.insert(PROMPT_FILE, FileSource::Disk { path, executable: false });
        }
        common.insert("result.json", on_disk(describe_result(ledger, result)?)?);
        for name in files.service_logs().into_iter().chain(files.check_logs()) {
            common.insert(name.clone(), on_disk(start_of_log(files, &name))?);
        }

        let mut transcript = TranscriptParts { parts: [String::new()].into(), ..TranscriptParts::default() };
        files.for_each_step(|step| transcript.add(step))?;
        let count = transcript.parts.len();
        let mut parts = Vec::new();
        for (number, text) in (1..).zip(transcript.parts) {
            let mut part = common.clone();
            part.insert(
                "transcript.md",
                on_disk(format!("# Attempt {}, part {number} of {count}\n{text}", result.attempt))?,
            );
            parts.push(part);
        }
        Ok(Self { parts, is_cut: transcript.is_cut })
    }
}

impl TranscriptParts {
    fn add(&mut self, step: &Step) {
        for entry in step.entries.iter().filter(|entry| entry.kind != EntryKind::System) {
            if self.parts.back().is_some_and(|part| part.len() + entry.text.len() > MAX_PART_BYTES) {
                self.begin_part();
            }
            let Some(part) = self.parts.back_mut() else { return };
            if self.open_step != step.number {
                self.open_step = step.number;
                *part += &format!("\n## Step {}\n\n", step.number);
            }
            let kind: &str = entry.kind.into();
            *part += &format!("[{kind}{}]\n", if entry.is_error { ", failed" } else { "" });
            // Indented, so that nothing which the agent printed can pass for a heading.
            for line in console::strip_ansi_codes(&entry.text).lines() {
                *part += &format!("    {line}\n");
            }
        }
    }

    fn begin_part(&mut self) {
        if self.parts.len() == MAX_PARTS {
            self.parts.remove(MAX_PARTS / 2);
            self.is_cut = true;
        }
        self.parts.push_back(String::new());
        self.open_step = 0;
    }
}

fn describe_result(ledger: &Ledger, result: &AttemptResult) -> Result<String> {
    let AttemptResult { attempt, assignment, verdict, cause, reason, criteria, warnings, .. } = result;
    let described = serde_json::json!({
        "attempt": attempt, "assignment": assignment, "verdict": verdict, "cause": cause, "reason": reason,
        "criteria": criteria, "warnings": warnings, "requests": ledger.requests(attempt)?, "guidance_read": ledger.uptake(attempt)?,
    });
    Ok(format!("{described:#}\n"))
}

/// Only the start is given, so that its lines keep their numbers.
fn start_of_log(files: &AttemptFiles, name: &str) -> String {
    let mut text = String::new();
    for (_, line) in files.lines(name) {
        if text.len() + line.len() > MAX_LOG_BYTES {
            return text + "[The rest is left out.]\n";
        }
        text += &line;
        text.push('\n');
    }
    text
}

/// The saved work's regular files, those nearest its top first, without packages and hidden folders.
fn work_files(files: &AttemptFiles) -> FileSet {
    let walk =
        walkdir::WalkDir::new(files.folder.join("work")).follow_root_links(false).sort_by_file_name().into_iter();
    let is_own = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !entry.file_type().is_dir() || !(name.starts_with('.') || name == "node_modules")
    };
    let mut entries: Vec<_> = walk.filter_entry(is_own).flatten().filter(|entry| entry.file_type().is_file()).collect();
    entries.sort_by_key(walkdir::DirEntry::depth);

    let mut work = FileSet::default();
    let mut room = MAX_WORK_BYTES;
    for entry in entries.into_iter().take(MAX_WORK_FILES) {
        let name = entry.path().strip_prefix(&files.folder).ok().and_then(Path::to_str);
        // A name that labctl would take for the mark of a link must not become one.
        let Some(name) = name.filter(|name| path_of_entry(name) == *name) else { continue };
        if let Some(left) = entry.metadata().ok().and_then(|metadata| room.checked_sub(metadata.len())) {
            room = left;
            work.insert(name, FileSource::Disk { path: entry.path().into(), executable: false });
        }
    }
    work
}
