//! Groups a transcript's entries into numbered steps.
//!
//! A step is a prompt, one answer of the model with the results of the tools that it called, or a run of plain output.
//! Its number is the same in `show`, in the dashboard and in an export.

use super::entry::{Addition, Entry, EntryKind, short_name};
use crate::model::{Time, TokenCounts};
use serde::Serialize;
use std::collections::VecDeque;

/// How many of the latest steps can still be added to. Subagents that work side by side interleave theirs.
const MAX_OPEN_STEPS: usize = 64;

/// A step takes no more lines of output once it has this many bytes of text.
const MAX_OUTPUT_STEP_BYTES: usize = 16 << 10;

/// The same for any other entry.
const MAX_STEP_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Step {
    /// Counted from 1.
    pub number: u32,
    /// When it began, if that is known.
    pub at: Option<Time>,
    pub usage: StepUsage,
    /// There is at least one.
    pub entries: Vec<Entry>,
    answer: Option<String>,
    text_bytes: usize,
}

/// What a step that is a model's answer has used.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StepUsage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<TokenCounts>,
    /// In dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

/// An entry with the number and the time of its step, as JSON output has it.
#[derive(Debug, Serialize)]
pub struct NumberedEntry {
    #[serde(flatten)]
    pub entry: Entry,
    pub step: u32,
    pub at: Option<Time>,
    /// Empty in all but a step's first entry, so that it can be added up.
    #[serde(flatten)]
    pub usage: StepUsage,
}

/// Takes additions in the order of a log, and gives out each step once nothing more can be added to it.
#[derive(Default)]
pub struct StepBuilder {
    open: VecDeque<Step>,
    last_number: u32,
}

impl Step {
    /// How much text its entries hold, counting a line end for each.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub fn into_numbered_entries(mut self) -> impl Iterator<Item = NumberedEntry> {
        self.entries.into_iter().map(move |entry| {
            let usage = std::mem::take(&mut self.usage);
            NumberedEntry { entry, step: self.number, at: self.at, usage }
        })
    }

    fn push(&mut self, entry: Entry) {
        // Codex prints a call when it begins, and again when it has ended.
        let is_repeated =
            entry.kind == EntryKind::Tool && entry.call.is_some() && self.has(EntryKind::Tool, &entry.call);
        if !is_repeated {
            self.text_bytes += entry.text.len() + 1;
            self.entries.push(entry);
        }
    }

    fn has(&self, kind: EntryKind, call: &Option<String>) -> bool {
        self.count(kind, call) > 0
    }

    /// Whether it has a call with this id, or with none, that has no result yet.
    fn awaits_result(&self, call: &Option<String>) -> bool {
        self.text_bytes < MAX_STEP_BYTES && self.count(EntryKind::Tool, call) > self.count(EntryKind::Result, call)
    }

    fn count(&self, kind: EntryKind, call: &Option<String>) -> usize {
        self.entries.iter().filter(|entry| entry.kind == kind && entry.call == *call).count()
    }

    fn takes_output(&self) -> bool {
        self.text_bytes < MAX_OUTPUT_STEP_BYTES
            && self.entries.last().is_some_and(|last| last.kind == EntryKind::Output)
    }
}

impl StepBuilder {
    pub fn add(&mut self, addition: Addition) {
        let Addition { entries, answer, at, model, tokens, cost } = addition;
        let Some(answer) = answer else {
            for entry in entries {
                self.add_alone(entry, at);
            }
            return;
        };
        let is_same = |step: &Step| step.answer.as_ref() == Some(&answer) && step.text_bytes < MAX_STEP_BYTES;
        let index = self.open.iter().rposition(is_same).unwrap_or_else(|| {
            self.open.push_back(Step { at, answer: Some(answer), ..Step::default() });
            self.open.len() - 1
        });
        let step = &mut self.open[index];
        step.usage.model = model.as_deref().map(short_name).or(step.usage.model.take());
        step.usage.tokens = tokens.into_iter().chain(step.usage.tokens).reduce(TokenCounts::at_least);
        step.usage.cost = cost.or(step.usage.cost);
        for entry in entries {
            step.push(entry);
        }
    }

    /// Adds an entry that is no part of a model's answer: to the step of its call, to the output before it, or else as
    /// a step of its own.
    fn add_alone(&mut self, mut entry: Entry, at: Option<Time>) {
        let index = match entry.kind {
            EntryKind::Result => self.open.iter().rposition(|step| step.awaits_result(&entry.call)).or_else(|| {
                // Gemini's calls may have no id, and its clients then make one up for the result.
                let index = self.open.iter().rposition(|step| step.awaits_result(&None))?;
                entry.call = None;
                Some(index)
            }),
            EntryKind::Output if self.open.back().is_some_and(Step::takes_output) => Some(self.open.len() - 1),
            _ => None,
        };
        let index = index.unwrap_or_else(|| {
            self.open.push_back(Step { at, ..Step::default() });
            self.open.len() - 1
        });
        self.open[index].push(entry);
    }

    /// The next step that nothing more can be added to.
    pub fn take_closed(&mut self) -> Option<Step> {
        self.take_beyond(MAX_OPEN_STEPS)
    }

    /// The next step, once the log has ended.
    pub fn take_any(&mut self) -> Option<Step> {
        self.take_beyond(0)
    }

    fn take_beyond(&mut self, kept: usize) -> Option<Step> {
        while self.open.len() > kept {
            let mut step = self.open.pop_front()?;
            if step.entries.is_empty() {
                if step.usage.tokens.is_none() {
                    continue;
                }
                // An answer with no content has still been paid for.
                step.push(Entry::new(EntryKind::Agent, ""));
            }
            self.last_number += 1;
            return Some(Step { number: self.last_number, ..step });
        }
        None
    }
}
