//! Sums up one batch for a list of batches.

use crate::batch::BatchState;
use crate::diagnostic::Result;
use crate::ledger::{BatchRow, Ledger};
use crate::statistics::{Bounds, Tally};
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Serialize)]
pub struct BatchListEntry {
    #[serde(flatten)]
    pub row: BatchRow,
    #[serde(flatten)]
    pub state: BatchState,
    #[serde(flatten)]
    pub tally: Tally,
    /// How many trials ended with no verdict.
    pub none: u32,
    pub bounds: Option<Bounds>,
    pub assignments: BTreeSet<String>,
    pub variants: BTreeSet<String>,
    pub agents: BTreeSet<String>,
}

impl BatchListEntry {
    pub fn read(ledger: &Ledger, row: BatchRow) -> Result<Self> {
        let batch = &row.batch.clone();
        let counts = ledger.verdict_counts(batch)?;
        let tally = counts.iter().fold(Tally::default(), |sum, count| sum.plus(Tally::new(count.pass, count.fail)));
        let none: u32 = counts.iter().map(|count| count.none).sum();
        let unfinished: u32 = counts.iter().map(|count| count.unfinished).sum();
        Ok(Self {
            row,
            state: BatchState::of(ledger, batch)?,
            tally,
            none,
            bounds: tally.bounds(none + unfinished),
            assignments: counts.iter().map(|count| count.assignment.clone()).collect(),
            variants: counts.iter().map(|count| count.variant.clone()).collect(),
            agents: counts.iter().map(|count| count.agent.clone()).collect(),
        })
    }
}
