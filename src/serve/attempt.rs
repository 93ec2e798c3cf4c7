//! Gathers what the dashboard shows about one attempt, whether or not it has ended.

use super::folder::{AttemptFolder, FileListing};
use crate::agent::{EntryKind, NumberedEntry, Step, Transcript};
use crate::diagnostic::{ErrorContext, Result};
use crate::ledger::{AttemptDetail, Ledger, OpenAttempt};
use crate::model::{AttemptId, Verdict};
use serde::Serialize;
use std::collections::VecDeque;

/// How much text is shown, from the end of the transcript.
const MAX_TRANSCRIPT_BYTES: usize = 2 << 20;

/// The data for `attempt.html` and `/api/attempts/ID`.
#[derive(Serialize)]
pub struct AttemptPage {
    pub attempt: AttemptId,
    /// Given once the attempt has ended.
    pub detail: Option<AttemptDetail>,
    /// Given until then.
    pub open: Option<OpenAttempt>,
    pub transcript: TranscriptTail,
    pub files: FileListing,
    /// The batch's other attempts at the same assignment, each with its verdict, to offer for a diff.
    pub others: Vec<(AttemptId, Verdict)>,
}

/// The end of an agent's transcript.
#[derive(Default, Serialize)]
pub struct TranscriptTail {
    /// How much text comes before the first entry.
    pub skipped_bytes: u64,
    pub entries: Vec<NumberedEntry>,
}

impl AttemptPage {
    pub fn of(ledger: &Ledger, attempt: AttemptId) -> Result<Self> {
        let folder = AttemptFolder::find(ledger, &attempt)?;
        // The open attempts are read first, so that one that ends between the two reads is still found.
        let mut open = ledger.open_attempts()?.into_iter().find(|open| open.attempt == attempt);
        let mut detail = None;
        if let Some(outcome) = ledger.attempt_result(&attempt)? {
            detail = Some(ledger.detail(outcome)?);
            open = None;
        }
        Ok(Self {
            open,
            detail,
            transcript: read_transcript(ledger, &attempt)?,
            files: folder.list(),
            others: ledger.comparable_attempts(&attempt)?,
            attempt,
        })
    }
}

/// The last steps of the transcript. There are none before the agent starts.
fn read_transcript(ledger: &Ledger, attempt: &AttemptId) -> Result<TranscriptTail> {
    const ACTION: &str = "read the transcript";
    let format = ledger.report(attempt)?.map(|report| report.format).unwrap_or_default();
    let mut tail = TranscriptTail::default();
    let mut steps = VecDeque::new();
    let mut kept_bytes = 0;
    // It is read from its start, since only that gives each step its number.
    for step in Transcript::open(&ledger.attempt_folder(attempt), format).doing(ACTION)?.into_iter().flatten() {
        let step = step.doing(ACTION)?;
        kept_bytes += step.text_bytes();
        steps.push_back(step);
        while kept_bytes > MAX_TRANSCRIPT_BYTES
            && let Some(skipped) = steps.pop_front()
        {
            kept_bytes -= skipped.text_bytes();
            tail.skipped_bytes += skipped.text_bytes() as u64;
        }
    }
    for entry in steps.into_iter().flat_map(Step::into_numbered_entries) {
        push_or_merge(&mut tail.entries, entry);
    }
    Ok(tail)
}

/// Appends `next`, joining the lines of one step's plain output so that the page shows them as one block.
fn push_or_merge(entries: &mut Vec<NumberedEntry>, next: NumberedEntry) {
    if next.entry.kind == EntryKind::Output
        && let Some(last) = entries.last_mut()
        && last.step == next.step
    {
        last.entry.text.push('\n');
        last.entry.text.push_str(&next.entry.text);
    } else {
        entries.push(next);
    }
}
