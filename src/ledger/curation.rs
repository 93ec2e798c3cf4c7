//! Stores what has been decided about each finding. It belongs to no batch, and so outlasts them all.

use super::columns::Json;
use super::{Ledger, query_rows};
use crate::diagnostic::Result;
use crate::model::{BatchId, FindingId, FindingSeverity, FindingState, Time};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The decisions about one finding. Each value that is given replaces what its sightings say.
#[derive(Clone, Debug, Default)]
pub struct Curation {
    pub state: FindingState,
    /// Why it has that state.
    pub reason: Option<String>,
    pub class: Option<String>,
    pub text: Option<String>,
    pub severity: Option<FindingSeverity>,
    pub recommendation: Option<String>,
    pub ticket: Option<String>,
    /// The finding that this one now counts as.
    pub merged_into: Option<FindingId>,
    /// Whether a model made that merge, and not the operator.
    pub is_merged_by_model: bool,
    pub fixed_by: Option<FixComparison>,
}

/// The comparison by which a finding was marked as fixed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FixComparison {
    /// The side without the fix.
    pub a: FixSide,
    pub b: FixSide,
    /// What `compare` concluded at the time.
    pub conclusion: String,
    /// When the batch of side B began.
    pub since: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FixSide {
    /// What the operator called it.
    pub name: String,
    pub batch: BatchId,
    pub variant: Option<String>,
}

pub type Curations = BTreeMap<FindingId, Curation>;

impl Ledger {
    pub fn curations(&self) -> Result<Curations> {
        if self.is_upgrade_postponed() {
            return Ok(Curations::new());
        }
        self.read(read_curations)
    }

    /// Stores the decisions that `decide` returns. It is given the present ones, which cannot change meanwhile.
    pub fn curate(&self, decide: impl FnOnce(&Curations) -> Result<Curations>) -> Result<()> {
        self.require_current_format()?;
        // The inner result is that of `decide`, and the outer one the database's.
        self.write(|transaction| {
            let changed = match decide(&read_curations(transaction)?) {
                Ok(changed) => changed,
                Err(error) => return Ok(Err(error)),
            };
            let sql = "INSERT OR REPLACE INTO curation VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
            for (id, curation) in &changed {
                let Curation { state, reason, class, text, severity, recommendation, ticket, merged_into, .. } =
                    curation;
                let fixed_by = curation.fixed_by.as_ref().map(Json);
                transaction.execute(
                    sql,
                    params![
                        id,
                        state,
                        reason,
                        class,
                        text,
                        severity,
                        recommendation,
                        ticket,
                        merged_into,
                        curation.is_merged_by_model,
                        fixed_by,
                        Time::now()
                    ],
                )?;
            }
            Ok(Ok(()))
        })??;
        self.update_curation_record();
        Ok(())
    }

    /// Deletes the decisions about findings that no attempt in the ledger shows, itself or through a merge.
    pub(super) fn drop_unused_curations(&self) -> Result<()> {
        let curations = self.curations()?;
        let mut unused = curations.clone();
        for id in curations.keys() {
            let mut used = self.first_sighting(id)?.map(|_| id.clone());
            while let Some(curation) = used.and_then(|id| unused.remove(&id)) {
                used = curation.merged_into;
            }
        }
        unused.keys().try_for_each(|id| self.execute("DELETE FROM curation WHERE finding = ?", [id]))
    }
}

fn read_curations(connection: &Connection) -> rusqlite::Result<Curations> {
    let rows = query_rows(connection, "SELECT * FROM curation", [], |row| {
        let curation = Curation {
            state: row.get("state")?,
            reason: row.get("reason")?,
            class: row.get("class")?,
            text: row.get("text")?,
            severity: row.get("severity")?,
            recommendation: row.get("recommendation")?,
            ticket: row.get("ticket")?,
            merged_into: row.get("merged_into")?,
            is_merged_by_model: row.get("merged_by_model")?,
            fixed_by: row.get::<_, Json<_>>("fixed_by")?.0,
        };
        Ok((row.get("finding")?, curation))
    })?;
    Ok(rows.into_iter().collect())
}
