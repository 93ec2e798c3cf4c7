//! Chooses the findings that a batch's report shows.

use crate::diagnostic::Result;
use crate::ledger::Ledger;
use crate::model::BatchId;
use crate::review::{Finding, FindingList};
use serde::Serialize;

const MAX_FINDINGS: usize = 10;
const MAX_QUOTES: usize = 3;

#[derive(Debug, Serialize)]
pub struct TopFindings {
    /// The first of those that are open, each with its first few citations.
    pub findings: Vec<Finding>,
    /// How many are open in all.
    pub open: usize,
    /// How many are known issues, fixed or rejected.
    pub settled: usize,
    /// These three are as in a [`FindingList`].
    pub reviewed: usize,
    pub unreviewed: usize,
    pub dropped: u32,
}

impl TopFindings {
    pub fn of(ledger: &Ledger, batch: &BatchId) -> Result<Self> {
        let FindingList { findings, reviewed, unreviewed, dropped } = FindingList::of_batch(ledger, batch)?;
        let (mut findings, settled): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| finding.state.is_open());
        let open = findings.len();
        findings.truncate(MAX_FINDINGS);
        for finding in &mut findings {
            finding.citations.truncate(MAX_QUOTES);
        }
        Ok(Self { findings, open, settled: settled.len(), reviewed, unreviewed, dropped })
    }
}
