//! Walks the outcomes that an operator asked for, a page at a time.

use super::{Ledger, Outcome};
use crate::diagnostic::{Error, Result};
use crate::model::{BatchId, Cause, Verdict};

/// Each page is a short read of its own, so a slow reader holds neither memory nor the write-ahead log.
const PAGE: i64 = 200;

/// An empty list lets everything through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub batches: Vec<BatchId>,
    pub assignments: Vec<String>,
    pub variants: Vec<String>,
    pub verdicts: Vec<Verdict>,
    pub causes: Vec<Cause>,
}

fn admits<T: PartialEq>(list: &[T], value: Option<&T>) -> bool {
    list.is_empty() || value.is_some_and(|value| list.contains(value))
}

impl Filter {
    pub fn of_batch(batch: &BatchId) -> Self {
        Self { batches: vec![batch.clone()], ..Self::default() }
    }

    /// A pass rate among the passes would mean nothing.
    pub fn whatever_the_outcome(&self) -> Self {
        Self { verdicts: Vec::new(), causes: Vec::new(), ..self.clone() }
    }

    pub fn admits_condition(&self, batch: &BatchId, assignment: Option<&String>, variant: &String) -> bool {
        admits(&self.batches, Some(batch))
            && admits(&self.assignments, assignment)
            && admits(&self.variants, Some(variant))
    }

    pub fn chooses_by_outcome(&self) -> bool {
        !self.verdicts.is_empty() || !self.causes.is_empty()
    }

    pub fn admits_unfinished(&self, batch: &BatchId, assignment: &String, variant: &String) -> bool {
        !self.chooses_by_outcome() && self.admits_condition(batch, Some(assignment), variant)
    }

    pub fn admits(&self, outcome: &Outcome) -> bool {
        self.admits_condition(&outcome.batch, outcome.assignment.as_ref(), &outcome.variant)
            && admits(&self.verdicts, Some(&outcome.verdict))
            && admits(&self.causes, Some(&outcome.cause))
    }
}

impl Ledger {
    /// In running order, oldest batch first.
    pub fn each_outcome(&self, filter: &Filter, mut visit: impl FnMut(Outcome) -> Result<()>) -> Result<()> {
        for batch in self.batches_of(filter)? {
            let sql = "SELECT coalesce(min(rowid), 1), coalesce(max(rowid), 0) FROM trials WHERE batch = ?";
            let (first, last): (i64, i64) =
                self.read(|connection| connection.query_row(sql, [&batch], |row| row.try_into()))?;
            for start in (first..=last).step_by(PAGE as usize) {
                let page = "trial IN (SELECT id FROM trials NOT INDEXED WHERE rowid BETWEEN ? AND ? AND batch = ?)";
                let outcomes = self.outcomes(page, (start, last.min(start + PAGE - 1), &batch))?;
                outcomes.into_iter().filter(|outcome| filter.admits(outcome)).try_for_each(&mut visit)?;
            }
        }
        Ok(())
    }

    pub fn batches_of(&self, filter: &Filter) -> Result<Vec<BatchId>> {
        if filter.batches.is_empty() {
            self.query("SELECT id FROM batches WHERE kind IN ('run', 'up') ORDER BY rowid", [], |row| row.get(0))
        } else {
            Ok(filter.batches.clone())
        }
    }

    /// A misspelt name would otherwise look like a night in which nothing ran.
    pub fn check_filter(&self, filter: &Filter) -> Result<()> {
        for (column, given) in [("assignment", &filter.assignments), ("variant", &filter.variants)] {
            if given.is_empty() {
                continue;
            }
            let mut known = std::collections::BTreeSet::<String>::new();
            for batch in self.batches_of(filter)? {
                let sql = format!("SELECT DISTINCT {column} FROM trials WHERE batch = ? AND {column} NOT NULL");
                known.extend(self.query(&sql, [batch], |row| row.get::<_, String>(0))?);
            }
            if let Some(name) = given.iter().find(|name| !known.contains(*name)) {
                let scope = filter.batches.first().map_or("the ledger".into(), |batch| format!("the batch {batch}"));
                return Err(Error::bad_input(format!("{scope} has no {column} `{name}`")).suggesting(name, known));
            }
        }
        Ok(())
    }
}
