//! Gathers everything that the report on one batch shows.
//!
//! The templates `pages/report.html` and `pages/report.md` read the result, and `labctl report --json` prints it.

use super::compare::Comparison;
use super::grid::{self, Grid};
use super::groups::{Group, Groups};
use super::guidance::VariantReading;
use super::rates::{DEFAULT_K, RateRow, RateTable};
use super::sample::{Figures, is_graded};
use super::timeline::{self, Timeline};
use super::top_findings::TopFindings;
use super::variants::{VariantComparisons, compare_with_first_variant};
use super::{PieceWorth, ReplaySummary, TodoRate, TodoRates, ranking};
use crate::batch::BatchState;
use crate::diagnostic::Result;
use crate::lab::Lab;
use crate::ledger::{
    AttemptResult, Batch, Curations, DeniedHost, EventRecord, Ledger, OpenAttempt, PeakUsage, ResultFilter,
};
use crate::model::{BatchId, Cause, FindingId, FindingSource, Time, Verdict, normal_class};
use crate::review::curate::merge_target;
use serde::Serialize;

/// How many of the latest alerts are listed. `pages/report.html` repeats this number.
const MAX_ALERTS: u32 = 200;
const MAX_DENIED_HOSTS: u32 = 50;

/// The report on one batch, finished or not.
#[derive(Debug, Serialize)]
pub struct BatchReport {
    #[serde(flatten)]
    pub batch: Batch,
    /// When this report was made.
    pub made_at: Time,
    /// When the batch last recorded an event.
    pub last_activity: Option<Time>,
    #[serde(flatten)]
    pub state: BatchState,
    /// How many trials ended with no verdict.
    #[serde(rename = "none")]
    pub no_verdict: u32,
    /// The figures for all of the batch's trials together.
    pub overall: Figures,
    /// The known cost of all its attempts in dollars, whether or not they count towards a rate.
    pub spent: Option<f64>,
    /// The attempts that have not ended.
    pub under_way: Vec<OpenAttempt>,
    pub rates: Vec<RateRow>,
    /// Each later variant against the first.
    pub comparisons: Vec<Comparison>,
    /// What each piece of guidance is worth, if the plan has `ablate`. Those variants have no other comparison.
    pub ablation: Vec<PieceWorth>,
    /// Set if the batch is a replay.
    pub replay: Option<ReplaySummary>,
    /// How often each criterion that is marked TODO was met.
    pub todo: Vec<TodoRate>,
    /// Why the other variants have no comparison.
    pub uncompared: Vec<String>,
    /// What the attempts of each variant that has guidance have read.
    pub reading: Vec<VariantReading>,
    pub grids: Vec<Grid>,
    /// The failed trials, by assignment and failed criterion.
    pub failed_criteria: Vec<Group>,
    /// Every attempt but those that completed and passed, by cause and verdict.
    pub causes: Vec<Group>,
    /// The findings of reviews and notes that matter most.
    pub review: TopFindings,
    /// The attempts that have notes, by class alone.
    pub finding_classes: Vec<Group>,
    /// The attempts that have notes, by class and text.
    pub findings: Vec<Group>,
    /// What those counts are out of: the final attempts, and any other that has a note.
    pub attempts_examined: u32,
    pub timeline: Timeline,
    /// Each service's highest use of resources.
    pub peaks: Vec<PeakUsage>,
    pub alerts: Vec<EventRecord>,
    /// The hosts that workers tried to reach and were not allowed to.
    pub denied: Vec<DeniedHost>,
}

