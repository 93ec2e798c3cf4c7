//! The settings of a batch: its plan with every default filled in.
//!
//! The ledger stores them as JSON, so the names of the fields must not change.

use super::{ImprovementStep, ImprovementTerms, Selection, Setup, deadline};
use crate::diagnostic::{Error, Result};
use crate::model::{BatchId, Dollars, Share, Size, Span, Time, counted};
use crate::statistics::{Design, Measure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The most workers that a batch may run at once.
pub const MAX_WORKERS: u32 = 1000;

/// What a batch runs. The ledger keeps it in the batch's `settings` column.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchSettings {
    /// What each variant is made from. There is at least one.
    pub variants: Vec<Selection>,
    /// How many trials each assignment has in each variant.
    pub repeat: u32,
    /// How many workers run at once.
    pub workers: u32,
    /// The assignments of a folder that could not be run, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, String>,
    /// The batch whose saved work this one grades, if it is a replay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<BatchId>,
    #[serde(flatten)]
    pub policy: BatchPolicy,
}

/// The limits and options that apply to every variant of a batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchPolicy {
    /// How long an agent may print nothing.
    pub idle_timeout: Option<Span>,
    /// How much disk a worker may take.
    pub max_disk: Size,
    /// How much an agent may print.
    pub max_output: Size,
    /// Nothing is started while less disk than this is free.
    pub min_free_disk: Size,
    /// Nothing is started while less memory than this is free.
    pub min_free_memory: Size,
    /// How often a trial is tried again after a failure that is not the agent's.
    pub retries: u32,
    /// How many workers to keep ready, if the operator has said.
    pub warm: Option<u32>,
    /// What one attempt may spend.
    pub budget: Option<Dollars>,
    /// What the whole batch may spend.
    pub batch_budget: Option<Dollars>,
    /// How many turns an agent may have, the first included.
    pub rounds: u32,
    /// Whether each agent's notes are passed on to the working agents of its variant.
    pub share_notes: bool,
    /// The timestamp after which nothing more is started.
    pub until: Option<Time>,
    /// A shell command or a webhook's URL, given a summary when the batch pauses or ends.
    pub notify: Option<String>,
    /// labctl exits with status 3 if a smaller share of the graded trials pass.
    pub min_pass_rate: Option<Share>,
    /// Whether a variant's trials are skipped once its comparison with the first variant is decided.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub until_clear: bool,
    /// What its variants are compared by.
    #[serde(skip_serializing_if = "Measure::is_pass")]
    pub measure: Measure,
    /// The number of repeats that it began with, if more have been added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned_repeat: Option<u32>,
    /// Set only in the batch that stands for the whole of one `improve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub improvement: Option<Box<ImprovementTerms>>,
    /// Set only in the batches that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub improvement_step: Option<ImprovementStep>,
    /// What the operator calls the batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Set only in the batches of `review`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewTerms>,
}

/// What the batches of one review by an agent have in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReviewTerms {
    /// The batch that is reviewed.
    pub batch: BatchId,
    /// A digest of the agent, its model and its rubric.
    pub reviewer: String,
    /// What they may spend together.
    pub budget: Option<Dollars>,
}

impl Default for BatchPolicy {
    fn default() -> Self {
        Self {
            idle_timeout: None,
            max_disk: Size::mebibytes(10 << 10),
            max_output: Size::mebibytes(256),
            min_free_disk: Size::mebibytes(512),
            min_free_memory: Size::mebibytes(256),
            retries: 2,
            warm: None,
            budget: None,
            batch_budget: None,
            rounds: 1,
            share_notes: false,
            until: None,
            notify: None,
            min_pass_rate: None,
            until_clear: false,
            measure: Measure::Pass,
            planned_repeat: None,
            improvement: None,
            improvement_step: None,
            name: None,
            review: None,
        }
    }
}

/// Returns `workers` if a batch may run that many at once.
pub fn check_workers(workers: u32) -> Result<u32> {
    if (1..=MAX_WORKERS).contains(&workers) {
        return Ok(workers);
    }
    Err(Error::bad_input(format!("--workers must be from 1 to {MAX_WORKERS}, not {workers}")))
}

impl BatchSettings {
    /// How its trials come about, which decides the test for its comparisons.
    pub fn design(&self) -> Design {
        let BatchPolicy { until_clear, planned_repeat, improvement_step, .. } = &self.policy;
        if !until_clear && planned_repeat.is_none() {
            return Design::Fixed;
        }
        let comparisons = (self.variants.len() as u32).saturating_sub(1).max(1);
        match improvement_step {
            Some(step) => Design::Confirming { shares: comparisons * step.shares },
            None => Design::Sequential { shares: comparisons },
        }
    }

    pub fn set_workers(&mut self, workers: u32) -> Result<()> {
        self.workers = check_workers(workers)?;
        Ok(())
    }
}

impl BatchPolicy {
    /// Turns the value of `--until` into a timestamp for [`Self::until`]. It may be a time of day, meaning its next
    /// occurrence in the local zone, a duration from now, or a full timestamp.
    pub fn parse_deadline(text: &str) -> Result<Time> {
        deadline::parse(text).map(Time::from)
    }

    /// How much disk a worker of `setup` may take. A Harbor task that says it needs more than the default gets that.
    pub fn max_disk_for(&self, setup: &Setup) -> Size {
        let needed =
            setup.harbor().and_then(|trial| trial.storage).filter(|_| self.max_disk == Self::default().max_disk);
        self.max_disk.max(needed.unwrap_or(Size(0)))
    }

    /// A warning if repeats were added to a batch that began without `until-clear`.
    pub fn uncovered_look_warning(&self, batch: &BatchId) -> Option<String> {
        let planned = self.planned_repeat.filter(|_| !self.until_clear)?;
        Some(format!(
            "{batch} began without --until-clear and was extended after {}, so it is judged by the sequential test; \
             the earlier look at its results is not covered by that test's 5%",
            counted(planned as usize, "repeat")
        ))
    }

    pub fn is_past_deadline(&self) -> bool {
        self.until.is_some_and(|until| until <= Time::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_means_its_next_occurrence() {
        let at = |offset_hours: i64| {
            (jiff::ZonedDateTime::now() + jiff::SignedDuration::from_hours(offset_hours)).strftime("%H:%M").to_string()
        };
        let hours_ahead = |text: &str| (-BatchPolicy::parse_deadline(text).unwrap().seconds_ago() / 3600.0).round();
        assert_eq!([hours_ahead(&at(2)), hours_ahead("8h")], [2.0, 8.0]);
        assert!((21.0..=23.0).contains(&hours_ahead(&at(-2))));
        for text in ["25:00", "7", "tomorrow"] {
            assert!(BatchPolicy::parse_deadline(text).is_err(), "{text}");
        }
    }
}
