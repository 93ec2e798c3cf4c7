//! Stores sightings. A sighting says that one attempt shows one finding, and holds the quotes that prove it.

use super::columns::Json;
use super::{Ledger, query_rows};
use crate::diagnostic::Result;
use crate::model::{AttemptId, BatchId, Citation, FindingId, FindingSeverity, FindingSource, Verdict, normal_class};
use rusqlite::{Row, params};

const OF_BATCH: &str = "attempt IN (SELECT attempts.id FROM trials JOIN attempts ON trial = trials.id WHERE batch = ?)";

#[derive(Clone, Debug)]
pub struct Sighting {
    pub attempt: AttemptId,
    pub finding: FindingId,
    pub source: FindingSource,
    pub class: String,
    pub text: String,
    pub severity: Option<FindingSeverity>,
    pub recommendation: Option<String>,
    /// The page of the docs that the agent read just before.
    pub page: Option<String>,
    /// Empty only for a note.
    pub citations: Vec<Citation>,
    /// What the steps that it concerns have taken.
    pub seconds: Option<f64>,
    pub tokens: Option<i64>,
    /// What it adds to its finding's rank. 1 stands for an attempt that met it at no cost.
    pub weight: f64,
}

/// What one way of reviewing has found in one attempt.
pub struct AttemptReview {
    pub attempt: AttemptId,
    pub sightings: Vec<Sighting>,
    /// How many findings were dropped, because their quotes are not where they say.
    pub dropped: u32,
}

/// An attempt, with what is needed to count it in a finding's hit rate.
pub struct ExaminedAttempt {
    pub attempt: AttemptId,
    pub assignment: Option<String>,
    pub variant: String,
    /// `None` unless it is its trial's final attempt.
    pub verdict: Option<Verdict>,
    pub reviewed_by: Vec<FindingSource>,
    /// Over all of its reviews.
    pub dropped: u32,
}

impl Ledger {
    /// Records reviews by `source`. One by patterns replaces the attempt's last, and one by a model adds to it.
    pub fn record_reviews(&self, source: FindingSource, reviews: &[AttemptReview]) -> Result<()> {
        self.write(|transaction| {
            let mut insert =
                transaction.prepare("INSERT OR IGNORE INTO sightings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
            for AttemptReview { attempt, sightings, dropped } in reviews {
                transaction.execute("INSERT OR REPLACE INTO reviews VALUES (?, ?, ?)", (attempt, source, dropped))?;
                if source == FindingSource::Pattern {
                    transaction.execute("DELETE FROM sightings WHERE attempt = ? AND source = ?", (attempt, source))?;
                }
                for seen in sightings {
                    let Sighting { finding, class, text, severity, recommendation, page, .. } = seen;
                    let citations = Json(&seen.citations);
                    insert.execute(params![
                        attempt,
                        finding,
                        source,
                        class,
                        text,
                        severity,
                        recommendation,
                        page,
                        citations,
                        seen.seconds,
                        seen.tokens,
                        seen.weight
                    ])?;
                }
            }
            Ok(())
        })?;
        for review in reviews {
            self.update_attempt_record(&review.attempt);
        }
        Ok(())
    }

    /// The sightings in a batch's attempts, with one for each note on them.
    pub fn sightings(&self, batch: &BatchId) -> Result<Vec<Sighting>> {
        let mut sightings =
            self.query(&format!("SELECT * FROM findings WHERE {OF_BATCH} ORDER BY id"), [batch], note)?;
        if !self.is_upgrade_postponed() {
            let sql = format!("SELECT * FROM sightings WHERE {OF_BATCH} ORDER BY rowid");
            sightings.extend(self.query(&sql, [batch], sighting)?);
        }
        Ok(sightings)
    }

    /// A sighting of the finding in the oldest attempt that has one, which gives the finding its words.
    pub fn first_sighting(&self, finding: &FindingId) -> Result<Option<Sighting>> {
        let sql = "SELECT sightings.* FROM sightings JOIN attempts ON id = attempt WHERE finding = ?
                   ORDER BY attempts.rowid LIMIT 1";
        if !self.is_upgrade_postponed()
            && let Some(first) = self.query(sql, [finding], sighting)?.pop()
        {
            return Ok(Some(first));
        }
        let notes = self.query("SELECT * FROM findings ORDER BY id", [], note)?;
        Ok(notes.into_iter().find(|note| note.finding == *finding))
    }

    /// Whether a review of another batch has seen the finding.
    pub fn is_sighted_outside(&self, finding: &FindingId, batch: &BatchId) -> Result<bool> {
        let sql = "SELECT 1 FROM sightings CROSS JOIN attempts ON attempts.id = attempt
                   CROSS JOIN trials ON trials.id = trial WHERE finding = ? AND batch != ?";
        self.read(|connection| connection.prepare_cached(sql)?.exists((finding, batch)))
    }

    /// The batches that have been reviewed or have notes, oldest first.
    pub fn batches_with_findings(&self) -> Result<Vec<BatchId>> {
        let reviewed = if self.is_upgrade_postponed() { "" } else { "UNION SELECT attempt FROM reviews" };
        let sql = format!(
            "SELECT id FROM batches WHERE id IN (
                SELECT batch FROM (SELECT attempt FROM findings {reviewed})
                CROSS JOIN attempts ON attempts.id = attempt CROSS JOIN trials ON trials.id = trial) ORDER BY rowid"
        );
        self.query(&sql, [], |row| row.get(0))
    }

