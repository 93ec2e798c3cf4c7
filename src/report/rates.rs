//! Pass rates, each with its count, its interval and what it leaves out.

use super::statistics::{Bounds, Estimate, Spread, Tally, spread};
use crate::diagnostic::Result;
use crate::ledger::{Filter, Ledger, Outcome};
use crate::model::{BatchId, Cause, Verdict};
use serde::Serialize;
use std::collections::BTreeMap;

pub const DEFAULT_K: u32 = 3;

/// Gathers outcomes one at a time.
#[derive(Clone, Default)]
pub struct Sample {
    pub tally: Tally,
    /// Trials that have ended with no verdict, or have not ended.
    pub no_verdict: u32,
    aided_passes: u32,
    seconds: Vec<f64>,
    tokens: Vec<f64>,
    costs: Vec<f64>,
    /// By cause, and whether they were retried or overridden.
    left_out: BTreeMap<(Cause, bool, bool), u32>,
}

#[derive(Debug, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub tally: Tally,
    pub rate: Option<Estimate>,
    pub bounds: Option<Bounds>,
    pub aided_passes: u32,
    /// Of the graded trials for which they are known.
    pub seconds: Option<Spread>,
    pub tokens: Option<Spread>,
    pub cost: Option<Spread>,
    pub left_out: Vec<LeftOut>,
}

/// Attempts that are neither a pass nor a failure.
#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub cause: Cause,
    /// Whether their trials got, or wait for, another attempt.
    pub retried: bool,
    /// Whether the operator took their verdicts away.
    pub overridden: bool,
    pub attempts: u32,
}

#[derive(Debug, Serialize)]
pub struct Rate {
    pub batch: BatchId,
    /// `None` for all of a variant's assignments together.
    pub assignment: Option<String>,
    pub variant: String,
    #[serde(flatten)]
    pub figures: Figures,
    pub k: u32,
    pub pass_at_k: Option<f64>,
}

pub fn is_graded(outcome: &Outcome) -> bool {
    outcome.is_final && outcome.verdict != Verdict::None
}

impl Sample {
    pub fn add(&mut self, outcome: &Outcome) {
        if !is_graded(outcome) {
            self.no_verdict += u32::from(outcome.is_final);
            *self
                .left_out
                .entry((outcome.cause, !outcome.is_final, outcome.is_final && outcome.overridden))
                .or_default() += 1;
            return;
        }
        self.tally.count(outcome.verdict == Verdict::Pass);
        self.aided_passes += u32::from(outcome.aided && outcome.verdict == Verdict::Pass);
        self.seconds.extend(outcome.agent_seconds);
        self.costs.extend(outcome.cost());
        let tokens = outcome.report.as_ref().and_then(|report| report.tokens);
        self.tokens.extend(tokens.map(|tokens| (tokens.input + tokens.cached + tokens.output) as f64));
    }

    /// How many attempts were followed by another at the same trial.
    pub fn retried(&self) -> u32 {
        self.left_out.iter().filter(|((_, retried, _), _)| *retried).map(|(_, count)| count).sum()
    }

    pub fn plus(mut self, other: &Self) -> Self {
        self.no_verdict += other.no_verdict;
        self.tally = self.tally.plus(other.tally);
        self.aided_passes += other.aided_passes;
        self.seconds.extend(&other.seconds);
        self.tokens.extend(&other.tokens);
        self.costs.extend(&other.costs);
        other.left_out.iter().for_each(|(why, count)| *self.left_out.entry(*why).or_default() += count);
        self
    }

    pub fn figures(self) -> Figures {
        let left_out = self.left_out.into_iter().map(|((cause, retried, overridden), attempts)| LeftOut {
            cause,
            retried,
            overridden,
            attempts,
        });
        Figures {
            tally: self.tally,
            rate: self.tally.estimate(),
            bounds: self.tally.bounds(self.no_verdict),
            aided_passes: self.aided_passes,
            seconds: spread(self.seconds),
            tokens: spread(self.tokens),
            cost: spread(self.costs),
            left_out: left_out.collect(),
        }
    }
}

