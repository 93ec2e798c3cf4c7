//! Stores the notes that operators attach to attempts with `labctl note`. Each is a sighting of a finding.

use super::Ledger;
use crate::diagnostic::Result;
use crate::model::{AttemptId, Time};
use serde::Serialize;

/// Something that was learnt from one attempt.
#[derive(Clone, Debug, Serialize)]
pub struct FindingRecord {
    pub at: Time,
    /// What kind of finding it is, in the lab's own words, such as `doc-gap`.
    pub class: String,
    pub text: String,
}

impl Ledger {
    /// Records a finding, unless the attempt already has one with the same class and text.
    pub fn add_finding(&self, attempt: &AttemptId, class: &str, text: &str) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO findings VALUES (NULL, ?, ?, ?, ?)", (Time::now(), attempt, class, text))?;
        self.update_attempt_record(attempt);
        Ok(())
    }

    /// The attempt's findings, oldest first.
    pub fn findings(&self, attempt: &AttemptId) -> Result<Vec<FindingRecord>> {
        self.query("SELECT at, class, text FROM findings WHERE attempt = ? ORDER BY id", [attempt], |row| {
            let (at, class, text) = row.try_into()?;
            Ok(FindingRecord { at, class, text })
        })
    }
}
