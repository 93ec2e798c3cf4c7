//! Gathers one page of an attempt's transcript, and the steps in all of it that have errors or match a search.

use crate::agent::{Entry, EntryKind, Step, StepUsage, Transcript};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::ledger::Ledger;
use crate::model::{AttemptId, Time};
use crate::review::patterns::shows_error;
use regex::{Regex, RegexBuilder};
use serde::Serialize;
use std::collections::VecDeque;

const STEPS_PER_PAGE: u32 = 50;

/// A page of long steps has fewer of them.
const MAX_PAGE_BYTES: usize = 2 << 20;

/// The most steps that are listed as matches, and as having errors.
const MAX_LISTED: usize = 100;

const MAX_SEARCH_CHARS: usize = 200;

/// How much is shown on each side of a match, and of a step whose fold is closed.
const CONTEXT_CHARS: usize = 60;
const SUMMARY_CHARS: usize = 140;

#[derive(Default, Serialize)]
pub struct StepsPage {
    pub steps: VecDeque<ShownStep>,
    /// How many steps the whole transcript has.
    pub total: u32,
    /// The first steps of the whole transcript in which something went wrong.
    pub errors: Vec<u32>,
    pub search: Option<String>,
    pub matches: Vec<StepMatch>,
    /// How many steps match in all.
    pub match_count: usize,
}

#[derive(Serialize)]
pub struct ShownStep {
    number: u32,
    at: Option<Time>,
    #[serde(flatten)]
    usage: StepUsage,
    /// The start of what it is about.
    summary: String,
    has_error: bool,
    has_thinking: bool,
    entries: Vec<Entry>,
    #[serde(skip)]
    bytes: usize,
}

/// The first match in a step, with the text around it.
#[derive(Serialize)]
pub struct StepMatch {
    step: u32,
    before: String,
    text: String,
    after: String,
}

impl StepsPage {
    /// The page that has the step `wanted`. A search ignores case.
    pub fn of(ledger: &Ledger, attempt: &AttemptId, wanted: u32, search: Option<&str>) -> Result<Self> {
        const ACTION: &str = "read the transcript";
        let pattern = search.map(search_pattern).transpose()?;
        let first = wanted.saturating_sub(1) / STEPS_PER_PAGE * STEPS_PER_PAGE + 1;
        let mut page = Self { search: search.map(str::to_owned), ..Self::default() };
        let format = ledger.report(attempt)?.map(|report| report.format).unwrap_or_default();
        for step in Transcript::open(&ledger.attempt_folder(attempt), format).doing(ACTION)?.into_iter().flatten() {
            let step = step.doing(ACTION)?;
            page.total = step.number;
            if let Some(pattern) = &pattern {
                page.note_match(&step, pattern);
            }
            let is_on_page = step.number >= first && step.number - first < STEPS_PER_PAGE;
            let has_error = (is_on_page || page.errors.len() < MAX_LISTED) && shows_error(&step);
            if has_error && page.errors.len() < MAX_LISTED {
                page.errors.push(step.number);
            }
            if is_on_page {
                page.add(ShownStep::of(step, has_error), wanted);
            }
        }
        Ok(page)
    }

    /// Adds a step if there is room. Earlier steps make room for those up to `wanted`.
    fn add(&mut self, step: ShownStep, wanted: u32) {
        let is_full = |steps: &VecDeque<ShownStep>| steps.iter().map(|step| step.bytes).sum::<usize>() > MAX_PAGE_BYTES;
        while step.number <= wanted && is_full(&self.steps) {
            self.steps.pop_front();
        }
        if !is_full(&self.steps) {
            self.steps.push_back(step);
        }
    }

    fn note_match(&mut self, step: &Step, pattern: &Regex) {
        let Some((text, found)) = step.entries.iter().find_map(|entry| Some((&entry.text, pattern.find(&entry.text)?)))
        else {
            return;
        };
        self.match_count += 1;
        if self.matches.len() < MAX_LISTED {
            let before = &text[..found.start()];
            let start = before.char_indices().rev().take(CONTEXT_CHARS).last().map_or(0, |(index, _)| index);
            let after = text[found.end()..].chars().take(CONTEXT_CHARS).collect();
            self.matches.push(StepMatch {
                step: step.number,
                before: before[start..].into(),
                text: found.as_str().into(),
                after,
            });
        }
    }
}

impl ShownStep {
    fn of(step: Step, has_error: bool) -> Self {
        let bytes = step.text_bytes();
        let telling = step.entries.iter().find(|entry| entry.kind == EntryKind::Tool).or(step.entries.last());
        let first_line = telling.and_then(|entry| entry.text.trim().lines().next()).unwrap_or_default();
        let summary = first_line.chars().take(SUMMARY_CHARS).collect();
        let mut entries: Vec<Entry> = Vec::new();
        for entry in step.entries {
            match entries.last_mut() {
                // Lines of plain output are shown as one block.
                Some(last) if last.kind == EntryKind::Output && entry.kind == EntryKind::Output => {
                    last.text.push('\n');
                    last.text.push_str(&entry.text);
                }
                _ => entries.push(entry),
            }
        }
        let has_thinking = entries.iter().any(|entry| entry.kind == EntryKind::Reasoning);
        Self { number: step.number, at: step.at, usage: step.usage, summary, has_error, has_thinking, entries, bytes }
    }
}

fn search_pattern(search: &str) -> Result<Regex> {
    if search.chars().count() > MAX_SEARCH_CHARS {
        return Err(Error::bad_input(format!("a search may have at most {MAX_SEARCH_CHARS} characters")));
    }
    RegexBuilder::new(&regex::escape(search)).case_insensitive(true).build().doing("search the transcript")
}