impl Figures {
    /// "2 provider (retried), 1 check-error".
    pub fn left_out_text(&self) -> String {
        let text = |one: &LeftOut| match one {
            LeftOut { overridden: true, attempts, .. } => format!("{attempts} overridden"),
            LeftOut { retried: true, attempts, cause, .. } => format!("{attempts} {cause} (retried)"),
            LeftOut { attempts, cause, .. } => format!("{attempts} {cause}"),
        };
        self.left_out.iter().map(text).collect::<Vec<_>>().join(", ")
    }
}

/// An assignment and a variant, with their sample.
type Cell = (String, String, Sample);

/// Batches are never pooled, since their inputs may differ.
#[derive(Default)]
pub struct Rates {
    /// Each batch with its assignments, variants and their samples, in running order.
    batches: Vec<(BatchId, Vec<Cell>)>,
}

impl Rates {
    /// The outcomes of one batch must come together.
    pub fn add(&mut self, outcome: &Outcome) {
        let Some(assignment) = &outcome.assignment else { return };
        if self.batches.last().is_none_or(|(batch, _)| *batch != outcome.batch) {
            self.batches.push((outcome.batch.clone(), Vec::new()));
        }
        if let Some((_, samples)) = self.batches.last_mut() {
            sample_of(samples, assignment, &outcome.variant).add(outcome);
        }
    }

    /// Counts the trials that have not ended, in each batch that has an outcome.
    pub fn add_unfinished(&mut self, ledger: &Ledger, filter: &Filter) -> Result<()> {
        for (batch, samples) in &mut self.batches {
            for count in ledger.counts(batch)? {
                if count.unfinished > 0 && filter.admits_condition(batch, Some(&count.assignment), &count.variant) {
                    sample_of(samples, &count.assignment, &count.variant).no_verdict += count.unfinished;
                }
            }
        }
        Ok(())
    }

    pub fn overall(&self) -> Sample {
        let samples = self.batches.iter().flat_map(|(_, samples)| samples);
        samples.fold(Sample::default(), |sum, (.., one)| sum.plus(one))
    }

    /// A row for each assignment and variant, then one for each variant that had several assignments.
    pub fn finish(self, k: u32) -> Vec<Rate> {
        let mut rates = Vec::new();
        for (batch, samples) in self.batches {
            let rate = |assignment: Option<&String>, variant: &String, parts: &[&Sample]| Rate {
                batch: batch.clone(),
                assignment: assignment.cloned(),
                variant: variant.clone(),
                figures: parts.iter().fold(Sample::default(), |sum, part| sum.plus(part)).figures(),
                k,
                pass_at_k: parts
                    .iter()
                    .map(|part| part.tally.pass_at(k))
                    .sum::<Option<f64>>()
                    .map(|sum| sum / parts.len() as f64),
            };
            rates
                .extend(samples.iter().map(|(assignment, variant, sample)| rate(Some(assignment), variant, &[sample])));
            for (index, (_, variant, _)) in samples.iter().enumerate() {
                let parts: Vec<&Sample> = samples.iter().filter(|one| one.1 == *variant).map(|one| &one.2).collect();
                if parts.len() > 1 && !samples[..index].iter().any(|one| one.1 == *variant) {
                    rates.push(rate(None, variant, &parts));
                }
            }
        }
        rates
    }
}

fn sample_of<'a>(samples: &'a mut Vec<Cell>, assignment: &str, variant: &str) -> &'a mut Sample {
    let place = samples.iter().position(|cell| cell.0 == assignment && cell.1 == variant).unwrap_or_else(|| {
        samples.push((assignment.into(), variant.into(), Sample::default()));
        samples.len() - 1
    });
    &mut samples[place].2
}