impl BatchReport {
    /// Reads the report on the batch `id` from the ledger.
    pub fn of(lab: &Lab, ledger: &Ledger, id: &BatchId) -> Result<Self> {
        let batch = ledger.batch(id)?.without_secrets();
        let filter = ResultFilter::of_batch(id);
        let mut totals = OutcomeTotals { curations: ledger.curations()?, ..OutcomeTotals::default() };
        ledger.for_each_result(&filter, |outcome| {
            totals.add(&outcome);
            Ok(())
        })?;
        totals.rates.add_unfinished(ledger, &filter)?;
        let VariantComparisons { comparisons, uncompared } = compare_with_first_variant(lab, ledger, &batch)?;
        Ok(Self {
            ablation: ranking(ledger, &batch)?,
            replay: ReplaySummary::of(ledger, &batch)?,
            todo: totals.todo.into_rows(),
            batch,
            made_at: Time::now(),
            last_activity: ledger.last_event(id)?.map(|event| event.at),
            state: BatchState::of(ledger, id)?,
            no_verdict: totals.no_verdict,
            overall: totals.rates.overall().figures(),
            spent: ledger.spent(id)?,
            under_way: ledger.open_attempts()?.into_iter().filter(|open| open.batch == *id).collect(),
            rates: totals.rates.into_rows(DEFAULT_K),
            comparisons,
            uncompared,
            reading: VariantReading::all(lab, ledger, &filter)?,
            grids: totals.grids,
            failed_criteria: totals.failed_criteria.into_largest(),
            causes: totals.causes.into_largest(),
            review: TopFindings::of(ledger, id)?,
            finding_classes: totals.finding_classes.into_largest(),
            findings: totals.findings.into_largest(),
            attempts_examined: totals.attempts_examined,
            timeline: Timeline::of(ledger.phase_spans(id, timeline::MAX_ATTEMPTS)?),
            peaks: ledger.peak_usage(id)?,
            alerts: ledger.alerts(id, MAX_ALERTS)?,
            denied: ledger.denied_hosts(id, MAX_DENIED_HOSTS)?,
        })
    }
}

/// The parts of the report that are built up in one pass over the batch's outcomes.
#[derive(Default)]
struct OutcomeTotals {
    rates: RateTable,
    todo: TodoRates,
    no_verdict: u32,
    grids: Vec<Grid>,
    failed_criteria: Groups,
    causes: Groups,
    finding_classes: Groups,
    findings: Groups,
    attempts_examined: u32,
    /// What the operator has decided about findings, of which notes are one kind.
    curations: Curations,
}

impl OutcomeTotals {
    fn add(&mut self, outcome: &AttemptResult) {
        let attempt = &outcome.attempt;
        if outcome.is_final || !outcome.findings.is_empty() {
            self.attempts_examined += 1;
        }
        for finding in &outcome.findings {
            let id = FindingId::of_words(FindingSource::Note, &finding.class, &finding.text);
            let curation = self.curations.get(&merge_target(&self.curations, &id)).cloned().unwrap_or_default();
            if curation.state.is_open() {
                let class = curation.class.unwrap_or_else(|| normal_class(&finding.class));
                self.finding_classes.add(&class, "", attempt, "");
                self.findings.add(&class, curation.text.as_ref().unwrap_or(&finding.text), attempt, "");
            }
        }

        // A worker that had no assignment can have findings, but nothing that was graded.
        let Some(assignment) = &outcome.assignment else { return };
        self.rates.add(outcome);
        self.todo.add(outcome);
        if outcome.is_final && outcome.verdict == Verdict::None {
            self.no_verdict += 1;
        }
        grid::add_outcome(&mut self.grids, outcome);
        if is_graded(outcome) && outcome.verdict == Verdict::Fail {
            for criterion in outcome.criteria.iter().filter(|criterion| criterion.has_failed()) {
                self.failed_criteria.add(assignment, &criterion.name, attempt, &criterion.evidence);
            }
        }
        if outcome.cause != Cause::Completed || outcome.verdict != Verdict::Pass {
            let verdict = if outcome.is_final { outcome.verdict.to_string() } else { "retried".into() };
            self.causes.add(&outcome.cause.to_string(), &verdict, attempt, &explain_ending(outcome));
        }
    }
}

/// Why an attempt ended as it did. Empty if its cause says all that is known.
fn explain_ending(outcome: &AttemptResult) -> String {
    if outcome.overridden {
        return format!("overridden: {}", outcome.reason.as_deref().unwrap_or_default());
    }
    match (outcome.cause, outcome.agent_status) {
        (Cause::Completed, _) => String::new(),
        (Cause::AgentError, Some(status @ 1..)) => format!("the agent exited with status {status}"),
        _ => outcome.reason.as_ref().or(outcome.warnings.first()).cloned().unwrap_or_default(),
    }
}
