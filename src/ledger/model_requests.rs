//! Stores each request that an attempt's agent made to its model, as the worker's gateway measured it.

use super::cached::CachedStatements;
use super::columns::Json;
use super::{Claim, Ledger};
use crate::diagnostic::Result;
use crate::model::{AttemptId, MeteredRequest};

/// How many of an attempt's requests are stored. Its report counts all of them.
const MAX_STORED_REQUESTS: usize = 5000;

impl Ledger {
    /// Replaces the attempt's stored requests, since the log that they come from covers all its rounds so far.
    pub fn record_model_requests(&self, claim: &Claim, requests: &[MeteredRequest]) -> Result<()> {
        self.write_claimed(claim, |transaction| {
            transaction.execute_cached("DELETE FROM model_requests WHERE attempt = ?", [&claim.attempt])?;
            let mut insert = transaction.prepare_cached("INSERT INTO model_requests VALUES (?, ?, ?)")?;
            for (number, request) in (1..).zip(requests.iter().take(MAX_STORED_REQUESTS)) {
                insert.execute((&claim.attempt, number, Json(request)))?;
            }
            Ok(())
        })
    }

    /// In the order in which they ended.
    pub(super) fn model_requests(&self, attempt: &AttemptId) -> Result<Vec<MeteredRequest>> {
        if self.is_upgrade_postponed() {
            return Ok(Vec::new());
        }
        let sql = "SELECT request FROM model_requests WHERE attempt = ? ORDER BY number";
        self.query(sql, [attempt], |row| Ok(row.get::<_, Json<_>>(0)?.0))
    }
}
