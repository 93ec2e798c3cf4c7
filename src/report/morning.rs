//! Everything that the report says of one batch.

use super::compare::{Comparison, Side};
use super::grid::{self, Grid};
use super::groups::{Group, Groups};
use super::rates::{DEFAULT_K, Figures, Rate, Rates, is_graded};
use super::timeline::{self, Timeline};
use crate::batch::State;
use crate::diagnostic::Result;
use crate::lab::Lab;
use crate::ledger::{Batch, Denial, EventRecord, Filter, Ledger, OpenAttempt, Outcome, Peak};
use crate::model::{BatchId, Cause, Verdict, counted, now};
use serde::Serialize;

const MOST_ALERTS: u32 = 200;
const MOST_HOSTS: u32 = 50;
const MOST_COMPARISONS: usize = 6;

#[derive(Debug, Serialize)]
pub struct Morning {
    #[serde(flatten)]
    pub batch: Batch,
    pub made_at: String,
    pub last_activity: Option<String>,
    #[serde(flatten)]
    pub state: State,
    /// Trials that ended with no verdict.
    pub none: u32,
    pub overall: Figures,
    /// The known cost of all its attempts, whether or not they count.
    pub spent: Option<f64>,
    pub under_way: Vec<OpenAttempt>,
    pub rates: Vec<Rate>,
    /// Each later variant against the first.
    pub comparisons: Vec<Comparison>,
    /// Why the other variants have none.
    pub uncompared: Vec<String>,
    pub grids: Vec<Grid>,
    pub failed_criteria: Vec<Group>,
    /// Every ending but a clean pass, by cause and verdict.
    pub causes: Vec<Group>,
    pub finding_classes: Vec<Group>,
    pub findings: Vec<Group>,
    /// What a finding's count is out of: the attempts that count, and any other that has a finding.
    pub attempts_examined: u32,
    pub timeline: Timeline,
    pub peaks: Vec<Peak>,
    pub alerts: Vec<EventRecord>,
    pub denied: Vec<Denial>,
}

#[derive(Default)]
struct Gathered {
    rates: Rates,
    none: u32,
    grids: Vec<Grid>,
    failed_criteria: Groups,
    causes: Groups,
    finding_classes: Groups,
    findings: Groups,
    attempts_examined: u32,
}

impl Gathered {
    fn add(&mut self, outcome: &Outcome) {
        let attempt = &outcome.attempt;
        self.attempts_examined += u32::from(outcome.is_final || !outcome.findings.is_empty());
        for finding in &outcome.findings {
            self.finding_classes.add(&finding.class, "", attempt, "");
            self.findings.add(&finding.class, &finding.text, attempt, "");
        }
        let Some(assignment) = &outcome.assignment else { return };
        self.rates.add(outcome);
        self.none += u32::from(outcome.is_final && outcome.verdict == Verdict::None);
        grid::add(&mut self.grids, outcome);
        let has_failed = is_graded(outcome) && outcome.verdict == Verdict::Fail;
        for criterion in outcome.criteria.iter().filter(|one| has_failed && !one.passed && !one.skipped) {
            self.failed_criteria.add(assignment, &criterion.name, attempt, &criterion.evidence);
        }
        if (outcome.cause, outcome.verdict) != (Cause::Completed, Verdict::Pass) {
            let verdict = if outcome.is_final { outcome.verdict.to_string() } else { "retried".into() };
            self.causes.add(&outcome.cause.to_string(), &verdict, attempt, &explain(outcome));
        }
    }
}

/// Why an attempt ended as it did.
fn explain(outcome: &Outcome) -> String {
    let reason = outcome.reason.clone().unwrap_or_default();
    match (outcome.cause, outcome.agent_status) {
        _ if outcome.overridden => format!("overridden: {reason}"),
        (Cause::Completed, _) => String::new(),
        (Cause::AgentError, Some(status @ 1..)) => format!("the agent exited with status {status}"),
        _ => outcome.reason.as_ref().or(outcome.warnings.first()).cloned().unwrap_or_default(),
    }
}

/// Each later variant of the plan against its first, and why any is missing.
fn against_the_first(lab: &Lab, ledger: &Ledger, batch: &BatchId) -> Result<(Vec<Comparison>, Vec<String>)> {
    let mut sides: Vec<Side> = Vec::new();
    for count in ledger.counts(batch)? {
        let side = Side { name: count.variant.clone(), batch: batch.clone(), variant: Some(count.variant) };
        sides.extend((!sides.contains(&side)).then_some(side));
    }
    let (mut comparisons, mut missing) = (Vec::new(), Vec::new());
    for side in sides.iter().skip(1).take(MOST_COMPARISONS) {
        match Comparison::of(lab, ledger, sides[0].clone(), side.clone(), &[]) {
            Ok(comparison) => comparisons.push(comparison),
            Err(error) => missing.push(error.summary()),
        }
    }
    let rest = sides.len().saturating_sub(1 + MOST_COMPARISONS);
    missing.extend((rest > 0).then(|| format!("the last {}, which `labctl compare` can do", counted(rest, "variant"))));
    Ok((comparisons, missing))
}

impl Morning {
    pub fn of(lab: &Lab, ledger: &Ledger, id: &BatchId) -> Result<Self> {
        let (batch, mut all) = (ledger.batch(id)?.shareable(), Gathered::default());
        ledger.each_outcome(&Filter::of_batch(id), |outcome| {
            all.add(&outcome);
            Ok(())
        })?;
        all.rates.add_unfinished(ledger, &Filter::of_batch(id))?;
        let (comparisons, uncompared) = against_the_first(lab, ledger, id)?;
        Ok(Self {
            batch,
            made_at: now(),
            last_activity: ledger.last_event(id)?.map(|event| event.at),
            state: State::of(ledger, id)?,
            none: all.none,
            overall: all.rates.overall().figures(),
            spent: Some(ledger.spent(id)?).filter(|cost| *cost > 0.0),
            under_way: ledger.open_attempts()?.into_iter().filter(|open| open.batch == *id).collect(),
            rates: all.rates.finish(DEFAULT_K),
            comparisons,
            uncompared,
            grids: all.grids,
            failed_criteria: all.failed_criteria.finish(),
            causes: all.causes.finish(),
            finding_classes: all.finding_classes.finish(),
            findings: all.findings.finish(),
            attempts_examined: all.attempts_examined,
            timeline: Timeline::of(ledger.stretches(id, timeline::MOST_ATTEMPTS)?),
            peaks: ledger.peaks(id)?,
            alerts: ledger.alerts(id, MOST_ALERTS)?,
            denied: ledger.denials(id, MOST_HOSTS)?,
        })
    }
}
