//! Gathers what the dashboard shows about one attempt, whether or not it has ended.

use super::folder::{AttemptFolder, FileListing};
use crate::agent::{EntryKind, NumberedEntry, Step, Transcript};
use crate::diagnostic::{ErrorContext, Result};
use crate::ledger::{AttemptDetail, Ledger, OpenAttempt};
use crate::model::{AttemptId, Verdict};
use crate::review::{Finding, FindingList};
use serde::Serialize;
use std::collections::VecDeque;

/// How much text the API gives, from the end of the transcript.
const MAX_TRANSCRIPT_BYTES: usize = 2 << 20;

/// The data for `attempt.html` and `/api/attempts/ID`, which differ in what they have of the transcript.
#[derive(Serialize)]
pub struct AttemptPage<T> {
    pub attempt: AttemptId,
    /// Given once the attempt has ended.
    pub detail: Option<AttemptDetail>,
    /// Given until then.
    pub open: Option<OpenAttempt>,
    pub transcript: T,
    /// The findings that it shows, each with only its own citations.
    pub findings: Vec<Finding>,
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

impl<T> AttemptPage<T> {
    pub fn of(ledger: &Ledger, attempt: AttemptId, read_transcript: impl FnOnce() -> Result<T>) -> Result<Self> {
        let folder = AttemptFolder::find(ledger, &attempt)?;
        // The open attempts are read first, so that one that ends between the two reads is still found.
        let mut open = ledger.open_attempts()?.into_iter().find(|open| open.attempt == attempt);
        let mut detail = None;
        let mut findings = Vec::new();
        if let Some(outcome) = ledger.attempt_result(&attempt)? {
            findings = FindingList::of_batch(ledger, &outcome.batch)?.findings;
            findings.retain(|finding| finding.attempts.contains(&attempt));
            for finding in &mut findings {
                finding.citations.retain(|citation| citation.attempt == attempt);
            }
            detail = Some(ledger.detail(outcome)?);
            open = None;
        }
        Ok(Self {
            open,
            detail,
            transcript: read_transcript()?,
            findings,
            files: folder.list(),
            others: ledger.comparable_attempts(&attempt)?,
            attempt,
        })
    }
}

impl TranscriptTail {
    /// The last steps of the transcript. There are none before the agent starts.
    pub fn of(ledger: &Ledger, attempt: &AttemptId) -> Result<Self> {
        const ACTION: &str = "read the transcript";
        let format = ledger.report(attempt)?.map(|report| report.format).unwrap_or_default();
        let mut tail = Self::default();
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
}

/// Appends `next`, joining the lines of one step's plain output into one entry.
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