    /// All of a batch's attempts, in the order of its trials.
    pub fn examined_attempts(&self, batch: &BatchId) -> Result<Vec<ExaminedAttempt>> {
        self.read(|connection| {
            let sql = "SELECT attempts.id, assignment, variant, iif(final, verdict, NULL)
                       FROM trials JOIN attempts ON trial = trials.id WHERE batch = ? ORDER BY trials.rowid";
            let mut attempts = query_rows(connection, sql, [batch], |row| {
                let (attempt, assignment, variant, verdict) = row.try_into()?;
                Ok(ExaminedAttempt { attempt, assignment, variant, verdict, reviewed_by: Vec::new(), dropped: 0 })
            })?;
            if self.is_upgrade_postponed() {
                return Ok(attempts);
            }
            for examined in &mut attempts {
                let sql = "SELECT source, dropped FROM reviews WHERE attempt = ?";
                for (source, dropped) in
                    query_rows::<(_, u32)>(connection, sql, [&examined.attempt], |row| row.try_into())?
                {
                    examined.reviewed_by.push(source);
                    examined.dropped += dropped;
                }
            }
            Ok(attempts)
        })
    }
}

fn sighting(row: &Row) -> rusqlite::Result<Sighting> {
    Ok(Sighting {
        attempt: row.get("attempt")?,
        finding: row.get("finding")?,
        source: row.get("source")?,
        class: row.get("class")?,
        text: row.get("text")?,
        severity: row.get("severity")?,
        recommendation: row.get("recommendation")?,
        page: row.get("page")?,
        citations: row.get::<_, Json<_>>("citations")?.0,
        seconds: row.get("seconds")?,
        tokens: row.get("tokens")?,
        weight: row.get("weight")?,
    })
}

/// The sighting that a row of the table `findings`, which holds notes, stands for.
fn note(row: &Row) -> rusqlite::Result<Sighting> {
    let class: String = row.get("class")?;
    let text: String = row.get("text")?;
    Ok(Sighting {
        attempt: row.get("attempt")?,
        finding: FindingId::of_words(FindingSource::Note, &class, &text),
        source: FindingSource::Note,
        class: normal_class(&class),
        text,
        severity: None,
        recommendation: None,
        page: None,
        citations: Vec::new(),
        seconds: None,
        tokens: None,
        weight: 1.0,
    })
}
